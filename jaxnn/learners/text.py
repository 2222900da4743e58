"""The automatic model's learners for a table with text: a deep network beside a linear model of the n-grams."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxnn._utils.arrays import round_to_half
from jaxnn._utils.system import one_blas_thread
from jaxnn.core.network import Network
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.sparse import WideAndDeep
from jaxnn.data.splits import Fold
from jaxnn.features.base import Feature, Form
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.layout import Layout
from jaxnn.features.text import Text
from jaxnn.learners.base import FoldData, Job, Learner, Preprocessing, default_layout
from jaxnn.learners.deep import Deep
from jaxnn.stats.sampling import sample_rows

# By name: the learning rate of the n-grams' weights, which is the length of a step of all of them together; the deep
# network's; and its regularization. The n-grams lead in the first two, and the text's components in the last.
SELECTIVE = Regularization(dropout=0.2, gain_decay=0.1, sparsity=0.03)
CONFIGURATIONS = {
    "words": (1.5, 0.004, SELECTIVE._replace(input_dropout=0.1)),
    "words-slow": (0.8, 0.002, SELECTIVE._replace(input_dropout=0.3)),
    "topics": (0.3, 0.02, Regularization(dropout=0.3, weight_decay=1.0)),
}
SNAPSHOTS = 2
MANY_ROWS = 10_000  # from which batches are larger
MIN_EPOCHS = 2

LEADING_SHARE = 1 / 3  # of what all columns explain
MAX_SCREENED_ROWS = 4000

MAX_WIDE_WEIGHTS = 2**17  # n-grams × outputs, which bounds the model file
SLOTS_QUANTILE = 0.99  # the share of the texts whose n-grams all get a slot
MIN_SLOTS = 32
MAX_SLOTS = 2048
MAX_SLOT_CELLS = 2**25  # rows × slots


@dataclass(frozen=True, kw_only=True)
class WideAndDeepLearner(Learner):
    """Trains the network of `deep`, which sees each text's components, jointly with a weight for each n-gram."""

    deep: Learner
    scale: float  # of the n-grams' weights, by which they learn faster than the deep network

    @property
    def stream(self) -> tuple[int, ...]:
        return self.deep.stream

    def job(self, dataset: Dataset) -> Job:
        job = self.deep.job(dataset)
        _, slots, vocabulary = _sparse_features(dataset)
        return job._replace(
            preprocessing=replace(job.preprocessing, layout=_with_ngrams(dataset, job.preprocessing.layout)),
            network=WideAndDeep.of(job.network, slots, vocabulary),
        )

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        assert isinstance(network, WideAndDeep)
        wide = np.zeros((len(noise), network.wide_count))
        wide[:, 0] = self.scale  # which comes before the table
        deep = self.deep.initialize(network.deep, noise[:, network.wide_count :], dataset, _dense(network, fold))
        return np.concatenate([wide, deep], axis=1)

    def finalize(self, network: Network, flat: np.ndarray, fold: FoldData) -> np.ndarray:
        assert isinstance(network, WideAndDeep)
        wide, deep = np.split(flat, [network.wide_count], axis=1)
        table = round_to_half(self.scale * wide[:, 1:])
        wide = np.column_stack([np.ones_like(wide[:, 0]), table])
        return np.concatenate([wide, self.deep.finalize(network.deep, deep, _dense(network, fold))], axis=1)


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
    """Whether the texts explain so much that the learners which see only their components are not worth their time."""
    if not dataset.design.texts:
        return False
    if len(dataset.design.texts) == len(dataset.design.learned_columns):
        return True
    if not any(text.has_components for text in dataset.design.texts):
        return False
    explained = _explained(dataset)
    return explained.by_texts >= LEADING_SHARE * explained.by_all


def screen_texts(dataset: Dataset) -> Dataset:
    """Switches off the texts' components if they add nothing to the other columns, since they would only add noise.

    The n-grams' own weights can still find what the components miss.
    """
    design = dataset.design
    if not dataset.folds or len(design.texts) in (0, len(design.learned_columns)):
        return dataset
    explained = _explained(dataset)
    if explained.by_all > explained.by_others:
        return dataset
    encoders = tuple(replace(one, has_components=False) if isinstance(one, Text) else one for one in design.encoders)
    return replace(dataset, predictors=replace(dataset.predictors, design=replace(design, encoders=encoders)))


class Explained(NamedTuple):
    """The shares of the response's variance that a ridge regression would explain in new rows."""

    by_all: float
    by_texts: float
    by_others: float


@per_dataset
def _explained(dataset: Dataset) -> Explained:
    """Estimates the shares from a sample of the last fold's training rows."""
    layout = default_layout(dataset)
    train = dataset.folds[-1].train
    train = train[dataset.weights[train] > 0]
    sample = Fold(None, train[sample_rows(len(train), MAX_SCREENED_ROWS)], train[:0])
    rows = Preprocessing(layout, dataset.family, clipping="soft").fit(dataset, sample).train
    is_text = layout.inputs_of_form(Form.COMPONENT)
    x = rows.x.astype(float)
    y = rows.y[: dataset.family.width].astype(float)
    with one_blas_thread:
        return Explained(*(_ridge_r2(x[used], y) for used in (slice(None), is_text, ~is_text)))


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
    max_ids = MAX_WIDE_WEIGHTS // dataset.family.outputs // len(texts)
    features = []
    all_slots = 0
    all_ids = 0
    for text in texts:
        lengths = np.diff(text.counts.indptr)[text.corpus.positions(dataset.predictors.column(text.name))]
        slots = max(MIN_SLOTS, min(math.ceil(np.quantile(lengths, SLOTS_QUANTILE)), max_slots))
        ids = max(1, min(len(text.vocabulary), max_ids))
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
