"""A NumPy or SciPy sparse matrix from Python, with or without a target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ermcli.data.limits import MAX_WEIGHTS, rows_per_part
from ermcli.data.read.cells import Notation
from ermcli.data.read.chunk import Chunk
from ermcli.data.read.formats.base import Piece, Source, Span
from ermcli.data.read.formats.columns import Columns, finite_rows
from ermcli.data.read.formats.frames import FrameSource, TypedSource
from ermcli.data.read.formats.layout import Layout
from ermcli.errors import DataError, UsageError

TARGET = "target"


def array_source(matrix: Any, target: Any, notation: Notation) -> Source:
    """Columns are called x1, x2, … and the target is called `target`."""
    if not (isinstance(matrix, pd.DataFrame | np.ndarray) or hasattr(matrix, "tocsr")):
        raise UsageError(f"Cannot read a {type(matrix).__name__} of this kind. Pass a pandas DataFrame.")
    if matrix.ndim != 2 or (target is not None and np.shape(target) != matrix.shape[:1]):
        raise DataError("A pair (X, y) needs a matrix X, and a vector y with one value for each row of X.")
    if matrix.shape[1] > MAX_WEIGHTS:
        raise DataError(f"The matrix has {matrix.shape[1]:,} columns; the limit is {MAX_WEIGHTS:,}.")
    names = _numbered_names(matrix.shape[1])
    labels = {} if target is None else {TARGET: np.asarray(target)}
    if isinstance(matrix, pd.DataFrame):
        if labels and TARGET in matrix:
            raise DataError(f"X already has a column called {TARGET!r}. Pass one frame and name the target.")
        return FrameSource(matrix.assign(**labels), notation)
    if isinstance(matrix, np.ndarray):
        return FrameSource(pd.DataFrame(matrix, columns=list(names), copy=False).assign(**labels), notation)
    return SparseSource(matrix, names, pd.DataFrame(labels or {TARGET: np.full(matrix.shape[0], np.nan)}))


@lru_cache(maxsize=1)
def _numbered_names(count: int) -> tuple[str, ...]:
    """Kept, since making, hashing and freeing them takes a good share of a quick fit on a wide matrix."""
    return tuple(f"x{number}" for number in range(1, count + 1))


class SparseSource(TypedSource):
    name = "the matrix"

    def __init__(self, matrix: Any, names: Sequence[str], labels: pd.DataFrame) -> None:
        from scipy import sparse

        self.matrix = finite_rows(sparse.csr_array(matrix, dtype=float), self.name)
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.tocsc().tocsr()  # a sorted copy, quicker than by sorting each row
            self.matrix.sum_duplicates()
        self.labels = labels
        self.describe(labels)
        self.names = [TARGET, *names]

    def pieces(self, span: Span | None = None) -> Iterator[Piece]:
        rows = self.matrix.shape[0]
        step = rows_per_part(self.matrix.nnz / max(rows, 1), rows)
        return (
            Piece(slice(start, min(start + step, rows)), start + 1) for start in range(0, rows or 1, step)
        )

    def parse(self, piece: Piece, layout: Layout) -> Chunk:
        if layout.verbatim:
            raise UsageError("Columns of a sparse matrix cannot be kept.")
        only_target = Layout(layout.header, [None], layout.text & {0}, frozenset({0}), literal=layout.literal)
        rows = piece.content
        lines = range(piece.line, rows.stop + 1)
        chunk = Columns(self.labels, self, only_target, Notation()).chunk(
            rows, "the matrix, row", lines, piece.line
        )
        whole, starts = self.matrix, self.matrix.indptr[rows.start : rows.stop + 1]
        cells = slice(starts[0], starts[-1])  # SciPy's own slicing would test every cell's column
        matrix = type(whole)(
            (whole.data[cells], whole.indices[cells], starts - starts[0]), (len(lines), whole.shape[1])
        )
        return replace(chunk, sparse=matrix, sparse_columns=np.arange(1, len(self.names)))
