"""A bound on the excess objective under a written g. `docs/method.md` has the argument.

For the conic form of g, any point x̃ and any multipliers z in the dual cone give an affine minorant:

    g ≥ constant − x̃ᵀPx̃ / 2 − bᵀz + ρᵀx,        ρ = c + Px̃ + Aᵀz

Any row multipliers a give one of the risk. If the two slopes cancel, the excess is at most

    G = mean of [loss(hᵢ) + loss*(aᵢ) − aᵢhᵢ]  +  [g(θ) − its minorant at θ]

A solver's multipliers only nearly cancel, so they are corrected until rounding alone is left, as in Jansson
(2009), "On verified numerical computations in convex programming".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ermcli.arrays import EPSILON, Array
from ermcli.data.block import Block
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.objective.losses.written import WrittenLoss
from ermcli.solve.certify import FLOOR, SUM_ROUNDING, Verdict, rounding_floor, some_term_sizes, term_sizes
from ermcli.solve.linalg.hessian import RowCurvature
from ermcli.solve.methods.conic import design_matrix
from ermcli.solve.scaled.curvature import gram_matrix
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.risk import DualSums
from ermcli.solve.written.conic_form import placed
from ermcli.solve.written.correction import correction
from ermcli.solve.written.costs import is_wide
from ermcli.solve.written.state import ConicIterate, WrittenProblem

CORRECTIONS, QUICK_SUMS = 12, 3  # after that many, the sums are made pairwise
# The terms of the residual of one of cvxpy's own unknowns count as at least this share of the objective.
LEAST_TERM = 1e-3
# A direction that only a faint penalty holds is lost in the rounding of the rows' matrix. So every other late
# correction gives the rows this share of their room.
FAINT_ROWS = 1e-6
LONG_ROW = 200  # entries: such a row, as that of a sum, would fill in the matrix


def certify(problem: WrittenProblem, iterate: ConicIterate, tol: float) -> Verdict:
    """Correct the multipliers, never the weights, until the relative gap is within `tol`."""
    risk, point, restated = problem.risk, iterate.point, problem.restated
    value, penalty = risk.value(point), problem.g.value(point.theta)
    if iterate.answer is None or not (np.isfinite(value) and problem.g.allows(point.theta)):
        return Verdict(iterate, value, penalty, np.inf)
    size = max(value + abs(penalty), 1e-300)
    best = value + penalty if restated.is_nonneg else np.inf  # no loss is negative
    cones = restated.form.cones[0]
    dual = _DualPoint(problem, iterate, iterate.multipliers, iterate.answer.x, cones.inside(iterate.answer.z))
    for attempt in range(CORRECTIONS + 1):
        dual = replace(dual, is_careful=attempt >= QUICK_SUMS)
        if dual.is_stationary():
            best = min(best, dual.gap)
            break
        if best <= tol * size or attempt == CORRECTIONS or not np.isfinite(dual.residual).all():
            break
        dual = dual.corrected(FAINT_ROWS if attempt >= QUICK_SUMS and attempt % 2 else 1.0)
    # The floor stands in only if rounding alone puts `tol` out of reach. Else a new attempt can do better.
    if best > tol * size and (floor := _floor(problem, point)) / FLOOR > tol * size:
        size = max(size, floor)
    return Verdict(iterate, value, penalty, best / size)


def _floor(problem: WrittenProblem, point: Point) -> float:
    """As `rounding_floor`, with g's rounding too, since a perfect fit may leave g at 0 with large weights."""
    of_g = min(FLOOR * problem.g.rounding(point.theta), problem.risk.value(problem.risk.at(0 * point.theta)))
    return max(rounding_floor(problem.scaled, point), of_g)


