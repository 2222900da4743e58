"""The kinds of column, one in each file, and what turns a table of them into a network's inputs."""

import numpy as np
import pandas as pd

from jaxnn.encoders import category, clock, date, grade, number
from jaxnn.encoders.encoder import Encoder
from jaxnn.tables import quantities

# In the order in which they are offered a column. `Category` takes any.
ENCODERS: dict[str, type[Encoder]] = {
    encoder.kind: encoder
    for encoder in (
        number.Number,
        date.Date,
        clock.Clock,
        grade.Grade,
        category.Category,
    )
}


def recognise(cells: pd.Series, rows: np.ndarray, missing: tuple[str, ...]) -> Encoder:
    """The encoder for a column whose kind the formula leaves open. `rows` marks those that train."""
    parsed = quantities.recognise(cells, quantities.Notation(missing))
    offers = (kind.recognise(cells, rows, parsed) for kind in ENCODERS.values())
    return next(encoder for encoder in offers if encoder is not None)
