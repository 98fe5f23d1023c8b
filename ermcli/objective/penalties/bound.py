"""The penalties at one λ: their values, proximal maps, conjugates and cvxpy forms.

The proximal maps take a step for each weight. See Parikh and Boyd (2014), "Proximal algorithms".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.numerics import p_norm
from ermcli.objective.penalties.norm_prox import group_lengths, max_norm_prox, p_norm_prox
from ermcli.objective.penalties.penalty import BoundPenalty, Proximal


@dataclass(frozen=True)
class BoundElasticNet(BoundPenalty):
    """Σ λ·unit·|w| + square·w²."""

    @cached_property
    def sparse(self) -> bool:
        return bool(self.unit.any())

    @cached_property
    def _is_curved(self) -> bool:
        return bool(self.square.any())

    def values(self, weights: Array) -> Array:
        corners = np.abs(weights) @ (self.lam * self.unit)
        return corners + np.vecdot(self.square * weights, weights) if self._is_curved else corners

    def prox(self, weights: Array, steps: Array) -> Proximal:
        threshold, wanted = self.lam * self.unit, weights / steps
        corner_slope = np.minimum(np.maximum(wanted, -threshold), threshold)
        free = np.abs(wanted) >= threshold
        stiffness = 1 + 2 * steps * self.square
        point = (weights - steps * corner_slope) * free / stiffness
        diagonal = np.where(free, 2 * self.square / stiffness, 1 / steps)
        return Proximal(point, corner_slope + 2 * self.square * point, diagonal)

    def dual_norms(self, slope: Array) -> Array:
        return self.per_unit(slope)

    def conjugate(self, slope: Array) -> Array:
        if not self._is_curved:
            return super().conjugate(slope)
        curved = self.square > 0
        excess = np.maximum(np.abs(slope) - self.lam * self.unit, 0.0) if self.sparse else slope
        corners = self.restricted(flat := np.flatnonzero(~curved)).conjugate(slope[..., flat])
        return corners + np.vecdot(excess, excess / np.where(curved, 4 * self.square, np.inf))

    def expression(self, weights: Any) -> Any:
        import cvxpy as cp

        corner = cp.norm1(cp.multiply(self.lam * self.unit, weights)) if self.unit.any() else 0.0
        bowl = cp.sum_squares(cp.multiply(np.sqrt(self.square), weights)) if self.square.any() else 0.0
        return corner + bowl


@dataclass(frozen=True)
class BoundNorm(BoundPenalty):
    """λ‖unit·w‖ₚ. Below p = 1 only its value has a meaning."""

    p: float = 2.0

    @property
    def sparse(self) -> bool:
        return False

    @property
    def is_max_norm(self) -> bool:
        return self.p == np.inf and bool(self.lam * self.unit.max(initial=0.0))

    def values(self, weights: Array) -> Array:
        return self.lam * _along_weights(partial(p_norm, p=self.p), self.unit * weights)

    def prox(self, weights: Array, steps: Array) -> Proximal:
        point, slope, diagonal = weights.copy(), np.zeros(len(weights)), np.zeros(len(weights))
        if len(counted := np.flatnonzero(self.unit)):
            unit = self.unit[counted]
            reach = self.lam * steps[counted] * unit**2
            sizes = unit * np.abs(weights[counted])
            if p_norm(sizes / reach, self._dual_power) <= 1:
                shrunk = Proximal(0 * sizes, sizes / reach, 1 / reach)
            else:
                shrunk = (
                    max_norm_prox(sizes, reach) if self.p == np.inf else p_norm_prox(sizes, reach, self.p)
                )
            signs = np.sign(weights[counted])
            point[counted] = signs * shrunk.point / unit
            slope[counted] = self.lam * unit * signs * shrunk.slope
            diagonal[counted] = self.lam * unit * unit * shrunk.diagonal
        return Proximal(point, slope, diagonal)

    @property
    def _dual_power(self) -> float:
        return 1.0 if self.p == np.inf else self.p / (self.p - 1)

    def dual_norms(self, slope: Array) -> Array:
        ratios, exempt = self.per_unit(slope), self.unit == 0
        norms = _along_weights(partial(p_norm, p=self._dual_power), ratios[..., ~exempt])
        return np.where(exempt, ratios, norms[..., None])

    def expression(self, weights: Any) -> Any:
        import cvxpy as cp

        scaled, p = cp.multiply(self.lam * self.unit, weights), cast(Any, self.p)
        # Without approx=False, cvxpy rounds p to a nearby fraction.
        return cp.norm(scaled, p) if p in (2, np.inf) else cp.pnorm(scaled, p, approx=False)


@dataclass(frozen=True)
class BoundGroupLasso(BoundPenalty):
    """λ Σ ‖unit·w‖₂ over the groups."""

    @property
    def sparse(self) -> bool:
        return True

    @property
    def members(self) -> Array:
        assert self.groups is not None
        return self.groups

    def _lengths(self, values: Array) -> Array:
        return np.sqrt(_along_weights(partial(np.bincount, self.members), values * values))

    def values(self, weights: Array) -> Array:
        return self.lam * self._lengths(self.unit * weights).sum(axis=-1)

    def prox(self, weights: Array, steps: Array) -> Proximal:
        stiffness, exempt = self.lam * self.unit**2, self.unit == 0
        reach = np.where(exempt, 1.0, stiffness * steps)
        length = group_lengths(self.unit * np.abs(weights), reach, self.members)[self.members]
        diagonal = stiffness / (length + reach)
        point = np.where(exempt, weights, weights * length / (length + reach))
        return Proximal(point, diagonal * weights, diagonal)

    def dual_norms(self, slope: Array) -> Array:
        ratios, exempt = self.per_unit(slope), self.unit == 0
        return np.where(exempt, ratios, self._lengths(np.where(exempt, 0.0, ratios))[..., self.members])

    def expression(self, weights: Any) -> Any:
        import cvxpy as cp

        scaled = cp.multiply(self.lam * self.unit, weights)
        sizes = np.bincount(self.members)[self.members]
        order = np.argsort(self.members, kind="stable")
        total = 0.0
        # One atom for all the groups of a size keeps cvxpy's set-up time short.
        for size in np.unique(sizes):
            members = scaled[order[sizes[order] == size]]
            lengths = cp.abs(members) if size == 1 else cp.norm(members.reshape((size, -1), "F"), 2, axis=0)
            total += cp.sum(lengths)
        return total


def _along_weights(function: Callable[[Array], Any], values: Array) -> Array:
    """The function of one vector, or of each in a stack."""
    return np.asarray(function(values) if values.ndim == 1 else [function(row) for row in values])
