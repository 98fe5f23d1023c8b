"""From a surveyed table and options to solutions at any λ, and from solutions to a model."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ermcli.data.block import Block
from ermcli.data.encode import encode
from ermcli.data.options import Names
from ermcli.data.parts import Parts
from ermcli.data.survey import Survey
from ermcli.data.wording import named
from ermcli.errors import UsageError
from ermcli.model.defaults import default_lambda, pilot_spread
from ermcli.model.model import Model
from ermcli.model.objective import Objective, against_the_rest, weighted_by_class
from ermcli.model.options import Options, takes_classes
from ermcli.model.target import check_classes, check_counts, with_loss
from ermcli.objective.constraints import build_constraints
from ermcli.objective.loss import Loss
from ermcli.objective.penalties import GroupLasso
from ermcli.objective.registry import find_loss
from ermcli.objective.shares import build_factors, build_groups
from ermcli.progress import report
from ermcli.solve.problem import Certificate, Problem, Settings, Solution
from ermcli.solve.solver import Solver

# One solution, or one for each class against the rest.
Solutions = Sequence[Solution]


class Trainer:
    """Everything that does not depend on λ, done once. For a fold, pass `survey.on(subset)`.

    trainer = Trainer(survey_table(table, options.columns), options)
    model = trainer.model(lam, trainer.solve(lam))
    """

    def __init__(self, survey: Survey, options: Options) -> None:
        self.options, choices = with_loss(options, survey)
        kind = find_loss(str(self.options.loss))
        self.encoding = survey.encoding(classes=takes_classes(kind), drop_baselines=options.drops_baselines)
        self.notes = [*choices, *self.encoding.notes]
        if takes_classes(kind):
            check_classes(survey, self.encoding, kind)
        self.rows = encode(survey.table, self.encoding)  # before any class weights
        check_counts(survey.table, self.rows, self.encoding, kind)
        self.objective = self._objective(self._loss(kind))  # at λ = 0
        self.problem = self._problem()

    @cached_property
    def solvers(self) -> list[Solver]:
        problems = [self.problem]
        if self.objective.loss.kind == "margin" and (count := len(self.encoding.classes or [])) > 2:
            views = (self.problem.rows.view(partial(_one_class, position=at)) for at in range(count))
            problems = [replace(self.problem, rows=rows) for rows in views]
        return [Solver(problem, self._settings(len(problems))) for problem in problems]

    def with_rows(self, rows: Parts[Block]) -> "Trainer":
        """The same encoding and objective on other rows."""
        other = copy(self)
        for name in ("solvers", "default_lambda", "null_risk"):
            vars(other).pop(name, None)
        other.rows, other.problem = rows, replace(self.problem, rows=self._class_weighted(rows))
        return other

    def with_solving(self, solving: Mapping[str, Any]) -> "Trainer":
        """The same conditioned problems under other settings."""
        other = copy(self)
        other.options = replace(self.options, solving=solving)
        settings = other._settings(len(self.solvers))
        other.solvers = [Solver(solver.problem, settings, solver.data) for solver in self.solvers]
        return other

    @cached_property
    def default_lambda(self) -> float:
        return default_lambda(self.rows, self.encoding, self.objective.loss, self.objective.penalty)

    @cached_property
    def null_risk(self) -> float:
        return sum(float(solver.null_risk()) for solver in self.solvers)

    def largest_lambda(self) -> float:
        return max(solver.largest_lambda() for solver in self.solvers)

    def asked_lambda(self) -> float | None:
        """λ as the options give it; None if they leave it open."""
        if not self.options.penalised:
            return 0.0
        return self.options.lam if self.options.C is None else 1 / (self.encoding.mass * self.options.C)

    def solve(self, lam: float, start: Solutions | None = None) -> Solutions:
        starts: Sequence[Solution | None] = start or [None] * len(self.solvers)
        return [solver.solve(lam, earlier) for solver, earlier in zip(self.solvers, starts, strict=True)]

    def model(self, lam: float, solutions: Solutions, notes: Sequence[str] = ()) -> Model:
        weights, intercept = solutions[0].weights, solutions[0].intercept
        if len(solutions) > 1:
            weights = np.column_stack([solution.weights for solution in solutions])
            intercept = np.array([solution.intercept for solution in solutions])
        risk = float(sum(solution.risk for solution in solutions))
        penalty = float(sum(solution.penalty for solution in solutions))
        constraints = self.problem.constraints
        return Model(
            objective=replace(self.objective, lam=float(lam)),
            encoding=self.encoding,
            # Adding zero turns −0.0 into 0.0.
            coefficients=weights + 0.0,
            bias=np.asarray(intercept + 0.0),
            deviations=self.solvers[0].data.scaling.deviation,
            risks={
                "empirical": risk,
                "penalty": penalty,
                "objective": risk + penalty,
                "intercept_only": self.null_risk,
            },
            certificate=_joint_certificate(solutions),
            rows={"used": self.encoding.rows_used, "dropped": self.encoding.rows_dropped},
            notes=[*self.notes, *notes, *_zeroed_notes(solutions)],
            binding=constraints.binding(weights) if constraints else [],
            na=sorted(self.options.read.gap_marks),
        )

    def _loss(self, kind: type[Loss]) -> Loss:
        values = self.options.parameters_of(kind)
        for parameter in kind.parameters:
            if parameter.per_spread and parameter.name not in values:
                report("Measuring the residuals' spread")
                spread = pilot_spread(self.rows, self.encoding, self.options.settings.seed)
                values[parameter.name] = value = parameter.per_spread * spread
                self.notes.append(
                    f"--{parameter.name} is {value:.6g} by default: "
                    f"{parameter.per_spread:g} times the robust spread of a pilot fit's residuals."
                )
        return kind(**values)

    def _objective(self, loss: Loss) -> Objective:
        options = self.options
        masses = (self.encoding.class_masses or []) if options.class_weight else []
        return Objective(
            loss,
            options.penalty,
            lam=0.0,
            standardize=bool(options.standardize),
            intercept=bool(options.intercept),
            class_weights=[sum(masses) / len(masses) / mass if mass else 1.0 for mass in masses],
            penalty_factors={name: float(factor) for name, factor in options.penalty_factor.items()},
            groups=[self._patterns(names) for names in _listed(options.group)],
            nonneg=self._patterns(options.nonneg),
            nonpos=self._patterns(options.nonpos),
            constraints=_listed(options.constraint),
        )

    def _patterns(self, names: Names) -> list[str]:
        """Split at commas, except those in a weight's or a column's own name."""
        patterns = []
        for text in _listed(names):
            whole = text in self.encoding.names or text in self.encoding.features
            if not text.strip(", "):
                raise UsageError("--nonneg, --nonpos and --group need at least one column's name.")
            patterns += [text] if whole else [piece.strip() for piece in text.split(",") if piece.strip()]
        return patterns

    def _settings(self, problems: int) -> Settings:
        settings = self.options.settings
        return replace(settings, time_limit=settings.time_limit / problems)

    def _class_weighted(self, rows: Parts[Block]) -> Parts[Block]:
        weights = self.objective.class_weights
        return rows.view(partial(weighted_by_class, class_weights=weights)) if weights else rows

    def _problem(self) -> Problem:
        objective, encoding, rows = self.objective, self.encoding, self._class_weighted(self.rows)
        names = columns = encoding.names
        if encoding.categories:
            columns = [encoding.features[position] for position in encoding.groups.tolist()]
        is_grouped = isinstance(objective.penalty, GroupLasso)
        return Problem(
            rows,
            names,
            objective.loss,
            objective.penalty,
            classes=len(encoding.classes or []) if objective.loss.kind == "multiclass" else 1,
            intercept=objective.intercept,
            standardize=objective.standardize,
            factors=build_factors(names, columns, objective.penalty_factors),
            groups=build_groups(names, columns, objective.groups) if is_grouped else None,
            constraints=build_constraints(
                names, columns, objective.nonneg, objective.nonpos, objective.constraints
            ),
            order=encoding.order,
        )


def _listed(value: Sequence | str) -> list:
    return [value] if isinstance(value, str) else list(value)


def _one_class(block: Block, position: int) -> Block:
    return replace(block, target=against_the_rest(block.target, position))


def _joint_certificate(solutions: Solutions) -> Certificate:
    """The weakest of the claims, which then holds for the sum of the objectives."""
    certificates = [solution.certificate for solution in solutions]
    unproven = [certificate for certificate in certificates if certificate.status != "optimal"]
    bounds = [
        solution.objective * (1 - certificate.gap)
        if certificate.lower_bound is None
        else certificate.lower_bound
        for solution, certificate in zip(solutions, certificates, strict=True)
    ]
    return Certificate(
        status=(unproven or certificates)[0].status,
        gap=float(max(certificate.gap for certificate in certificates)),
        solver=", ".join(dict.fromkeys(certificate.solver for certificate in certificates)),
        lower_bound=float(sum(bounds)) if unproven else None,
    )


def _zeroed_notes(solutions: Solutions) -> list[str]:
    first = solutions[0]
    reasons = {"for never varying": first.constant, "for depending on earlier columns": first.dependent}
    return [f"Gave a weight of 0 to {named(names)}, {reason}." for reason, names in reasons.items() if names]
