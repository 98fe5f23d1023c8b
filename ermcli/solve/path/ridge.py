"""A quadratic loss with l2 at every λ, from one eigendecomposition.

With each row scaled by the root of its curvature and the intercept projected out, the problem is

    minimise  ‖Bw − r‖² / 2 + λ·wᵀSw / 2        for a diagonal S

With more columns than rows, w = S⁻¹Bᵀ(BS⁻¹Bᵀ + λI)⁻¹r, and the kernel BS⁻¹Bᵀ is decomposed. Otherwise
w = (BᵀB + λS)⁻¹Bᵀr, in a basis that makes BᵀB and S diagonal together.
See Hastie, Tibshirani and Friedman (2009), "The elements of statistical learning".
"""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from ermcli.arrays import Array
from ermcli.solve.certify import Verdict
from ermcli.solve.path.narrow import Narrow
from ermcli.solve.path.stretch import Judge, Stretch

BALANCE = 1e-3  # of the geometric mean of BᵀB's diagonal over S: a λ in the middle of those that matter


class RidgePath:
    """Arrays with two axes have a row for each λ."""

    name = "ridge-path"

    def __init__(self, judge: Judge) -> None:
        self.judge, problem = judge, judge.problem
        self.narrow = narrow = Narrow.of(problem, problem.live)
        slopes, hessians = problem.risk.loss.derivatives(narrow.scores(0 * narrow.scale), narrow.block.target)
        self.curvature, self.row_weights = hessians.factor, narrow.shares * hessians.factor
        self.ridge = 2 * narrow.nonsmooth.penalty.square[1:]  # the first coordinate is the intercept
        self.averaging = narrow.live[0] * self.row_weights / self.row_weights.sum()  # 0 with no intercept
        self.means = narrow.block.features.transposed_times(self.averaging)[1:]
        wanted = -slopes / self.curvature  # the scores that would fit every row
        self.level = float(self.averaging @ wanted)
        self.wanted = wanted - self.level

    def __call__(self, lambdas: Array, theta: Array) -> list[Verdict]:
        is_wide = len(self.ridge) >= len(self.wanted)
        penalised, residuals = (self._by_kernel if is_wide else self._by_gram)(lambdas[:, None])
        weights = np.column_stack([self.level - penalised @ self.means, penalised])
        multipliers = self.curvature * (residuals - (residuals @ self.averaging)[:, None])
        slopes = lambdas[:, None] * np.append(0.0, self.ridge) * weights
        stretch = Stretch(lambdas, *self.narrow.widened(weights, slopes), multipliers)
        return self.judge.verdicts(stretch, self.judge.evidence(stretch), self.name, len(lambdas))

    def _by_kernel(self, lambdas: Array) -> tuple[Array, Array]:
        """The weights, and the residuals with more digits than the weights would give them."""
        rows, values, vectors = self._kernel
        roots = np.sqrt(self.row_weights)
        duals = ((roots * self.wanted) @ vectors / (values + lambdas)) @ vectors.T
        return duals @ rows / np.sqrt(self.ridge), -lambdas * duals / roots

    @cached_property
    def _kernel(self) -> tuple[Array, Array, Array]:
        rows = self.narrow.block.features.to_dense()[:, 1:] - self.means
        rows *= np.sqrt(self.row_weights)[:, None]
        rows /= np.sqrt(self.ridge)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        return rows, np.maximum(values, 0.0), vectors

    def _by_gram(self, lambdas: Array) -> tuple[Array, Array]:
        gram, middle, shares, basis = self._pencil
        features, inverse = self.narrow.block.features, 1 / (1 + shares * (lambdas - middle))
        right = features.transposed_times(self.row_weights * self.wanted)[1:]
        weights = (right @ basis * inverse) @ basis.T
        # Far from the middle λ, the basis has lost digits. One refinement brings them back.
        weights += ((right - weights @ gram - lambdas * self.ridge * weights) @ basis * inverse) @ basis.T
        scores = features.times(np.vstack([-self.means @ weights.T, weights.T]))
        return weights, scores.T - self.wanted

    @cached_property
    def _pencil(self) -> tuple[Array, float, Array, Array]:
        """S against BᵀB + λ₀S, which unlike S^-½·BᵀB·S^-½ does not mind columns in very different units."""
        whole = self.narrow.gram(self.curvature)
        gram = whole[1:, 1:] - whole[0, 0] * np.outer(self.means, self.means)
        middle = BALANCE * float(np.exp(np.log(gram.diagonal() / self.ridge).mean()))
        shares, basis = eigh(np.diag(self.ridge), gram + np.diag(middle * self.ridge), check_finite=False)
        return gram, middle, np.clip(shares, 0.0, 1 / middle), basis
