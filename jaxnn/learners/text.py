"""The automatic model's learners for a table with text: a deep network beside a linear model of the n-grams."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxnn._utils.arrays import round_to_half
from jaxnn.core.network import Network
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.sparse import WideAndDeep
from jaxnn.data.splits import Fold
from jaxnn.features.base import Feature
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.layout import Layout, as_products
from jaxnn.features.text import MAX_COMPONENTS, Text, is_own_effect
from jaxnn.learners.base import FoldData, Job, Learner, Preprocessing, default_layout
from jaxnn.learners.deep import Deep
from jaxnn.learners.linear import Ridge
from jaxnn.stats.sampling import sample_rows

# By name: the learning rate of the n-grams' weights, which is the length of a step of all of them together; the deep
# network's; and its regularization. The n-grams lead in the first, and the text's scores and components in the second.
CONFIGURATIONS = {
    "words": (1.2, 0.004, Regularization(dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03)),
    "topics": (0.3, 0.02, Regularization(dropout=0.3, weight_decay=1.0, gain_decay=0.1, sparsity=0.1)),
}
SNAPSHOTS = 2
MANY_ROWS = 10_000  # from which batches are larger
MIN_EPOCHS = 2

MAX_CATEGORIES_BESIDE = 2
MAX_SCREENED_ROWS = 4000
MIN_GAIN_IN_ROWS = 10  # the squared error that texts must save, in rows' worth: as an F statistic of about this size

SLOTS_QUANTILE = 0.99  # the share of the texts whose n-grams all get a slot
MIN_SLOTS = 32
MAX_SLOTS = 2048
MAX_SLOT_CELLS = 2**25  # rows × slots


@dataclass(frozen=True, kw_only=True)
class WideAndDeepLearner(Learner):
    """Trains the network of `deep`, which sees the texts' dense inputs, jointly with a weight for each n-gram."""

    deep: Learner
    scale: float  # of the n-grams' weights, by which they learn faster than the deep network

    @property
    def stream(self) -> tuple[int, ...]:
        return self.deep.stream

    def job(self, dataset: Dataset) -> Job:
        job = self.deep.job(_with_all_inputs(dataset))
        _, slots, vocabulary = _sparse_features(dataset)
        return job._replace(
            preprocessing=replace(job.preprocessing, layout=_with_ngrams(dataset, job.preprocessing.layout)),
            network=WideAndDeep.of(job.network, slots, vocabulary),
        )

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        assert isinstance(network, WideAndDeep)
        wide = np.zeros((len(noise), network.wide_count))
        wide[:, 0] = self.scale  # which comes before the table
        noise = noise[:, network.wide_count :]
        deep = self.deep.initialize(network.deep, noise, _with_all_inputs(dataset), _dense(network, fold))
        return np.concatenate([wide, deep], axis=1)

    def finalize(self, network: Network, flat: np.ndarray, fold: FoldData) -> np.ndarray:
        assert isinstance(network, WideAndDeep)
        wide, deep = np.split(flat, [network.wide_count], axis=1)
        table = round_to_half(self.scale * wide[:, 1:])
        wide = np.column_stack([np.ones_like(wide[:, 0]), table])
        return np.concatenate([wide, self.deep.finalize(network.deep, deep, _dense(network, fold))], axis=1)


@dataclass(frozen=True, kw_only=True)
class OwnEffects(Ridge):
    """A constant, plus the own effects of the texts that repeat. For a new text it is the constant alone."""

    name: str = "own-effects"

    def layout(self, dataset: Dataset) -> Layout:
        layout = own_effects_layout(dataset)
        assert layout is not None
        return layout


@per_dataset
def own_effects_layout(dataset: Dataset) -> Layout | None:
    """The inputs that are own effects of texts, if there are any."""
    texts = {text.name for text in dataset.design.texts}
    if not texts:
        return None
    features = tuple(one for one in default_layout(dataset).features if one.column in texts and is_own_effect(one))
    parts = sum(len(one.names) for one in features)
    return Layout(features, as_products([[part] for part in range(parts)])) if features else None


def text_learners(dataset: Dataset, length: float, restarts: int, **options: Any) -> list[Learner]:
    """The learners for a table's texts, if it has any. `length` multiplies their steps, and `options` are `Deep`'s."""
    if not dataset.design.texts:
        return []
    rows = len(dataset)
    batch_size = 64 if rows < MANY_ROWS else 256
    steps = length * max(math.sqrt(60 * rows), MIN_EPOCHS * rows / batch_size)
    learners: list[Learner] = []
    for name, (wide_rate, deep_rate, regularization) in CONFIGURATIONS.items():
        deep = Deep(
            name=name,
            learning_rate=deep_rate,
            regularization=regularization,
            batch_size=batch_size,
            max_steps=SNAPSHOTS * math.ceil(steps / SNAPSHOTS),
            **options,
        )
        learners.append(
            WideAndDeepLearner(
                name=name, restarts=restarts, snapshots=SNAPSHOTS, deep=deep, scale=wide_rate / deep_rate
            )
        )
    return learners


