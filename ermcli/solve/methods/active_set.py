"""An active-set method for a loss with kinks, which goes from one λ's optimum to the next in few steps.

With each row's kinks, and each corner of the penalty, as a term with a residual rₖ = aₖᵀθ − placeₖ:

    minimise  Σ max(lowₖ·rₖ, highₖ·rₖ) + θᵀSθ / 2,       S diagonal

Some kinks are held at rₖ = 0, and θ moves on the face that they leave. A step releases the kink whose
multiplier is furthest outside its range, takes Newton's direction on the face, and crosses kinks for as long
as the objective falls. It holds the one that it stops on. With S = 0 this is the simplex method of Barrodale
and Roberts (1973), with the steepest edge. The edges along a face are kept conjugate, as in Best (1984).

A step costs one product with the rows near a kink, and a few rank-one updates of a d × d matrix.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from ermcli.arrays import Array, unsigned_layout
from ermcli.data.block import Block
from ermcli.solve.methods.kink_system import without_corners
from ermcli.solve.methods.method import log_step
from ermcli.solve.scaled.basis import ON_FACE, UNMOVED, ActiveBasis, KinkTable
from ermcli.solve.scaled.envelope import cornered
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

TIE_BREAK, ROUNDING = 1e-11, 1e-13  # of a typical residual
FLAT_SLOPE = 1e-14  # of the loss's
LEAST_CURVATURE = 1e-10  # of the least that the penalty gives
STEPS_PER_COORDINATE, LEAST_STEPS, STEPS_PER_ROUND = 30, 300, 3  # the budget, and what a round takes from it
FIRST_STEPS = 5  # are long, so they watch every kink


@dataclass(frozen=True)
class ActiveSet:
    name: str = "active-set"

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        began, risk, live = time.perf_counter(), problem.risk, problem.coordinates
        corners, curvature = without_corners(problem)[1], 2 * problem.nonsmooth.penalty.square[live]
        metric = curvature + LEAST_CURVATURE * (min(curvature[curvature > 0], default=LEAST_CURVATURE))
        table, risk.cache.kinks = risk.cache.kinks, None
        if table is None or not table.rescaled_to(corners.coordinates, metric):
            table = _table(problem, corners.coordinates, iterate.theta[live], metric)
        low, high = np.append(table.low, corners.low), np.append(table.high, corners.high)
        if not _minimised(table, low, high, curvature, FLAT_SLOPE * risk.loss.slope_range):
            return None
        risk.cache.kinks, basis, rows, split = table, table.basis, table.rows, len(table.low)
        theta, slope = np.zeros(len(problem.live)), np.zeros(len(problem.live))
        # A weight that only the shifts keep from 0 goes back there with them.
        theta[live] = basis.theta + basis.edges @ basis.of_held(-table.shifts)
        theta[table.corners[basis.is_held[split:]]] = 0.0
        multipliers = np.clip(basis.multipliers, low, high)
        slope[table.corners] = multipliers[split:]
        by_row = multipliers[:split].reshape(-1, len(rows)).sum(axis=0) / rows.weighted(np.ones(len(rows)))
        log_step(self.name, problem, began, np.nan)
        return replace(
            iterate.moved(risk.at(problem.nonsmooth.allowed(theta)), self.name),
            multipliers=PerRow().overridden(rows.ids, risk.loss.clip(risk.mass * by_row, rows.target)),
            duals=Duals(slope + 2 * problem.nonsmooth.penalty.square * theta, iterate.duals.constraints),
            smoothing=TIE_BREAK * table.spread / risk.loss.slope_range,
            finished=True,
        )


def _table(problem: ScaledProblem, corners: Array, theta: Array, metric: Array) -> KinkTable:
    """With a first basis at θ, which holds only the corners that θ is on."""
    from scipy import sparse

    risk, scaling, live = problem.risk, problem.risk.scaling, problem.coordinates
    rows = Block.of_all(risk.rows)
    kinks = cornered(risk.loss).kinks(rows.target)
    assert kinks is not None
    places = (kinks[0] - rows.offset_added(np.zeros(len(rows)))).ravel()
    low, high = (rows.weighted(slopes.T).T.ravel() / risk.mass for slopes in kinks[1:])
    spread = np.abs(places - np.median(places)).mean() or np.abs(places).mean() or 1.0
    shifts = TIE_BREAK * spread * np.random.default_rng(0).uniform(-1, 1, len(places))

    ones = sparse.csr_array(np.ones((len(rows), 1)))
    design = sparse.hstack([rows.features.centred_sparse(scaling.centre), ones], format="csr")
    design.data /= np.append(scaling.scale, 1.0)[design.indices]
    units = sparse.eye_array(scaling.size, format="csr")[corners]
    matrix = sparse.vstack([*[design] * len(kinks[0]), units], format="csr")[:, live]

    held = np.where(problem.nonsmooth.penalty.square[live] > 0, ON_FACE, UNMOVED)
    is_on, own = theta[np.searchsorted(live, corners)] == 0, len(places) + np.arange(len(corners))
    held[np.searchsorted(live, corners[is_on])] = own[is_on]
    edges = np.diag(np.where(held == ON_FACE, metric**-0.5, 1.0))
    is_held = np.append(np.zeros(len(places), dtype=bool), is_on)
    basis = ActiveBasis(theta.copy(), np.zeros(len(is_held)), edges, held, is_held)
    places, shifts = (np.append(each, np.zeros(len(corners))) for each in (places, shifts))
    bare = replace(rows, features=rows.features.columns(live[:0]))
    return KinkTable(bare, matrix, places + shifts, shifts, spread, low, high, corners, basis, metric)


def _minimised(table: KinkTable, low: Array, high: Array, curvature: Array, tolerance: float) -> bool:
    """Rounds of steps, each from residuals and a gradient worked out afresh. False if they do not end."""
    from ermcli.solve.methods.pivots import Terms, pivot

    matrix, basis, rounding = table.matrix, table.basis, ROUNDING * table.spread
    theta, multipliers, edges, held, is_held = basis
    terms = Terms(*unsigned_layout(matrix), matrix.data, low, high, curvature, table.metric)
    budget, lowest, is_done = STEPS_PER_COORDINATE * len(theta) + LEAST_STEPS, np.inf, False
    # About √(size · rows) rows are in doubt after the first steps.
    near_count, first_steps, watches_all = int(np.sqrt(len(theta) * len(low))), FIRST_STEPS, True
    while budget > 0 and np.isfinite(theta).all():
        residuals = matrix @ theta - table.places
        if np.abs(drift := basis.of_held(residuals)).max() > rounding:
            theta -= edges @ drift
            residuals = matrix @ theta - table.places
        is_high = np.where(np.abs(residuals) > rounding, residuals > 0, 2 * multipliers > low + high)
        multipliers[:] = np.where(is_held, multipliers, np.where(is_high, high, low))
        gradient = table.transposed @ multipliers + curvature * theta
        objective = multipliers @ residuals + curvature @ theta**2 / 2
        if objective > lowest + ROUNDING * lowest:  # kinks that were not watched cost more than was gained
            near_count *= 2
        lowest = min(lowest, objective)
        watched, radius = _nearest(table, residuals, len(low) if watches_all else near_count)
        most = first_steps if watches_all else budget
        steps, is_done = pivot(terms, basis, gradient, watched, residuals[watched], radius, tolerance, most)
        multipliers[held[held >= 0]] -= (gradient @ edges)[held >= 0]
        if is_done and not steps:
            return True
        budget -= steps + STEPS_PER_ROUND
        if watches_all:
            watches_all, first_steps = False, 2 * first_steps
        else:  # the steps are still too long for so few kinks to repay the round
            watches_all = not is_done and steps * len(watched) < len(low)
    return False


def _nearest(table: KinkTable, residuals: Array, count: int) -> tuple[Array, float]:
    """The corners and so many kinks nearest θ, and how far θ can go before it is likely to meet others."""
    if count >= len(table.low):
        return np.arange(len(residuals), dtype=np.uint32), np.inf
    distances = np.abs(residuals) / table.lengths
    distances[len(table.low) :], distances[table.basis.is_held] = 0.0, 0.0
    furthest = np.partition(distances[: len(table.low)], count)[count]
    # A move in a random direction brings a kink nearer by 1/√d of its length.
    return np.flatnonzero(distances <= furthest).astype(np.uint32), furthest * np.sqrt(len(table.metric))
