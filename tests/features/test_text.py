"""Which columns are text, and how a text becomes inputs."""

import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

import jaxnn
from jaxnn.data.copies import keep_texts_together
from jaxnn.errors import FormulaError, LimitError
from jaxnn.features import ngrams, text
from jaxnn.features.base import FeatureOptions, TrainingColumn
from jaxnn.features.learn_design import learn_design
from jaxnn.features.ngram_scores import PRIOR_ROWS
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up

ROWS = 400
LINEAR = {"hidden": [], "decay": 0.01, "folds": None}
rng = np.random.default_rng(0)
WORDS = ["".join(rng.choice(list("abdeiklmnorstu"), 6)) for _ in range(150)]
CHINESE = [chr(0x4E00 + 7 * k) for k in range(200)]


def phrases(length, words=WORDS, space=" ", rows=ROWS):
    return pd.Series([space.join(rng.choice(words, length)) for _ in range(rows)])


def numbered(pattern):
    return pd.Series([pattern.format(k + 1000, *rng.choice(WORDS, 2)) for k in range(ROWS)])


def design_of(column, formula="y ~ .", name="c"):
    return learn_design(formula, {name: column, "x": rng.normal(size=len(column)), "y": rng.normal(size=len(column))})


KINDS = {
    "sentences": ("text", phrases(12)),
    "sentences in a short table": ("text", phrases(12, rows=40)),
    "sentences that all repeat": ("text", phrases(12, rows=200).repeat(3).reset_index(drop=True)),
    "sparse notes": ("text", phrases(8).where(np.arange(ROWS) < 60)),
    "chinese": ("text", phrases(20, CHINESE, "")),
    "hindi": ("text", phrases(8, ["किताब", "पानी", "अच्छा", "बुरा", "घर", "दिन", "नहीं"])),
    "job titles": ("text", phrases(2, WORDS[:20]).str.title()),
    "a few long answers": ("category", pd.Series(rng.choice(phrases(9, rows=7), ROWS))),
    "single words": ("category", pd.Series(rng.choice(WORDS, ROWS))),
    "many common levels": ("category", pd.Series(rng.choice(phrases(2, WORDS[:30], rows=130), 3000))),
    "numbered levels": ("category", pd.Series([f"shop no {k}" for k in rng.integers(0, 250, ROWS)])),
    "a categorical": ("category", phrases(2, WORDS[:20]).astype("category")),
    "names": (None, phrases(2).str.title()),
    "names in lower case": (None, phrases(2)),
    "names with titles": (None, "Mr. " + phrases(3).str.title()),
    "street addresses": (None, numbered("{} {} Street, {}, IL 62704").str.title()),
    "street addresses in lower case": (None, numbered("{} {} road {} west")),
    "street addresses in chinese": (None, phrases(9, CHINESE, "") + numbered("{}号")),
    "e-mail addresses": (None, numbered("{1}.{2}{0}@example.com")),
    "links": (None, numbered("https://example.com/{1}/{2}/{0}")),
    "codes": (None, numbered("INV-{}-{}")),
    "numbered things": (None, numbered("order of the day {}")),
}


@pytest.mark.parametrize("name", KINDS)
def test_text_is_told_from_categories_and_identifiers(name):
    kind, column = KINDS[name]
    assert {encoder.name: encoder.kind for encoder in design_of(column).encoders}.get("c") == kind


@pytest.mark.parametrize("name", ["address", "Billing Address", "customer_name", "id"])
def test_a_name_can_mark_words_as_an_identifier(name):
    assert design_of(phrases(7), name=name).columns == ("x",)


def test_a_name_tells_titles_from_peoples_names():
    assert design_of(phrases(3).str.title(), name="Book Title").encoder("Book Title").kind == "text"


def test_the_formula_settles_it():
    assert design_of(KINDS["names"][1], "y ~ . + text(c)").encoder("c").kind == "text"
    assert len(design_of(KINDS["job titles"][1], "y ~ . + text(c)").terms) == 2
    assert design_of(KINDS["job titles"][1], "y ~ factor(c)").encoder("c").kind == "category"
    for formula in ("y ~ text(c) + factor(c)", "text(c) ~ x", "y ~ x + offset(text(c))"):
        with pytest.raises(FormulaError):
            design_of(phrases(3), formula)


def test_hashes_are_those_of_the_file_format():
    def pair(first, second):
        return ((first << 32 | second) * 0x9E3779B97F4A7C15 % 2**64) >> 34 << 2 | 1

    presence, hashes = ngrams.find_ngrams(["Tea  TEA", "ｔｅａ"], has_subwords=False)
    tea = zlib.crc32(b"tea") & ~3
    expected = {0: [1, 1], tea: [1, 1], pair(0, tea): [1, 1], pair(tea, tea): [1, 0], pair(tea, 0): [1, 1]}
    assert pd.DataFrame(presence.toarray(), columns=hashes).to_dict("list") == expected


