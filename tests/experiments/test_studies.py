"""The textbook's studies in their quick form, on stand-ins for the book's files."""

import numpy as np
import pandas as pd
import pytest
import rdata
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from experiments import digits, esl, mixture, sigmoids, spirals, two_spirals
from jaxnn import core

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    """Runs a study, checks that it drew its figures, and returns its results."""

    def run(study, *figures, data=None):
        study.main(["--quick", "--out", str(tmp_path), *(["--data", str(data)] if data else [])])
        assert {path.stem for path in tmp_path.glob("*.png")} == set(figures)
        return pd.read_csv(tmp_path / "results.csv")

    yield run
    pyplot.close("all")


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    """A folder with small made-up data in the layout of the book's files."""
    folder, rng = tmp_path_factory.mktemp("book"), np.random.default_rng(0)

    # Two normal classes with means (−1, 0) and (1, 0), whose Bayes error is Φ(−1) = 0.159.
    y = np.repeat([0.0, 1.0], 50)
    lattice = np.stack(np.meshgrid(np.linspace(-4, 4, 40), np.linspace(-3, 3, 15)), -1).reshape(-1, 2)
    density = [np.exp(-((lattice - [mean, 0]) ** 2).sum(1) / 2) for mean in (-1, 1)]
    saved = {"x": rng.normal(size=(100, 2)) + np.outer(2 * y - 1, [1, 0]), "y": y, "xnew": lattice}
    saved |= {"prob": density[1] / sum(density), "marginal": sum(density) / np.sum(density)}
    rdata.write_rda(folder / "ESL.mixture.rda", {"ESL.mixture": saved})

    shapes = rng.choice([-1, 1], (10, 256))
    for name, count in {"zip.train.gz": 400, "zip.test.gz": 100}.items():
        digit = rng.integers(10, size=count)
        pixels = np.clip(shapes[digit] + rng.normal(0, 0.5, (count, 256)), -1, 1)
        np.savetxt(folder / name, np.column_stack([digit, pixels]), "%.3f", newline=" \n")

    np.savetxt(folder / "spam.data", np.column_stack([np.arange(5 * 57).reshape(5, 57), [1, 1, 0, 0, 0]]), "%g")
    np.savetxt(folder / "spam.traintest", [0, 1, 0, 0, 1], "%d")
    return folder


def test_spirals_reach_the_reports_accuracies(run):
    results = run(spirals, "boundaries")
    assert list(results["decay"]) == [0, 0.005, 0.01, 0.1]
    assert_allclose(results["train_accuracy"], [0.94, 0.93, 0.89, 0.74], atol=0.04)
    assert 0.85 < results["test_accuracy"][0] < results["train_accuracy"][0]


def test_two_spirals_stop_when_solved(run):
    results = run(two_spirals, "solvers")
    assert results["solver"].value_counts().to_dict() == dict.fromkeys(two_spirals.SOLVERS, 4)
    assert_array_equal(results["solved"], results["train_accuracy"] == 1)
    assert results["solved"].any()
    assert results.query("solved")["steps"].max() < results["steps"].max()
    assert not results.query("solver == 'gd'")["solved"].any()


def test_the_five_networks_have_the_books_links_and_weights_and_learn(run, book):
    results = run(digits, "accuracy", data=book)
    assert list(results["train_rows"]) == [320] * 5 + [400] * 5
    assert list(results["network"]) == ["Net-1", "Net-2", "Net-3", "Net-4", "Net-5"] * 2
    assert list(results["links"]) == [2570, 3214, 1226, 2266, 5194] * 2
    assert list(results["weights"]) == [2570, 3214, 1226, 1132, 1060] * 2
    assert (results["test_accuracy"] > 0.9).all()


def test_two_units_suit_two_sigmoids_and_none_suit_the_radial_function(run):
    errors = run(sigmoids, "hidden_units", "decay").groupby(["function", "book_decay", "hidden"])["relative_error"]
    two_sigmoids, radial = errors.min()["sum of sigmoids"], errors.min()["radial"]
    assert list(two_sigmoids[0.0].index) == list(range(11))
    assert 0.97 < two_sigmoids[0.0005, 2] < 1.2 < 1.5 < two_sigmoids[0.0005, 1]
    assert two_sigmoids[0.1, 10] < two_sigmoids[0.0, 10]
    assert radial.min() > 4


def test_a_unit_that_starts_at_zero_stays_out_of_the_sigmoid_sweep():
    net, rng = core.Network((2, 3, 1), sigmoids.centred_logistic), np.random.default_rng(0)
    hidden, last = starts = core.unflatten(net, rng.normal(size=(1, net.weight_count)).astype(np.float32))
    hidden["w"][0, 2] = hidden["b"][0, 2] = last["w"][0, 0, 2] = 0
    x = rng.normal(size=(50, 2))
    trained = core.train_batch(net, starts, x, sigmoids.sum_of_sigmoids(x)[:, None], decay=1e-3)
    assert_array_equal(core.flatten(trained.params) == 0, core.flatten(starts) == 0)


def test_decay_brings_the_mixture_near_its_bayes_error(run, book, tmp_path):
    results, data = run(mixture, "boundaries", "weights", data=book), esl.mixture(book)
    bayes = data.test_error(data.lattice["prob"].to_numpy())
    assert bayes == pytest.approx(0.159, abs=0.003)
    assert results["decay"].value_counts().to_dict() == pytest.approx({d / 50: 4 for d in mixture.BOOK_DECAYS})
    errors = results.groupby("decay")["test_error"].mean()
    assert bayes <= errors.iloc[-1] < errors[0] - 0.02
    remedies = pd.read_csv(tmp_path / "remedies.csv").set_index(["method", "combine"])["test_error"]
    assert len(remedies) == 8
    assert bayes <= remedies["decay, cross-validated", "average"] < remedies["no decay", "best"]


def test_spam_is_split_as_the_book_splits_it(book):
    train, test = esl.spam(book)
    assert (list(train["spam"]), list(test["spam"])) == ([1, 0, 0], [1, 0])
    assert list(test["x57"]) == [2 * 57 - 1, 5 * 57 - 1]


@pytest.mark.parametrize(("study", "files"), [(mixture, "ESL.mixture.rda"), (digits, "zip.train.gz and zip.test.gz")])
def test_without_the_books_files_a_study_says_where_to_get_them(run, study, files, tmp_path):
    for folder in (None, tmp_path):
        with pytest.raises(SystemExit, match=f"Download {files} from {esl.SITE}.*--data DIR"):
            run(study, data=folder)


@pytest.mark.filterwarnings("ignore::UserWarning:rdata")
@pytest.mark.parametrize("read", [esl.mixture, esl.digits, esl.spam])
def test_a_web_page_saved_under_a_files_name_gets_a_message(read, book, tmp_path):
    for path in book.iterdir():
        (tmp_path / path.name).write_text("<html>Not found</html>")
    with pytest.raises(SystemExit, match="are not the book's"):
        read(tmp_path)
