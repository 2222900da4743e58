"""The forward pass of many trained networks, in NumPy and float64. It compiles nothing, and survives a fork."""

from collections.abc import Iterator

import numpy as np

from jaxnn._utils.system import check_cancelled
from jaxnn.core.backprop import total_penalty
from jaxnn.core.constraints import WeightMap
from jaxnn.core.network import Network, Params, propagate, unflatten
from jaxnn.core.types import Rows

CELLS = 2**16  # in the widest array of one pass, so that it stays in the cache
FEWEST_ROWS = 64  # in a pass, if there are as many: fewer would make poor matrix products


def _passes(net: Network, members: int, rows: int) -> Iterator[tuple[slice, slice]]:
    """The members and the rows of each pass."""
    rows_at_once = max(1, min(rows, max(CELLS // net.widest, FEWEST_ROWS)))
    members_at_once = max(1, CELLS // (net.widest * rows_at_once))
    for member in range(0, members, members_at_once):
        for row in range(0, rows, rows_at_once):
            check_cancelled()
            yield slice(member, member + members_at_once), slice(row, row + rows_at_once)


def last_sums(net: Network, params: Params, x: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Each member's z, (members, sums, rows).

    `params` have a leading axis of members. `x` is (tables, inputs, rows), and `sources` says which table each reads.
    """
    z = np.empty((len(sources), net.family.sums, x.shape[-1]))
    for members, rows in _passes(net, len(sources), x.shape[-1]):
        some = [{name: array[members] for name, array in layer.items()} for layer in params]
        z[members, :, rows], _ = propagate(net, some, x[sources[members], :, rows].astype(float, copy=False))
    return z


def _of_points(net: Network, points: np.ndarray, x: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
    z = last_sums(net, unflatten(net, points.astype(float)), x[None], np.zeros(len(points), int))
    return z if offset is None else z + offset


@np.errstate(all="ignore")  # here and below: a lane that diverged overflows, and its status already says so
def predict(net: Network, points: np.ndarray, x: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """The predictions, (lanes, predicted, rows), of each of `points`, (lanes, weights), for x, (inputs, rows)."""
    return np.asarray(net.family.predict(_of_points(net, points, x, offset)))


@np.errstate(all="ignore")
def losses(net: Network, points: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray:
    """The loss on `rows` of each of `points`, without the penalty."""
    (weights,) = rows.weights
    counted = weights > 0
    sums = (_of_points(net, point[None], rows.x, rows.offset)[0] for point in points)
    return np.array([np.asarray(net.family.loss(z, rows.y))[counted] @ weights[counted] for z in sums])


@np.errstate(all="ignore")
def objectives(
    net: Network, points: np.ndarray, rows: Rows[np.ndarray], decay: np.ndarray, weight_map: WeightMap | None = None
) -> np.ndarray:
    """The penalized loss on `rows` of each of `points`."""
    counted = points if weight_map is None else weight_map.once(points)
    penalties = [total_penalty(net, unflatten(net, point)) for point in counted]
    return losses(net, points, rows) + decay * np.array(penalties)
