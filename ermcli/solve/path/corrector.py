"""Newton's method at one λ, on a narrow copy and from a point near the optimum.

The multipliers that it returns are the slopes that the last step's model foresees, a + D·XΔ. They are
stationary whatever the model's error, so the duality gap is of the second order in that error, and one step
often suffices.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.methods.line_search import step_length
from ermcli.solve.methods.sign_search import Minimum
from ermcli.solve.path.narrow import Narrow

MAX_STEPS = 40
FORESEEN, STATIONARY = 0.1, 0.1  # of the tolerance: the model's error, and that of each weight's slope
SUM_NOISE = 8 * EPSILON
LEAST_DAMPING, FIRST_DAMPING, SHORT_STEP = 1e-13, 1e-3, 0.3
FULL_STEP_SLOPE = 0.5  # of the gain: with a lower slope at its end, a step needs no line search


class Stepper(Protocol):
    """The steps for one family of penalties."""

    narrow: Narrow

    def __call__(
        self, lam: float, weights: Array, gradient: Array, hessians: RowHessians, damping: Array, slack: Array
    ) -> Minimum | None:
        """Of the quadratic model plus the penalty. The slope is NaN for a zero that took no part."""

    def nearest_slope(self, lam: float, descent: Array) -> Array:
        """The penalty's subgradient at zero that is nearest to the negative gradient."""


class Solved(NamedTuple):
    weights: Array
    slope: Array
    multipliers: Array


def corrected(step: Stepper, lam: float, weights: Array, tol: float) -> Solved | None:
    """None if it does not converge."""
    narrow, loss, target = step.narrow, step.narrow.problem.risk.loss, step.narrow.block.target
    penalty, scores = narrow.nonsmooth.penalty, narrow.scores(weights)
    slopes, hessians = loss.derivatives(scores, target)
    # Where rows have no curvature a whole column may have none, and an undamped step on it has no end.
    damping = 0.0 if hessians.factor.all() else FIRST_DAMPING
    objective = float(narrow.shares @ loss.value(scores, target)) + lam * penalty.value(weights)
    sizes = float(narrow.weighted(hessians.diagonal).sum()) * narrow.mean_squares
    noise = SUM_NOISE * np.sqrt(np.vdot(narrow.weighted(slopes), slopes) * narrow.mean_squares)
    slack = noise + STATIONARY * tol * lam * penalty.unit
    for _ in range(MAX_STEPS):
        gradient = narrow.gradient(slopes)
        found = step(lam, weights, gradient, hessians, (LEAST_DAMPING + damping) * sizes, slack / 2)
        if found is None:
            return None
        moves, end, length = narrow.moves(found.move), weights + found.move, 1.0
        foreseen, weighted_moves = slopes + hessians.times(moves), narrow.weighted(moves)
        slopes, hessians = loss.derivatives(scores + moves, target)
        if np.vdot(np.abs(slopes - foreseen), np.abs(weighted_moves)) <= FORESEEN * tol * objective:
            multipliers = loss.clip(foreseen, target)
            descent = -narrow.gradient(multipliers)
            slope = np.where(np.isnan(found.slope), step.nearest_slope(lam, descent), found.slope)
            if (np.abs(descent - slope) <= slack + STATIONARY * tol * np.abs(slope))[narrow.live].all():
                return Solved(end, slope, multipliers)
        chord = lam * (penalty.value(end) - penalty.value(weights))  # it bounds the penalty along the step
        gain, at_end = -float(gradient @ found.move) - chord, float(np.vdot(slopes, weighted_moves)) + chord
        if gain > tol * objective and not at_end <= FULL_STEP_SLOPE * min(gain, objective):
            length = step_length(
                _slope_along(narrow, scores, moves, chord), -gain, at_end, min(gain, objective)
            )
            slopes, hessians = loss.derivatives(scores + length * moves, target)
        if length < SHORT_STEP:
            damping = max(10 * damping, FIRST_DAMPING)
        elif length == 1:
            damping = damping / 100 if damping >= FIRST_DAMPING else 0.0
        weights, scores = weights + length * found.move, scores + length * moves
    return None


def _slope_along(narrow: Narrow, scores: Array, moves: Array, chord: float) -> Callable[[float], float]:
    loss, target, weighted = narrow.problem.risk.loss, narrow.block.target, narrow.weighted(moves)
    return lambda length: (
        float(np.vdot(loss.derivatives(scores + length * moves, target)[0], weighted)) + chord
    )
