"""Certified optima of a convex problem whose columns are scaled, at one λ or at many."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from ermcli.arrays import Array
from ermcli.errors import NoOptimumError, SeparationError, UncertifiedError
from ermcli.objective.feasibility import feasible_weights
from ermcli.objective.losses.loss import ConvexLoss, LogLinkLoss, ProportionLoss, Saturating
from ermcli.solve.certify import Verdict
from ermcli.solve.condition.columns import Conditioned
from ermcli.solve.condition.outliers import FarCells
from ermcli.solve.condition.rank import Rank, find_dependent
from ermcli.solve.condition.separation import runaway_direction, runaway_levels
from ermcli.solve.condition.start import cold_start, iterate_at
from ermcli.solve.least_norm import least_norm
from ermcli.solve.methods.method import Goal, run
from ermcli.solve.methods.polish import refined
from ermcli.solve.optimum import certificate_of, optimum
from ermcli.solve.path.follower import Follower
from ermcli.solve.plan import own_methods, plan
from ermcli.solve.problem import Problem, Settings, Solution
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import build_nonsmooth_term
from ermcli.solve.scaled.risk import QR_RESOLUTION, Risk
from ermcli.solve.scaled.scaled_problem import ScaledProblem

REFINED_CELLS = 300_000  # extended precision is slow, so larger tables get it only when they need it
IN_DIRECTION = 1e-6  # of a runaway direction's largest entry
NULL_FIT = Goal(gain=1e-20, gap=1e-12)
FIRST_GAIN = 0.01  # of the risk, at the largest λ of a penalty that sets no weight to zero
_SEPARATED = {
    LogLinkLoss.kind: "the rows with a target of zero",
    ProportionLoss.kind: "successes from failures",
}


@dataclass
class ConditionedSolver:
    problem: Problem
    settings: Settings
    data: Conditioned
    # With far cells among the rows, the caller has judged rank and separation.
    far: FarCells | None = None
    may_depend: Array | None = None
    checks_separation: bool = True
    needs_qr: bool = False

    def __post_init__(self) -> None:
        data, loss, self.scaling = self.data, self.problem.loss, self.data.scaling
        assert isinstance(loss, ConvexLoss)
        far_rows = None if self.far is None else self.far.shifted(data.scaling.shift).rows
        self.risk = Risk(data.rows, loss, data.scaling, data.shape, data.mass, far_rows=far_rows)
        self._may_separate = isinstance(loss, Saturating) and self.checks_separation
        self._is_bounded = not self._may_separate  # an optimum at one λ shows that every λ above 0 has one
        self._by_exempt: dict[bytes, tuple[Risk, Array, Array]] = {}

    def solve(self, lam: float, start: Solution | None = None) -> Solution:
        scaled, dependent = self.scaled(lam)
        first = self._start(scaled, start)
        attempts = plan(scaled, first, self.settings, warm=start is not None)
        verdict = optimum(scaled, first, attempts, self.settings.tol, partial(self._check_finite, scaled))
        self._is_bounded = True
        return self._solution(scaled, least_norm(scaled, verdict, self.settings.tol), dependent)

    def stretch(self, lambdas: Sequence[float], start: Solution | None) -> list[Solution]:
        """The optima at as many of the first λ as a path's method finds at once, which may be none."""
        if self.problem.is_written or not (self._is_bounded and min(lambdas) > 0):
            return []
        scaled = self._follower.problem
        verdicts = self._follower.stretch(lambdas, partial(self._start, scaled, start))
        return [self._solution(scaled, verdict, np.zeros(0, dtype=np.intp)) for verdict in verdicts]

    @cached_property
    def _follower(self) -> Follower:
        return Follower(self.scaled(1.0)[0], self.settings)

    def refuse_separation(self, lam: float) -> None:
        """Raises if there is no finite optimum."""
        if self._may_separate and self.scaled(lam)[0].nonsmooth.penalty.exempt[: -self.scaling.classes].any():
            with suppress(UncertifiedError):
                self.solve(lam)

    def largest_lambda(self) -> float:
        """From the gradient at the fit with no penalised weight. Constraints other than signs are ignored."""
        scaled, _ = self.scaled(1.0)
        nonsmooth, penalty = scaled.nonsmooth, scaled.nonsmooth.penalty
        unbound = replace(
            nonsmooth, matrix=nonsmooth.matrix[:0], bound=nonsmooth.bound[:0], equal=nonsmooth.equal[:0]
        )
        bare = replace(scaled, nonsmooth=unbound, live=scaled.live & penalty.exempt)
        found = run(
            own_methods(bare, NULL_FIT, warm=False), bare, cold_start(bare, np.zeros(self.scaling.width))
        )
        gradient = scaled.risk.dual_sums(found.multipliers).gradient
        descent = nonsmooth.allowed(-gradient) * (scaled.live & ~penalty.exempt)
        if penalty.unit.any():
            return float(penalty.dual_norms(descent).max()) * (1 + 1e-9)
        return float(penalty.conjugate(descent)) / max(FIRST_GAIN * scaled.risk.value(found.point), 1e-300)

    def scaled(self, lam: float) -> tuple[ScaledProblem, Array]:
        """The problem at this λ, and the columns left out because others span them."""
        # Bound afresh each time, since reweighting changes its penalty between solves.
        nonsmooth = build_nonsmooth_term(self.problem, self.scaling, lam)
        key = nonsmooth.penalty.exempt.tobytes()
        if key not in self._by_exempt:
            live = self.scaling.per_weight(~self.data.idle, self.problem.intercept) | nonsmooth.tied
            self._by_exempt[key] = self._without_dependent(ScaledProblem(self.risk, nonsmooth, live))
        risk, live, dependent = self._by_exempt[key]
        return ScaledProblem(risk, nonsmooth, live), dependent

    def _without_dependent(self, scaled: ScaledProblem) -> tuple[Risk, Array, Array]:
        scaling = self.scaling
        if self._may_separate and len(levels := runaway_levels(scaled)):
            self._refuse(levels)
        free = (scaled.live & scaled.nonsmooth.free)[:: scaling.classes]
        order = np.append(scaling.width, self._file_order)
        rank = (
            Rank(order[:0], needs_qr=True)
            if self.needs_qr
            else find_dependent(scaled.risk, order[free[order]])
        )
        if self.may_depend is not None and not np.isin(rank.dependent, self.may_depend).all():
            rank = Rank(np.intersect1d(rank.dependent, self.may_depend), needs_qr=True)
        live = scaled.live & ~scaling.per_weight(np.isin(np.arange(scaling.width), rank.dependent), False)
        if scaling.classes > 1:  # adding one number to a free column's weights changes nothing
            live[:: scaling.classes] &= ~free
        return (
            replace(scaled.risk, resolution=QR_RESOLUTION) if rank.needs_qr else scaled.risk,
            live,
            rank.dependent,
        )

    def _start(self, scaled: ScaledProblem, start: Solution | None) -> Iterate:
        return (
            cold_start(scaled, self._feasible_weights) if start is None else self._warm_start(scaled, start)
        )

    def _warm_start(self, scaled: ScaledProblem, start: Solution) -> Iterate:
        theta, classes = self.scaling.point_of(start.weights, start.intercept), self.scaling.classes
        if classes > 1:
            theta -= scaled.nonsmooth.free * np.repeat(theta[::classes], classes)
        return iterate_at(scaled, theta)

    def _solution(self, scaled: ScaledProblem, verdict: Verdict, dependent: Array) -> Solution:
        risk, nonsmooth, classes = scaled.risk, scaled.nonsmooth, self.scaling.classes
        weights, intercept = self.scaling.table_weights(self._centred(scaled, verdict.iterate.theta))
        is_least_squares = risk.loss.quadratic and nonsmooth.free.all() and scaled.size
        if is_least_squares and (risk.needs_qr or risk.shape.cells <= REFINED_CELLS):
            weights, intercept = refined(scaled, self.problem.rows, verdict.iterate)
        constant = np.flatnonzero(
            self.data.idle & (nonsmooth.penalty.exempt & ~nonsmooth.tied)[::classes][:-1]
        )
        named = self._named(constant), self._named(dependent)
        return Solution(
            weights, intercept, float(verdict.risk), verdict.penalty, certificate_of(verdict), *named
        )

    @cached_property
    def _file_order(self) -> Array:
        return np.arange(self.scaling.width) if self.problem.order is None else np.asarray(self.problem.order)

    @cached_property
    def _feasible_weights(self) -> Array:
        if self.problem.constraints is None:
            return np.zeros(self.scaling.width)
        return feasible_weights(self.problem.constraints, self.scaling.scale)

    def _named(self, columns: Array) -> list[str]:
        if not len(columns):
            return []
        return [self.problem.names[at] for at in self._file_order[np.isin(self._file_order, columns)]]

    def _centred(self, scaled: ScaledProblem, theta: Array) -> Array:
        """Raising every class's score alike changes nothing, so free rows of θ are made to sum to 0."""
        if self.scaling.classes == 1:
            return theta
        theta, free = theta.copy(), np.flatnonzero(scaled.nonsmooth.free[:: self.scaling.classes])
        self.scaling.shaped(theta)[free] -= self.scaling.shaped(theta)[free].mean(axis=1, keepdims=True)
        if self.problem.intercept:
            self.scaling.shaped(theta)[-1] -= self.scaling.table_weights(theta)[1].mean()
        return theta

    def _check_finite(self, scaled: ScaledProblem, located: Iterate) -> None:
        if not self._may_separate:
            return
        direction = runaway_direction(scaled, located.point)
        if direction is not None:
            sizes = (
                np.abs(self._centred(scaled, direction)).reshape(-1, self.scaling.classes)[:-1].max(axis=1)
            )
            self._refuse(np.flatnonzero(sizes > IN_DIRECTION * np.abs(direction).max()))

    def _refuse(self, columns: Array) -> NoReturn:
        names = self._named(columns)
        if not names:
            raise NoOptimumError(
                "There is no finite optimum: every target is zero, or an outcome never occurs, so the "
                "intercept would move without limit. Check the target."
            )
        listed = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
        what = _SEPARATED.get(self.problem.loss.kind, "the classes")
        raise SeparationError(
            f"There is no finite optimum: {listed} can separate {what}, wholly or in part, "
            "so the weights would grow without limit. Penalise them, for example with --reg l2.",
            names,
        )
