"""The Newton step on a narrow copy for l1, l2, the elastic net and signs: one exact sign search."""

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.solve.linalg.kept_factor import KeptFactor
from ermcli.solve.methods.sign_search import Minimum, SlopeLimits, by_sign_search
from ermcli.solve.path.narrow import Narrow

NEARLY_FREE = 0.95  # a weight at zero takes part in a step if its slope is this near its limit


class CornerStep:
    def __init__(self, narrow: Narrow) -> None:
        self.narrow, nonsmooth = narrow, narrow.nonsmooth
        low, high = nonsmooth.corner_slopes
        self.low, self.high = np.where(narrow.live, low, -np.inf), np.where(narrow.live, high, np.inf)
        self.ridge = 2 * nonsmooth.penalty.square
        self._factor: KeptFactor | None = None

    def __call__(
        self, lam: float, weights: Array, gradient: Array, hessians: RowHessians, damping: Array, slack: Array
    ) -> Minimum | None:
        low, high, ridge = lam * self.low, lam * self.high, lam * self.ridge
        descent = -(gradient + ridge * weights)
        which: Array | slice = slice(None)
        if self.narrow.keeps_gram:
            factor = self._kept(self.narrow.gram(hessians.factor), ridge + damping)
        else:
            is_near = (descent >= NEARLY_FREE * high) | (descent <= NEARLY_FREE * low)
            which = (is_near | (weights != 0)).nonzero()[0]
            factor = KeptFactor(self.narrow.hessian(hessians, which), (ridge + damping)[which])
        limits = SlopeLimits(low[which], high[which], slack[which])
        if (found := by_sign_search(factor, weights[which], -descent[which], limits)) is None:
            return None
        move, slope = np.zeros(len(weights)), np.full(len(weights), np.nan)
        move[which], slope[which] = found
        return Minimum(move, slope + ridge * (weights + move))

    def nearest_slope(self, lam: float, descent: Array) -> Array:
        return np.minimum(np.maximum(descent, lam * self.low), lam * self.high)

    def _kept(self, matrix: Array, added: Array) -> KeptFactor:
        """For the lasso, one factor serves every λ."""
        factor = self._factor
        if factor is None or factor.matrix is not matrix or not np.array_equal(added, factor.added):
            factor = self._factor = KeptFactor(matrix, added)
        return factor
