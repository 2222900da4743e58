import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import same_color
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix

from jaxnn import neuralnet, plots
from jaxnn.errors import SettingError


@pytest.fixture(scope="module")
def nn(tables):
    yield neuralnet("mpg + qsec ~ wt + hp", tables["mtcars01.csv"], hidden=2, rep=3, exclude=[2], threshold=0.1)
    pyplot.close("all")


def words(ax):
    return " ".join(text.get_text() for text in ax.texts)


def test_the_best_repetition_is_drawn_without_its_excluded_weight(nn):
    best, ax = nn.result_matrix.loc["error"].idxmin(), nn.plot(col_hidden="blue")
    assert f"Repetition {best} of 3   Error: {nn.result_matrix.loc['error', best]:.6g}" in words(ax)
    assert len(ax.collections[0].get_segments()) == 11
    assert same_color(ax.collections[2].get_facecolor()[0], "blue")
    assert "Error" not in words(nn.plot(information=False))
    assert "Repetition 2 of 3" in words(plots.network(nn, member=2))


def test_all_repetitions_share_a_figure(nn):
    assert [f"Repetition {k} of" in words(ax) for k, ax in enumerate(nn.plot(rep="all").axes, 1)] == [True] * 3


@pytest.mark.parametrize(("covariate", "response"), [(1, 2), ("wt", "qsec")])
def test_gwplot_shows_the_selected_column(nn, cars, covariate, response):
    ax = nn.gwplot(rep=2, min=-5, max=5, selected_covariate=covariate, selected_response=response)
    x, y = ax.collections[0].get_offsets().T
    assert_allclose(x, cars.wt)
    assert_allclose(y, nn.generalized_weights[1][:, 2])
    assert ax.get_ylim() == (-5, 5)
    with pytest.raises(SettingError, match="'wt' or 'hp'"):
        nn.gwplot(selected_covariate=0)


@pytest.fixture(scope="module")
def classifier(tables):
    """Its categorical's order is not the sorted one that neuralnet uses."""
    iris = tables["iris.csv"]
    iris = iris.assign(Species=pd.Categorical(iris.Species, ["virginica", "setosa", "versicolor"]))
    return neuralnet("Species ~ Sepal.Length + Sepal.Width", iris, hidden=0, rep=2, threshold=0.1), iris


def test_confusion_counts_a_repetition(classifier):
    nn, iris = classifier
    expected = confusion_matrix(iris.Species.astype(str), nn.predict_class(iris, rep=2)).ravel().tolist()
    for data in (None, iris):
        assert [int(text.get_text()) for text in plots.confusion(nn, data, member=2).texts] == expected


def test_the_boundary_is_where_the_two_best_outputs_tie(classifier):
    nn, iris = classifier
    ax = plots.boundary(nn, iris, member=2)
    border = next(one for one in ax.collections if not getattr(one, "filled", True))
    _, second, first = np.sort(nn.predict(border.allsegs[0][0], rep=2)).T
    assert_allclose(first, second, atol=0.01)
    assert_allclose(ax.collections[-3].get_offsets(), iris.iloc[:50, :2])
    assert ax.get_legend().get_texts()[0].get_text() == "setosa"


def test_restarts_and_contours_of_a_regression(nn, cars):
    assert_allclose(plots.restarts(nn).collections[0].get_offsets()[:, 1], np.sort(nn.result_matrix.loc["error"]))
    assert plots.boundary(nn, cars, response="qsec").has_data()
    with pytest.raises(SettingError, match="no classes"):
        plots.confusion(nn)
