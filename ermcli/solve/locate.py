"""Step 2: find the optimum's neighbourhood by the method of multipliers.

This is only a guess. It may be slow, but the certificate alone decides what is accepted.
"""

from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.descend import Descender
from ermcli.solve.interior import interior_point
from ermcli.solve.reduce import nearest_rows, reduce
from ermcli.solve.risk import Quadratic, Risk
from ermcli.solve.rowstate import PerRow, Point, Smoothing
from ermcli.solve.task import Candidate, Task

MAX_STAGES = 60
FEW_ROWS = 1500
FEW_CELLS = 300_000


@dataclass(frozen=True)
class Effort:
    gain: float  # Newton's method stops below this share of the objective
    gap: float  # the multipliers stop at this share
    sample: bool = False  # start on a sample of the rows, and borrow its Hessian
    bands: int = 0  # how often to try finishing on the rows near a corner
    interior: bool = False  # finish with interior-point steps
    floor: float = -np.inf  # give up if the objective falls below this
    curved_rows: int = 0  # stop once no more than this many rows lie within the smoothing


def locate_from_afar(task: Task, start: Candidate, effort: Effort) -> Candidate:
    risk, size = task.risk, len(task.everything)
    sample = risk.sample if effort.sample else None
    if sample is None or risk.loss.quadratic or risk.count * size <= FEW_CELLS:
        return locate(task, smoothed_start(risk, start, 1.0), effort)
    progress.report("Fitting a sample")
    # A sample can miss the only rows that hold a weight down, so it is tethered to the start.
    value = max(sample.value(start.point), 1e-300)
    stiffness = 0.01 * sample.measure(start.point, Smoothing(risk.loss)).slope_square / value / sample.count
    tether = Quadratic(start.theta, 0.0, 0 * start.theta, task.everything, stiffness * np.eye(size))
    rough = Effort(0.02 * size / sample.count, 0.0, curved_rows=int(4 * np.sqrt(size * sample.count)))
    near = locate(task.with_risk(replace(sample, rest=tether)), smoothed_start(sample, start, 1.0), rough)
    return locate(task, _centred(risk, near, near.width), effort)


def smoothed_start(risk: Risk, start: Candidate, share: float) -> Candidate:
    """With a width that takes in about this share of the rows."""
    loss, point = risk.loss, start.point
    if loss.bluntness == np.inf:
        return replace(start, width=0.0)
    distance = risk.mean(lambda block: loss.corner_distance(point.scores(block), block.target))
    distance = max(distance, 1e4 * risk.scaling.rounding(point.theta)) or 1.0
    return _centred(risk, start, share * distance / loss.slope_range)


def _centred(risk: Risk, start: Candidate, width: float) -> Candidate:
    """With multipliers that put the middle of the smoothing on the corner, so that it does not bias the fit."""
    loss, point = risk.loss, risk.at(start.theta)
    if width <= 2 * loss.bluntness:
        return replace(start, point=point, width=0.0, model=None)
    reach = 2 * width * loss.slope_range

    def straddling(block: Block, _: Array) -> Array:
        scores = point.scores(block)
        return sum(loss.derivatives(scores + side, block.target)[0] for side in (-reach, reach)) / 2

    return replace(start, point=point, width=width, multipliers=PerRow().then(straddling), model=None)


def locate(task: Task, candidate: Candidate, effort: Effort) -> Candidate:
    """Descend, update the multipliers, narrow the smoothing, and repeat until the rows' gap closes."""
    risk, loss = task.risk, task.risk.loss
    if not task.live.any():
        return _updated(task, replace(candidate, width=0.0))
    interior, bands = effort.interior, effort.bands
    small = risk.count <= FEW_ROWS or risk.count * len(task.everything) <= FEW_CELLS
    if interior and candidate.width and (small or risk.rest) and _is_direct(task, candidate):
        # A start that no stage has placed yet must lie deep in the interior, or its steps stay short.
        deep = replace(candidate, width=candidate.width * (1 if risk.rest else 12))
        candidate, interior, bands = _through_interior(task, deep, effort) or candidate, False, 0
    descender = Descender(task, effort.gain, task.objective(candidate.point), effort.floor)
    descender.damping = 1e-3 if candidate.width and (interior or effort.curved_rows) else 0.0
    may_sample = effort.sample and risk.dense_width == risk.scaling.width and not loss.quadratic
    last_gap = last_unrest = np.inf
    for _ in range(MAX_STAGES):
        descender.sampled = may_sample and not candidate.width and risk.sample is not None
        candidate, measure, steps = descender.descend(candidate)
        candidate = _updated(task, candidate)
        if not candidate.width or descender.stuck:
            break
        value, gap = risk.value_and_gap(candidate.point, candidate.multipliers)
        descender.objective = objective = value + task.restraint.penalty.value(candidate.theta)
        progress.report(f"Locating the optimum: gap {gap / max(objective, 1e-300):.0e}")
        reach, rounding = candidate.width * loss.slope_range, risk.scaling.rounding(candidate.theta)
        noise = rounding * np.sqrt(measure.slope_square * risk.count / risk.mass)
        if objective < effort.floor or reach < 10 * rounding:
            break
        direct = _is_direct(task, candidate)
        if gap <= effort.gap * objective or last_gap / 2 < gap <= 1e-13 * objective + noise:
            if measure.unrest <= 1e3 * effort.gap * objective + noise and not descender.damping:
                break
            descender.damping = 0.0
        elif interior or bands or effort.curved_rows:
            near = measure.curved_rows if loss.piecewise_linear else _count_near(risk, candidate.point, reach)
            if effort.curved_rows and (near <= effort.curved_rows or gap <= effort.gain * objective):
                break
            size = int(task.support(candidate.theta).sum())
            band = int(min(7 * np.sqrt(size * near), 2.5 * near)) + 2 * min(size, near) + 100
            if bands and band <= min(risk.count / 2, risk.gatherable):
                bands -= 1
                narrow = replace(candidate, width=candidate.width * min(band / (4 * near + 1), 0.25))
                if found := _within_band(task, narrow, band, objective, effort):
                    return found
            # Conjugate gradients suffer in the interior, so they go there only when the steps here crawl.
            elif interior and (near <= 3 * size or not bands) and (direct or steps >= 10):
                candidate, interior, bands = _through_interior(task, candidate, effort) or candidate, False, 0
                descender.damping = 0.0
        # They also suffer from narrowing, so for them the multipliers do the work for as long as they can.
        narrowing = 10 if direct and steps <= 1 else 4 if direct or gap > 1e-3 * objective else 2
        if narrowing == 2 and measure.unrest < last_unrest / 2.5:
            narrowing = 1
        width, last_gap, last_unrest = candidate.width / narrowing, gap, measure.unrest
        candidate = replace(candidate, width=width if width > loss.bluntness else 0.0)
    return candidate


