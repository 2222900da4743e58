import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import jaxnn
from jaxnn import core
from jaxnn.core.basis import BasisNetwork
from jaxnn.core.constraints import MonotoneNetwork
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.network import init_from_noise
from tests.tools import assert_every_form_agrees

ROWS = 300
HEALTH = ["poor", "fair", "rare", "good"]
MONOTONE = {"debt": 1, "income": -1, "health": -1, "day": 1}
FAR = np.r_[-np.logspace(12, 0.6, 12), np.linspace(-3, 3, 40), np.logspace(0.6, 12, 12)]
SWEEPS = {
    "debt": FAR,
    "income": FAR,
    "health": HEALTH,
    "day": pd.Timestamp("2020-01-01") + pd.to_timedelta([-30_000, *range(0, 900, 17), 30_000], "D"),
}
NETWORKS = [
    core.Network((5, 7, 6, 1), ["tanh", "relu"]),
    core.Network((5, 4, 4, 1), "softplus", "negative_binomial", shortcuts=True),
    EmbeddedNetwork(
        (5, 9, 7, 1), embedded=(0, 1, 2), categorical=1, vocabulary=3, embedding_width=2, is_rectified=True
    ),
]
DIRECTIONS = (1, 0, -1, 1, 0)

pytestmark = pytest.mark.filterwarnings("ignore:Some values of|Some cells lie far")


@pytest.fixture(scope="module")
def table():
    """The truth goes against every direction somewhere."""
    rng = np.random.default_rng(0)
    debt, income, other, noise = rng.normal(size=(4, ROWS))
    health = rng.choice([0, 1, 3], ROWS)
    days = rng.integers(0, 900, ROWS)
    y = np.sin(2 * debt) + debt + income * other - income + (health == 1) + np.sin(days / 58) + 0.3 * noise
    debt[:3] = [np.nan, 1e6, -1e6]
    columns = {
        "debt": debt,
        "income": income,
        "other": other,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
    }
    table = pd.DataFrame(columns).assign(health=pd.Categorical.from_codes(health, HEALTH, ordered=True))
    return table.assign(y=y, grade=np.digitize(y, [-1, 0, 1]), time=np.exp(y / 2), seen=noise < 1)


def rising_quantities(model, new):
    if model.classes:
        return 1 - model.predict_proba(new).to_numpy().cumsum(1)
    if model.fitted.design.response.form == "Surv":
        return np.column_stack([model.predict(new), model.predict_survival(new)])
    return model.predict(new).to_numpy()


def assert_monotone(model, table):
    rows = table[:40]
    for name, values in SWEEPS.items():
        swept = pd.concat(rows.assign(**{name: value}) for value in values)
        steps = MONOTONE[name] * np.diff(rising_quantities(model, swept).reshape(len(values), -1), axis=0)
        assert steps.min() > -1e-9, name
        assert name != "debt" or steps.sum(0).max() > 0.1


@pytest.mark.parametrize("free", NETWORKS)
def test_any_point_is_monotone_and_has_the_gradient_of_jax(free, float64):
    net = MonotoneNetwork.of(free, DIRECTIONS)
    rng = np.random.default_rng(0)
    start = init_from_noise(net, np.ones(net.weight_count), "fan_in")
    is_constant = np.repeat([role.name == "CONSTANT" for role, _ in net.roles], [size for _, size in net.roles])
    point = np.where(is_constant, start, rng.normal(0, 0.5, len(start)))
    x = rng.normal(size=(200, 5))
    kept = core.unflatten(free, net.to_unconstrained(point))
    forward = jax.jit(core.forward, static_argnums=0)
    assert_allclose(forward(net, core.unflatten(net, point), x), forward(free, kept, x))
    slopes = jax.jit(jax.grad(lambda x: core.forward(free, kept, x)[:, 0].sum()))(x)
    assert (slopes * np.array([DIRECTIONS])).min() >= 0
    assert slopes[:, 1].any()

    y = np.ones((200, 1))
    params = core.unflatten(net, point)
    by_jax = jax.jit(jax.grad(lambda params: core.objective(net, params, x, y, 0.1)))(params)
    _, by_hand = jax.jit(lambda params: core.backprop(net, params, x, y, 0.1))(params)
    assert_allclose(core.flatten(by_hand)[~is_constant], core.flatten(by_jax)[~is_constant], atol=1e-10)


def test_a_basis_network_of_steps_is_monotone_at_any_point(float64):
    free = BasisNetwork((3, 9, 7, 1), features=12, is_rectified=True)
    directions = np.array([1, 0, -1])
    net = MonotoneNetwork.of(free, tuple(np.resize(directions, 12)))
    rng = np.random.default_rng(0)
    point = rng.normal(0, 0.5, net.weight_count)
    steps, _, first_swish, _, second_swish, _ = core.unflatten(net, point)  # views
    steps["source"][:] = np.arange(12) % 3
    steps["limit"][:] = steps["frequency"][:] = steps["amplitude"][:] = 1
    first_swish["sharpness"][:] = second_swish["sharpness"][:] = 1
    kept = core.unflatten(free, net.to_unconstrained(point))
    slopes = jax.jit(jax.grad(lambda x: core.forward(free, kept, x).sum()))(rng.normal(size=(200, 3)))
    assert (slopes * directions[None]).min() >= 0
    assert slopes.any(0).all()


@pytest.mark.parametrize("response", ["y", "y > 0", "ordered(grade)", "Surv(time, seen)"])
def test_a_plain_network_keeps_each_direction(table, response, tmp_path):
    formula = f"{response} ~ debt + income + other + health + day"
    model = jaxnn.fit(formula, table, monotone=MONOTONE, hidden=4, decay=1e-3, restarts=2, folds=None)
    assert_monotone(model, table)
    assert_every_form_agrees(model, table[3:30], tmp_path)
    assert "rises with debt, day; falls with income, health" in model.summary()


@pytest.mark.slow
def test_so_does_the_automatic_model(table, tmp_path):
    model = jaxnn.fit("y ~ debt + income + other + health + day", table, monotone=MONOTONE)
    assert_monotone(model, table)
    assert_every_form_agrees(model, table[3:30], tmp_path)


def test_a_linear_model_is_least_squares_with_bounds(table):
    table = table[3:]
    model = jaxnn.fit("y ~ debt + income + other", table, monotone={"debt": 1, "income": 1}, hidden=[], decay=0)
    x = table[["debt", "income", "other"]].assign(one=1.0)
    expected = lsq_linear(x, table.y, ([0, 0, -np.inf, -np.inf], np.inf)).x
    assert_allclose(model.predict(table), x @ expected, atol=2e-3)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("y ~ debt", {"monotone": {"dept": 1}}, "'debt'"),
        ("y ~ debt", {"monotone": {"debt": 2}}, "1 or -1"),
        ("y ~ debt", {"monotone": ["debt"]}, "1 or -1"),
        ("y ~ debt", {"monotone": {"debt": 1}, "hidden": 3, "activation": "silu"}, "never to fall.*silu"),
        ("y ~ debt * other", {"monotone": {"debt": 1}}, "multiplies it"),
        ("y ~ factor(grade)", {"monotone": {"grade": 1}}, "no order"),
        ("factor(grade) ~ debt", {"monotone": {"debt": 1}}, "4 classes"),
        ("y + time ~ debt", {"monotone": {"debt": 1}}, "2 responses"),
    ],
)
def test_what_cannot_be_promised_is_refused(table, formula, settings, message):
    with pytest.raises(jaxnn.JaxnnError, match=message):
        jaxnn.fit(formula, table, **settings)
