"""Multipliers for a degenerate optimum of a piecewise linear loss with no penalty.

A row off its kinks has one slope. Those on a kink must cancel the rest:

    minimise ‖Σ uᵢaᵢzᵢ‖     over lowᵢ ≤ aᵢ ≤ highᵢ

Where many must sit on a bound, Newton's corrections only creep towards it. Bounded-variable least squares
(Stark and Parker 1995) puts them there exactly.
"""

from dataclasses import replace

import numpy as np

from ermcli.data.block import Block
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

MOST_CELLS, MOST_ON_KINKS = 3_000_000, 1000
REFINEMENTS = 3


def with_vertex_multipliers(problem: ScaledProblem, iterate: Iterate, slack: float) -> Iterate | None:
    """A row counts as on a kink if that costs it at most `slack`. None if this does not apply."""
    risk, loss, shape = problem.risk, problem.risk.loss, problem.risk.shape
    is_small = shape.cells <= MOST_CELLS and shape.rows <= shape.gatherable and problem.size <= MOST_ON_KINKS
    if not (loss.piecewise_linear and problem.nonsmooth.free.all() and is_small and np.isfinite(slack)):
        return None
    from scipy.optimize import lsq_linear

    rows, reach = Block.of_all(risk.rows), slack / loss.slope_range
    scores = risk.rows.joined(iterate.point.scores)
    low, high = (loss.derivatives(scores + way * reach, rows.target)[0] for way in (-1, 1))
    if not 0 < len(free := np.flatnonzero(low < high)) <= MOST_ON_KINKS:
        return None
    columns, weight = np.arange(risk.scaling.width), rows.weighted(np.ones(len(rows)))[free] / risk.mass
    matrix = risk.scaling.design(rows.features.rows(free), columns)[:, problem.live].T * weight
    values = low.copy()
    for _ in range(REFINEMENTS):
        sums = risk.dual_sums(PerRow().overridden(rows.ids, values.copy()), careful=True)
        if not (size := np.abs(gradient := sums.gradient[problem.live]).max() / weight.max()):
            break
        room = (low - values)[free] / size, (high - values)[free] / size
        found = lsq_linear(matrix / weight.max(), -gradient / weight.max() / size, room, "bvls", tol=1e-14)
        moved = np.clip(values[free] + size * found.x, low[free], high[free])
        values[free] = np.select(
            [found.active_mask < 0, found.active_mask > 0], [low[free], high[free]], moved
        )
    return replace(iterate, multipliers=PerRow().overridden(rows.ids, values))
