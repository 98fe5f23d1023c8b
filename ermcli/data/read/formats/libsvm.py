"""LIBSVM text: a label and then index:value pairs. Index j is the column xj."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ermcli.arrays import Array
from ermcli.data.limits import MAX_WEIGHTS
from ermcli.data.read.cells import Notation
from ermcli.data.read.chunk import NO_COLUMNS, Chunk, Text
from ermcli.data.read.formats.base import Piece
from ermcli.data.read.formats.layout import Layout
from ermcli.data.read.formats.lines import Head, LineSource
from ermcli.data.read.header import Header
from ermcli.data.summary import ColumnSummary
from ermcli.errors import DataError, UsageError

_NUMBER = r"[-+]?[\d.]++(?:[eE][-+]?\d+)?"
_START = re.compile(rf"\s*{_NUMBER}(?:\s+qid:\d+)?(?:\s+(?P<pair>\d+:{_NUMBER})(?:\s|$)|\s*$)")
_PAIR = np.dtype([("index", np.int64), ("value", float)])


def is_libsvm(head: Head) -> bool:
    lines = [line for text in head.lines if (line := text.partition("#")[0].strip())]
    matches = [_START.match(line) for line in lines[:5]]
    return bool(matches and matches[0] and any(match and match["pair"] for match in matches))


class LibsvmSource(LineSource):
    open_ended = True

    def __init__(self, head: Head, most_bytes: int) -> None:
        super().__init__(head, sum(line.count(":") for line in head.lines) / len(head.lines) + 1, most_bytes)
        self.names = ["label"]

    def parse(self, piece: Piece, layout: Layout) -> Chunk:
        """Sparse columns are by their index in the file, until `place_columns` is applied."""
        if any(layout.verbatim):
            raise UsageError("--keep can copy only the label of a LIBSVM file.")
        texts = piece.content.split(b"\n")
        starts = {index: text.partition(b"#")[0].split(None, 1) for index, text in enumerate(texts)}
        lines = piece.line + np.array([index for index, words in starts.items() if words], dtype=np.int64)
        rows = list(filter(None, starts.values()))
        try:
            matrix = _load(rows)
        except ValueError:
            row, error = _first_fault(rows)
            raise DataError(f"{self.name}, line {lines[row]}: not valid LIBSVM text ({error}).") from None
        cells = np.array([words[0].decode(errors="replace") for words in rows], dtype=object)
        codes, distinct = pd.factorize(cells)
        chunk = Chunk(
            f"{self.name}, line",
            lines,
            np.empty((len(lines), 0)),
            NO_COLUMNS,
            ColumnSummary.of(np.empty((0, 0))),
            {0: Text.of(codes, distinct, Notation())},
            matrix,
            verbatim=[cells] * len(layout.verbatim),
            key=(self.number, piece.line),
        )
        return place_columns(chunk, column_indices(layout.header)) if len(layout.header.names) > 1 else chunk


def column_indices(header: Header) -> Array:
    """The index in the file of each column after the label."""
    if stranger := next((name for name in header.names[1:] if not re.fullmatch(r"x\d+", name)), None):
        raise DataError(
            f"{header.file} is LIBSVM text with columns x1, x2, …, but the model needs {stranger!r}."
        )
    return np.array([int(name[1:]) for name in header.names[1:]])


def place_columns(chunk: Chunk, indices: Array) -> Chunk:
    """Keep these indices as the table's columns. One that the chunk never mentions is all zeros."""
    from scipy import sparse

    matrix, first = chunk.sparse, int(indices[0])
    is_run = (np.diff(indices) == 1).all()
    if is_run and first <= matrix.indices.min(initial=first) and matrix.shape[1] <= indices[-1] + 1:
        matrix = sparse.csr_array(
            (matrix.data, matrix.indices - first, matrix.indptr), (len(chunk), len(indices))
        )
    else:
        shape = len(chunk), max(matrix.shape[1], indices.max() + 1)
        matrix = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)[:, indices]
    return replace(chunk, sparse=matrix, sparse_columns=np.arange(1, len(indices) + 1))


def _load(lines: list[list[bytes]]) -> Any:
    """A CSR array, from each line's label and the rest of it, if any. The ValueError says what is wrong."""
    from scipy import sparse

    rests = [_without_query(words[1]) if len(words) > 1 else b"" for words in lines]
    try:
        for words in lines:
            float(words[0])
    except ValueError:
        raise ValueError("the label is not a number") from None
    try:
        texts = b" ".join(rests).decode("ascii").split()
        pairs = (
            np.loadtxt(texts, _PAIR, comments=None, delimiter=":", ndmin=1) if texts else np.empty(0, _PAIR)
        )
    except ValueError:
        raise ValueError("each pair must be a whole number, a colon and a number") from None
    indices, values = pairs["index"], pairs["value"].copy()
    starts = np.cumsum([0, *(rest.count(b":") for rest in rests)], dtype=np.int32)
    if not 0 <= indices.min(initial=0) <= (highest := indices.max(initial=0)) <= MAX_WEIGHTS:
        raise ValueError(f"an index is negative, or above the limit of {MAX_WEIGHTS:,}")
    if not np.isfinite(values).all():
        raise ValueError("a value is not finite")
    matrix = sparse.csr_array((values, indices.astype(np.int32), starts), (len(lines), highest + 1))
    if not matrix.has_canonical_format:
        raise ValueError("the indices must increase along the line")
    return matrix


def _without_query(rest: bytes) -> bytes:
    return b"".join(rest.split(None, 1)[1:]) if rest.startswith(b"qid:") else rest


def _first_fault(lines: list[list[bytes]]) -> tuple[int, Exception | None]:
    """The pairs of all the lines are read at once, so bisect."""
    low, high, fault = 0, len(lines), None
    while high > low:
        middle = (low + high + 1) // 2
        try:
            _load(lines[low:middle])
            low = middle
        except ValueError as error:
            high, fault = middle - 1, error
    return low, fault
