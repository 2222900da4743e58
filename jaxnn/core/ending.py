"""How training ended."""

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

Figures = TypeVar("Figures")


class Status(IntEnum):
    """How a network's training ended.

    Attributes:
        RUNNING: It has not.
        CONVERGED: It met its solver's stopping rule.
        OUT_OF_STEPS: It took `max_steps`.
        DIVERGED: Its objective is not finite, or ended far above its first value.
        STOPPED_EARLY: By the `validation` rows of `fit`.
        STALLED: Far above the other starts of its network, so that `fit` leaves it out of their average.

    Examples:
        >>> core.Status(2).name
        'OUT_OF_STEPS'
    """

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    STOPPED_EARLY = 4
    STALLED = 5

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class Ending(NamedTuple, Generic[Figures]):
    """Where lanes stand, or where they ended. All arrays have one shape, with an entry for each lane."""

    objective: Figures  # with mini-batches and while running, a mean over the latest steps
    steps: Figures
    status: Figures
    largest_gradient: Figures  # in absolute value

    def take(self, lanes: object) -> "Ending[Figures]":
        return Ending(*(figures[lanes] for figures in self))  # type: ignore[index]