def test_subwords_are_the_runs_of_up_to_four_characters_of_a_marked_word():
    _, hashes = ngrams.find_ngrams(["ab"], has_subwords=True)
    runs = [b"<", b"a", b"b", b">", b"<a", b"ab", b"b>", b"<ab", b"ab>", b"<ab>"]
    assert {one for one in hashes if one & 3 == 2} == {zlib.crc32(run) & ~3 | 2 for run in runs}


def test_a_word_keeps_its_combining_marks_and_chinese_is_cut_into_characters():
    assert ngrams.token_pattern().findall("किताब, 很好ok") == ["किताब", ",", "很", "好", "ok"]


def test_a_folds_features_are_scikit_learns_tf_idf_scaled_by_relevance_and_its_svd(monkeypatch):
    monkeypatch.setattr(text, "MAX_WORDS_FOR_SUBWORDS", 0)
    cells = phrases(6, WORDS[:7])
    predictors = design_of(cells).predictors({"c": cells, "x": np.zeros(ROWS)})
    encoder, keys = predictors.design.encoder("c"), predictors.column("c")
    y = rng.normal(size=30)
    training = TrainingColumn(keys[:30], y[:, None], np.ones(30))
    bounded = "edge " + cells + " edge"
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, binary=True, norm=None).fit(bounded[:30])
    expected = vectorizer.transform(bounded).toarray()
    squares = (expected**2).sum(1, keepdims=True)
    expected /= np.sqrt(squares + squares[:30].mean() / 2)

    sparse = encoder.compute(encoder.fit_feature(encoder.slots_feature(16, 0, 99), training).feature, keys)
    vectors = np.zeros((ROWS, 99))
    np.add.at(vectors, (np.arange(ROWS), sparse[::2].astype(int)), sparse[1::2])
    has = expected[:30].T > 0
    worth = has.sum(1) * (1 - has.mean(1))  # the inverse of the variance of a difference of two means
    differences = np.array([0 if one.all() else abs(y[one].mean() - y[~one].mean()) for one in has])
    differences *= worth / (worth + PRIOR_ROWS)
    scaled = expected * np.sqrt((1 + differences / differences.mean()) / 2)
    assert_allclose(vectors @ vectors.T, scaled @ scaled.T, atol=5e-3)

    components, _ = encoder.features(None, keys, FeatureOptions(0, ("y",)))
    first = encoder.compute(encoder.fit_feature(components, training).feature, keys)[0]
    direction = np.linalg.svd(expected[:30])[2][0]
    assert abs(np.corrcoef(first, expected @ direction)[0, 1]) > 0.999


def test_rows_with_the_same_text_share_a_fold_unless_it_is_a_stock_phrase():
    notes = pd.Series(rng.choice(phrases(8, rows=150), ROWS)).mask(np.arange(ROWS) % 3 == 0, "no comment")
    table = pd.DataFrame({"note": notes.mask(np.arange(ROWS) % 2 == 0, notes.str.upper()), "y": rng.normal(size=ROWS)})
    for fold in set_up("y ~ .", table, Settings()).dataset.folds:
        assert set(notes[fold.train]) & set(notes[fold.test]) == {"no comment"}


def test_several_texts_and_copies_join_their_groups():
    first, second, copies = np.arange(100), np.arange(100), np.arange(100)
    first[1], second[2], copies[3] = 0, 1, 2
    groups, _ = keep_texts_together(np.unique(copies, return_inverse=True)[1], [first, second])
    assert (groups == groups[0]).nonzero()[0].tolist() == [0, 1, 2, 3]
    assert len(set(groups)) == 97


def test_texts_that_chain_most_rows_together_are_still_never_both_trained_on_and_scored():
    rng = np.random.default_rng(0)
    titles, notes = rng.integers(0, 600, 800), rng.integers(0, 700, 800)
    table = pd.DataFrame({"title": titles, "note": notes}).map("some words on w{}".format)
    table["y"] = rng.normal(size=600)[titles] + 0.1 * rng.normal(size=800)
    model = jaxnn.fit("y ~ text(title) + text(note)", table)
    assert model.cv_scores["r2"] < 0.05


