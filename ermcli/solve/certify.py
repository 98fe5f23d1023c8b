"""A bound on an iterate's excess objective, computed on all rows. `docs/method.md` has the argument.

For any row multipliers a and constraint multipliers ν, the excess is at most the duality gap

    G = mean of [loss(hᵢ) + loss*(aᵢ) − aᵢhᵢ]  +  [λr(w) + (λr)*(s) − sᵀw]  +  νᵀ(slack)
    s = −mean(aᵢxᵢ) − Aᵀν

Each bracket is a Fenchel–Young term, which is never negative, so G does not cancel as primal minus dual
would. See Rockafellar (1970), "Convex analysis", on Fenchel duality.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.data.block import Block
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.linalg.forms import AddedHessian
from ermcli.solve.methods.column_working_set import working_set
from ermcli.solve.methods.quadratic_model import quadratic_model, typical_curvature
from ermcli.solve.methods.step import newton_step
from ermcli.solve.scaled.curvature import hessian_form, inexact_hessian_form
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.risk import DualSums
from ermcli.solve.scaled.scaled_problem import ScaledProblem

CORRECTIONS, QUICK_SUMS = 7, 2  # after that many, the sums are made pairwise
SETTLED_CONSTRAINTS, FAINT = 4, 1e-6  # after that many, the constraints' multipliers are held
CORRECTION_ACCURACY, CORRECTION_SMOOTHING = 1e-7, 1e-4
NEAR_MISS, ROUGH_ACCURACY = 1e3, 1e-2  # times the tolerance; and the accuracy that then suffices
FAR_ROW_DOMINANCE = 1e7  # a far row's curvature in its column, beside all the other rows'
FEASIBLE = 1e-11
SUM_ROUNDING = 32 * EPSILON  # of the sizes of a sum's own terms
SOME_ROWS, LEAST_ROWS = 1 / 12, 2000
SCORE_ROUNDING = 4 * EPSILON
FLOOR = 1e9  # the objective counts as at least this many times its own rounding error
HOPELESS = 1e3  # times the tolerance, in the rows' gap


@dataclass(frozen=True)
class Verdict:
    iterate: Iterate
    risk: float
    penalty: float
    gap: float

    @property
    def objective(self) -> float:
        return self.risk + self.penalty


class Evidence(NamedTuple):
    """What the bound needs to know of a point and its multipliers, or of a stack of them."""

    theta: Array
    duals: Duals
    gradient: Array  # the mean of a·z
    risk: Array | float
    row_gap: Array | float
    strength: Array | float = 1.0  # the factor on the problem's penalty


def certify(problem: ScaledProblem, iterate: Iterate, tol: float) -> Verdict:
    """Correct the multipliers, never the weights, until the relative gap is within `tol`."""
    risk, nonsmooth, point, scaling = problem.risk, problem.nonsmooth, iterate.point, problem.risk.scaling
    penalty, best, floor, only_free = nonsmooth.penalty.value(point.theta), np.inf, None, False
    free = np.flatnonzero(problem.live & nonsmooth.free)
    if nonsmooth.smooth and len(free) and free[0] >= scaling.width * scaling.classes:
        # The intercept alone can be put right without the matrix, which saves a pass over it.
        of_rows = iterate.multipliers.of
        totals = risk.rows.total(lambda block: block.weighted(np.ones(len(block))) @ of_rows(block))
        gradient = np.append(np.zeros(scaling.width * scaling.classes), totals / risk.mass)
        iterate = _corrected(problem, iterate, gradient, 0.0, free, keep_duals=True)
    for attempt in range(CORRECTIONS + 1):
        sums = risk.dual_sums(iterate.multipliers, careful=attempt >= QUICK_SUMS)
        value, row_gap = risk.value_and_gap(point, iterate.multipliers)
        objective = value + penalty
        if not np.isfinite(objective) or nonsmooth.violation(point.theta) > FEASIBLE:
            return Verdict(iterate, value, penalty, np.inf)
        bound_given = partial(
            _bound, problem, Evidence(point.theta, iterate.duals, sums.gradient, value, row_gap)
        )
        typical = np.sqrt(sums.square)
        proven = bound_given(np.append(np.zeros(scaling.width), typical))
        if proven <= tol * objective < np.inf and floor is None:
            return Verdict(iterate, value, penalty, proven / max(objective, 1e-300))
        # The terms' true sizes cost a pass. Overstating them shows whether it could help, and proves nothing.
        hoped = bound_given(typical * np.append(scaling.stored_size + scaling.scale, 1.0))
        if floor is None and hoped > tol * objective and (attempt or hoped < np.inf):
            floor = rounding_floor(problem, point)
        size = max(objective, floor or 0.0, 1e-300)
        for sizes in (some_term_sizes, term_sizes):
            if hoped <= tol * size < proven:
                proven = bound_given(sizes(problem, sums))
        hoped = proven if hoped <= tol * size else hoped
        best = min(best, proven, objective)  # no loss or penalty is negative, so the objective is a bound too
        is_hopeless = not np.isfinite(typical) or (attempt and row_gap > HOPELESS * tol * size)
        if best <= tol * size or is_hopeless or attempt == CORRECTIONS or not problem.size:
            break
        if attempt == SETTLED_CONSTRAINTS and len(nonsmooth.bound):
            iterate = _without_faint_constraints(problem, iterate, typical)
            is_inside = ~nonsmooth.limited | (point.theta != 0)
            free = np.flatnonzero(problem.live & nonsmooth.penalty.exempt & is_inside)
            only_free = False
        # The bound is finite once the free coordinates are stationary, and they are fewer to solve for.
        only_free = len(free) > 0 and hoped == np.inf and not only_free and (attempt > 0 or nonsmooth.smooth)
        which = free if only_free else working_set(problem, point.theta, sums.gradient)
        is_quick = nonsmooth.smooth and attempt < QUICK_SUMS
        accuracy = ROUGH_ACCURACY if is_quick and hoped < NEAR_MISS * tol * size else CORRECTION_ACCURACY
        curvature = typical_curvature(sums.square, objective, point.theta)
        iterate = _corrected(problem, iterate, sums.gradient, curvature, which, only_free, is_quick, accuracy)
    return Verdict(iterate, value, penalty, best / size)


def _without_faint_constraints(problem: ScaledProblem, iterate: Iterate, typical: float) -> Iterate:
    """A constraint that a flat direction could relax needs a multiplier of exactly 0."""
    multipliers = iterate.duals.constraints
    is_faint = np.abs(multipliers) * np.abs(problem.nonsmooth.matrix).max(axis=1) < FAINT * typical
    return replace(iterate, duals=iterate.duals._replace(constraints=multipliers * ~is_faint))


def term_sizes(problem: ScaledProblem, sums: DualSums) -> Array:
    """For each column and the intercept: the mean of |a·x|, plus a typical a times the smallest cell."""
    risk, typical = problem.risk, np.sqrt(sums.square)
    totals, smallest = risk.rows.total(
        partial(_magnitudes, multipliers=sums.multipliers, share=1.0),
        lambda a, b: (a[0] + b[0], np.minimum(a[1], b[1])),
    )
    return np.append(totals / risk.mass + typical * np.minimum(smallest, risk.scaling.scale), typical)


def some_term_sizes(problem: ScaledProblem, sums: DualSums) -> Array:
    """Less than those, and usually enough, for a fraction of a pass."""
    multipliers = sums.multipliers
    totals = problem.risk.rows.total(lambda block: _magnitudes(block, multipliers, SOME_ROWS)[0])
    return np.append(totals / problem.risk.mass, np.sqrt(sums.square))


def _magnitudes(block: Block, multipliers: PerRow, share: float) -> tuple[Array, Array]:
    first = slice(max(int(share * len(block)), LEAST_ROWS))
    sizes = np.abs(block.weighted(multipliers.of(block))[first])
    return block.features.rows(first).magnitudes(sizes if sizes.ndim == 1 else sizes.sum(axis=1))


def _bound(problem: ScaledProblem, evidence: Evidence, of_terms: Array) -> float:
    return float(gap_bounds(problem, evidence, of_terms))


def gap_bounds(problem: ScaledProblem, evidence: Evidence, of_terms: Array) -> Array:
    """G for each point. `of_terms` is at most what `term_sizes` gives for any of them."""
    nonsmooth, scaling, penalty = problem.nonsmooth, problem.risk.scaling, problem.nonsmooth.penalty
    # Without the centres, each column's sum has only its own terms' rounding.
    theta, gradient = scaling.uncentred(evidence.theta, evidence.gradient)
    sizes, others = scaling.per_weight(of_terms[:-1] / scaling.scale, of_terms[-1]), 0.0
    if len(nonsmooth.bound):
        multipliers = nonsmooth.admissible(evidence.duals.constraints)
        gradient = gradient + multipliers @ nonsmooth.matrix
        sizes = sizes + np.abs(multipliers) @ np.abs(nonsmooth.matrix)
        others = np.vecdot(np.abs(multipliers), np.abs(theta @ nonsmooth.matrix.T - nonsmooth.bound))
    summed, allowance = gradient * (-1.0 * problem.live), SUM_ROUNDING * sizes
    wanted = evidence.duals.slope * problem.live
    missing = wanted - summed
    forgiven = np.minimum(np.maximum(missing, -allowance), allowance)
    slope = np.where(forgiven == missing, wanted, summed + forgiven)
    of_rows = evidence.row_gap + others + np.vecdot(np.abs(forgiven), np.abs(theta))
    # The conjugate of c·g at s is c·g*(s / c).
    strength = np.asarray(evidence.strength)
    allowed = nonsmooth.allowed(slope) / strength[..., None]
    penalty_value, product = strength * penalty.values(theta), np.vecdot(slope, theta)

    def scaled_by(share: Array) -> Array:
        """With every multiplier times `share`. A row's term is convex in it, and equals its loss at 0."""
        conjugate = strength * penalty.conjugate(share[..., None] * allowed)
        penalty_gap = np.maximum(penalty_value + conjugate - share * product, 0.0)
        bound = share * of_rows + (1 - share) * evidence.risk + penalty_gap
        return np.where(bound >= 0, bound, np.inf)

    if not penalty.unit.any():
        return scaled_by(np.ones_like(strength))
    dual_norm = penalty.dual_norms(allowed).max(axis=-1, initial=0.0)
    within_ball = scaled_by(1 / np.where((dual_norm > 1) & (dual_norm < np.inf), dual_norm, 1.0))
    return np.minimum(within_ball, scaled_by(np.ones_like(strength))) if penalty.square.any() else within_ball


