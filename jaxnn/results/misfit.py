"""What the held-out residuals say of the model's bias along each column."""

from dataclasses import dataclass, fields, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Misfit:
    """Mean held-out residuals in bins of the columns. Each array has an entry per bin, column after column.

    Where effects multiply, a residual is relative to its bin's mean prediction.
    """

    columns: np.ndarray  # the position of the bin's column among the design's
    knots: np.ndarray  # rising within a column: the mean of a number's bin, or the code of a level
    rows: np.ndarray  # their total weight, where a row weighs 1 on average
    means: np.ndarray  # (bins, width)
    errors: np.ndarray  # their standard errors

    @property
    def shares(self) -> np.ndarray:
        return self.rows / self.rows.sum()

    def along(self, column: int) -> "Misfit":
        """The bins of one column. It may have none."""
        return Misfit(*(getattr(self, field.name)[self.columns == column] for field in fields(self)))

    def logged(self) -> "Misfit":
        """From relative residuals to those of the logarithm. A bin without events counts as one standard error."""
        ratios = np.maximum(1 + self.means, self.errors.clip(1e-6, 1))
        return replace(self, means=np.log(ratios), errors=self.errors / ratios)
