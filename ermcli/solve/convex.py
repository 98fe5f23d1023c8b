"""Certified optima of a convex problem, at one λ or at many, whatever outliers the table holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.errors import NoOptimumError, SeparationError, UncertifiedError
from ermcli.objective.losses.loss import ConvexLoss, LinearTails, Loss, RegressionLoss
from ermcli.objective.losses.written import WrittenLoss
from ermcli.solve.condition.columns import Conditioned, condition, largest_cell
from ermcli.solve.condition.outliers import FarCells, TargetRange, find_far_cells, find_target_range
from ermcli.solve.conditioned import ConditionedSolver
from ermcli.solve.problem import Problem, Settings, Solution

WIDENING = 1e3  # of the targets' range, when a score follows a clipped target
MOST_ROW_SETS = 24
WITHIN_QR = 1e7  # times a far cell's reach: Newton's method still finds its own way with cells this large
NEGLIGIBLE = 1e-3  # of the tolerance


class ConvexSolver:
    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        data: Conditioned | None = None,
        kind: type[ConditionedSolver] = ConditionedSolver,
    ) -> None:
        assert isinstance(problem.loss, ConvexLoss)
        self.problem, self.loss, self.settings = problem, problem.loss, settings
        self.data, self.kind = data or condition(problem), kind
        self._by_range: dict[TargetRange | None, _FarCellSolver] = {}

    def solve(self, lam: float, start: Solution | None = None) -> Solution:
        """The optimum at λ. `start` is the solution of a nearby problem on the same columns."""
        limits, rows = self._target_range, self.problem.rows
        while True:
            found = self._within(limits).solve(lam, start)
            if limits is None:
                return found
            if not rows.total(partial(limits.violators, weights=found.weights, intercept=found.intercept)):
                total = rows.total(partial(_total_loss, loss=self.loss, at=found))
                return replace(found, risk=float(total) / self.data.mass)
            limits = replace(limits, reach=WIDENING * limits.reach)

    def stretch(self, lambdas: Sequence[float], start: Solution | None) -> list[Solution]:
        """As for `ConditionedSolver`. With far targets or far cells, each λ is solved by itself."""
        if self._target_range is not None or self._within(None).needs_care:
            return []
        return self._within(None).plain.stretch(lambdas, start)

    def largest_lambda(self) -> float:
        return self._within(self._target_range).plain.largest_lambda()

    @cached_property
    def _target_range(self) -> TargetRange | None:
        if isinstance(self.loss, LinearTails):
            linear_from = self.loss.linear_beyond, self.loss.linear_beyond
        elif isinstance(self.loss, WrittenLoss) and isinstance(self.loss, RegressionLoss):
            linear_from = self.loss.straight_beyond[::-1]  # a low target has a positive residual
        else:
            return None
        return find_target_range(self.problem.rows, self.data.shape.rows, linear_from)

    def _within(self, limits: TargetRange | None) -> "_FarCellSolver":
        if limits not in self._by_range:
            problem, data = self.problem, self.data
            if limits is not None:
                problem = replace(problem, rows=problem.rows.view(limits.clipped))
                data = replace(data, rows=data.rows.view(limits.clipped))
            self._by_range[limits] = _FarCellSolver(self.kind(problem, self.settings, data))
        return self._by_range[limits]


class _FarCellSolver:
    """Looks for far cells only after a verdict that they could have caused, so other tables pay nothing."""

    def __init__(self, plain: ConditionedSolver) -> None:
        self.plain, self.problem, self.settings, self.data = plain, plain.problem, plain.settings, plain.data
        self.needs_care = False

    def solve(self, lam: float, start: Solution | None) -> Solution:
        if not self.needs_care:
            try:
                found = self.plain.solve(lam, start)
                if not found.dependent or self._far is None:
                    return found
                if np.isin(self.plain.scaled(lam)[1], self._truly_dependent(self._far, lam)).all():
                    return found
            except (SeparationError, UncertifiedError):
                if self._far is None:
                    raise
            self.needs_care = True
        assert self._far is not None
        return self._by_row_generation(self._far, lam)

    @cached_property
    def _far(self) -> FarCells | None:
        return find_far_cells(self.problem.rows, self.data.shape.rows)

    def _truly_dependent(self, far: FarCells, lam: float) -> Array:
        """Far cells in one row make their columns look alike, so rank is judged without those rows."""
        ordinary = replace(self._solver_on(far.ordinary), checks_separation=False)
        return np.union1d(ordinary.scaled(lam)[1], np.flatnonzero(ordinary.data.idle))

    def _by_row_generation(self, far: FarCells, lam: float) -> Solution:
        """No loss is negative, so an optimum without some rows is the whole's if they cost nothing there."""
        problem, rows = self.problem, self.problem.rows
        self._solver_on(far.drawn_in).refuse_separation(lam)
        dependent = self._truly_dependent(far, lam)
        everyone = frozenset(rows.joined(lambda block: block.ids[far.rows(block)]).tolist())
        waiting, tried = [everyone, frozenset[int]()], set[frozenset[int]]()
        while waiting and len(tried) < MOST_ROW_SETS:
            if (left_out := waiting.pop(0)) in tried:
                continue
            tried.add(left_out)
            ids = np.array(sorted(left_out), dtype=np.int64)
            solver = self._solver_on(partial(_rows_among, ids=ids, wanted=False))
            try:
                if left_out == everyone:
                    found = solver.solve(lam)
                else:
                    found = self._with_far_rows(
                        replace(solver, far=far, may_depend=dependent, checks_separation=False), far, lam
                    )
            except NoOptimumError as error:
                if left_out == everyone and isinstance(error, UncertifiedError):
                    raise  # the far cells were not the cause
                waiting += [left_out | {row} for row in sorted(everyone - left_out)[:MOST_ROW_SETS]]
                continue
            costs = rows.joined(partial(_losses_among, ids=ids, loss=problem.loss, at=found)) / self.data.mass
            violators = ~(costs * len(ids) <= NEGLIGIBLE * self.settings.tol * found.objective)
            if not violators.any():
                gap = found.certificate.gap + (float(costs.sum()) / found.objective if costs.any() else 0.0)
                proof = replace(found.certificate, gap=gap)
                return replace(found, risk=found.risk + float(costs.sum()), certificate=proof)
            waiting.insert(0, left_out - set(ids[violators].tolist()))
        worst = int(np.argmax(self.data.scaling.deviation[far.columns] / far.reach))
        raise UncertifiedError(
            f"{largest_cell(problem, int(far.columns[worst]), far.centre[worst])} is so far from the "
            "column's other cells that no optimum can be certified. "
            "Correct it, or use --na if it marks a gap."
        )

    def _with_far_rows(self, solver: ConditionedSolver, far: FarCells, lam: float) -> Solution:
        with suppress(UncertifiedError):
            return solver.solve(lam)
        # A far cell may tie weights together without making them small, as it does those of rival classes.
        # They then need the ordinary cells' scale, and QR to see both sizes at once.
        data, ordinary = solver.data, self._solver_on(far.ordinary).data.scaling
        scaling = replace(
            data.scaling, scale=ordinary.scale, centre=np.zeros(ordinary.width), magnitude=ordinary.magnitude
        )
        solver = replace(solver, data=replace(data, scaling=scaling), needs_qr=True)
        nearer = replace(far.shifted(scaling.shift), reach=WITHIN_QR * far.reach)
        start = replace(solver, data=replace(solver.data, rows=data.rows.view(nearer.drawn_in))).solve(lam)
        return solver.solve(lam, start)

    def _solver_on(self, change: Callable[[Block], Block]) -> ConditionedSolver:
        """For the changed rows, with the whole table's total weight and standard deviations."""
        problem = replace(self.problem, rows=self.problem.rows.view(change))
        data = condition(problem)
        scaling = replace(data.scaling, deviation=self.data.scaling.deviation)
        return replace(self.plain, problem=problem, data=replace(data, scaling=scaling, mass=self.data.mass))


def _rows_among(block: Block, ids: Array, wanted: bool) -> Block:
    return block.rows(np.flatnonzero(np.isin(block.ids, ids) == wanted))


def _losses(block: Block, loss: Loss, at: Solution) -> Array:
    return block.weighted(loss.value(block.scores(at.weights, at.intercept), block.target))


def _total_loss(block: Block, loss: Loss, at: Solution) -> float:
    return float(_losses(block, loss, at).sum())


def _losses_among(block: Block, ids: Array, loss: Loss, at: Solution) -> Array:
    return _losses(_rows_among(block, ids, True), loss, at)
