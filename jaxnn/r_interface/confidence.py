"""R's `confidence.interval`: Wald intervals for the weights, from the sandwich estimate of their variance."""

from statistics import NormalDist

import numpy as np

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import listing
from jaxnn.r_interface.order import from_core, matrices, to_core
from jaxnn.r_interface.values import RList
from jaxnn.results.repetitions import Repetitions


def confidence_interval(repetitions: Repetitions, x: np.ndarray, y: np.ndarray, alpha: float) -> RList:
    if not is_number(alpha) or not 0 < alpha < 1:
        raise refuse("alpha", alpha, "a number between 0 and 1, such as 0.05")
    from jaxnn.core.engine.derivatives import sandwich  # which imports JAX

    net = repetitions.network
    free = to_core(net, repetitions.free)
    results = [sandwich(net, point, free, x, y) for point in to_core(net, repetitions.points)]
    standard_errors, traces = map(np.array, zip(*results, strict=True))
    if singular := (np.flatnonzero(np.isnan(traces)) + 1).tolist():
        warn(
            f"The intervals of repetition {listing(singular)} are NaN, because the table does not determine every "
            "weight. Use fewer hidden units, or drop a column that repeats others."
        )
    reach = -NormalDist().inv_cdf(alpha / 2) * from_core(net, standard_errors)
    return RList(
        lower_ci=[matrices(net, vector) for vector in repetitions.points - reach],
        upper_ci=[matrices(net, vector) for vector in repetitions.points + reach],
        nic=repetitions.ending.objective + traces,
    )
