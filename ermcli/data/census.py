"""How many cells of each kind every column holds, and so what type the column is."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ermcli.arrays import Array
from ermcli.data.cells import Kind
from ermcli.data.chunk import Chunk, Text

STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Census:
    rows: int
    others: dict[int, Array]  # by Kind, leaving out numbers; a column of nothing but numbers is absent
    spelled: Counter[int]  # rows in which a column is held as text

    def __add__(self, other: "Census") -> "Census":
        others = dict(self.others)
        for position, counts in other.others.items():
            others[position] = others.get(position, 0) + counts
        return Census(self.rows + other.rows, others, self.spelled + other.spelled)

    def misread(self) -> frozenset[int]:
        """Columns of text in which a cell may have been read as a number or a gap."""
        doubtful = (p for p, rows in self.spelled.items() if rows < self.rows or self.counts(p)[Kind.EMPTY])
        return frozenset(position for position in doubtful if self.type_of(position) >= Kind.DATE)

    def counts(self, position: int) -> Array:
        counts = self.others.get(position, np.zeros(len(Kind), dtype=int)).copy()
        counts[Kind.NUMBER] = self.rows - counts.sum()
        return counts

    def is_clean_number(self, position: int) -> bool:
        return not self.counts(position)[Kind.DRESSED :].any()

    def type_of(self, position: int) -> Kind:
        """EMPTY, NUMBER, DATE or WORD. A few stray cells do not stop a column from being numbers."""
        counts = self.counts(position)
        filled = counts[Kind.NUMBER :].sum()
        strays = counts[Kind.DATE :].sum()
        if not filled:
            return Kind.EMPTY
        if strays < filled and strays <= max(1, STRAY_SHARE * filled):
            return Kind.NUMBER
        return Kind.DATE if counts[Kind.DATE] >= (1 - STRAY_SHARE) * filled else Kind.WORD


def take_census(chunk: Chunk) -> Census:
    others = {}
    columns = dict(chunk.singles)
    for slot in np.flatnonzero(~np.isfinite(chunk.sums)):
        columns[int(chunk.number_columns[slot])] = chunk.numbers[:, slot]
    for position, column in columns.items():
        counts = np.zeros(len(Kind), dtype=int)
        if isinstance(column, Text):
            np.add.at(counts, column.kinds, np.bincount(column.codes, minlength=len(column.kinds)))
            counts[Kind.NUMBER] = 0
        else:
            counts[Kind.EMPTY] = np.count_nonzero(np.isnan(column))
        if counts.any():
            others[position] = counts
    spelled = {position: len(chunk) for position, column in columns.items() if isinstance(column, Text)}
    return Census(len(chunk), others, Counter(spelled))
