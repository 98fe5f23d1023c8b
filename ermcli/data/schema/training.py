"""The training rows as terms learn from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from ermcli.arrays import Array
from ermcli.data.options import ColumnOptions
from ermcli.data.read.chunk import Chunk
from ermcli.data.read.extract import Selection
from ermcli.data.read.header import Header
from ermcli.data.read.levels import UNSEEN, Lookup
from ermcli.data.read.table import Table
from ermcli.data.schema.statistics import ColumnStatistics
from ermcli.data.terms.category import Category
from ermcli.data.terms.numbers import Numbers, SparseNumbers
from ermcli.data.terms.variables import Binding, Variables
from ermcli.data.wording import dropped_notes, listed, named, quoted
from ermcli.errors import DataError, UsageError, suggestion
from ermcli.expression.tokens import quote
from ermcli.runtime.parts import add


@dataclass(frozen=True)
class TrainingRows:
    """A `Training` for the whole table or a fold."""

    table: Table
    options: ColumnOptions
    selection: Selection
    statistics: ColumnStatistics
    is_subset: bool  # it may lack a level that --baseline names

    def __post_init__(self) -> None:
        if strays := sorted(self._baselines.keys() - set(self.selection.categorical)):
            raise UsageError(f"--baseline: {named(self._header.at(strays))} is not a categorical feature.")

    @property
    def rows(self) -> int:
        return self.statistics.rows

    @property
    def mass(self) -> float:
        return self.statistics.mass

    @cached_property
    def binding(self) -> Binding:
        at, selection = self._header.at, self.selection
        return Binding(selection, at(selection.numeric), at(selection.categorical + selection.documents))

    def total(self, function: Callable[[Variables], Any], merge: Callable[[Any, Any], Any] = add) -> Any:
        return self.table.parts.total(partial(_applied, function, self.binding), merge)

    def numbers(self, names: list[str]) -> Numbers:
        slots = self.binding.number_slots(names)
        ends = np.column_stack([self.statistics.lows[slots], self.statistics.highs[slots]])
        return Numbers(names, self._fills(slots, names), np.nan_to_num(ends, posinf=0, neginf=0))

    def sparse_numbers(self) -> SparseNumbers:
        names = self._header.at(self.selection.sparse)
        return SparseNumbers(names, self._fills(slice(len(self.selection.numeric), None), names))

    def gaps(self, name: str) -> int:
        return int(self.statistics.gaps[self.binding.number_slots([name])][0])

    def category(self, name: str, drop_baseline: bool = False) -> Category:
        slot, exact = self.binding.text_slots[name], self.options.exact_levels
        masses = self._levels[slot][0]
        levels, baseline = list(masses), max(masses, key=masses.__getitem__)
        if order := self._level_orders.get(name):
            levels.sort(key=[*order, ""].index)
        if (level := self._baselines.get(self.selection.categorical[slot])) is not None:
            if (index := Lookup(levels, exact).find(level)) != UNSEEN:
                baseline = levels[index]
            elif not self.is_subset:
                choices = suggestion(level, levels)
                raise UsageError(f"--baseline: {quoted(name)} has no level {quoted(level)}. {choices}")
        if drop_baseline:
            levels.remove(baseline)
        return Category(name, levels, baseline, exact)

    def notes(self, merged_classes: list[list[str]]) -> list[str]:
        """On dropped rows, gaps, and spellings that were merged, among them the target's."""
        statistics, names, selection = self.statistics, self.selection.names, self.selection
        notes = dropped_notes(statistics.dropped)
        numeric = np.concatenate([selection.numeric, selection.sparse])
        if gaps := [
            f"{quoted(names[numeric[i]])} ({statistics.gaps[i]:,})" for i in np.flatnonzero(statistics.gaps)
        ]:
            notes.append(f"Filled gaps with the column's mean in {listed(gaps)}.")
        blanks = zip(selection.categorical, statistics.blanks, strict=True)
        if gaps := [f"{quoted(names[position])} ({count:,})" for position, count in blanks if count]:
            notes.append(f"Empty cells are a level of their own in {listed(gaps)}.")
        columns = zip(selection.categorical, (groups for _, groups in self._levels), strict=True)
        merges = [
            f"{quoted(group[1])} as {quoted(group[0])} in {quoted(names[position])}"
            for position, groups in [*columns, (selection.target or 0, merged_classes)]
            for group in groups
        ]
        if merges:
            notes.append(f"Read {listed(merges, 3)}; --exact-levels keeps such spellings apart.")
        return notes

    @cached_property
    def _header(self) -> Header:
        return Header(self.selection.names, self.table.header.file)

    @cached_property
    def _levels(self) -> list[tuple[dict[str, float], list[list[str]]]]:
        return [levels.merged(self.options.exact_levels) for levels in self.statistics.levels]

    @cached_property
    def _level_orders(self) -> dict[str, tuple[str, ...]]:
        return {each.derived.name: each.derived.level_names for each in self.selection.derived}

    @cached_property
    def _baselines(self) -> dict[int, str]:
        wanted = self.options.baseline.items()
        return {self._variable_at(str(name)): str(level).strip() for name, level in wanted}

    def _variable_at(self, name: str) -> int:
        """x and C(x) both name the levels of x, whichever name the formula gave them."""
        inner = name[2:-1].strip("` ") if name.startswith("C(") and name.endswith(")") else name
        for each in (name, inner, f"C({quote(inner)})"):
            if (position := self._header.find(each)) in self.selection.categorical:
                return cast(int, position)
        return self._header.one(name, "--baseline")

    def _fills(self, slots: Array | slice, names: list[str]) -> Array:
        if not np.isfinite(fills := self._means[slots]).all():
            name = names[np.isfinite(fills).argmin()]
            raise DataError(f"The numbers in column {quoted(name)} are too large to add up. Rescale them.")
        return fills

    @cached_property
    def _means(self) -> Array:
        return self.statistics.means


def _applied(function: Callable[[Variables], Any], binding: Binding, chunk: Chunk) -> Any:
    return function(Variables(chunk, binding))