def test_a_text_that_repeats_has_an_effect_of_its_own_beside_that_of_its_words():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 12, (150, 3))
    names = pd.Series([" ".join(f"w{word}" for word in own) for own in np.unique(words, axis=0)])
    effects = rng.normal(size=len(names)) + 2 * names.str.contains(r"\bw3\b")
    drawn = rng.integers(0, len(names), 1500)
    table = pd.DataFrame({"name": names[drawn], "y": effects[drawn] + 0.3 * rng.normal(size=1500)})
    model = jaxnn.fit("y ~ text(name)", table)
    # Words alone leave a variance of 1. Some of it stays, since one fold in five has not seen a given text.
    assert np.var(model.predict({"name": names}) - effects) < 0.5
    with_word, without = model.predict({"name": ["w3 new", "w4 new"]})
    assert with_word - without > 1


@pytest.mark.parametrize("settings", [{"effort": 0.3}, {"hidden": 8, "decay": 0.01, "restarts": 1}])
def test_a_text_that_repeats_keeps_its_effect_where_its_words_tell_nothing(settings):
    rng = np.random.default_rng(0)
    names = pd.Series([" ".join(f"w{word}" for word in own) for own in rng.integers(0, 200, (100, 3))])
    effects = rng.normal(size=100)
    drawn = rng.integers(0, 100, 800)
    table = pd.DataFrame({"name": names[drawn], "y": effects[drawn] + 0.3 * rng.normal(size=800)})
    model = jaxnn.fit("y ~ text(name)", table, **settings)
    assert np.var(model.predict({"name": names}) - effects) < 0.25
    assert model.cv_scores["r2"] < 0.05
    assert model.words(table)["effect"].abs().mean() < 0.2


def test_a_word_that_is_a_whole_text_does_not_get_the_effect_of_a_gap():
    rng = np.random.default_rng(0)
    texts = pd.Series([" ".join(rng.choice(["door", "seat", "brake", "lamp", "horn", "roof"], 4)) for _ in range(900)])
    texts = texts.mask(texts.index < 90, "ok").mask(texts.index >= 600)
    y = 5.0 * texts.notna() + texts.fillna("").str.contains("brake") + 0.3 * rng.normal(size=900)
    table = pd.DataFrame({"comment": texts, "y": y})
    effects = jaxnn.fit("y ~ text(comment)", table).words(table).set_index("word")["effect"]
    assert effects["brake"] == pytest.approx(1, abs=0.3)
    assert abs(effects["ok"]) < 0.5


def test_a_cell_that_is_too_long_is_refused_by_its_row():
    table = pd.DataFrame({"note": phrases(8), "y": rng.normal(size=ROWS)})
    long = table.assign(note=table.note.mask(table.index == 4, "word " * 2_000_000))
    for call in (lambda: jaxnn.fit("y ~ .", long), lambda: jaxnn.fit("y ~ .", table, **LINEAR).predict(long)):
        with pytest.raises(LimitError, match=r"'note', row 5.*10,000,000 characters.*100,000") as raised:
            call()
        assert len(str(raised.value)) < 300


def test_a_text_without_a_repeated_word_is_named():
    with pytest.warns(jaxnn.JaxnnWarning, match="No word of 'c' is in more than one row"):
        design_of(pd.Series([f"token{k} token{k}" for k in range(50)]), "y ~ x + text(c)")


@pytest.mark.filterwarnings("ignore:No word of")
@pytest.mark.parametrize("cells", [["a", "b", "c", "d"], ["tea", "tea", None, ""], [1, 1, 2.5, "\ud800 x"]])
def test_texts_with_little_or_nothing_to_learn_still_fit(cells):
    table = pd.DataFrame({"note": pd.Series(cells, dtype=object), "y": [1.5, 2.5, 3, 4.2]})
    model = jaxnn.fit("y ~ text(note)", table, **LINEAR)
    assert model.predict(table).mean() == pytest.approx(table.y.mean(), abs=1e-3)
    assert model.predict(table[:0]).empty


def test_a_warning_about_levels_shows_only_the_start_of_a_message():
    table = pd.DataFrame({"note": phrases(20, rows=5).repeat(4), "y": np.arange(20.0)})
    message = phrases(20, rows=1)
    with pytest.warns(jaxnn.JaxnnWarning) as caught:
        jaxnn.fit("y ~ factor(note)", table, **LINEAR).predict({"note": message})
    assert message[0][:20] in str(caught[0].message)
    assert message[0][:40] not in str(caught[0].message)


def test_a_named_column_of_product_names_suggests_text():
    table = pd.DataFrame({"name": [f"Core i7-{row % 198}F" for row in range(200)], "y": np.sin(np.arange(200))})
    with pytest.warns(jaxnn.JaxnnWarning, match=r"write text\(name\)"):
        learn_design("y ~ name", table)
