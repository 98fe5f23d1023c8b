"""Which methods to run, from the problem's shape, loss and penalty. `costs` holds the figures.

| Problem                                  | Methods                                                       |
|------------------------------------------|---------------------------------------------------------------|
| Small, or --no-presolve                  | cvxpy on the whole, polish                                    |
| Tall, squared loss with corners or signs | cvxpy on the Gram matrix, polish                              |
| Tall, kinks (hinge, absolute, quantile)  | sample, augmented Lagrangian, working set of rows; and on it: |
|                                          | interior point, cvxpy on the rows near a kink, polish         |
| Tall, quadratic pieces (Huber)           | sample, Newton, cvxpy on the rows near a breakpoint, polish   |
| Kinks, many fits, up to 1,200 weights    | active set                                                    |
| Kinks and l2, large and sparse or square | dual coordinate descent                                       |
| The max norm on many weights, no kinks   | Newton on ever higher p-norms, then on the max norm           |
| Smooth, wide, or one fit of many         | The same without cvxpy                                        |

If that does not certify, the later attempts use finer arithmetic. A path tries `path/follower` first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ermcli.objective.losses.loss import Cornered, MarginLoss, MulticlassLoss, Saturating, is_piecewise
from ermcli.solve import costs
from ermcli.solve.methods.active_set import ActiveSet
from ermcli.solve.methods.augmented_lagrangian import AugmentedLagrangian, Finisher
from ermcli.solve.methods.by_cvxpy import Cvxpy, ReducedCvxpy
from ermcli.solve.methods.column_working_set import ColumnWorkingSet
from ermcli.solve.methods.conic import DEFAULT_SOLVER
from ermcli.solve.methods.dual_descent import DualDescent, is_ill_conditioned
from ermcli.solve.methods.interior_point import InteriorFinisher
from ermcli.solve.methods.method import Goal, Method
from ermcli.solve.methods.newton import Newton
from ermcli.solve.methods.polish import TO_THE_LAST_DIGIT, polish
from ermcli.solve.methods.rising_power import POWERS, WARM_POWERS, RisingPower
from ermcli.solve.methods.row_working_set import RowWorkingSet
from ermcli.solve.methods.sample import Sample
from ermcli.solve.methods.smoothing import SetSmoothing
from ermcli.solve.problem import Settings
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.scaled_problem import ScaledProblem

GOAL_OF_TOLERANCE, COARSEST_GOAL = 1e-2, 1e-11
LAST_DIGITS = 1e-3  # of the goal, where passes are cheap
SEPARATED, ONE_ROW = 1e-13, 0.1  # of the first objective: below it the weights are running away
# The relative gaps at which cvxpy takes over.
AFTER_NEWTON, AFTER_MULTIPLIERS = 3e-2, 1e-4
THOROUGH = replace(TO_THE_LAST_DIGIT, gap=1e-14)
MANY_TIES, ROUGH_GOAL = 200, Goal(gain=1e-5, gap=1e-5)  # weights under a max norm
LAST_RESORT_SECONDS = 2.0
RESTART_SHARE = 1e-2  # of the rows, in the rounded part of the envelope


@dataclass(frozen=True)
class Attempt:
    """Methods to run, after which the certificate is tried."""

    methods: Sequence[Method]
    afresh: bool = False  # from the start, and not from the last attempt's iterate
    then_polish: bool = False
    with_qr: bool = False


def plan(problem: ScaledProblem, start: Iterate, settings: Settings, warm: bool) -> list[Attempt]:
    shape, solver, goal = (
        problem.risk.shape,
        settings.solver or DEFAULT_SOLVER,
        _goal(problem, start, settings),
    )
    attempts = []
    if not settings.presolve or _is_small(problem, settings):
        attempts.append(Attempt([Cvxpy(solver, settings.tol), *polish(goal)], then_polish=True))
    in_cvxpy = (
        ReducedCvxpy(solver, settings.tol, goal)
        if _reduces_for_cvxpy(problem, settings) and not attempts
        else None
    )
    if _suits_active_set(problem, settings) and not (attempts or in_cvxpy):
        attempts.append(Attempt([ActiveSet()]))
    digits_are_cheap = not _passes_are_costly(problem, settings)
    attempts.append(
        Attempt(
            own_methods(problem, goal, warm, in_cvxpy, settings.fits),
            afresh=True,
            then_polish=digits_are_cheap,
        )
    )
    if not digits_are_cheap:
        attempts.append(Attempt(polish()))
    thorough = AugmentedLagrangian(THOROUGH, [InteriorFinisher(THOROUGH)]), Newton(THOROUGH)
    attempts.append(Attempt([SetSmoothing(RESTART_SHARE), *thorough], with_qr=True))
    attempts.append(Attempt([SetSmoothing(1.0), *thorough], afresh=True, with_qr=True))
    if shape.cvxpy_seconds(problem.size, is_quadratic_program=False) <= LAST_RESORT_SECONDS:
        attempts.append(Attempt([Cvxpy(solver, settings.tol), *polish(THOROUGH)], afresh=True, with_qr=True))
    return attempts


def own_methods(
    problem: ScaledProblem, goal: Goal, warm: bool, in_cvxpy: Method | None = None, fits: int = 1
) -> list[Method]:
    """From a cold or a warm start to the optimum. `in_cvxpy` takes over once the active pieces are known."""
    risk, shape, loss = problem.risk, problem.risk.shape, problem.risk.loss
    if in_cvxpy and loss.quadratic and problem.size <= costs.CVXPY_COORDINATES:
        return [in_cvxpy, Newton(goal, name="polish")]
    first: Method = SetSmoothing(1.0)
    if warm:  # a nearby optimum leaves about √(size · rows) rows in doubt
        first = SetSmoothing(min(2 * np.sqrt(problem.size / shape.rows), 0.5))
    elif not (risk.needs_qr or loss.quadratic) and shape.rows * problem.size > costs.FEW_CELLS:
        first = Sample()
    if _suits_dual_descent(problem, fits) and not in_cvxpy:
        first = DualDescent(goal, otherwise=first)
    if problem.nonsmooth.penalty.is_max_norm and problem.size > MANY_TIES:
        inner = [SetSmoothing(1.0), *_descent(ROUGH_GOAL, None, has_kinks=False)]
        first = RisingPower(inner, WARM_POWERS if warm else POWERS, first if _has_kinks(problem) else None)
    working_sets = 0 if risk.needs_qr else 2 if shape.cells <= 10 * costs.COSTLY_CELLS else 4
    methods = [
        first,
        *_descent(goal, in_cvxpy, _has_kinks(problem), working_sets, inexact=not risk.needs_qr),
    ]
    if (
        warm
        and shape.width >= costs.SCREENED_WIDTH
        and risk.rows.in_memory
        and problem.nonsmooth.penalty.sparse
    ):
        return [ColumnWorkingSet(methods), *methods]
    return methods


def _descent(
    goal: Goal, in_cvxpy: Method | None, has_kinks: bool, working_sets: int = 0, inexact: bool = False
) -> list[Method]:
    """The augmented Lagrangian while there is smoothing, and Newton's method once there is none."""
    on_rows = RowWorkingSet(goal, partial(_descent, in_cvxpy=in_cvxpy, has_kinks=has_kinks))
    finishers: list[Finisher] = [
        *[on_rows] * working_sets,
        InteriorFinisher(goal, in_cvxpy, AFTER_MULTIPLIERS),
    ]
    if in_cvxpy is None:
        return [AugmentedLagrangian(goal, finishers), Newton(goal, inexact)]
    return [
        AugmentedLagrangian(goal if has_kinks else replace(goal, hand_over=AFTER_MULTIPLIERS), finishers),
        Newton(replace(goal, hand_over=AFTER_NEWTON), inexact),
        in_cvxpy,
        AugmentedLagrangian(goal, name="polish"),
        Newton(goal, inexact, name="polish"),
    ]


