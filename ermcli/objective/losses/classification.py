"""Losses on classes."""

from typing import Any, ClassVar

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.component import Parameter
from ermcli.objective.losses.curves import KinkLoss, OfMargin
from ermcli.objective.losses.loss import ConvexLoss, Dispersion, MarginLoss, MulticlassLoss
from ermcli.objective.losses.row_hessians import RowHessians, ScalarHessians, SoftmaxHessians
from ermcli.objective.numerics import log_power_root, sigmoid, x_log_x

SAFE_EXPONENT = 300.0  # with every score this near 0, no row needs its largest taken out


class Hinge(OfMargin, KinkLoss):
    name = "hinge"
    formula = "max(1 − m, 0)^q"
    stands_for = "support vector machine; no likelihood"
    parameters: ClassVar[tuple[Parameter, ...]] = (
        Parameter("power", "For hinge, the power q.", lambda q: 1 <= q < np.inf, "at least 1", 1.0),
    )
    margin_goal = 1.0
    power: float

    @property
    def inherent_smoothing(self) -> float:
        return 0.0 if self.power < 2 else np.inf

    @property
    def piecewise_linear(self) -> bool:
        return self.power == 1

    @property
    def is_piecewise(self) -> bool:
        return self.power in (1, 2)

    @property
    def curve_kinks(self) -> list[tuple[float, float, float]]:
        return super().curve_kinks if self.power == 1 else []

    @property
    def slopes(self) -> tuple[float, float]:
        return 0.0, 1.0 if self.power == 1 else np.inf

    def curve(self, t: Array) -> Array:
        return np.maximum(t, 0.0) ** self.power

    def curve_derivatives(self, t: Array) -> tuple[Array, Array]:
        if self.power == 1:
            return super().curve_derivatives(t)
        ratio = self.power * np.power(t, self.power - 2, out=np.zeros_like(t), where=t > 0)
        return ratio * t + 0.0, ratio * (self.power - 1)

    def curve_smoothed(self, t: Array, s: Array, mu: float) -> tuple[Array, Array]:
        if self.power == 1:
            return super().curve_smoothed(t, s, mu)
        shifted, exponent = t + mu * s, self.power - 1
        slope, curvature = np.zeros_like(t), np.zeros_like(t)
        short = np.flatnonzero(shifted > 1e-300)
        log_point = log_power_root(np.log(shifted[short]), np.log(mu * self.power), exponent)
        slope[short] = rising = self.power * np.exp(exponent * log_point)
        curvature[short] = exponent * rising / (np.exp(log_point) + mu * exponent * rising)
        return slope, curvature

    def curve_conjugate(self, s: Array) -> Array:
        if self.power == 1:
            return super().curve_conjugate(s)
        return (self.power - 1) * (s / self.power) ** (self.power / (self.power - 1))

    def curve_expression(self, t: Any, unit: float) -> Any:
        import cvxpy as cp

        # Without approx=False, cvxpy rounds the power to a nearby fraction.
        bent = cp.pos(t) if self.power == 1 else cp.power(cp.pos(t), self.power, approx=self.power == 2)
        return unit**self.power * bent


class SquaredHinge(Hinge):
    name = "squared-hinge"
    formula = "max(1 − m, 0)²"
    parameters = ()
    power = 2.0


class _FadingLoss(OfMargin):
    """It falls towards 0 as the margin grows, so it is `Saturating`."""

    def growth(self, moves: Array, target: Array) -> Array:
        return (target * moves)[:, None]


class Logistic(_FadingLoss):
    name = "logistic"
    aliases = ("log",)
    formula = "log(1 + exp(−m))"
    stands_for = "Bernoulli likelihood"
    ratio_name = "odds ratio"
    dispersion = Dispersion.FIXED

    def saturated_log_density(self, target: Array, precision: Array) -> Array:
        return np.zeros(len(target))

    @property
    def slopes(self) -> tuple[float, float]:
        return 0.0, 1.0

    def curve(self, t: Array) -> Array:
        return np.maximum(t, 0.0) + np.log1p(np.exp(-np.abs(t)))

    def curve_derivatives(self, t: Array) -> tuple[Array, Array]:
        slope = sigmoid(t)
        return slope, slope * (1 - slope)

    def curve_conjugate(self, s: Array) -> Array:
        return x_log_x(s) + (1 - s) * np.log1p(-np.where(s < 1, s, 0.0))

    def curve_expression(self, t: Any, unit: float) -> Any:
        import cvxpy as cp

        return cp.logistic(unit * t)

    def dual_scaling(self, scores: Array, target: Array, multipliers: Array, smoothing: float) -> RowHessians:
        size = np.abs(multipliers)  # the curvature again, with no exponential to work out
        return ScalarHessians(size * (1 - size))

    def probability(self, scores: Array) -> Array:
        return sigmoid(scores)


