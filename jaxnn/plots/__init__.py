"""Pictures of results that are already computed. Each function takes `ax=` and returns matplotlib's Axes or Figure."""

from jaxnn.plots.candidates import sweep
from jaxnn.plots.classes import confusion, gains, precision_recall, reliability, roc
from jaxnn.plots.effect_curves import effects
from jaxnn.plots.generalized import generalized_weights
from jaxnn.plots.misses import observed, over_time, residuals
from jaxnn.plots.network import network, networks
from jaxnn.plots.plane import boundary
from jaxnn.plots.rankings import importance, interactions
from jaxnn.plots.reasons import contributions, waterfall
from jaxnn.plots.survival import survival
from jaxnn.plots.training import curves, restarts

__all__ = [
    "boundary",
    "confusion",
    "contributions",
    "curves",
    "effects",
    "gains",
    "generalized_weights",
    "importance",
    "interactions",
    "network",
    "networks",
    "observed",
    "over_time",
    "precision_recall",
    "reliability",
    "residuals",
    "restarts",
    "roc",
    "survival",
    "sweep",
    "waterfall",
]
