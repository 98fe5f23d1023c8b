"""What a penalty must define: r(w) as the user names it, and λ·r bound to a model's weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.objective.component import Component


class Proximal(NamedTuple):
    point: Array
    slope: Array  # a subgradient at `point`
    diagonal: Array  # the envelope's Hessian, apart from one rank-one term for each norm


@dataclass(frozen=True)
class BoundPenalty(ABC):
    """λ · (a sum of norms of unit·w) + Σ square·w².

    `values`, `dual_norms` and `conjugate` also take a stack of vectors, with the weights on the last axis.
    """

    lam: float
    unit: Array
    square: Array
    groups: Array | None = None  # weights with the same number share a norm; None if each stands alone

    def restricted(self, which: Array) -> Self:
        """The same penalty when every other weight is zero."""
        groups = None if self.groups is None else np.unique(self.groups[which], return_inverse=True)[1]
        return replace(self, unit=self.unit[which], square=self.square[which], groups=groups)

    def times(self, factor: float) -> Self:
        return replace(self, lam=factor * self.lam, square=factor * self.square)

    @cached_property
    def exempt(self) -> Array:
        return (self.unit == 0) & (self.square == 0)

    @property
    @abstractmethod
    def sparse(self) -> bool:
        """Whether it sets some weights to zero and not others."""

    @property
    def is_max_norm(self) -> bool:
        return False

    def value(self, weights: Array) -> float:
        return float(self.values(weights))

    @abstractmethod
    def values(self, weights: Array) -> Array: ...

    @abstractmethod
    def prox(self, weights: Array, steps: Array) -> Proximal:
        """Minimise the penalty of p plus Σ (p − weights)² / (2·steps)."""

    @abstractmethod
    def dual_norms(self, slope: Array) -> Array:
        """For each weight, the dual norm of the slope on its group. Up to 1, zero is optimal for it."""

    @abstractmethod
    def expression(self, weights: Any) -> Any:
        """The penalty in cvxpy."""

    def conjugate(self, slope: Array) -> Array:
        return np.where(self.dual_norms(slope).max(axis=-1, initial=0.0) <= 1 + 8 * EPSILON, 0.0, np.inf)

    def per_unit(self, slope: Array) -> Array:
        """|slope| / (λ·unit), with 0/0 as 0."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            ratios = np.abs(slope) / (self.lam * self.unit)
        ratios[slope == 0] = 0.0
        return ratios


class Penalty(Component, ABC):
    def bound(self, lam: float, scale: Array, factor: Array, groups: Array) -> BoundPenalty:
        """λ·r(scale·w), with each weight's term multiplied by its factor."""
        return self._bound(lam, scale, factor * (lam > 0), groups)

    @abstractmethod
    def _bound(self, lam: float, scale: Array, factor: Array, groups: Array) -> BoundPenalty: ...

    @property
    def sparse(self) -> bool:
        """Whether it sets some weights to zero and not others."""
        return False

    def value(self, weights: Array) -> float:
        """r(w), with each weight in a group of its own."""
        ones = np.ones(len(weights))
        return self.bound(1.0, ones, ones, np.arange(len(weights))).value(weights)
