"""Defaults that follow the target's units: λ, and the spread s that sets δ and ε."""

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.encoding import Encoding
from ermcli.data.parts import MemoryParts, Parts
from ermcli.data.wording import quoted
from ermcli.errors import DataError
from ermcli.objective.loss import Loss
from ermcli.objective.penalties import L2, NoPenalty
from ermcli.objective.penalty import Penalty
from ermcli.objective.regression import Squared
from ermcli.progress import listening
from ermcli.solve.problem import Problem, Settings

SAMPLE_CELLS = 1_500_000
LEAST_SAMPLE_ROWS = 5_000
MOST_SAMPLE_CELLS = 5_000_000  # fixed, so that a cap on memory never changes the model
WIDEST_UNPENALISED_PILOT = 1_000
# Rows this many spreads off are left out of the next pilot fit, so that they cannot drag it along.
OUTLIER_SPREADS = 6
PILOT_FITS = 4


def row_count(encoding: Encoding) -> float:
    """Weights that repeat rows add evidence, while weights that sum to 1 take none away."""
    return max(encoding.mass, encoding.rows_used)


def default_lambda(rows: Parts[Block], encoding: Encoding, loss: Loss, penalty: Penalty) -> float:
    """1/n; for regression, such that one weight of size σ costs as much as one row that is off by σ."""
    if loss.kind != "regression":
        return 1 / row_count(encoding)
    sigma = target_deviation(rows)
    # The mean of both directions treats a quantile and its mirror image alike.
    with np.errstate(all="ignore"):
        cost = loss.value(np.array([sigma, -sigma]), np.zeros(2)).mean() or sigma
        lam = np.divide(cost, row_count(encoding) * penalty.value(np.array([sigma])))
    if not 0 < lam < np.inf:
        target = quoted(encoding.target)
        raise DataError(f"The target {target} varies by {sigma:.3g}, which is beyond squaring. Rescale it.")
    return float(lam)


def target_deviation(rows: Parts[Block]) -> float:
    """The weighted standard deviation, divided by n; 1 for a target that never varies."""

    def sums(block: Block) -> tuple:
        weighted = block.weighted(block.target)
        return block.mass, weighted.sum(), np.abs(weighted).sum()

    mass, total, size = rows.total(sums)
    mean, unit = total / mass, size / mass or 1.0
    squares = rows.total(lambda block: block.weighted(((block.target - mean) / unit) ** 2).sum())
    return float(unit * np.sqrt(squares / mass)) if squares / mass > 1e-30 else 1.0


def sample_rows(rows: Parts[Block], encoding: Encoding, seed: int) -> Block:
    """All the rows of a small table, else a seeded sample that does not depend on how they are cut up."""
    wanted = max(SAMPLE_CELLS // len(encoding.features), LEAST_SAMPLE_ROWS)
    wanted = min(wanted, max(MOST_SAMPLE_CELLS // max(len(encoding.numeric), 1), 100))
    count, end = rows.total(
        lambda block: (len(block), int(block.ids[-1]) + 1 if len(block) else 0),
        lambda left, right: (left[0] + right[0], max(left[1], right[1])),
    )
    if count <= wanted:
        return Block.stack(list(rows.map(lambda block: block)))
    ids = np.sort(np.random.default_rng(seed).choice(end, wanted * end // count, replace=False))

    def chosen(block: Block) -> Block:
        near = ids[slice(*np.searchsorted(ids, block.ids[[0, -1]] + [0, 1]))] if len(block) else ids[:0]
        at = np.searchsorted(block.ids, near)
        return block.rows(at[block.ids[at] == near])

    return Block.stack(list(rows.map(chosen)))


def pilot_spread(rows: Parts[Block], encoding: Encoding, seed: int) -> float:
    """s: the robust standard deviation of the residuals of a least-squares fit that sheds its outliers."""
    from ermcli.solve.solver import Solver

    sample = kept = sample_rows(rows, encoding, seed)
    width, count = len(encoding.names), max(sample.mass, len(sample))
    # On wide data least squares would leave no residuals. This ridge expects as much signal as noise.
    lam = 0.0 if 2 * width < count and width <= WIDEST_UNPENALISED_PILOT else width / count
    spread = np.inf
    for _ in range(PILOT_FITS):
        problem = Problem(
            MemoryParts([kept]), encoding.names, Squared(), L2() if lam else NoPenalty(), standardize=lam > 0
        )
        with listening(None):
            pilot = Solver(problem, Settings(sweep=True, seed=seed)).solve(lam)
        residuals = sample.target - sample.scores(pilot.weights, pilot.intercept)
        before, spread = spread, min(spread, robust_spread(residuals, sample))
        near = _deviations(residuals, sample) <= OUTLIER_SPREADS * spread
        # Dropping rows that are only a little way off would hardly move the fit.
        squares = sample.weighted(residuals**2)
        if spread > 0.9 * before or squares[near].sum() >= 0.5 * squares.sum():
            break
        kept = sample.rows(np.flatnonzero(near))
    return spread


def robust_spread(residuals: Array, rows: Block) -> float:
    """1.4826 × MAD. If most residuals are equal, the mean deviation stands in, and then the target's own."""
    deviations = _deviations(residuals, rows)
    rounding = 1e-12 * _median(np.abs(rows.target), rows.weight) + 1e-12 * deviations.max()
    for spread in (
        1.4826 * _median(deviations, rows.weight),
        1.2533 * np.average(deviations, weights=rows.weight),
    ):
        if spread > rounding:
            return float(spread)
    return 0.01 * target_deviation(MemoryParts([rows]))


def _deviations(values: Array, rows: Block) -> Array:
    return np.abs(values - _median(values, rows.weight))


def _median(values: Array, weight: Array | None) -> float:
    """Whole weights give the median of the repeated values."""
    if weight is None:
        return float(np.median(values))
    order = np.argsort(values)
    reached = np.cumsum(weight[order])
    middle = np.searchsorted(reached, reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())
