"""The nonsmooth term g(θ): the penalty, plus the indicator of the signs and of the linear constraints.

g(θ) = λ·r(θ)   if lower ≤ θ ≤ upper and Aθ ≤ b,   and otherwise ∞
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.penalties.penalty import BoundPenalty, Proximal
from ermcli.solve.costs import FEW_CELLS
from ermcli.solve.problem import Problem
from ermcli.solve.scaling import Scaling

LEAST_TERM = 1e-7  # of the largest weight: a constraint's terms count as at least this large
LEAST_HOMOGENEOUS_TERM = 1e-3  # with a bound of 0, all the terms may vanish at the optimum


class Duals(NamedTuple):
    slope: Array  # a subgradient of the penalty and signs
    constraints: Array  # one multiplier for each linear constraint


@dataclass(frozen=True)
class NonsmoothTerm:
    penalty: BoundPenalty
    lower: Array  # 0 or −inf
    upper: Array  # 0 or inf
    matrix: Array  # matrix·θ ≤ bound, or = where `equal`
    bound: Array
    equal: Array
    written: Array | None = None  # a mask of those in the user's own terms, which `solve/written` adds to g

    def restricted(self, which: Array) -> "NonsmoothTerm":
        """With every other coordinate at zero."""
        if len(which) == len(self.lower):
            return self
        penalty, matrix = self.penalty.restricted(which), self.matrix[:, which]
        return NonsmoothTerm(penalty, self.lower[which], self.upper[which], matrix, self.bound, self.equal)

    def times(self, factor: float) -> "NonsmoothTerm":
        return replace(self, penalty=self.penalty.times(factor))

    @cached_property
    def limited(self) -> Array:
        return (self.lower == 0) | (self.upper == 0)

    @cached_property
    def signed(self) -> bool:
        return bool(self.limited.any())

    @cached_property
    def tied(self) -> Array:
        """The coordinates that a linear constraint or a written term involves."""
        tied = np.count_nonzero(self.matrix, axis=0) > 0
        return tied if self.written is None else tied | self.written

    @cached_property
    def free(self) -> Array:
        """The coordinates that are not penalised, signed or constrained."""
        return self.penalty.exempt & ~self.limited & ~self.tied

    @cached_property
    def smooth(self) -> bool:
        return not (self.signed or len(self.bound) or self.penalty.unit.any())

    @property
    def is_separable(self) -> bool:
        """Whether it is a sum of a term for each coordinate."""
        return self.penalty.groups is None and not len(self.bound)

    @property
    def corner_slopes(self) -> tuple[Array, Array]:
        """Of a separable term, just below zero and just above. A forbidden sign has an infinite one."""
        limit = self.penalty.lam * self.penalty.unit
        return np.where(self.lower == 0, -np.inf, -limit), np.where(self.upper == 0, np.inf, limit)

    def allowed(self, values: Array) -> Array:
        """With the signs that are not allowed cut to zero."""
        return np.minimum(np.maximum(values, self.lower), self.upper) if self.signed else values

    def prox(self, values: Array, steps: Array) -> Proximal:
        """Every penalty ignores signs, so cutting to the allowed ones first gives the joint map."""
        allowed = self.allowed(values)
        near = self.penalty.prox(allowed, steps)
        if not self.signed:
            return near
        diagonal = np.where(allowed == values, near.diagonal, 1 / steps)
        return Proximal(near.point, near.slope + (values - allowed) / steps, diagonal)

    def low_rank(self, near: Proximal) -> Any:
        """L in the envelope's Hessian diag − LᵀL: a norm has no curvature along the point's own direction."""
        groups = self.penalty.groups
        if groups is None:
            return None
        weighted = near.diagonal * near.point
        norms = np.bincount(groups, weighted * near.point)
        active = np.flatnonzero(norms > 0)
        if len(active) * len(groups) <= FEW_CELLS:
            return (groups == active[:, None]) * weighted / np.sqrt(norms[active])[:, None]
        from scipy import sparse

        members = np.flatnonzero(norms[groups] > 0)
        places = np.searchsorted(active, groups[members]), members
        cells = weighted[members] / np.sqrt(norms[groups[members]])
        return sparse.csc_array((cells, places), shape=(len(active), len(groups)))

    def admissible(self, multipliers: Array) -> Array:
        """With an inequality's multiplier kept from going negative."""
        return np.where(self.equal, multipliers, np.maximum(multipliers, 0.0))

    def violation(self, theta: Array, binding: Array | bool = False) -> float:
        """The worst breach of a linear constraint, or slack in a `binding` one, relative to its terms."""
        if not len(self.bound):
            return 0.0
        excess = self.matrix @ theta - self.bound
        breach = np.abs(np.where(binding, excess, self.admissible(excess)))
        floor = (
            np.where(self.bound == 0, LEAST_HOMOGENEOUS_TERM, LEAST_TERM)
            * np.abs(theta).max(initial=0.0)
            * np.abs(self.matrix).max(axis=1, initial=0.0)
        )
        return float(
            np.max(breach / (np.abs(self.matrix) @ np.abs(theta) + np.abs(self.bound) + floor + 1e-300))
        )

    def no_duals(self) -> Duals:
        return Duals(np.zeros(len(self.lower)), np.zeros(len(self.bound)))