@dataclass(frozen=True)
class _DualPoint:
    problem: WrittenProblem
    iterate: ConicIterate
    rows: PerRow  # a
    x: Array
    z: Array
    is_careful: bool = False

    @cached_property
    def sums(self) -> DualSums:
        return self.problem.risk.dual_sums(self.rows, self.is_careful)

    @cached_property
    def slope(self) -> Array:
        """ρ."""
        form = self.problem.restated.form
        return form.linear + form.quadratic @ self.x + form.matrix.T @ self.z

    @cached_property
    def residual(self) -> Array:
        """The sum of the two slopes, in the form's units."""
        restated, residual = self.problem.restated, self.slope.copy()
        residual[: len(restated.which)] += self.sums.gradient[restated.which] * restated.unit / restated.size
        return residual

    @cached_property
    def _uncentred(self) -> tuple[Array, Array]:
        """θ and its residual. Without the centres, each column's sum has only its own terms' rounding."""
        restated = self.problem.restated
        residual = self._on_theta(self.residual)
        theta, residual = self.problem.risk.scaling.uncentred(self.iterate.theta, residual)
        return theta[restated.which], residual[restated.which]

    def _on_theta(self, slopes: Array) -> Array:
        restated = self.problem.restated
        result = np.zeros(len(restated.anchor))
        result[restated.which] = slopes[: len(restated.which)] * restated.size / restated.unit
        return result

    def is_stationary(self) -> bool:
        """Whether every residual is within the rounding of its own sum."""
        problem, form, count = self.problem, self.problem.restated.form, len(self.problem.restated.which)
        scaling, which = problem.risk.scaling, problem.restated.which
        terms = (
            np.abs(form.linear) + abs(form.quadratic) @ np.abs(self.x) + abs(form.matrix).T @ np.abs(self.z)
        )
        if not (np.abs(self.residual) <= SUM_ROUNDING * (terms + LEAST_TERM))[count:].all():
            return False

        def is_within(sizes: Array) -> bool:
            allowed = scaling.per_weight(sizes[:-1] / scaling.scale, sizes[-1]) + self._on_theta(terms)
            return bool((np.abs(self._uncentred[1]) <= SUM_ROUNDING * allowed[which]).all())

        # The terms' true sizes cost a pass. Overstating them shows whether it could help, and proves nothing.
        overstated = np.sqrt(self.sums.square) * np.append(scaling.stored_size + scaling.scale, 1.0)
        return is_within(overstated) and any(
            is_within(sizes(problem.scaled, self.sums)) for sizes in (some_term_sizes, term_sizes)
        )

    @property
    def gap(self) -> float:
        """G, with what the residuals and the rounding of its own sums are worth."""
        problem, restated, theta = self.problem, self.problem.restated, self.iterate.theta
        form, count, step = restated.form, len(restated.which), restated.step_of(theta)
        terms = np.concatenate(
            [
                [form.constant],
                -self.x * (form.quadratic @ self.x) / 2,
                -form.bound * self.z,
                self.slope[:count] * step,
            ]
        )
        own = abs(problem.g.value(theta) / restated.size - terms.sum()) + EPSILON * np.abs(terms).sum()
        own += np.abs(self.residual[count:]) @ np.abs(self.x[count:])
        rows = problem.risk.value_and_gap(self.iterate.point, self.rows)[1]
        total = rows + own * restated.size + np.abs(self._uncentred[0]) @ np.abs(self._uncentred[1])
        return float(total) if total >= 0 else np.inf

    def corrected(self, share_of_rows: float) -> "_DualPoint":
        """The least change that cancels the residual, each multiplier moving by as much as it has room to."""
        risk, restated, point = self.problem.risk, self.problem.restated, self.iterate.point
        form, loss, rows, smoothing = restated.form, risk.loss, self.rows, self.iterate.smoothing
        if loss.piecewise_linear or isinstance(loss, WrittenLoss):
            smoothing = restated.reach / loss.slope_range

        def room(block: Block, current: Array) -> RowHessians:
            return loss.dual_scaling(point.scores(block), block.target, current, smoothing).scaled(
                np.full(len(block), share_of_rows)
            )

        room_of_cones = form.cones[0].dual_scaling(self.z)
        move = self._move(lambda block: room(block, rows.of(block)), room_of_cones)
        moved = Point(risk.scaling, restated.move_of(move), move=True)

        def corrected(block: Block, current: Array) -> Array:
            return loss.clip(current + room(block, current).times(moved.scores(block)), block.target)

        x = self.x + move * (form.quadratic.diagonal() > 0)
        return replace(
            self,
            rows=rows.then(corrected),
            x=x,
            # In coordinate format, a matrix of one row would give a scalar.
            z=form.cones[0].inside(self.z + room_of_cones @ (form.matrix.tocsr() @ move)),
        )

    def _move(self, room_of_rows: RowCurvature, room_of_cones: Any) -> Array:
        """Solves (P + AᵀWA + ZᵀDZ)·move = −residual, where W and D are the multipliers' room to move."""
        risk, restated = self.problem.risk, self.problem.restated
        form, unit, matrix = (
            restated.form,
            restated.unit / np.sqrt(restated.size),
            restated.form.matrix.tocsr(),
        )
        if not is_wide(risk.shape):
            hessian = gram_matrix(risk, room_of_rows, restated.which) * np.outer(unit, unit)
            parts, dense = [hessian, matrix.T @ room_of_cones @ matrix], np.zeros((0, form.size))
        else:
            block = Block.of_all(risk.rows)
            roots = room_of_rows(block).scaled(block.weighted(np.ones(len(block))) / risk.mass).roots
            design = sparse.block_diag(roots, "csr") @ sparse.csr_array(
                design_matrix(self.problem.scaled, block)
            )
            is_long = (np.diff(matrix.indptr) > LONG_ROW) & (np.arange(len(self.z)) < form.cones[0].ends[1])
            long = np.sqrt(room_of_cones.diagonal()[is_long, None]) * matrix[is_long].toarray()
            dense = np.vstack([np.pad(design.toarray() * unit, ((0, 0), (0, form.size - len(unit)))), long])
            parts = [matrix[~is_long].T @ room_of_cones[~is_long][:, ~is_long] @ matrix[~is_long]]
        total = placed(form.quadratic.shape, *((each, 0, 0) for each in (form.quadratic, *parts)))
        return correction(total, dense, -self.residual)
