"""What trained repetitions give for rows of inputs, (rows, inputs): outputs, units, classes and generalized weights."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.memory import check_memory
from jaxnn.core.network import propagate, unflatten
from jaxnn.core.predict import predict
from jaxnn.r_interface.order import to_core
from jaxnn.r_interface.table import point_of
from jaxnn.results.repetitions import Repetitions


def units(repetitions: Repetitions, x: np.ndarray, rep: int | str) -> list[np.ndarray]:
    """What each layer of one repetition takes in, and its outputs."""
    net = repetitions.network
    z, memos = propagate(net, unflatten(net, point_of(repetitions, rep)), x.T)
    layers = [below for below, *_ in memos]
    layers.append(net.family.predict(z))
    return [np.asarray(layer.T) for layer in layers]


def classes(repetitions: Repetitions, x: np.ndarray, rep: int | str) -> pd.Series:
    columns = repetitions.columns
    codes = columns.classes_of(units(repetitions, x, rep)[-1])
    return pd.Series(columns.labels, name=" + ".join(columns.design.response.names)).take(codes)


def generalized_weights(repetitions: Repetitions, x: np.ndarray, point: np.ndarray) -> np.ndarray:
    from jaxnn.core.engine import derivatives  # which imports JAX

    return derivatives.generalized_weights(repetitions.network, point, x)


def all_outputs(repetitions: Repetitions, x: np.ndarray) -> list[np.ndarray]:
    net = repetitions.network
    _check_room(repetitions, 3 * len(x) * net.sizes[-1], "net_result", instead="predict")
    return list(predict(net, to_core(net, repetitions.points), x.T).swapaxes(1, 2))


def all_generalized_weights(repetitions: Repetitions, x: np.ndarray) -> list[np.ndarray]:
    net = repetitions.network
    _check_room(repetitions, x.size * net.sizes[-1], "generalized_weights", instead="gwplot")
    return [generalized_weights(repetitions, x, point) for point in to_core(net, repetitions.points)]


def _check_room(repetitions: Repetitions, numbers_each: int, name: str, instead: str) -> None:
    count = len(repetitions)
    check_memory(8 * count * numbers_each, f"{name} for {count:,} repetitions", f"Use {instead} on one at a time.")
