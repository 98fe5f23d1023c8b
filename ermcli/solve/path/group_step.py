"""The Newton step on a narrow copy for the group lasso, as a search for the length of each group.

In z = λ·unit·w the penalty is Σ‖z_g‖. Let the model's Hessian be BᵀB, with the intercept projected out.
At its minimum, with s the negative gradient of the model,

    z_g = η_g·s_g,      ‖s_g‖ ≤ 1,      η_g ≥ 0,      and one of the two holds with equality.

For given lengths η this is ridge regression, with the kernel K = I + B·diag(η)·Bᵀ. Newton's method on (η, s)
then leaves a problem with one unknown for each group, η ≥ 0, and the matrix VᵀK⁻¹V, where V_g = B_g·s_g. The
factors are kept for as long as the steps converge quickly. A group at zero needs no special case, and K has
no more rows than the table.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ermcli.arrays import Array
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.linalg.forms import by_factor, cholesky
from ermcli.solve.linalg.kept_factor import KeptFactor
from ermcli.solve.methods.sign_search import Minimum, SlopeLimits, by_sign_search
from ermcli.solve.path.narrow import Narrow

NEARLY_FREE = 0.97  # a group at zero takes part in a step if its dual norm is above this
MAX_ROUNDS, QUICK_FALL = 40, 0.1  # of the error in one round, with which the factors are kept
SINGLE_TRACE = 1e5  # up to this, rounding K in single precision hardly slows the rounds
LEAST_CURVATURE = 1e-12  # of a length's own, for groups that depend on each other


class GroupStep:
    def __init__(self, narrow: Narrow) -> None:
        self.narrow, penalty = narrow, narrow.nonsmooth.penalty
        assert penalty.groups is not None
        self.penalty, self.groups = penalty, penalty.groups

    def nearest_slope(self, lam: float, descent: Array) -> Array:
        return descent / np.maximum(self.penalty.dual_norms(descent) / lam, 1.0)

    def __call__(
        self, lam: float, weights: Array, gradient: Array, hessians: RowHessians, damping: Array, slack: Array
    ) -> Minimum | None:
        narrow, penalty = self.narrow, self.penalty
        in_use = np.bincount(self.groups, weights != 0)[self.groups] > 0
        takes_part = (in_use | (penalty.dual_norms(gradient) > NEARLY_FREE * lam)) & narrow.live
        free = np.flatnonzero(narrow.live & penalty.exempt)
        grouped = np.flatnonzero(takes_part & ~penalty.exempt)
        grouped = grouped[np.argsort(self.groups[grouped], kind="stable")]
        units, root = lam * penalty.unit[grouped], narrow.root(hessians, np.append(free, grouped), damping)
        # The intercept's own best move, and how it answers a move of the others.
        of_free, root = root[:, : len(free)], root[:, len(free) :]
        inverse = np.linalg.inv(of_free.T @ of_free)
        answers = inverse @ (of_free.T @ root)
        root -= (answers.T @ of_free.T).T
        root /= units
        reduced = (gradient[grouped] - gradient[free] @ answers) / units
        firsts = np.flatnonzero(np.diff(self.groups[grouped], prepend=-1))
        found = _GroupModel(root, firsts, units * weights[grouped], reduced).minimum(slack[grouped] / units)
        if found is None:
            return None
        move, slope = np.zeros(len(weights)), np.where(penalty.exempt, 0.0, np.nan)
        move[grouped] = np.where(
            found.move == -units * weights[grouped], -weights[grouped], found.move / units
        )
        move[free] = -(inverse @ gradient[free] + answers @ move[grouped])
        slope[grouped] = found.slope * units
        return Minimum(move, slope)


@dataclass(frozen=True)
class _GroupModel:
    """gradientᵀΔ + ‖BΔ‖² / 2 + Σ‖(start + Δ)_g‖, with each group's coordinates in one run."""

    root: Array  # B
    firsts: Array  # of the runs
    start: Array
    gradient: Array

    def minimum(self, slack: Array) -> Minimum | None:
        start, sizes = self.start, np.diff(self.firsts, append=len(self.start))
        lengths, move, descent = self._norms(start), np.zeros(len(start)), -self.gradient
        spread = np.repeat(lengths, sizes)  # η for each coordinate
        slope = np.divide(start, spread, out=descent.copy(), where=spread > 0)
        never_negative = np.full(len(lengths), -np.inf)
        limits = SlopeLimits(
            never_negative, np.zeros(len(lengths)), np.minimum.reduceat(slack, self.firsts) / 4
        )
        factors, last_error = None, np.inf
        for _ in range(MAX_ROUNDS):
            point, norms = start + move, self._norms(descent)
            on_ball = descent / np.repeat(np.where(lengths > 0, norms, np.maximum(norms, 1.0)), sizes)
            # A weight's angle to its slope adds to the gap only by its square.
            turns = np.divide(point, spread, out=on_ball.copy(), where=spread > 0) - on_ball
            error = ((np.abs(descent - on_ball) + turns**2) / slack).max(initial=0.0)
            is_leaving = point[spread == 0].any()  # only new factors can put such a group exactly at zero
            if error <= 1 and not is_leaving:
                return Minimum(move, on_ball)
            if factors is None or error > QUICK_FALL * last_error or is_leaving:
                factors, error = _Factors.of(self, spread, slope), np.inf
            apart = spread * slope - point
            if (found := self._newton(factors, lengths, slope, descent - slope, apart, limits)) is None:
                return None
            growth, change = found
            move += apart + factors.spread * change + factors.slope * np.repeat(growth, sizes)
            slope, lengths, last_error = slope + change, lengths + growth, error
            spread = np.repeat(lengths, sizes)
            move = np.where((spread == 0) & (factors.spread == 0), -start, move)
            descent = -(self.gradient + (self.root @ move) @ self.root)
        return None

    def _newton(
        self,
        factors: "_Factors",
        lengths: Array,
        slope: Array,
        unmet: Array,
        apart: Array,
        limits: SlopeLimits,
    ) -> tuple[Array, Array] | None:
        """The changes in η and s. `unmet` is the negative gradient less s, and `apart` is η·s − z."""
        pulled, norms = (
            by_factor(factors.kernel, self.root @ (factors.spread * unmet + apart)),
            self._norms(slope),
        )
        # How far each ‖s_g‖ would fall short of 1 if no length changed.
        shortfall = (1 - norms) * norms - self._sums(factors.slope * unmet) + pulled @ factors.directions
        if (found := by_sign_search(factors.lengths, lengths, shortfall, limits)) is None:
            return None
        pulled += by_factor(factors.kernel, factors.directions @ found.move)
        return found.move, unmet - pulled @ self.root

    def _norms(self, values: Array) -> Array:
        return np.sqrt(self._sums(values * values))

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.firsts, axis=0)


