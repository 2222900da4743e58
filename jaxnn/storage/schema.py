"""The schema of `model.json`: each saved class, and the keys under which its attributes are stored.

The keys are the file format. To rename an attribute, write `key="new_name"` here, and the format stays as it is. Any
change to the keys of a released format raises `VERSION` and needs a function in `migrations.py`.
"""

from typing import TypeAlias

from jaxnn import ops
from jaxnn.core.basis import BasisNetwork
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.network import Network
from jaxnn.core.sparse import WideAndDeep
from jaxnn.core.types import Termination
from jaxnn.data.columns import Notation
from jaxnn.data.formula import Variable
from jaxnn.data.series import Clock
from jaxnn.data.target import Response
from jaxnn.families.base import Family
from jaxnn.families.classification import Ordinal
from jaxnn.families.custom import Custom
from jaxnn.families.glm import LogLink, Tweedie
from jaxnn.families.regression import Quantile
from jaxnn.families.survival import Survival
from jaxnn.features.base import Encoder, Feature
from jaxnn.features.categorical import Category
from jaxnn.features.datetime import Date
from jaxnn.features.design import Design
from jaxnn.features.lags import Lags
from jaxnn.features.layout import Layout
from jaxnn.features.numeric import Extent
from jaxnn.features.preprocessor import Preprocessor, ResponseScale
from jaxnn.features.text import Text
from jaxnn.features.tfidf import Components, Scores, Slots, TfIdf
from jaxnn.fitted.forecaster import Backtests, Forecaster, ForecastMember, Intervals, PanelReader
from jaxnn.fitted.record import Assessment, Columns, Fitted, Repetitions, Training
from jaxnn.io.conventions import Conventions
from jaxnn.metrics.diagnostics import Binned, Diagnostics, ThresholdCounts
from jaxnn.metrics.scorer import Scorer
from jaxnn.uncertainty.bands import BinnedResiduals
from jaxnn.uncertainty.covariance import Coefficients
from jaxnn.uncertainty.variance import CountNoise, Noise, NoiseScale, NoiseTerm

VERSION = 3

Saved: TypeAlias = Fitted | Forecaster | Repetitions

MODELS: dict[str, type[Saved]] = {"model": Fitted, "forecaster": Forecaster, "neuralnet": Repetitions}
NETWORKS: dict[str, type[Network]] = {
    network.kind: network for network in (Network, EmbeddedNetwork, BasisNetwork, WideAndDeep)
}


def _keys(*same: str, **attributes: str) -> dict[str, str]:
    """The attribute that each key stands for. Those in `same` have the attribute's present name."""
    return {key: key for key in same} | attributes


