"""The mode of a likelihood under an l2 penalty, and the normal approximation around it.

With curvatures D and penalties Λ, the Hessian is H = XᵀDX + Λ, and weight j has 1 − Λⱼ(H⁻¹)ⱼⱼ effective
degrees of freedom. H is factorised on the direct columns. The others, such as words, have only its diagonal
as a preconditioner, and their freedom is Hutchinson's (1990) estimate from random signs.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from ermcli.arrays import Array
from ermcli.data.matrix import Matrix
from ermcli.model.shrinkage.likelihood import Likelihood

MOST_STEPS, MOST_TRIALS = 200, 40
SETTLED_DECREMENT = 0.02  # in units of the log likelihood
FLAT_ENOUGH = 0.1  # of the slope at the start of a line search
PROBED_ROWS, FEWEST_PROBES, MOST_PROBES = 20_000, 2, 16
SOLVE_TOLERANCE = 1e-6  # of the squared residual
JITTER = 1e-10  # of the diagonal, for dependent columns that have no penalty


class Posterior:
    """`features` begin with a column of ones. `scores` are those of an earlier fit, on any columns."""

    def __init__(self, likelihood: Likelihood, features: Matrix, direct: Array, scores: Array) -> None:
        self.likelihood, self.features, self.direct, self.scores = likelihood, features, direct, scores
        self.is_direct = np.isin(np.arange(features.width), direct)
        self.weights = np.empty(0)
        self._probed: Array | None = None
        self._gram = np.empty((len(direct), len(direct)))
        self._direct_features = features.columns(direct)
        self._others = np.flatnonzero(~self.is_direct)
        self.refresh()

    def refresh(self) -> None:
        """Takes the Gram matrix at the present scores. It is the costly step, so it may be left stale."""
        self._curvature = self.likelihood.derivatives(self.scores)[1]
        self._direct_features.gram(self._curvature).write_to(self._gram)

    def fit(self, penalty: Array, dispersion: float) -> None:
        self.penalty, self.curvature = penalty, self.likelihood.derivatives(self.scores)[1]
        is_even = self.likelihood.has_even_curvature
        hessian = self._gram * (self.curvature.sum() / self._curvature.sum() if is_even else 1.0)
        hessian[np.diag_indices_from(hessian)] = (1 + JITTER) * hessian.diagonal() + penalty[self.direct]
        lower = linalg.cholesky(hessian.T, lower=True, overwrite_a=True, check_finite=False)
        self._root = linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]  # H⁻¹ = rootᵀ·root
        if not self.is_direct.all():
            self._diagonal = self._other_features.squares(self.curvature) + penalty[self._others]
        if not len(self.weights):
            level = np.average(self.scores, weights=self.curvature)
            moments = self.features.transposed_times(self.curvature * (self.scores - level))
            self.weights = self._solved(moments[:, None], None)[:, 0]
            self.weights[0] += level
            self.scores = self.features.times(self.weights)
        self._descend(SETTLED_DECREMENT * dispersion)
        self.likelihood.adapt(self.scores)

    def freedom(self) -> Array:
        """Each weight's effective degrees of freedom. A probed weight's are right only in sums."""
        freedom = np.zeros(self.features.width)
        if not self.is_direct.all():
            probes = self.features.transposed_times(np.sqrt(self.curvature)[:, None] * self._signs)
            self._probed = self._solved(probes, self._probed)
            freedom = (probes * self._probed).mean(axis=1)
            if self.features.width > len(self.features):  # the total is then nearly exact, and φ needs it
                return freedom
        freedom[self.direct] = 1 - self.penalty[self.direct] * np.einsum("ij,ij->j", self._root, self._root)
        return freedom

    def evidence(self, columns: Array, dispersion: float) -> float:
        """The log Bayes factor for having these direct columns, by the Savage–Dickey ratio."""
        at = np.searchsorted(self.direct, columns)
        root = self._root[at[0] :, at] * np.sqrt(self.penalty[columns])
        covariance = root.T @ root + JITTER * np.eye(len(at))  # in units of the prior's
        lower = linalg.cholesky(covariance, lower=True, check_finite=False)
        means = linalg.solve_triangular(
            lower, self.weights[columns] * np.sqrt(self.penalty[columns]), lower=True
        )
        return float(means @ means / dispersion / 2 + np.log(lower.diagonal()).sum())

    @cached_property
    def _other_features(self) -> Matrix:
        return self.features.columns(self._others)

    @cached_property
    def _signs(self) -> Array:
        count = int(np.clip(PROBED_ROWS // len(self.features), FEWEST_PROBES, MOST_PROBES))
        return np.random.default_rng(0).choice([-1.0, 1.0], (len(self.features), count))

    def _preconditioned(self, gradient: Array) -> Array:
        step = np.empty_like(gradient)
        if len(self._others):
            step[self._others] = (gradient[self._others].T / self._diagonal).T
        step[self.direct] = self._root.T @ (self._root @ gradient[self.direct])
        return step

    def _solved(self, right: Array, start: Array | None) -> Array:
        """H⁻¹·right for each column of `right`, by conjugate gradients."""

        def times(vectors: Array) -> Array:
            moves = self.curvature[:, None] * self.features.times(vectors)
            return self.features.transposed_times(moves) + self.penalty[:, None] * vectors

        found = np.zeros_like(right) if start is None else start
        residual = right if start is None else right - times(start)
        direction, size = np.zeros_like(right), np.ones(right.shape[1])
        for _ in range(MOST_STEPS):
            step, earlier = self._preconditioned(residual), size
            size = (residual * step).sum(axis=0)
            if size.sum() <= SOLVE_TOLERANCE * (right * found).sum() or not size.all():
                break
            direction = step + size / earlier * direction
            change = times(direction)
            length = size / (direction * change).sum(axis=0)
            found, residual = found + length * direction, residual - length * change
        return found

    def _descend(self, tolerance: float) -> None:
        """Polak and Ribière's conjugate gradients."""
        direction = earlier = np.zeros_like(self.weights)
        decrement = np.inf
        for _ in range(MOST_STEPS):
            slope = self.likelihood.derivatives(self.scores)[0]
            gradient = self.features.transposed_times(slope) + self.penalty * self.weights
            step = self._preconditioned(gradient)
            direction = max(float(step @ (gradient - earlier)) / decrement, 0.0) * direction - step
            if not (decrement := float(gradient @ step)) > tolerance:
                return
            direction, earlier = direction if gradient @ direction < 0 else -step, gradient
            moves = self.features.times(direction)
            length = self._length(direction, moves, float(gradient @ direction))
            self.weights, self.scores = self.weights + length * direction, self.scores + length * moves

    def _length(self, direction: Array, moves: Array, first_slope: float) -> float:
        """Of a step to near the least point along this direction."""
        (low, low_slope), (high, high_slope), length = (0.0, first_slope), (np.inf, np.inf), 1.0
        for _ in range(MOST_TRIALS):
            with np.errstate(over="ignore", invalid="ignore"):
                slope = float(self.likelihood.derivatives(self.scores + length * moves)[0] @ moves)
            slope += float(self.penalty @ ((self.weights + length * direction) * direction))
            if abs(slope) <= -FLAT_ENOUGH * first_slope:
                return length
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope if np.isfinite(slope) else np.inf
            share = np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
            length = 2 * length if high == np.inf else low + share * (high - low)
        return low
