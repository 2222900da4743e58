"""Feature encoding: an `Encoder` for each kind of column, and the preprocessor that makes a network's inputs."""

import numpy as np
import pandas as pd

from jaxnn.data.columns import Notation, parse_column
from jaxnn.errors import DataError
from jaxnn.features import categorical, datetime, numeric, text
from jaxnn.features.base import Encoder

# In the order in which they are offered a column. `Category` takes any.
ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (
        numeric.Number,
        numeric.TopCoded,
        datetime.Date,
        datetime.Clock,
        text.Text,
        categorical.Grade,
        categorical.Category,
    )
}


def recognise(cells: pd.Series, rows: np.ndarray, missing: tuple[str, ...]) -> Encoder:
    """The encoder for a column whose kind the formula leaves open. `rows` marks those that train."""
    try:
        parsed = parse_column(cells, Notation(missing))
    except DataError:  # the stray texts among numbers may be bounds
        if (top_coded := numeric.TopCoded.learn(cells, Notation(missing))) is None:
            raise
        return top_coded
    offers = (kind.recognise(cells, rows, parsed) for kind in ENCODERS.values())
    return next(encoder for encoder in offers if encoder is not None)