def _corrected(
    problem: ScaledProblem,
    iterate: Iterate,
    gradient: Array,
    typical: float,
    which: Array,
    keep_duals: bool,
    is_quick: bool = False,
    accuracy: float = CORRECTION_ACCURACY,
) -> Iterate:
    """Move the multipliers as a Newton step on these coordinates would, which makes them stationary."""
    risk, point, scaling = problem.risk, iterate.point, problem.risk.scaling
    loss, multipliers, smoothing, far_rows = risk.loss, iterate.multipliers, iterate.smoothing, risk.far_rows
    if loss.piecewise_linear and not smoothing:
        smoothing = 1e3 * scaling.rounding(point.theta) / loss.slope_range or 1e-12
    dominance = FAR_ROW_DOMINANCE * risk.shape.rows

    def dual_scaling(block: Block, current: Array) -> RowHessians:
        usual = loss.dual_scaling(point.scores(block), block.target, current, smoothing)
        if far_rows is None:
            return usual
        # A far row's multiplier is tiny, yet must balance its column alone.
        squares = block.features.row_squares(scaling.centre, scaling.scale, look_at_dense=True)
        return usual.resized(
            far_rows(block), (usual.factor.max(initial=0.0) or 1.0) * dominance / (squares + dominance)
        )

    form = inexact_hessian_form if is_quick else hessian_form
    hessian = form(risk, lambda block: dual_scaling(block, multipliers.of(block)), which)
    model = quadratic_model(problem, point.theta, gradient, which, hessian, typical)
    if keep_duals:
        move, held = np.zeros(len(gradient)), iterate.duals.constraints @ problem.nonsmooth.matrix[:, which]
        if model.damping.all():  # else no multiplier is free to move
            move[which] = hessian.solve(
                AddedHessian(model.damping), -model.gradient - held, CORRECTION_ACCURACY
            )
    else:
        start = replace(iterate, prox_smoothing=CORRECTION_SMOOTHING)
        step = newton_step(problem, model, which, start, accuracy, by_signs=False)
        move, iterate = step.move, replace(iterate, duals=step.duals)
    moved = Point(scaling, move, move=True)

    def corrected(block: Block, current: Array) -> Array:
        return loss.clip(current + dual_scaling(block, current).times(moved.scores(block)), block.target)

    return replace(iterate, multipliers=multipliers.then(corrected))


def rounding_floor(problem: ScaledProblem, point: Point) -> float:
    """What a nearly perfect fit's gap is relative to. It is never above the risk of scores of 0."""
    risk, loss, scaling = problem.risk, problem.risk.loss, problem.risk.scaling
    weights, intercept = (np.abs(part) for part in scaling.table_weights(point.theta))
    weights = weights if weights.ndim == 1 else weights.max(axis=1, initial=0.0)
    constant = np.abs(scaling.shift) @ weights + intercept.max()

    def change(block: Block) -> Array:
        scores, error = (
            point.scores(block),
            SCORE_ROUNDING * (block.features.absolute_times(weights) + constant),
        )
        if scores.ndim > 1:
            error = error[:, None] * (np.arange(scores.shape[1]) == block.target[:, None])
        moved = np.maximum(loss.value(scores + error, block.target), loss.value(scores - error, block.target))
        return np.maximum(moved - loss.value(scores, block.target), 0.0)

    return min(FLOOR * risk.mean(change), risk.value(risk.at(0 * point.theta)))
