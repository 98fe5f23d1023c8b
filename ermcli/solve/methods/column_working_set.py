"""Working sets of coordinates, for a penalty or signs that hold most weights at zero.

A weight at zero is optimal while the dual norm of its gradient is at most 1. Those that violate this most
join the set, as in Johnson and Guestrin (2015), "Blitz". Along a path, the gradient at the last λ picks the
first set, as the strong rules of Tibshirani and others (2012) do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.methods.class_medians import spare_classes
from ermcli.solve.methods.method import Method, run
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow
from ermcli.solve.scaled.scaled_problem import ScaledProblem

ALL_AT_ONCE = 150  # up to this many coordinates, choosing among them costs more than it saves
IN_GROUP = 0.9  # a zero in a group that is in use has a dual norm of 1, and no corner to hold it
STRONG_RULE = 0.93
MOST_COPIED_SHARE = 0.25


def dual_norms(problem: ScaledProblem, gradient: Array, constraints: Array | None = None) -> Array:
    """Above 1, a weight at zero would gain by leaving it. `constraints` are their multipliers."""
    nonsmooth = problem.nonsmooth
    gradient = gradient if constraints is None else gradient + constraints @ nonsmooth.matrix
    descent = nonsmooth.allowed(-gradient) * problem.live
    return (
        nonsmooth.penalty.dual_norms(descent) if nonsmooth.penalty.sparse else np.where(descent, np.inf, 0.0)
    )


def joined(chosen: Array, norms: Array, above: float, most: int) -> Array:
    """The mask, with the `most` coordinates whose dual norms are furthest above a level, and any that tie."""
    waiting = np.flatnonzero(~chosen & (norms > above))
    if len(waiting) > most:
        waiting = waiting[norms[waiting] >= np.partition(norms[waiting], -most)[-most]]
    grown = chosen.copy()
    grown[waiting] = True
    return grown


def working_set(problem: ScaledProblem, theta: Array, gradient: Array) -> Array:
    """For one Newton step: the support, and the worst violators."""
    nonsmooth, shape = problem.nonsmooth, problem.risk.shape
    takes_all = problem.size <= ALL_AT_ONCE or shape.narrowing_is_futile(problem.size)
    if takes_all or not (nonsmooth.penalty.sparse or nonsmooth.signed):
        return problem.coordinates
    chosen = problem.support(theta)
    # Double the set, but go gently as it nears the number of scores, past which the model is singular.
    used, scores = int(chosen.sum()), shape.rows * shape.classes or len(theta)
    most = max(min(used, (scores - used) // 2), min(len(theta), scores) // 20, min(50, scores // 8 + 5))
    norms = dual_norms(problem, gradient) * (nonsmooth.allowed(-gradient) * problem.live != 0)
    chosen = joined(chosen, norms, 1.0 if nonsmooth.penalty.groups is None else IN_GROUP, most)
    chosen[spare_classes(problem, theta, chosen, norms)] = False
    return np.flatnonzero(chosen) if chosen.any() else problem.coordinates[:1]


def until_none_violates(
    problem: ScaledProblem,
    start: Iterate,
    gradient: Array,
    grow: Callable[[Array, Array], Array],
    solve: Callable[[Array, Iterate], Iterate | None],
) -> Iterate | None:
    """Solve on the support and what `grow` adds to it from the dual norms, again and again."""
    chosen, iterate = problem.support(start.theta), start
    while True:
        norms = dual_norms(problem, gradient, iterate.duals.constraints)
        if iterate is not start and not (norms[~chosen] > 1).any():
            return iterate
        chosen = grow(chosen, norms)
        if (found := solve(chosen, iterate)) is None:
            return None
        iterate, risk = found, problem.risk
        gradient = risk.dual_sums(found.multipliers).gradient
        gradient = gradient if risk.rest is None else gradient + risk.rest.gradient_at(found.theta)


@dataclass(frozen=True)
class ColumnWorkingSet:
    """Runs the `inner` methods on a copy of the columns that came nearest to entering at the last λ."""

    inner: Sequence[Method]

    def __call__(self, problem: ScaledProblem, iterate: Iterate) -> Iterate | None:
        if (last := problem.risk.cache.dual_sums) is None:
            return None
        return until_none_violates(
            problem,
            iterate,
            last.gradient,
            lambda chosen, norms: joined(chosen, norms, STRONG_RULE, len(norms)),
            lambda chosen, start: self._on_copy(problem, chosen, start),
        )

    def _on_copy(self, problem: ScaledProblem, chosen: Array, start: Iterate) -> Iterate | None:
        risk, scaling = problem.risk, problem.risk.scaling
        columns = np.flatnonzero(chosen[: -scaling.classes].reshape(scaling.width, -1).any(axis=1))
        if not 0 < len(columns) < MOST_COPIED_SHARE * scaling.width:
            return None
        which = (
            np.append(columns, scaling.width)[:, None] * scaling.classes + np.arange(scaling.classes)
        ).ravel()
        rows = risk.rows.view(lambda block: replace(block, features=block.features.columns(columns)))
        shape = replace(
            risk.shape,
            cells=rows.total(lambda block: block.features.cells),
            ramp_width=int(np.count_nonzero(columns >= risk.shape.plain_width)),
            dense_width=int(np.searchsorted(columns, risk.shape.dense_width)),
            width=len(columns),
        )
        narrow = replace(risk, rows=rows, scaling=scaling.restricted(columns), shape=shape)
        part = ScaledProblem(narrow, problem.nonsmooth.restricted(which), problem.live[which])
        duals = Duals(start.duals.slope[which], start.duals.constraints)
        found = run(
            self.inner, part, Iterate(narrow.at(start.theta[which]), PerRow(), duals, route=start.route)
        )
        theta, slope = np.zeros(scaling.size), np.zeros(scaling.size)
        theta[which], slope[which] = found.theta, found.duals.slope
        multipliers = PerRow().overridden(
            rows.joined(lambda block: block.ids), rows.joined(found.multipliers.of)
        )
        return replace(
            found, point=risk.at(theta), multipliers=multipliers, duals=Duals(slope, found.duals.constraints)
        )
