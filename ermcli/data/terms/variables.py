"""What terms read: a chunk's usable rows, by variable. A variable is a column or a derived one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.read.cells import spell
from ermcli.data.read.chunk import Chunk, Text
from ermcli.data.read.extract import Selection, extract
from ermcli.data.read.findings import Findings
from ermcli.data.read.levels import UNSEEN, Lookup
from ermcli.data.wording import quoted
from ermcli.errors import DataError

FAR_RANGES = 3  # a new number is far outside once it is this many training ranges beyond either end


@dataclass(frozen=True)
class Binding:
    """A selection, with the model's names for its variables. A file may spell them differently."""

    selection: Selection
    numbers: list[str]  # of `selection.numeric`
    texts: list[str]  # of `selection.categorical`, then of `selection.documents`
    strict: bool = False  # an unseen level or a far number is an error
    finds_far: bool = False

    def number_slots(self, names: list[str]) -> Array | slice:
        """A run of plain columns comes first, so it needs no lookups and its cells no copy."""
        if self.numbers is names or self.numbers[: len(names)] == names:
            return slice(0, len(names))
        slots = [self._number_slots[name] for name in names]
        return slice(slots[0], slots[0] + 1) if len(slots) == 1 else np.array(slots, dtype=np.intp)

    @cached_property
    def _number_slots(self) -> dict[str, int]:
        return {name: slot for slot, name in enumerate(self.numbers)}

    @cached_property
    def text_slots(self) -> dict[str, int]:
        """A variable that is read both ways has its slot among the levels."""
        return {name: slot for slot, name in reversed(list(enumerate(self.texts)))}


class Variables:
    """Arrays may be the user's own, so never write to them. `findings` gathers what the terms came across."""

    def __init__(self, chunk: Chunk, binding: Binding) -> None:
        self.chunk, self.binding = chunk, binding
        self.rows = extract(chunk, binding.selection)
        self.count, self.weight = self.rows.count, self.rows.weight
        self.findings = Findings(self.count, dropped=self.rows.dropped)

    @property
    def ids(self) -> Array:
        return self.chunk.ids[self.rows.kept]

    def numbers(self, names: list[str]) -> Array:
        """Rows × variables, with NaN for a gap."""
        return self.rows.numbers[:, self.binding.number_slots(names)]

    def number(self, name: str) -> Array:
        return self.numbers([name])[:, 0]

    def filled(self, names: list[str], fills: Array | Sequence[float]) -> Array:
        return self._filled(self.binding.number_slots(names), names, fills)

    def sparse(self, names: list[str], fills: Array) -> Any:
        """All the sparse columns, as a CSR array. New data may hold them dense, and with gaps."""
        from scipy import sparse

        if (matrix := self.rows.sparse) is None:
            matrix = self._filled(slice(len(self.binding.numbers), None), names, fills)
        return sparse.csr_array(matrix)

    def text(self, name: str) -> Text:
        return self.rows.texts[self.binding.text_slots[name]]

    def levels(self, name: str, lookup: Lookup) -> Array:
        """Each row's position among the lookup's levels, or UNSEEN."""
        text = self.text(name)
        by_value = lookup.positions(text)
        levels = by_value.take(text.codes)
        if (by_value == UNSEEN).any() and len(unseen := np.flatnonzero(levels == UNSEEN)):
            level = text.values[text.codes[unseen[0]]]
            if self.binding.strict:
                raise DataError(
                    f"{self.place(unseen[0], name)}: {quoted(level)} was not seen in training, "
                    "and --strict is set."
                )
            self.findings.unseen[name] = len(unseen)
            self.findings.examples[name] = quoted(level) if level else "an empty cell"
        return levels

    def check_ranges(self, names: list[str], ranges: Array | Sequence[Sequence[float]]) -> None:
        """Finds numbers far outside `ranges`, which has each variable's least and greatest in training."""
        if not self.binding.finds_far:
            return
        numbers, (lows, highs) = self.numbers(names), np.asarray(ranges).T
        with np.errstate(over="ignore"):
            # A column that never varied has no scale to judge by.
            margins = np.where(lows < highs, FAR_RANGES * (highs - lows), np.inf)
            floors, ceilings = lows - margins, highs + margins
        seen_here = self.rows.summary[self.binding.number_slots(names)]
        for slot in np.flatnonzero((seen_here.lows < floors) | (seen_here.highs > ceilings)):
            far = np.flatnonzero((numbers[:, slot] < floors[slot]) | (numbers[:, slot] > ceilings[slot]))
            name, value = names[slot], spell(float(numbers[far[0], slot]))
            seen = f"{lows[slot]:.6g} to {highs[slot]:.6g}"
            if self.binding.strict:
                raise DataError(
                    f"{self.place(far[0], name)}: {value} is far outside the training rows, "
                    f"which run from {seen}, and --strict is set. Check the column's units."
                )
            self.findings.far[name], self.findings.examples[name] = len(far), f"{value} against {seen}"

    def place(self, row: int, name: str) -> str:
        line = self.chunk.where(np.arange(len(self.chunk))[self.rows.kept][row])
        return f"{line}, column {quoted(name)}"

    def _filled(self, slots: Array | slice, names: list[str], fills: Array | Sequence[float]) -> Array:
        numbers = self.rows.numbers[:, slots]
        if len(with_gaps := np.flatnonzero(np.isnan(self.rows.summary.sums[slots]))):
            numbers = numbers.copy(order="K")
        for slot in with_gaps.tolist():
            if len(gaps := np.flatnonzero(np.isnan(numbers[:, slot]))):
                numbers[gaps, slot] = fills[slot]
                self.findings.gaps[names[slot]] = len(gaps)
        return numbers
