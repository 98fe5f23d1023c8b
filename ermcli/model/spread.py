"""Measures of spread that do not depend on how far out an outlier lies, and the sample they are taken on."""

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.terms.encoding import Encoding
from ermcli.runtime.parts import Parts

SAMPLE_CELLS = 1_500_000
LEAST_SAMPLE_ROWS = 5_000
MOST_SAMPLE_CELLS = 5_000_000  # fixed, so that a cap on memory never changes the model
# What turns the median and the mean absolute deviation of a normal sample into its standard deviation.
PER_MEDIAN_DEVIATION, PER_MEAN_DEVIATION = 1.4826, 1.2533
# A residual is rounding below this share of the target's typical distance, or this share of its median.
FIT_PRECISION, STORED_PRECISION = 1e-9, 1e-13
EXACT_FIT_SPREAD = 1e-3  # the spread where most rows fit exactly, in the target's typical distances
LEAST_TIED_SPREAD = 1e-2  # the least spread where most targets are equal, in the same unit
MOST_DISTANCES = 10  # the most typical distances that one residual adds to a mean deviation


def sample_rows(rows: Parts[Block], encoding: Encoding, seed: int) -> Block:
    """All the rows of a small table, else a seeded sample that does not depend on how they are cut up."""
    wanted = max(SAMPLE_CELLS // len(encoding.features), LEAST_SAMPLE_ROWS)
    wanted = min(wanted, max(MOST_SAMPLE_CELLS // max(encoding.entries_per_row, 1), 100))
    count, end = rows.total(
        lambda block: (len(block), int(block.ids[-1]) + 1 if len(block) else 0),
        lambda left, right: (left[0] + right[0], max(left[1], right[1])),
    )
    if count <= wanted:
        return Block.of_all(rows)
    ids = np.sort(np.random.default_rng(seed).choice(end, wanted * end // count, replace=False))

    def chosen(block: Block) -> Block:
        near = ids[slice(*np.searchsorted(ids, block.ids[[0, -1]] + [0, 1]))] if len(block) else ids[:0]
        at = np.searchsorted(block.ids, near)
        return block.rows(at[block.ids[at] == near])

    return Block.stack(list(rows.map(chosen)))


def robust_spread(residuals: Array, rows: Block) -> float:
    """1.4826 × MAD, unless most residuals or most targets are equal.

    If most targets are equal, as with many zeros, the others are the signal, and a capped mean deviation
    stands in. If they vary and most fit exactly, the others are outliers, and the spread is small.
    """
    distances, of_target = deviations(residuals, rows), deviations(rows.target, rows)
    if not is_mostly_exact(residuals, rows):
        return PER_MEDIAN_DEVIATION * median(distances, rows.weight)
    unit = typical_distance(rows)
    if median(of_target, rows.weight) > 0:
        return EXACT_FIT_SPREAD * unit
    mean = np.average(np.minimum(distances, MOST_DISTANCES * unit), weights=rows.weight)
    return max(PER_MEAN_DEVIATION * float(mean), LEAST_TIED_SPREAD * unit)


def is_mostly_exact(residuals: Array, rows: Block) -> bool:
    """Whether most residuals are equal but for rounding, or most targets are equal."""
    rounding = FIT_PRECISION * typical_distance(rows)
    rounding += STORED_PRECISION * median(np.abs(rows.target), rows.weight)
    of_residuals, of_target = (
        median(deviations(each, rows), rows.weight) for each in (residuals, rows.target)
    )
    return of_residuals <= rounding or of_target == 0


def typical_distance(rows: Block) -> float:
    """The median distance of the targets from their median, among those that differ from it; else 1."""
    distances = deviations(rows.target, rows)
    if not (differs := distances > 0).any():
        return 1.0
    weights = None if rows.weight is None else rows.weight[differs]
    return float(np.quantile(distances[differs], 0.5, weights=weights, method="inverted_cdf"))


def typical_sizes(distances: Array) -> Array:
    """For each column, the lower median of its values above 0; 1 if it has none."""
    count = np.count_nonzero(distances, axis=0)
    middle = np.sort(distances, axis=0)[-1 - count // 2, np.arange(distances.shape[1])]
    return np.where(count, middle, 1.0)


def deviations(values: Array, rows: Block) -> Array:
    return np.abs(values - median(values, rows.weight))


def median(values: Array, weight: Array | None) -> float:
    """Whole weights give the median of the repeated values."""
    if weight is None:
        return float(np.median(values))
    order = np.argsort(values)
    reached = np.cumsum(weight[order])
    middle = np.searchsorted(reached, reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())
