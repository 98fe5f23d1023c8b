"""What a model file keeps about its training rows, so that it can be explained without them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class NumberSpread:
    """A histogram, or the share of each value if there are few. The shares leave out gaps and far tails."""

    variable: str
    edges: list[float]  # of the bins; or the values, if there are as many as shares
    shares: list[float]
    gaps: float  # the share of rows with no value

    @property
    def is_discrete(self) -> bool:
        return len(self.edges) == len(self.shares)

    def is_consistent(self) -> bool:
        is_rising = bool((np.diff(self.edges) > 0).all())
        return (
            is_rising and len(self.edges) - len(self.shares) in (0, 1) and min(self.shares, default=-1) >= 0
        )


@dataclass(frozen=True)
class LevelSpread:
    variable: str
    levels: list[str]  # the commonest
    shares: list[float]

    def is_consistent(self) -> bool:
        return len(self.levels) == len(self.shares) and min(self.shares, default=0) >= 0


@dataclass(frozen=True)
class TermMean:
    term: str
    scores: list[float]  # what it adds to each score, on average

    def is_consistent(self) -> bool:
        return bool(self.scores)


@dataclass(frozen=True)
class Profile:
    """Spreads, and the means of plain columns, are kept only for the most important terms."""

    rows: int  # that were measured
    terms: list[str]  # it may leave out plain columns, whose importance is |weight| × deviation
    importances: list[float]
    means: list[TermMean]
    numbers: list[NumberSpread]
    levels: list[LevelSpread]

    def is_consistent(self) -> bool:
        return len(self.terms) == len(self.importances) and min(self.importances, default=0) >= 0


class DeferredProfile:
    """A profile, or what makes it at first use. A pickle holds the profile, and so no sample of rows."""

    def __init__(self, source: Profile | Callable[[], Profile]) -> None:
        self._source = source

    def get(self) -> Profile:
        if not isinstance(source := self._source, Profile):
            source = self._source = source()
        return source

    def __reduce__(self) -> tuple[type, tuple[Profile]]:
        return DeferredProfile, (self.get(),)
