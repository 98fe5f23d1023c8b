"""Which method follows a path, if any does, and when to stop trying it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.loss import is_piecewise
from ermcli.solve.certify import Verdict
from ermcli.solve.methods.method import log_step
from ermcli.solve.path.continuation import Continuation
from ermcli.solve.path.ridge import RidgePath
from ermcli.solve.path.stretch import Judge
from ermcli.solve.problem import Settings
from ermcli.solve.scaled.scaled_problem import ScaledProblem

STRETCH_CELLS = 400_000  # in the weights or the scores of all its points
MOST_FAILURES_IN_A_ROW = 3


class PathMethod(Protocol):
    name: str

    def __call__(self, lambdas: Array, theta: Array) -> list[Verdict]:
        """Certified optima at the first few of these λ, or at none. θ is near the first."""


@dataclass
class Follower:
    problem: ScaledProblem  # at λ = 1
    method: PathMethod
    failures: int = 0

    def stretch(self, lambdas: Sequence[float], theta: Array) -> list[Verdict]:
        if self.failures >= MOST_FAILURES_IN_A_ROW:
            return []
        shape, began, verdicts = self.problem.risk.shape, time.perf_counter(), []
        most = max(STRETCH_CELLS // (max(shape.rows, shape.width) * shape.classes), 1)
        with suppress(np.linalg.LinAlgError):
            verdicts = self.method(np.array(lambdas[:most]), theta)
        if verdicts:
            log_step(self.method.name, self.problem, began, max(verdict.gap for verdict in verdicts))
        self.failures = 0 if verdicts else self.failures + 1
        return verdicts


def follower_for(problem: ScaledProblem, settings: Settings) -> Follower | None:
    """The problem is at λ = 1."""
    if not (settings.presolve and not settings.solver and _is_plain(problem)):
        return None
    risk, is_ridge = problem.risk, problem.risk.loss.quadratic and problem.nonsmooth.smooth
    if not (risk.shape.decomposes() if is_ridge else risk.shape.suits_continuation(is_piecewise(risk.loss))):
        return None
    judge = Judge(problem, risk.rows.joined(lambda block: block.ids), settings.tol)
    return Follower(problem, RidgePath(judge) if is_ridge else Continuation(judge))


def _is_plain(problem: ScaledProblem) -> bool:
    """A loss with no kink, rows in memory, and on every weight a penalty that has a step of its own."""
    risk, nonsmooth, shape = problem.risk, problem.nonsmooth, problem.risk.shape
    weights = problem.live[: -shape.classes]
    penalises_all = bool(weights.any()) and not nonsmooth.penalty.exempt[: -shape.classes][weights].any()
    is_group_lasso = nonsmooth.penalty.sparse and not (nonsmooth.signed or len(nonsmooth.bound))
    is_at_hand = risk.rows.in_memory and shape.rows <= shape.gatherable
    is_smooth = risk.loss.inherent_smoothing > 0
    return (
        penalises_all
        and (nonsmooth.is_separable or is_group_lasso)
        and is_at_hand
        and is_smooth
        and not risk.needs_qr
    )
