"""What one table offers the automatic model's networks: numbers to curve, levels to look up, and trends."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxnn.core.embedding import RAMPS
from jaxnn.encoders.date import YEAR
from jaxnn.encoders.encoder import Axis, Encoder, Feature, Form
from jaxnn.encoders.groupings import Grouping, number_cells, with_groupings
from jaxnn.encoders.layout import Layout, lay_out
from jaxnn.encoders.trend import with_trends
from jaxnn.fitting.prepare import Preparation
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings
from jaxnn.tables.operations import Products

LARGE = 3500  # rows, from which batches are larger, levels are looked up, and fewer kinds are tried
FEW_LEVELS = 12  # up to which a column has indicators even then
VERY_WIDE = 200  # inputs
ROWS_PER_VALUE = 30  # on average, from which a number also acts as a level
MOST_REPEATED = 4  # such numbers
REACH = 0.25  # of the training period, for which a trend goes on without `time`


class Inputs:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self.rows = len(sample)
        self.is_large = self.rows >= LARGE
        self.dtype = settings.dtype
        self.layout = sample.layout
        if self.is_large:
            self.layout = lay_out(sample.cases.predictors, FEW_LEVELS, has_cycles=True)
        self._prepared: dict[tuple[Grouping, ...], tuple[Preparation, int]] = {}

    @property
    def is_wide(self) -> bool:
        """Whether there are so many inputs for the rows that most may be useless."""
        if self.sample.design.is_monotone:  # the lasso and the screen keep no signs
            return False
        return len(self.layout) >= 20 and 12 * len(self.layout) >= self.rows

    @property
    def is_screened(self) -> bool:
        """Whether there are so many that screening is tried whatever the first round shows."""
        return self.is_wide and 2 * len(self.layout) >= self.rows

    @property
    def is_very_wide(self) -> bool:
        """Curves of all the inputs would then cost much and learn noise. Those that are screened get them."""
        return self.is_screened and len(self.layout) > VERY_WIDE

    @property
    def _free_encoders(self) -> list[Encoder]:
        """A monotone column gets no vectors and no bending trend, which could not keep its direction."""
        return [encoder for encoder in self.sample.design.encoders if not encoder.direction]

    @property
    def doubted(self) -> tuple[str, ...]:
        """A date gives some twenty inputs, which few rows can afford only if they mean something."""
        if self.is_large:
            return ()
        used = {feature.column for feature in self.layout.features}
        return tuple(one.name for one in self.sample.design.encoders if one.is_time and one.name in used)

    @cached_property
    def axes(self) -> list[Axis]:
        """Of the columns that the formula's terms use."""
        used = {feature.column for feature in self.layout.features}
        predictors = self.sample.cases.counted().predictors
        encoders = [encoder for encoder in self._free_encoders if encoder.name in used]
        return [axis for encoder in encoders for axis in encoder.axes(predictors.column(encoder.name))]

    @cached_property
    def levels(self) -> tuple[Grouping, ...]:
        """The columns whose levels are always looked up."""
        if not self.is_large:
            return ()
        many = [encoder for encoder in self._free_encoders if len(encoder.levels) > FEW_LEVELS]
        return tuple(
            (axis,) for encoder in many for axis in encoder.axes(self.sample.cases.predictors.column(encoder.name))
        )

    @property
    def repeated_numbers(self) -> tuple[Grouping, ...]:
        """Those with more values than a curve has ramps, but many rows for each, such as sizes or model years."""
        design = self.sample.design
        numbers = [
            axis for axis in self.axes if axis.name == axis.feature.column and not design.encoder(axis.name).has_levels
        ]
        repeated = [axis for axis in numbers if RAMPS < axis.size <= min(4 * RAMPS, self.rows / ROWS_PER_VALUE)]
        return tuple((axis,) for axis in sorted(repeated, key=lambda axis: axis.size)[:MOST_REPEATED])

    def preparation(self, groupings: tuple[Grouping, ...]) -> tuple[Preparation, int]:
        """For deep networks, and the size of their table of vectors."""
        if groupings not in self._prepared:
            layout = with_trends(self._without_many_levels(), self.reaches())
            cells = 0
            if groupings:
                layout = with_groupings(layout, groupings)
                cells = len(groupings) + len(number_cells(layout, self.sample.cases.predictors).keys)
            self._prepared[groupings] = self.soft(layout), cells
        return self._prepared[groupings]

    def _without_many_levels(self) -> Layout:
        """Vectors take the place of their indicators and means, except in the formula's interactions."""
        layout = self.layout
        columns = {axis.feature.column for (axis,) in self.levels}
        is_replaced = layout.inputs_from([feature.column in columns for feature in layout.features])
        is_replaced &= (layout.products.factors[:, 1:] < 0).all(1)
        return replace(layout, products=Products(layout.products.factors[~is_replaced]))

    def reaches(self) -> dict[str, float]:
        """The columns that have a trend, and for what share of the training period it goes on."""
        return {
            encoder.name: np.inf if encoder.name == self.sample.time_column else REACH
            for encoder in self._free_encoders
            if encoder.is_time or encoder.name == self.sample.time_column
        }

    def coarse(self, trends: dict[str, int]) -> tuple[tuple[int, int], ...]:
        """Over several years a trend bends once a year, which leaves the season to its own inputs."""
        coarse = []
        for column, position in trends.items():
            times = self.sample.cases.predictors.column(column)
            years = (np.fmax.reduce(times) - np.fmin.reduce(times)) / YEAR
            if self.sample.design.encoder(column).is_time and years >= 1.9:
                coarse.append((position, round(years)))
        return tuple(coarse)

    def curved(self, layout: Layout) -> list[int]:
        """The positions of the inputs that get learned curves."""

        def is_curved(feature: Feature) -> bool:
            """A curve of an indicator, or of a number with two values, would add nothing."""
            if feature.form is Form.NUMBER:
                return _has_three_values(self.sample.cases.predictors.column(feature.column))
            return feature.form is Form.SCORE and not self.sample.design.encoder(feature.column).is_time

        return np.flatnonzero(layout.inputs_from(list(map(is_curved, layout.features)))).tolist()

    def soft(self, layout: Layout) -> Preparation:
        """With inputs that level out far from the training rows."""
        return Preparation(layout, self.sample.family, str(self.dtype or "float32"), limit="soft")


def _has_three_values(values: np.ndarray) -> bool:
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())
