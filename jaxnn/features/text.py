"""Free text as a bag of hashed n-grams, weighted by TF-IDF: words, pairs of words, and the characters within words.

Every network gets a text's leading SVD components, as in latent semantic analysis (Deerwester et al. 1990). The wide
part of a `WideAndDeep` network also gets its n-grams one by one, each scaled by how much it tells of the response. A
model keeps only hashes, and only those of n-grams that several training rows have.
"""

import functools
import hashlib
import itertools
import re
import unicodedata
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from jaxnn._utils.messages import warn
from jaxnn._utils.system import check_cancelled, one_blas_thread
from jaxnn.data.columns import Notation, Quantities, locate
from jaxnn.data.levels import GAP, labels_of, spelling
from jaxnn.errors import LimitError
from jaxnn.features.base import Encoder, Feature, FeatureOptions, FittedFeature, Form, TrainingColumn
from jaxnn.io.conventions import MISSING
from jaxnn.ops import PiecewiseConstant, Steps
from jaxnn.stats.sampling import sample_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CHARACTERS = 100_000  # in one cell
CHUNK_CHARACTERS = 2**20
MIN_NGRAM_ROWS = 2  # an n-gram that fewer rows have might identify its row

# The budgets that all text columns share.
MAX_VOCABULARY = 2**16  # n-grams
MAX_SVD_NGRAMS = 2**13
MAX_ALL_COMPONENTS = 144

MAX_COMPONENTS = 48  # of each column
COMPONENT_SPREAD = 0.5  # their root mean square standard deviation
MAX_VOCABULARY_TEXTS = 50_000
MAX_SVD_TEXTS = 10_000
SAMPLED_TEXTS = 2000  # from which a column's mean number of words is estimated
PRIOR_ROWS = 3  # by which an n-gram's difference in the mean response is shrunk

SUBWORD_LENGTHS = (2, 3, 4)
SUBWORD_WEIGHT = 0.5  # of their IDF, since each word has many
MAX_SPELLED_LENGTH = 40  # characters of one word that give subwords
# Subwords take ten times the work of words, and matter only where there are too few words to learn them one by one.
MAX_WORDS_FOR_SUBWORDS = 300_000
MAX_MEAN_WORDS_FOR_SUBWORDS = 60

# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Chinese characters.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"

# What tells text from categories and identifiers, in `_is_text`.
SAMPLED_CHARACTERS = 500
MIN_PHRASES = 100  # fewer different values learn better as levels, unless they are over half of the rows
MIN_PHRASES_IF_MOSTLY_DIFFERENT = 20
MIN_MEAN_WORDS = 1.5  # of any text
MIN_LOWER_CASE_WORDS = 3  # of a text that hardly ever repeats
MIN_SENTENCE_WORDS = 5  # more than a person's name or a level's label has
MAX_ADDRESS_WORDS = 9
MIN_SINGLE_ROWS = 0.02  # the share of the rows with a value of their own
MIN_SINGLE_ROWS_IF_LONG = 0.05  # in a long column, whose levels have rows enough for embeddings
LONG_COLUMN = 20_000  # rows
MOST = 0.8
NEARLY_ALL = 0.95
TEXT_NAME = re.compile("title|headline|descr|summary|comment|note|review|text|message|product|item", re.IGNORECASE)


class Kind(IntEnum):
    """The kind of an n-gram, which the two lowest bits of its hash hold."""

    WORD = 0
    PAIR = 1
    SUBWORD = 2


def normalise(text: str) -> str:
    """A text without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@functools.cache
def spaced_word() -> str:
    r"""The pattern of a word in a script with spaces. `\w` lacks combining marks, such as the vowels of Hindi."""
    marks = (code for code in range(0x300, 0x10000) if unicodedata.category(chr(code)).startswith("M"))
    return rf"[^\W{UNSPACED}]+(?:(?=[^\x00-\u02ff{UNSPACED}])[{''.join(map(chr, marks))}]+[^\W{UNSPACED}]*)*"


@functools.cache
def _token() -> re.Pattern[str]:
    """A word, or any other single character: a sign, an emoji, or a character of a script without spaces."""
    return re.compile(rf"{spaced_word()}|\S")


def _hashes(word: str, has_subwords: bool) -> list[int]:
    """The CRC-32 of a word, then those of its character n-grams (Bojanowski et al. 2017). Python's `hash` varies."""
    hashes = [zlib.crc32(word.encode(errors="replace")) & ~3 | Kind.WORD]
    if has_subwords and len(word) > 1:
        marked = f"<{word[:MAX_SPELLED_LENGTH]}>"
        subwords = (marked[start : start + n] for n in SUBWORD_LENGTHS for start in range(len(marked) - n + 1))
        hashes += [zlib.crc32(subword.encode()) & ~3 | Kind.SUBWORD for subword in subwords]
    return hashes


