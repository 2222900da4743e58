"""The questions that come after the fit, put to the automatic model."""

from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup

import jaxnn
from jaxnn import plots

pytestmark = pytest.mark.slow

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(scope="module")
def model():
    return jaxnn.load(GOLDEN / "automatic.jaxnn")


@pytest.fixture(scope="module")
def rows():
    return jaxnn.read_table(GOLDEN / "rows.csv")


def test_effects_and_gradients_agree_with_predict(model, rows):
    curve = model.effects(rows, "x", method="pd")
    np.testing.assert_allclose(curve["effect"], [model.predict(rows.assign(x=x)).mean() for x in curve["x"]])
    assert (curve["lower"] < curve["upper"]).all()
    low, high = (model.predict(rows.assign(x=rows.x + step)) for step in (-1e-5, 1e-5))
    np.testing.assert_allclose(model.gradients(rows)["x"], (high - low) / 2e-5, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@pytest.mark.parametrize("name", ["3-basis", "3-text"])
def test_a_blends_partial_dependence_is_its_weighted_mean_prediction(name, rows):
    model = jaxnn.load(GOLDEN / f"{name}.jaxnn")
    weights = np.arange(1, len(rows) + 1)
    rows = rows.assign(note=rows.town + " view")
    for column in {"size", "town"}.intersection(model.fitted.design.columns):
        curve = model.effects(rows, column, method="pd", weights=weights)
        expected = [np.average(model.predict(rows.assign(**{column: value})), 0, weights) for value in curve[column]]
        np.testing.assert_allclose(curve["effect"], expected, rtol=1e-10)


def test_the_report_says_how_the_kept_networks_ended(model, rows, tmp_path):
    model.report(rows, path := tmp_path / "report.html")
    page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    terminations = page.find("th", string="Restarts").find_next("td").text
    assert sum(int(word) for word in terminations.split() if word.isdigit()) == len(model.restarts)
    assert terminations in " ".join(model.summary().split())


@pytest.mark.parametrize("plot", [plots.sweep, plots.restarts, plots.curves, plots.network])
def test_plots_of_plain_networks_refuse_it(model, plot):
    with pytest.raises(jaxnn.JaxnnError, match=r"automatic model.* to fit (a )?plain network"):
        plot(model)


def test_its_missing_sweep_is_explained(model):
    with pytest.raises(jaxnn.JaxnnError, match=r"model\.sweep"):
        plots.sweep(model.sweep)
