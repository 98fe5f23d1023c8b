"""Taking the usable rows out of a chunk, and refusing bad cells. Training and scoring share this."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ermcli.arrays import Array
from ermcli.data.read.arithmetic import FUNCTIONS
from ermcli.data.read.cells import NONE, TRUTH, Kind
from ermcli.data.read.chunk import Chunk, Text, as_run, locate
from ermcli.data.read.derived import Derived
from ermcli.data.summary import ColumnSummary
from ermcli.data.wording import quoted
from ermcli.errors import DataError

NO_TARGET, NO_WEIGHT, NO_EXPOSURE, GAPS = "no target", "a weight of 0", "an exposure of 0", "gaps"
NO_TRIALS = "no trials"


@dataclass(frozen=True)
class Selection:
    """The columns to take from one table, by position."""

    names: list[str]  # of all the table's columns, and then of `derived`
    numeric: Array
    categorical: list[int]
    sparse: Array
    missing: str
    target: int | None = None
    target_is_text: bool = False
    weight: int | None = None
    offset: int | None = None
    exposure: int | None = None
    counts: int | None = None
    trials: int | None = None
    training: bool = False  # column types can still be changed by a flag
    booleans: frozenset[int] = frozenset()  # numeric columns of true and false
    documents: list[int] = field(default_factory=list)  # text whose distinct values are not counted
    derived: Sequence["BoundDerived"] = ()
    target_transform: str | None = None
    date_format: str | None = None  # replaces the formats of `derived`

    @property
    def first_derived(self) -> int:
        return len(self.names) - len(self.derived)


class BoundDerived(NamedTuple):
    derived: Derived
    positions: dict[str, int]  # of its columns


@dataclass
class Rows:
    """The usable rows of a chunk. Gaps in features are not yet filled."""

    kept: Array | slice  # positions in the chunk
    count: int
    numbers: Array  # the numeric columns, and the sparse ones too if the chunk holds them dense
    summary: ColumnSummary  # of `numbers`
    sparse: Any
    texts: list[Text]  # the categorical columns, then the documents
    target: Any  # Text or numbers, or None if it was not asked for
    weight: Array | None
    offset: Array | None
    dropped: Counter[str] = field(default_factory=Counter)


def extract(chunk: Chunk, selection: Selection) -> Rows:
    cells = _Cells(chunk, selection)
    target: Any = None
    if selection.target is not None and selection.target_is_text:
        target = chunk.text(selection.target)
        is_gap = target.kinds <= Kind.MARK
        is_gap[is_gap] = [target.values[code] != NONE for code in np.flatnonzero(is_gap)]
        cells.drop(is_gap[target.codes], NO_TARGET)
    elif selection.target is not None:
        target = cells.column(selection.target)
        cells.drop(np.isnan(target), NO_TARGET)
    weight = _weight(cells, selection)
    if selection.trials is not None and isinstance(target, np.ndarray):
        trials = _trials(cells, selection, target)
        target, weight = target / trials, trials if weight is None else weight * trials
    offset = _offset(cells, selection, target)
    if selection.target is not None and selection.target_transform:
        target = cells.transformed(target, selection.target, selection.target_transform)
    if selection.derived:
        chunk = cells.derive()

    stored, slots = locate(selection.sparse, chunk.sparse_columns)
    is_sparse = len(stored) and stored.all()
    positions = selection.numeric if is_sparse else np.concatenate([selection.numeric, selection.sparse])
    numbers, summary = cells.matrix(positions)
    text_positions = [*selection.categorical, *selection.documents]
    texts = list(map(chunk.text, text_positions))
    if selection.missing != "mean":
        for slot in np.flatnonzero(np.isnan(summary.sums)):
            cells.gaps(np.isnan(numbers[:, slot]), positions[slot])
        for position, text in zip(text_positions, texts, strict=True):
            cells.gaps((text.kinds == Kind.EMPTY)[text.codes], position)
    sparse = None
    if is_sparse:
        whole = np.array_equal(selection.sparse, chunk.sparse_columns)
        sparse = chunk.sparse if whole else chunk.sparse[:, slots]

    if cells.live.all():
        return Rows(slice(None), len(chunk), numbers, summary, sparse, texts, target, weight, offset)
    kept = np.flatnonzero(cells.live)
    run = as_run(kept)
    is_by_column = numbers.flags.f_contiguous and run is kept  # plain indexing would transpose it, slowly
    numbers = numbers.T.take(kept, axis=1).T if is_by_column else numbers[run]
    sparse, target, weight, offset = (None if x is None else x[run] for x in (sparse, target, weight, offset))
    texts = [text[kept] for text in texts]
    summary = ColumnSummary.of(numbers)
    return Rows(kept, len(kept), numbers, summary, sparse, texts, target, weight, offset, cells.dropped)


class _Cells:
    """Reads a chunk's numbers while it tracks the rows still in use: only their cells can be at fault."""

    def __init__(self, chunk: Chunk, selection: Selection) -> None:
        self.chunk = chunk
        self.selection = selection
        self.live = np.ones(len(chunk), dtype=bool) if chunk.share is None else chunk.share > 0
        self.dropped: Counter[str] = Counter()

    def drop(self, rows: Array, reason: str) -> None:
        if count := int(np.count_nonzero(rows & self.live)):
            self.dropped[reason] += count
            self.live &= ~rows

    def refuse(self, rows: Array, position: int, complaint: str | Callable[[int], str]) -> None:
        if (rows := rows & self.live).any():
            row = int(rows.argmax())
            self._fail(row, position, complaint if isinstance(complaint, str) else complaint(row))

    def derive(self) -> Chunk:
        """The chunk with the derived variables as further columns."""
        selection = self.selection
        columns = {
            position: each.derived.compute(_Sources(self, each.positions), selection.date_format)
            for position, each in enumerate(selection.derived, selection.first_derived)
        }
        self.chunk = replace(self.chunk, singles=self.chunk.singles | columns)
        return self.chunk

    def transformed(self, target: Array, position: int, transform: str) -> Array:
        function = FUNCTIONS[transform]
        with np.errstate(all="ignore"):
            values = function.apply(target)
        complaint = transform + "({:.6g}) has no finite value. " + function.remedy
        self.refuse(~np.isfinite(values), position, lambda row: complaint.format(target[row]))
        return values

    def gaps(self, rows: Array, position: int) -> None:
        if self.selection.missing == "error":
            advice = "Fill it in" + (", or use --missing mean or drop" if self.selection.training else "")
            self.refuse(rows, position, f"the cell is missing. {advice}.")
        self.drop(rows, GAPS)

    def column(self, position: int) -> Array:
        return self.matrix(np.array([position]))[0][:, 0]

    def required(self, position: int) -> Array:
        """A column that has no sensible fill."""
        values = self.column(position)
        if self.selection.training and self.selection.missing == "mean":
            self.refuse(np.isnan(values), position, "the cell is missing. Fill it in, or use --missing drop.")
        self.gaps(np.isnan(values), position)
        return values

    def matrix(self, positions: Array) -> tuple[Array, ColumnSummary]:
        numbers, summary = self.chunk.matrix(positions)
        has_text = False
        for slot in np.flatnonzero(~np.isfinite(summary.sums)):
            position = int(positions[slot])
            if isinstance(text := self.chunk.singles.get(position), Text):
                numbers[:, slot] = self._numbers_of(text, position)  # a copy, since it came from text
                has_text = True
            complaint = "the number is infinite. Correct it, or empty the cell to make it a gap."
            self.refuse(np.isinf(numbers[:, slot]), position, complaint)
        return numbers, ColumnSummary.of(numbers) if has_text else summary

    def _numbers_of(self, text: Text, position: int) -> Array:
        numbers = text.numbers.copy()
        words = np.flatnonzero(text.kinds > Kind.NUMBER)
        if not self.selection.training or position in self.selection.booleans:
            numbers[words] = [TRUTH.get(text.values[word].lower(), np.nan) for word in words]
        stray = (np.isnan(numbers) & (text.kinds > Kind.NUMBER))[text.codes] & self.live
        if stray.any():
            row = int(stray.argmax())
            code = text.codes[row]
            self._fail(row, position, self._not_a_number(text.values[code], text.kinds[code], position))
        return numbers[text.codes]

    def _not_a_number(self, cell: str, kind: int, position: int) -> str:
        as_category = self.selection.training and position in (*self.selection.numeric, self.selection.target)
        other = " For a column of categories, use --categorical." if as_category else ""
        if kind == Kind.DATE and self.selection.training:
            return f"{quoted(cell)} is a date, not a number. In a formula, days(…) makes it one.{other}"
        if kind != Kind.DRESSED:
            return f"{quoted(cell)} is not a number. Correct it, or use --na if it marks a gap.{other}"
        if cell[-1] in "%)-" or cell[0] in "('=":
            cause = "a percent sign" if "%" in cell else "brackets, quotes or a trailing sign"
            return f"{quoted(cell)} is a number with {cause}. Save the column as plain numbers.{other}"
        return (
            f"{quoted(cell)} has thousands marks, a currency sign or another decimal mark. "
            f"To read such numbers, state the file's decimal mark: --decimal '.' or --decimal ','.{other}"
        )

    def _fail(self, row: int, position: int, complaint: str) -> NoReturn:
        raise DataError(
            f"{self.chunk.where(row)}, column {quoted(self.selection.names[position])}: {complaint}"
        )


