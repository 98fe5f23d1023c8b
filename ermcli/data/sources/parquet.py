"""Parquet files, read a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

from ermcli.data.cells import Notation
from ermcli.data.chunk import Chunk
from ermcli.data.extras import require
from ermcli.data.limits import rows_per_part
from ermcli.data.sources.base import Piece, Span
from ermcli.data.sources.frames import Columns, TypedSource
from ermcli.data.sources.layout import Layout
from ermcli.data.sources.streams import Input
from ermcli.errors import DataError

MAGIC = b"PAR1"


class ParquetSource(TypedSource):
    """A span counts row groups."""

    def __init__(self, source: Input, notation: Notation, most_bytes: int) -> None:
        self.input, self.name, self.notation = source, source.name, notation
        self.path = source.whole_file()
        with self._open() as file:
            self.describe(self._frame(file.schema_arrow.empty_table()))
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self.starts = [0, *accumulate(sizes)]
        width = len(self.names)
        self.step = max(1, min(rows_per_part(width, self.starts[-1]), most_bytes // (8 * width)))

    def spans(self, count: int) -> list[Span]:
        groups = len(self.starts) - 1
        cuts = sorted({groups * index // count for index in range(count + 1)})
        return [Span(start, stop, self.starts[start] + 1) for start, stop in pairwise(cuts)] or [
            Span(0, 0, 1)
        ]

    def pieces(self, span: Span | None = None) -> Iterator[Piece]:
        span = span or self.spans(1)[0]
        line = span.line
        with self._open() as file:
            for batch in file.iter_batches(self.step, row_groups=range(span.start, span.stop or 0)):
                yield Piece(batch, line, (line + len(batch) - 1) / max(self.starts[-1], 1))
                line += len(batch)
            if line == span.line:
                yield Piece(file.schema_arrow.empty_table(), 0)

    def parse(self, piece: Piece, layout: Layout) -> Chunk:
        columns = Columns(self._frame(piece.content), self, layout, self.notation)
        lines = range(piece.line, piece.line + len(piece.content))
        return columns.chunk(slice(None), f"{self.name}, row", lines, piece.line)

    def _frame(self, batch: Any) -> Any:
        # pandas saves an unnamed index under this prefix.
        kept = [
            index for index, name in enumerate(batch.schema.names) if not name.startswith("__index_level_")
        ]
        return batch.select(kept).to_pandas(ignore_metadata=True, use_threads=False)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
        from pyarrow import ArrowException

        try:
            # Without a buffer size, a whole row group is read at once.
            with parquet.ParquetFile(self.path, buffer_size=1 << 18, pre_buffer=False) as file:
                yield file
        except (ArrowException, OSError) as error:
            raise DataError(f"Cannot read {self.name} as Parquet: {error}") from error
