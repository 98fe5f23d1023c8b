"""Candidates for a run of values of λ, and their duality gaps from two matrix products.

The bound is that of `certify`, on all the rows and all the columns. Only the passes differ: the points stand
side by side as if each were a further class, so one product gives all their scores and one their gradients.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.solve.certify import Evidence, Verdict, certify, gap_bounds
from ermcli.solve.linalg.hessian import column_sums
from ermcli.solve.scaled.iterate import Iterate
from ermcli.solve.scaled.nonsmooth import Duals
from ermcli.solve.scaled.per_row import PerRow, Point
from ermcli.solve.scaled.scaled_problem import ScaledProblem


class Stretch(NamedTuple):
    """The first axis is that of λ."""

    lambdas: Array
    thetas: Array
    slopes: Array  # of the penalty and the signs
    multipliers: Array  # for each score of each row


@dataclass(frozen=True)
class Judge:
    """Certifies the stretches of one problem."""

    problem: ScaledProblem  # at λ = 1
    ids: Array  # of all its rows
    tol: float

    def evidence(self, stretch: Stretch) -> Evidence:
        risk, count = self.problem.risk, len(stretch.lambdas)
        loss, classes = risk.loss, risk.scaling.classes
        scaling = replace(risk.scaling, classes=count * classes)
        points = Point(scaling, stretch.thetas.reshape(count, -1, classes).swapaxes(0, 1).ravel())

        def sums(block: Block) -> tuple[Any, ...]:
            # For the loss, each point's copy of a row is a row of its own.
            target, shape = np.repeat(block.target, count), (-1, *stretch.multipliers.shape[2:])
            scores = points.scores(block).reshape(shape)
            multipliers = loss.clip(self._own(block, stretch).swapaxes(0, 1).reshape(shape), target)
            terms = loss.value(scores, target), loss.gap(scores, target, multipliers)
            totals = (block.weighted(term.reshape(-1, count)).sum(axis=0) for term in terms)
            weighted = block.weighted(multipliers.reshape(-1, count * classes))
            return column_sums(block.features, weighted), *totals

        totals, values, row_gaps = (each / risk.mass for each in risk.rows.total(sums))
        gradients = scaling.rescaled(totals).reshape(-1, count, classes).swapaxes(0, 1).reshape(count, -1)
        duals = Duals(stretch.slopes, np.zeros(0))
        return Evidence(stretch.thetas, duals, gradients, values, row_gaps, stretch.lambdas)

    def verdicts(self, stretch: Stretch, evidence: Evidence, route: str, count: int) -> list[Verdict]:
        """For the first `count` points, up to the first that does not certify."""
        problem, risks = self.problem, np.asarray(evidence.risk)
        penalties = stretch.lambdas * problem.nonsmooth.penalty.values(stretch.thetas)
        gaps = self._bounds(stretch, evidence) / (risks + penalties)
        verdicts = []
        for at in range(count):
            multipliers = PerRow().then(partial(self._multipliers, stretch, at))
            duals = Duals(stretch.slopes[at], evidence.duals.constraints)
            iterate = Iterate(problem.risk.at(stretch.thetas[at]), multipliers, duals, route=(route,))
            verdict = Verdict(iterate, float(risks[at]), float(penalties[at]), float(gaps[at]))
            if not verdict.gap <= self.tol:  # a correction of the multipliers may be all that it needs
                alone = replace(problem, nonsmooth=problem.nonsmooth.times(stretch.lambdas[at]))
                verdict = certify(alone, iterate, self.tol)
            if not verdict.gap <= self.tol:
                break
            verdicts.append(verdict)
        return verdicts

    def _bounds(self, stretch: Stretch, evidence: Evidence) -> Array:
        """A column adds nothing to a gap while its weights are zero and its slopes are in the dual ball."""
        problem, scaling, sizes = self.problem, self.problem.risk.scaling, self._term_sizes(stretch)
        if not problem.nonsmooth.penalty.sparse:
            return gap_bounds(problem, evidence, sizes)
        # At least each slope over its λ, with or without the columns' centres.
        steepest = (np.abs(evidence.gradient) / stretch.lambdas[:, None]).max(axis=0)
        steepest += (
            scaling.per_weight(np.abs(scaling.centre) / scaling.scale, 0.0)
            * steepest[-scaling.classes :].max()
        )
        counts = stretch.thetas.any(axis=0) | ~(problem.nonsmooth.penalty.dual_norms(steepest) < 1)
        columns = np.flatnonzero(counts.reshape(-1, scaling.classes)[:-1].any(axis=1))
        kept = np.append(columns, scaling.width)
        which = (kept[:, None] * scaling.classes + np.arange(scaling.classes)).ravel()
        risk = replace(problem.risk, scaling=scaling.restricted(columns))  # only its scaling is read
        part = ScaledProblem(risk, problem.nonsmooth.restricted(which), problem.live[which])
        theta, slope, gradient = (
            each[:, which] for each in (stretch.thetas, stretch.slopes, evidence.gradient)
        )
        duals = evidence.duals._replace(slope=slope)
        return gap_bounds(part, evidence._replace(theta=theta, duals=duals, gradient=gradient), sizes[kept])

    def _own(self, block: Block, stretch: Stretch) -> Array:
        first = np.searchsorted(self.ids, block.ids[:1]).sum()
        return stretch.multipliers[:, first : first + len(block)]

    def _multipliers(self, stretch: Stretch, at: int, block: Block, _: Array) -> Array:
        own = stretch.multipliers[at, np.searchsorted(self.ids, block.ids)]
        return self.problem.risk.loss.clip(own, block.target)

    def _term_sizes(self, stretch: Stretch) -> Array:
        """At most those of `certify.term_sizes`: from each row's least multiplier, in the columns in use."""
        risk, penalty = self.problem.risk, self.problem.nonsmooth.penalty
        in_use = (stretch.thetas.any(axis=0) & (penalty.square == 0)).reshape(-1, risk.scaling.classes)
        columns = np.flatnonzero(in_use[:-1].any(axis=1))

        def sums(block: Block) -> Array:
            least = np.abs(self._own(block, stretch)).min(axis=0)
            least = block.weighted(least if least.ndim == 1 else least.sum(axis=1))
            return np.append(block.features.columns(columns).magnitudes(least)[0], least.sum())

        sizes = np.zeros(risk.scaling.width + 1)
        sizes[np.append(columns, -1)] = risk.rows.total(sums) / risk.mass
        return sizes
