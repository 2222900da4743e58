"""The textbook's studies in their quick form, on stand-ins for the book's files."""

import jax
import numpy as np
import pandas as pd
import pytest
import rdata
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from experiments import digits, digits_checks, digits_convolution, esl, mixture, sigmoids, spirals, two_spirals
from jaxnn import core
from jaxnn.errors import SettingError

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
    assert results["method"].value_counts().to_dict() == dict.fromkeys(two_spirals.SOLVERS, 4)
    assert_array_equal(results["solved"], results["train_accuracy"] == 1)
    assert results["solved"].any()
    assert results.query("solved")["steps"].max() < results["steps"].max()
    assert not results.query("method == 'gd'")["solved"].any()


def test_a_start_that_fails_counts_as_the_slowest():
    runs = pd.DataFrame({"steps": [10, 30, 5], "solved": [True, True, False]})
    summary = two_spirals.summary(runs.assign(method="any", train_accuracy=1.0, largest_weight=1.0)).loc["any"]
    assert summary["median_steps"] == 30
    assert summary["mean_steps_if_solved"] == 20


def spirals_gradient(point):
    """Backpropagation through the shortcuts, in NumPy."""
    *hidden, last = core.unflatten(two_spirals.NET, point)
    seen = two_spirals.X.astype(float)
    for layer in hidden:
        seen = np.hstack([seen, np.tanh(seen @ layer["w"].T + layer["b"])])
    delta = 1 / (1 + np.exp(-seen @ last["w"].T - last["b"])) - two_spirals.Y
    gradients = [{"w": delta.T @ seen, "b": delta.sum(0)}]
    blame = delta @ last["w"]
    for layer in reversed(hidden):
        below = layer["w"].shape[1]
        delta = (blame * (1 - seen**2))[:, below : below + 5]
        gradients.insert(0, {"w": delta.T @ seen[:, :below], "b": delta.sum(0)})
        blame[:, :below] += delta @ layer["w"]
    return core.flatten(gradients)


def test_rprop_on_the_spirals_follows_numpy_for_500_steps():
    start = point = np.random.default_rng(0).normal(0, 0.3, two_spirals.NET.weight_count)
    size = np.full_like(point, 0.01)
    before = move = np.zeros_like(point)
    for _ in range(500):
        sign = np.sign(spirals_gradient(point))
        flips = sign * before < 0
        size = np.clip(size * np.select([flips, sign * before > 0], [0.5, 1.2], 1), 1e-10, 0.01)
        move = np.where(flips, -move, -sign * size)
        before = np.where(flips, 0, sign)
        point = point + move
    with jax.enable_x64():
        lane, _ = two_spirals.solve(two_spirals.SHORT_RPROP, 501, start)
    assert_allclose(lane.result, point, atol=1e-9)


def test_an_unknown_variant_of_rprop_is_refused():
    with pytest.raises(SettingError, match="Unknown variant 'irprop-'"):
        core.rprop(variant="irprop-")


def test_the_five_networks_have_the_books_links_and_weights_and_learn(run, book):
    results = run(digits, "accuracy", data=book).query("task == 'All digits'")
    assert list(results["network"]) == ["Net-1", "Net-2", "Net-3", "Net-4", "Net-5"]
    assert list(results["links"]) == [2570, 3214, 1226, 2266, 5194]
    assert list(results["weights"]) == [2570, 3214, 1226, 1132, 1060]
    assert (results["accuracy"] > 0.9).all()


def test_shifted_copies_are_dealt_evenly_and_none_twice(book):
    train, _ = esl.digits(book)
    split = digits.like_the_books(train, np.random.default_rng(0))
    assert_array_equal(np.bincount(split.train.digit), [32] * 10)
    assert_array_equal(np.bincount(split.test.digit), [16] * 10)
    assert len(np.unique(np.vstack([split.train.pixels, split.test.pixels]), axis=0)) == 480
    copies = digits.shifted_copies(train.take([0])).pixels.reshape(4, 16, 16)
    assert_array_equal(copies[1:], np.roll(copies[:-1], 1, axis=2))


def as_convolution(net, point):
    """Net-5's kernels, read from the top left unit of each map."""
    first, second, last = core.unflatten(net, point)
    return [
        digits_convolution.Layer(first["w"][::64].reshape(2, 1, 16, 16)[..., :3, :3], first["b"].reshape(2, 8, 8)),
        digits_convolution.Layer(second["w"][::16].reshape(4, 2, 8, 8)[..., :5, :5], second["b"].reshape(4, 4, 4)),
        digits_convolution.Layer(last["w"], last["b"]),
    ]


def test_net_5_has_the_outputs_and_the_gradient_of_a_convolution():
    net, layout = digits.designs()["Net-5"]
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(20, 256))
    digit = rng.integers(10, size=20)
    point = layout.expand(rng.normal(0, 0.3, len(layout.first)))
    params = core.unflatten(net, point)
    layers = as_convolution(net, point)
    with jax.enable_x64():
        assert_allclose(core.forward(net, params, x), jax.nn.softmax(digits_convolution.logits(layers, x)), atol=1e-12)
        gradient = jax.jit(jax.grad(digits_convolution.objective))(layers, x, digit, 0.1)
        one_move = {"solver": "gd", "learning_rate": 1.0, "max_steps": 2}
        moved = core.train(net, params, x, np.eye(10)[digit], weight_map=layout, decay=0.1, **one_move).params
    fall = as_convolution(net, point - np.asarray(core.flatten(moved)))
    jax.tree.map(lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-12), fall, gradient)


def test_every_variation_of_net_5_differs_from_it_and_keeps_its_weights():
    variations = digits_checks.variations(digits.FOR_FEW).values()
    assert len({(net, len(layout.links), settings) for (net, layout), settings in variations}) == len(variations)
    assert {len(design.layout.first) for design, _ in variations} == {1060}


def test_the_checks_of_the_digits_study_learn(run, book, tmp_path):
    results = run(digits_checks, data=book)
    assert list(results["variation"]) == ["as in the study", "pixels in [-1, 1]"] * 2
    assert (results.query("task == 'All digits'")["accuracy"] > 0.9).all()
    assert (pd.read_csv(tmp_path / "convolutions.csv")["accuracy"] > 0.9).all()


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
