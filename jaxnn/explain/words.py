"""The effect of each word of a text column, by occlusion (Li et al. 2016): the change when the word is masked."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn._utils.validation import suggests_keywords
from jaxnn.data.columns import RowValues
from jaxnn.data.frames import Table
from jaxnn.errors import SettingError
from jaxnn.explain.base import Quantity, draw, output_labels, read_rows
from jaxnn.features.design import Design, Predictors
from jaxnn.features.ngrams import MIN_NGRAM_ROWS, UNSPACED, normalise, spaced_word
from jaxnn.features.text import Text
from jaxnn.fitted.record import Fitted
from jaxnn.stats.sampling import sample_rows

MAX_ROWS = 50_000
FEW_TEXTS = 50  # too few to tell that a word is in nearly all
MAX_WORDS = 1000  # the most frequent
MIN_WORD_SHARE = 0.002  # of the rows. A rarer word's effect is mostly chance.
MAX_WORD_SHARE = 0.9  # a commoner word's weight is only a part of the intercept
PREDICTIONS = 15_000  # of texts without a word, which all words share
PREDICTED_CHARACTERS = 5_000_000
MIN_ROWS_PER_WORD = 3
MASK = "\uffff"  # a character that no text has. With nothing in its place, the word's neighbours would pair up.


class Words(NamedTuple):
    table: pd.DataFrame  # as `Model.words` describes it
    column: str
    quantity: Quantity

    def leading(self, count: int) -> pd.DataFrame:
        """The rows of the words with the largest effects. Among classes, each is that of the class it raises most."""
        effects = self.table["effect"].to_numpy()
        order = np.argsort(-(effects if self.quantity.is_by_class else np.abs(effects)), kind="stable")
        return self.table.iloc[order].drop_duplicates("word")[:count]

    def to_frame(self) -> pd.DataFrame:
        table = self.table.copy()
        table.attrs = {"column": self.column, **self.quantity.attrs}
        return table

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Words":
        return cls(table, table.attrs.get("column", "the text"), Quantity.from_attrs(table))


@suggests_keywords
def find_words(fitted: Fitted, data: Table, column: str | None = None, weights: RowValues | None = None) -> Words:
    """For each common word, the mean over rows that have it of their prediction less that with the word masked."""
    name = _text_column(fitted.design, column)
    dataset = draw(read_rows(fitted, data, weights, with_response=False), MAX_ROWS)
    predictors = dataset.predictors
    texts = list(map(normalise, predictors.design.encoder(name).in_own_units(predictors.column(name))))
    holders = _rows_by_word(texts)
    affordable = min(PREDICTIONS, PREDICTED_CHARACTERS * len(texts) // (sum(map(len, texts)) + 1))
    most = max(MIN_ROWS_PER_WORD, affordable // max(len(holders), 1))
    drawn = [own[sample_rows(len(own), most, seed)] for seed, own in enumerate(holders.values())]
    rows = np.concatenate([np.zeros(0, int), *drawn])
    word_of_row = np.arange(len(drawn)).repeat(np.array(list(map(len, drawn)), int))

    words = list(holders)
    shortened = [_without(texts[row], words[word]) for row, word in zip(rows, word_of_row, strict=True)]
    intact, positions = np.unique(rows, return_inverse=True)
    changes = fitted.predict(_with_new_texts(predictors.take(intact), name, [texts[row] for row in intact]))[positions]
    changes -= fitted.predict(_with_new_texts(predictors.take(rows), name, shortened))
    totals = np.bincount(word_of_row, dataset.weights[rows])
    effects = np.array([np.bincount(word_of_row, dataset.weights[rows] * one) / totals for one in changes.T])

    outputs = output_labels(fitted)
    order = np.argsort(-np.abs(effects), axis=1, kind="stable")
    columns = {
        "word": np.array(words, object)[order].ravel(),
        "effect": np.take_along_axis(effects, order, 1).ravel(),
        "rows": np.array(list(map(len, holders.values())), int)[order].ravel(),
    }
    table = pd.DataFrame(columns)
    if len(outputs) > 1:
        table.insert(1, "output", outputs.repeat(len(words)))
    return Words(table, name, Quantity.of(fitted))


def _text_column(design: Design, column: str | None) -> str:
    names = [text.name for text in design.texts]
    if not names:
        raise SettingError("This model has no text column. To take a column as text, write text(name) in the formula.")
    if column is None and len(names) == 1:
        return names[0]
    if column is None or not isinstance(design.encoder(column), Text):
        raise SettingError(f"words needs the name of a text column, {listing(names, 'or')}. For others, use effects.")
    return design.encoder(column).name


def _rows_by_word(texts: list[str]) -> dict[str, np.ndarray]:
    """The rows that have each common word.

    In a script without spaces, a word is a pair of characters that is more frequent than the pairs that overlap it.
    """
    spaced = re.compile(spaced_word())
    unspaced = re.compile(rf"(?=([{UNSPACED}]{{2}}))")
    counts = Counter(pair for text in texts for pair in unspaced.findall(text))
    holders = defaultdict(list)
    for row, text in enumerate(texts):
        at = {found.start(): counts[found[1]] for found in unspaced.finditer(text)}
        pairs = [text[k : k + 2] for k, count in at.items() if count >= max(at.get(k - 1, 0), at.get(k + 1, 0))]
        for word in dict.fromkeys(spaced.findall(text) + pairs):
            holders[word].append(row)
    least = max(MIN_NGRAM_ROWS, MIN_WORD_SHARE * len(texts))
    most = max(MAX_WORD_SHARE * len(texts), FEW_TEXTS)
    common = [word for word, rows in holders.items() if least <= len(rows) <= most]
    common.sort(key=lambda word: -len(holders[word]))
    return {word: np.array(holders[word]) for word in common[:MAX_WORDS]}


def _without(text: str, word: str) -> str:
    if re.match(f"[{UNSPACED}]", word):
        return text.replace(word, MASK)
    return re.sub(spaced_word(), lambda found: MASK if found[0] == word else found[0], text)


def _with_new_texts(predictors: Predictors, name: str, texts: list[str]) -> Predictors:
    """The rows with these texts, under keys that the model does not know. So no text has an effect of its own."""
    design = predictors.design
    old = design.encoder(name)
    assert isinstance(old, Text)
    keys, distinct = pd.factorize(np.array(texts, object))
    new = old.holding(pd.Series(distinct, dtype=object))
    design = replace(design, encoders=tuple(new if encoder is old else encoder for encoder in design.encoders))
    return replace(predictors.replace(name, keys), design=design)
