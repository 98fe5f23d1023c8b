"""A primal–dual interior-point method for a loss with kinks, on rows held in memory.

Each kink of a row, and each corner that a lone weight has at zero, is a complementarity condition (see
`kinks`). Eliminating them leaves one weighted least-squares system for each step, which Mehrotra's (1992)
predictor and corrector share. It takes a dozen or two steps whatever the table's width. This is the
Frisch–Newton method of Portnoy and Koenker (1997), with a penalty and constraints added.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.row_hessians import ScalarHessians
from ermcli.solve.costs import FEW_ROWS_EACH
from ermcli.solve.linalg.forms import HessianForm
from ermcli.solve.methods.augmented_lagrangian import Stage
from ermcli.solve.methods.column_working_set import dual_norms, joined, until_none_violates, working_set
from ermcli.solve.methods.kink_system import KinkSystem
from ermcli.solve.methods.method import Goal, Method, log_step
from ermcli.solve.methods.quadratic_model import quadratic_model, typical_curvature
from ermcli.solve.methods.step import newton_step
from ermcli.solve.scaled.curvature import hessian_form
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.scaled_problem import ScaledProblem
from ermcli.solve.scaled.subsets import gathered

MAX_STEPS = 60
FINEST_GAP, PERFECT_FIT, INFEASIBILITY_LEFT = 1e-11, 1e-18, 1e-6
PREDICTOR_ACCURACY, CORRECTOR_ACCURACY = 1e-2, 1e-3
COLD_DEPTH = 12  # a start that no stage has placed must lie deep in the interior, or its steps stay short
NARROWING = 30  # of the smoothing, for the method that follows
PLACED_GAP, CHOSEN_GAP, CRAWLING_STEPS = 0.05, 3e-4, 10
# Every weight in play is non-zero in the interior, so of more than this many only the likely ones are let in.
MOST_IN_PLAY, LEAST_JOINING, MOST_USED_SHARE, FAR_PAST = 1000, 200, 0.7, 10
DOUBT, LEAST_DOUBT, MOST_DOUBT = 1.5, 0.05, 0.4  # in a dual norm; the first is times the gap's fourth root
LARGE_SYSTEM, NEGLIGIBLE_CURVATURE = 500, 1e-4
UNDECIDED_ROWS = 3  # for each coordinate: with so few, the rows near a kink are known


@dataclass(frozen=True)
class InteriorFinisher:
    """A finisher. With `successor`, it stops once the rows near a kink are known, and hands over."""

    goal: Goal
    successor: Method | None = None
    hand_over: float = 0.0
    is_cold: bool = False

    def due(
        self, problem: ScaledProblem, iterate: Iterate, stage: Stage | None, is_first: bool
    ) -> Method | None:
        risk = problem.risk
        if stage is None:
            is_small = risk.shape.is_small(problem.size) and not _chooses_columns(problem, iterate)
            is_due = (is_small or risk.rest is not None) and problem.solves_directly(iterate.theta)
            # Newton's steps find only a few of the weights that tie for the maximum.
            is_due |= (
                problem.nonsmooth.penalty.is_max_norm and risk.shape.rows <= FEW_ROWS_EACH * problem.size
            )
        elif _chooses_columns(problem, iterate):
            # The larger the factorisations, the more it pays to know first which columns can be left out.
            is_known = stage.gap <= CHOSEN_GAP * (MOST_IN_PLAY / max(stage.support, 1)) ** 2 * stage.objective
            has_no_ridge = not problem.nonsmooth.penalty.square.any()  # so Newton's steps are sure to crawl
            is_due = is_known and (stage.direct or has_no_ridge or stage.steps >= CRAWLING_STEPS)
        else:
            is_placed = (
                stage.gap <= PLACED_GAP * stage.objective and stage.near <= UNDECIDED_ROWS * stage.support
            )
            # A large factorisation is worth it only if Newton's steps are crawling.
            is_crawling = stage.steps >= CRAWLING_STEPS
            is_due = (is_first or is_placed) and (stage.direct or is_crawling)
            is_due |= (
                is_crawling and risk.shape.is_small(stage.support) and risk.shape.holds_gram(problem.size)
            )
        return replace(self, is_cold=stage is None and risk.rest is None) if is_due else None

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        start = replace(iterate, smoothing=iterate.smoothing * (COLD_DEPTH if self.is_cold else 1))
        if self.successor is not None:
            rough = InteriorPoint(replace(self.goal, hand_over=self.hand_over))(problem, start)
            if rough is None or rough.gap <= max(self.goal.gap, FINEST_GAP):
                return rough
            if found := self.successor(problem, rough):
                return found
        return InteriorPoint(self.goal)(problem, start)


@dataclass(frozen=True)
class InteriorPoint:
    goal: Goal
    name: str = "interior-point"

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        risk, shape, chooses = problem.risk, problem.risk.shape, _chooses_columns(problem, iterate)
        size = int(1.5 * problem.support(iterate.theta).sum()) if chooses else problem.size
        is_solvable = problem.solves_directly(iterate.theta) or shape.holds_gram(size, stiff=True)
        if (
            not (iterate.smoothing and shape.rows and is_solvable)
            or cornered(risk.loss).kinks(np.ones(1)) is None
        ):
            return None
        if not risk.rows.in_memory:
            if shape.rows > shape.gatherable:
                return None
            problem = problem.with_risk(gathered(risk, lambda block: np.ones(len(block), dtype=bool))[1])
        if not chooses:
            return self._solved(problem, iterate)

        def solved_on(live: Array, latest: Iterate) -> Iterate | None:
            narrowing = 1 if latest is iterate else NARROWING  # a few more columns move the optimum little
            start = replace(latest, smoothing=latest.smoothing / narrowing)
            return self._solved(replace(problem, live=live), start)

        return until_none_violates(
            problem,
            iterate,
            problem.risk.gradient(iterate.theta, iterate.multipliers.of),
            partial(_with_likely, problem, iterate.gap),
            solved_on,
        )

    def _solved(self, whole: ScaledProblem, start: Iterate) -> Iterate | None:
        began, system, goal = time.perf_counter(), KinkSystem(whole), self.goal
        problem, risk = system.problem, whole.risk
        product = start.smoothing * risk.loss.slope_range**2 / 8
        iterate, residuals = start, system.first_residuals(start.point, product)
        kinks = system.first_kinks(residuals, product)
        first = objective = whole.objective(start.point)
        infeasibility = 1.0  # the share of the first residuals that no step has yet removed
        for steps in range(1, MAX_STEPS):
            if steps % 4 == 0:
                objective = whole.objective(iterate.point)
            if objective < goal.floor or not np.isfinite(gap := kinks.gap):
                return None
            is_closed = gap <= max(max(goal.gap, FINEST_GAP) * objective, PERFECT_FIT * first)
            if is_closed and infeasibility <= INFEASIBILITY_LEFT:
                break
            if (
                max(gap / (objective or gap), infeasibility**2) < goal.hand_over
                and kinks.undecided <= UNDECIDED_ROWS * whole.size
            ):
                break
            theta, target = iterate.theta, np.zeros(1)
            typical = typical_curvature(
                float(system.by_row(kinks.multipliers) ** 2 @ system.weight), objective, theta
            )
            for correcting in (False, True):
                scaling, shift, drift = kinks.newton(residuals, target)
                aimed = kinks.multipliers + scaling * shift
                slopes = aimed - scaling * system.level_move(scaling, aimed)
                gradient = risk.gradient(
                    theta, system.by_block(system.by_row(slopes))
                ) + system.by_coordinate(slopes)
                if not correcting:
                    which = working_set(problem, theta, gradient)
                    hessian, diagonal = _newton_matrix(system, scaling, which)
                model = quadratic_model(problem, theta, gradient, which, hessian, typical, diagonal)
                step = newton_step(
                    problem, model, which, iterate, CORRECTOR_ACCURACY if correcting else PREDICTOR_ACCURACY
                )
                iterate = replace(iterate, duals=step.duals, prox_smoothing=step.prox_smoothing)
                moves = system.at_kinks(Point(risk.scaling, step.move, move=True))
                moves -= system.level_move(scaling, aimed + scaling * moves)
                moved, dual, primal, cross = kinks.stepped(scaling * (moves + shift), drift)
                # Mehrotra's rule: aim the lower, the further a step aimed at zero could go.
                target = (
                    min(moved.gap / gap, 1.0) ** 3 * gap / (2 * kinks.weight.sum())
                    - min(dual, primal) * cross
                )
            theta = step.theta if primal == 1 else problem.nonsmooth.allowed(theta + primal * step.move)
            iterate = iterate.moved(risk.at(theta), self.name)
            kinks, residuals, infeasibility = (
                moved,
                residuals + primal * moves,
                infeasibility * (1 - min(dual, primal)),
            )
        point = risk.at(whole.nonsmooth.allowed(iterate.theta))
        if not (objective := whole.objective(point)) <= first * (1 + 1e-9):
            return None
        log_step(self.name, whole, began, kinks.gap / (objective or 1.0))
        return replace(
            iterate,
            point=point,
            multipliers=PerRow().overridden(
                system.ids, risk.loss.clip(system.by_row(kinks.multipliers), system.target)
            ),
            duals=iterate.duals._replace(slope=iterate.duals.slope + system.by_coordinate(kinks.multipliers)),
            smoothing=start.smoothing / NARROWING,
            gap=kinks.gap / (objective or 1.0),
        )


def _with_likely(problem: ScaledProblem, gap: float, live: Array, norms: Array) -> Array:
    """The mask, and the coordinates that may yet leave zero. Missing one costs a second solve."""
    doubt = float(np.clip(DOUBT * gap**0.25, LEAST_DOUBT, MOST_DOUBT))
    return joined(live, norms, 1 - doubt, max(2 * int(live.sum()), LEAST_JOINING))


def _newton_matrix(system: KinkSystem, scaling: Array, which: Array) -> tuple[HessianForm, Array]:
    """As a form and a diagonal to add to it. In late steps, most rows are too far from a kink to matter."""
    risk, curvature, size = system.risk, system.by_row(scaling), len(which)
    faint, squares = np.zeros(len(curvature)), np.zeros(risk.scaling.width)
    if len(curvature) >= 3 * size and size >= LARGE_SYSTEM:
        faint = curvature * (curvature <= NEGLIGIBLE_CURVATURE * np.partition(curvature, -size)[-size])
        # A rare column may have no other rows, so these still count on its diagonal.
        of_block, split = system.by_block(faint), risk.shape.dense_width
        if split < risk.shape.width:
            sums = risk.rows.total(lambda block: block.features.squares(block.weighted(of_block(block))))
            squares[split:] = (sums / risk.scaling.scale**2 / risk.mass)[split:]
    kept = system.by_block(curvature - faint)
    hessian = hessian_form(risk, lambda block: ScalarHessians(kept(block)), which, stiff=True)
    hessian, diagonal = system.with_corners(hessian, scaling, which)
    return hessian, diagonal + np.append(squares, 0.0)[which]


def _chooses_columns(problem: ScaledProblem, iterate: Iterate) -> bool:
    """Not if most of them are in use or, at the start, far past the point of coming into use."""
    if not (problem.nonsmooth.penalty.sparse and problem.size > MOST_IN_PLAY):
        return False
    support = problem.support(iterate.theta).sum()
    if support > 1 or not problem.risk.shape.holds_gram(problem.size):
        return support < MOST_USED_SHARE * problem.size
    gradient = problem.risk.gradient(iterate.theta, iterate.multipliers.of)
    return bool(np.median(dual_norms(problem, gradient)) < FAR_PAST)
