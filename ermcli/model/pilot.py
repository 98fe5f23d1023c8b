"""The spread s of a pilot fit's residuals, which sets the default δ and ε.

The pilot is least squares, reweighted as by Rousseeuw and Leroy (1987, chapter 3): a fit that outliers
cannot drag finds them, and they are left out. Here that first fit is least absolute deviations, on the
rows that have no extreme cell.
"""

import hashlib

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.registry import to_plain
from ermcli.model.options import Options
from ermcli.model.spread import deviations, is_mostly_exact, robust_spread, sample_rows, typical_sizes
from ermcli.objective.losses.loss import Loss
from ermcli.objective.losses.regression import Absolute, Squared
from ermcli.objective.penalties.named import L2, NoPenalty
from ermcli.progress import listening, report
from ermcli.runtime.parts import MemoryParts, Parts
from ermcli.solve.methods.method import silenced
from ermcli.solve.problem import Problem, Settings
from ermcli.solve.solver import Solver

WIDEST_UNPENALISED_PILOT = 1_000
OUTLIER_SPREADS = 6  # a residual this many spreads off is an outlier
EXTREME_DISTANCES = 10  # a cell this many typical distances from its column's median is extreme
# Least absolute deviations fits one row exactly for each weight, so it needs several rows for each.
ROWS_PER_WEIGHT = 4
FIRST_FIT_ROWS = 1_000


def loss_with_defaults(
    kind: type[Loss], options: Options, rows: Parts[Block], encoding: Encoding, known: dict[bytes, float]
) -> tuple[Loss, list[str]]:
    """The loss, and a note for each parameter that the rows set. `known` is as `Schema.pilots`."""
    values = options.parameters_of(kind)
    for parameter in kind.parameters:
        if parameter.per_spread and parameter.name not in values:
            report("Measuring the residuals' spread")
            sample = sample_rows(rows, encoding, seed := options.settings.seed)
            if (key := _digest(sample, encoding, seed)) not in known:
                known[key] = pilot_spread(sample, encoding, seed)
            values[parameter.name] = parameter.per_spread * known[key]
    loss = kind(**values)
    return loss, default_notes(loss, options)


def default_notes(loss: Loss, options: Options) -> list[str]:
    return [
        f"--{each.name} is {loss.settings[each.name]:.6g} by default: "
        f"{each.per_spread:g} times the robust spread of a pilot fit's residuals."
        for each in loss.parameters
        if each.per_spread and each.name not in options.parameters
    ]


def _digest(sample: Block, encoding: Encoding, seed: int) -> bytes:
    """Within one table, the rows and the terms decide every cell."""
    digest = hashlib.sha256(repr((seed, to_plain(encoding.terms))).encode())
    digest.update(sample.ids.tobytes() + sample.weighted(np.ones(len(sample))).tobytes())
    return digest.digest()


def pilot_spread(sample: Block, encoding: Encoding, seed: int) -> float:
    width, count = len(encoding.names), max(sample.mass, len(sample))
    # On wide data least squares would leave no residuals. This ridge expects as much signal as noise.
    lam = 0.0 if 2 * width < count and width <= WIDEST_UNPENALISED_PILOT else width / count

    def residuals_after(loss: Loss, fitted: Block) -> Array:
        penalty = L2() if lam else NoPenalty()
        problem = Problem(MemoryParts([fitted]), encoding.names, loss, penalty, standardize=lam > 0)
        with listening(None), silenced():
            fit = Solver(problem, Settings(sweep=True, seed=seed)).solve(lam)
        return sample.target - sample.scores(fit.weights, fit.intercept)

    wanted = max(FIRST_FIT_ROWS, 2 * ROWS_PER_WEIGHT * width)
    few = sample.rows(np.sort(np.random.default_rng(seed).permutation(len(sample))[:wanted]))
    has_rows_to_spare = not lam and ROWS_PER_WEIGHT * (width + 1) <= count
    residuals = residuals_after(Absolute() if has_rows_to_spare else Squared(), _without_extremes(few))
    spread = robust_spread(residuals, sample)
    if is_mostly_exact(residuals, sample):
        return spread
    distances = deviations(residuals, sample) / spread
    is_near = distances <= OUTLIER_SPREADS
    with np.errstate(over="ignore"):
        squares = sample.weighted(distances**2)
    # Outliers that hold under half of the squared error would hardly move the fit.
    kept = sample if 2 * squares[is_near].sum() >= squares.sum() else sample.rows(np.flatnonzero(is_near))
    return robust_spread(residuals_after(Squared(), kept), sample)


def _without_extremes(rows: Block) -> Block:
    """The rows with no extreme cell or target, or else the least extreme half."""
    columns = np.column_stack([rows.features.dense, rows.target])
    distances = np.abs(columns - np.median(columns, axis=0))
    extremity = (distances / typical_sizes(distances)).max(axis=1)
    if rows.features.sparse is not None and (cells := rows.features.sparse.tocoo()).nnz:
        # Zero stands for a sparse column's median.
        order = np.lexsort((np.abs(cells.data), cells.col))
        order = order[cells.data[order] != 0]
        sizes = np.abs(cells.data[order])
        _, starts, counts = np.unique(cells.col[order], return_index=True, return_counts=True)
        np.maximum.at(
            extremity, cells.row[order], sizes / np.repeat(sizes[starts + (counts - 1) // 2], counts)
        )
    return rows.rows(np.flatnonzero(extremity <= max(EXTREME_DISTANCES, np.median(extremity))))
