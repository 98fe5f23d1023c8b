"""A smooth loss along a path: predict each optimum from the last ones, and correct it by Newton's method.

The steps work on a copy of the columns that are in use or nearly so. The certificate's gradient covers all
the columns, so it shows where the copy became too narrow, and chooses the next one.
See Park and Hastie (2007), "L1-regularization path algorithm for generalized linear models".
"""

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.losses.loss import is_piecewise
from ermcli.solve.certify import Verdict
from ermcli.solve.costs import COSTLY_GRAM_PRODUCTS, GRAM_BYTES
from ermcli.solve.methods.column_working_set import dual_norms, joined
from ermcli.solve.path.corner_step import CornerStep
from ermcli.solve.path.corrector import Stepper, corrected
from ermcli.solve.path.group_step import GroupStep
from ermcli.solve.path.narrow import WRITTEN_OUT_CELLS, Narrow
from ermcli.solve.path.stretch import Judge, Stretch
from ermcli.solve.scaled.envelope import Envelope
from ermcli.solve.scaled.scaled_problem import ScaledProblem

MAX_COPIES = 12  # for one λ
ALL_COLUMNS = 400  # up to this many, one copy of them all serves the whole path
LEAST_SPARE = 200  # weights at zero in a copy; otherwise it has as many of them as are in use
LIKELY_SHARE = 0.5  # of those. Once one of the others enters, so may one outside, and the stretch ends
MOST_IN_USE, MOST_SPARSE = 1500, 500  # past these many coordinates, conjugate gradients are quicker
LOOSEST_TOL = 1e-9  # a looser one would save little, and blur where each weight enters
MOST_GROWTH = 1.5  # of one move along the path over the last


class Continuation:
    name = "continuation"

    def __init__(self, judge: Judge) -> None:
        self.judge, self.problem = judge, judge.problem
        self._unlikely = np.zeros(len(self.problem.live), dtype=bool)
        self._known: list[tuple[float, Array]] = []  # the latest optima, with their λ
        self._ahead: tuple[Array, Array] | None = None  # where to go on from: θ and the gradient
        self._step: Stepper | None = None

    def __call__(self, lambdas: Array, theta: Array) -> list[Verdict]:
        start, gradient = self._resumed(theta)
        for _ in range(MAX_COPIES):
            step = self._step_on_copy(start, gradient / lambdas[0])
            if step is None or (stretch := self._followed(step, lambdas, start)) is None:
                break
            evidence = self.judge.evidence(stretch)
            count = self._before_violation(step.narrow, evidence.gradient / stretch.lambdas[:, None])
            last = min(count, len(stretch.lambdas) - 1)
            start, gradient = stretch.thetas[last], evidence.gradient[last]
            if count:
                verdicts = self.judge.verdicts(stretch, evidence, self.name, count)
                if len(verdicts) == count:
                    self._known = [*self._known, *zip(lambdas, stretch.thetas[:count], strict=False)][-3:]
                    self._ahead = start, gradient
                return verdicts
        return []

    def _resumed(self, theta: Array) -> tuple[Array, Array]:
        """Where to start, and the gradient there: where the last stretch ended, if θ is its last optimum."""
        ahead, self._ahead, risk = self._ahead, None, self.problem.risk
        if ahead is not None and np.allclose(theta, self._known[-1][1]):
            return ahead
        self._known = []
        return theta, risk.linearised(risk.at(theta), Envelope(risk.loss)).gradient

    def _before_violation(self, narrow: Narrow, gradients: Array) -> int:
        """How many points come before the first at which a column outside the copy should enter."""
        if np.count_nonzero(narrow.live) == self.problem.size:
            return len(gradients)
        norms = dual_norms(self.problem, gradients)
        norms[:, narrow.places] = 0.0
        return int(np.argmax(np.append(norms.max(axis=1) > 1, True)))

    def _step_on_copy(self, theta: Array, gradient: Array) -> Stepper | None:
        """None if too many weights are in use for the factors that a step needs."""
        problem, chosen = self.problem, self.problem.live
        if problem.risk.scaling.width > ALL_COLUMNS and problem.nonsmooth.penalty.sparse:
            chosen = problem.support(theta)
            spare = max(LEAST_SPARE, int(np.count_nonzero(chosen)))
            norms = dual_norms(problem, gradient)
            likely, chosen = (joined(chosen, norms, 0.0, most) for most in (int(LIKELY_SHARE * spare), spare))
            self._unlikely = chosen & ~likely & ((norms > 0) & ~chosen).any()
        if not _is_affordable(problem, int(np.count_nonzero(problem.support(theta))), chosen):
            return None
        if self._step is None or chosen is not problem.live:
            kind = CornerStep if problem.nonsmooth.is_separable else GroupStep
            self._step = kind(Narrow.of(problem, chosen))
        return self._step

    def _followed(self, step: Stepper, lambdas: Array, start: Array) -> Stretch | None:
        """Up to the first λ at which Newton's method does not converge, or an unlikely weight enters."""
        narrow, found = step.narrow, []
        weights = start[narrow.places] / narrow.scale
        known = [(lam, theta[narrow.places] / narrow.scale) for lam, theta in self._known]
        is_one_step = self.problem.risk.loss.quadratic and self.problem.nonsmooth.is_separable
        for lam in lambdas:
            if len(known) > 2 and not is_one_step:
                weights = _predicted(narrow, known[-3:], lam)
            if (solved := corrected(step, lam, weights, min(self.judge.tol, LOOSEST_TOL))) is None:
                break
            found.append(solved)
            known.append((lam, weights := solved.weights))
            if weights[self._unlikely[narrow.places]].any():
                break
        if not found:
            return None
        weights, slopes, multipliers = map(np.array, zip(*found, strict=True))
        return Stretch(lambdas[: len(found)], *narrow.widened(weights, slopes), multipliers)


