"""The account of a fit that its model keeps."""

from numbers import Real

import numpy as np
import pandas as pd

from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings, as_source
from jaxnn.fitting.task import Result
from jaxnn.results.fitted import Training, fingerprint

MOST_CANDIDATES_KEPT = 1000


def record(
    sample: Sample, given: Settings, chosen: Settings, candidates: pd.DataFrame | None, fits: int, ended: Result
) -> Training:
    """`candidates` is a table of what was tried, and `ended` holds the final model's lanes."""
    given = {name: value for name, value in given.items() if name not in ("executor", "checkpoint", "progress")}
    # A value for each row is data, which a model does not keep.
    per_row = [name for name in ("weights", "groups", "folds") if pd.api.types.is_list_like(given.get(name))]
    columns = {} if candidates is None or len(candidates) > MOST_CANDIDATES_KEPT else candidates.to_dict("list")
    counted = slice(None) if sample.weights.all() else sample.weights > 0
    return Training(
        rows=len(sample.y),
        rows_without_response=sample.rows_without_response,
        given={name: "<a value for each row>" if name in per_row else _source(name, v) for name, v in given.items()},
        chosen={name: _source(name, value) for name, value in chosen.items()},
        candidates={
            name: tuple(value if isinstance(value, str | int | float) else as_source(value) for value in column)
            for name, column in columns.items()
        },
        fits=fits,
        objective=ended.objective,
        steps=ended.steps,
        status=ended.status,
        spreads=np.array([_spread(values) for values in sample.predictors.values]),
        fingerprint=fingerprint(sample.predictors.take(counted), sample.y[counted]),
        curves=ended.curves if ended.curves.size else None,
        weights_column=sample.weights_column,
    )


def _spread(values: np.ndarray) -> float:
    known = values[~np.isnan(values)] if values.dtype.kind == "f" else values[:0]
    size = np.abs(known).max(initial=0)
    return float(size and size * (known / size).std()) or 1.0  # in units of `size`, so that no square overflows


def _source(name: str, value: object) -> str:
    return "<table>" if name == "validation" and not isinstance(value, Real) else as_source(value)
