"""Format 2 of `model.json`. These names are the format, and stay when the code around them changes.

An array is written as the name of its entry in the zip. A number that is not finite is written as null.
"""

from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np

VERSION = 2

Label: TypeAlias = str | int | float | bool
Figure: TypeAlias = float | None


STORED_AS = {"termination": "ending", "preprocessor": "encoding", "clipping": "taming", "binned_residuals": "misfit"}


class Node(msgspec.Struct, forbid_unknown_fields=True, rename=STORED_AS):
    pass


class Registered(Node):
    """An encoder or an operation: its registered name, and the values of its own fields."""

    kind: str
    fields: dict[str, Any]


class Family(Node):
    name: str
    fields: dict[str, Any]
    on_probabilities: bool = False
    own_function: str | None = None  # the name of a user's loss


class OwnActivation(Node):
    name: str
    values: np.ndarray  # at `functions.PROBE`


class Variable(Node):
    name: str
    function: Literal["factor", "log", "sqrt", "total"] | None = None
    comparison: Literal["==", "!=", "<=", ">=", "<", ">"] | None = None
    value: str | float | None = None


class Conventions(Node):
    decimal: Literal[".", ","] | None
    grouped: bool | None
    order: Literal["dmy", "mdy", "ymd"] | None
    first_year: int | None
    utc_offset: int | None


class Response(Node):
    variables: tuple[Variable, ...]
    task: Literal["classification", "regression"]
    classes: tuple[Label, ...]
    conventions: tuple[Conventions, ...] = ()
    form: Literal["ordered", "cbind", "Surv"] | None = None


class Extent(Node):
    has_gaps: bool
    typical: tuple[float, ...]
    ends: tuple[float, float] | None
    fences: tuple[float, float] | None
    is_logged: bool = False


class Design(Node):
    formula: str
    response: Response
    encoders: tuple[Registered, ...]
    terms: tuple[tuple[Variable, ...], ...]
    offsets: tuple[Variable, ...]
    left_out: tuple[tuple[str, str], ...]
    offered: tuple[str, ...]
    missing: tuple[str, ...]
    extents: tuple[Extent, ...] = ()


class Feature(Node):
    column: str
    names: tuple[str, ...]
    form: str
    operations: tuple[Registered, ...]


class ResponseScale(Node):
    center: np.ndarray
    scale: np.ndarray
    is_logged: bool
    lowest: np.ndarray | None = None


class Preprocessor(Node):
    features: tuple[Feature, ...]
    fill: np.ndarray
    is_constant: np.ndarray
    factors: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    clipping: tuple[Registered, ...]
    response: ResponseScale


class Network(Node):
    kind: str
    sizes: tuple[int, ...]
    activation: str | OwnActivation | tuple[str | OwnActivation, ...]
    output_activation: str | OwnActivation
    family: Family
    penalty: str
    shortcuts: bool
    fields: dict[str, Any]  # those that its kind adds


class Members(Node):
    network: Network
    preprocessor: Preprocessor
    points: np.ndarray
    shares: np.ndarray
    objectives: np.ndarray
    fold: int | None = None


class Scoring(Node):
    family: Family
    center: np.ndarray
    scale: np.ndarray
    class_weights: np.ndarray | None


class Ending(Node):
    objective: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    largest_gradient: np.ndarray


class Training(Node):
    rows: int
    rows_without_response: int
    given: dict[str, str]
    chosen: dict[str, str]
    candidates: dict[str, tuple[Label | None, ...]]
    fits: int
    termination: Ending
    spreads: np.ndarray
    fingerprint: str
    curves: np.ndarray | None
    weights_column: str | None
    notes: dict[str, str] = msgspec.field(default_factory=dict)


class Binned(Node):
    predicted: np.ndarray
    residual: np.ndarray
    spread: np.ndarray
    rows: np.ndarray


class Tally(Node):
    thresholds: np.ndarray
    events: np.ndarray
    others: np.ndarray
    average_precision: np.ndarray


class Diagnostics(Node):
    binned: tuple[Binned, ...]
    confusion: np.ndarray
    roc: np.ndarray
    auc: np.ndarray
    tally: Tally | None = None


class NoiseTerm(Node):
    feature: int
    knots: np.ndarray
    logs: np.ndarray


class NoiseScale(Node):
    level: float
    terms: tuple[NoiseTerm, ...]


class Noise(Node):
    scale: NoiseScale
    rows: int
    logits: np.ndarray
    quantiles: np.ndarray
    is_never_negative: bool = False


class Misfit(Node):
    columns: np.ndarray
    knots: np.ndarray
    rows: np.ndarray
    means: np.ndarray
    errors: np.ndarray


class Assessment(Node):
    folds: int
    metric: str
    scores: dict[str, dict[str, Figure]]
    standard_errors: dict[str, dict[str, Figure]]
    no_better_than: tuple[Literal["linear", "constant"], ...]
    diagnostics: Diagnostics
    noise: tuple[Noise, ...]
    trained_share: float
    folds_cover_rows: bool
    calibration: np.ndarray | None = None
    binned_residuals: Misfit | None = None


class Model(Node, tag="model"):
    """The result of `fit`."""

    design: Design
    scoring: Scoring
    ensemble: tuple[Members, ...]
    is_plain: bool
    training: Training
    assessment: Assessment | None
    fold_networks: tuple[Members, ...] = ()


class NeuralNet(Node, tag="neuralnet"):
    """The result of `neuralnet`."""

    design: Design
    preprocessor: Preprocessor
    output_names: tuple[str, ...]
    labels: tuple[Label, ...]
    network: Network
    linear_output: bool
    likelihood: bool
    rows: int
    free: np.ndarray
    starts: np.ndarray
    points: np.ndarray
    termination: Ending
