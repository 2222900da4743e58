import pytest
from matplotlib import pyplot
from matplotlib.colors import same_color
from numpy.testing import assert_allclose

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
