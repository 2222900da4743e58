"""The pure functions, for your own `jit`, `vmap` and `grad`, and the engine that runs them in batches.

>>> net = Network((4, 5, 3), activation="relu", loss="cross_entropy")
>>> params = init(net, jax.random.key(0))
>>> value, gradient = backprop(net, params, x, y, decay=0.01)
"""

from jaxnn.core.backprop import backprop, objective
from jaxnn.core.engine.batch import train_batch
from jaxnn.core.engine.lbfgs import lbfgs
from jaxnn.core.engine.rprop import rprop
from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.engine.train import Status, train
from jaxnn.core.network import Network, flatten, forward, init, neurons, unflatten
from jaxnn.core.patches import patch_map, patches
from jaxnn.core.weight_map import FIXED, WeightMap, weight_map

__all__ = [
    "FIXED",
    "Dials",
    "Network",
    "Solver",
    "Status",
    "WeightMap",
    "backprop",
    "flatten",
    "forward",
    "init",
    "lbfgs",
    "neurons",
    "objective",
    "patch_map",
    "patches",
    "rprop",
    "train",
    "train_batch",
    "unflatten",
    "weight_map",
]