def _incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "csr_array":
    """The sparse matrix that counts each (row, column). A column of −1 is skipped."""
    from scipy.sparse import csr_array  # which is slow to import

    known = columns >= 0
    places = rows[known].astype(np.int32), columns[known].astype(np.int32)
    return csr_array((np.ones(known.sum(), np.float32), places), shape)


def count_ngrams(
    texts: Sequence[str], has_subwords: bool, vocabulary: pd.Index | None = None
) -> tuple["csr_array", pd.Index]:
    """How often each text has each n-gram, and the hashes of those: the `vocabulary`, or else all that occur."""
    tokens = [_token().findall(normalise(text)) for text in texts]
    text_of_token = np.arange(len(texts)).repeat(np.array(list(map(len, tokens)), int))
    positions: dict[str, int] = {}
    word_of_token = np.array([positions.setdefault(word, len(positions)) for text in tokens for word in text], int)
    own = [_hashes(word, has_subwords) for word in positions]
    of_words = np.fromiter(itertools.chain.from_iterable(own), np.uint32)
    of_tokens = np.array([hashes[0] for hashes in own], np.uint64)[word_of_token]
    is_pair = text_of_token[1:] == text_of_token[:-1]
    # Multiplicative hashing of both words' hashes, side by side.
    mixed = (of_tokens[:-1] << 32 | of_tokens[1:])[is_pair] * np.uint64(0x9E3779B97F4A7C15)
    of_pairs = ((mixed >> 34 << 2) + int(Kind.PAIR)).astype(np.uint32)
    if vocabulary is None:
        vocabulary = pd.Index(np.union1d(of_words, of_pairs))

    word_of_hash = np.arange(len(own)).repeat(np.array(list(map(len, own)), int))
    words = _incidence(text_of_token, word_of_token, (len(texts), len(own)))
    spellings = _incidence(word_of_hash, vocabulary.get_indexer(pd.Index(of_words)), (len(own), len(vocabulary)))
    pair_columns = vocabulary.get_indexer(pd.Index(of_pairs))
    pairs = _incidence(text_of_token[1:][is_pair], pair_columns, (len(texts), len(vocabulary)))
    counts = words @ spellings + pairs
    counts.sort_indices()
    return counts, vocabulary


def _in_chunks(texts: Sequence[str]) -> Iterator[slice]:
    """Cuts texts into chunks whose tokens fit in memory. There is at least one."""
    chunk_of_text = np.cumsum([len(text) + 1 for text in texts]) // CHUNK_CHARACTERS
    starts = np.flatnonzero(np.diff(chunk_of_text)) + 1
    for start, end in itertools.pairwise([0, *starts.tolist(), len(texts)]):
        check_cancelled()
        yield slice(start, end)


def _key(text: str) -> int:
    """52 bits of a hash, which stand for a text among parsed values. A float64 holds them exactly."""
    digest = hashlib.blake2b(normalise(text).encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest) >> 4


def _rows_with(counts: "csr_array", copies: np.ndarray) -> np.ndarray:
    """The document frequency of each n-gram, if each text stands for so many rows."""
    return np.bincount(counts.indices, copies.repeat(np.diff(counts.indptr)), counts.shape[1])


def _relevance(counts: "csr_array", positions: np.ndarray, training: TrainingColumn) -> np.ndarray:
    """A factor for each n-gram that lets the telling ones learn fastest, as in NB-SVM (Wang and Manning 2012).

    Its square is the distance between the mean responses of the rows with and without the n-gram, which unlike NB-SVM's
    log-count ratio suits any response. `positions` are those of the training rows' texts in `counts`.
    """
    weights = training.weights / training.weights.mean()
    y = training.y / np.abs(training.y).max(0, initial=np.finfo(float).tiny)
    by_row = weights * np.vstack([np.ones(len(y)), (y - np.average(y, 0, weights)).T])
    by_text = np.column_stack([np.bincount(positions, values, counts.shape[0]) for values in by_row])
    sums = counts.sign().T @ by_text.astype(np.float32)
    rows = sums[:, 0]
    distances = np.linalg.norm(sums[:, 1:], axis=1) / (rows * (1 - rows / len(y)) + PRIOR_ROWS)
    return np.asarray(np.sqrt(distances / distances.mean()) if distances.any() else distances, np.float16)


