"""pandas frames: the user's own, and those that the file readers produce."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ermcli.arrays import Array
from ermcli.data.cells import Notation, spell
from ermcli.data.chunk import Chunk, Text, as_run, column_sums
from ermcli.data.limits import MAX_COLUMNS, MAX_WEIGHTS, rows_per_part
from ermcli.data.sources.base import Piece, Source, Span
from ermcli.data.sources.layout import Layout
from ermcli.data.wording import named
from ermcli.errors import DataError

# What a first column with no name is called here, and once pandas has read and saved it.
INDEX_NAMES = ("(index)", "Unnamed: 0")
NUMBER, SPARSE, OTHER = range(3)


def tidy_names(cells: Sequence[Any], file: str, most: int = MAX_COLUMNS) -> list[str]:
    if len(cells) > most:
        raise DataError(
            f"{file} has {len(cells):,} columns; the limit is {most:,}. LIBSVM files can be wider."
        )
    names = [str(cell).strip() or (f"x{i + 1}" if i else INDEX_NAMES[0]) for i, cell in enumerate(cells)]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"{file} has more than one column called {named(repeated)}. Give each its own name, "
            "or use --no-header or --skip-rows if that line is not the header."
        )
    return names


class Columns:
    """A frame sorted once into a matrix, single columns and sparse columns; then cut into chunks."""

    def __init__(self, frame: pd.DataFrame, source: Source, layout: Layout, notation: Notation) -> None:
        if (order := layout.orders[source.number]) is not None:
            frame = frame.iloc[:, order]
        self.source_number, self.notation = source.number, notation
        storage = np.array(list(map(_storage, frame.dtypes.tolist())))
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
            is_number = position not in layout.text and _storage(column.dtype) != OTHER
            self.singles[position] = _floats(column) if is_number else column.array
        self.verbatim = [frame.iloc[:, position] for position in layout.verbatim]
        marks = [Notation(notation.decimal).read(mark)[1] for mark in notation.gaps]
        self.gap_numbers = [mark for mark in marks if mark == mark]

    def chunk(self, rows: slice | Array, origin: str, lines: Array | range, start: int) -> Chunk:
        is_array = isinstance(self.numbers, np.ndarray)
        numbers = self._with_gaps(self.numbers[rows] if is_array else _floats(self.numbers.iloc[rows]))
        singles = {
            position: self._with_gaps(cells[rows])
            if isinstance(cells, np.ndarray)
            else self._text(cells[rows])
            for position, cells in self.singles.items()
        }
        sparse = None if self.sparse is None else self.sparse[rows]
        verbatim = [column.iloc[rows].to_numpy(dtype=object, na_value="") for column in self.verbatim]
        return Chunk(
            origin,
            lines,
            numbers,
            self.number_columns,
            column_sums(numbers),
            singles,
            sparse,
            self.sparse_columns,
            verbatim,
            key=(self.source_number, start),
        )

    def _with_gaps(self, numbers: Array) -> Array:
        return np.where(np.isin(numbers, self.gap_numbers), np.nan, numbers) if self.gap_numbers else numbers

    def _text(self, cells: Any) -> Text:
        try:
            codes, distinct = cells.factorize()
        except (TypeError, NotImplementedError):  # lists and the like
            codes, distinct = pd.factorize(np.array([str(cell) for cell in cells], dtype=object))
        values = [spell(cell) if isinstance(cell, float) else str(cell) for cell in distinct.tolist()]
        return Text.of(codes, values, self.notation)


class TypedSource(Source):
    """A source whose columns have pandas types."""

    def describe(self, frame: pd.DataFrame) -> None:
        is_sparse = isinstance(frame.dtypes.iloc[0], pd.SparseDtype) if frame.shape[1] else False
        self.names = tidy_names(frame.columns.tolist(), self.name, MAX_WEIGHTS if is_sparse else MAX_COLUMNS)
        if not self.names:
            raise DataError(f"{self.name} has no columns.")
        self.dtypes = dict(zip(self.names, frame.dtypes.tolist(), strict=True))
        others = {name: dtype for name, dtype in self.dtypes.items() if dtype.kind not in "fiub"}
        self.wordy = frozenset(others)
        self.categorical = frozenset(name for name in others if others[name].name == "category")

    def label_type(self, name: str) -> str | None:
        dtype = self.dtypes[name]
        if name in self.categorical:
            dtype = dtype.categories.dtype
        if dtype.kind == "b":
            return "boolean"
        if isinstance(dtype, pd.StringDtype):
            return "text"
        return "number" if name in self.categorical and dtype.kind in "iuf" else None


class FrameSource(TypedSource):
    name = "the frame"

    def __init__(self, frame: pd.DataFrame, notation: Notation) -> None:
        self.frame, self.notation = frame, notation
        self.describe(frame)
        self._sorted: tuple[Layout, Columns] | None = None
        self._lock = threading.Lock()

    def pieces(self, span: Span | None = None) -> Iterator[Piece]:
        rows, width = self.frame.shape
        if width > 1000 and _storage(self.frame.dtypes.iloc[width // 2]) == SPARSE:
            width = 50
        step = rows_per_part(width, rows)
        return (
            Piece(slice(start, min(start + step, rows)), start + 1) for start in range(0, rows or 1, step)
        )

    def parse(self, piece: Piece, layout: Layout) -> Chunk:
        with self._lock:
            if self._sorted is None or self._sorted[0] is not layout:
                self._sorted = layout, Columns(self.frame, self, layout, self.notation)
        lines = range(piece.line, piece.content.stop + 1)
        return self._sorted[1].chunk(piece.content, "the frame, row", lines, piece.line)


@lru_cache(maxsize=64)
def _storage(dtype: Any) -> int:
    if dtype.kind not in "fiub":
        return OTHER
    return SPARSE if isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 else NUMBER


def _floats(cells: Any) -> Array:
    try:
        return cells.to_numpy(dtype=float)
    except (TypeError, ValueError):  # pd.NA; naming its value always would cost a pass
        return cells.to_numpy(dtype=float, na_value=np.nan)


def _is_one_array(frame: pd.DataFrame) -> bool:
    top = frame.iloc[:2]
    return np.may_share_memory(_floats(top), _floats(top))


def _sparse(frame: pd.DataFrame) -> Any:
    from scipy import sparse

    return finite_rows(sparse.csr_array(frame.sparse.to_coo(), dtype=float), "the frame")


def finite_rows(matrix: Any, name: str) -> Any:
    if not np.isfinite(matrix.data).all():
        entry = int(np.isfinite(matrix.data).argmin())
        row = int(np.searchsorted(matrix.indptr, entry, side="right"))
        raise DataError(f"{name}, row {row}: a sparse column holds {matrix.data[entry]}. Use finite numbers.")
    return matrix
