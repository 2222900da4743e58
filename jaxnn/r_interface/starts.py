"""Where training starts, and which weights stay there: `startweights`, `exclude` and `constant_weights`."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import listing
from jaxnn.core.network import Network
from jaxnn.errors import SettingError
from jaxnn.r_interface.order import matrices


def exclusions(
    net: Network, exclude: ArrayLike | None, constant_weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each weight, in R's order: whether it is trained, and the value at which it is otherwise held."""
    free = np.ones(net.weight_count, bool)
    constants = np.zeros(net.weight_count)
    positions = _positions(net, _numbers("exclude", [] if exclude is None else exclude))
    values = _numbers("constant_weights", [] if constant_weights is None else constant_weights).ravel()
    if len(values) > len(positions):
        raise SettingError(
            f"constant_weights has {len(values)} values, but exclude names {len(positions)} weights. "
            "Name in exclude each weight that is to be held."
        )
    if len(set(positions)) < len(positions):
        raise SettingError("exclude names a weight twice. Name each one once.")
    free[positions] = False
    constants[positions[: len(values)]] = values
    if not free.any():
        raise SettingError("exclude names every weight, which leaves nothing to train.")
    return free, constants


def _positions(net: Network, exclude: np.ndarray) -> np.ndarray:
    if exclude.ndim > 2 or (exclude.ndim == 2 and exclude.shape[1] != 3) or (exclude % 1).any():
        raise SettingError("exclude must be a vector of whole numbers, or a matrix of rows (layer, from, to).")
    if exclude.ndim == 1:
        if len(wrong := exclude[(exclude < 1) | (exclude > net.weight_count)]):
            raise SettingError(f"exclude names weight {wrong[0]:.0f}, but they count from 1 to {net.weight_count}.")
        return exclude.astype(int) - 1
    layers = matrices(net, np.arange(net.weight_count))
    positions = []
    for layer, source, unit in (map(int, row) for row in exclude):
        shape = layers[layer - 1].shape if 1 <= layer <= len(layers) else (0, 0)
        if not (1 <= source <= shape[0] and 1 <= unit <= shape[1]):
            raise SettingError(
                f"exclude names (layer, from, to) = {layer, source, unit}, which is no weight. All three count from 1, "
                f"from = 1 is the intercept, and the layers' (from, to) go up to {listing([m.shape for m in layers])}."
            )
        positions.append(layers[layer - 1][source - 1, unit - 1])
    return np.array(positions, int)


def free_starts(net: Network, startweights: object, rep: int, free: np.ndarray, seed: int) -> np.ndarray:
    """The free weights' starts, (rep, free weights)."""
    shape = rep, int(free.sum())
    if startweights is None:
        return np.random.default_rng(seed).standard_normal(shape)
    if _is_layers(startweights):
        startweights = [startweights]
    if isinstance(startweights, list | tuple) and startweights and all(map(_is_layers, startweights)):
        expected = [(1 + inputs, units) for inputs, units in itertools.pairwise(net.sizes)]
        if any([layer.shape for layer in layers] != expected for layers in startweights):
            raise SettingError(f"The matrices in startweights must have the shapes {listing(expected)}.")
        startweights = [np.concatenate([layer.T.ravel() for layer in layers])[free] for layers in startweights]
    values = _numbers("startweights", startweights).ravel()
    needed = math.prod(shape)
    message = f"startweights has {len(values)} values, and {needed} are needed: {shape[1]} for each of rep={rep}"
    message += "." if free.all() else ", with none for an excluded weight."
    if len(values) < needed:
        raise SettingError(message)
    if len(values) > needed:
        warn(f"{message} As in R, the first {needed} are used.")
    return values[:needed].reshape(shape)


def _is_layers(value: object) -> TypeGuard[Sequence[np.ndarray]]:
    """Whether it is one repetition's matrices, as in a result's `weights`."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(layer, np.ndarray) and layer.ndim == 2 for layer in value)


def _numbers(name: str, values: object) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must be a vector or a matrix of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise SettingError(f"{name} holds a missing or infinite value. Give finite numbers.")
    return array