@dataclass(frozen=True)
class _Sources:
    """The ColumnReader of one derived variable."""

    cells: _Cells
    positions: dict[str, int]

    def numbers(self, column: str) -> Array:
        return self.cells.column(self.positions[column])

    def text(self, column: str) -> Text:
        return self.cells.chunk.text(self.positions[column])

    def refuse(self, rows: Array, column: str, complaint: Callable[[int], str]) -> None:
        self.cells.refuse(rows, self.positions[column], complaint)


def _weight(cells: _Cells, selection: Selection) -> Array | None:
    share = cells.chunk.share
    weight = None if share is None or share.dtype == bool else share.astype(float)
    for position, what in ((selection.weight, "a row weight"), (selection.counts, "a count")):
        if position is not None:
            given = cells.required(position)
            cells.refuse(given < 0, position, f"{what} cannot be negative.")
            if position == selection.counts:
                cells.refuse(
                    given % 1 > 0, position, "a count must be whole. For weights, use --sample-weight."
                )
            cells.drop(given == 0, NO_WEIGHT)
            weight = given if weight is None else given * weight
    return weight


def _trials(cells: _Cells, selection: Selection, successes: Array) -> Array:
    """1 for a row that is not in use."""
    assert selection.trials is not None
    assert selection.target is not None
    trials, name = cells.required(selection.trials), quoted(selection.names[selection.trials])
    cells.refuse((trials < 0) | (trials % 1 > 0), selection.trials, "trials must be whole, and 0 or more.")
    cells.refuse(
        successes % 1 > 0,
        selection.target,
        "successes must be whole. For proportions, fit with --loss logistic, and with --sample-weight "
        "in place of --trials.",
    )
    cells.refuse(
        (successes < 0) | (successes > trials),
        selection.target,
        lambda row: (
            f"there cannot be {successes[row]:g} successes in the {trials[row]:g} trials of {name}. "
            "Correct the row, or check --target and --trials."
        ),
    )
    cells.drop(trials == 0, NO_TRIALS)
    return np.where(cells.live, trials, 1.0)


def _offset(cells: _Cells, selection: Selection, target: Any) -> Array | None:
    offset = None if selection.offset is None else cells.required(selection.offset)
    if selection.exposure is None:
        return offset
    exposure = cells.required(selection.exposure)
    cells.refuse(
        exposure < 0, selection.exposure, "an exposure cannot be negative. Correct or remove the row."
    )
    if isinstance(target, np.ndarray):
        complaint = "the exposure is 0, so the target must be 0 too. Correct or remove the row."
        cells.refuse((exposure == 0) & (target != 0), selection.exposure, complaint)
        cells.drop(exposure == 0, NO_EXPOSURE)
    with np.errstate(divide="ignore"):  # a score of −inf predicts 0
        logs = np.log(np.where(cells.live, exposure, 1.0))
    return logs if offset is None else offset + logs
