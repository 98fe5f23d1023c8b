"""The methods in which a cvxpy solver finds the optimum: of the whole problem, or of a reduced one."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.data.block import Block
from ermcli.errors import UsageError
from ermcli.objective.losses.loss import Cornered, Piecewise, RegressionLoss
from ermcli.solve.costs import CVXPY_COORDINATES, DENSE_GRAM_SIZE, EXACT_GRAM_CELLS
from ermcli.solve.methods.column_working_set import working_set
from ermcli.solve.methods.conic import solve_in_cvxpy
from ermcli.solve.methods.method import Goal, log_step, run
from ermcli.solve.methods.polish import TO_THE_LAST_DIGIT, polish
from ermcli.solve.methods.row_working_set import GAP_SLACK, with_violators
from ermcli.solve.methods.smoothing import smoothing_for, unless_inherent
from ermcli.solve.scaled.iterate import CvxpyResult, Iterate
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.reduction import Distance, nearest_rows, reduced
from ermcli.solve.scaled.scaled_problem import ScaledProblem

POLISH_SHARE = 1e-3  # of the rows, in the rounded part of the envelope after the whole problem
KEPT_PER_COORDINATE, LEAST_KEPT = 3, 20  # rows
MAX_ROUNDS = 4
MODEL_ERROR = 1e-6  # of the objective: past it the stand-in is poor, and the reduction is made again
USUAL_REACH = 1e-2  # of the largest weight
LEAST_GAIN = 1e-7


@dataclass(frozen=True)
class Cvxpy:
    """The problem as it stands, with a record of what the solver itself achieved."""

    solver: str
    tol: float
    name: str = "cvxpy"
    rows: Block | None = None  # those of a reduced problem, which is then also given a reach
    reach: float = 1.0

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        risk, rows, reach = problem.risk, self.rows, self.reach
        if rows is None:
            if risk.shape.rows > risk.shape.gatherable:
                raise UsageError(
                    "--no-presolve needs the whole table in memory. Leave it out, or raise --memory."
                )
            rows = Block.of_all(risk.rows)
            reach = (isinstance(risk.loss, RegressionLoss) and float(np.std(rows.target))) or 1.0
        progress.report(f"Solving with {self.solver}")
        began, before = time.perf_counter(), problem.objective(iterate.point)
        expected_gain = before * min(max(iterate.gap, LEAST_GAIN), 1.0)
        if (
            not problem.size
            or (raw := solve_in_cvxpy(problem, rows, iterate, reach, expected_gain, self.solver)) is None
        ):
            return None
        # Only rows have multipliers to judge the gap by.
        value, gap = (
            risk.value_and_gap(raw.point, raw.multipliers) if len(rows) else (risk.value(raw.point), np.nan)
        )
        if not (after := value + problem.nonsmooth.penalty.value(raw.theta)) < before:
            return None
        gap /= after or 1.0
        log_step(f"{self.name} ({self.solver})", problem, began, gap)
        # With smoothing, the start's gap is a duality gap. Otherwise only the gain shows that it was open.
        was_open = before - after > self.tol * after or (
            bool(iterate.smoothing) and self.tol < iterate.gap < np.inf
        )
        return replace(
            iterate.moved(raw.point, self.name),
            multipliers=raw.multipliers,
            smoothing=smoothing_for(risk, raw, POLISH_SHARE) if self.rows is None else iterate.smoothing,
            gap=gap,
            cvxpy=CvxpyResult(self.solver, after) if was_open else iterate.cvxpy,
        )


@dataclass(frozen=True)
class ReducedCvxpy:
    """cvxpy on the few rows near a breakpoint, and a polish. Under squared loss there are none."""

    solver: str
    tol: float
    goal: Goal

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        risk, loss, distance = problem.risk, problem.risk.loss, _distance(problem)
        part = _on_working_set(problem, iterate)
        if (
            part is None
            or iterate.gap <= self.tol
            or iterate.cvxpy
            or (iterate.gap == np.inf and not loss.quadratic)
        ):
            return None
        chosen, reach = PerRow(), USUAL_REACH * float(np.abs(iterate.theta).max()) or 1.0
        objective, smoothing = problem.objective(iterate.point), 0.0
        count = (KEPT_PER_COORDINATE if loss.piecewise_linear else 1) * part.size + LEAST_KEPT
        # On very many rows a sample gives the stand-in's curvature, whose error then dwarfs any one row's.
        sampled = risk.shape.cells > EXACT_GRAM_CELLS and not (loss.quadratic or iterate.smoothing)
        distance = None if sampled else distance
        if distance is not None:
            chosen, furthest = nearest_rows(risk, iterate.point, count, distance)
            reach = float(np.clip(furthest, reach / 100, reach * 100))
            # The solver's errors are far below the kept rows' distances, so this much misleads no row.
            smoothing = unless_inherent(risk, reach / loss.slope_range / 10)
        elif loss.quadratic:
            reach = np.sqrt(objective) or 1.0
        best = None
        for _ in range(MAX_ROUNDS):
            reduction = reduced(part, iterate.point, chosen, sampled)
            in_cvxpy = Cvxpy(self.solver, self.tol, rows=reduction.kept, reach=reach)
            if (raw := in_cvxpy(reduction.problem, iterate)) is None:
                break
            bounded = replace(TO_THE_LAST_DIGIT, floor=-np.inf if loss.quadratic else objective / 2)
            answer = run(polish(bounded), reduction.problem, replace(raw, smoothing=smoothing))
            found = reduction.expanded(answer, iterate.point)
            if loss.quadratic:  # the reduction was exact, apart from the digits that a Gram matrix loses
                return replace(found, finished=part is problem and not problem.nonsmooth.free.all())
            value, gap = risk.value_and_gap(found.point, found.multipliers)
            value += problem.nonsmooth.penalty.value(found.theta)
            if loss.piecewise_linear and gap <= GAP_SLACK * self.goal.gap * value:
                return replace(found, gap=gap / (value or 1.0), finished=part is problem)
            if distance is not None:
                chosen = with_violators(chosen, iterate.point, found.point, distance)
            if not loss.piecewise_linear and value < objective:
                error = abs(value - reduction.problem.objective(answer.point)) / value
                best = iterate = replace(found, gap=error, finished=False)
                if error <= MODEL_ERROR:
                    break
                objective = value
            if risk.count_of(chosen.of) > MAX_ROUNDS * count:
                break
        return best


def _distance(problem: ScaledProblem) -> Distance | None:
    loss = problem.risk.loss
    if isinstance(loss, Piecewise) and loss.is_piecewise:
        return loss.breakpoint_distance
    return loss.corner_distance if isinstance(loss, Cornered) else None


def _on_working_set(problem: ScaledProblem, iterate: Iterate) -> ScaledProblem | None:
    """With few enough live coordinates for cvxpy."""
    if problem.size <= CVXPY_COORDINATES:
        return problem
    which = working_set(problem, iterate.theta, problem.risk.gradient(iterate.theta, iterate.multipliers.of))
    if len(which) > DENSE_GRAM_SIZE:
        return None
    return replace(problem, live=np.isin(np.arange(len(problem.live)), which))
