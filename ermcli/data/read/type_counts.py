"""How many cells of each kind every column holds, and so what type the column is."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress, islice
from operator import mul

import numpy as np

from ermcli.arrays import Array
from ermcli.data.read.cells import CODE_DIGITS, NUMERIC, TRUTH, Kind, is_padded
from ermcli.data.read.chunk import Chunk, Text

STRAY_SHARE = 0.05
# A column with more distinct numbers and fewer distinct words than these is numeric: the words mark gaps.
FEW_NUMBERS = 20
FEW_MARKS = 5


@dataclass(frozen=True)
class Spellings:
    """What the cells of a column look like, in the rows where it is held as text."""

    numbers: frozenset[str] = frozenset()  # distinct ones, until there are more than a few
    words: frozenset[str] = frozenset()  # likewise, with dates
    widths: frozenset[int] = frozenset()  # of numbers that are only digits; 0 for any other number
    has_padding: bool = False

    def __add__(self, other: "Spellings") -> "Spellings":
        return Spellings(
            frozenset(islice(self.numbers | other.numbers, FEW_NUMBERS + 1)),
            frozenset(islice(self.words | other.words, FEW_NUMBERS + 1)),
            self.widths | other.widths,
            self.has_padding or other.has_padding,
        )

    @staticmethod
    def of(text: Text, is_used: Array) -> "Spellings":
        is_number = np.isin(text.kinds, NUMERIC)
        numbers = list(compress(text.values, (is_used & is_number).tolist()))
        words = np.flatnonzero(is_used & (text.kinds >= Kind.DATE))[: FEW_NUMBERS + 1]
        widths = frozenset(map(mul, map(len, numbers), map(str.isdecimal, numbers)))
        return Spellings(
            frozenset(numbers[: FEW_NUMBERS + 1]),
            frozenset(text.values[code] for code in words.tolist()),
            widths,
            len(widths) == 1 and any(map(is_padded, numbers)),
        )

    @property
    def are_truths(self) -> bool:
        cells = self.words | self.numbers
        return bool(self.words) and all(cell.lower() in TRUTH for cell in cells)

    @property
    def are_codes(self) -> bool:
        return self.has_padding and len(self.widths) == 1 and min(self.widths) >= CODE_DIGITS


@dataclass(frozen=True)
class TypeCounts:
    rows: int
    others: dict[int, Array]  # by Kind, leaving out numbers; a column of nothing but numbers is absent
    spelled: Counter[int]  # rows in which a column is held as text
    spellings: dict[int, Spellings]

    def __add__(self, other: "TypeCounts") -> "TypeCounts":
        others, spellings = dict(self.others), dict(self.spellings)
        for position, counts in other.others.items():
            others[position] = others.get(position, 0) + counts
        for position, found in other.spellings.items():
            spellings[position] = spellings.get(position, Spellings()) + found
        return TypeCounts(self.rows + other.rows, others, self.spelled + other.spelled, spellings)

    def misread(self) -> frozenset[int]:
        """Columns of text in which a cell may have been read as a number or a gap."""
        doubtful = (p for p, rows in self.spelled.items() if rows < self.rows or self.counts(p)[Kind.EMPTY])
        return frozenset(
            position
            for position in doubtful
            if not self._is_mostly_numbers(position) or self.is_code(position) or self.is_boolean(position)
        )

    def counts(self, position: int) -> Array:
        counts = self.others.get(position, np.zeros(len(Kind), dtype=int)).copy()
        counts[Kind.NUMBER] = self.rows - counts.sum()
        return counts

    def is_clean_number(self, position: int) -> bool:
        return not self.counts(position)[Kind.DRESSED :].any()

    def is_boolean(self, position: int) -> bool:
        """True and false, perhaps with 1 and 0."""
        return position in self.spellings and self.spellings[position].are_truths

    def is_code(self, position: int) -> bool:
        """Whole numbers of one width, some with a leading zero, as postal codes are."""
        return position in self.spellings and self.spellings[position].are_codes

    def type_of(self, position: int) -> Kind:
        """EMPTY, NUMBER, DATE or WORD. Stray cells do not stop a column from being numbers."""
        counts = self.counts(position)
        filled = counts[Kind.NUMBER :].sum()
        if not filled:
            return Kind.EMPTY
        if self.is_boolean(position) or self.is_code(position):
            return Kind.WORD
        found = self.spellings.get(position, Spellings())
        is_marked = len(found.numbers) > FEW_NUMBERS and len(found.words) <= FEW_MARKS
        if is_marked or self._is_mostly_numbers(position):
            return Kind.NUMBER
        return Kind.DATE if counts[Kind.DATE] >= (1 - STRAY_SHARE) * filled else Kind.WORD

    def _is_mostly_numbers(self, position: int) -> bool:
        counts = self.counts(position)
        filled, strays = counts[Kind.NUMBER :].sum(), counts[Kind.DATE :].sum()
        return not strays or (strays < filled and strays <= max(1, STRAY_SHARE * filled))


def count_types(chunk: Chunk) -> TypeCounts:
    others, spellings = {}, {}
    columns = dict(chunk.singles)
    for slot in np.flatnonzero(~np.isfinite(chunk.summary.sums)):
        columns[int(chunk.number_columns[slot])] = chunk.numbers[:, slot]
    for position, column in columns.items():
        counts = np.zeros(len(Kind), dtype=int)
        if isinstance(column, Text):
            uses = np.bincount(column.codes, minlength=len(column.kinds))
            np.add.at(counts, column.kinds, uses)
            counts[Kind.NUMBER] = 0
            spellings[position] = Spellings.of(column, uses > 0)
        else:
            counts[Kind.EMPTY] = np.count_nonzero(np.isnan(column))
        if counts.any():
            others[position] = counts
    return TypeCounts(len(chunk), others, Counter(dict.fromkeys(spellings, len(chunk))), spellings)