def _is_direct(task: Task, candidate: Candidate) -> bool:
    """Whether Newton's equations are solved by a factorisation, or are so nearly diagonal that they might be."""
    risk = task.risk
    size = int(task.support(candidate.theta).sum())
    return risk.count <= FEW_ROWS or risk.precise or 0 < risk.sparse_entries <= 4 or risk.holds_gram(size)


def _through_interior(task: Task, candidate: Candidate, effort: Effort) -> Candidate | None:
    """The candidate carried near the optimum by interior-point steps, where they apply and succeed."""
    risk = task.risk
    if risk.loss.kinks(np.ones(1)) is None or not risk.count:
        return None
    if not risk.rows.in_memory:
        if risk.count > risk.gatherable:
            return None
        task = task.with_risk(risk.gathered(lambda block: np.ones(len(block), dtype=bool))[1])
    return interior_point(task, candidate, max(effort.gap, 1e-11), effort.floor)


def _updated(task: Task, candidate: Candidate) -> Candidate:
    return replace(candidate, multipliers=task.smoothing(candidate).slopes_at(candidate.point))


def _count_near(risk: Risk, point: Point, reach: float) -> int:
    loss = risk.loss
    return risk.rows.total(
        lambda block: int((loss.corner_distance(point.scores(block), block.target) < reach).sum())
    )


def _within_band(
    task: Task, candidate: Candidate, band: int, objective: float, effort: Effort
) -> Candidate | None:
    """Finish on the rows nearest a corner, trusting the others to keep to their side. None if they do not."""
    risk, loss = task.risk, task.risk.loss
    if not (loss.piecewise_linear or risk.holds_gram(len(task.everything))):
        return None
    chosen, distance = nearest_rows(risk, candidate.point, band, by_leverage=True)
    if distance < 0.02 * candidate.width * loss.slope_range:
        return None  # so many rows are tied that each needs its multiplier
    for _ in range(6):
        reduction = reduce(task, candidate, Smoothing(loss), chosen, task.live)
        # The rows left out are straight lines to the reduced task, which may then have no minimum.
        bounded = replace(effort, sample=False, bands=0, floor=objective * 0.9)
        found = reduction.expanded(locate(reduction.task, candidate, bounded))
        value, gap = risk.value_and_gap(found.point, found.multipliers)
        value += task.restraint.penalty.value(found.theta)
        if gap <= 10 * effort.gap * value and (
            loss.piecewise_linear or abs(objective - value) <= 1e-9 * value
        ):
            return found
        chosen = _with_strays(risk, chosen, candidate.point, found.point)
        if risk.rows.total(lambda block, chosen=chosen: int(chosen.of(block).sum())) > min(
            3 * band, risk.gatherable
        ):
            return None
        if value < objective and not loss.piecewise_linear:  # the others' Newton model moves along
            candidate, objective = replace(found, width=candidate.width), value
    return None


def _with_strays(risk: Risk, chosen: PerRow, start: Point, end: Point) -> PerRow:
    """The mask, and the rows that moved far enough between two points to reach a corner, or nearly."""
    loss = risk.loss

    def widened(block: Block, marked: Array) -> Array:
        before, after = start.scores(block), end.scores(block)
        beyond = after + (after - before) / 2
        return marked | (
            loss.corner_distance(before, block.target) + loss.corner_distance(beyond, block.target)
            <= 1.001 * np.abs(beyond - before)
        )

    return chosen.then(widened)
