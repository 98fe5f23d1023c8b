"""Step 3: keep the rows nearest a corner, and let one quadratic stand in for all the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.curvature import Gram
from ermcli.solve.hessian import column_sums
from ermcli.solve.risk import Quadratic, Risk, lottery, submatrix
from ermcli.solve.rowstate import Multipliers, Point, Smoothing, bend
from ermcli.solve.task import Candidate, Task

BINS_PER_DOUBLING = 8
BINS = 2048 * BINS_PER_DOUBLING


@dataclass(frozen=True)
class Reduction:
    task: Task
    kept: Block
    anchor: Point
    smoothing: Smoothing  # of the rows that were left out

    def expanded(self, answer: Candidate) -> Candidate:
        """An answer to the reduced task as a candidate for the whole one."""
        anchor, smoothing, scaling = self.anchor, self.smoothing, self.task.risk.scaling
        point = Point(scaling, answer.theta)

        def followed(block: Block, _: Array) -> Array:
            if not (smoothing.width or smoothing.loss.piecewise_linear):
                return smoothing.derivatives(block, point.scores(block))[0]
            slopes, curvature = smoothing.derivatives(block, anchor.scores(block))
            if not curvature.any():
                return slopes
            moves = point.scores(block) - anchor.scores(block)
            return smoothing.loss.clip(slopes + bend(curvature, moves), block.target)

        multipliers = Multipliers().then(followed)
        if len(self.kept):
            multipliers = multipliers.overridden(self.kept.ids, answer.multipliers.of(self.kept))
        return replace(answer, point=point, multipliers=multipliers, curvature=None)


def nearest_rows(risk: Risk, point: Point, count: int) -> tuple[Callable[[Block], Array], float]:
    """A test that marks about `count` rows nearest a corner, and how near they are."""
    loss = risk.loss

    def bins(block: Block) -> Array:
        # The leading bits of a positive float are a logarithmic scale.
        return loss.corner_distance(point.scores(block), block.target).view(np.int64) >> 49

    counts = np.cumsum(risk.rows.total(lambda block: np.bincount(bins(block), minlength=BINS)))
    last = min(int(np.searchsorted(counts, count)), BINS - 2 * BINS_PER_DOUBLING)
    before = int(counts[last - 1]) if last else 0
    share = (count - before) / max(counts[last] - before, 1)

    def chosen(block: Block) -> Array:
        found = bins(block)
        return found <= last if counts[last] <= 1.3 * count else found - last + lottery(block) < share

    return chosen, float(np.int64(last << 49).view(np.float64))


def reduce(
    task: Task,
    candidate: Candidate,
    smoothing: Smoothing,
    chosen: Callable[[Block], Array] | None,
    which: Array,
) -> Reduction:
    """The task on the coordinates `which` and the `chosen` rows. The others follow `smoothing`."""
    risk, point, loss = task.risk, candidate.point, task.risk.loss
    marked = chosen or (lambda block: np.zeros(len(block), dtype=bool))

    def others(block: Block) -> tuple[Array, float, int]:
        scores, left_out = point.scores(block), ~marked(block)
        slopes, curvature = ((part.T * left_out).T for part in smoothing.derivatives(block, scores))
        value = block.weighted(loss.value(scores, block.target)) @ left_out
        return column_sums(block.features, block.weighted(slopes)), value, np.count_nonzero(curvature)

    def other_curvature(block: Block) -> Array:
        return (smoothing.derivatives(block, point.scores(block))[1].T * ~marked(block)).T

    sums, value, curved_rows = risk.rows.total(others)
    covered, known = candidate.curvature or (which, None)
    if chosen is None and isinstance(known, Gram) and np.isin(which, covered).all():
        covered, matrix = which, submatrix(known.matrix, covered, which)
    elif curved_rows:
        covered, matrix = which, risk.hessian(other_curvature, which).gram().matrix
    else:
        covered, matrix = which[:0], np.zeros((0, 0))
    gradient = risk.scaling.rescaled(sums).ravel() / risk.mass
    kept, part = risk.gathered(marked)
    rest = Quadratic(point.theta, value / risk.mass, gradient, covered, matrix)
    live = np.zeros(len(task.live), dtype=bool)
    live[which] = True
    return Reduction(Task(replace(part, rest=rest), task.restraint, live), kept, point, smoothing)
