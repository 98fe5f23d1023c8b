"""One objective on one table, ready to be solved at any λ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.encode import encode
from ermcli.data.schema.schema import Schema
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.products import Polynomial
from ermcli.data.wording import named
from ermcli.errors import SeparationError, UncertifiedError
from ermcli.model.auto.choice import choose_terms
from ermcli.model.defaults import counted_rows, default_lambda, is_crowded
from ermcli.model.fitted import FittedModel
from ermcli.model.formulation import class_weighted, make_encoding, make_objective, make_problem, subproblems
from ermcli.model.objective import Objective
from ermcli.model.options import Options, takes_classes
from ermcli.model.pilot import default_notes, loss_with_defaults
from ermcli.model.shrinkage.strengths import choose_strengths
from ermcli.model.shrinkage.tuning import Tuner
from ermcli.model.smearing import NO_SMEARING, Smearing, smearing
from ermcli.model.solutions import Solutions, joined, zeroed_notes
from ermcli.model.target import check_classes, check_domain, with_loss
from ermcli.objective.losses.loss import Loss, Saturating
from ermcli.objective.losses.regression import Squared
from ermcli.objective.registry import find_loss
from ermcli.runtime.parts import Parts
from ermcli.solve.problem import Problem, Solution
from ermcli.solve.solver import Solver

POLYNOMIAL_ADVICE = "High powers are nearly dependent: lower the degree, or centre as in poly(I(x-2000),8)."


@dataclass(frozen=True, eq=False)
class Trainer:
    """Everything that does not depend on λ, done once. For a fold, pass `schema.on(subset)`.

    trainer = Trainer.of(infer_schema(table, options.columns), options)
    model = trainer.model(lam, trainer.solve(lam))
    """

    options: Options
    encoding: Encoding
    rows: Parts[Block]  # before any class weights
    where: Callable[[int], str]  # names a row by its id
    objective: Objective  # at λ = 0
    problem: Problem
    observed: Parts[Block]  # the table's own rows, which `with_rows` may replace by a summary
    notes: Sequence[str]
    lenders: Sequence[Solver] = ()  # solvers that have already conditioned these rows
    start: Solutions | None = None  # near the optimum at the default λ

    @staticmethod
    def of(schema: Schema, options: Options, may_separate: bool = False) -> "Trainer":
        """Beside s() or words(), a plain term that separates gets a strength too, unless `may_separate`."""
        options, choices = with_loss(options, schema)
        kind, table = find_loss(str(options.loss)), schema.table
        searched = None
        if options.columns.auto:
            schema, searched = choose_terms(schema, *_encoded(schema, options, kind), options, kind)
        encoding, rows = _encoded(schema, options, kind)
        if options.has_own_strengths:
            return _with_own_strengths(options, encoding, rows, table.where, choices, searched, may_separate)
        loss, defaults = loss_with_defaults(kind, options, rows, encoding, schema.pilots)
        objective = make_objective(options, encoding, loss)
        problem = make_problem(objective, encoding, rows, table.where)
        notes = [*choices, *encoding.notes, *defaults]
        return Trainer(options, encoding, rows, table.where, objective, problem, rows, notes)

    def with_rows(self, rows: Parts[Block]) -> "Trainer":
        """The same encoding and objective on other rows."""
        problem = replace(self.problem, rows=class_weighted(rows, self.objective))
        return replace(self, rows=rows, problem=problem, lenders=())

    def with_solving(self, solving: Mapping[str, Any]) -> "Trainer":
        """The same problems under other settings."""
        return replace(self, options=replace(self.options, solving=solving), lenders=self.solvers)

    def with_penalty(self, reg: str, factors: Mapping[str, float], standardize: bool = False) -> "Trainer":
        """The same weights under another penalty, so baselines stay as they are."""
        options = replace(self.options, reg=reg, penalty_factor=factors, standardize=standardize)
        objective = make_objective(options, self.encoding, self.objective.loss)
        return replace(self.with_objective(objective), options=options)

    def with_objective(self, objective: Objective) -> "Trainer":
        """One that differs only in its penalty."""
        problem = make_problem(objective, self.encoding, self.rows, self.where)
        return replace(self, objective=objective, problem=problem, lenders=self.solvers)

    @cached_property
    def solvers(self) -> list[Solver]:
        settings = self.options.settings
        if not self.lenders:
            problems = subproblems(self.problem, self.encoding)
            settings = replace(settings, time_limit=settings.time_limit / len(problems))
            return [Solver(problem, settings) for problem in problems]
        settings = replace(settings, time_limit=settings.time_limit / len(self.lenders))
        return [Solver(replace(self.problem, rows=s.problem.rows), settings, s.data) for s in self.lenders]

    @property
    def deviations(self) -> Array:
        """The standard deviation of each weight's column."""
        return self.solvers[0].data.scaling.deviation

    @cached_property
    def default_lambda(self) -> float:
        if self.options.has_own_strengths:
            return 1.0
        return default_lambda(self.rows, self.encoding, self.objective.loss, self.cost_of_weight)

    def cost_of_weight(self, size: float) -> float:
        """What λ multiplies, if one weight has this size and the others are 0."""
        if self.problem.written and not self.options.has_built_in_penalty:
            return self.problem.written.lambda_terms(size)
        return self.objective.penalty.value(np.array([size]))

    @cached_property
    def null_risk(self) -> float:
        return sum(float(solver.null_risk()) for solver in self.solvers)

    def largest_lambda(self) -> float:
        return max(solver.largest_lambda() for solver in self.solvers)

    def asked_lambda(self) -> float | None:
        """λ as the options give it; None if they leave it open."""
        if not self.options.penalised:
            return 0.0
        if self.options.has_own_strengths and self.options.lam is None:
            return self.default_lambda
        return self.options.lam if self.options.C is None else 1 / (self.encoding.mass * self.options.C)

    def solve(self, lam: float, start: Solutions | None = None) -> Solutions:
        with self._advice_on_failure():
            return [solver.solve(lam, earlier) for solver, earlier in self._with_starts(start)]

    def path(self, lambdas: Sequence[float], start: Solutions | None = None) -> Iterator[Solutions]:
        """The solutions at each λ in turn. An error ends it."""
        with self._advice_on_failure():
            paths = [solver.path(lambdas, earlier) for solver, earlier in self._with_starts(start)]
            yield from zip(*paths, strict=True)

    def _with_starts(self, start: Solutions | None) -> Iterator[tuple[Solver, Solution | None]]:
        starts: Sequence[Solution | None] = start or self.start or [None] * len(self.solvers)
        return zip(self.solvers, starts, strict=True)

    @contextmanager
    def _advice_on_failure(self) -> Iterator[None]:
        try:
            yield
        except UncertifiedError as error:
            if any(isinstance(term, Polynomial) for term in self.encoding.terms):
                error.args = (f"{error} {POLYNOMIAL_ADVICE}",)
            raise

    def model(
        self, lam: float, solutions: Solutions, notes: Sequence[str] = (), predicts: bool = True
    ) -> FittedModel:
        """Without `predicts`, the model serves only for risks, which saves the pass for smearing."""
        solution, written = joined(solutions), self.problem.written
        limits = [each for each in (self.problem.constraints, written and written.at(lam)) if each]
        return FittedModel(
            objective=replace(self.objective, lam=float(lam)),
            encoding=self.encoding,
            # Adding zero turns −0.0 into 0.0.
            coefficients=solution.weights + 0.0,
            bias=np.asarray(solution.intercept + 0.0),
            deviations=self.deviations,
            risks={
                "empirical": float(solution.risk),
                "penalty": float(solution.penalty),
                "objective": float(solution.objective),
                "intercept_only": self.null_risk,
            },
            certificate=solution.certificate,
            rows={"used": self.encoding.rows_used, "dropped": self.encoding.rows_dropped},
            notes=[*self.notes, *notes, *zeroed_notes(solution), *self._solver_notes(solution)],
            binding=[text for each in limits for text in each.binding(solution.weights)],
            na=sorted(self.options.read.gap_marks),
            rank=len(solution.weights)
            + self.objective.intercept
            - len(solution.constant)
            - len(solution.dependent),
            smearing=self._smearing(solution) if predicts else NO_SMEARING,
        )

    def _solver_notes(self, solution: Solution) -> list[str]:
        named, proof = (self.options.settings.solver or "").upper(), solution.certificate
        if not named or named in proof.solver or not self.objective.loss.convex:
            return []
        other = proof.solver if self.problem.is_written else "erm's own methods"
        return [f"--solver {named} did not reach the optimum by itself here, so {other} did."]

    def _smearing(self, solution: Solution) -> Smearing:
        transform = self.encoding.target_transform
        if transform is None or not isinstance(self.objective.loss, Squared):
            return NO_SMEARING
        return smearing(self.observed, solution.weights, solution.intercept, transform)


