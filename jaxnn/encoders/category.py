"""Text, Booleans and factors: an indicator for each common level, and for very many levels their mean response."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.axes import by_level
from jaxnn.encoders.encoder import Adapted, Axis, Encoder, Evidence, Feature, Form, Room
from jaxnn.tables.level_reader import LevelReader
from jaxnn.tables.levels import GAP, find_levels, spelling
from jaxnn.tables.moments import moments, winsorised
from jaxnn.tables.operations import Indicators, Lookup
from jaxnn.tables.quantities import Notation, Quantities

SMOOTHING = 10.0  # a level's mean response is shrunk as if it had this many more rows at the overall mean
CROSS_FITS = 10
REACH = 10.0  # robust deviations of the response, beyond which one row would swamp all levels


class Category(Encoder):
    kind = "category"
    has_levels = True
    may_identify = True

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self:
        return cls.learn(cells, rows, parsed.notation.missing)

    @classmethod
    def learn(cls, cells: pd.Series, rows: np.ndarray, missing: tuple[str, ...]) -> Self:
        codes, levels = find_levels(cells, missing)
        counts = np.bincount(codes[rows & (codes != GAP)], minlength=len(levels))
        occurring = tuple(level for level, count in zip(levels, counts, strict=True) if count)
        return cls(str(cells.name), Notation(missing), occurring)

    def read(self, cells: pd.Series) -> np.ndarray:
        return self._reader.read(cells)

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        counts = np.bincount(values[values >= 0], minlength=len(self.levels))
        common = np.sort(np.argsort(-counts, kind="stable")[: room.indicators])
        names = tuple(f"{self.name}[{spelling(self.levels[code])}]" for code in common)
        features = [self._indicators(names, common)]
        if len(self.levels) > room.indicators:
            names = tuple(f"mean({output} | {self.name})" for output in room.outputs)
            features.append(Feature(self.name, names, Form.SCORE, (Lookup(np.zeros((self._codes, len(names)))),)))
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        return [by_level(self.name, self._codes)]

    def gap_feature(self) -> Feature:
        return self._indicators((f"missing({self.name})",), np.array([GAP]))

    def adapt(self, feature: Feature, evidence: Evidence) -> Adapted:
        """A level that the fold lacks is unknown, and so counts as the average level."""
        codes = evidence.values % self._codes
        seen = np.bincount(codes, minlength=self._codes) > 0
        (operation,) = feature.operations
        if isinstance(operation, Indicators):
            return Adapted(replace(feature, operations=(replace(operation, known=seen),)))
        means, cross_fitted = _level_means(codes, self._codes, evidence)
        lookup = Lookup(np.where(seen[:, None], means, np.nan))
        return Adapted(replace(feature, operations=(lookup,)), cross_fitted)

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        return pd.Index(self.levels)[values]

    @property
    def _codes(self) -> int:
        """Tables by level end in two more entries, for `UNSEEN` and `GAP`."""
        return len(self.levels) + 2

    @cached_property
    def _reader(self) -> LevelReader:
        return LevelReader(self.levels, self.notation.missing)

    def _indicators(self, names: tuple[str, ...], codes: np.ndarray) -> Feature:
        return Feature(self.name, names, Form.INDICATOR, (Indicators(codes, np.ones(self._codes, bool)),))


def _level_means(codes: np.ndarray, size: int, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mean response, and for each training row that of the groups outside its own tenth."""
    weights = evidence.weights / evidence.weights.mean()  # whatever their unit
    y = winsorised(evidence.y.T, weights, REACH)
    response = moments([(y, weights)])
    y = (y.T - response.mean) / np.where(response.spread > 0, response.spread, 1.0)
    groups = np.arange(len(y)) if evidence.groups is None else pd.factorize(evidence.groups)[0]
    tenth = (np.random.default_rng(0).permutation(groups.max() + 1) % CROSS_FITS)[groups]
    is_first = ~pd.Series(groups * size + codes).duplicated().to_numpy()  # of its group in its level

    def shrunk_means(among: np.ndarray) -> np.ndarray:
        """How far each level's mean is from the mean of these rows, shrunk towards 0: (size, width)."""
        counted = weights * among
        overall = counted @ y / counted.sum() if among.any() else 0
        sums = np.column_stack([np.bincount(codes, counted * values, size) for values in (y - overall).T])
        # A level of a single row or group gets 0, or the model file would hold its response.
        sums[np.bincount(codes, among & is_first, size) < 2] = 0
        return sums / (np.bincount(codes, counted, size) + SMOOTHING)[:, None]

    cross_fitted = np.empty(y.shape)
    for held in (tenth == k for k in range(CROSS_FITS)):
        cross_fitted[held] = shrunk_means(~held)[codes[held]]
    return shrunk_means(np.ones(len(y), bool)), cross_fitted.T
