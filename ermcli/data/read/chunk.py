"""A run of rows as they were read: numbers with gaps, and text as codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ermcli.arrays import Array
from ermcli.data.limits import MOST_ADDED_CELLS
from ermcli.data.read.cells import Kind, Notation, spell
from ermcli.data.read.typed import read_cell
from ermcli.data.summary import ColumnSummary

NO_COLUMNS = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Text:
    """A column whose cells are positions in a list of values."""

    codes: Array
    values: list[str]  # trimmed, and empty for a gap; a value may repeat or be unused
    kinds: Array  # per value
    numbers: Array  # per value: NaN unless it is a number
    # What was worked out from the values, such as their dates. Every fold can use it again.
    memo: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)

    def __getitem__(self, rows: Array | slice) -> "Text":
        return replace(self, codes=self.codes[rows])

    def compacted(self) -> "Text":
        """Without the values that no row has."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return Text(codes, [self.values[at] for at in used.tolist()], self.kinds[used], self.numbers[used])

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + sum(map(len, self.values)) + 70 * len(self.values)

    @staticmethod
    def of(codes: Array, cells: Sequence[Any], notation: Notation) -> "Text":
        """From codes into `cells`, which are text or typed, where −1 is a gap."""
        types = set(map(type, cells))
        if types == {int} and max(max(cells), -min(cells)) < 2**64:  # these two are as the last, but quicker
            whole = np.array([*cells, np.nan], dtype=float)
            own = np.where(np.isnan(whole), Kind.EMPTY, Kind.NUMBER).astype(np.int8)
            return Text._with_gaps(codes, [*map(str, cells), ""], own, whole, notation)
        if types == {str}:
            values: Sequence[str] = [*map(str.strip, cells), ""]
            kinds, numbers = zip(*map(notation.read, values), strict=True)
        else:
            values, kinds, numbers = zip(*(read_cell(cell, notation) for cell in (*cells, "")), strict=True)
        return Text._with_gaps(
            codes, list(values), np.array(kinds, dtype=np.int8), np.array(numbers), notation
        )

    @staticmethod
    def of_dates(codes: Array, dates: Sequence[str], notation: Notation) -> "Text":
        kinds = np.array([*[Kind.DATE] * len(dates), Kind.EMPTY], dtype=np.int8)
        return Text._with_gaps(codes, [*dates, ""], kinds, np.full(len(kinds), np.nan), notation)

    @staticmethod
    def _with_gaps(
        codes: Array, values: list[str], kinds: Array, numbers: Array, notation: Notation
    ) -> "Text":
        """The last value is empty. What --na lists becomes empty too."""
        if notation.gaps:
            is_gap = np.isin(numbers, notation.gap_numbers) | [value in notation.gaps for value in values]
            kinds[is_gap], numbers[is_gap] = Kind.EMPTY, np.nan
            values = ["" if gap else value for value, gap in zip(values, is_gap.tolist(), strict=True)]
        return Text(np.where(codes < 0, len(values) - 1, codes.astype(np.int32)), values, kinds, numbers)

    @staticmethod
    def of_numbers(numbers: Array) -> "Text":
        low, high = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
        is_high = numbers == high
        if low < high and (is_high | (numbers == low)).all():  # two classes, found without hashing
            codes, distinct = is_high.astype(np.intp), np.array([low, high])
        else:
            codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
        kinds = np.where(np.isnan(distinct), Kind.EMPTY, Kind.NUMBER)
        return Text(codes, [spell(number) for number in distinct.tolist()], kinds, distinct)


@dataclass(frozen=True)
class Chunk:
    """Columns are known by their position in the table. Each is in one of three places.

    Chunks of one table may keep a column in different places, so read it through the methods.
    """

    origin: str  # such as "a.csv, line"
    lines: Array | range  # each row's number in its origin
    numbers: Array  # rows × columns of float64; NaN is a gap
    number_columns: Array
    summary: ColumnSummary  # of `numbers`
    singles: dict[int, Array | Text]  # text, and numbers that are not features
    sparse: Any = None  # a CSR array of finite numbers
    sparse_columns: Array = field(default_factory=lambda: NO_COLUMNS)
    verbatim: Sequence[Array] = ()  # cells that are only copied to the output
    key: tuple[int, ...] = (0, 0)  # unique in a table: the source's number, the piece's start, and any cut
    first_id: int = 0
    share: Array | None = None  # multiplies row weights; a row with 0 is outside the table's subset

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def ids(self) -> Array:
        return np.arange(self.first_id, self.first_id + len(self))

    @property
    def nbytes(self) -> int:
        stored = 0 if self.sparse is None else 12 * self.sparse.nnz
        return self.numbers.nbytes + stored + sum(column.nbytes for column in self.singles.values())

    def cut_for(self, added_entries: int) -> Iterator["Chunk"]:
        """In runs that stay small when terms add this many numbers to every row."""
        step = max(MOST_ADDED_CELLS // max(added_entries, 1), 1)
        if len(self) <= step:
            yield self
            return
        for start in range(0, len(self), step):
            run = slice(start, start + step)
            yield replace(
                self,
                lines=self.lines[run],
                numbers=self.numbers[run],
                summary=ColumnSummary.of(self.numbers[run]),
                singles={
                    at: x[run].compacted() if isinstance(x, Text) else x[run]
                    for at, x in self.singles.items()
                },
                sparse=None if self.sparse is None else self.sparse[run],
                verbatim=[cells[run] for cells in self.verbatim],
                key=(*self.key, start),
            )

    def where(self, row: int) -> str:
        return f"{self.origin} {self.lines[row]}"

    def column(self, position: int) -> Array | Text:
        if position in self.singles:
            return self.singles[position]
        return self.matrix(np.array([position]))[0][:, 0]

    def text(self, position: int) -> Text:
        column = self.column(position)
        return column if isinstance(column, Text) else Text.of_numbers(column)

    def matrix(self, positions: Array) -> tuple[Array, ColumnSummary]:
        """These columns as numbers, NaN for anything else, and their summary. A view where possible."""
        if len(positions) == 1 and isinstance(single := self.singles.get(positions[0]), np.ndarray):
            return single[:, None], ColumnSummary.of(single[:, None])
        found, slots = locate(positions, self.number_columns)
        if found.all():
            run = as_run(slots)
            return self.numbers[:, run], self.summary[run]
        matrix = np.empty((len(self), len(positions)), order="F")
        matrix[:, found] = self.numbers[:, slots[found]]
        stored, slots = locate(positions, self.sparse_columns)
        if stored.any():
            matrix[:, stored] = self.sparse[:, slots[stored]].toarray()
        for index in np.flatnonzero(~found & ~stored):
            column = self.singles[positions[index]]
            matrix[:, index] = column.numbers[column.codes] if isinstance(column, Text) else column
        return matrix, ColumnSummary.of(matrix)


def locate(wanted: Array, held: Array) -> tuple[Array, Array]:
    """Whether each wanted position is among the increasing positions held, and where."""
    if len(wanted) == len(held) and np.array_equal(wanted, held):
        return np.ones(len(held), dtype=bool), np.arange(len(held))
    slots = np.searchsorted(held, wanted)
    return np.append(held, -1)[slots] == wanted, slots


def as_run(indices: Array) -> Array | slice:
    """A slice if the indices are consecutive, so that indexing gives a view."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices
