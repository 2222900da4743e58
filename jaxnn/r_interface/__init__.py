"""A port of R's `neuralnet` that takes the same steps: in float64, with no scaling and no penalty."""

from jaxnn.r_interface.call import neuralnet
from jaxnn.r_interface.result import NeuralNet

__all__ = ["NeuralNet", "neuralnet"]
