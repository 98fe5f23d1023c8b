"""Finding columns by name, number or glob."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from unicodedata import normalize

import numpy as np

from ermcli.arrays import Array
from ermcli.data.options import Names
from ermcli.data.read.chunk import as_run
from ermcli.data.wording import named, quoted
from ermcli.errors import DataError, UsageError, suggestion

ABSENT = -1


def loose(name: str) -> str:
    name = normalize("NFC", name.strip().casefold())
    # Model files of format 1 hold a name with the single quotes that its file had.
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name


class Header:
    """A table's column names. A name matches exactly, else ignoring case and surrounding spaces."""

    def __init__(self, names: Sequence[str], file: str, index: frozenset[int] = frozenset()) -> None:
        self.names = list(names)
        self.index = index  # columns that label the rows
        self.file = file

    @cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(loose(name), []).append(position)
        return positions

    def find(self, name: str) -> int | None:
        for end in (len(self.names) - 1, 0):  # where a target usually is, which spares a wide table its index
            if self.names[end : end + 1] == [name]:
                return end
        if name in self._exact:
            return self._exact[name]
        matches = self._loose.get(loose(name), [])
        if len(matches) > 1:
            raise DataError(f"{quoted(name)} could be any of {named(self.at(matches))} in {self.file}.")
        return matches[0] if matches else None

    def find_all(self, names: list[str]) -> Array:
        """Their positions, or ABSENT."""
        # A wide table nearly always has the model's columns side by side, and this needs no lookups.
        for start in (0, 1):
            if self.names[start : start + len(names)] == names:
                return np.arange(start, start + len(names))
        return np.array([ABSENT if at is None else at for at in map(self.find, names)], dtype=np.intp)

    def at(self, positions: Sequence[int] | Array) -> list[str]:
        run = as_run(np.asarray(positions, dtype=int))
        return self.names[run] if isinstance(run, slice) else [self.names[at] for at in run.tolist()]

    def one(self, name: str | int, flag: str) -> int:
        """The column with this name, or else with this 1-based number."""
        name = str(name)
        if (position := self.find(name)) is not None:
            return position
        if name.strip().isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise UsageError(f"{flag}: {self.file} has no column {quoted(name)}. {suggestion(name, self.names)}")

    def many(self, names: Names, flag: str) -> list[int]:
        """The columns that these names, numbers or globs match, in the order given."""
        positions: list[int] = []
        for group in [names] if isinstance(names, str) else map(str, names):
            for name in [group] if self.find(group) is not None else filter(str.strip, group.split(",")):
                is_glob = self.find(name) is None and any(sign in name for sign in "*?[")
                positions += (is_glob and self._glob(name)) or [self.one(name, flag)]
        return list(dict.fromkeys(positions))

    def _glob(self, pattern: str) -> list[int]:
        exact = [index for index, name in enumerate(self.names) if fnmatchcase(name, pattern)]
        pattern = loose(pattern)
        return exact or [index for index, name in enumerate(self.names) if fnmatchcase(loose(name), pattern)]