def _encoded(schema: Schema, options: Options, kind: type[Loss]) -> tuple[Encoding, Parts[Block]]:
    encoding = make_encoding(schema, options, takes_classes(kind))
    if takes_classes(kind):
        check_classes(schema, encoding, kind)
    rows = encode(schema.table, encoding)
    check_domain(schema.table, rows, encoding, kind)
    return encoding, rows


def _with_own_strengths(
    options: Options,
    encoding: Encoding,
    rows: Parts[Block],
    where: Callable[[int], str],
    choices: list[str],
    searched: Tuner | None,
    may_separate: bool,
) -> Trainer:
    """A plain term gets a strength only with --auto, or if it would have no sound optimum without one."""
    kind, notes = find_loss(str(options.loss)), [*choices, *encoding.notes]
    is_shrunk = np.repeat(
        [t.is_shrunk or options.columns.auto for t in encoding.terms], [t.width for t in encoding.terms]
    )
    if is_crowded(int(np.count_nonzero(~is_shrunk)), counted_rows(encoding)):
        is_shrunk[:] = True
        notes.append("With so many weights for the rows, every term has an l2 penalty by default.")
    separating: list[str] = []
    while True:
        strengths = choose_strengths(rows, encoding, options, kind, is_shrunk, searched)
        objective = replace(
            make_objective(options, encoding, strengths.loss), penalty_factors=strengths.factors
        )
        problem = make_problem(objective, encoding, rows, where)
        remarks = [*strengths.notes, *default_notes(strengths.loss, options)]
        if separating:
            remarks.append(
                f"The terms of {named(separating)} have an l2 penalty by default, because of separation."
            )
        trainer = Trainer(
            options, encoding, rows, where, objective, problem, rows, notes + remarks, start=strengths.start
        )
        if may_separate or is_shrunk.all() or not isinstance(strengths.loss, Saturating):
            return trainer
        try:
            return replace(trainer, start=trainer.solve(trainer.default_lambda), lenders=trainer.solvers)
        except SeparationError as error:
            is_named = np.isin(encoding.names, error.columns) & ~is_shrunk
            is_named = is_named if is_named.any() else ~is_shrunk
            separating += [encoding.names[at] for at in np.flatnonzero(is_named)]
            is_shrunk |= is_named
