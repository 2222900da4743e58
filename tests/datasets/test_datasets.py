import numpy as np

from jaxnn import datasets


def test_iris_has_the_means_that_r_prints():
    iris = datasets.BUNDLED["iris"]()
    assert iris.Species.value_counts().to_dict() == {"setosa": 50, "versicolor": 50, "virginica": 50}
    np.testing.assert_allclose(iris.iloc[:, :4].mean(), [5.843333, 3.057333, 3.758, 1.199333], rtol=1e-6)


def test_spirals_follow_their_formula():
    clean, noisy = datasets.spirals(noise=0), datasets.spirals()
    angle = np.linspace(2 * np.pi / 5, 4 * np.pi / 5, 100)
    np.testing.assert_allclose(clean.x1[clean.arm == "1"], np.linspace(0, 1, 100) * np.sin(angle))
    turns = np.angle((noisy.x1 + 1j * noisy.x2) * (clean.x1 - 1j * clean.x2))[clean.x1 != 0]
    assert abs(turns.std() - 0.35) < 0.03
    assert noisy.equals(datasets.spirals())
    assert not noisy.equals(datasets.spirals(seed=1))


def test_two_spirals_mirror_each_other():
    first, second = (
        rows[["x1", "x2"]].to_numpy() for _, rows in datasets.two_spirals().groupby("spiral", observed=True)
    )
    np.testing.assert_array_equal(first, -second)
    np.testing.assert_allclose(first[[0, 8, 96]], [[0, 6.5], [6, 0], [0, 0.5]], atol=1e-12)
