"""One network of an ensemble, as walks ask it. Of a wide table's columns, it often reads only a few."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from jaxnn.core.network import unflatten
from jaxnn.encoders.encoding import Encoding
from jaxnn.encoders.layout import Layout
from jaxnn.explain.hybrids import predict_grid
from jaxnn.results.fitted import Fitted
from jaxnn.tables.operations import Fill, Products


class Voice(NamedTuple):
    """A network that is asked about some of the design's columns. The others stay as they are in `row`."""

    network: Fitted
    row: np.ndarray  # parsed values, (all columns,)
    columns: np.ndarray  # the positions of those that are asked about
    reads: np.ndarray  # which of them can change its prediction

    def predict(self, grid: np.ndarray) -> np.ndarray:
        """From (columns, rows) to (rows, outputs)."""
        values = list(np.broadcast_to(self.row[:, None], (len(self.row), grid.shape[1])))
        for position, column in zip(self.columns, grid, strict=True):
            values[position] = column
        return predict_grid(self.network, values)


def voices(fitted: Fitted, row: np.ndarray) -> dict[int, Voice]:
    """The members that have a share, by position. All are asked about the columns that any of them reads."""
    members = np.flatnonzero(fitted.shares).tolist()
    networks = [fitted.alone(member) for member in members]
    reads = np.array([_reads(network) for network in networks])
    columns = np.flatnonzero(reads.any(0)) if reads.any() else np.arange(1)
    each = zip(members, networks, reads, strict=True)
    return {member: Voice(_lean(network), row, columns, own[columns]) for member, network, own in each}


def _reads(network: Fitted) -> list[bool]:
    """For each of the design's columns, whether it is an offset, or behind an input that has a weight."""
    (members,) = network.ensemble
    layout = members.encoding.layout
    factors = layout.products.factors
    if members.network.is_linear:  # the lasso sets most weights to zero
        weights = unflatten(members.network, members.points[members.shares.argmax()])[0]["w"]
        factors = factors[np.asarray(weights).any(0)]
    names = {feature.column for feature in compress(layout.features, _are_among(layout, factors))}
    names |= {variable.name for variable in network.design.offsets}
    return [name in names for name in network.design.columns]


def _lean(network: Fitted) -> Fitted:
    (members,) = network.ensemble
    return replace(network, ensemble=(replace(members, encoding=_without_unused_features(members.encoding)),))


def _without_unused_features(encoding: Encoding) -> Encoding:
    """It gives the same inputs. A screened network's encoding works out every column's features, and takes a few."""
    layout = encoding.layout
    factors = layout.products.factors
    is_used = _are_among(layout, factors)
    is_kept = np.repeat(is_used, _parts_of_each(layout))
    renumbered = np.where(factors >= 0, is_kept.cumsum()[factors] - 1, -1)
    return replace(
        encoding,
        layout=Layout(tuple(compress(layout.features, is_used)), Products(renumbered)),
        fill=Fill(encoding.fill.value[is_kept], encoding.fill.is_constant[is_kept]),
    )


def _are_among(layout: Layout, factors: np.ndarray) -> np.ndarray:
    """Which features have a part among the `factors`."""
    features = np.arange(len(layout.features))
    return np.isin(features, features.repeat(_parts_of_each(layout))[factors[factors >= 0]])


def _parts_of_each(layout: Layout) -> Sequence[int]:
    return [len(feature.names) for feature in layout.features]