def text_leads(dataset: Dataset) -> bool:
    """Whether the texts help, and stand beside at most a few categories.

    The portfolio's other networks then add nothing to `text_learners`, and would triple the time.
    """
    design = dataset.design
    others = [encoder for encoder in map(design.encoder, design.learned_columns) if not isinstance(encoder, Text)]
    are_simple = len(others) <= MAX_CATEGORIES_BESIDE and all(encoder.has_levels for encoder in others)
    return are_simple and any(text.has_scores for text in design.texts)


def screen_texts(dataset: Dataset) -> Dataset:
    """Keeps the texts' noise from all learners but `text_learners`.

    They get only the scores and the first component, which corrects the scores for how common a text's words are. If
    those add nothing to the other columns, they get neither.
    """
    design = dataset.design
    if not dataset.folds or not design.texts:
        return dataset
    with_scores = _with_inputs(dataset, components=1, scores=True)
    if len(design.texts) == len(design.learned_columns) or _texts_help(with_scores):
        return with_scores
    return _with_inputs(dataset, components=0, scores=False)


def _with_inputs(dataset: Dataset, *, components: int, scores: bool) -> Dataset:
    encoders = tuple(
        replace(encoder, max_components=components, has_scores=scores) if isinstance(encoder, Text) else encoder
        for encoder in dataset.design.encoders
    )
    design = replace(dataset.design, encoders=encoders)
    return replace(dataset, predictors=replace(dataset.predictors, design=design))


@per_dataset
def _with_all_inputs(dataset: Dataset) -> Dataset:
    """Cached, since only jobs with the very same layout share their encoded rows."""
    return _with_inputs(dataset, components=MAX_COMPONENTS, scores=True)


def _texts_help(dataset: Dataset) -> bool:
    """Whether the texts improve a ridge regression by more than chance, in a sample of a fold's training rows."""
    layout = default_layout(dataset)
    train = dataset.folds[-1].train
    train = train[dataset.weights[train] > 0]
    sample = Fold(None, train[sample_rows(len(train), MAX_SCREENED_ROWS)], train[:0])
    rows = Preprocessing(layout, dataset.family, clipping="soft").fit(dataset, sample).train
    texts = {text.name for text in dataset.design.texts}
    is_text = layout.inputs_from([feature.column in texts for feature in layout.features])
    x = rows.x.astype(float)
    y = rows.y[: dataset.family.width].astype(float)
    with_texts, without = _ridge_r2(x, y), _ridge_r2(x[~is_text], y)
    return with_texts - without > MIN_GAIN_IN_ROWS * (1 - without) / len(sample.train)


def _ridge_r2(x: np.ndarray, y: np.ndarray) -> float:
    """R² at the best penalty, by generalized cross-validation (Golub et al. 1979). Rows come last."""
    y = y - y.mean(1, keepdims=True)
    rows = y.shape[1]
    total = (y**2).sum()
    if not total:
        return 0.0
    if len(x) > rows:  # the smaller Gram matrix has the same eigenvalues
        squares, vectors = np.linalg.eigh(x.T @ x)
        along = ((y @ vectors) ** 2).sum(0)
    else:
        squares, vectors = np.linalg.eigh(x @ x.T)
        along = ((y @ x.T @ vectors) ** 2).sum(0) / np.maximum(squares, 1e-9)
    kept = squares / (squares + np.logspace(0, 4, 9)[:, None])
    errors = (total - (2 * kept - kept**2) @ along) / (1 - kept.sum(1) / rows) ** 2
    return float(1 - errors.min() / total)


@per_dataset
def _sparse_features(dataset: Dataset) -> tuple[tuple[Feature, ...], int, int]:
    """A sparse feature for each text column, and the slots and the ids that they take in all."""
    texts = dataset.design.texts
    max_slots = min(MAX_SLOTS, MAX_SLOT_CELLS // len(dataset)) // len(texts)
    features = []
    all_slots = 0
    all_ids = 0
    for text in texts:
        lengths = np.diff(text.presence.indptr)[text.corpus.positions(dataset.predictors.column(text.name))]
        slots = max(MIN_SLOTS, min(math.ceil(np.quantile(lengths, SLOTS_QUANTILE)), max_slots))
        ids = text.max_ngrams(dataset.family.outputs)
        features.append(text.slots_feature(slots, all_ids, ids))
        all_slots += slots
        all_ids += ids
    return tuple(features), all_slots, all_ids


@per_dataset
def _with_ngrams(dataset: Dataset, layout: Layout) -> Layout:
    """The layout with the sparse features. Cached, since only jobs with the very same one share encoded rows."""
    return replace(layout, sparse=_sparse_features(dataset)[0])


def _dense(network: WideAndDeep, fold: FoldData) -> FoldData:
    """The fold with the training inputs of the deep network alone."""
    return fold._replace(train=fold.train._replace(x=fold.train.x[: network.deep.sizes[0]]))
