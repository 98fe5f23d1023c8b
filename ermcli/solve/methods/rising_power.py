"""A start for the max norm, by continuation: ‖w‖ₚ tends to ‖w‖∞ as p grows.

From afar, a Newton step finds only a few of the weights that tie for the maximum. With p finite there is no
corner, so they all approach it together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ermcli.objective.penalties.bound import BoundNorm
from ermcli.solve.methods.method import Method, run
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.scaled_problem import ScaledProblem

POWERS = (2.0, 6.0, 20.0, 60.0, 200.0, 1000.0)
WARM_POWERS = POWERS[-3:]


@dataclass(frozen=True)
class RisingPower:
    inner: Sequence[Method]
    powers: Sequence[float]
    for_kinks: Method | None = None  # the start for the interior-point method, which needs no continuation

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        if self.for_kinks and (start := self.for_kinks(problem, iterate)) and start.smoothing:
            return start
        nonsmooth, penalty = problem.nonsmooth, problem.nonsmooth.penalty
        assert isinstance(penalty, BoundNorm)
        for p in self.powers:
            rounded = replace(problem, nonsmooth=replace(nonsmooth, penalty=replace(penalty, p=p)))
            iterate = replace(run(self.inner, rounded, iterate), finished=False, gap=float("inf"))
        return iterate