class Exponential(_FadingLoss):
    name = "exponential"
    formula = "exp(−m)"
    stands_for = "AdaBoost; the score is half the log odds"

    @property
    def slopes(self) -> tuple[float, float]:
        return 0.0, np.inf

    def curve(self, t: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(t)

    def curve_derivatives(self, t: Array) -> tuple[Array, Array]:
        value = self.curve(t)
        return value, value

    def curve_conjugate(self, s: Array) -> Array:
        return x_log_x(s) - s

    def curve_expression(self, t: Any, unit: float) -> Any:
        import cvxpy as cp

        return cp.exp(unit * t)

    def probability(self, scores: Array) -> Array:
        return sigmoid(2 * scores)


class ZeroOne(MarginLoss):
    name = "zero-one"
    formula = "1 if the predicted class is wrong"
    stands_for = "the error rate itself"

    @property
    def convex(self) -> bool:
        return False

    def value(self, scores: Array, target: Array) -> Array:
        return ((scores > 0) != (target > 0)).astype(float)


class Multinomial(ConvexLoss, MulticlassLoss):
    name = "multinomial"
    formula = "log Σ exp(hₖ) − h_y"
    stands_for = "categorical likelihood"
    dispersion = Dispersion.FIXED

    def saturated_log_density(self, target: Array, precision: Array) -> Array:
        return np.zeros(len(target))

    def value(self, scores: Array, target: Array) -> Array:
        return -self._log_probability(scores)[_own(target)]

    def probability(self, scores: Array) -> Array:
        is_near = scores.min(initial=0.0) > -SAFE_EXPONENT and scores.max(initial=0.0) < SAFE_EXPONENT
        odds = np.exp(scores if is_near else scores - scores.max(axis=1, keepdims=True))
        odds /= _row_sums(odds)[:, None]
        return odds

    def derivatives(self, scores: Array, target: Array) -> tuple[Array, RowHessians]:
        probability = self.probability(scores)
        return _balanced(probability.copy(), target), SoftmaxHessians(probability, np.ones(len(target)))

    def clip(self, multipliers: Array, target: Array) -> Array:
        return _balanced(np.maximum(multipliers, 0.0), target)

    def gap(self, scores: Array, target: Array, multipliers: Array) -> Array:
        """The divergence of the probabilities that the multipliers imply from the model's."""
        own = _own(target)
        log_probability = self._log_probability(scores)
        terms = x_log_x(multipliers) - multipliers * log_probability
        shortfall = multipliers[own]
        terms[own] = (1 + shortfall) * (
            np.log1p(np.where(shortfall > -1, shortfall, 0.0)) - log_probability[own]
        )
        return np.maximum(_row_sums(terms), 0.0)

    def growth(self, moves: Array, target: Array) -> Array:
        return moves[_own(target)][:, None] - moves

    def expression(self, scores: Any, target: Array, unit: float = 1.0) -> Any:
        import cvxpy as cp

        return cp.log_sum_exp(scores, axis=1) - scores[_own(target)]

    @staticmethod
    def _log_probability(scores: Array) -> Array:
        best = _own(scores.argmax(axis=1))
        behind = scores - scores[best][:, None]
        rivals = np.exp(behind)
        rivals[best] = 0.0  # so that log1p keeps the digits of a tiny loss
        return behind - np.log1p(_row_sums(rivals))[:, None]


def _own(target: Array) -> tuple[Array, Array]:
    return np.arange(len(target)), target.astype(np.intp)


def _balanced(shares: Array, target: Array) -> Array:
    """In place: each row's own class gets minus the sum of the others, which is made at most 1."""
    own = _own(target)
    shares[own] = 0.0
    total = _row_sums(shares)
    shares[own] = -total
    over = np.flatnonzero(total > 1)
    shares[over] /= total[over, None]
    return shares


def _row_sums(values: Array) -> Array:
    """Several times faster than sum(axis=1) on short rows."""
    return values @ np.ones(values.shape[1])
