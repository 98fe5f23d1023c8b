"""One pass over the usable rows: the sums behind fills, levels and classes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ermcli.arrays import Array
from ermcli.data.cells import Kind, Notation, spell
from ermcli.data.chunk import Chunk, Text, column_sums
from ermcli.data.extract import Rows, Selection, extract
from ermcli.data.levels import Levels
from ermcli.data.limits import MAX_CLASSES

# Spellings are counted before they merge, so leave room for several of each level.
SPELLINGS_PER_LEVEL = 4


@dataclass
class Tally:
    rows: int
    mass: float
    dropped: Counter[str]
    sums: Array  # weighted, over the cells present: numeric columns, then sparse ones
    absent: Array  # the row weight of each column's gaps
    gaps: Array
    levels: list[Levels]
    blanks: Array  # empty cells in each categorical column
    classes: Levels

    @property
    def means(self) -> Array:
        present = self.gaps < self.rows
        return np.divide(self.sums, self.mass - self.absent, out=np.zeros(len(self.sums)), where=present)

    def absorb(self, other: "Tally") -> "Tally":
        """Adds in place: copying many levels for every part would take quadratic time."""
        for name in ("rows", "mass", "dropped", "sums", "absent", "gaps", "blanks"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for mine, theirs in zip([*self.levels, self.classes], [*other.levels, other.classes], strict=True):
            mine.absorb(theirs)
        return self


def take_tally(chunk: Chunk, selection: Selection, most_levels: list[int]) -> Tally:
    rows = extract(chunk, selection)
    weight = rows.weight
    sums, absent, gaps = _sums(rows)
    levels = [
        Levels.count(text, weight, SPELLINGS_PER_LEVEL * most)
        for text, most in zip(rows.texts, most_levels, strict=True)
    ]
    blanks = np.array(
        [np.count_nonzero((text.kinds == Kind.EMPTY)[text.codes]) for text in rows.texts], dtype=int
    )
    mass = float(rows.count if weight is None else weight.sum())
    return Tally(
        rows.count, mass, rows.dropped, sums, absent, gaps, levels, blanks, _classes(rows, chunk, selection)
    )


def _sums(rows: Rows) -> tuple[Array, Array, Array]:
    weight = np.broadcast_to(1.0, rows.count) if rows.weight is None else rows.weight
    sums = rows.sums.copy() if rows.weight is None else np.einsum("i,ij->j", weight, rows.numbers)
    if rows.sparse is not None:
        sums = np.concatenate([sums, rows.sparse.T @ weight])
    absent, gaps = np.zeros(len(sums)), np.zeros(len(sums), dtype=int)
    holed = np.flatnonzero(np.isnan(rows.sums))
    if len(holed):
        values = rows.numbers[:, holed]
        holes = np.isnan(values)
        sums[holed] = column_sums(np.where(holes, 0.0, values) * weight[:, None])
        absent[holed], gaps[holed] = column_sums(holes * weight[:, None]), holes.sum(axis=0)
    return sums, absent, gaps


def _classes(rows: Rows, chunk: Chunk, selection: Selection) -> Levels:
    most = SPELLINGS_PER_LEVEL * MAX_CLASSES
    if isinstance(rows.target, Text):
        return Levels.count(rows.target, rows.weight, most)
    if isinstance(text := chunk.singles.get(selection.target or 0), Text):
        # Numbers keep the file's spelling as labels, unless only its notation can read them.
        pairs = zip(text.values, text.numbers.tolist(), strict=True)
        plain = [cell if Notation().read(cell)[1] == number else spell(number) for cell, number in pairs]
        return Levels.count(text[rows.kept], rows.weight, most, plain)
    if len(np.unique(rows.target[: MAX_CLASSES + 100])) > MAX_CLASSES:
        return Levels(None, most)
    return Levels.count(Text.of_numbers(rows.target), rows.weight, most)
