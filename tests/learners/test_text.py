"""A model of a table with text, from its fit to its explanations and its file."""

import os
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn import plots
from jaxnn.core.sparse import WideAndDeep
from jaxnn.errors import SettingError
from jaxnn.estimators import NeuralNetClassifier
from jaxnn.learners.base import default_layout
from jaxnn.learners.text import screen_texts, text_leads
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up

SECRET = "zanzibarxq"
EFFECTS = {"superb": 2.0, "awful": -3.0, "退款": -1.5}


def reviews(rows, seed):
    """Among 400 words that mean nothing, a few move the stars."""
    rng = np.random.default_rng(seed)
    filler = ["".join(word) for word in np.random.default_rng(0).choice(list("bcdfghklmnprtvz"), (400, 5))]
    has = rng.random((rows, len(EFFECTS))) < 0.2
    texts = [" ".join(rng.permutation([*rng.choice(filler, 8), *np.array(list(EFFECTS))[own]])) for own in has]
    price = rng.normal(size=rows)
    stars = has @ list(EFFECTS.values()) + np.tanh(3 * price) + rng.normal(0, 0.3, rows)
    return pd.DataFrame({"review": texts, "price": price, "stars": stars})


@pytest.fixture(scope="module")
def table():
    table = reviews(800, 1)
    table.loc[0, "review"] += f" {SECRET} {SECRET}"
    table.loc[1:9, "review"] = None
    return table


@pytest.fixture(scope="module")
def model(table):
    with pytest.MonkeyPatch.context() as patch:  # so that no other network takes the place of those with n-grams
        patch.setattr("jaxnn.selection.portfolio.text_leads", lambda dataset: True)
        return jaxnn.fit("stars ~ .", table, folds=3, monotone={"price": 1})


@pytest.fixture(scope="module")
def new():
    return reviews(300, 2)


def test_it_finds_the_text_and_learns_from_it(model, new):
    assert "review" in model.fitted.training.notes["Text"] in " ".join(model.summary().split())
    assert any(isinstance(member.network, WideAndDeep) for member in model.fitted.ensemble.members)
    assert model.evaluate(new)["rmse"] < 0.6  # without the text it is 1.6
    bounds = model.predict_interval(new)
    assert 0.8 < new.stars.between(bounds.lower, bounds.upper).mean() < 0.99


def test_words_have_the_effects_that_made_the_table(model, new):
    words = model.words(new, "review")
    assert list(words) == ["word", "effect", "rows"]
    assert words[:3].set_index("word").effect.to_dict() == pytest.approx(EFFECTS, rel=0.3)
    has = new.review.str.contains("awful")
    without = new[has].assign(review=new.review.str.replace("awful", ""))
    assert words.rows[0] == has.sum()
    assert words.effect[0] == pytest.approx((model.predict(new[has]) - model.predict(without)).mean(), rel=0.05)
    assert plots.words(words, top=3).get_yticklabels()[0].get_text() == "superb"


def test_a_chinese_word_is_not_cut_across_a_more_frequent_one():
    table = {"review": ["房间不错", "不错房间", "不错的", "房间太差", "太差的"] * 4, "stars": [5, 5, 4.5, 1, 1.5] * 4}
    model = jaxnn.fit("stars ~ text(review)", table, hidden=[], decay=0.01, folds=None)
    assert set(model.words(table).word) == {"房间", "不错", "太差"}


def test_a_text_is_one_column_in_explanations(model, table, new):
    assert list(model.importance(new, repeats=1).index) == ["review", "price"]
    assert len(model.interactions(new, max_rows=50)) == 1
    row, background = new[:1], table[:30]
    alone = model.predict(background.assign(review=row.review[0])).mean() - model.predict(background).mean()
    last = model.predict(row)[0] - model.predict(background.assign(price=row.price[0])).mean()
    assert model.contributions(row, background).review[0] == pytest.approx((alone + last) / 2)
    sampled = model.contributions(row, background, exact=False)
    assert sampled.review[0] == pytest.approx((alone + last) / 2, abs=0.1)