def build_nonsmooth_term(problem: Problem, scaling: Scaling, lam: float) -> NonsmoothTerm:
    width, classes = scaling.width, scaling.classes
    per_weight = (scaling.deviation if problem.standardize else np.ones(width)) / scaling.scale
    factors = np.ones(width) if problem.factors is None else problem.factors
    groups = np.arange(width) if problem.groups is None else problem.groups
    penalty = problem.penalty.bound(
        lam,
        scaling.per_weight(per_weight, 1.0),
        scaling.per_weight(factors, 0.0),
        scaling.per_weight(groups, -1),
    )
    written = scaling.per_weight(problem.written.named, False) if problem.written else None
    if (given := problem.constraints) is None:
        endless = np.full(scaling.size, np.inf)
        return NonsmoothTerm(
            penalty, -endless, endless, np.zeros((0, scaling.size)), np.zeros(0), np.zeros(0, bool), written
        )
    lower = scaling.per_weight(np.where(given.nonneg, 0.0, -np.inf), -np.inf)
    upper = scaling.per_weight(np.where(given.nonpos, 0.0, np.inf), np.inf)
    matrix, bound, equal = _eliminated(given.matrix / scaling.scale, given.bound, given.equal)
    matrix = np.kron(np.column_stack([matrix, np.zeros(len(bound))]), np.eye(classes))
    return NonsmoothTerm(
        penalty, lower, upper, matrix, np.repeat(bound, classes), np.repeat(equal, classes), written
    )


def _eliminated(matrix: Array, bound: Array, equal: Array) -> tuple[Array, Array, Array]:
    """The same constraints, each equality's leading term taken out of the others, and each row of size 1.

    After scaling, one small column can dominate every constraint and leave them all nearly parallel.
    """
    terms = np.count_nonzero(matrix, axis=1)
    order = np.lexsort((terms, ~equal))
    rows, equal, terms = np.column_stack([matrix, bound])[order], equal[order], terms[order]
    for at in np.flatnonzero(equal):
        if pivot := rows[at, (lead := np.abs(rows[at, :-1]).argmax())]:
            later = (np.arange(len(rows)) > at) & (terms > 1)  # a plain bound stays one, to be met exactly
            left = rows[later] - np.outer(rows[later, lead] / pivot, rows[at])
            rows[later] = left * (np.abs(left) > 1e-14 * np.abs(rows[later]))
    largest = np.abs(rows[:, :-1]).max(axis=1, initial=0.0)
    rows = rows[largest > 0] / np.exp2(np.round(np.log2(largest[largest > 0])))[:, None]
    return rows[:, :-1], rows[:, -1], equal[largest > 0]
