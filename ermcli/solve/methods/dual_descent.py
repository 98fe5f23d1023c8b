"""Dual coordinate descent with shrinking, for kinks under a ridge penalty (Hsieh and others 2008).

With the columns scaled so that the penalty is ‖v‖² / 2, the dual is a quadratic over a box:

    maximise  −‖Σ uᵢaᵢxᵢ‖² / 2 − Σ uᵢaᵢ·placeᵢ     over lowᵢ ≤ aᵢ ≤ highᵢ,     with v = −Σ uᵢaᵢxᵢ

One multiplier is updated at the cost of one row, so no Hessian is needed. That suits sparse and
square tables. A free intercept b adds the constraint Σ uᵢaᵢ = 0, which is met by the method of multipliers:
ρ(Σ uᵢaᵢ)² / 2 is taken from the dual, and b moves by −ρ Σ uᵢaᵢ after each epoch.

Once it is known which multipliers are inside their boxes, the rest is a linear system, on which a few slow
directions hold descent back. The multipliers' latest moves lie along those, so the dual is now and then
maximised over their span, much as in Anderson acceleration (Bertrand and Massias 2021).
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.arrays import Array
from ermcli.solve.methods.method import Goal, Method, log_step
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.scaled_problem import ScaledProblem

INNER_GAIN = 0.1  # the shrunk set is swept until its gap is this share of the last full one
MOST_EPOCHS = 600  # in passes over all the rows
LEAST_ROWS_PER_EPOCH = 200  # what a call costs, in rows
FEW_COLUMNS, DOMINANCE = 50, 10
# An extrapolation looks back so many times. They are this many epochs apart, or this share of all so far.
MEMORY, FEWEST_BETWEEN, BETWEEN_SHARE = 8, 8, 0.02
GOAL_SLACK = 20  # times the goal: the last digits cost most here
NEARLY = 1e-6  # a gap at which the next method is better started from here than afresh


@dataclass(frozen=True)
class DualDescent:
    goal: Goal
    otherwise: Method  # the start to use if this one crawls
    name: str = "dual-descent"

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        return self._descended(problem, iterate) or self.otherwise(problem, iterate)

    def _descended(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        from ermcli.solve.methods.box_dual import BoxDual  # it loads numba

        began, dual = time.perf_counter(), BoxDual(problem, iterate.theta[-1])
        if (last := problem.risk.cache.dual_sums) and iterate.theta[:-1].any():
            dual.start_from(last.multipliers)
        budget = MOST_EPOCHS * len(dual.terms)
        epochs, due = 0, FEWEST_BETWEEN
        earlier: list[Array] = []  # multipliers
        while True:
            gap, objective, active = dual.survey()
            progress.report(f"Descending in the dual: gap {gap / objective:.0e}")
            if (finished := gap <= GOAL_SLACK * self.goal.gap * objective) or budget <= 0:
                break
            inner_gap, wanted = np.inf, max(INNER_GAIN * gap, GOAL_SLACK / 2 * self.goal.gap * objective)
            budget -= len(dual.terms)
            while inner_gap > wanted and budget > 0:
                budget -= max(len(active), LEAST_ROWS_PER_EPOCH)
                active, inner_gap = dual.swept(active, seed=(epochs := epochs + 1))
                if not len(active):
                    break
                if epochs >= due and inner_gap > wanted:
                    due = epochs + max(FEWEST_BETWEEN, int(BETWEEN_SHARE * epochs))
                    earlier = [*earlier[-MEMORY:], dual.multipliers.copy()]
                    if len(earlier) > MEMORY // 2:
                        dual.extrapolate(active, earlier[:-1])
        log_step(self.name, problem, began, gap / objective)
        if not gap <= NEARLY * objective:
            return None
        return replace(dual.iterate(iterate, self.name), gap=gap / objective, finished=finished)


def is_ill_conditioned(problem: ScaledProblem) -> bool:
    """A few columns in large units make all rows nearly parallel, and each update undoes the last."""
    scaling, live = problem.risk.scaling, problem.live[:-1]
    sizes = np.sort(
        (scaling.deviation / scaling.scale)[live] ** 2 / problem.nonsmooth.penalty.square[:-1][live]
    )
    return bool(sizes[-FEW_COLUMNS:].sum() > DOMINANCE * sizes[:-FEW_COLUMNS].sum())
