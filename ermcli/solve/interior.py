"""The end game for a loss with kinks: primal-dual interior-point steps on rows held in memory.

Near a vertex, the method of multipliers finds the active rows about one per step. These steps weigh
every row at once and take a dozen or two, whatever the width of the table.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.rowstate import PerRow, Point
from ermcli.solve.task import Candidate, Task, typical_curvature

MAX_STEPS = 60


@dataclass
class _Rows:
    """For each kink and row: a multiplier's room up and down, and the score's excess and shortfall."""

    rooms: Array  # high − a, then a − low
    parts: Array  # excess, then shortfall; their difference tends to the distance past the kink

    def newton(self, unexplained: Array, aim: Array) -> tuple[Array, Array]:
        """With room × part aimed at `aim`: the push on each multiplier, and what the parts gain at once."""
        free = aim / self.rooms - self.parts
        return unexplained - free[0] + free[1], free

    def changes(self, change: Array, free: Array) -> tuple[Array, Array, float]:
        """How the rooms and parts follow a change of the multipliers, and how far all stay positive."""
        rooms = np.stack([-change, change])
        shares = rooms / self.rooms
        parts = free - self.parts * shares
        return rooms, parts, 1 / max(-shares.min(), -(parts / self.parts).min(), 1e-300)


def interior_point(task: Task, start: Candidate, goal: float, floor: float) -> Candidate | None:
    """Continue from a smoothed candidate until the rows' gap is `goal` × objective. None if that fails."""
    risk, loss, penalty = task.risk, task.risk.loss, task.restraint.penalty
    ids, target, weight = (
        _joined(task, column)
        for column in (lambda b: b.ids, lambda b: b.target, lambda b: b.weighted(np.ones(len(b))) / risk.mass)
    )

    def spread(values: Array) -> Callable[[Block], Array]:
        return lambda block: values[int(np.searchsorted(ids, block.ids[:1]).sum()) :][: len(block)]

    kinks = loss.kinks(target)
    assert kinks is not None
    places, low, high = kinks
    candidate, scores = start, _joined(task, start.point.scores)
    rows = _centred(scores - places, high - low, start.width * loss.slope_range**2 / 8)
    objective, owed = task.objective(start.point), 1.0
    for steps in range(MAX_STEPS):
        products = rows.rooms * rows.parts
        gap = float(products.sum(axis=(0, 1)) @ weight)
        if steps and steps % 4 == 0:
            objective = task.objective(candidate.point)
        if objective < floor or not np.isfinite(gap):
            return None
        multipliers = low + rows.rooms[1]
        if gap <= goal * objective and owed <= 1e-6:
            break
        unexplained = scores - places - loss.bluntness * multipliers - rows.parts[0] + rows.parts[1]
        give = 1 / (loss.bluntness + (rows.parts / rows.rooms).sum(axis=0))
        curvature, aim = None, np.zeros(1)
        for correcting in (False, True):
            push, free = rows.newton(unexplained, aim)
            gradient = risk.gradient(candidate.theta, spread((multipliers + give * push).sum(axis=0)))
            if curvature is None:
                which = task.working_set(candidate.theta, gradient)
                curvature = risk.curvature(spread(_noticeable(give.sum(axis=0), len(which))), which)
            typical = typical_curvature(
                float((multipliers**2).sum(axis=0) @ weight), objective, candidate.theta
            )
            model = task.model(candidate.theta, gradient, which, curvature, typical)
            step = task.step(model, which, candidate, 1e-3 if correcting else 1e-2)
            candidate = replace(candidate, duals=step.duals, softness=step.softness)
            moves = _joined(task, Point(risk.scaling, step.move, move=True).scores)
            rooms, parts, length = rows.changes(give * (moves + push), free)
            if not correcting:  # Mehrotra's rule: aim lower the further a step aimed at zero could go
                length = min(length, 1.0)
                reached = (rows.rooms + length * rooms) * (rows.parts + length * parts)
                shrink = min(float(reached.sum(axis=(0, 1)) @ weight) / gap, 1.0) ** 3
                aim = shrink * gap / (2 * len(places) * weight.sum()) - length * rooms * parts
        length = min(1.0, 0.995 * length)
        rows = _Rows(rows.rooms + length * rooms, rows.parts + length * parts)
        theta = step.theta if length == 1 else task.restraint.allowed(candidate.theta + length * step.move)
        candidate, scores, owed = (
            replace(candidate, point=risk.at(theta)),
            scores + length * moves,
            owed * (1 - length),
        )
    if not task.objective(candidate.point) <= task.objective(start.point) * (1 + 1e-9):
        return None
    final = loss.clip((low + rows.rooms[1]).sum(axis=0), target)
    return replace(candidate, multipliers=PerRow().overridden(ids, final), width=start.width / 30)


def _noticeable(curvature: Array, size: int) -> Array:
    """Without the rows too far from their kinks to matter, which late steps have mostly."""
    if len(curvature) < 3 * size or size < 100:
        return curvature
    return curvature * (curvature > 1e-4 * np.partition(curvature, -size)[-size])


def _joined(task: Task, per_row: Callable[[Block], Array]) -> Array:
    return np.concatenate(list(task.risk.rows.map(per_row)))


def _centred(past: Array, span: Array, product: float) -> _Rows:
    """The state in which every room times its part is `product`, for scores this far past their kinks."""
    pull = np.abs(past) * span
    near = 2 * product * span / (2 * product + pull + np.hypot(2 * product, pull))
    rooms = np.where(past > 0, [near, span - near], [span - near, near])
    return _Rows(rooms, product / rooms)
