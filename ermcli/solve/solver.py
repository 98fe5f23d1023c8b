"""The way in: condition the data once, then solve at any λ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.matrix import Matrix
from ermcli.errors import UsageError
from ermcli.objective.losses.loss import ConvexLoss, Cornered, LinkLoss, MarginLoss, MulticlassLoss
from ermcli.objective.losses.regression import Huber
from ermcli.objective.losses.written import WrittenLoss
from ermcli.objective.penalties.named import NoPenalty
from ermcli.runtime.numerics import own_numerics
from ermcli.runtime.parts import MemoryParts, Parts
from ermcli.solve.condition.columns import Conditioned, condition
from ermcli.solve.condition.lone_columns import MergedColumns, merge_lone_columns
from ermcli.solve.convex import ConvexSolver
from ermcli.solve.methods.conic import installed_solver
from ermcli.solve.methods.method import silenced
from ermcli.solve.nonconvex.lp.solver import solver_for_convex_loss
from ermcli.solve.problem import Certificate, Problem, Settings, Solution

SORTED_ROWS = 100_000  # up to this many, sorting finds the best constant under a kinked loss soonest
LEVEL_SLOPE = 1e-12  # of the slope's range, or of its size in a typical row
HUBER_STEPS = 8


class _Engine(Protocol):
    def solve(self, lam: float, start: Solution | None = None) -> Solution: ...

    def largest_lambda(self) -> float: ...


class Solver:
    def __init__(
        self, problem: Problem, settings: Settings | None = None, data: Conditioned | None = None
    ) -> None:
        settings = settings or Settings()
        if not (problem.loss.convex or problem.rows.in_memory):
            raise UsageError(
                f"--loss {problem.loss.name} needs the rows in memory. Raise --memory and leave out "
                "--scheduler, or use --loss hinge."
            )
        self.problem = problem
        self.settings = (
            replace(settings, solver=installed_solver(settings.solver)) if settings.solver else settings
        )
        with own_numerics():
            self.data = data or condition(problem)

    @cached_property
    def _engine(self) -> _Engine:
        if self.problem.is_written:
            from ermcli.solve.written.solver import WrittenSolver  # it loads cvxpy

            return ConvexSolver(self.problem, self.settings, self.data, WrittenSolver)
        if self.problem.loss.convex:
            return solver_for_convex_loss(self.problem, self.settings, self.data)
        from ermcli.solve.nonconvex.zero_one.solver import ZeroOneSolver  # it loads SciPy's optimisers

        return ZeroOneSolver(self.problem, self.settings, self.data)

    @cached_property
    def _merged(self) -> tuple[MergedColumns, ConvexSolver] | None:
        merged = merge_lone_columns(self.problem, self.data)
        return None if merged is None else (merged, ConvexSolver(merged.problem, self.settings))

    @own_numerics()
    def solve(self, lam: float, start: Solution | None = None) -> Solution:
        """The optimum at λ. `start` is the solution of a nearby problem on the same columns."""
        if lam > 0 and self._merged:
            merged, solver = self._merged
            return merged.widened(solver.solve(lam, start and merged.narrowed(start)))
        return self._engine.solve(lam, start)

    def path(self, lambdas: Sequence[float], start: Solution | None = None) -> Iterator[Solution]:
        """The optimum at each λ in turn, several at a time where that is quicker. An error ends it."""
        while lambdas:
            found = self._stretch(lambdas, start) or [self.solve(lambdas[0], start)]
            yield from found
            lambdas, start = lambdas[len(found) :], found[-1]

    @own_numerics()
    def _stretch(self, lambdas: Sequence[float], start: Solution | None) -> list[Solution]:
        if min(lambdas) > 0 and self._merged:
            merged, solver = self._merged
            return list(map(merged.widened, solver.stretch(lambdas, start and merged.narrowed(start))))
        return self._engine.stretch(lambdas, start) if isinstance(self._engine, ConvexSolver) else []

    @own_numerics()
    def largest_lambda(self) -> float:
        """A λ at which every penalised weight is zero or, failing that, gains 1% of the risk at most."""
        return self._engine.largest_lambda()

    @cached_property
    def null_model(self) -> Solution:
        """The best model with no weights."""
        problem, loss = self.problem, self.problem.loss
        rows = _without_columns(problem)
        if isinstance(loss, MarginLoss) and loss.convex and not (problem.intercept or problem.is_written):
            return _constant_model(0.0, rows.total(partial(_loss_at_zero, loss=loss)) / self.data.mass)
        if isinstance(loss, ConvexLoss) and loss.quadratic and problem.intercept:
            return _mean_model(rows, self.data.mass)
        if (
            isinstance(loss, LinkLoss)
            and problem.intercept
            and (found := _linked_mean_model(rows, loss, self.data.mass))
        ):
            return found
        if (
            isinstance(loss, Huber)
            and problem.intercept
            and (found := _huber_model(rows, loss, self.data.mass))
        ):
            return found
        is_kinked = isinstance(loss, ConvexLoss) and loss.piecewise_linear and isinstance(loss, Cornered)
        if is_kinked and problem.intercept and rows.total(len) <= SORTED_ROWS:
            return _quantile_model(Block.stack(list(rows.map(lambda block: block))), loss)
        if isinstance(loss, WrittenLoss):
            from ermcli.solve.written.null_model import best_constant

            return best_constant(rows, loss, problem.intercept)
        bare = Problem(rows, [], loss, NoPenalty(), problem.classes, problem.intercept)
        with silenced():
            return Solver(bare, Settings(sweep=True)).solve(0.0)

    def null_risk(self) -> float:
        return self.null_model.risk


def _without_columns(problem: Problem) -> Parts[Block]:
    rows = problem.rows.view(lambda block: replace(block, features=Matrix(np.empty((len(block), 0)))))
    if not isinstance(problem.loss, MarginLoss | MulticlassLoss) or rows.total(
        lambda block: block.offset is not None
    ):
        return rows
    # Rows of one class now differ in nothing, so one weighted row stands for them all.
    labels = np.array([-1.0, 1.0]) if problem.classes == 1 else np.arange(float(problem.classes))
    masses = rows.total(  # −1 counts as 0
        lambda block: np.bincount(np.maximum(block.target, 0).astype(np.intp), block.weight, len(labels))
    )
    merged = Block(Matrix(np.empty((len(labels), 0))), labels, np.arange(len(labels)), masses * 1.0)
    return MemoryParts([merged.rows(masses > 0)])


def _loss_at_zero(block: Block, loss: MarginLoss) -> float:
    return block.weighted(loss.value(block.offset_added(np.zeros(len(block))), block.target)).sum()


def _mean_model(rows: Parts[Block], mass: float) -> Solution:
    mean = rows.total(lambda block: block.weighted(block.net_target).sum()) / mass
    variance = rows.total(lambda block: block.weighted((block.net_target - mean) ** 2).sum()) / mass
    return _constant_model(mean, variance)


def _linked_mean_model(rows: Parts[Block], loss: LinkLoss, mass: float) -> Solution | None:
    """With no offset, the best prediction is the mean. None with one, or if no score gives the mean."""
    total, offsets = rows.total(lambda block: (block.weighted(block.target).sum(), block.offset is not None))
    score = loss.first_score(total / mass)
    if offsets or not np.isclose(loss.predict(np.asarray(score)), total / mass, atol=0):
        return None
    losses = rows.total(
        lambda block: block.weighted(loss.value(np.full(len(block), score), block.target)).sum()
    )
    return _constant_model(score, losses / mass)


def _huber_model(rows: Parts[Block], loss: Huber, mass: float) -> Solution | None:
    """Newton's method from the mean, which ends on a piecewise linear slope. None if it does not descend."""

    def sums(block: Block) -> Array:
        residuals = score - block.net_target
        slopes = residuals.clip(*loss.slopes)
        weighted, is_inside = block.weighted(slopes), slopes == residuals
        inside = np.count_nonzero(is_inside) if block.weight is None else block.weight @ is_inside
        return np.array([weighted.sum(), weighted @ slopes, weighted @ residuals, inside])

    score, last_risk = rows.total(lambda block: block.weighted(block.net_target).sum()) / mass, np.inf
    for _ in range(HUBER_STEPS):
        slope, square, product, curvature = rows.total(sums) / mass
        risk = product - square / 2
        if curvature and abs(slope) <= LEVEL_SLOPE * np.sqrt(square) < np.inf:
            return _constant_model(score, risk)
        if not (curvature and risk < last_risk):
            break
        score, last_risk = score - slope / curvature, risk
    return None


def _quantile_model(rows: Block, loss: Any) -> Solution:
    """The kink at which the risk's slope changes sign, or the middle of a stretch where it is 0."""
    places, low, high = loss.kinks(rows.target)
    weight = rows.weighted(np.ones(len(rows)))
    places = (places - rows.offset_added(np.zeros(len(rows)))).ravel()
    order = places.argsort()
    rises = np.cumsum(((high - low) * weight).ravel()[order])
    level, rounding = -(low * weight).sum(), LEVEL_SLOPE * rises[-1]
    ends = np.minimum(rises.searchsorted([level - rounding, level + rounding]), len(order) - 1)
    score = places[order[ends]].mean()
    losses = loss.value(rows.offset_added(np.full(len(rows), score)), rows.target)
    return _constant_model(score, weight @ losses / rows.mass)


def _constant_model(score: float, risk: float) -> Solution:
    return Solution(
        np.zeros(0), np.asarray(score), float(risk), 0.0, Certificate("optimal", 0.0, "a closed form")
    )
