"""R's `neuralnet`, step for step: a thin layer over the engine, in float64, with no scaling and no penalty."""

from jaxnn.r_interface.call import neuralnet
from jaxnn.r_interface.result import NeuralNet

__all__ = ["NeuralNet", "neuralnet"]
