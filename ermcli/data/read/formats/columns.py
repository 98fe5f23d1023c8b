"""From a pandas frame, the user's own or a file reader's, to chunks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from ermcli.arrays import Array
from ermcli.data.read.cells import Kind, Notation
from ermcli.data.read.chunk import Chunk, Text, as_run
from ermcli.data.read.formats.base import Source
from ermcli.data.read.formats.layout import Layout
from ermcli.data.read.typed import decoded, spell_timestamps
from ermcli.data.summary import ColumnSummary
from ermcli.errors import DataError

NUMBER, SPARSE, OTHER = range(3)
# What pandas calls a column of objects that are all numbers or gaps.
NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


class Columns:
    """A frame sorted once into a matrix, single columns and sparse columns; then cut into chunks."""

    def __init__(self, frame: pd.DataFrame, source: Source, layout: Layout, notation: Notation) -> None:
        if source.keys:
            frame = pd.concat([_key_columns(source, frame.index), frame], axis=1)
        if (order := layout.orders[source.number]) is not None:
            frame = frame.iloc[:, order]
        self.source_number, self.notation, self.layout = source.number, notation, layout
        storage = np.empty(frame.shape[1], dtype=int)
        for dtype, run in type_runs(frame):
            storage[run] = storage_of(dtype)
        storage[list(layout.text | layout.aside)] = OTHER
        storage[list(layout.unused)] = -1
        self.number_columns = np.flatnonzero(storage == NUMBER)
        self.sparse_columns = np.flatnonzero(storage == SPARSE)
        self.numbers: Any = frame.iloc[:, as_run(self.number_columns)]
        # A frame that is one array is used as it is. Any other is copied a chunk at a time, on all cores.
        self.sparse = _sparse(frame.iloc[:, self.sparse_columns]) if len(self.sparse_columns) else None
        if len(frame) <= 65_536 or _is_one_array(self.numbers):
            self.numbers = _floats(self.numbers)
        self.singles: dict[int, Any] = {}
        for position in np.flatnonzero(storage == OTHER).tolist():
            column = frame.iloc[:, position]
            numbers = None if position in layout.text else _as_numbers(column)
            self.singles[position] = column.array if numbers is None else numbers
        self.verbatim = [frame.iloc[:, position] for position in layout.verbatim]

    def chunk(self, rows: slice | Array, origin: str, lines: Array | range, start: int) -> Chunk:
        is_array = isinstance(self.numbers, np.ndarray)
        numbers = self._with_gaps(self.numbers[rows] if is_array else _floats(self.numbers.iloc[rows]))
        singles = {
            position: self._with_gaps(cells[rows])
            if isinstance(cells, np.ndarray)
            else self._marked(self._text(cells[rows]), position)
            for position, cells in self.singles.items()
        }
        return Chunk(
            origin,
            lines,
            numbers,
            self.number_columns,
            ColumnSummary.of(numbers),
            singles,
            None if self.sparse is None else self.sparse[rows],
            self.sparse_columns,
            [_copied(column.iloc[rows]) for column in self.verbatim],
            key=(self.source_number, start),
        )

    def _with_gaps(self, numbers: Array) -> Array:
        marks = self.notation.gap_numbers
        return np.where(np.isin(numbers, marks), np.nan, numbers) if marks else numbers

    def _text(self, cells: Any) -> Text:
        try:
            codes, distinct = cells.factorize()
        except (TypeError, NotImplementedError):  # lists and the like
            codes, distinct = pd.factorize(np.array(list(map(str, cells)), dtype=object))
            codes[cells.isna()] = -1
        if isinstance(distinct, pd.arrays.DatetimeArray):
            return Text.of_dates(codes, spell_timestamps(distinct), self.notation)
        kind = distinct.dtype.kind
        values = (
            list(distinct.to_numpy())
            if kind == "f"
            else (distinct.to_numpy() if kind in "iu" else distinct).tolist()
        )
        return Text.of(codes, values, self.notation)

    def _marked(self, text: Text, position: int) -> Text:
        """With NA and empty cells as the layout takes them."""
        if position in self.layout.literal:
            return replace(text, kinds=np.where(text.kinds == Kind.MARK, Kind.WORD, text.kinds))
        if level := self.layout.gap_levels.get(position):
            values = [value or level for value in text.values]
            return replace(text, values=values, kinds=np.maximum(text.kinds, Kind.MARK))
        return text


def type_runs(frame: pd.DataFrame) -> Iterator[tuple[Any, slice]]:
    """Neighbouring columns that share a type. A wide frame has few such runs."""
    start = 0
    for _, run in groupby(frame.dtypes.tolist(), id):
        dtypes = list(run)
        yield dtypes[0], slice(start, start + len(dtypes))
        start += len(dtypes)


def storage_of(dtype: Any) -> int:
    if dtype.kind not in "fiub":
        return OTHER
    return SPARSE if isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 else NUMBER


def finite_rows(matrix: Any, name: str) -> Any:
    if not np.isfinite(matrix.data).all():
        entry = int(np.isfinite(matrix.data).argmin())
        row = int(np.searchsorted(matrix.indptr, entry, side="right"))
        raise DataError(f"{name}, row {row}: a sparse column holds {matrix.data[entry]}. Use finite numbers.")
    return matrix


def _key_columns(source: Source, index: pd.Index) -> pd.DataFrame:
    def column(value: str) -> pd.Categorical:
        kind, number = Notation().read(value)
        # A program named the folder, so its decimal mark is a point whatever --decimal says.
        cell = number if kind == Kind.NUMBER and "." in value and repr(number) == value else value
        return pd.Categorical.from_codes(np.zeros(len(index), dtype=np.int8), [cell])

    return pd.DataFrame({name: column(value) for name, value in source.keys.items()}, index=index)


def _as_numbers(column: pd.Series) -> Array | None:
    if column.dtype.kind == "m":
        return _floats(column.dt.total_seconds())
    if column.dtype == object and pd.api.types.infer_dtype(column) in NUMBER_OBJECTS:
        try:
            return column.to_numpy(dtype=float, na_value=np.nan)
        except OverflowError:  # as text, the cell is refused with its row
            return None
    return None if storage_of(column.dtype) == OTHER else _floats(column)


def _copied(column: pd.Series) -> Array:
    """The cells as objects that print as the file has them."""
    if column.dtype == np.float32:
        column = pd.Series(column.to_numpy().astype(str).astype(float))
    if column.dtype == object:
        column = pd.Series([decoded(c) if isinstance(c, bytes) else c for c in column], dtype=object)
    if isinstance(column.dtype, pd.DatetimeTZDtype) and (column.dt.tz_convert(None).dt.year >= 9999).any():
        return np.array(spell_timestamps(column), dtype=object)
    return np.where(column.isna(), "", column.astype(object))


def _floats(cells: Any) -> Array:
    try:
        return cells.to_numpy(dtype=float)
    except (TypeError, ValueError):  # pd.NA; giving na_value every time would cost a pass
        return cells.to_numpy(dtype=float, na_value=np.nan)


def _is_one_array(frame: pd.DataFrame) -> bool:
    top = frame.iloc[:2]
    return np.may_share_memory(_floats(top), _floats(top))


def _sparse(frame: pd.DataFrame) -> Any:
    from scipy import sparse

    return finite_rows(sparse.csr_array(frame.sparse.to_coo(), dtype=float), "the frame")
