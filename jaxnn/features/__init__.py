"""Feature encoding: an `Encoder` for each kind of column, and the preprocessor that makes a network's inputs."""

import numpy as np
import pandas as pd

from jaxnn.data.columns import Notation, parse_column
from jaxnn.features import categorical, datetime, numeric
from jaxnn.features.base import Encoder

# In the order in which they are offered a column. `Category` takes any.
ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (
        numeric.Number,
        datetime.Date,
        datetime.Clock,
        categorical.Grade,
        categorical.Category,
    )
}


def recognise(cells: pd.Series, rows: np.ndarray, missing: tuple[str, ...]) -> Encoder:
    """The encoder for a column whose kind the formula leaves open. `rows` marks those that train."""
    parsed = parse_column(cells, Notation(missing))
    offers = (kind.recognise(cells, rows, parsed) for kind in ENCODERS.values())
    return next(encoder for encoder in offers if encoder is not None)
