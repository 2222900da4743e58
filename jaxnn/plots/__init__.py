"""Pictures of results that are already computed. Each function takes `ax=` and returns matplotlib's Axes or Figure."""

from jaxnn.plots.generalized import generalized_weights
from jaxnn.plots.network import network, networks

__all__ = ["generalized_weights", "network", "networks"]