@dataclass(frozen=True)
class _Factors:
    spread: Array  # the lengths that K was made with, for each coordinate
    slope: Array  # those that V was made with
    kernel: Array  # K's Cholesky factor
    directions: Array  # V
    lengths: KeptFactor  # of VᵀK⁻¹V

    @staticmethod
    def of(model: _GroupModel, spread: Array, slope: Array) -> "_Factors":
        from scipy import sparse

        kernel = _kernel(model.root, np.sqrt(spread))
        kernel.flat[:: len(kernel) + 1] += 1.0
        factor = cholesky(kernel, kernel.diagonal())
        by_group = sparse.csr_array((slope, np.arange(len(slope)), np.append(model.firsts, len(slope))))
        directions = (by_group @ model.root.T).T
        halfway = lapack.dtrtrs(factor, directions, lower=1)[0]
        matrix = halfway.T @ halfway
        return _Factors(
            spread, slope, factor, directions, KeptFactor(matrix, LEAST_CURVATURE * matrix.diagonal())
        )


def _kernel(root: Array, factors: Array) -> Array:
    """K − I. It steers the rounds and does not decide their limit, so single precision may do."""
    if root.shape[0] < root.shape[1]:
        scaled = np.multiply(root, factors, dtype=np.float32)
        if (kernel := scaled @ scaled.T).trace() <= SINGLE_TRACE:
            return kernel.astype(float)
    scaled = root * factors
    return scaled @ scaled.T
