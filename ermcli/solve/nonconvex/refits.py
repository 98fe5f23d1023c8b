"""Convex fits that serve the zero-one search: starting points, and the least penalty for chosen rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.parts import MemoryParts
from ermcli.errors import NoOptimumError
from ermcli.objective.classification import Hinge, Logistic
from ermcli.objective.penalties import L2
from ermcli.progress import listening
from ermcli.solve.nonconvex.deadline import Deadline, TimedParts
from ermcli.solve.nonconvex.tally import Tally
from ermcli.solve.problem import Problem, Settings, Solution
from ermcli.solve.solver import Solver

AT_THE_MARGIN = 1e-6


class Price(NamedTuple):
    """No weights get `rows` all right with a penalty below `least`."""

    rows: Array
    least: float
    theta: Array


class Refits:
    def __init__(self, tally: Tally, deadline: Deadline) -> None:
        self.tally, self.deadline = tally, deadline

    def starts(self) -> list[Array]:
        """The logistic and hinge fits. The answer must be no worse, so they ignore the clock."""
        tally, points = self.tally, []
        for loss in (Logistic(), Hinge()):
            problem = replace(tally.problem, loss=loss, rows=MemoryParts([tally.rows]))
            found = _solved(problem, tally.lam) or _solved(_steadied(problem), 1e-8)
            if found is not None:
                points.append(self._point(found))
                tally.offer(points[-1])
                tally.offer(points[-1] * (1 + 1e-12))  # hinge leaves rows within rounding of the margin
        return points

    def peeled(self, theta: Array, rng: np.random.Generator) -> Array:
        """Give up the worst rows a few at a time and refit the hinge, which they then no longer drag."""
        tally, found = self.tally, None
        kept, pace, zeal = np.ones(len(tally.rows), bool), rng.uniform(0.2, 0.5), 10 ** rng.uniform(-0.5, 0.7)
        problem, lam = (tally.relaxed, tally.lam / zeal) if tally.goal else (_steadied(tally.problem), 1e-6)
        emphasis = tally.shares * rng.gamma(10 ** rng.uniform(0, 1.5), size=len(kept))
        emphasis /= emphasis.sum()
        while True:
            rows = np.flatnonzero(kept)
            found = self._hinge(problem, rows, emphasis[rows], lam, start=found, tol=1e-5)
            if found is None:
                return theta
            theta = self._point(found)
            tally.offer(theta * (1 + 1e-12))
            margins = tally.margins(theta)
            short = rows[margins[rows] < tally.goal - 1e-3 + 2e-3 * (not tally.goal)]
            if not 0 < len(short) < len(rows):
                return theta
            kept[short[np.argsort(margins[short])[: int(pace * len(short)) + 1]]] = False

    def price(self, rows: Array) -> Price | None:
        """Offers the point of least penalty that gives these rows a margin of 1.

        At any cost per row, the hinge's optimum is a lower bound on that penalty; at a high cost it is equal.
        """
        tally, price = self.tally, None
        for cost in min(tally.objective, 1e6) * np.array([8.0, 1e3, 1e6]):
            costs = np.full(len(rows), cost)
            if (found := self._hinge(tally.relaxed, rows, costs, tally.lam)) is None:
                break
            theta = self._point(found)
            margins = tally.margins(theta)[rows]
            least = found.objective * costs.sum() * (1 - found.certificate.gap)
            price = Price(rows[margins <= 1 + AT_THE_MARGIN], least, theta)
            if least > tally.objective:
                break
            if margins.min() >= 1 - AT_THE_MARGIN:
                hoped = least + 1 - tally.shares[rows].sum()
                if hoped < tally.objective * (1 - 1e-10):
                    self._offer_clear(rows, costs, found)
                break
        return price

    def _offer_clear(self, rows: Array, costs: Array, found: Solution) -> None:
        """Rows at a margin of 1 only up to rounding are moved just beyond it."""
        tally = self.tally
        if not tally.problem.penalty.convex:
            tally.offer(self._point(found) * (1 + 1e-12))
            found = self._hinge(tally.problem, rows, costs, tally.lam) or found
        theta = self._point(found)
        tally.offer(np.round(theta) if not theta[:-1].any() else theta)
        lift = max(float(np.max(1 + 2 * tally.rounding(theta)[rows] - tally.margins(theta)[rows])), 1e-15)
        if (
            tally.offer(theta * (1 + 2 * lift)) < np.inf
            and not tally.given_up(theta * (1 + 2 * lift))[rows].any()
        ):
            return
        # Offsets and constraints do not stretch with the weights.
        for goal in (1 + 4 * lift, 1 + 100 * lift + 1e-11):
            if lifted := self._hinge(tally.problem, rows, costs, tally.lam, goal):
                tally.offer(moved := self._point(lifted))
                if not tally.given_up(moved)[rows].any():
                    return
        for edge in (theta, np.round(theta * 2**30) / 2**30):
            tally.offer(edge, on_edge=True)

    def _hinge(
        self,
        problem: Problem,
        rows: Array,
        costs: Array,
        lam: float,
        goal: float = 1.0,
        start: Solution | None = None,
        tol: float = 1e-10,
    ) -> Solution | None:
        """Minimise Σ cost·max(goal − margin, 0) + λ·r(w) over these rows, divided by Σ cost."""
        block = replace(self.tally.rows.rows(rows), weight=costs / costs.mean())
        if goal != 1:
            block = replace(block, offset=block.offset_added((1 - goal) * block.target))
        problem = replace(problem, loss=Hinge(), rows=TimedParts([block], self.deadline))
        deviation = self.tally.scaling.deviation  # that of all the rows, and not of these
        return _solved(problem, lam / costs.sum(), start, tol, deviation)

    def _point(self, found: Solution) -> Array:
        return self.tally.scaling.point_of(found.weights, found.intercept)


def _steadied(problem: Problem) -> Problem:
    """A faint ridge gives every fit one finite optimum."""
    return replace(problem, penalty=L2(), standardize=True, factors=None)


def _solved(
    problem: Problem,
    lam: float,
    start: Solution | None = None,
    tol: float = 1e-9,
    deviation: Array | None = None,
) -> Solution | None:
    with listening(None):
        solver = Solver(problem, Settings(tol=tol, sweep=True))
        if deviation is not None:
            solver.data = replace(solver.data, scaling=replace(solver.data.scaling, deviation=deviation))
        try:
            return solver.solve(lam, start)
        except NoOptimumError:
            return None
