"""Seeded splits of a table's rows. They cost a few bytes per row and copy no data."""

import numpy as np

from ermcli.arrays import Array
from ermcli.data.survey import Survey
from ermcli.data.table import Table
from ermcli.errors import DataError


def strata_of(survey: Survey, classes: bool) -> Array:
    """A number for each row id: its class, or the same for all if the target is a number."""
    table = survey.table
    return (
        table.codes(survey.target, survey.options.exact_levels) if classes else np.zeros(table.size, np.int8)
    )


def dealt(pattern: Array, strata: Array, seed: int) -> Array:
    """Give each stratum the next stretch of `pattern`, shuffled.

    A pattern that repeats 0, 1, …, k − 1 makes stratified folds.
    """
    random = np.random.default_rng(seed)
    labels, start = np.empty_like(pattern), 0
    for stratum in range(int(strata.min()), int(strata.max()) + 1):
        members = strata == stratum
        end = start + int(np.count_nonzero(members))
        labels[members], start = random.permutation(pattern[start:end]), end
    return labels


def split(table: Table, held_out: Array) -> tuple[Table, Table]:
    """The training rows and the held-out rows, from a boolean for each row id."""
    return table.subset((~held_out).__getitem__), table.subset(held_out.__getitem__)


def holdout_rows(survey: Survey, fraction: float, *, classes: bool, ordered: bool, seed: int) -> Array:
    """The last rows if `ordered`, whole groups with `fold_by`, and otherwise a stratified sample."""
    size = survey.table.size
    count = round(size * fraction)
    if survey.options.fold_by is not None:
        groups = survey.table.codes(survey.options.fold_by, survey.options.exact_levels) + 1
        held_out = _whole_groups(groups, count, ordered, seed)
    elif ordered:
        held_out = np.repeat([False, True], [size - count, count])
    else:
        held_out = _stratified(strata_of(survey, classes), count, seed)
    if held_out.all() or not held_out.any():
        raise DataError(
            f"--holdout {fraction:g} leaves no rows to {'train' if held_out.all() else 'test'} on "
            f"among the {size:,} in {survey.table.name}. Change the fraction, or use --test."
        )
    return held_out


def _stratified(strata: Array, count: int, seed: int) -> Array:
    pattern = np.zeros(len(strata), dtype=bool)
    pattern[((np.arange(count) + 0.5) * len(strata) / max(count, 1)).astype(np.intp)] = True
    held_out = dealt(pattern, strata, seed)
    # A class can only be learnt from a row that has it.
    for stratum in np.setdiff1d(strata[held_out], strata[~held_out]):
        held_out[np.argmax(strata == stratum)] = False
    return held_out


def cuts_between_groups(groups: Array) -> Array:
    """The rows at which no earlier group is still open, so that a split there keeps every group whole."""
    last = np.zeros(groups.max() + 1, dtype=np.intp)
    np.maximum.at(last, groups, np.arange(len(groups)))
    return np.flatnonzero(np.maximum.accumulate(last[groups]) == np.arange(len(groups)))[:-1] + 1


def _whole_groups(groups: Array, count: int, ordered: bool, seed: int) -> Array:
    sizes = np.bincount(groups)
    if ordered:
        cuts = cuts_between_groups(groups)
        if not len(cuts):
            raise DataError(
                "The --fold-by groups overlap, so no --ordered split keeps them whole. Drop one flag."
            )
        return np.arange(len(groups)) >= cuts[np.abs(len(groups) - cuts - count).argmin()]
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    totals = np.cumsum(sizes[order])[:-1]
    return np.isin(groups, order[: np.abs(totals - count).argmin() + 1] if len(totals) else [])
