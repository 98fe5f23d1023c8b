"""One proximal Newton step: the minimum of a quadratic model of the risk plus the true nonsmooth term.

    minimise over Δ:   ∇Rᵀ Δ + Δᵀ(H + diag(damping))Δ / 2 + g(θ + Δ)

No row is touched. With squares alone in g, this is one linear solve. With l1 or signs, it is `sign_search` on
a matrix, or `orthant_descent` on products. For norms of several weights, the primal–dual active set method
(Hintermüller, Ito and Kunisch 2002) is tried first. Where those fail, or there are linear constraints, an
augmented Lagrangian on the Moreau envelope of g takes over.
See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.solve.linalg.conjugate_gradients import Operator, OperatorFirst
from ermcli.solve.linalg.forms import PINNED, AddedHessian, GramMatrix
from ermcli.solve.linalg.kept_factor import KeptFactor
from ermcli.solve.methods.orthant_descent import by_orthant_descent
from ermcli.solve.methods.quadratic_model import QuadraticModel, Step
from ermcli.solve.methods.sign_search import Minimum, SlopeLimits, by_sign_search
from ermcli.solve.methods.step_lagrangian import by_augmented_lagrangian
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals, NonsmoothTerm
from ermcli.solve.scaled.scaled_problem import ScaledProblem

MAX_ACTIVE_SET_ROUNDS = 12
OF_MEAN, OF_TYPICAL = 1e-3, 1e-2  # the least curvature by which a coordinate's proximal step is sized
AT_CORNER = 1e-9
SLOPE_ROUNDING = 16 * EPSILON


def newton_step(
    problem: ScaledProblem,
    model: QuadraticModel,
    which: Array,
    start: Iterate,
    accuracy: float,
    by_signs: bool = True,
) -> Step:
    """Minimise a model of the coordinates `which`, leaving the others where they are.

    Holding the signs is quickest. Where H is singular, it can leave the slopes less exact than the others do.
    """
    duals = Duals(start.duals.slope[which], start.duals.constraints)
    part = _minimised(
        model, problem.nonsmooth.restricted(which), duals, start.prox_smoothing, accuracy, by_signs
    )
    if len(which) == len(problem.live):
        return part
    theta, move, slope = start.theta.copy(), np.zeros(len(problem.live)), np.zeros(len(problem.live))
    theta[which], move[which], slope[which] = part.theta, part.move, part.duals.slope
    return part._replace(theta=theta, move=move, duals=Duals(slope, part.duals.constraints))


def _minimised(
    model: QuadraticModel,
    nonsmooth: NonsmoothTerm,
    duals: Duals,
    smoothing: float,
    accuracy: float,
    by_signs: bool,
) -> Step:
    """`accuracy` is relative to the step's own length."""
    anchor, ridge = model.anchor, 2 * nonsmooth.penalty.square
    if nonsmooth.smooth:
        added = AddedHessian(ridge + model.damping)
        move = model.curvature.solve(added, -(model.gradient + ridge * anchor), accuracy)
        return Step(anchor + move, move, Duals(ridge * (anchor + move), duals.constraints), smoothing)

    if by_signs and nonsmooth.is_separable and (found := _with_corners(model, nonsmooth, accuracy)):
        theta = anchor + found.move
        return Step(theta, found.move, Duals(found.slope + ridge * theta, duals.constraints), smoothing)

    sizes = model.curvature.diagonal + model.damping + ridge
    sizes = sizes + OF_MEAN * sizes.mean() + OF_TYPICAL * model.typical
    if not len(nonsmooth.bound) and (step := _by_active_set(model, nonsmooth, sizes, accuracy)):
        return step._replace(duals=Duals(step.duals.slope, duals.constraints), prox_smoothing=smoothing)
    return by_augmented_lagrangian(model, nonsmooth, sizes, duals, smoothing, accuracy)


def _with_corners(model: QuadraticModel, nonsmooth: NonsmoothTerm, accuracy: float) -> Minimum | None:
    anchor, hessian, ridge = model.anchor, model.curvature, 2 * nonsmooth.penalty.square
    corners = SlopeLimits(
        *nonsmooth.corner_slopes, SLOPE_ROUNDING * (np.abs(model.gradient) + ridge * np.abs(anchor))
    )
    gradient, added = model.gradient + ridge * anchor, ridge + model.damping
    if isinstance(hessian, GramMatrix):
        return by_sign_search(KeptFactor(hessian.matrix, added), anchor, gradient, corners)
    if isinstance(hessian, Operator | OperatorFirst):
        return by_orthant_descent(hessian, added, anchor, gradient, corners, accuracy)
    return None


def _by_active_set(
    model: QuadraticModel, nonsmooth: NonsmoothTerm, sizes: Array, accuracy: float
) -> Step | None:
    """Predict the zeros from a proximal step, solve for the rest, and repeat. Quick, but it can cycle."""
    anchor, penalty = model.anchor, nonsmooth.penalty
    steps, penalty_before = 1 / sizes, penalty.value(anchor)
    move, hessian_move, noise = np.zeros(len(anchor)), np.zeros(len(anchor)), model.noise(sizes)
    least_square, setbacks = np.inf, 0
    for rounds in range(MAX_ACTIVE_SET_ROUNDS):
        gradient = model.gradient + hessian_move
        near = nonsmooth.prox(anchor + move - steps * gradient, steps)
        residual = gradient + near.slope
        residual_square, length = (
            float(steps @ residual**2),
            float(move @ (hessian_move + 2 * penalty.square * move)),
        )
        zero = near.point == 0
        move = np.where(zero, -anchor, move - steps * residual)
        hessian_move = model.times(move)
        if rounds and residual_square <= 0.1 * accuracy**2 * length + noise:
            change = (
                float((model.gradient + hessian_move / 2) @ move) + penalty.value(near.point) - penalty_before
            )
            if change <= 8 * EPSILON * penalty_before + noise - length / 4:
                return Step(near.point, move, Duals(near.slope, np.zeros(0)), 0.0)
        setbacks, least_square = (
            setbacks + (residual_square >= least_square),
            min(residual_square, least_square) if rounds else np.inf,
        )
        if setbacks > 1:
            break
        # From the envelope's curvature back to the penalty's own, which is infinite at a corner.
        exact = near._replace(diagonal=near.diagonal / np.maximum(1 - steps * near.diagonal, AT_CORNER))
        pinned = zero & (steps * near.diagonal > 1 - AT_CORNER)
        added = AddedHessian(
            np.where(pinned, PINNED * sizes, exact.diagonal + model.damping), nonsmooth.low_rank(exact)
        )
        further = model.curvature.solve(
            added, -(model.gradient + hessian_move + near.slope) * ~pinned, accuracy
        )
        move = move + further * ~pinned
        hessian_move = model.times(move)
    return None
