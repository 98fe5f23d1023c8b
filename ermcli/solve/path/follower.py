"""Which method follows a path, if any does, and when to stop trying it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.loss import is_piecewise
from ermcli.solve.certify import Verdict
from ermcli.solve.methods.method import log_step
from ermcli.solve.methods.smoothing import smoothing_for
from ermcli.solve.path.continuation import Continuation
from ermcli.solve.path.ridge import RidgePath
from ermcli.solve.path.stretch import Judge
from ermcli.solve.problem import Settings
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.scaled_problem import ScaledProblem

STRETCH_CELLS = 400_000  # in the weights or the scores of all its points
MOST_FAILURES = 3
KEPT_COPIES = 4  # each fold keeps its copy of a tall table
ROUND_SHARE = 0.03  # of the rows, which a loss must have in its rounded corner for Newton's method


class PathMethod(Protocol):
    name: str

    def __call__(self, lambdas: Array, theta: Array) -> list[Verdict]:
        """Certified optima at the first few of these λ, or at none. θ is near the first."""


@dataclass
class Follower:
    problem: ScaledProblem  # at λ = 1
    settings: Settings
    _method: PathMethod | None = None
    _failures: int = 0

    def stretch(self, lambdas: Sequence[float], start: Callable[[], Iterate]) -> list[Verdict]:
        """`start` gives an iterate near the first optimum."""
        if self._failures >= MOST_FAILURES:
            return []
        shape, began, verdicts = self.problem.risk.shape, time.perf_counter(), []
        self._method = self._method or self._chosen(len(lambdas), start)
        if self._method:
            most = max(STRETCH_CELLS // (max(shape.rows, shape.width) * shape.classes), 1)
            with suppress(np.linalg.LinAlgError):
                verdicts = self._method(np.array(lambdas[:most]), start().theta)
            if verdicts:
                log_step(self._method.name, self.problem, began, max(verdict.gap for verdict in verdicts))
        self._failures += not verdicts
        return verdicts

    def _chosen(self, count: int, start: Callable[[], Iterate]) -> PathMethod | None:
        """For this many values of λ."""
        problem, risk, shape = self.problem, self.problem.risk, self.problem.risk.shape
        if self.settings.solver or not (self.settings.presolve and _is_plain(problem)):
            return None
        if smoothing_for(risk, start(), ROUND_SHARE):
            return None
        is_ridge = risk.loss.quadratic and problem.nonsmooth.smooth
        if not (shape.decomposes(count) if is_ridge else shape.suits_continuation(is_piecewise(risk.loss))):
            return None
        judge = Judge(problem, risk.rows.joined(lambda block: block.ids), self.settings.tol)
        return RidgePath(judge) if is_ridge else Continuation(judge)


def _is_plain(problem: ScaledProblem) -> bool:
    """A loss with no kink, rows in memory, and on every weight a penalty that has a step of its own."""
    risk, nonsmooth, shape = problem.risk, problem.nonsmooth, problem.risk.shape
    weights = problem.live[: -shape.classes]
    penalises_all = bool(weights.any()) and not nonsmooth.penalty.exempt[: -shape.classes][weights].any()
    is_group_lasso = nonsmooth.penalty.sparse and not (nonsmooth.signed or len(nonsmooth.bound))
    copies = KEPT_COPIES if shape.rows > shape.width else 1
    is_at_hand = risk.rows.in_memory and copies * shape.rows <= shape.gatherable
    is_smooth = risk.loss.inherent_smoothing > 0
    return (
        penalises_all
        and (nonsmooth.is_separable or is_group_lasso)
        and is_at_hand
        and is_smooth
        and not risk.needs_qr
    )