KEYS: dict[type, dict[str, str]] = {
    Fitted: _keys(
        "design", "scorer", "ensemble", "is_plain", "training", "assessment", "coefficients", "contour", "is_additive"
    ),
    Repetitions: _keys(
        "columns", "network", "linear_output", "likelihood", "rows", "free", "starts", "termination", "weights"
    ),
    Columns: _keys("design", "preprocessor", "output_names", "labels"),
    # Forecasts
    Forecaster: _keys(
        *("reader", "lags", "members", "weights", "is_never_negative", "intervals", "backtests"),
        *("rows", "series_count", "given", "skew_weight"),
    ),
    PanelReader: _keys("design", "time", "series", "clock", "ahead", "fixed", "fixed_columns"),
    Clock: _keys("unit", "step", "start", "zone", "days", "slots", "open_slots", "cycles", "is_local", "roll"),
    Lags: _keys("horizon", "season", "short_season", "year", "has_predictors", "has_phase"),
    ForecastMember: _keys("name", "in_logs", "corrects", "network", "params"),
    Intervals: _keys("powers", "levels", "quantiles", "relative_scale"),
    Backtests: _keys("folds", "origins", "scores", "standard_errors", "by_lead", "no_better_than"),
    # The table
    Design: _keys("formula", "response", "encoders", "terms", "offsets", "left_out", "offered", "missing", "extents"),
    Response: _keys("variables", "task", "classes", "conventions", "form"),
    Variable: _keys("name", "function", "comparison", "value"),
    Extent: _keys("has_gaps", "typical", "ends", "fences", "is_logged"),
    # From columns to inputs
    Preprocessor: _keys("layout", "fill", "standardise", "clipping", "response"),
    Layout: _keys("features", "products", "sparse"),
    Feature: _keys("column", "names", "form", "operations"),
    ResponseScale: _keys("center", "scale", "is_logged", "lowest"),
    # Training
    Training: _keys(
        *("rows", "rows_without_response", "given", "chosen", "candidates", "fits", "termination"),
        *("fingerprint", "curves", "weights_column", "notes", "fold_kind", "time_column", "is_balanced"),
    ),
    Termination: _keys("objective", "steps", "status", "largest_gradient"),
    # The out-of-fold predictions, in aggregate
    Scorer: _keys("response", "family", "center", "scale", "class_weights"),
    Assessment: _keys(
        *("folds", "metric", "scores", "standard_errors", "no_better_than", "diagnostics", "noise"),
        *("trained_share", "folds_cover_rows", "calibration", "binned_residuals"),
    ),
    Coefficients: _keys("terms", "estimates", "std_errors", "degrees", "collinear", "separated", "overdispersion"),
    Diagnostics: _keys("binned", "confusion", "roc", "auc", "tally"),
    Binned: _keys("predicted", "residual", "spread", "rows"),
    ThresholdCounts: _keys("thresholds", "events", "others", "average_precision"),
    Noise: _keys("scale", "rows", "logits", "quantiles", "is_never_negative", "is_whole", "counts", reach="max_shift"),
    CountNoise: _keys("step", "dispersion", "power", "zeros"),
    NoiseScale: _keys("level", "terms"),
    NoiseTerm: _keys("feature", "knots", "logs"),
    BinnedResiduals: _keys("columns", "knots", "rows", "means", "errors"),
    # Networks
    EmbeddedNetwork: _keys(
        "embedded",
        "width",
        "is_rectified",
        ramps="bins",
        groupings="categorical",
        cells="vocabulary",
        vector_width="embedding_width",
    ),
    BasisNetwork: _keys("features", "whitened", "categorical", "vocabulary", "embedding_width", "is_rectified"),
    WideAndDeep: _keys("deep", "slots", "vocabulary"),
    # How cells are written
    Notation: _keys("missing", "conventions"),
    Conventions: _keys("decimal", "grouped", "order", "first_year", "utc_offset"),
    # Families. A subclass has the keys of its bases too.
    Family: _keys("width"),
    Ordinal: _keys("cuts", "is_proportional"),
    Custom: _keys("center", "scale", "unit", "is_standardised"),
    LogLink: _keys("typical"),
    Tweedie: _keys("power"),
    Quantile: _keys("level"),
    Survival: _keys("knots", "hazards", "drifts", "vertices", "rises", "jumps", "spline_size"),
    # Encoders
    Encoder: _keys("name", "notation", "levels", "direction"),
    Category: _keys("rare_rows"),
    Date: _keys("zone", "period_months", "is_period_end", "unseen_hours", "unseen_weekdays", "unseen_months", "nudge"),
    TfIdf: _keys("ngrams", "idf", "pivot"),
    Components: _keys("directions"),
    Scores: _keys("keys", "cross_fitted"),
    Slots: _keys("slots", "first_id", "ids", "relevance"),
    Text: _keys("vocabulary", "text_columns"),
    # Operations
    ops.Apply: _keys("function"),
    ops.Partly: _keys("start", "function"),
    ops.Scale: _keys("factor", "shift"),
    ops.Mix: _keys("matrix"),
    ops.OneHot: _keys("codes", "known"),
    ops.Lookup: _keys("table"),
    ops.Steps: _keys("edges", "table"),
    ops.Shift: _keys("edges", "amounts"),
    ops.Calendar: _keys("field"),
    ops.Numbered: _keys("units", "keys", "table"),
    ops.Fill: _keys("value", "is_constant"),
    ops.Products: _keys("factors"),
    ops.Standardise: _keys("center", "scale"),
    ops.SoftClip: _keys("limit"),
    ops.Clip: _keys("low", "high"),
}

# The texts that some keys may hold. They are run as functions, or written into an equation's source.
CHOICES: dict[tuple[type, str], tuple[str | None, ...]] = {
    (Variable, "function"): (None, "factor", "text", "log", "sqrt", "total"),
    (Variable, "comparison"): (None, "==", "!=", "<=", ">=", "<", ">"),
    (Response, "task"): ("classification", "regression"),
    (Response, "form"): (None, "ordered", "cbind", "Surv"),
    (Clock, "unit"): ("month", "day", "second", "number"),
    (Clock, "roll"): (None, "forward", "backward"),
    (Conventions, "decimal"): (None, ".", ","),
    (Conventions, "order"): (None, "dmy", "mdy", "ymd"),
}


def keys_of(cls: type) -> dict[str, str]:
    """The attribute that each key of a class stands for. Empty if the class is not saved."""
    return {key: name for base in reversed(cls.__mro__) for key, name in KEYS.get(base, {}).items()}
