"""What a loss must define, and what it may. Every method works row by row on scores h and targets y."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.component import Component
from ermcli.objective.losses.row_hessians import RowHessians
from ermcli.objective.numerics import sigmoid


class Loss(Component, ABC):
    kind: ClassVar[str]  # the name of its family, for lists; code asks for the family's class
    ratio_name: ClassVar[str | None] = None  # what exp(weight) means, if anything
    target_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of a loss on numbers

    @abstractmethod
    def value(self, scores: Array, target: Array) -> Array: ...

    def predict(self, scores: Array) -> Array:
        """The predicted number, for a loss on numbers."""
        return scores

    def variance(self, mean: Array) -> Array:
        """How the target's variance goes with its predicted mean, up to a factor."""
        return np.ones_like(mean)

    def probability(self, scores: Array) -> Array | None:
        """The probability of the positive class, or of each class, where the loss implies one."""
        return None


class MarginLoss(Loss):
    """The target is ±1."""

    kind = "margin"


class MulticlassLoss(Loss):
    """The target is a class's position, and a row has a score for each class."""

    kind = "multiclass"


class RegressionLoss(Loss):
    """The score is in the target's units."""

    kind = "regression"


class LinkLoss(Loss):
    """The score is a function of the target's mean, the link, and only some targets are possible."""

    domain: ClassVar[str]  # those targets, in words

    @classmethod
    def refuses(cls, target: Array) -> Array:
        """Which targets are outside the domain."""
        low, high = cls.target_range
        return (target < low) | (target > high)

    @abstractmethod
    def first_score(self, mean_target: float) -> float:
        """The score that predicts this mean, or 0 if none does."""

    def size_at(self, mean_target: float) -> float:
        """The factor by which the target's unit multiplies the loss. A count or a proportion has no unit."""
        return 1.0


class LogLinkLoss(LinkLoss):
    """For counts and amounts: the score is the logarithm of the target's mean."""

    kind = "count"
    domain = "of 0 or more"
    target_range = (0.0, np.inf)

    @property
    @abstractmethod
    def variance_power(self) -> float: ...

    def variance(self, mean: Array) -> Array:
        return mean**self.variance_power

    def predict(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(scores)

    def first_score(self, mean_target: float) -> float:
        return float(np.log(mean_target)) if mean_target > 0 else 0.0


class ProportionLoss(LinkLoss):
    """The score is the log odds of the target's mean."""

    kind = "proportion"
    domain = "from 0 to 1"
    target_range = (0.0, 1.0)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def predict(self, scores: Array) -> Array:
        return sigmoid(scores)

    def first_score(self, mean_target: float) -> float:
        return float(np.log(mean_target) - np.log1p(-mean_target)) if 0 < mean_target < 1 else 0.0


class ConvexLoss(Loss):
    """A convex loss whose lower limit is zero. A row's multiplier a is a candidate for its slope."""

    quadratic: ClassVar[bool] = False

    @property
    def inherent_smoothing(self) -> float:
        """The Moreau parameter by which its corners are already rounded: 0 at a kink, inf with no corner."""
        return np.inf

    @property
    def slope_range(self) -> float:
        """About how far the slope changes across a corner."""
        return 1.0

    @property
    def piecewise_linear(self) -> bool:
        return False

    @abstractmethod
    def derivatives(self, scores: Array, target: Array) -> tuple[Array, RowHessians]: ...

    @abstractmethod
    def gap(self, scores: Array, target: Array, multipliers: Array) -> Array:
        """The Fenchel–Young term loss(h) + loss*(a) − a·h: never negative, and 0 where a is a slope at h."""

    @abstractmethod
    def clip(self, multipliers: Array, target: Array) -> Array:
        """Move multipliers into the conjugate's domain."""

    @abstractmethod
    def expression(self, scores: Any, target: Array, unit: float = 1.0) -> Any:
        """The loss of each row in cvxpy. Residuals are about `unit` in size, and solvers want them near 1."""

    def dual_scaling(self, scores: Array, target: Array, multipliers: Array, smoothing: float) -> RowHessians:
        """How cheaply each multiplier can be moved to correct the certificate."""
        return self.derivatives(scores, target)[1]

    def first_score(self, mean_target: float) -> float:
        """A constant score from which to start."""
        return 0.0


@runtime_checkable
class Cornered(Protocol):
    """A loss whose slope changes too fast somewhere for Newton's method, which then works on its envelope."""

    def smoothed(
        self, scores: Array, target: Array, multipliers: Array, mu: float
    ) -> tuple[Array, RowHessians]:
        """Slope a⁺ and curvature of the Moreau envelope at x = h + μ·a. The proximal map is x − μ·a⁺."""

    def corner_distance(self, scores: Array, target: Array) -> Array:
        """How far each score is from where the slope changes fast."""

    def kinks(self, target: Array) -> tuple[Array, Array, Array] | None:
        """Places, low slopes and high slopes, a row for each kink, if the loss is a sum of rounded kinks."""


@runtime_checkable
class Piecewise(Protocol):
    """A loss that can be made of linear and quadratic pieces."""

    @property
    def is_piecewise(self) -> bool:
        """Whether it is, with these parameters."""

    def breakpoint_distance(self, scores: Array, target: Array) -> Array:
        """How far each score can move and stay on its piece."""


def is_piecewise(loss: ConvexLoss) -> bool:
    """Whether it is made of linear and quadratic pieces, or is one quadratic."""
    return loss.quadratic or (isinstance(loss, Piecewise) and loss.is_piecewise)


@runtime_checkable
class Saturating(Protocol):
    """A loss that can fall for ever, so that an optimum may not exist."""

    def growth(self, moves: Array, target: Array) -> Array:
        """Some values for each row: none is negative if the move never raises the row's loss."""


class Dispersion(Enum):
    """Where the φ of a density ∝ exp(−loss/φ) comes from."""

    FIXED = auto()  # it is 1
    LIKELIEST = auto()
    PEARSON = auto()


@runtime_checkable
class HasDensity(Protocol):
    """A loss that is a negative log-likelihood, less that of a perfect fit."""

    dispersion: ClassVar[Dispersion]

    def saturated_log_density(self, target: Array, precision: Array) -> Array:
        """Of each target where its loss is 0, at a precision of row weight over φ. NaN if there is none."""


@runtime_checkable
class LinearTails(Protocol):
    """A robust loss: how far out a target lies does not change the optimum."""

    @property
    def linear_beyond(self) -> float:
        """The size of residual past which the loss is a straight line."""
