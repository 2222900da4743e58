import base64
import shutil
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot
from sklearn.model_selection import KFold

import jaxnn
from jaxnn.report.sections import format_beside

pytestmark = pytest.mark.slow

SCRIPT = "<script>document.title='run'</script>"
IMAGE = '"><img src=x onerror="document.title=\'run\'">'
LONG = "東京 $x_1$ {{ 7 * 7 }} \x07" + "long" * 40
LINES = "cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length }"


@pytest.fixture
def page_of(tmp_path):
    def write(model, data):
        model.report(data, tmp_path / "report.html")
        return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")

    return write


def test_the_training_table_is_recognised_and_never_called_held_out(regressor, houses, page_of, reloaded, tmp_path):
    houses.sample(frac=1, random_state=0).to_csv(tmp_path / "houses.csv", index=False)
    page = page_of(reloaded(regressor), tmp_path / "houses.csv")
    own, held_out = page.find(id="data-scores"), page.find(id="cross-validation")
    assert "Scores on the training table" in own.text
    assert "held-out" not in own.text.lower()
    assert float(own.td.text) == pytest.approx(regressor.evaluate(houses).rmse, rel=0.01)
    assert float(held_out.td.text.split()[0]) == pytest.approx(regressor.cv_scores.rmse, rel=0.01)
    assert not pyplot.get_fignums()


def test_other_rows_are_not_passed_off_as_new(binary, houses, page_of):
    text = page_of(binary, houses[:40]).find(id="data-scores").text
    assert "may have been used in training" in text
    assert "held-out" not in text.lower()


def test_the_call_reproduces_the_model(iris, page_of):
    folds, names = KFold(5, shuffle=True, random_state=1), {"data": iris}
    model = jaxnn.fit("Species ~ .", iris, grid={"decay": [0, 1e-3, 1e-2]}, hidden=4, restarts=3, folds=folds, seed=3)
    exec(page_of(model, iris[:1]).pre.text, names)
    assert names["model"].predict_proba(iris).equals(model.predict_proba(iris))
    assert names["model"].cv_scores.equals(model.cv_scores)


def test_without_a_response_or_folds(linear, houses, page_of):
    page = page_of(linear, houses.drop(columns="price"))
    assert "cannot be scored" in page.text
    assert "not cross-validated" in page.text
    assert "$area_m$" in page.find(id="drivers").figcaption.text
    assert page_of(linear, houses).find(id="data-scores").img


def test_it_opens_in_plain_words_and_ends_with_the_recipe(regressor, houses, page_of):
    page = page_of(regressor, houses)
    sections = [section["id"] for section in page("section")]
    assert sections[:2] == ["summary", "cautions"]
    assert {"over-time", "intervals", "worst", "pair"} < set(sections[: sections.index("model")])
    opening = page.find(id="summary").text
    for model in ("network", "linear", "constant"):
        assert f"off by {regressor.cv_table[model]['mae']:#.3g}" in opening
    assert "relies most on $area_m$" in opening
    assert "steps" not in opening
    assert all(words in page.find(id="cautions").text for words in ("age (12)", "time='sold'"))

    worst = (houses.price - regressor.cv_predictions).abs().nlargest(10)
    assert [cell.text for cell in page.find(id="worst").tbody("th")] == list(map(str, worst.index))


def test_a_forecast_shows_only_the_rows_that_were_held_out(houses, page_of):
    model = jaxnn.fit("price ~ .", houses, hidden=[], decay=1e-3, time="sold")
    page = page_of(model, houses)
    assert "time='sold'" not in page.find(id="cautions").text
    assert "had not seen" in page.find(id="over-time").text
    worst = (houses.price - model.cv_predictions).abs().nlargest(10)
    assert [cell.text for cell in page.find(id="worst").tbody("th")] == list(map(str, worst.index))


def test_a_rare_event_comes_before_accuracy(lender, loans, page_of, reloaded):
    dated = loans.assign(granted=pd.date_range("2020-01-01", periods=len(loans)))  # which the model does not use
    page = page_of(reloaded(lender), dated)
    assert "“unpaid” is rare" in page.find(id="summary").text
    assert page.text.index("recall") < page.text.index("accuracy")
    assert page.find(id="over-time").img
    assert not page.find(id="pair")  # a logistic regression has none
    held_out = lender.thresholds().set_index("threshold")
    for row in page.find(id="thresholds").tbody("tr"):
        recall = float(row("td")[2].text.rstrip("%"))
        assert recall == pytest.approx(100 * held_out.recall[float(row.th.text)], abs=0.5)


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_an_old_file_counts_thresholds_on_the_supplied_rows(released, page_of):
    assert "supplied table" in page_of(*released("comparison")).find(id="thresholds").caption.text


def test_threads_write_the_same_pages_and_leave_the_style_alone(lender, loans, tmp_path):
    def write(name):
        lender.report(loans[:5], tmp_path / name)
        return (tmp_path / name).read_bytes()

    alone = write("alone.html")
    with mpl.rc_context({"font.size": 21}), ThreadPoolExecutor(2) as pool:
        before = dict(mpl.rcParams)
        assert set(pool.map(write, ["one.html", "other.html"])) == {alone}
        assert dict(mpl.rcParams) == before