def test_the_other_columns_keep_their_slopes(model, new):
    rows = new[:20]
    differences = model.predict(rows.assign(price=rows.price + 1e-6)) - model.predict(rows)
    assert_allclose(model.gradients(rows).price, differences / 1e-6, atol=1e-3)
    assert (np.diff(model.effects(new, "price").effect) >= 0).all()
    with pytest.raises(SettingError, match="words"):
        model.effects(new, "review")


def test_jax_agrees_and_the_other_exports_refuse_it_by_name(model, new, tmp_path):
    params, apply = model.to_jax()
    assert_allclose(apply(params, model.encode(new)), model.predict(new), atol=1e-4)
    for export in (model.equation, lambda: model.to_onnx(tmp_path / "model.onnx")):
        with pytest.raises(SettingError, match=r"text.*'review'"):
            export()


def test_nothing_that_one_row_had_is_kept(model, table, tmp_path):
    model.predict(table)
    model.save(tmp_path / "model.jaxnn")
    model.report(table[:150], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_bytes()
    assert b"awful" in page
    for content in (page, (tmp_path / "model.jaxnn").read_bytes(), pickle.dumps(model)):
        assert SECRET.encode() not in content
        assert not any(text.encode() in content for text in table.review.dropna()[:20])
    vocabulary = model.fitted.design.encoder("review").vocabulary
    assert zlib.crc32(b"awful") & ~3 in vocabulary
    assert zlib.crc32(SECRET.encode()) & ~3 not in vocabulary


def test_another_process_without_jax_gives_the_same_answer(model, new, tmp_path):
    model.save(tmp_path / "model.jaxnn")
    new.to_csv(tmp_path / "new.csv", index=False)
    serve = "import sys; sys.modules['jax'] = None; from jaxnn.cli import main; main(sys.argv[1:])"
    files = [tmp_path / name for name in ("model.jaxnn", "new.csv", "out.csv")]
    command = [sys.executable, "-c", serve, "predict", *files[:2], "-o", files[2]]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert_allclose(pd.read_csv(files[2]).prediction, model.predict(new), rtol=1e-5, atol=1e-5)


def test_a_plain_estimator_takes_text_and_each_class_has_its_words(table, new):
    def mood(rows):
        return np.select([rows.review.str.contains(word, na=False) for word in ("awful", "superb")], ["<", "$>$"], "=")

    estimator = NeuralNetClassifier(hidden=[], decay=0.001, folds=None).fit(table[["review"]], mood(table))
    assert estimator.score(new[["review"]], mood(new)) > 0.9
    words = estimator.model_.words(new)
    assert words.loc[words.groupby("output").effect.idxmax()].set_index("output").word["<"] == "awful"
    plots.words(words).figure.canvas.draw()


def test_a_text_is_one_term_of_an_additive_model(table, new):
    model = jaxnn.fit("stars ~ .", table, additive=True, decay=0.01, folds=None)
    terms = model.terms(new)
    assert list(terms) == ["review", "price", "baseline"]
    assert_allclose(terms.sum(axis=1), model.predict(new), atol=1e-5)
    with pytest.raises(SettingError, match="'review' is text"):
        model.rating_table()


def test_meaningless_words_get_no_credit_from_the_folds():
    table = reviews(500, 3)[["review"]].assign(stars=np.random.default_rng(4).normal(size=500))
    table = pd.concat([table, table.assign(stars=table.stars + 0.01)], ignore_index=True)  # each text twice
    model = jaxnn.fit("stars ~ .", table, folds=3)
    assert np.sqrt(np.mean((model.cv_predictions - table.stars) ** 2)) > 0.99 * table.stars.std()


@pytest.mark.parametrize(
    ("formula", "leads", "has_inputs"),
    [
        ("stars ~ review", True, True),
        ("stars ~ review + shop", True, True),
        ("stars ~ review + price", False, True),
        ("noise ~ review + shop", False, False),
    ],
)
def test_the_other_networks_are_skipped_only_if_texts_help_and_have_no_number_beside_them(
    table, formula, leads, has_inputs
):
    rng = np.random.default_rng(5)
    table = table.assign(shop=rng.choice(list("abc"), len(table)), noise=rng.normal(size=len(table)))
    dataset = screen_texts(set_up(formula, table, Settings()).dataset)
    assert text_leads(dataset) == leads
    assert any(name.startswith("ridge(review)") for name in default_layout(dataset).input_names) == has_inputs
