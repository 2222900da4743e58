"""Pictures of results that are already computed. Each function takes `ax=` and returns matplotlib's Axes or Figure."""

from jaxnn.plots.explanations import boundary, effects, importance
from jaxnn.plots.fit_quality import confusion, reliability, residuals, roc
from jaxnn.plots.generalized import generalized_weights
from jaxnn.plots.network import network, networks
from jaxnn.plots.survival import survival
from jaxnn.plots.training import curves, restarts, sweep

__all__ = [
    "boundary",
    "confusion",
    "curves",
    "effects",
    "generalized_weights",
    "importance",
    "network",
    "networks",
    "reliability",
    "residuals",
    "restarts",
    "roc",
    "survival",
    "sweep",
]
