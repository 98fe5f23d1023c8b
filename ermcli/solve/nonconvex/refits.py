"""Convex fits that serve the zero-one search: starting points, and the least penalty for chosen rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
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
    def __init__(self, tally: Tally, settings: Settings, deadline: Deadline) -> None:
        self.tally, self.settings, self.deadline = tally, replace(settings, sweep=True), deadline

    def starts(self) -> Iterator[Array]:
        """The logistic and hinge fits. The answer must be no worse, so convex ones ignore the clock."""
        tally = self.tally
        turns = [(tally.relaxed, Deadline(np.inf))]
        if not tally.problem.penalty.convex:
            turns.append((tally.problem, self.deadline))
        for (problem, deadline), loss in product(turns, (Logistic(), Hinge())):
            problem = replace(problem, loss=loss, rows=TimedParts([tally.rows], deadline))
            with _watched(deadline):
                found = _solved(Solver(problem, self.settings), tally.lam)
                found = found or _solved(Solver(_steadied(problem), self.settings), 1e-8)
            if found is not None:
                yield self._point(found)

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
        solver = Solver(problem, Settings(tol=tol, sweep=True))
        # Standardising goes by all the rows, and not by these.
        scaling = replace(solver.data.scaling, deviation=self.tally.scaling.deviation)
        solver = Solver(problem, solver.settings, replace(solver.data, scaling=scaling))
        with _watched(self.deadline):
            return _solved(solver, lam / costs.sum(), start)

    def _point(self, found: Solution) -> Array:
        return self.tally.scaling.point_of(found.weights, found.intercept)


def _steadied(problem: Problem) -> Problem:
    """A faint ridge gives every fit one finite optimum."""
    return replace(problem, penalty=L2(), standardize=True, factors=None)


def _watched(deadline: Deadline) -> AbstractContextManager[None]:
    """An inner fit's reports are not shown, but serve as moments to look at the clock."""
    return listening(lambda *_: deadline.check())


def _solved(solver: Solver, lam: float, start: Solution | None = None) -> Solution | None:
    try:
        return solver.solve(lam, start)
    except NoOptimumError:  # the search can do without any one fit
        return None
