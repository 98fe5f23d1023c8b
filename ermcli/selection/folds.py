"""Which rows each fold trains and tests on."""

import heapq
from dataclasses import dataclass
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.parts import Parts
from ermcli.data.survey import Survey
from ermcli.data.wording import counted, quoted
from ermcli.errors import DataError, UsageError
from ermcli.model.objective import class_positions
from ermcli.model.splits import cuts_between_groups, dealt
from ermcli.model.trainer import Trainer

DEFAULT_FOLDS = 5
MAX_FOLDS = 1_000
UNUSED = -1


@dataclass(frozen=True)
class Folds:
    """The rows are cut into slices. A fold tests on one, and trains on the rest or on the earlier ones."""

    slices: Array  # by row id; UNUSED for a row that was dropped
    strata: Array  # by row id: the class, or 0 if the target is a number
    count: int
    ordered: bool
    description: str

    @property
    def slice_count(self) -> int:
        return self.count + self.ordered

    def tested(self, fold: int) -> int:
        return fold + self.ordered

    def held_out(self, fold: int) -> Array:
        return self.slices == self.tested(fold)

    def training(self, fold: int) -> Array:
        allowed = self.slices < self.tested(fold) if self.ordered else self.slices != fold
        return allowed & (self.slices != UNUSED)

    def masses(self, rows: Parts[Block]) -> Array:
        """The total row weight that each fold holds out."""
        slices, count = self.slices, self.slice_count
        return rows.total(lambda block: np.bincount(slices[block.ids], block.weight, count))[self.tested(0) :]

    def class_counts(self) -> tuple[Array, Array]:
        """Folds × classes: the rows in training, and those held out."""
        used, classes = self.slices != UNUSED, int(self.strata.max()) + 1
        cells = self.slices[used].astype(np.int32) * classes + self.strata[used]
        counts = np.bincount(cells, minlength=self.slice_count * classes).reshape(-1, classes)
        return (counts.cumsum(axis=0)[:-1], counts[1:]) if self.ordered else (counts.sum(0) - counts, counts)


def check_fold_count(folds: int | None) -> int:
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise UsageError(f"--folds must be from 2 to {MAX_FOLDS:,}, not {folds}.")
    return folds or DEFAULT_FOLDS


def make_folds(survey: Survey, trainer: Trainer, count: int, ordered: bool, lead: int = 1) -> Folds:
    """Only usable rows are dealt. If `ordered`, the first slice is `lead` times as long as the others."""
    table, column, classes = survey.table, survey.options.fold_by, trainer.encoding.classes
    strata = strata_by_id(trainer, table.size)
    used, seed = strata != UNUSED, trainer.options.settings.seed
    rows = int(np.count_nonzero(used))
    groups = None if column is None else table.codes(column, survey.options.exact_levels)[used] + 1
    units = rows if groups is None else int(np.count_nonzero(np.bincount(groups)))
    if units < count + ordered:
        found = (
            counted(rows, "usable row")
            if column is None
            else f"{counted(units, 'group')} in {quoted(column)}"
        )
        advice = "Give fewer --folds." if units >= 2 + ordered else "Use more data, or another --fold-by."
        raise DataError(
            f"{count} folds need at least {count + ordered}, and {table.name} has {found}. {advice}"
        )
    slices = strata.copy()
    if ordered:
        slices[used] = _in_order(rows, groups, count, lead)
    elif groups is not None:
        slices[used] = _by_group(groups, strata[used], count, seed)
    else:
        pattern = np.tile(np.arange(count, dtype=np.int16), -(-rows // count))[:rows]
        slices[used] = dealt(pattern, strata[used], seed)
    kind = "ordered " if ordered else "stratified " if classes and column is None else ""
    description = f"{count} {kind}folds" + (f", grouped by {column}" if column else "")
    folds = Folds(slices, strata, count, ordered, description)
    if classes:
        _check_classes(folds, classes, survey.target)
    return folds


def strata_by_id(trainer: Trainer, size: int) -> Array:
    strata = np.full(size, UNUSED, dtype=np.int16)
    for ids, positions in trainer.rows.map(partial(_strata, classes=bool(trainer.encoding.classes))):
        strata[ids] = positions
    return strata


def _strata(block: Block, classes: bool) -> tuple[Array | slice, Array | int]:
    """Small, since it may travel from a worker."""
    is_run = len(block) and block.ids[-1] - block.ids[0] == len(block) - 1
    ids = slice(block.ids[0], block.ids[-1] + 1) if is_run else block.ids
    return ids, class_positions(block.target).astype(np.int16) if classes else 0


def _in_order(rows: int, groups: Array | None, count: int, lead: int) -> Array:
    cuts = np.arange(1, rows) if groups is None else cuts_between_groups(groups)
    if len(cuts) < count:
        raise DataError(
            f"The --fold-by groups overlap, so {count} --ordered folds cannot keep them whole. "
            "Give fewer --folds, or drop one flag."
        )
    steps = np.arange(count)
    nearest = np.searchsorted(cuts, rows * (lead + steps) / (lead + count))
    # No two slices may start at the same cut.
    chosen = np.minimum(np.maximum.accumulate(nearest - steps), len(cuts) - count) + steps
    return np.repeat(np.arange(count + 1, dtype=np.int16), np.diff([0, *cuts[chosen], rows]))


def _by_group(groups: Array, strata: Array, count: int, seed: int) -> Array:
    """Each group joins the smallest fold so far: the rarest classes first, and large before small."""
    sizes = np.bincount(groups)
    rarity = np.full(len(sizes), len(groups))
    np.minimum.at(rarity, groups, np.bincount(strata)[strata])
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    order = order[np.lexsort((-sizes[order], rarity[order]))]
    homes, loads = np.zeros(len(sizes), dtype=np.int16), [(0, fold) for fold in range(count)]
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, homes[group] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    return homes[groups]


def _check_classes(folds: Folds, classes: list[str], target: str) -> None:
    for fold, position in np.argwhere(folds.class_counts()[0] == 0)[:1].tolist():
        rows = int(np.count_nonzero(folds.strata == position))
        other = "" if rows == 1 else ", or split differently (--folds, --fold-by, --ordered)"
        raise DataError(
            f"Class {quoted(classes[position])} of {quoted(target)} has {counted(rows, 'row')}, and fold "
            f"{fold + 1} would train on none of them. Merge or remove the class{other}."
        )
