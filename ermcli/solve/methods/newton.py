"""A damped proximal Newton method on the risk, or on its envelope at one smoothing and set of multipliers.

Each step minimises a quadratic model of the risk plus the true nonsmooth term, on a working set of
coordinates, and a line search follows. The envelope of a kink has no second derivative at two points, where
this is the semismooth Newton method of Qi and Sun (1993). On many rows the Hessian comes from a sample and is
kept up to date by BFGS, as in Byrd, Chin, Neveitt and Nocedal (2011).
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.loss import LinkLoss
from ermcli.solve.costs import COSTLY_CELLS
from ermcli.solve.linalg.forms import GramMatrix, HessianForm
from ermcli.solve.linalg.hessian import RowCurvature
from ermcli.solve.methods.advance import Line
from ermcli.solve.methods.class_medians import about_medians
from ermcli.solve.methods.column_working_set import ALL_AT_ONCE, working_set
from ermcli.solve.methods.method import Goal, log_step
from ermcli.solve.methods.quadratic_model import Step, quadratic_model, typical_curvature
from ermcli.solve.methods.step import newton_step
from ermcli.solve.scaled.curvature import cornered_hessian_form, hessian_form, inexact_hessian_form
from ermcli.solve.scaled.iterate import FIRST_PROX_SMOOTHING, Iterate
from ermcli.solve.scaled.risk import Linearisation, Risk
from ermcli.solve.scaled.scaled_problem import ScaledProblem
from ermcli.solve.scaled.subsets import sample_of

MAX_STEPS = 200
# Gains, as shares of the objective.
LOST_IN_ROUNDING = -1e-9
NO_SEARCH_GAIN, NO_SEARCH_GAIN_AT_KINK = 1e-10, 1e-12
LAST_GAIN = 1e-8
VERTEX_GAP = 1e-6  # nearer than this to a kinked optimum, the slopes must be exact though H is singular
STALLED_GAIN, TRIFLING_GAIN, MOST_TRIFLES = 1e-14, 1e-13, 5
COARSE_GOAL = 1e-12
# With smoothing, the goal is this share of the multiplier residual. The first step has a finer one.
INNER_GOAL, FIRST_INNER_GOAL = 0.03, 1e-3
LOOSEST_STEP, TIGHTEST_STEP, EXACT_STEP = 0.1, 1e-3, 1e-8  # relative accuracy of a step
ROUGH_STEP, NEAR_GAIN, CRAWL = 0.25, 1e-4, 0.3  # an accuracy; a gain; one gain over the last
GAP_SLACK = 10  # times the goal, which is well within the tolerance
STEADY_ROWS = 200  # curved rows for each coordinate, with which one step hardly changes the Hessian
SETTLED_SCORES = 0.2  # a move in a logarithm changes a row's curvature by about the same share
# At a penalty's corner the gap is of the first order too, and a stale Hessian's last step squares no error.
STALE_GOAL = 1e-6
SHORT_STEP, LEAST_DAMPING = 0.2, 1e-4
EVEN_STEPS, MOST_UNSOLVED = 8, 3


@dataclass(frozen=True)
class Newton:
    goal: Goal
    inexact: bool = False  # the Hessian may come from a sample, or from conjugate gradients
    name: str = "newton"

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        if iterate.smoothing or iterate.gap < self.goal.hand_over:
            return None
        risk, began = problem.risk, time.perf_counter()
        descender = Descender(problem, self.goal, self.name, problem.objective(iterate.point))
        is_dense = risk.shape.dense_width == risk.shape.width
        descender.sampled = self.inexact and is_dense and not risk.loss.quadratic
        descender.inexact = self.inexact and problem.nonsmooth.is_separable
        found = descender.descend(iterate).iterate if problem.size else replace(iterate, finished=True)
        if found.point is not iterate.point:
            log_step(self.name, problem, began, found.gap)
        return replace(found, multipliers=problem.envelope(found).slopes_at(found.point))


class Descent(NamedTuple):
    iterate: Iterate  # its multipliers are those given, not yet updated
    here: Linearisation
    steps: int
    stuck: bool  # rounding holds θ back, so QR must take over


@dataclass
class _History:
    """The gains and lengths of one descent's steps."""

    gains: list[float] = field(default_factory=list)
    length: float = 1.0
    gradient_square: float = np.inf  # of a smooth objective, before the latest step
    unsolved: int = 0  # steps whose own problem could not be solved, each at great cost
    even_steps: int = 0  # full, undamped steps in a row that each gained about as much as the last

    @property
    def last_gain(self) -> float:
        return self.gains[-1] if self.gains else np.inf

    def add(self, gain: float, length: float, damped: bool) -> None:
        even = length == 1 and not damped and 0.9 < gain / self.last_gain < 1.1
        self.even_steps = self.even_steps + 1 if even else 0
        self.gains.append(gain)
        self.length = length

    @property
    def stuck(self) -> bool:
        return self.even_steps >= EVEN_STEPS or self.unsolved > MOST_UNSOLVED


