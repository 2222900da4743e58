"""`Text`, the encoder of free text.

A text gives dense inputs: the leading SVD components of its TF-IDF vector, as in latent semantic analysis (Deerwester
et al. 1990), and the scores of `ngram_scores`. The wide part of a `WideAndDeep` network also gets its n-grams one by
one. A model keeps only hashes, and only those of n-grams that several training rows have.
"""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
import pandas as pd

from jaxnn._utils.messages import warn
from jaxnn.data.columns import Notation, Quantities, locate
from jaxnn.data.levels import GAP, labels_of, spelling
from jaxnn.errors import LimitError
from jaxnn.features.base import Encoder, Feature, FeatureOptions, FittedFeature, Form, TrainingColumn
from jaxnn.features.credibility import mostly_repeat, own_effects, repeated_means
from jaxnn.features.ngram_scores import MIN_SPREAD, SCORE_MODELS, cross_fit_scores, ngram_relevance
from jaxnn.features.ngrams import MIN_NGRAM_ROWS, Kind, find_ngrams, in_chunks, normalise, token_pattern
from jaxnn.features.text_detection import SAMPLED_TEXTS, is_text
from jaxnn.features.tfidf import Components, Scores, Slots, TfIdf
from jaxnn.io.conventions import MISSING
from jaxnn.ops import Steps
from jaxnn.stats.sampling import sample_rows
from jaxnn.stats.svd import right_singular_vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CHARACTERS = 100_000  # in one cell

# The budgets that all text columns share.
MAX_VOCABULARY = 2**16  # n-grams
MAX_SVD_NGRAMS = 2**13
MAX_NGRAM_WEIGHTS = 2**17  # n-grams × outputs of one linear model, which bounds the model file
MAX_ALL_COMPONENTS = 144

MAX_COMPONENTS = 48  # of each column
COMPONENT_SPREAD = 0.5  # their root mean square standard deviation
MAX_VOCABULARY_TEXTS = 50_000
MAX_SVD_TEXTS = 10_000

PIVOT = 0.5  # of the training texts' mean squared length
SUBWORD_WEIGHT = 0.5  # of their IDF, since each word has many
# Subwords take ten times the work of words, and matter only where there are too few words to learn them one by one.
MAX_WORDS_FOR_SUBWORDS = 300_000
MAX_MEAN_WORDS_FOR_SUBWORDS = 60

TfIdfT = TypeVar("TfIdfT", bound=TfIdf)


def _key(text: str) -> int:
    """52 bits of a hash, which stand for a text among parsed values. A float64 holds them exactly."""
    digest = hashlib.blake2b(normalise(text).encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest) >> 4


def is_own_effect(feature: Feature) -> bool:
    """Whether a feature of a text looks up the text itself, and does not read its n-grams."""
    return feature.form is Form.SCORE and isinstance(feature.operations[0], Steps)


def _rows_with(presence: "csr_array", copies: np.ndarray) -> np.ndarray:
    """The document frequency of each n-gram, if each text stands for so many rows."""
    return np.bincount(presence.indices, copies.repeat(np.diff(presence.indptr)), presence.shape[1])


@dataclass(frozen=True, eq=False)
class Corpus:
    """The different texts in one column of one table, and what has been computed from them."""

    texts: pd.Series  # by key. The first is an empty text for `GAP`.
    fitted: dict[object, FittedFeature] = field(default_factory=dict)  # learners share a fold's features
    projected: dict[Components, np.ndarray] = field(default_factory=dict)

    def positions(self, keys: np.ndarray) -> np.ndarray:
        return self.texts.index.get_indexer(pd.Index(keys))