def test_several_responses(two_responses, iris, page_of):
    assert len(page_of(two_responses, iris).find(id="cross-validation")("img")) == 2


def test_the_table_is_not_overwritten(classifier, iris, tmp_path):
    iris.to_csv(path := tmp_path / "iris.csv", index=False)
    with pytest.raises(jaxnn.JaxnnError, match="overwrite its own table"):
        classifier.report(path, path)
    assert len(pd.read_csv(path)) == 150


@pytest.fixture(scope="module")
def hostile(iris):
    table = iris.set_axis([SCRIPT, IMAGE, LONG, "</title></style>&amp;", "<b>y</b>"], axis=1)
    table["<b>y</b>"] = np.repeat([SCRIPT, IMAGE, LONG], 50)
    return jaxnn.fit("`<b>y</b>` ~ .", table, hidden=4, decay=0.01, restarts=3, class_weight={SCRIPT: 2}), table


def test_a_notebook_shows_tables_of_text(hostile, classifier):
    shown = BeautifulSoup(hostile[0]._repr_html_(), "html.parser")
    assert len(shown("table")) == 2
    assert not shown(["script", "img", "b"])
    assert SCRIPT in shown.text
    assert "<table" in classifier.sweep._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser(hostile, tmp_path):
    from playwright.sync_api import sync_playwright

    model, table = hostile
    model.report(table, path := tmp_path / "report.html")
    with sync_playwright() as playwright:
        browser, requests, messages = playwright.chromium.launch(executable_path=shutil.which("chromium")), [], []
        # The page's own policy is lifted, so that escaping alone is tested.
        page = browser.new_page(bypass_csp=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        page.click("summary")
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            # A score's name stays on one line.
            name = page.get_by_role("rowheader", name="accuracy").first
            assert name.evaluate(LINES) == 1
        assert page.title() == "A model of <b>y</b>"
        assert all(name in page.inner_text("body") for name in (SCRIPT, IMAGE, "{{ 7 * 7 }}"))
        assert page.locator("script, b, [onerror]").count() == 0
        assert set(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not messages


def test_what_an_exposure_explains_is_not_credited_to_the_model(page_of):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "pop": 10 ** rng.uniform(1, 5, 200)})
    table["deaths"] = rng.poisson(table["pop"])
    model = jaxnn.fit("deaths ~ a + b + offset(log(pop))", table, hidden=[], decay=0)
    page = page_of(model, table)
    assert "A guess from pop alone explains" in page.find(id="summary").text
    assert "no better than a guess from pop alone" in page.find(id="summary").text
    assert "learned nothing beyond pop" in page.find(id="cautions").text
    assert "ignores every column" not in page.text
    assert "nearly perfect" not in page.text


@pytest.mark.parametrize(
    ("width", "widest", "text"),
    [(3.56e-8, 23.9, "under 0.01"), (4.66, 23.9, "4.66"), (2, 4e6, "under 1,000"), (0, 0, "0.00")],
)
def test_a_width_that_is_as_good_as_none_has_no_exponent(width, widest, text):
    assert format_beside(width, widest) == text


def test_the_worst_rows_show_times_by_their_own_clock(page_of):
    table = pd.DataFrame({"time": pd.date_range("2014-09-25", periods=8, freq="6h", tz="Australia/Melbourne")})
    table["y"] = np.arange(8.0) ** 2
    model = jaxnn.fit("y ~ time", table, hidden=[], decay=0.1, folds=None)
    cells = {cell.text for cell in page_of(model, table).find(id="worst")("td")}
    assert set(table.time.dt.strftime("%Y-%m-%d %H:%M")) < cells


@pytest.mark.parametrize("interaction", [0, 2])
def test_an_interaction_is_asserted_only_if_the_data_show_it(page_of, interaction):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    table["y"] = table.a + table.b + table.c + interaction * table.a * table.b + rng.normal(0, 2, 200)
    model = jaxnn.fit("y ~ .", table, hidden=5, decay=0.001, restarts=2, folds=None)
    page = page_of(model, table)
    assert ("also depends on" in page.text) == bool(interaction)
    assert ("does not confirm" in page.find(id="pair").text) != bool(interaction)
    if interaction:
        untested = page_of(model, table.drop(columns="y")).text
        assert "also depends on" not in untested
        assert "not tested on the data" in untested


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_text_that_one_row_holds_is_not_shown(page_of):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "contact": ["none", "phone"] * 25 + [f"{k}@b" for k in range(10)]})
    table["y"] = table.x * (table.contact == "none") + 9 * table.contact.str.contains("@")
    # The model knows these levels from a table that has each of them twice.
    model = jaxnn.fit("y ~ x * contact", pd.concat([table] * 2), hidden=[], decay=1e-3, folds=None)
    page = page_of(model, table.assign(y=0.0).set_axis([f"user{k}@b" for k in range(60)]))
    pictures = "".join(base64.b64decode(image["src"].split(",")[1]).decode() for image in page("img"))
    assert "@b" not in page.text + pictures
    assert "phone" in pictures
    assert {cell.text for cell in page.find(id="worst").tbody("th")} == {f"row {k}" for k in range(51, 61)}