@dataclass(frozen=True, eq=False)
class TfIdf(PiecewiseConstant):
    """The base of operations on a text's TF-IDF vector: (1 + log count) · idf, scaled to length 1.

    They take counts of the column's vocabulary as a sparse matrix, (texts, n-grams), and give (units, texts).
    """

    ngrams: np.ndarray  # the positions in the vocabulary of those used, rising
    idf: np.ndarray

    @abstractmethod
    def __call__(self, values: "csr_array") -> np.ndarray: ...

    def vectors(self, counts: "csr_array") -> "csr_array":
        """The TF-IDF vectors of counts that have a column for each of `ngrams`."""
        vectors = counts.astype(float)
        vectors.data = (1 + np.log(vectors.data)) * self.idf[vectors.indices]
        lengths = np.sqrt(vectors.power(2).sum(1))
        vectors.data /= lengths.repeat(np.diff(vectors.indptr))
        return vectors


@dataclass(frozen=True, eq=False)
class Components(TfIdf):
    """Projects a TF-IDF vector on some directions."""

    name = "text_components"
    directions: np.ndarray  # (n-grams, components), in float16

    def __call__(self, values: "csr_array") -> np.ndarray:
        return np.asarray(self.vectors(values[:, self.ngrams]) @ self._directions).T

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.directions.astype(float)


@dataclass(frozen=True, eq=False)
class Slots(TfIdf):
    """A TF-IDF vector, times `relevance`, as `slots` pairs of units: an n-gram's id, then its value. Unused are 0.

    A text with more n-grams keeps the first in the vocabulary, which has words before pairs and subwords.
    """

    name = "text_slots"
    slots: int
    first_id: int  # the text columns share one table of weights
    ids: int  # the most that this column may take
    relevance: np.ndarray  # of each n-gram to the response

    def __call__(self, values: "csr_array") -> np.ndarray:
        counts = values[:, self.ngrams]
        counts.data[_place_in_row(counts) >= self.slots] = 0
        counts.eliminate_zeros()
        vectors = self.vectors(counts)
        pairs = np.zeros((counts.shape[0], self.slots, 2), np.float32)
        is_used = np.arange(self.slots) < np.diff(vectors.indptr)[:, None]
        pairs[..., 0][is_used] = self.first_id + vectors.indices
        pairs[..., 1][is_used] = vectors.data * self.relevance[vectors.indices]
        return pairs.reshape(len(pairs), 2 * self.slots).T


TEXT_OPERATIONS = {kind.name: kind for kind in (Components, Slots)}


def _place_in_row(matrix: "csr_array") -> np.ndarray:
    return np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(np.diff(matrix.indptr))