@dataclass(frozen=True)
class Text(Encoder):
    """Free text. A cell is parsed to a key, by which `corpus` finds the text. A model's own encoder has no corpus."""

    # Hashes: words, then pairs, then subwords, each from the most frequent down.
    vocabulary: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32), compare=False)
    text_columns: int = 1  # in the model, which share its budgets
    # Its dense inputs, which the automatic model chooses for each learner.
    max_components: int = MAX_COMPONENTS
    has_scores: bool = True
    corpus: Corpus = field(default_factory=lambda: Corpus(pd.Series({GAP: ""})), compare=False, repr=False)

    kind = "text"
    has_levels = True  # its keys have no order

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        if parsed.kind != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
            return None
        codes, labels = labels_of(cells[rows])
        gaps = {*MISSING, *parsed.notation.missing}
        copies = np.bincount(codes[codes >= 0], minlength=len(labels))
        is_filled = np.array([spelling(label).strip() not in gaps for label in labels], bool)
        texts = list(map(spelling, itertools.compress(labels, is_filled)))
        name = str(cells.name)
        return cls(name, Notation(parsed.notation.missing)) if is_text(name, texts, copies[is_filled]) else None

    def with_vocabulary(self, cells: pd.Series, trains: np.ndarray, text_columns: int) -> Self:
        """Learns the most frequent n-grams of the training cells. Each fold then selects and weighs some of them."""
        parsed, keys = self.parse(cells)
        distinct, copies = np.unique(keys[trains & (keys != GAP)], return_counts=True)
        drawn = sample_rows(len(distinct), MAX_VOCABULARY_TEXTS)
        texts = parsed.in_own_units(distinct[drawn]).tolist()
        lengths = [len(token_pattern().findall(texts[k])) for k in sample_rows(len(texts), SAMPLED_TEXTS)]
        words = np.mean(lengths or [0])
        has_subwords = words <= MAX_MEAN_WORDS_FOR_SUBWORDS and words * len(keys) <= MAX_WORDS_FOR_SUBWORDS
        parts = []
        for chunk in in_chunks(texts):
            presence, hashes = find_ngrams(texts[chunk], bool(has_subwords))
            parts.append(pd.Series(_rows_with(presence, copies[drawn][chunk]), hashes))
        rows = pd.concat(parts).groupby(level=0).sum()
        common = rows[rows >= MIN_NGRAM_ROWS].sort_values(ascending=False, kind="stable")
        vocabulary = common.index.to_numpy(np.uint32)[: MAX_VOCABULARY // text_columns]
        if not np.any(vocabulary[vocabulary & 3 == Kind.WORD]):  # but for the boundary
            warn(
                f"No word of {self.name!r} is in more than one row, so as text it can teach next to nothing. "
                "Leave it out of the formula."
            )
        return replace(
            self, vocabulary=vocabulary[np.argsort(vocabulary & 3, kind="stable")], text_columns=text_columns
        )

    def read(self, cells: pd.Series) -> np.ndarray:
        return self.parse(cells)[1]

    def parse(self, cells: pd.Series) -> tuple[Self, np.ndarray]:
        codes, labels = labels_of(cells)
        texts = list(map(spelling, labels))
        if (is_long := np.array([len(text) > MAX_CHARACTERS for text in texts] + [False])[codes]).any():
            row = is_long.argmax()
            raise LimitError(
                f"{locate(cells, row)} and more: {len(texts[codes[row]]):,} characters, where a text may have "
                f"{MAX_CHARACTERS:,}. Shorten the cells, as with .str[:{MAX_CHARACTERS}]."
            )
        gaps = {*MISSING, *self.notation.missing}
        keys = np.array([GAP if text.strip() in gaps else _key(text) for text in texts], np.int64)
        return self.holding(pd.Series(texts, keys, object)), np.append(keys, GAP)[codes]

    def holding(self, *texts: pd.Series) -> Self:
        """This encoder with a corpus of just these texts, which are indexed by their keys."""
        joined = pd.concat([pd.Series({GAP: ""}, dtype=object), *texts])
        encoder = replace(self, corpus=Corpus(joined[~joined.index.duplicated()]))
        vars(encoder)["_hashes"] = self._hashes  # its hash table is slower to build than one row is to predict
        return encoder

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        parts = {}
        if count := min(self.max_components, -(-MAX_ALL_COMPONENTS // self.text_columns)):
            parts[Form.COMPONENT] = [f"svd({self.name})[{k + 1}]" for k in range(count)]
        # A textbook model's standard errors do not allow for an input that has read the response.
        if self.has_scores and not options.is_exact:
            parts[Form.SCORE] = [f"{model}({self.name})[{y}]" for model in SCORE_MODELS for y in options.outputs]
        features = [self._dense_feature(form, names) for form, names in parts.items()]
        if Form.SCORE in parts and mostly_repeat(values):
            names = [f"own({self.name})[{y}]" for y in options.outputs]
            features.append(
                Feature(self.name, tuple(names), Form.SCORE, (Steps(np.zeros(0), np.zeros((2, len(names)))),))
            )
        return features

    def max_ngrams(self, outputs: int) -> int:
        """How many n-grams may have a weight for each output."""
        return max(1, min(len(self.vocabulary), MAX_NGRAM_WEIGHTS // outputs // self.text_columns))

    def slots_feature(self, slots: int, first_id: int, ids: int) -> Feature:
        """The sparse feature, of the `ids` most frequent n-grams. Its parts have no names."""
        return Feature(
            self.name, (), Form.SCORE, (Slots(*self._no_ngrams, slots, first_id, ids, np.zeros(0, np.float16)),)
        )

    def gap_feature(self) -> Feature:
        is_gap = Steps(np.zeros(1), np.array([[1.0], [0.0], [1.0]]))  # only `GAP` is negative
        return Feature(self.name, (f"missing({self.name})",), Form.BINARY, (is_gap,))

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        """Learns from the fold's own texts which n-grams to use, their IDF, and their directions or relevance."""
        (operation,) = feature.operations
        if feature.form is Form.BINARY:
            return FittedFeature(feature)
        shape = (operation.slots, operation.first_id, operation.ids) if isinstance(operation, Slots) else None
        learned_from = training.values, training.y, training.weights, *(values for _, values in training.others)
        key = shape, feature.names, hashlib.sha256(b"".join(array.tobytes() for array in learned_from)).digest()
        if key not in self.corpus.fitted:
            self.corpus.fitted[key] = self._fit(feature, training)
        return self.corpus.fitted[key]

    def compute(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        (operation,) = feature.operations
        if not isinstance(operation, TfIdf):
            return feature(values)
        positions = self.corpus.positions(values)
        if isinstance(operation, Components):
            if operation not in self.corpus.projected:
                projected = operation.of_texts(self.presence, self.corpus.texts.index)
                self.corpus.projected[operation] = projected.astype(np.float32)
            return self.corpus.projected[operation][positions].T.astype(float)
        distinct, inverse = np.unique(positions, return_inverse=True)
        return operation(self.presence[distinct]).T[inverse].T

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        return pd.Index(self.corpus.texts.iloc[self.corpus.positions(values)], object)

    @cached_property
    def presence(self) -> "csr_array":
        """A 1 for each n-gram of the vocabulary in each text of the corpus."""
        from scipy.sparse import vstack

        texts = self.corpus.texts.tolist()
        has_subwords = bool(len(self.vocabulary)) and self.vocabulary[-1] & 3 == Kind.SUBWORD
        return vstack([find_ngrams(texts[chunk], has_subwords, self._hashes)[0] for chunk in in_chunks(texts)], "csr")

    @cached_property
    def _hashes(self) -> pd.Index:
        return pd.Index(self.vocabulary)

    @property
    def _no_ngrams(self) -> tuple[np.ndarray, np.ndarray, float]:
        return np.zeros(0, np.uint16), np.zeros(0, np.float16), 0.0

    def _fit(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        if is_own_effect(feature):
            return self._fit_own_effects(feature, training)
        (operation,) = feature.operations
        assert isinstance(operation, Components | Slots)
        positions = self.corpus.positions(training.values)
        cross_fitted = None
        if isinstance(operation, Slots):
            operation = self._with_idf(operation, positions, operation.ids)
            relevance = ngram_relevance(self.presence[positions][:, operation.ngrams], training)
            operation = replace(operation, relevance=relevance.astype(np.float16))
        elif feature.form is Form.SCORE:
            operation = self._with_idf(operation, positions, self.max_ngrams(training.y.shape[1]))
            vectors = operation.vectors(self.presence[positions][:, operation.ngrams]).astype(np.float32)
            directions, cross_fitted = cross_fit_scores(vectors, training)
            linear = operation.ngrams, operation.idf, operation.pivot, directions.astype(np.float16)
            operation = Scores(*linear, *repeated_means(training.values, cross_fitted))
        else:
            operation = self._with_idf(operation, positions, MAX_SVD_NGRAMS // self.text_columns)
            texts = np.unique(positions)
            vectors = operation.vectors(
                self.presence[texts[sample_rows(len(texts), MAX_SVD_TEXTS)]][:, operation.ngrams]
            )
            directions = right_singular_vectors(vectors, len(feature.names))
            directions *= COMPONENT_SPREAD / max(np.sqrt(np.var(vectors @ directions, 0).mean()), MIN_SPREAD)
            operation = replace(operation, directions=directions.astype(np.float16))
        return FittedFeature(replace(feature, operations=(operation,)), cross_fitted)

    def _fit_own_effects(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        names = [model + name.removeprefix("own") for model in SCORE_MODELS for name in feature.names]
        _, cross_fitted = self.fit_feature(self._dense_feature(Form.SCORE, names), training)
        assert cross_fitted is not None
        effects, ordered = own_effects(training, cross_fitted)
        return FittedFeature(replace(feature, operations=(effects,)), ordered)

    def _dense_feature(self, form: Form, names: Sequence[str]) -> Feature:
        return Feature(self.name, tuple(names), form, (Components(*self._no_ngrams, np.zeros((0, len(names)))),))

    def _with_idf(self, operation: TfIdfT, positions: np.ndarray, max_ngrams: int) -> TfIdfT:
        """The operation on the n-grams that are most frequent among the texts at `positions`."""
        rows = _rows_with(self.presence, np.bincount(positions, minlength=len(self.corpus.texts)))
        common = np.argsort(-rows, kind="stable")[:max_ngrams]
        ngrams = np.sort(common[rows[common] >= MIN_NGRAM_ROWS])
        idf = 1 + np.log((1 + len(positions)) / (1 + rows[ngrams]))
        idf[self.vocabulary[ngrams] & 3 == Kind.SUBWORD] *= SUBWORD_WEIGHT
        pivot = PIVOT * float(rows[ngrams] @ idf**2) / len(positions)
        return replace(operation, ngrams=ngrams.astype(np.uint16), idf=idf.astype(np.float16), pivot=pivot)
