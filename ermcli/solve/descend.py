"""Newton's method on the smoothed objective, for one width and one set of multipliers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.solve.curvature import Curvature, Gram
from ermcli.solve.linesearch import step_length
from ermcli.solve.risk import Measure, Quadratic
from ermcli.solve.rowstate import Point, Smoothing
from ermcli.solve.step import FIRST_SOFTNESS, Model, Step
from ermcli.solve.task import Candidate, Task, typical_curvature

MAX_STEPS = 200


class Descent(NamedTuple):
    candidate: Candidate  # its multipliers are those given, not yet updated
    measure: Measure
    steps: int


@dataclass
class Descender:
    """Carries the damping and the objective's size from one width to the next."""

    task: Task
    goal: float  # stop when a step would gain less than this share of the objective
    objective: float
    floor: float = -np.inf  # stop if the objective falls below this
    sampled: bool = False  # take the Hessian from a sample of the rows, for as long as that works
    damping: float = 0.0
    stuck: bool = False

    def descend(self, candidate: Candidate) -> Descent:
        task, risk, smoothing = self.task, self.task.risk, self.task.smoothing(candidate)
        measured, here = candidate.theta, risk.measure(candidate.point, smoothing)
        known: tuple[Array, Curvature] | None = None
        last_gain, unseen_gain, length, crawl = np.inf, 0.0, 1.0, 0
        for steps in range(MAX_STEPS):  # noqa: B007
            which = task.working_set(candidate.theta, here.gradient)
            if known is None or not np.array_equal(known[0], which):
                known = which, self._curvature(candidate.point, smoothing, which)
            model = self._model(candidate.theta, here, *known)
            step = task.step(model, which, candidate, self._accuracy(last_gain, known[1]))
            line = self._restraint_line(candidate.theta, step)
            gain = -(float(here.gradient @ step.move) + line[0])
            if not gain >= -1e-9 * self.objective:  # the step was lost in rounding: try a shorter one
                if self.damping >= 1:
                    break
                self.damping = max(100 * self.damping, 1e-4)
                candidate = replace(candidate, duals=task.restraint.no_duals(), softness=FIRST_SOFTNESS)
                continue
            candidate = replace(candidate, duals=step.duals, softness=step.softness)
            if self._finished(candidate, here, gain, last_gain if length == 1 else np.inf):
                # So short a step needs no line search, where the curvature cannot jump within it.
                if gain <= (1e-12 if candidate.width else 1e-10) * self.objective:
                    candidate = replace(candidate, point=risk.at(step.theta))
                if self.damping and gain > 0.1 * here.unrest:
                    self.damping, measured, here = (
                        0.0,
                        candidate.theta,
                        risk.measure(candidate.point, smoothing),
                    )
                    continue
                break
            steady = here.curved_rows > 200 * len(which)  # then one step hardly changes the Hessian
            hopeful = steady or not (candidate.width or self.damping)
            point, after, length = self._search(candidate.point, smoothing, step, gain, line, hopeful)
            # Full steps of even gain mean that the least damping holds θ back. Finer arithmetic must take over.
            crawl = crawl + 1 if length == 1 and not self.damping and 0.9 < gain / last_gain < 1.1 else 0
            self.stuck = crawl >= 8
            self._adapt(length, gain / last_gain)
            if self.sampled and isinstance(known[1], Gram):
                change = (after.gradient - here.gradient)[which]
                known = which, known[1].updated(length * step.move[which], change)
            elif not (
                risk.loss.quadratic
                or (candidate.width and steady and length > 0.8 and gain < 0.1 * last_gain)
            ):
                known = None
            candidate, measured, here, last_gain = replace(candidate, point=point), point.theta, after, gain
            unseen_gain += length * gain
            if unseen_gain > self.objective / 4:
                self.objective, unseen_gain = task.objective(point), 0.0
            if self.stuck or self.objective < self.floor or (not length and self.damping >= 1):
                break
        last = None
        if not candidate.width and known is not None and isinstance(known[1], Gram):
            value = self.objective - task.restraint.penalty.value(measured)
            last = Quadratic(measured, value, here.gradient, known[0], known[1].matrix)
        return Descent(replace(candidate, model=last, reduced=None), here, steps)

    def _curvature(self, point: Point, smoothing: Smoothing, which: Array) -> Curvature:
        risk = self.task.risk
        source = risk.sample if self.sampled and risk.sample else risk
        return source.curvature(smoothing.curvature_at(point), which)

    def _model(self, theta: Array, here: Measure, which: Array, curvature: Curvature) -> Model:
        typical = typical_curvature(here.slope_square, self.objective, theta)
        damping = self.damping * max(here.curvature, typical / max(self.task.risk.count, 1))
        return self.task.model(theta, here.gradient, which, curvature, typical, damping)

    def _accuracy(self, last_gain: float, curvature: Curvature) -> float:
        """A step is worth finding exactly only when that is cheap beside a pass over the rows."""
        if isinstance(curvature, Gram) and 10 * len(curvature.matrix) ** 3 + 1e6 < self.task.risk.cells:
            return 1e-8
        return float(np.clip((max(last_gain, 0.0) / max(self.objective, 1e-300)) ** 0.25, 1e-3, 0.1))

    def _restraint_line(self, theta: Array, step: Step) -> tuple[float, float]:
        """The restraint's slope at the start of the step, and its rise by the end.

        Squares are followed exactly. The rest is convex, so its chord bounds it from above.
        """
        restraint = self.task.restraint
        penalty, move = restraint.penalty, step.move
        squares = float(penalty.square @ move**2)
        at_end = float(step.duals.slope @ move)
        if restraint.smooth:
            return at_end - 2 * squares, 2 * squares
        before, after = penalty.value(theta), penalty.value(step.theta)
        sag = max(at_end - (after - before) - squares - 8 * EPSILON * (before + after), 0.0)
        return at_end - sag - 2 * squares + float(step.duals.prices @ (restraint.matrix @ move)), 2 * squares

    def _finished(self, candidate: Candidate, here: Measure, gain: float, last_gain: float) -> bool:
        rounding = self.task.risk.scaling.rounding(candidate.theta)
        noise = here.curvature * rounding**2 / 16
        stalled = gain > last_gain / 2 and gain <= 1e-14 * self.objective + 100 * noise
        # At a kink the gap is of the first order in the error and the gain of the second, so it sets no goal.
        goal = 0.03 * here.unrest if candidate.width else self.goal * self.objective
        return stalled or not gain > goal + noise

    def _search(
        self,
        start: Point,
        smoothing: Smoothing,
        step: Step,
        gain: float,
        line: tuple[float, float],
        hopeful: bool,
    ) -> tuple[Point, Measure, float]:
        risk, (added_slope, added_rise) = self.task.risk, line
        move = Point(risk.scaling, step.move, move=True)
        risk_slope = risk.along(start, move, smoothing)

        def slope(length: float) -> float:
            return risk_slope(length) + added_slope + length * added_rise

        if not hopeful:
            at_end = slope(1.0)
        else:  # the full step will probably do, and then one pass serves for both purposes
            end = risk.at(step.theta)
            there = risk.measure(end, smoothing)
            with np.errstate(over="ignore", invalid="ignore"):
                at_end = float(there.gradient @ step.move) + added_slope + added_rise
            if at_end <= 0.05 * gain or (at_end <= 0.4 * gain and slope(0.5) <= -at_end):
                return end, there, 1.0
        length = step_length(slope, -gain, at_end)
        theta = step.theta if length == 1 else self.task.restraint.allowed(start.theta + length * step.move)
        point = start.advanced(risk.scaling, theta, move, length)
        return point, risk.measure(point, smoothing), length

    def _adapt(self, length: float, progress: float) -> None:
        if length < 0.2:
            self.damping = min(max(self.damping * 10, 1e-4 if length > 1e-6 else 1e-8), 1.0)
        elif length == 1:
            self.damping = self.damping / 10 if self.damping > 1e-9 else 0.0
        if length < 0.5 or progress > 0.1:
            self.sampled = False
