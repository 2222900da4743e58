"""One-hot encoding of text, Booleans and factors, and thermometer encoding of ordered categories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from jaxnn.data.columns import Notation, Quantities
from jaxnn.data.levels import GAP, UNSEEN, LevelReader, find_levels, spelling
from jaxnn.features.base import Axis, Encoder, Feature, FeatureOptions, FittedFeature, Form, TrainingColumn, by_level
from jaxnn.features.target_encoding import TargetEncoder
from jaxnn.ops import Lookup, OneHot

MIN_POOLED_ROWS = 10  # with a level of their own each, from which they make one level, "rare"


@dataclass(frozen=True)
class Category(Encoder):
    """One-hot encodes the most frequent levels. If there are more, the column is target encoded too."""

    # The training rows whose level no other row has. Those levels are not kept, so they are read as `UNSEEN`.
    rare_rows: int = 0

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

    def without_rare_levels(self, counts: np.ndarray) -> Self:
        """Forgets the levels that a single row holds, such as an e-mail address. `counts` has each level's rows."""
        kept = tuple(level for level, count in zip(self.levels, counts, strict=True) if count > 1)
        return replace(self, levels=kept, rare_rows=len(self.levels) - len(kept))

    def read(self, cells: pd.Series) -> np.ndarray:
        return self._reader.read(cells)

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        counts = np.bincount(values[values >= 0], minlength=len(self.levels))
        common = np.sort(np.argsort(-counts, kind="stable")[: options.max_one_hot])
        names = tuple(f"{self.name}[{spelling(self.levels[code])}]" for code in common)
        features = [self._one_hot(names, common)]
        if self._pools_rare_levels:
            features.append(self._one_hot((f"rare({self.name})",), np.array([UNSEEN])))
        if len(self.levels) > options.max_one_hot:
            names = tuple(f"mean({output} | {self.name})" for output in options.outputs)
            features.append(Feature(self.name, names, Form.SCORE, (Lookup(np.zeros((self._codes, len(names)))),)))
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        return [by_level(self.name, self._codes)]

    def gap_feature(self) -> Feature:
        return self._one_hot((f"missing({self.name})",), np.array([GAP]))

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        """A level that the fold lacks is unknown, and so counts as the average level."""
        codes = training.values % self._codes
        seen = np.bincount(codes, minlength=self._codes) > 0
        seen[UNSEEN] &= self._pools_rare_levels
        operation, *later = feature.operations
        if isinstance(operation, OneHot):
            return FittedFeature(replace(feature, operations=(replace(operation, known=seen), *later)))
        means, cross_fitted = TargetEncoder(training)(codes, self._codes)
        lookup = Lookup(np.where(seen[:, None], means, np.nan))
        return FittedFeature(replace(feature, operations=(lookup,)), cross_fitted)

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        return pd.Index(self.levels)[values]

    @property
    def _pools_rare_levels(self) -> bool:
        return self.rare_rows >= MIN_POOLED_ROWS

    @property
    def _codes(self) -> int:
        """Tables by level end in two more entries, for `UNSEEN` and `GAP`."""
        return len(self.levels) + 2

    @cached_property
    def _reader(self) -> LevelReader:
        return LevelReader(self.levels, self.notation.missing)

    def _one_hot(self, names: tuple[str, ...], codes: np.ndarray) -> Feature:
        return Feature(self.name, names, Form.BINARY, (OneHot(codes, np.ones(self._codes, bool)),))


class Grade(Category):
    """Thermometer encoding: a step for each level after the first. `monotone` gives all steps one sign."""

    kind = "grade"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:  # type: ignore[override]
        """Only `monotone` asks for one. Left to themselves, levels are free to have any effect."""
        return None

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        names = tuple(f"{self.name}[>={spelling(level)}]" for level in self.levels[1:])
        steps = np.tri(self._codes, len(names), -1)
        steps[len(self.levels) :] = np.nan
        return [Feature(self.name, names, Form.BINARY, (Lookup(steps),))]

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        """A level that the fold lacks still lies between its neighbours."""
        return Encoder.fit_feature(self, feature, training)
