"""How training ended."""

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

Figures = TypeVar("Figures")


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    STOPPED_EARLY = 4  # by its validation rows
    STALLED = 5  # far above the other starts of its network, and so left out of their average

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
