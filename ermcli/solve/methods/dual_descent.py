"""Dual coordinate descent with shrinking, for kinks under a ridge penalty (Hsieh and others 2008).

With the columns scaled so that the penalty is ‖v‖² / 2, the dual is a quadratic over a box:

    maximise  −‖Σ uᵢaᵢxᵢ‖² / 2 − Σ uᵢaᵢ·placeᵢ     over lowᵢ ≤ aᵢ ≤ highᵢ,     with v = −Σ uᵢaᵢxᵢ

One multiplier is updated exactly at the cost of one row, so no Hessian is needed. That suits sparse and
square tables. A free intercept adds the constraint Σ uᵢaᵢ = 0, which is met by the method of multipliers: the
intercept is one more column, whose ridge is centred afresh after each epoch.

Once it is known which multipliers are inside their boxes, the rest is a linear system. Conjugate gradients on
that face need about the square root of the epochs, so the two alternate, as in Moré and Toraldo (1991).
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.linalg.conjugate_gradients import Operator
from ermcli.solve.linalg.forms import AddedHessian
from ermcli.solve.methods.method import Goal, Method, log_step
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

INTERCEPT_SHARE = 0.01  # of a row's mean square, for the intercept's column
INNER_GAIN = 0.1  # the shrunk set is swept until its gap is this share of the last full one
MOST_EPOCHS = 600  # in passes over all the rows; conjugate gradients need about twice as many
LEAST_ROWS_PER_EPOCH = 200  # what a call costs, in rows
FEW_COLUMNS, DOMINANCE = 50, 10
FACE_EVERY, FACE_ITERATIONS, FACE_ACCURACY = 4, 40, 0.05  # epochs, at least; and for conjugate gradients
FACE_GAIN = 0.3  # a step on the face that leaves more of the gap than this is next tried twice as late
GOAL_SLACK = 20  # times the goal: the last digits cost most here
NEARLY = 1e-6  # a gap at which the next method is better started from here than afresh


@dataclass(frozen=True)
class DualDescent:
    goal: Goal
    otherwise: Method  # the start to use if this one would crawl
    name: str = "dual-descent"

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        found = None if _is_ill_conditioned(problem) else self._descended(problem, iterate)
        return found or self.otherwise(problem, iterate)

    def _descended(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        from ermcli.solve.methods.dual_epoch import epoch

        began, dual, rng = time.perf_counter(), _Dual(problem, iterate.theta[-1]), np.random.default_rng(0)
        matrix, count, budget = dual.matrix, len(dual.terms), MOST_EPOCHS * len(dual.terms)
        shrink_beyond, epochs, period, before_face = np.inf, 0, FACE_EVERY, np.inf
        while True:
            gap, objective = dual.gap_and_objective()
            progress.report(f"Descending in the dual: gap {gap / objective:.0e}")
            if (finished := gap <= GOAL_SLACK * self.goal.gap * objective) or budget <= 0:
                break
            active, inner_gap = np.arange(count), np.inf
            while inner_gap > max(INNER_GAIN * gap, self.goal.gap * objective) and budget > 0:
                rng.shuffle(active)
                budget -= max(len(active), LEAST_ROWS_PER_EPOCH)
                kept, inner_gap, shrink_beyond = epoch(
                    matrix.indptr,
                    matrix.indices,
                    matrix.data,
                    dual.terms,
                    active,
                    dual.multipliers,
                    dual.weights,
                    shrink_beyond,
                )
                active = active[:kept]
                inner_gap += dual.recentred()
                if before_face < np.inf:
                    period = 2 * period if inner_gap > FACE_GAIN * before_face else FACE_EVERY
                epochs, before_face = epochs + 1, np.inf
                if epochs >= period and inner_gap > INNER_GAIN * gap:
                    dual.step_on_face(active)
                    epochs, before_face = 0, inner_gap
        log_step(self.name, problem, began, gap / objective)
        return (
            dual.iterate(iterate, self.name, gap / objective, finished) if gap <= NEARLY * objective else None
        )


def _is_ill_conditioned(problem: ScaledProblem) -> bool:
    """A few columns in large units make all rows nearly parallel, and each update undoes the last."""
    scaling, live = problem.risk.scaling, problem.live[:-1]
    sizes = np.sort(
        (scaling.deviation / scaling.scale)[live] ** 2 / problem.nonsmooth.penalty.square[:-1][live]
    )
    return bool(sizes[-FEW_COLUMNS:].sum() > DOMINANCE * sizes[:-FEW_COLUMNS].sum())


class _Dual:
    """The rows in the penalty's units, a multiplier for each kink, and the weights that those imply."""

    def __init__(self, problem: ScaledProblem, intercept: float) -> None:
        from scipy import sparse

        risk, scaling = problem.risk, problem.risk.scaling
        self.problem, self.rows = problem, Block.stack(list(risk.rows.map(lambda block: block)))
        rows, square = self.rows, problem.nonsmooth.penalty.square[:-1]
        self.unit = np.divide(1, np.sqrt(2 * square), out=np.zeros(len(square)), where=problem.live[:-1])
        stored = rows.features.centred_sparse(scaling.centre)
        cells = stored.data * (self.unit / scaling.scale)[stored.indices]
        self.matrix = sparse.csr_array((cells, stored.indices, stored.indptr), stored.shape)
        self.row_weights = rows.weighted(np.ones(len(rows))) / risk.mass
        squares = self.matrix.power(2) @ np.ones(scaling.width)
        self.mean_square = float(self.row_weights @ squares) or 1.0
        self.intercept_cell = np.sqrt(INTERCEPT_SHARE * self.mean_square) * problem.live[-1]
        kinks = cornered(risk.loss).kinks(rows.target)
        assert kinks is not None
        curvature = np.maximum(self.row_weights * (squares + self.intercept_cell**2), 1e-300)
        columns = (
            kinks[0] - rows.offset_added(np.zeros(len(rows))),
            *kinks[1:],
            self.row_weights,
            curvature,
            self.intercept_cell,
        )
        self.terms = np.column_stack([np.broadcast_to(each, kinks[0].shape).ravel() for each in columns])
        self.multipliers, self.weights = np.zeros(len(self.terms)), np.zeros(scaling.width + 1)
        self.centre = self.weights[-1] = intercept / (self.intercept_cell or 1.0)  # of the intercept's ridge

    @property
    def row_multipliers(self) -> Array:
        return self.multipliers.reshape(-1, len(self.rows)).sum(axis=0)

    def recentred(self) -> float:
        """Update the constraint's multiplier. Gives about what its violation adds to the gap."""
        move = self.weights[-1] - self.centre
        self.centre, self.weights[-1] = self.weights[-1], self.weights[-1] + move
        return float(move * move / INTERCEPT_SHARE)

    def step_on_face(self, active: Array) -> None:
        """Solve for the multipliers that are inside their boxes, and go as far as gains after clipping."""
        current, terms = self.multipliers[active], self.terms[active]
        is_free = (terms[:, 1] < current) & (current < terms[:, 2])
        free, current = active[is_free], current[is_free]
        place, low, high, weight, curvature, cell = terms[is_free].T
        rows = self.matrix[free % len(self.rows)]
        columns, sizes = rows.T, curvature / weight

        def times(pushes: Array) -> Array:
            return rows @ (columns @ pushes) + cell * (cell @ pushes)

        residuals = rows @ self.weights[:-1] + cell * self.weights[-1] - place
        nothing = AddedHessian(np.zeros(len(free)))
        operator = Operator(times, sizes, lambda _: lambda vector: vector / sizes)
        pushes = operator.iterated(
            nothing, residuals, FACE_ACCURACY, operator.rough_inverse(nothing), FACE_ITERATIONS
        )[0]
        for length in 0.5 ** np.arange(6):
            moved = np.clip(current + length * pushes / weight, low, high)
            taken = weight * (moved - current)
            change = np.append(columns @ taken, cell @ taken)
            if residuals @ taken > change @ change / 2:
                self.multipliers[free] = moved
                self.weights -= change
                return

    def gap_and_objective(self) -> tuple[float, float]:
        loss, rows, weights = self.problem.risk.loss, self.rows, self.weights
        scores = rows.offset_added(self.matrix @ weights[:-1] + weights[-1] * self.intercept_cell)
        gap = self.row_weights @ loss.gap(scores, rows.target, self.row_multipliers)
        objective = self.row_weights @ loss.value(scores, rows.target) + weights[:-1] @ weights[:-1] / 2
        return float(gap + (weights[-1] - self.centre) ** 2 / INTERCEPT_SHARE), float(objective) or 1.0

    def iterate(self, start: Iterate, name: str, gap: float, finished: bool) -> Iterate:
        risk = self.problem.risk
        theta = np.append(self.weights[:-1] * self.unit, self.weights[-1] * self.intercept_cell)
        return replace(
            start.moved(risk.at(theta), name),
            multipliers=PerRow().overridden(self.rows.ids, self.row_multipliers),
            duals=Duals(2 * self.problem.nonsmooth.penalty.square * theta, start.duals.constraints),
            smoothing=self.mean_square / len(self.rows),
            gap=gap,
            finished=finished,
        )
