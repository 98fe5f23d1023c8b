"""The way in: condition the data once, then solve at any λ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from ermcli.errors import UsageError
from ermcli.objective.losses.written import WrittenLoss
from ermcli.objective.penalties.named import NoPenalty
from ermcli.runtime.numerics import own_numerics
from ermcli.solve.condition.columns import Conditioned, condition
from ermcli.solve.condition.lone_columns import MergedColumns, merge_lone_columns
from ermcli.solve.constant import direct_constant, without_columns
from ermcli.solve.convex import ConvexSolver
from ermcli.solve.methods.conic import installed_solver
from ermcli.solve.methods.method import silenced
from ermcli.solve.nonconvex.lp.solver import solver_for_convex_loss
from ermcli.solve.problem import Problem, Settings, Solution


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
        rows = without_columns(problem)
        if found := direct_constant(problem, rows, self.data.mass):
            return found
        if isinstance(loss, WrittenLoss):
            from ermcli.solve.written.null_model import best_constant

            return best_constant(rows, loss, problem.intercept)
        bare = Problem(rows, [], loss, NoPenalty(), problem.classes, problem.intercept)
        with silenced():
            return Solver(bare, Settings(sweep=True)).solve(0.0)

    def null_risk(self) -> float:
        return self.null_model.risk
