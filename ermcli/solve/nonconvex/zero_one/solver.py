"""The zero-one loss: the way in, and the certificate of what the search found."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from ermcli.data.block import Block
from ermcli.solve.condition.columns import Conditioned
from ermcli.solve.nonconvex.lp.reweighting import convex_relaxation
from ermcli.solve.nonconvex.zero_one.deadline import Deadline, OutOfTime
from ermcli.solve.nonconvex.zero_one.distinct import distinct_rows
from ermcli.solve.nonconvex.zero_one.incumbent import Incumbent
from ermcli.solve.nonconvex.zero_one.search import Search
from ermcli.solve.problem import Problem, Settings, Solution
from ermcli.solve.scaled.nonsmooth import build_nonsmooth_term


class ZeroOneSolver:
    def __init__(self, problem: Problem, settings: Settings, data: Conditioned) -> None:
        self.problem, self.settings, self.data = problem, settings, data

    @cached_property
    def _rows(self) -> Block:
        return distinct_rows(self.problem.rows, self.data.scaling.scale)

    def solve(self, lam: float, start: Solution | None = None) -> Solution:
        problem, scaling = self.problem, self.data.scaling
        deadline = Deadline(self.settings.time_limit)
        incumbent = Incumbent(problem, self.data, self._rows, lam)
        search = Search(incumbent, self.settings, deadline)
        with suppress(OutOfTime):
            search.run(None if start is None else scaling.point_of(start.weights, start.intercept))
        weights, intercept = scaling.table_weights(incumbent.best)

        def errors(block: Block) -> float:
            margins = block.target * block.scores(weights, intercept)
            return block.weighted(incumbent.wrong(margins, block.target)).sum()

        risk = float(problem.rows.total(errors) / self.data.mass)
        penalty = incumbent.nonsmooth.penalty.value(incumbent.best)
        order = np.arange(scaling.width) if problem.order is None else problem.order
        is_constant = ~incumbent.live & incumbent.nonsmooth.free
        constant = [problem.names[at] for at in order[is_constant[order]].tolist()]
        return Solution(weights, intercept, risk, penalty, search.proof.certificate(risk + penalty), constant)

    @property
    def _null_risk(self) -> float:
        """At most that of always predicting the commoner class."""
        positive = self._rows.weighted(self._rows.target > 0).sum() / self._rows.mass
        return float(min(positive, 1 - positive))

    def largest_lambda(self) -> float:
        """Weights gain nothing until some margin changes by 1, and then at most the null risk."""
        features, scaling = self._rows.features.without_ramps(), self.data.scaling
        high, low = features.dense.max(axis=0), features.dense.min(axis=0)
        if features.sparse is not None:
            high = np.append(high, features.sparse.max(axis=0).toarray())
            low = np.append(low, features.sparse.min(axis=0).toarray())
        if self.problem.intercept:
            half_range, gain = (high - low) / 2, self._null_risk
        else:  # with no weights, every margin is below 1
            half_range, gain = np.maximum(high, -low), 1.0
        penalty = build_nonsmooth_term(convex_relaxation(self.problem), scaling, 1.0).penalty
        slope = np.append(half_range / scaling.scale, 0.0) * ~penalty.exempt
        # For squares, the least penalty with slope·θ ≥ 1 is 1 / (4 × the conjugate).
        return gain * (
            float(penalty.dual_norms(slope).max())
            if penalty.unit.any()
            else 4 * float(penalty.conjugate(slope))
        )
