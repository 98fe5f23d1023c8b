"""Step 2: find the optimum's neighbourhood by the method of multipliers.

This is only a guess. It may be slow, but the certificate alone decides what is accepted.
"""

from dataclasses import dataclass, replace

import numpy as np

from ermcli import progress
from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.descend import Descender
from ermcli.solve.reduce import nearest_rows, reduce
from ermcli.solve.risk import Quadratic, Risk
from ermcli.solve.rowstate import Multipliers, Point, Smoothing
from ermcli.solve.task import Candidate, Task

MAX_STAGES = 60


@dataclass(frozen=True)
class Effort:
    gain: float  # Newton's method stops below this share of the objective
    gap: float  # the multipliers stop at this share
    shortcuts: bool = True  # work on a sample, or on the rows near a corner, where that saves passes
    floor: float = -np.inf  # give up if the objective falls below this
    curved_rows: int = 0  # stop once no more than this many rows lie within the smoothing


def locate_from_afar(task: Task, start: Candidate, effort: Effort) -> Candidate:
    risk, size = task.risk, len(task.everything)
    sample = risk.sample if effort.shortcuts else None
    if sample is None or risk.loss.quadratic:
        return locate(task, smoothed_start(risk, start, 1.0), effort)
    progress.report("Fitting a sample")
    # A sample can miss the only rows that hold a weight down, so it is tethered to the start.
    value = max(sample.value(start.point), 1e-300)
    stiffness = 0.01 * sample.measure(start.point, Smoothing(risk.loss)).slope_square / value / sample.count
    tether = Quadratic(start.theta, 0.0, 0 * start.theta, task.everything, stiffness * np.eye(size))
    rough = Effort(0.02 * size / sample.count, 0.0, False, curved_rows=int(4 * np.sqrt(size * sample.count)))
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
        return replace(start, point=point, width=0.0, curvature=None)
    reach = 2 * width * loss.slope_range

    def straddling(block: Block, _: Array) -> Array:
        scores = point.scores(block)
        return sum(loss.derivatives(scores + side, block.target)[0] for side in (-reach, reach)) / 2

    return replace(
        start, point=point, width=width, multipliers=Multipliers().then(straddling), curvature=None
    )


def locate(task: Task, candidate: Candidate, effort: Effort) -> Candidate:
    """Descend, update the multipliers, narrow the smoothing, and repeat until the rows' gap closes."""
    risk, loss = task.risk, task.risk.loss
    if not task.live.any():
        return _updated(task, replace(candidate, width=0.0))
    descender = Descender(task, effort.gain, task.objective(candidate.point), effort.floor)
    descender.damping = 1e-3 if candidate.width else 0.0
    all_dense = risk.dense_width == risk.scaling.width
    may_sample = effort.shortcuts and all_dense and not loss.quadratic and risk.sample is not None
    last_gap, band_tries = np.inf, 3 if effort.shortcuts else 0
    for _ in range(MAX_STAGES):
        descender.sampled = may_sample and not candidate.width
        candidate, measure, steps = descender.descend(candidate)
        candidate = _updated(task, candidate)
        if not candidate.width:
            break
        value, gap = risk.value_and_gap(candidate.point, candidate.multipliers)
        descender.objective = objective = value + task.restraint.penalty.value(candidate.theta)
        reach = candidate.width * loss.slope_range
        rounding = risk.scaling.rounding(candidate.theta)
        noise = rounding * np.sqrt(measure.slope_square * risk.count / risk.mass) / 16
        closed = gap <= effort.gap * objective or (
            gap > last_gap / 2 and gap <= 1e-13 * objective + 16 * noise
        )
        if objective < effort.floor or reach < 10 * rounding:
            break
        if closed and (not descender.damping and measure.unrest <= 1e3 * effort.gap * objective + noise):
            break
        if closed:
            descender.damping = 0.0
        if effort.curved_rows or band_tries:
            near = measure.curved_rows if loss.piecewise_linear else _count_near(risk, candidate.point, reach)
            if effort.curved_rows and (near <= effort.curved_rows or gap <= effort.gain * objective):
                break
            size = int(task.support(candidate.theta).sum())
            band = int(8 * np.sqrt(size * near)) + 6 * size
            if band_tries and 4 * band + 2000 <= risk.count and band <= risk.gatherable:
                band_tries -= 1
                narrow = replace(candidate, width=candidate.width * min(band / (4 * near + 1), 0.25))
                if found := _within_band(task, narrow, band, objective, effort):
                    return found
        if effort.shortcuts:
            progress.report(f"Locating the optimum: gap {gap / max(objective, 1e-300):.0e}")
        width, last_gap = candidate.width / (10 if steps <= 1 else 4), gap
        candidate = replace(candidate, width=width if width > loss.bluntness else 0.0)
    return candidate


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
    risk, width = task.risk, candidate.width
    if not risk.holds_gram(len(task.everything)):
        return None
    for _ in range(5):
        chosen, distance = nearest_rows(risk, candidate.point, band)
        if distance < 0.02 * width * risk.loss.slope_range:
            return None  # so many rows are tied that each needs its multiplier
        reduction = reduce(task, candidate, Smoothing(risk.loss), chosen, task.everything)
        # The rows left out are straight lines to the reduced task, which may then have no minimum.
        bounded = replace(effort, shortcuts=False, floor=objective * 0.9)
        found = reduction.expanded(locate(reduction.task, candidate, bounded))
        value, gap = risk.value_and_gap(found.point, found.multipliers)
        value += task.restraint.penalty.value(found.theta)
        if not value <= objective * (1 + 1e-12):
            return None
        if gap <= 10 * effort.gap * value and (
            risk.loss.piecewise_linear or objective - value <= 1e-9 * value
        ):
            return found
        candidate, objective = replace(found, width=max(width / 16, found.width)), value
    return None
