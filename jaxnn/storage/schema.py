"""The schema of `model.json`: each saved class, and the keys under which its attributes are stored.

The keys are the file format. To rename an attribute, write `key="new_name"` here, and the format stays as it is. Any
change to the keys of a released format raises `VERSION` and needs a function in `migrations.py`.
"""

from jaxnn._utils.stored import stored_names
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.network import Network
from jaxnn.core.sparse import WideAndDeep
from jaxnn.core.types import Termination
from jaxnn.data.formula import Variable
from jaxnn.data.target import Response
from jaxnn.features.base import Feature
from jaxnn.features.design import Design
from jaxnn.features.layout import Layout
from jaxnn.features.numeric import Extent
from jaxnn.features.preprocessor import Preprocessor, ResponseScale
from jaxnn.fitted.record import Assessment, Columns, Fitted, Repetitions, Training
from jaxnn.io.conventions import Conventions
from jaxnn.metrics.diagnostics import Binned, Diagnostics, ThresholdCounts
from jaxnn.metrics.scorer import Scorer
from jaxnn.uncertainty.bands import BinnedResiduals
from jaxnn.uncertainty.covariance import Coefficients
from jaxnn.uncertainty.variance import CountNoise, Noise, NoiseScale, NoiseTerm

VERSION = 3

MODELS: dict[str, type[Fitted | Repetitions]] = {"model": Fitted, "neuralnet": Repetitions}
NETWORKS: dict[str, type[Network]] = {network.kind: network for network in (Network, EmbeddedNetwork, WideAndDeep)}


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
}

# The texts that some keys may hold. They are run as functions, or written into an equation's source.
CHOICES: dict[tuple[type, str], tuple[str | None, ...]] = {
    (Variable, "function"): (None, "factor", "text", "log", "sqrt", "total"),
    (Variable, "comparison"): (None, "==", "!=", "<=", ">=", "<", ">"),
    (Response, "task"): ("classification", "regression"),
    (Response, "form"): (None, "ordered", "cbind", "Surv"),
    (Conventions, "decimal"): (None, ".", ","),
    (Conventions, "order"): (None, "dmy", "mdy", "ymd"),
}


def keys_of(cls: type) -> dict[str, str]:
    """The attribute that each key of a class stands for. Empty if the class is not saved."""
    return KEYS.get(cls, {}) | (stored_names(cls) if hasattr(cls, "__dataclass_fields__") else {})
