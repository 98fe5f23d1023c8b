"""Dual coordinate descent with shrinking, for kinks under a ridge penalty (Hsieh and others 2008).

With the columns scaled so that the penalty is ‖v‖² / 2, the dual is a quadratic over a box:

    maximise  −‖Σ uᵢaᵢxᵢ‖² / 2 − Σ uᵢaᵢ·placeᵢ     over lowᵢ ≤ aᵢ ≤ highᵢ,     with v = −Σ uᵢaᵢxᵢ

One multiplier is updated exactly at the cost of one row, so no Hessian is needed. That suits sparse and
square tables. A free intercept adds the constraint Σ uᵢaᵢ = 0, which is met by the method of multipliers: the
intercept is one more column, whose ridge is centred afresh after each epoch.

Once it is known which multipliers are inside their boxes, the rest is a linear system, on which a few slow
directions hold descent back. The multipliers' latest moves lie along those, so the dual is now and then
maximised over their span, much as in Anderson acceleration (Bertrand and Massias 2021).
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.arrays import Array, unsigned_layout
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.solve.methods.method import Goal, Method, log_step
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

INTERCEPT_SHARE = 0.01  # of a row's mean square, for the intercept's column
INNER_GAIN = 0.1  # the shrunk set is swept until its gap is this share of the last full one
MOST_EPOCHS = 600  # in passes over all the rows
LEAST_ROWS_PER_EPOCH = 200  # what a call costs, in rows
FEW_COLUMNS, DOMINANCE = 50, 10
# An extrapolation looks back so many times. They are this many epochs apart, or this share of all so far.
MEMORY, FEWEST_BETWEEN, BETWEEN_SHARE = 8, 8, 0.02
HALVINGS = 6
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
        began, dual = time.perf_counter(), _Dual(problem, iterate.theta[-1])
        budget = MOST_EPOCHS * len(dual.terms)
        epochs, due = 0, FEWEST_BETWEEN
        earlier: list[Array] = []  # multipliers
        while True:
            gap, objective, active = dual.survey()
            progress.report(f"Descending in the dual: gap {gap / objective:.0e}")
            if (finished := gap <= GOAL_SLACK * self.goal.gap * objective) or budget <= 0:
                break
            inner_gap, wanted = np.inf, max(INNER_GAIN * gap, GOAL_SLACK / 2 * self.goal.gap * objective)
            while inner_gap > wanted and budget > 0:
                budget -= max(len(active), LEAST_ROWS_PER_EPOCH)
                active, inner_gap = dual.swept(active, seed=epochs)
                if (epochs := epochs + 1) >= due and inner_gap > wanted:
                    due = epochs + max(FEWEST_BETWEEN, int(BETWEEN_SHARE * epochs))
                    earlier = [*earlier[-MEMORY:], dual.multipliers.copy()]
                    if len(earlier) > MEMORY // 2:
                        dual.extrapolate(active, earlier[:-1])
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

        from ermcli.solve.methods.dual_epoch import DualRows

        risk, scaling = problem.risk, problem.risk.scaling
        self.problem, self.rows = problem, Block.stack(list(risk.rows.map(lambda block: block)))
        rows, square, split = self.rows, problem.nonsmooth.penalty.square[:-1], risk.shape.dense_width
        self.unit = np.divide(1, np.sqrt(2 * square), out=np.zeros(len(square)), where=problem.live[:-1])
        factors, stored = self.unit / scaling.scale, rows.features.sparse
        dense = np.subtract(rows.features.dense, scaling.centre[:split], order="C")
        dense *= factors[:split]
        stored = sparse.csr_array((len(rows), 0)) if stored is None else stored
        layout = stored.indices, stored.indptr
        cells = stored.data * factors[split:].take(stored.indices)
        self.matrix = Matrix(dense, sparse.csr_array((cells, *layout), stored.shape))
        squares = sparse.csr_array((cells * cells, *layout), stored.shape) @ np.ones(stored.shape[1])
        squares += np.einsum("ij,ij->i", dense, dense)
        self.row_weights = rows.weighted(np.ones(len(rows))) / risk.mass
        self.mean_square = float(self.row_weights @ squares) or 1.0
        self.intercept_cell = float(np.sqrt(INTERCEPT_SHARE * self.mean_square) * problem.live[-1])
        self.compiled_rows = DualRows(dense, *unsigned_layout(stored), cells, self.intercept_cell)
        kinks = cornered(risk.loss).kinks(rows.target)
        assert kinks is not None
        curvature = np.maximum(self.row_weights * (squares + self.intercept_cell**2), 1e-300)
        columns = (
            kinks[0] - rows.offset_added(np.zeros(len(rows))),
            *kinks[1:],
            self.row_weights,
            curvature,
            0,
        )
        self.terms = np.column_stack([np.broadcast_to(each, kinks[0].shape).ravel() for each in columns])
        self.multipliers, self.weights = self.terms[:, -1], np.zeros(scaling.width + 1)
        self.centre = self.weights[-1] = intercept / (self.intercept_cell or 1.0)  # of the intercept's ridge
        self.shrink_beyond = np.inf

    @property
    def row_multipliers(self) -> Array:
        return self.multipliers.reshape(-1, len(self.rows)).sum(axis=0)

    def survey(self) -> tuple[float, float, Array]:
        """The gap, the objective, and the kinks whose multipliers may yet move."""
        weights, (place, low, high, weight, _, current) = self.weights, self.terms.T
        scores = self.matrix.times(weights[:-1]) + weights[-1] * self.intercept_cell
        residuals = (scores - place.reshape(-1, len(scores))).ravel()
        slopes = np.where(residuals > 0, high, low)
        gap = (weight * residuals) @ (slopes - current) + (weights[-1] - self.centre) ** 2 / INTERCEPT_SHARE
        objective = (weight * residuals) @ slopes + weights[:-1] @ weights[:-1] / 2
        is_active = (slopes != current) | (np.abs(residuals) <= self.shrink_beyond)
        return float(gap), float(objective) or 1.0, np.flatnonzero(is_active).astype(np.uint32)

    def swept(self, active: Array, seed: int) -> tuple[Array, float]:
        """One epoch, and an update of the constraint's multiplier. The kinks still active, and their gap."""
        from ermcli.solve.methods.dual_epoch import epoch

        kept, gap, worst = epoch(
            self.compiled_rows, self.terms, active, self.weights, self.shrink_beyond, seed
        )
        move, self.shrink_beyond = self.weights[-1] - self.centre, worst
        self.centre, self.weights[-1] = self.weights[-1], self.weights[-1] + move
        return active[:kept], gap + float(move * move / INTERCEPT_SHARE)

    def extrapolate(self, active: Array, earlier: list[Array]) -> None:
        """Move the free multipliers by the best combination of their moves since these earlier values."""
        _, low, high, *_, current = self.terms[active].T
        free = np.sort(active[(low < current) & (current < high)])
        place, low, high, weight, _, current = self.terms[free].T.copy()
        rows, cell = self.matrix.rows(free % len(self.rows)), self.intercept_cell
        residuals = rows.times(self.weights[:-1]) + cell * self.weights[-1] - place
        moves = np.column_stack([weight * (current - each[free]) for each in earlier])
        images, totals = rows.transposed_times(moves), cell * moves.sum(axis=0)
        curvature = images.T @ images + np.outer(totals, totals)
        pushes = moves @ np.linalg.lstsq(curvature, residuals @ moves)[0]
        for length in 0.5 ** np.arange(HALVINGS):
            moved = np.clip(current + length * pushes / weight, low, high)
            taken = weight * (moved - current)
            change = np.append(rows.transposed_times(taken), cell * taken.sum())
            if residuals @ taken > change @ change / 2:
                self.multipliers[free] = moved
                self.weights -= change
                return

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
