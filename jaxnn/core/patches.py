"""Local connections and shared weights: the first convolutional networks, as a weight map on dense layers."""

import itertools
import math

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.core.network import Network, unflatten
from jaxnn.core.weight_map import FIXED, WeightMap, weight_map
from jaxnn.errors import SettingError


@suggests_keywords
def patches(below: tuple[int, int, int], size: int, stride: int = 1, maps: int = 1, shared: bool = False) -> np.ndarray:
    """Labels the weights, (units, inputs), of a layer in which each unit sees one square patch of every map below.

    A weight outside its unit's patch is `FIXED`. Units, like inputs, are ordered by map, then row, then column.

    Args:
        below: The inputs as (maps, height, width). A grey image is one map.
        size: The side of a patch.
        stride: How far apart the patches lie. One that would cross the edge moves inwards, and keeps its size.
        maps: How many units see each patch.
        shared: Whether all units of one map have the same weights, which makes the layer a convolution.

    Examples:
        >>> core.patches((1, 4, 4), size=3, stride=2).shape
        (4, 16)
    """
    if len(below) != 3 or min(*below, size, stride, maps) < 1 or size > min(below[1:]):
        raise SettingError(
            "patches needs below=(maps, height, width), a size that fits into it, and stride and maps of at least 1, "
            f"not below={below}, size={size}, stride={stride}, maps={maps}."
        )
    tops, lefts = (np.minimum(np.arange(0, side - size + stride, stride), side - size) for side in below[1:])
    labels = np.full((maps * len(tops) * len(lefts), *below), FIXED)
    patch = np.arange(below[0] * size**2).reshape(-1, size, size)
    for unit, (own_map, top, left) in enumerate(itertools.product(range(maps), tops, lefts)):
        labels[unit, :, top : top + size, left : left + size] = patch + patch.size * (own_map if shared else unit)
    return labels.reshape(-1, math.prod(below))


def patch_map(net: Network, *layers: np.ndarray) -> WeightMap:
    """The weight map of a network whose first layers are laid out by `patches`. Biases and later layers are free.

    Args:
        net: The network's shape and loss.
        *layers: The result of `patches` for each of the first layers.

    Examples:
        >>> net = core.Network((16, 4, 1))
        >>> len(core.patch_map(net, core.patches((1, 4, 4), size=3, stride=2, shared=True)).first)
        18
    """
    labels = unflatten(net, np.arange(net.weight_count))
    needed = [arrays["w"].shape for arrays in labels]
    given = [layer.shape for layer in layers]
    if given != needed[: len(given)]:
        raise SettingError(f"The patches have the shapes {given}, but the layers' (units, inputs) are {needed}.")
    for arrays, layer in zip(labels, layers, strict=False):
        arrays["w"] = np.where(layer == FIXED, FIXED, arrays["w"].min() + layer)
    return weight_map(labels)
