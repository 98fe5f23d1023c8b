"""The distinct values of a text column or a target: counting them, merging spellings, looking them up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ermcli.arrays import Array
from ermcli.data.cells import NUMERIC, Kind, Notation, fold
from ermcli.data.chunk import Text

UNSEEN = -1


@dataclass
class Levels:
    """The row weight behind each spelling, or None once there are too many to be worth keeping."""

    masses: dict[str, float] | None
    most: int

    @staticmethod
    def count(text: Text, weight: Array | None, most: int, values: Sequence[str] | None = None) -> "Levels":
        totals = np.bincount(text.codes, weight, minlength=len(text.values))
        used = np.flatnonzero(totals)
        values = values or text.values
        masses: dict[str, float] = {}
        for code, mass in zip(used.tolist(), totals[used].tolist(), strict=True):
            masses[values[code]] = masses.get(values[code], 0.0) + mass
        return Levels(masses if len(masses) <= most else None, most)

    def absorb(self, other: "Levels") -> None:
        if self.masses is not None and other.masses is not None:
            for value, mass in other.masses.items():
                self.masses[value] = self.masses.get(value, 0.0) + mass
        if self.masses is None or other.masses is None or len(self.masses) > self.most:
            self.masses = None

    def are_mostly_numbers(self) -> bool:
        kinds = [Notation().kind(value) for value in self.masses or ()]
        return sum(kind in NUMERIC for kind in kinds) > sum(kind >= Kind.DATE for kind in kinds)

    def merged(self, exact: bool) -> tuple[dict[str, float], list[list[str]]]:
        """Each level's mass under its commonest spelling, in sort order; and the spellings that merged."""
        masses = self.masses or {}
        numbers = {value: _number(value) for value in masses if value}
        numeric = all(number == number for number in numbers.values())
        groups: dict[object, list[str]] = {}
        for value in sorted(masses, key=lambda value: (-masses[value], value)):
            key = value if exact or not value else _number_key(value) if numeric else fold(value)
            groups.setdefault(key, []).append(value)
        levels = {group[0]: sum(masses[value] for value in group) for group in groups.values()}
        ranks = {level: numbers.get(level, 0.0) if numeric else level.casefold() for level in levels}
        ordered = sorted(levels, key=lambda level: (not level, ranks[level], level))
        return {level: levels[level] for level in ordered}, [g for g in groups.values() if len(g) > 1]


class Lookup:
    """Finds cells among known levels: by spelling, else folded, else as the same number."""

    def __init__(self, levels: Sequence[str], exact: bool) -> None:
        self.exact = exact
        self.spelled = {level: index for index, level in enumerate(levels)}
        self.folded = {} if exact else {fold(level): index for index, level in enumerate(levels)}
        self.numbered = {_number_key(level): index for index, level in enumerate(levels)}
        # Among words, 1.1 and 1.10 may well be different things.
        self.by_number = all(_number(level) == _number(level) for level in levels if level)

    def find(self, cell: str) -> int:
        index = self.spelled.get(cell)
        if index is None and not self.exact:
            index = self.folded.get(fold(cell))
        if index is None and self.by_number and not self.exact:
            index = self.numbered.get(_number_key(cell))
        return UNSEEN if index is None else index

    def positions(self, text: Text) -> Array:
        """The level of each of the column's values, or UNSEEN."""
        return np.array([self.find(value) for value in text.values], dtype=np.int32)


def _number(cell: str) -> float:
    return Notation().read(cell)[1]


def _number_key(cell: str) -> float | str:
    """The same for 1, +1 and 1.0. Long codes stay text, since float64 would merge them."""
    number = _number(cell)
    return number if abs(number) < 2**53 else cell
