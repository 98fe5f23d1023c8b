"""From what the user names to sources: finding the files, and the format of each."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ermcli import progress
from ermcli.data.cells import Notation
from ermcli.data.encoding import Encoding
from ermcli.data.memory import Budget
from ermcli.data.options import ReadOptions
from ermcli.data.scratch import Scratch
from ermcli.data.sources import parquet
from ermcli.data.sources.arrays import array_source
from ermcli.data.sources.base import Piece, Source
from ermcli.data.sources.delimited import DelimitedSource
from ermcli.data.sources.frames import FrameSource
from ermcli.data.sources.layout import Use
from ermcli.data.sources.libsvm import LibsvmSource, is_libsvm
from ermcli.data.sources.lines import read_head
from ermcli.data.sources.streams import Input
from ermcli.data.sources.workbook import is_workbook, sheet_as_csv
from ermcli.errors import DataError, UsageError, suggestion

_TABLE_SUFFIXES = {
    ".csv",
    ".tsv",
    ".parquet",
    ".pq",
    ".xlsx",
    ".svm",
    ".libsvm",
    ".gz",
    ".bz2",
    ".xz",
    ".zip",
}
_TEXT_OPTIONS = ("sep", "encoding", "header", "skip_rows")


def open_sources(data: Any, options: ReadOptions, use: Use, scratch: Scratch, budget: Budget) -> list[Source]:
    notation = Notation(options.decimal or ".", bool(options.decimal), options.gap_marks)
    is_pair = isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "shape")
    if is_pair or hasattr(data, "shape"):
        _refuse_options(options, (*_TEXT_OPTIONS, "sheet"), "data in memory")
        if isinstance(data, pd.DataFrame):
            return [FrameSource(data, notation)]
        matrix, target = data if is_pair else (data, None)
        return [array_source(matrix, target, notation)]
    like: Encoding | Sequence[str] | None = use if isinstance(use, Encoding) else None
    sources: list[Source] = []
    for path in expand_paths(data):
        source = _open_file(Input(path, scratch), options, notation, like, scratch, budget)
        source.number = len(sources)
        sources.append(source)
        if like is None:
            like = [] if source.positional else source.names
    return sources


def expand_paths(data: Any) -> list[str]:
    """The files that paths, globs and folders name, in order; `-` stays as it is."""
    entries = data if isinstance(data, list | tuple) else [data]
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise UsageError("The data must be a pandas DataFrame, a path, a list of paths or a pair (X, y).")
    paths = [path for entry in entries for path in _expand(os.fspath(entry))]
    if paths.count("-") > 1:
        raise UsageError("Standard input can be read only once.")
    return paths


def pieces_of(sources: Sequence[Source], last_time: bool = False) -> Iterator[tuple[Source, Piece]]:
    for source in sources:
        if source.input:
            source.input.recording = not last_time
        for piece in source.pieces():
            yield source, piece
            if source.input:
                done = None if piece.fraction is None else (source.number + piece.fraction) / len(sources)
                progress.report("Reading", done)


def _expand(entry: str) -> list[str]:
    path = Path(entry)
    if entry and os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith((".", "_"))]
        files = [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES] or files
        if not files:
            raise DataError(
                f"The folder {entry} holds no table. For subfolders, use a glob: '{path}/*/*.csv'."
            )
        return _in_order([str(file) for file in files])
    if entry == "-" or os.path.lexists(entry):
        return [entry]
    if matches := glob.glob(entry, recursive=True):  # noqa: PTH207 (the pattern may be absolute)
        return [file for match in _in_order(matches) for file in _expand(match)]
    nearby = glob.glob(glob.escape(str(path.parent)) + "/*")  # noqa: PTH207
    hint = suggestion(path.name, [Path(file).name for file in nearby[:2000]])
    raise DataError(f"There is no file {entry!r}. {hint if hint.startswith('Did') else 'Check the path.'}")


def _in_order(paths: list[str]) -> list[str]:
    """part-2 comes before part-10, which matters for time-ordered folds."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(30), path), path))


def _open_file(
    source: Input,
    options: ReadOptions,
    notation: Notation,
    like: Encoding | Sequence[str] | None,
    scratch: Scratch,
    budget: Budget,
) -> Source:
    if is_workbook(source):
        cells, notes = sheet_as_csv(source, options.sheet, scratch)
        options = replace(options, sep=",", encoding=None)
        sheet = DelimitedSource(read_head(cells, options), options, budget.piece_bytes, like)
        sheet.unit, sheet.notes = "row", [*notes, *sheet.notes]
        return sheet
    _refuse_options(options, ("sheet",), source.name)
    if source.magic.startswith(parquet.MAGIC):
        return parquet.ParquetSource(source, notation, budget.piece_bytes)
    head = read_head(source, options)
    if options.sep is None and is_libsvm(head):
        return LibsvmSource(head, budget.piece_bytes)
    return DelimitedSource(head, options, budget.piece_bytes, like)


def _refuse_options(options: ReadOptions, names: Sequence[str], what: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {what}.")
