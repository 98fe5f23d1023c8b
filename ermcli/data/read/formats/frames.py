"""Sources whose columns have types, and the simplest of them: the user's own frame."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ermcli.data.limits import MAX_COLUMNS, MAX_WEIGHTS, rows_per_part
from ermcli.data.read.cells import Notation
from ermcli.data.read.chunk import Chunk
from ermcli.data.read.formats.base import Piece, Source, Span
from ermcli.data.read.formats.columns import NUMBER_OBJECTS, SPARSE, Columns, storage_of, type_runs
from ermcli.data.read.formats.layout import INDEX_NAMES, Layout
from ermcli.data.wording import named
from ermcli.errors import DataError

JUDGED_OBJECTS = 1_000


def tidy_names(cells: Sequence[Any], file: str, most: int = MAX_COLUMNS) -> list[str]:
    if len(cells) > most:
        raise DataError(
            f"{file} has {len(cells):,} columns; the limit is {most:,}. LIBSVM files can be wider."
        )
    names = list(map(str.strip, map(str, cells)))
    if not all(names):
        names = [name or (f"x{i + 1}" if i else INDEX_NAMES[0]) for i, name in enumerate(names)]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(
            f"{file} has more than one column called {named(repeated)}. Give each its own name, "
            "or use --no-header or --skip-rows if that line is not the header."
        )
    return names


class TypedSource(Source):
    """A source whose columns have pandas types."""

    def describe(self, frame: pd.DataFrame) -> None:
        is_sparse = isinstance(frame.dtypes.iloc[0], pd.SparseDtype) if frame.shape[1] else False
        self.names = tidy_names(frame.columns.tolist(), self.name, MAX_WEIGHTS if is_sparse else MAX_COLUMNS)
        if not self.names:
            raise DataError(f"{self.name} has no columns.")
        others = [
            (position, dtype)
            for dtype, run in type_runs(frame)
            if dtype.kind not in "fium"
            for position in range(run.start, run.stop)
        ]
        self.dtypes = {self.names[position]: dtype for position, dtype in others}  # numbers aside
        wordy = set()
        for position, dtype in others:
            name = self.names[position]
            held = (
                pd.api.types.infer_dtype(frame.iloc[:JUDGED_OBJECTS, position]) if dtype == "object" else ""
            )
            if held == "boolean":
                self.dtypes[name] = pd.BooleanDtype()
            elif dtype.kind != "b" and held not in NUMBER_OBJECTS:
                wordy.add(name)
        self.wordy = frozenset(wordy)
        self.categorical = frozenset(name for name in wordy if self.dtypes[name].name == "category")

    def label_type(self, name: str) -> str | None:
        if (dtype := self.dtypes.get(name)) is None:
            return None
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
        if width > 1000 and storage_of(self.frame.dtypes.iloc[width // 2]) == SPARSE:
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
