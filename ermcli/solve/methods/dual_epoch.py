"""The compiled inner loop of dual coordinate descent."""

from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.runtime.compiled import compiled, compiled_part, prefetch

AHEAD, PER_CACHE_LINE = 4, 8  # rows; and numbers
RELAXATION = 1.4  # going past each minimum saves about a sixth of the epochs
PLACE, LOW, HIGH, SHARE, SQUARE, MULTIPLIER = range(6)


class DualRows(NamedTuple):
    """The dense columns, and the others in CSR form with unsigned indices."""

    dense: Array
    starts: Array
    columns: Array
    cells: Array


@compiled
def epoch(
    rows: DualRows,
    terms: Array,
    active: Array,
    weights: Array,
    stiffness: float,
    shrink_beyond: float,
    seed: int,
) -> tuple[int, float, float]:
    """Update the `active` kinks in a random order, and the weights with them. The last is the intercept's.

    `terms` has a row for each kink, with the columns named above. A kink that is pushed against its bound by
    more than `shrink_beyond` leaves `active`. Gives how many remain, their gap before the updates, and the
    largest violation.
    """
    dense, starts, columns, cells = rows
    count, width = dense.shape
    of_sparse, kept, gap, worst = weights[width:], 0, 0.0, 0.0
    _shuffle(active, seed)
    for turn in range(len(active)):
        # In a random order, each row would otherwise wait for memory.
        later = active[min(turn + 2 * AHEAD, len(active) - 1)]
        prefetch(terms, later * terms.shape[1])
        prefetch(starts, later % count)
        soon = active[min(turn + AHEAD, len(active) - 1)] % count
        for place in range(starts[soon], starts[soon + 1], PER_CACHE_LINE):
            prefetch(cells, place)
            prefetch(columns, place)

        kink = active[turn]
        row, old = kink % count, terms[kink, MULTIPLIER]
        residual = weights[-1] - terms[kink, PLACE]
        for column in range(width):
            residual += dense[row, column] * weights[column]
        for at in range(starts[row], starts[row + 1]):
            residual += cells[at] * of_sparse[columns[at]]
        room = terms[kink, HIGH if residual > 0 else LOW] - old
        active[kept] = kink
        kept += room != 0 or abs(residual) <= shrink_beyond
        if room == 0:
            continue
        gap += terms[kink, SHARE] * room * residual
        worst = max(worst, abs(residual))
        curvature = terms[kink, SHARE] * (terms[kink, SQUARE] + stiffness)
        new = min(max(old + RELAXATION * residual / curvature, terms[kink, LOW]), terms[kink, HIGH])
        terms[kink, MULTIPLIER], change = new, terms[kink, SHARE] * (new - old)
        for column in range(width):
            weights[column] -= change * dense[row, column]
        for at in range(starts[row], starts[row + 1]):
            of_sparse[columns[at]] -= change * cells[at]
        weights[-1] -= change * stiffness
    return kept, gap, worst


@compiled_part
def _shuffle(values: Array, seed: int) -> None:
    """Fisher and Yates's, from Knuth's 64-bit linear congruential generator: quicker than NumPy's."""
    state, half = np.uint64(seed), np.uint64(32)
    for last in range(len(values) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> half) * np.uint64(last + 1)) >> half
        values[last], values[other] = values[other], values[last]