def _right_singular_vectors(matrix: "csr_array", count: int) -> np.ndarray:
    """The leading right singular vectors, (columns, count), by randomized SVD (Halko et al. 2011); 0 past the rank."""
    matrix = matrix.astype(np.float32)
    directions = np.zeros((matrix.shape[1], count))
    if not matrix.nnz:
        return directions
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], count + 8), np.float32)
    with one_blas_thread:
        for _ in range(2):  # power iterations
            basis = _orthonormal(matrix.T @ (matrix @ basis))
        projected = (matrix @ basis).astype(float)
        _, rotation = np.linalg.eigh(projected.T @ projected)
        leading = basis @ rotation[:, ::-1][:, :count]
    directions[:, : leading.shape[1]] = leading
    return directions


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, from their Gram matrix. For a tall matrix it is faster than QR."""
    columns = columns.astype(float)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    is_kept = values > 1e-12 * values[-1]
    return np.asarray(columns @ (vectors[:, is_kept] / np.sqrt(values[is_kept])), np.float32)


@dataclass(frozen=True, eq=False)
class Corpus:
    """The different texts in one column of one table, and what has been computed from them."""

    texts: pd.Series  # by key. The first is an empty text for `GAP`.
    fitted: dict[object, TfIdf] = field(default_factory=dict)  # learners share a fold's operations
    projected: dict[Components, np.ndarray] = field(default_factory=dict)

    def positions(self, keys: np.ndarray) -> np.ndarray:
        return self.texts.index.get_indexer(pd.Index(keys))


@dataclass(frozen=True)
class Text(Encoder):
    """Free text. A cell is parsed to a key, by which `corpus` finds the text. A model's own encoder has no corpus."""

    # Hashes: words, then pairs, then subwords, each from the most frequent down.
    vocabulary: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32), compare=False)
    text_columns: int = 1  # in the model, which share its budgets
    has_components: bool = True  # False if the automatic model found them useless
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
        return cls(name, Notation(parsed.notation.missing)) if _is_text(name, texts, copies[is_filled]) else None

    def with_vocabulary(self, cells: pd.Series, trains: np.ndarray, text_columns: int) -> Self:
        """Learns the most frequent n-grams of the training cells. Each fold then selects and weighs some of them."""
        parsed, keys = self.parse(cells)
        distinct, copies = np.unique(keys[trains & (keys != GAP)], return_counts=True)
        drawn = sample_rows(len(distinct), MAX_VOCABULARY_TEXTS)
        texts = parsed.in_own_units(distinct[drawn]).tolist()
        lengths = [len(_token().findall(texts[k])) for k in sample_rows(len(texts), SAMPLED_TEXTS)]
        words = np.mean(lengths or [0])
        has_subwords = words <= MAX_MEAN_WORDS_FOR_SUBWORDS and words * len(keys) <= MAX_WORDS_FOR_SUBWORDS
        parts = []
        for chunk in _in_chunks(texts):
            counts, hashes = count_ngrams(texts[chunk], bool(has_subwords))
            parts.append(pd.Series(_rows_with(counts, copies[drawn][chunk]), hashes))
        rows = pd.concat(parts).groupby(level=0).sum()
        common = rows[rows >= MIN_NGRAM_ROWS].sort_values(ascending=False, kind="stable")
        vocabulary = common.index.to_numpy(np.uint32)[: MAX_VOCABULARY // text_columns]
        if not np.any(vocabulary & 3 == Kind.WORD):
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
        if not self.has_components:
            return []
        count = min(MAX_COMPONENTS, -(-MAX_ALL_COMPONENTS // self.text_columns))
        names = tuple(f"svd({self.name})[{k + 1}]" for k in range(count))
        return [Feature(self.name, names, Form.COMPONENT, (Components(*self._no_ngrams, np.zeros((0, count))),))]

    def slots_feature(self, slots: int, first_id: int, ids: int) -> Feature:
        """The sparse feature, of the `ids` most frequent n-grams. Its parts have no names."""
        return Feature(
            self.name, (), Form.SCORE, (Slots(*self._no_ngrams, slots, first_id, ids, np.zeros(0, np.float16)),)
        )

    def gap_feature(self) -> Feature:
        is_gap = Steps(np.zeros(1), np.array([[1.0], [0.0], [1.0]]))  # only `GAP` is negative
        return Feature(self.name, (f"missing({self.name})",), Form.BINARY, (is_gap,))

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        """Learns from the fold's own texts which n-grams to use, their weights, and the components."""
        (operation,) = feature.operations
        if not isinstance(operation, TfIdf):
            return FittedFeature(feature)
        shape = (operation.slots, operation.first_id, operation.ids) if isinstance(operation, Slots) else None
        learned_from = training.values, training.y, training.weights
        key = shape, hashlib.sha256(b"".join(array.tobytes() for array in learned_from)).digest()
        if key not in self.corpus.fitted:
            self.corpus.fitted[key] = self._fit(operation, training)
        return FittedFeature(replace(feature, operations=(self.corpus.fitted[key],)))

    def compute(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        (operation,) = feature.operations
        if not isinstance(operation, TfIdf):
            return feature(values)
        positions = self.corpus.positions(values)
        if isinstance(operation, Components):
            if operation not in self.corpus.projected:
                self.corpus.projected[operation] = operation(self.counts).T.astype(np.float32)
            return self.corpus.projected[operation][positions].T.astype(float)
        distinct, inverse = np.unique(positions, return_inverse=True)
        return operation(self.counts[distinct]).T[inverse].T

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        return pd.Index(self.corpus.texts.iloc[self.corpus.positions(values)], object)

    @cached_property
    def counts(self) -> "csr_array":
        """How often each text of the corpus has each n-gram of the vocabulary."""
        from scipy.sparse import vstack

        texts = self.corpus.texts.tolist()
        has_subwords = bool(len(self.vocabulary)) and self.vocabulary[-1] & 3 == Kind.SUBWORD
        return vstack([count_ngrams(texts[chunk], has_subwords, self._hashes)[0] for chunk in _in_chunks(texts)], "csr")

    @cached_property
    def _hashes(self) -> pd.Index:
        return pd.Index(self.vocabulary)

    @property
    def _no_ngrams(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(0, np.uint16), np.zeros(0, np.float16)

    def _fit(self, operation: TfIdf, training: TrainingColumn) -> TfIdf:
        positions = self.corpus.positions(training.values)
        copies = np.bincount(positions, minlength=len(self.corpus.texts))
        rows = _rows_with(self.counts, copies)
        most = operation.ids if isinstance(operation, Slots) else MAX_SVD_NGRAMS // self.text_columns
        common = np.argsort(-rows, kind="stable")[:most]
        ngrams = np.sort(common[rows[common] >= MIN_NGRAM_ROWS])
        idf = 1 + np.log((1 + len(positions)) / (1 + rows[ngrams]))
        idf[self.vocabulary[ngrams] & 3 == Kind.SUBWORD] *= SUBWORD_WEIGHT
        operation = replace(operation, ngrams=ngrams.astype(np.uint16), idf=idf.astype(np.float16))
        if isinstance(operation, Slots):
            return replace(operation, relevance=_relevance(self.counts[:, ngrams], positions, training))
        assert isinstance(operation, Components)
        texts = np.flatnonzero(copies)
        vectors = operation.vectors(self.counts[texts[sample_rows(len(texts), MAX_SVD_TEXTS)]][:, ngrams])
        directions = _right_singular_vectors(vectors, operation.directions.shape[1])
        spread = np.sqrt(np.var(vectors @ directions, 0).mean())
        return replace(operation, directions=(directions * COMPONENT_SPREAD / max(spread, 0.01)).astype(np.float16))


def _is_text(name: str, texts: Sequence[str], copies: np.ndarray) -> bool:
    """Whether a column's different strings are text, and neither categories nor identifiers. `copies` are their rows.

    They are if they are many phrases, from which levels could not learn, and which do not name people or places.
    """
    rows = copies.sum()
    min_phrases = MIN_PHRASES_IF_MOSTLY_DIFFERENT if 2 * len(texts) > rows else MIN_PHRASES
    if len(texts) < min_phrases:
        return False
    drawn = [texts[k][:SAMPLED_CHARACTERS] for k in sample_rows(len(texts), SAMPLED_TEXTS)]
    # Only spaces part words here, so an e-mail address, a path or a code is at most one.
    pattern = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+")
    chunks = [[chunk.strip(".,;:!?()\"'") for chunk in pattern.findall(text)] for text in drawn]
    phrases = [tuple(chunk for chunk in text if chunk[:1].isalpha()) for text in chunks]  # "order 17" is "order"
    mean_words = np.mean(list(map(len, phrases)))
    if mean_words < MIN_MEAN_WORDS or len(set(phrases)) < min_phrases:
        return False

    is_named_as_text = bool(TEXT_NAME.search(name))
    initials = [word[0] for phrase in phrases for word in phrase]
    # An address has a number. So may a sentence, so in lower case only one at the start counts.
    is_lower_case = np.mean(list(map(str.islower, initials))) > 1 - MOST
    has_number = [any(map(str.isdigit, text[:1] if is_lower_case else text)) for text in chunks]
    if np.mean(has_number) >= MOST and mean_words < MAX_ADDRESS_WORDS and not is_named_as_text:
        return False
    if mean_words >= MIN_SENTENCE_WORDS:
        return True
    if len(texts) >= NEARLY_ALL * rows:
        is_capitalised = np.mean(list(map(str.isupper, initials))) >= MOST
        return bool(is_named_as_text or (not is_capitalised and mean_words >= MIN_LOWER_CASE_WORDS))
    # The share of the rows with a value of their own is the chance that a new row's is unseen (Good 1953).
    return bool(np.sum(copies == 1) >= rows * (MIN_SINGLE_ROWS if rows < LONG_COLUMN else MIN_SINGLE_ROWS_IF_LONG))
