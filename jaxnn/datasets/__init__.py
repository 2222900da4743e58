"""Small example tables: Anderson's irises, and two kinds of spirals."""

from collections.abc import Callable
from importlib.resources import files

import numpy as np
import pandas as pd

from jaxnn._utils.validation import suggests_keywords
from jaxnn.errors import SettingError


def iris() -> pd.DataFrame:
    """Anderson's 150 irises, as R has them: four measurements in centimetres, and `Species`.

    Examples:
        >>> jaxnn.datasets.iris().shape
        (150, 5)
    """
    with files("jaxnn.datasets").joinpath("iris.csv").open("rb") as file:
        return pd.read_csv(file)


@suggests_keywords
def spirals(arms: int = 5, points: int = 100, noise: float = 0.35, seed: int = 0) -> pd.DataFrame:
    """Noisy spiral arms of `points` points each, with columns `x1`, `x2` and the class `arm`.

    Along arm i the radius r runs evenly over [0, 1], and the angle t over [2πi/arms, 2π(i+1)/arms] plus normal noise
    with standard deviation `noise`. The point is (r sin t, r cos t). `arm` is categorical, with categories "0", "1", …

    Args:
        arms: The number of arms.
        points: The number of points on each arm.
        noise: The standard deviation of the angle.
        seed: The seed of the noise.

    Examples:
        >>> jaxnn.datasets.spirals(arms=3, points=50).shape
        (150, 3)
    """
    if arms < 1 or points < 1 or noise < 0:
        raise SettingError("spirals needs arms and points of at least 1, and a noise of at least 0.")
    arm = np.repeat(np.arange(arms), points)
    radius = np.tile(np.linspace(0, 1, points), arms)
    angle = 2 * np.pi * (arm + radius) / arms + np.random.default_rng(seed).normal(0, noise, len(arm))
    labels = pd.Categorical.from_codes(arm, [str(i) for i in range(arms)])
    return pd.DataFrame({"x1": radius * np.sin(angle), "x2": radius * np.cos(angle), "arm": labels})


def two_spirals() -> pd.DataFrame:
    """The 194 points of Lang and Witbrock (1988), with columns `x1`, `x2` and the class `spiral`, "a" or "b".

    Point i of the first spiral has angle iπ/16 and radius 6.5(104 − i)/104. The second spiral is its mirror image.

    Examples:
        >>> jaxnn.datasets.two_spirals().shape
        (194, 3)
    """
    step = np.repeat(np.arange(97), 2)
    angle = step * np.pi / 16
    radius = np.tile([1, -1], 97) * 6.5 * (104 - step) / 104
    labels = pd.Categorical(["a", "b"] * 97)
    return pd.DataFrame({"x1": radius * np.sin(angle), "x2": radius * np.cos(angle), "spiral": labels})


BUNDLED: dict[str, Callable[[], pd.DataFrame]] = {"iris": iris, "spirals": spirals, "two_spirals": two_spirals}