def _is_affordable(problem: ScaledProblem, in_use: int, chosen: Array) -> bool:
    shape, count = problem.risk.shape, int(np.count_nonzero(chosen))
    if shape.dense_width < shape.width:  # the Gram matrix then covers the whole copy
        columns = int(np.count_nonzero(chosen.reshape(-1, shape.classes).any(axis=1)))
        is_small = shape.rows * columns <= WRITTEN_OUT_CELLS
        return is_small or (shape.classes == 1 and count <= MOST_SPARSE and shape.holds_gram(count))
    if not problem.nonsmooth.is_separable:
        scores = shape.rows * shape.classes
        return min(in_use, scores) <= MOST_IN_USE and GRAM_BYTES * count * min(count, scores) <= shape.room
    is_slow = problem.nonsmooth.smooth and shape.products_per_gram(in_use) >= COSTLY_GRAM_PRODUCTS
    fits = in_use <= MOST_IN_USE and shape.holds_gram(in_use) and GRAM_BYTES * count**2 <= shape.room
    return fits and (is_piecewise(problem.risk.loss) or not is_slow)


def _predicted(narrow: Narrow, known: list[tuple[float, Array]], lam: float) -> Array:
    """The last move again, grown or shrunk as it was from the one before, and stopped at any corner."""
    (first_lam, first), (middle_lam, middle), (last_lam, last) = known
    spans = np.log([middle_lam / first_lam, last_lam / middle_lam, lam / last_lam])
    earlier, later = (middle - first) / spans[0], (last - middle) / spans[1]
    sized = narrow.mean_squares * earlier
    growth = min(max(float(sized @ later) / (float(sized @ earlier) or np.inf), 0.0), MOST_GROWTH)
    weights = last + growth * np.clip(spans[2] / spans[1], -1.0, 1.0) * spans[1] * later
    nonsmooth = narrow.nonsmooth
    groups, agreement = nonsmooth.penalty.groups, weights * last
    if groups is not None:
        agreement = np.bincount(groups, agreement * nonsmooth.penalty.unit**2)[groups]
    return np.where((agreement <= 0) & (nonsmooth.limited | (nonsmooth.penalty.unit > 0)), 0.0, weights)
