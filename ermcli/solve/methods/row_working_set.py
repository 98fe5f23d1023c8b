"""Finishing on a working set of the rows nearest a corner, with the others held on their side of it.

Rows that cross a corner all the same are violators. They join the set, and the reduced problem is solved
again. See Portnoy and Koenker (1997), "The Gaussian hare and the Laplacian tortoise".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.methods.augmented_lagrangian import Stage
from ermcli.solve.methods.method import Goal, Method, run
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.reduction import Distance, nearest_rows, reduced
from ermcli.solve.scaled.scaled_problem import ScaledProblem

MAX_WIDENINGS, MOST_GROWTH = 6, 3
TIED = 0.02  # of the smoothing's reach: with the whole set this near, the rows outside it are tied too
OVERSHOOT = 1.5
LEAST_OBJECTIVE = 0.9  # of the start's: below it, the straight lines have left the reduced problem unbounded
GAP_SLACK = 10  # times the goal
SETTLED = 1e-9


@dataclass(frozen=True)
class RowWorkingSet:
    """A finisher. `inner` gives the methods for the reduced problem."""

    goal: Goal
    inner: Callable[[Goal], Sequence[Method]]

    def due(
        self, problem: ScaledProblem, iterate: Iterate, stage: Stage | None, is_first: bool
    ) -> Method | None:
        if stage is None:
            return None
        shape, near, size = problem.risk.shape, stage.near, stage.support
        if shape.factor_outweighs_rows(size) and not problem.nonsmooth.penalty.square.any():
            return None  # the interior point would gain nothing, and each violator would cost a new solve
        # With `near` rows inside the smoothing, scores are off by about √(size / near) of its reach.
        count = int(min(7 * np.sqrt(size * near), 2.5 * near)) + 2 * min(size, near) + 100
        is_placed = stage.last_gap < np.inf or 10 * near <= shape.rows
        if not (is_placed and size <= count <= min(shape.rows / 2, shape.gatherable)):
            return None
        return _OnRows(self, count, min(count / (4 * near + 1), 0.25), stage.objective)


@dataclass(frozen=True)
class _OnRows:
    owner: RowWorkingSet
    count: int
    narrowing: float
    objective: float

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        risk, loss, objective = problem.risk, problem.risk.loss, self.objective
        if not (loss.piecewise_linear or risk.shape.holds_gram(problem.size)):
            return None
        goal, distance = (
            replace(self.owner.goal, floor=LEAST_OBJECTIVE * objective),
            cornered(loss).corner_distance,
        )
        iterate = replace(iterate, smoothing=iterate.smoothing * self.narrowing, gap=np.inf)
        chosen, furthest = nearest_rows(risk, iterate.point, self.count, distance)
        if furthest < TIED * iterate.smoothing * loss.slope_range:
            return None
        for _ in range(MAX_WIDENINGS):
            reduction = reduced(problem, iterate.point, chosen)
            found = reduction.expanded(run(self.owner.inner(goal), reduction.problem, iterate), iterate.point)
            value, gap = risk.value_and_gap(found.point, found.multipliers)
            value += problem.nonsmooth.penalty.value(found.theta)
            # Rows that curve are only modelled, so for them the answer must also have stopped changing.
            settled = loss.piecewise_linear or abs(objective - value) <= SETTLED * value
            if settled and gap <= GAP_SLACK * goal.gap * value:
                return replace(found, gap=gap / (value or 1.0), finished=True)
            chosen = with_violators(chosen, iterate.point, found.point, distance)
            count = risk.count_of(chosen.of)
            would_repeat = loss.piecewise_linear and count == reduction.problem.risk.shape.rows
            if would_repeat or count > min(MOST_GROWTH * self.count, risk.shape.gatherable):
                return None
            if value < objective and not loss.piecewise_linear:
                iterate, objective = replace(found, smoothing=iterate.smoothing, finished=False), value
        return None


def with_violators(chosen: PerRow, start: Point, end: Point, distance: Distance) -> PerRow:
    """The mask, and the rows that would meet a corner on going from `start` to somewhat beyond `end`."""

    def widened(block: Block, marked: Array) -> Array:
        before = start.scores(block)
        move = OVERSHOOT * (end.scores(block) - before)
        by_way_of_corner = distance(before, block.target) + distance(before + move, block.target)
        return marked | (by_way_of_corner <= 1.001 * np.abs(move))

    return chosen.then(widened)
