"""Numbers such as −999 that mark a gap: a column's least or greatest value, recurring far from the rest.

A sample of the rows picks the candidates, and a pass over those columns alone confirms them.
"""

import re
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.read.cells import spell
from ermcli.data.read.chunk import Chunk
from ermcli.data.read.extract import Selection
from ermcli.data.read.table import Table
from ermcli.data.schema.statistics import ColumnStatistics
from ermcli.data.wording import listed, quoted

# How far from the rest a value must lie, in multiples of their range.
FAR_FOR_A_CODE, FAR_FOR_ANY_VALUE, FAR_FOR_ONE_CELL = 1.0, 10.0, 1000.0
# Beside fewer distinct values than this, a far one that is not written like a code is just another value.
FEWEST_OTHER_VALUES = 10
_CODE = re.compile(r"-9|-?9+[6-9](\.9+)?|-?(7{3,}|8{2,})|-1000+|-1{3,}")
_NEGATIVE_CODE = re.compile(r"-9{2,}(\.9+)?")
FIRST_ROWS = 10
SIBLING_CODES = 3  # surveys use 96 to 99 side by side, for different kinds of gap


def sentinel_notes(table: Table, selection: Selection, statistics: ColumnStatistics) -> list[str]:
    runs = [(selection.numeric, statistics.sample, statistics.lows, statistics.highs)]
    if not selection.target_is_text and selection.target is not None and len(statistics.target_sample):
        target = statistics.target_sample[:, None]
        runs.append((np.array([selection.target]), target, target.min(axis=0), target.max(axis=0)))
    candidates, column = [], {}
    for side in range(2):
        for positions, sample, *ends in runs:
            for slot in _may_be_far(sample, ends[side]):
                position, value, cells = int(positions[slot]), float(ends[side][slot]), sample[:, slot]
                if position < selection.first_derived and _is_far(value, *_beside(cells, value)[1:], cells):
                    candidates.append((position, value))
                    column[position] = cells
    if not candidates:
        return []
    found = np.array(list(table.parts.map(partial(_measured, candidates=candidates))))
    counts, lows, highs = found[..., 0].sum(axis=0), found[..., 1].min(axis=0), found[..., 2].max(axis=0)
    sentinels, lone = [], []
    for (position, value), count, low, high in zip(candidates, counts, lows, highs, strict=True):
        place = f"{spell(value)} in {quoted(table.names[position])}"
        if count > 1 and _is_far(value, low, high, column[position]):
            sentinels.append((spell(value), f"{place} ({count:,.0f} rows)"))
        elif count == 1 and max(low - value, value - high) > FAR_FOR_ONE_CELL * (high - low) > 0:
            lone.append((spell(value), place))
    return [
        f"{finding} far outside the rest of its column: {listed([text for _, text in found], 4)}. "
        f"If it marks a gap, say so with --na={found[0][0]}."
        for finding, found in (("A value recurs", sentinels), ("One cell lies", lone))
        if found
    ]


def _may_be_far(sample: Array, ends: Array) -> Array:
    """The columns that pass a quick test, as do all that `_is_far` would. A few rows rule out most."""
    slots = np.flatnonzero(_stands_apart(sample[:FIRST_ROWS], ends)[0])
    is_apart, has_range = _stands_apart(sample.take(slots, axis=1), ends[slots])
    return slots[is_apart & has_range]


def _stands_apart(sample: Array, ends: Array) -> tuple[Array, Array]:
    """Whether each end is far from the other cells, which more rows can only undo; and whether those vary."""
    with np.errstate(over="ignore", invalid="ignore"):
        others = sample - ends
        np.abs(others, out=others)
        # Whatever might be a sibling code is set aside, unless the end is too small to be a code.
        others[others <= np.where(np.abs(ends) > 90, SIBLING_CODES, 0)] = np.nan
        nearest = np.fmin.reduce(others, axis=0, initial=np.inf)
        farthest = np.fmax.reduce(others, axis=0, initial=0.0)
        is_far = nearest > FAR_FOR_A_CODE * (farthest - nearest)
        return is_far | ((ends <= -99) & (ends + nearest >= 0)), nearest < farthest


def _is_far(value: float, low: float, high: float, sample: Array) -> bool:
    """`low` and `high` are the ends of the rest."""
    if not low < high:
        return False
    distance, text = max(low - value, value - high), spell(value)
    if _CODE.fullmatch(text):
        return distance > FAR_FOR_A_CODE * (high - low) or bool(low >= 0 and _NEGATIVE_CODE.fullmatch(text))
    # Zero is far from many a measurement, and usually means none.
    is_far = value != 0 and distance > FAR_FOR_ANY_VALUE * (high - low)
    return is_far and len(np.unique(sample)) > FEWEST_OTHER_VALUES


def _beside(column: Array, value: float) -> tuple[int, float, float]:
    """How often the value occurs, and the least and greatest of the rest."""
    siblings = SIBLING_CODES if abs(value) > 90 and _CODE.fullmatch(spell(value)) else 0
    rest = column[np.abs(column - value) > siblings]
    return int(np.count_nonzero(column == value)), rest.min(initial=np.inf), rest.max(initial=-np.inf)


def _measured(chunk: Chunk, candidates: list[tuple[int, float]]) -> list[tuple[int, float, float]]:
    return [_beside(chunk.matrix(np.array([position]))[0][:, 0], value) for position, value in candidates]
