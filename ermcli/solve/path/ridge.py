"""A quadratic loss with l2 at every λ, from one eigendecomposition.

With each row scaled by the root of its curvature and the intercept projected out, the problem is

    minimise  ‖Bw − r‖² / 2 + λ·wᵀSw / 2        for a diagonal S

With more columns than rows, w = S⁻¹Bᵀ(BS⁻¹Bᵀ + λI)⁻¹r, and the kernel BS⁻¹Bᵀ is decomposed. Otherwise
w = (BᵀB + λS)⁻¹Bᵀr, in a basis that makes BᵀB and S diagonal together.
See Hastie, Tibshirani and Friedman (2009), "The elements of statistical learning", sections 3.4 and 18.3.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from ermcli.arrays import Array
from ermcli.solve.certify import Verdict
from ermcli.solve.path.narrow import Narrow
from ermcli.solve.path.stretch import Judge, Stretch

NAME = "ridge-path"
BALANCE = 1e-3  # of the geometric mean of BᵀB's diagonal over S: a λ in the middle of those that matter


class RidgePath:
    name = NAME

    def __init__(self, judge: Judge) -> None:
        self.judge, problem = judge, judge.problem
        self.narrow = narrow = Narrow.of(problem, problem.live)
        self.slopes, hessians = problem.risk.loss.derivatives(
            narrow.scores(0 * narrow.scale), narrow.block.target
        )
        self.curvature = hessians.factor
        self.row_weights = narrow.shares * self.curvature
        # The first coordinate is the intercept.
        self.penalised = np.flatnonzero(narrow.live[1:]) + 1
        self.ridge = 2 * narrow.nonsmooth.penalty.square[self.penalised]
        self.centring = narrow.live[0] * self.row_weights / self.row_weights.sum()

    def __call__(self, lambdas: Array, theta: Array) -> list[Verdict]:
        narrow, is_wide = self.narrow, len(self.penalised) > len(self.curvature)
        weights = np.zeros((len(narrow.live), len(lambdas)))
        if is_wide:
            weights[self.penalised], multipliers = self._by_kernel(lambdas)
        else:
            weights[self.penalised] = self._by_gram(lambdas)
        residuals = narrow.block.features.times(weights) + (self.slopes / self.curvature)[:, None]
        weights[0] = -self.centring @ residuals
        if not is_wide:
            multipliers = self.curvature[:, None] * (residuals + weights[0])
        multipliers -= self.curvature[:, None] * (self.centring / self.curvature @ multipliers)
        slopes = 2 * lambdas[:, None] * narrow.nonsmooth.penalty.square * weights.T
        stretch = Stretch(lambdas, *narrow.widened(weights.T, slopes), multipliers.T)
        return self.judge.verdicts(stretch, self.judge.evidence(stretch), self.name, len(lambdas))

    @cached_property
    def _wanted(self) -> Array:
        """The scores that would fit every row, less their mean."""
        wanted = -self.slopes / self.curvature
        return wanted - self.centring @ wanted

    def _by_kernel(self, lambdas: Array) -> tuple[Array, Array]:
        """The weights, and the multipliers with more digits than the weights would give them."""
        rows, values, vectors = self._kernel
        roots = np.sqrt(self.row_weights)
        duals = vectors @ (((roots * self._wanted) @ vectors)[:, None] / (values[:, None] + lambdas))
        weights = rows.T @ duals / np.sqrt(self.ridge)[:, None]
        return weights, -(self.curvature / roots)[:, None] * lambdas * duals

    @cached_property
    def _kernel(self) -> tuple[Array, Array, Array]:
        rows = self.narrow.block.features.to_dense()[:, self.penalised]
        rows -= self.centring @ rows
        rows *= np.sqrt(self.row_weights)[:, None]
        rows /= np.sqrt(self.ridge)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        return rows, np.maximum(values, 0.0), vectors

    def _by_gram(self, lambdas: Array) -> Array:
        right, middle, shares, basis = self._pencil
        return basis @ (right[:, None] / (1 + shares[:, None] * (lambdas - middle)))

    @cached_property
    def _pencil(self) -> tuple[Array, float, Array, Array]:
        """S against BᵀB + λ₀S, which unlike S^-½·BᵀB·S^-½ does not mind columns in very different units."""
        narrow, penalised = self.narrow, self.penalised
        gram = narrow.gram(self.curvature)
        gram = gram - narrow.live[0] * np.outer(gram[0], gram[0] / gram[0, 0])
        gram = gram[np.ix_(penalised, penalised)]
        middle = BALANCE * float(np.exp(np.log(gram.diagonal() / self.ridge).mean()))
        shares, basis = eigh(np.diag(self.ridge), gram + np.diag(middle * self.ridge), check_finite=False)
        right = narrow.block.features.transposed_times(self.row_weights * self._wanted)[penalised]
        return right @ basis, middle, np.clip(shares, 0.0, 1 / middle), basis
