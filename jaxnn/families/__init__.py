"""Families, the kinds of response: each joins a loss, an inverse link and scores, as the family of a GLM does.

`base.Family` is the interface, and `FAMILIES` finds each by the name under which it is saved.
"""

from collections.abc import Callable
from typing import TypeAlias

from jaxnn._utils.arrays import Array
from jaxnn.errors import SettingError
from jaxnn.families import classification, custom, glm, regression, survival
from jaxnn.families.base import Family

LossLike: TypeAlias = str | float | Callable[..., Array] | Family

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        classification.CrossEntropy,
        classification.BinaryCrossEntropy,
        classification.CrossEntropyOfOutputs,
        regression.Squared,
        regression.Absolute,
        regression.Quantile,
        regression.Huber,
        glm.Poisson,
        glm.NegativeBinomial,
        glm.Gamma,
        glm.Tweedie,
        glm.Binomial,
        classification.Ordinal,
        survival.Survival,
        custom.Custom,
    )
}

LOSS_OF_EXPOSED_COUNTS = glm.Poisson.name


def loss_names() -> list[str]:
    """The names that users may give as `loss`."""
    return [name for name, family in FAMILIES.items() if family.is_offered]


def get_family(loss: LossLike, width: int) -> Family:
    """The family of a name, a quantile's level or a JAX function, for a response of `width` columns."""
    if isinstance(loss, Family):
        return loss
    if callable(loss):
        return custom.Custom(width, loss)
    if isinstance(loss, float) and 0 < loss < 1:
        return regression.Quantile(width, loss)
    if loss == classification.BinaryCrossEntropy.name or (loss == classification.CrossEntropy.name and width == 1):
        return classification.BinaryCrossEntropy(width)
    if not isinstance(loss, str) or loss not in loss_names():
        raise SettingError(
            f"Unknown loss {loss!r}. Use {', '.join(loss_names())}, a quantile between 0 and 1 such as 0.9, "
            "or a JAX function of (output, target)."
        )
    return FAMILIES[loss](width)


def default_loss(has_classes: bool, form: str | None = None) -> str:
    """The loss that a formula's `form` implies; without one, cross-entropy for classes and squared error otherwise."""
    if form is not None:
        return next(name for name, family in FAMILIES.items() if family.form == form)
    return classification.CrossEntropy.name if has_classes else regression.Squared.name


def for_classes(family: Family) -> Family:
    """The family, made to predict probabilities if it does not already."""
    return family if family.classifies else classification.OnProbabilities(family.width, family)


def is_higher_better(score: str) -> bool:
    """Whether a score is maximised. Its name may end in a response's, as `r2_price` does."""
    rising = {one.name for family in FAMILIES.values() for one in family.scores if one.is_higher_better}
    return any(score == name or score.startswith(f"{name}_") for name in rising)
