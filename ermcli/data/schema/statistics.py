"""One pass over the usable rows: the sums behind fills, levels and classes, and the numbers' ranges."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.limits import MAX_CLASSES, MAX_WEIGHTS
from ermcli.data.read.cells import Kind, Notation, spell
from ermcli.data.read.chunk import Chunk, Text
from ermcli.data.read.counts import fractional_weights, read_counts
from ermcli.data.read.extract import (
    GAPS,
    NO_EXPOSURE,
    NO_TARGET,
    NO_TRIALS,
    NO_WEIGHT,
    Rows,
    Selection,
    extract,
)
from ermcli.data.read.levels import Levels
from ermcli.data.read.table import Table
from ermcli.data.wording import dropped_notes, quoted
from ermcli.errors import DataError

MANY_LEVELS = 1_000  # a text column with more is left out, unless it is asked for
# Spellings are counted before they merge, so leave room for several of each level.
SPELLINGS_PER_LEVEL = 4
SAMPLE_ROWS, FEWEST_SAMPLE_ROWS, SAMPLE_CELLS = 1_000, 30, 100_000


@dataclass
class ColumnStatistics:
    rows: int
    mass: float
    dropped: Counter[str]
    sums: Array  # weighted, over the cells present: numeric columns, then sparse ones
    absent: Array  # the row weight of each column's gaps
    gaps: Array
    levels: list[Levels]
    blanks: Array  # empty cells in each categorical column
    classes: Levels
    counted: int  # the sum of --counts; 0 without it
    fractional: int  # rows whose weight is not whole
    target_places: Array  # how many numeric targets are strictly between 0 and 1, and how many beyond those
    lows: Array  # of the numeric columns; inf for one that has only gaps
    highs: Array
    samples: list[tuple[Array, Array]]  # by part: numeric columns and a numeric target, in evenly spaced rows

    @property
    def sample(self) -> Array:
        pieces = [numbers for numbers, _ in self.samples]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    @property
    def target_sample(self) -> Array:
        return np.concatenate([target for _, target in self.samples])

    @property
    def target_spread(self) -> float:
        """The median distance from the median, among values that differ from it. No outlier moves it."""
        values = self.target_sample
        distances = np.abs(values - np.median(values)) if len(values) else values
        return float(np.quantile(distances[distances > 0], 0.5, method="lower")) if distances.any() else 0.0

    @property
    def means(self) -> Array:
        present = self.gaps < self.rows
        return np.divide(self.sums, self.mass - self.absent, out=np.zeros(len(self.sums)), where=present)

    def absorb(self, other: "ColumnStatistics") -> "ColumnStatistics":
        """Adds in place: copying many levels for every part would take quadratic time."""
        for name in ("rows", "mass", "dropped", "sums", "absent", "gaps", "blanks", "counted", "fractional"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.target_places = self.target_places + other.target_places
        self.lows, self.highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        self.samples += other.samples
        for mine, theirs in zip([*self.levels, self.classes], [*other.levels, other.classes], strict=True):
            mine.absorb(theirs)
        return self


def table_statistics(table: Table, selection: Selection, asked_for: frozenset[int]) -> ColumnStatistics:
    most = [MAX_WEIGHTS if position in asked_for else MANY_LEVELS for position in selection.categorical]
    statistics = table.parts.total(
        partial(gather_statistics, selection=selection, most_levels=most, size=table.size),
        ColumnStatistics.absorb,
    )
    if not statistics.rows:
        target = quoted(table.names[selection.target or 0])
        advice = {
            NO_TARGET: f" Is {target} the right --target?",
            NO_WEIGHT: " Some --sample-weight must be above 0.",
            NO_EXPOSURE: " Some --exposure must be above 0.",
            NO_TRIALS: " Some --trials must be above 0.",
            GAPS: " Use --missing mean, or --ignore the columns with most gaps.",
        }
        reasons = " ".join(dropped_notes(statistics.dropped)) + "".join(
            advice[cause] for cause in statistics.dropped
        )
        raise DataError(f"No row of {table.name} can be used. {reasons}".strip())
    for position, levels in zip(selection.categorical, statistics.levels, strict=True):
        if levels.masses is None and position in asked_for:
            raise DataError(f"Column {quoted(selection.names[position])} has over {MAX_WEIGHTS:,} levels.")
    return statistics


def gather_statistics(
    chunk: Chunk, selection: Selection, most_levels: list[int], size: int
) -> ColumnStatistics:
    """`size` is the number of rows in the whole table."""
    rows = extract(chunk, selection)
    weight = rows.weight
    sums, absent, gaps = _sums(rows)
    texts = rows.texts[: len(selection.categorical)]
    levels = [
        Levels.count(text, weight, SPELLINGS_PER_LEVEL * most)
        for text, most in zip(texts, most_levels, strict=True)
    ]
    blanks = np.array(
        [np.count_nonzero((text.kinds == Kind.EMPTY).take(text.codes)) for text in texts], dtype=int
    )
    mass = float(rows.count if weight is None else weight.sum())
    counts, numbers = read_counts(chunk, rows, selection), rows.numbers[:, : len(selection.numeric)]
    sampled = _sampled(chunk, rows, size // min(SAMPLE_ROWS, _affordable_rows(numbers)) | 1)
    return ColumnStatistics(
        rows.count,
        mass,
        rows.dropped,
        sums,
        absent,
        gaps,
        levels,
        blanks,
        _classes(rows, chunk, selection),
        0 if counts is None else int(counts.sum()),
        fractional_weights(rows),
        _places(np.empty(0) if selection.target_is_text else rows.target),
        rows.summary.lows[: len(selection.numeric)],
        rows.summary.highs[: len(selection.numeric)],
        [(numbers[sampled], np.empty(0) if selection.target_is_text else rows.target[sampled])],
    )


def _places(target: Array) -> Array:
    return np.array(list(map(np.count_nonzero, ((target > 0) & (target < 1), (target < 0) | (target > 1)))))


def _affordable_rows(numbers: Array) -> int:
    return max(SAMPLE_CELLS // max(numbers.shape[1], 1), FEWEST_SAMPLE_ROWS)


def _sampled(chunk: Chunk, rows: Rows, step: int) -> Array:
    """Positions among the usable rows. They go by row id, so that how the table is cut up does not matter."""
    if isinstance(rows.kept, slice):
        return np.arange(-chunk.first_id % step, len(chunk), step)
    return np.flatnonzero((rows.kept + chunk.first_id) % step == 0)


def _sums(rows: Rows) -> tuple[Array, Array, Array]:
    weight = np.broadcast_to(1.0, rows.count) if rows.weight is None else rows.weight
    sums = rows.summary.sums.copy() if rows.weight is None else np.einsum("i,ij->j", weight, rows.numbers)
    if rows.sparse is not None:
        sums = np.concatenate([sums, rows.sparse.T @ weight])
    absent, gaps = np.zeros(len(sums)), np.zeros(len(sums), dtype=int)
    holed = np.flatnonzero(np.isnan(rows.summary.sums))
    if len(holed):
        values = rows.numbers[:, holed]
        holes = np.isnan(values)
        sums[holed] = np.einsum("i,ij->j", weight, np.where(holes, 0.0, values))
        absent[holed], gaps[holed] = np.einsum("i,ij->j", weight, holes), holes.sum(axis=0)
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
    # Most claim costs are 0, so the first rows would hide how many different ones there are.
    if len(np.unique(rows.target[np.flatnonzero(rows.target != 0)[: MAX_CLASSES + 100]])) > MAX_CLASSES:
        return Levels(None, most)
    return Levels.count(Text.of_numbers(rows.target), rows.weight, most)