def _goal(problem: ScaledProblem, start: Iterate, settings: Settings) -> Goal:
    risk, gap = problem.risk, min(GOAL_OF_TOLERANCE * settings.tol, COARSEST_GOAL)
    is_hurried = risk.shape.rows > problem.size and (settings.sweep or risk.shape.cells > costs.COSTLY_CELLS)
    is_hurried |= problem.nonsmooth.smooth and _passes_are_costly(problem, settings)
    goal = Goal(gap if is_hurried else LAST_DIGITS * gap, gap)
    if isinstance(risk.loss, Saturating) and problem.nonsmooth.penalty.exempt[: -risk.scaling.classes].any():
        # With no penalty, a risk well below one row's share has every row on its own side.
        is_bare = problem.nonsmooth.free.all() and isinstance(risk.loss, MarginLoss | MulticlassLoss)
        share = ONE_ROW / risk.shape.rows if is_bare else SEPARATED
        return replace(goal, floor=share * problem.objective(start.point))
    return goal


def _passes_are_costly(problem: ScaledProblem, settings: Settings) -> bool:
    shape, size = problem.risk.shape, problem.size
    has_costly_gram = problem.nonsmooth.smooth and shape.cells * shape.classes * size > costs.COSTLY_GRAM
    return settings.sweep or max(shape.cells, size**2) > costs.COSTLY_CELLS or has_costly_gram


def _has_kinks(problem: ScaledProblem) -> bool:
    loss = problem.risk.loss
    return isinstance(loss, Cornered) and loss.kinks(np.ones(1)) is not None


def _suits_dual_descent(problem: ScaledProblem, fits: int) -> bool:
    risk, nonsmooth, shape = problem.risk, problem.nonsmooth, problem.risk.shape
    is_ridge = nonsmooth.smooth and not (problem.live & nonsmooth.free)[:-1].any()
    is_at_hand = risk.rows.in_memory and shape.rows <= shape.gatherable and not shape.ramp_width
    applies = risk.loss.piecewise_linear and is_ridge and is_at_hand
    return applies and shape.epochs_pay(problem.size, fits) and not is_ill_conditioned(problem)


def _suits_active_set(problem: ScaledProblem, settings: Settings) -> bool:
    risk, nonsmooth = problem.risk, problem.nonsmooth
    is_at_hand = risk.rows.in_memory and not (risk.needs_qr or risk.shape.ramp_width)
    return (
        risk.loss.piecewise_linear
        and nonsmooth.is_separable
        and is_at_hand
        and risk.shape.pivots_pay(problem.size, settings.fits)
        and not _suits_dual_descent(problem, settings.fits)
    )


def _is_small(problem: ScaledProblem, settings: Settings) -> bool:
    """A named solver may lack the cones that the whole problem needs, so it gets the reduced one."""
    if settings.sweep or settings.solver or problem.risk.needs_qr:
        return False
    is_quadratic_program = is_piecewise(problem.risk.loss) and problem.nonsmooth.penalty.groups is None
    return problem.risk.shape.cvxpy_seconds(problem.size, is_quadratic_program) <= costs.WHOLE_CVXPY_SECONDS


def _reduces_for_cvxpy(problem: ScaledProblem, settings: Settings) -> bool:
    if problem.risk.needs_qr or settings.solver:
        return not problem.risk.needs_qr
    is_linear_system = problem.risk.loss.quadratic and problem.nonsmooth.smooth
    return (
        is_piecewise(problem.risk.loss)
        and not (settings.sweep or is_linear_system)
        and problem.size <= costs.CVXPY_COORDINATES
    )