def _ridge_gap(gradient_squares: Array, square: Array) -> float:
    """The duality gap of a smooth objective, on the coordinates whose squares it penalises."""
    return np.divide(gradient_squares, 4 * square, out=np.zeros(len(square)), where=square > 0).sum()


@dataclass
class Descender:
    """Carries the damping and the objective's size from one smoothing to the next."""

    problem: ScaledProblem
    goal: Goal
    name: str
    objective: float
    sampled: bool = False  # take the Hessian from a sample of the rows, for as long as that works
    inexact: bool = False
    damping: float = 0.0

    def descend(self, iterate: Iterate) -> Descent:
        problem, risk, envelope = self.problem, self.problem.risk, self.problem.envelope(iterate)
        history, unseen_gain, gain, finished = _History(), 0.0, np.inf, True
        here, which, hessian = risk.linearised(iterate.point, envelope), problem.coordinates, None
        is_stale = False  # the Hessian is of all the rows, at an earlier point
        for _ in range(MAX_STEPS):
            if not np.isfinite(here.gradient).all():  # constraints can force a start where the loss overflows
                break
            if (levelled := about_medians(problem, iterate.theta)) is not iterate.theta:
                iterate = iterate.moved(risk.at(levelled), self.name)
            before, which = which, working_set(problem, iterate.theta, here.gradient)
            if hessian is None or not np.array_equal(before, which):
                source = (self.sampled and sample_of(risk)) or risk
                self.sampled = source is not risk
                hessian = self._form(source, envelope.curvature_at(iterate.point), which)
            step = self._step(iterate, here, which, hessian, history)
            history.unsolved += not step.is_solved
            if history.unsolved > MOST_UNSOLVED:
                break
            line = Line(problem, iterate.point, here, step)
            if not line.gain >= LOST_IN_ROUNDING * self.objective:
                if self.damping >= 1:
                    break
                self.damping = max(100 * self.damping, LEAST_DAMPING)
                iterate = replace(
                    iterate, duals=problem.nonsmooth.no_duals(), prox_smoothing=FIRST_PROX_SMOOTHING
                )
                continue
            iterate, gain = replace(iterate, duals=step.duals, prox_smoothing=step.prox_smoothing), line.gain
            if self._meets_goal(iterate, here, gain, history, is_stale):
                if self.damping and gain > 0.1 * here.multiplier_residual:
                    self.damping = 0.0  # the gain may be small only because of the damping
                    continue
                # The curvature cannot jump within so short a step, so it needs no line search.
                if gain <= (NO_SEARCH_GAIN_AT_KINK if iterate.smoothing else NO_SEARCH_GAIN) * self.objective:
                    iterate = iterate.moved(risk.at(step.theta), self.name)
                break
            if self._is_last(iterate.theta, here, gain, history):
                iterate, gain = iterate.moved(risk.at(step.theta), self.name), gain**2 / history.last_gain
                break
            if self._is_exact(which, hessian):
                iterate, gain = iterate.moved(risk.at(step.theta), self.name), 0.0
                self.objective = problem.objective(iterate.point)
                break
            steady = here.curved_rows > STEADY_ROWS * len(which)
            point, there, length = line.follow(
                envelope, self.objective, hopeful=steady or not (iterate.smoothing or self.damping)
            )
            quick = length > 0.5 and gain < 0.1 * history.last_gain
            is_stale = quick and not self.sampled and self._barely_moves_scores(here, gain)
            self.sampled &= quick
            if (self.sampled or is_stale) and isinstance(hessian, GramMatrix):
                hessian = hessian.updated(length * step.move[which], (there.gradient - here.gradient)[which])
            elif not (risk.loss.quadratic or (iterate.smoothing and steady and quick)):
                hessian = None
            history.add(gain, length, self.damping > 0)
            self._adapt_damping(length)
            here, iterate = there, iterate.moved(point, self.name)
            unseen_gain += length * gain
            if unseen_gain > self.objective / 4:
                self.objective, unseen_gain = problem.objective(point), 0.0
            if self._hopeless(history):
                break
            if not iterate.smoothing and gain < self.goal.hand_over * self.objective:
                finished = False
                break
        iterate = replace(iterate, gap=max(gain, 0.0) / (self.objective or 1.0), finished=finished)
        return Descent(iterate, here, len(history.gains), history.stuck)

    @property
    def _form(self) -> Callable[[Risk, RowCurvature, Array], HessianForm]:
        if self.sampled or not self.inexact:
            return hessian_form
        return inexact_hessian_form if self.problem.nonsmooth.smooth else cornered_hessian_form

    def _step(
        self, start: Iterate, here: Linearisation, which: Array, hessian: HessianForm, history: _History
    ) -> Step:
        problem = self.problem
        typical = typical_curvature(here.slope_square, self.objective, start.theta)
        damping = self.damping * max(here.curvature, typical / max(problem.risk.shape.rows, 1))
        last_gain = history.last_gain / max(self.objective, 1e-300)
        accuracy = min(max(last_gain**0.25, TIGHTEST_STEP), LOOSEST_STEP)
        if self.inexact and problem.nonsmooth.smooth:
            accuracy = max(accuracy, self._roughest(start.theta, here.gradient, history))
        if self._step_is_cheap(which, hessian):
            accuracy = EXACT_STEP
        model = quadratic_model(problem, start.theta, here.gradient, which, hessian, typical, damping)
        is_at_vertex = start.smoothing > 0 and start.gap < VERTEX_GAP
        return newton_step(problem, model, which, start, accuracy, by_signs=not is_at_vertex)

    def _roughest(self, theta: Array, gradient: Array, history: _History) -> float:
        """Rough steps on a smooth problem take fewer products in all, for as long as they converge."""
        square, gains = self.problem.nonsmooth.penalty.square, history.gains
        squares = (gradient + 2 * square * theta) ** 2 * self.problem.live
        fall, history.gradient_square = squares.sum() / history.gradient_square, squares.sum()
        if len(gains) > 1 and CRAWL * gains[-2] < gains[-1] < NEAR_GAIN * self.objective:
            return 0.0
        if not (gains and fall > 0):
            return ROUGH_STEP
        # Digits beyond the goal are wasted. The gain falls about as the gradient's square does.
        gap = _ridge_gap(squares, square)
        wanted = min(self.goal.gain / (gains[-1] * fall), GAP_SLACK * self.goal.gap / gap) * self.objective
        return float(np.clip(np.sqrt(wanted), ROUGH_STEP, 1.0)) if wanted > 0 else ROUGH_STEP

    def _step_is_cheap(self, which: Array, hessian: HessianForm) -> bool:
        """Whether finding it exactly costs less than a pass over the rows, or saves one."""
        risk = self.problem.risk
        saves_a_pass = risk.loss.quadratic and len(which) <= ALL_AT_ONCE
        return isinstance(hessian, GramMatrix) and (
            saves_a_pass or risk.shape.pass_outweighs_step(len(which))
        )

    def _barely_moves_scores(self, here: Linearisation, gain: float) -> bool:
        """Whether a costly Hessian may serve the next step too. gain / curvature is the mean squared move."""
        risk = self.problem.risk
        is_costly = isinstance(risk.loss, LinkLoss) and risk.shape.cells > COSTLY_CELLS
        return is_costly and gain < SETTLED_SCORES**2 * here.curvature

    def _is_last(self, theta: Array, here: Linearisation, gain: float, history: _History) -> bool:
        """Whether this step will meet the goal at the rate of the last, so that no pass need measure it."""
        square, fall = self.problem.nonsmooth.penalty.square, gain / history.last_gain
        is_settled = (
            history.gains and history.length == 1 and not self.damping and gain < LAST_GAIN * self.objective
        )
        if not (self.inexact and is_settled and (square > 0)[: -self.problem.risk.scaling.classes].all()):
            return False
        gap = _ridge_gap((here.gradient + 2 * square * theta) ** 2 * self.problem.live, square)
        return fall * max(gain / self.goal.gain, gap / (GAP_SLACK * self.goal.gap)) < self.objective

    def _is_exact(self, which: Array, hessian: HessianForm) -> bool:
        """A quadratic loss is its own model. A further pass only adds digits that a coarse goal forgoes."""
        problem = self.problem
        whole = problem.risk.loss.quadratic and len(which) == problem.size and not self.damping
        is_coarse = self.goal.gain > COARSE_GOAL and not problem.nonsmooth.free.all()
        return whole and is_coarse and self._step_is_cheap(which, hessian)

    def _meets_goal(
        self, iterate: Iterate, here: Linearisation, gain: float, history: _History, is_stale: bool
    ) -> bool:
        noise = here.curvature * self.problem.risk.scaling.rounding(iterate.theta) ** 2 / 16
        stalled = (
            history.length == 1
            and history.last_gain / 2 < gain <= STALLED_GAIN * self.objective + 100 * noise
        )
        # At a kink the gap is of the first order in the error, and the gain only of the second.
        share = INNER_GOAL if history.gains else FIRST_INNER_GOAL
        goal = share * here.multiplier_residual if iterate.smoothing else self.goal.gain * self.objective
        if is_stale and not self.problem.nonsmooth.smooth:
            goal *= STALE_GOAL
        return stalled or not gain > goal + noise

    def _hopeless(self, history: _History) -> bool:
        trifles = sum(gain < TRIFLING_GAIN * self.objective for gain in history.gains)
        blocked = not history.length and self.damping >= 1
        return history.stuck or trifles > MOST_TRIFLES or blocked or self.objective < self.goal.floor

    def _adapt_damping(self, length: float) -> None:
        """Levenberg and Marquardt's rule."""
        if length < SHORT_STEP:
            self.damping = min(
                max(self.damping * 10, LEAST_DAMPING if length > 1e-6 else LEAST_DAMPING**2), 1.0
            )
        elif length == 1:
            self.damping = self.damping / 10 if self.damping > 1e-9 else 0.0
