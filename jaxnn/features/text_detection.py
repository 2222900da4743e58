"""The rules that tell free text from categories and identifiers."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxnn.features.ngrams import UNSPACED
from jaxnn.stats.sampling import sample_rows

SAMPLED_TEXTS = 2000  # from which a column's mean number of words is estimated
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
WORD_MARKS = "\u0f0b\u1361"  # which Tibetan and Ethiopic have in place of spaces
TEXT_NAME = re.compile("title|headline|descr|summary|comment|note|review|text|message|product|item", re.IGNORECASE)


def is_text(name: str, texts: Sequence[str], copies: np.ndarray) -> bool:
    """Whether a column's different strings are text, and neither categories nor identifiers. `copies` are their rows.

    They are if they are many phrases, from which levels could not learn, and which do not name people or places.
    """
    rows = copies.sum()
    min_phrases = MIN_PHRASES_IF_MOSTLY_DIFFERENT if 2 * len(texts) > rows else MIN_PHRASES
    if len(texts) < min_phrases:
        return False
    drawn = [
        unicodedata.normalize("NFKC", texts[k][:SAMPLED_CHARACTERS]) for k in sample_rows(len(texts), SAMPLED_TEXTS)
    ]
    # Only spaces part words here, so an e-mail address, a path or a code is at most one.
    pattern = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{WORD_MARKS}{UNSPACED}]+")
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
