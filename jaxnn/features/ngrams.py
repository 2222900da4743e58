"""A text as a set of hashed n-grams: its words, its pairs of words, and the runs of characters within its words."""

import functools
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn._utils.system import check_cancelled

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CHUNK_CHARACTERS = 2**20
MIN_NGRAM_ROWS = 2  # an n-gram that fewer rows have might identify its row
SUBWORD_LENGTHS = (1, 2, 3, 4)
MAX_SPELLED_LENGTH = 40  # characters of one word that give subwords
BOUNDARY = ""  # the word before and after a text, whose pairs tell how it starts and ends. Its hash is 0.

# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Chinese characters.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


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
def token_pattern() -> re.Pattern[str]:
    """A word, or any other single character: a sign, an emoji, or a character of a script without spaces."""
    return re.compile(rf"{spaced_word()}|\S")


def _spelled(word: str, has_subwords: bool) -> list[str]:
    """A word, then its character n-grams (Bojanowski et al. 2017)."""
    if not has_subwords or len(word) <= 1:
        return [word]
    marked = f"<{word[:MAX_SPELLED_LENGTH]}>"
    return [word] + [marked[start : start + n] for n in SUBWORD_LENGTHS for start in range(len(marked) - n + 1)]


def _incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "csr_array":
    """The sparse matrix that counts each (row, column). A column of −1 is skipped."""
    from scipy.sparse import csr_array  # which is slow to import

    known = columns >= 0
    places = rows[known].astype(np.int32), columns[known].astype(np.int32)
    return csr_array((np.ones(known.sum(), np.float32), places), shape)


def find_ngrams(
    texts: Sequence[str], has_subwords: bool, vocabulary: pd.Index | None = None
) -> tuple["csr_array", pd.Index]:
    """A 1 for each n-gram of each text, and the hashes of those: the `vocabulary`, or else all that occur."""
    tokens = [[BOUNDARY, *token_pattern().findall(normalise(text)), BOUNDARY] for text in texts]
    text_of_token = np.arange(len(texts)).repeat(np.array(list(map(len, tokens)), int))
    positions: dict[str, int] = {}
    word_of_token = np.array([positions.setdefault(word, len(positions)) for text in tokens for word in text], int)
    own = [_spelled(word, has_subwords) for word in positions]
    word_of_hash = np.arange(len(own)).repeat(np.array(list(map(len, own)), int))
    is_word = np.diff(word_of_hash, prepend=-1) > 0
    # Python's own `hash` varies between processes.
    checksums = [zlib.crc32(ngram.encode(errors="replace")) for ngrams in own for ngram in ngrams]
    of_words = (np.array(checksums, np.int64) & ~3 | np.where(is_word, Kind.WORD, Kind.SUBWORD)).astype(np.uint32)
    of_tokens = of_words[is_word].astype(np.uint64)[word_of_token]
    is_pair = text_of_token[1:] == text_of_token[:-1]
    # Multiplicative hashing of both words' hashes, side by side.
    mixed = (of_tokens[:-1] << 32 | of_tokens[1:])[is_pair] * np.uint64(0x9E3779B97F4A7C15)
    of_pairs = ((mixed >> 34 << 2) + int(Kind.PAIR)).astype(np.uint32)
    if vocabulary is None:
        vocabulary = pd.Index(np.union1d(of_words, of_pairs))

    words = _incidence(text_of_token, word_of_token, (len(texts), len(own)))
    spellings = _incidence(word_of_hash, vocabulary.get_indexer(pd.Index(of_words)), (len(own), len(vocabulary)))
    pair_columns = vocabulary.get_indexer(pd.Index(of_pairs))
    pairs = _incidence(text_of_token[1:][is_pair], pair_columns, (len(texts), len(vocabulary)))
    presence = words @ spellings + pairs
    presence.data[:] = 1
    presence.sort_indices()
    return presence, vocabulary


def in_chunks(texts: Sequence[str]) -> Iterator[slice]:
    """Cuts texts into chunks whose tokens fit in memory. There is at least one."""
    chunk_of_text = np.cumsum([len(text) + 1 for text in texts]) // CHUNK_CHARACTERS
    starts = np.flatnonzero(np.diff(chunk_of_text)) + 1
    for start, end in itertools.pairwise([0, *starts.tolist(), len(texts)]):
        check_cancelled()
        yield slice(start, end)
