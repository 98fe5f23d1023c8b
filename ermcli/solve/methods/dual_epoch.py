"""The compiled inner loop of dual coordinate descent."""

from ermcli.arrays import Array
from ermcli.runtime.compiled import compiled


@compiled
def epoch(
    starts: Array,
    columns: Array,
    cells: Array,
    terms: Array,
    active: Array,
    multipliers: Array,
    weights: Array,
    shrink_beyond: float,
) -> tuple[int, float, float]:
    """Update each of the `active` kinks in turn, and the weights with it. The last weight is the intercept's.

    The matrix is in CSR form. `terms` has a row for each kink: its place, low slope, high slope, row
    weight, curvature, and the intercept's cell. A kink that is pushed against its bound by more than
    `shrink_beyond` leaves `active`. Gives how many remain, their gap before the updates, and the largest
    violation.
    """
    rows, kept, gap, worst = len(starts) - 1, 0, 0.0, 0.0
    for kink in active:
        row, term, old = kink % rows, terms[kink], multipliers[kink]
        residual = weights[-1] * term[5] - term[0]
        for at in range(starts[row], starts[row + 1]):
            residual += cells[at] * weights[columns[at]]
        room = (term[2] if residual > 0 else term[1]) - old
        if room != 0 or abs(residual) <= shrink_beyond:
            active[kept] = kink
            kept += 1
        if room == 0:
            continue
        gap += term[3] * room * residual
        worst = max(worst, abs(residual))
        multipliers[kink] = min(max(old + residual / term[4], term[1]), term[2])
        change = term[3] * (multipliers[kink] - old)
        for at in range(starts[row], starts[row + 1]):
            weights[columns[at]] -= change * cells[at]
        weights[-1] -= change * term[5]
    return kept, gap, worst
