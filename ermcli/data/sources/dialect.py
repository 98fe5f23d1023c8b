"""Recognising a delimited file from its top: separator, decimal mark, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ermcli.data.cells import NUMERIC, Kind, Notation
from ermcli.data.limits import MAX_RECORD_BYTES
from ermcli.data.options import ReadOptions
from ermcli.data.roles import loose
from ermcli.data.sources.lines import Head
from ermcli.data.wording import counted, quoted
from ermcli.errors import DataError

SEPARATORS = "\t;,|"  # in order of preference: commas are common inside the cells of the first two
# Enough columns to judge a header by, however wide the file is.
SAMPLE_COLUMNS = 200
SAMPLE_ROWS = 30


@dataclass(frozen=True)
class Record:
    cells: list[str]
    start: int  # lines above it
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Dialect:
    sep: str
    notation: Notation
    header: list[str] | None
    width: int
    body: Head
    sample: list[list[str]]  # the first rows, trimmed
    notes: list[str]


def csv_rows(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_RECORD_BYTES))
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def recognise(head: Head, options: ReadOptions, expected: Sequence[str] | None) -> Dialect:
    """`expected` holds names that a header would have; it is empty if the training file had none."""
    name, sep = head.input.name, options.separator
    if head.lines and (hint := re.fullmatch(r'"?sep=([\t -~])"?[,;\t]*\s*', head.lines[0], re.IGNORECASE)):
        sep, head = sep or hint[1], head.below(1)
    sep = sep or _separator(head.lines)
    records = list(_records(head.lines, sep))
    if not records:
        skipped = " below the skipped lines" if options.skip_rows else ""
        raise DataError(f"{name} is empty{skipped}: it has no header and no rows.")
    notation = Notation(options.decimal or _decimal(records), bool(options.decimal), options.gap_marks)
    notes = []
    if options.skip_rows is None and options.header is not False and (titles := _titles(records, notation)):
        title = quoted(next(filter(None, records[0].cells)))
        notes.append(f"Skipped {counted(titles, 'line')} above the header of {name}, starting {title}.")
        records = records[titles:]
    first, rest = records[0], [record.cells for record in records[1:]]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first.cells, rest[:SAMPLE_ROWS], notation, expected)
        if not has_header and expected != []:
            notes.append(f"{name} has no header, so its columns are called x1, x2, …; --header overrides.")
        elif has_header and any(notation.kind(cell) in NUMERIC for cell in first.cells[:SAMPLE_COLUMNS]):
            notes.append(
                f"Took line {head.line + first.start} of {name} as the header; --no-header overrides."
            )
    if notation.decimal == "," and not notation.stated:
        notes.append(f"Read the comma in {name} as the decimal mark; --decimal overrides.")
    rows = rest if has_header else [first.cells, *rest]
    width = _width(first.cells, rows)
    if has_header and len(records) > 2:
        _refuse_second_header(records, head, notation)
    body = head.below(first.stop if has_header else first.start)
    return Dialect(sep, notation, first.cells[:width] if has_header else None, width, body, rows, notes)


def _records(lines: Sequence[str], sep: str) -> Iterator[Record]:
    reader, start = csv_rows(lines, sep), 0
    for cells in reader:
        record = Record([cell.strip() for cell in cells], start, reader.line_num)
        start = reader.line_num
        if any(record.cells):
            yield record


def _separator(lines: Sequence[str]) -> str:
    """The one that splits most lines into the same number of fields."""

    def score(sep: str) -> tuple[int, bool, int]:
        if not any(sep in line for line in lines):
            return 0, sep == ",", 0
        widths = Counter(len(cells) for cells in islice(csv_rows(lines, sep), 60) if len(cells) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        # In a file of one column, a few cells may hold what looks like a separator.
        is_rare = 3 * widths.total() < min(sum(1 for line in lines[:60] if line.strip()), 60) and sep != ","
        return (0, False, 0) if is_rare else (count, sep in "\t;" and count > 0, width)

    return max(SEPARATORS, key=score)


def _decimal(records: Sequence[Record]) -> str:
    """A comma only on evidence that cannot be a thousands mark, with none against."""
    cells = "\n".join(cell for record in records for cell in record.cells[:SAMPLE_COLUMNS])

    def is_decimal(mark: str, other: str) -> bool:
        plain = rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*[{mark}]\d+(?:[eE][-+]?\d+)?"
        grouped = rf"\d{{1,3}}(?:[{other}]\d{{3}})+[{mark}]\d+"
        return mark in cells and bool(re.search(rf"^[-+−]?(?:{plain}|{grouped})$", cells, re.MULTILINE))

    return "," if is_decimal(",", ".") and not is_decimal(".", ",") else "."


def _titles(records: Sequence[Record], notation: Notation) -> int:
    """How many records stand above a header. Anything doubtful is left to be refused as a ragged row."""
    widths = Counter(len(record.cells) for record in records if record.filled > 1)
    if not widths:
        return 0
    width = max(widths, key=lambda width: (widths[width], width))
    fullest = max(record.filled for record in records[:SAMPLE_ROWS])
    for count, record in enumerate(records[:-1]):
        kinds = {notation.kind(cell) for cell in record.cells[:SAMPLE_COLUMNS]}
        is_wide = len(record.cells) >= width or record.filled >= fullest
        if is_wide and record.filled > max(1, fullest / 2):
            if not count:
                return 0
            below = [later.cells for later in records[count + 1 : count + SAMPLE_ROWS]]
            names_numbers = _names_numbers(record.cells, below, notation)
            are_lone = all(len(title.cells) == 1 for title in records[:count])
            return count if names_numbers or (are_lone and kinds.isdisjoint(NUMERIC)) else 0
        is_index_header = len(record.cells) == width == 2 and not record.cells[0]
        if is_index_header or notation.kind(next(filter(None, record.cells))) in NUMERIC:
            return 0
    return 0


def _words_over_numbers(first: list[str], rows: list[list[str]], notation: Notation) -> list[bool]:
    """For each column of numbers or dates whose first cell is filled: whether that cell is a word."""
    verdicts = []
    for index, cell in enumerate(first[:SAMPLE_COLUMNS]):
        kinds = Counter(notation.kind(row[index]) for row in rows if index < len(row))
        own, numbers = notation.kind(cell), kinds[Kind.NUMBER] + kinds[Kind.DRESSED]
        if own > Kind.MARK and numbers > kinds[Kind.WORD] + kinds[Kind.DATE]:
            verdicts.append(own >= Kind.DATE)
        elif own > Kind.MARK and kinds[Kind.DATE] > kinds[Kind.WORD]:
            verdicts.append(own == Kind.WORD)
    return verdicts


def _names_numbers(first: list[str], rows: list[list[str]], notation: Notation) -> bool:
    verdicts = _words_over_numbers(first, rows, notation)
    return bool(verdicts) and all(verdicts)


def _is_header(
    first: list[str], rows: list[list[str]], notation: Notation, expected: Sequence[str] | None
) -> bool:
    if expected and _has_names(first, expected, notation):
        return True
    verdicts = _words_over_numbers(first, rows, notation)
    recurs = any(
        cell and notation.kind(cell) == Kind.WORD and any(row[index : index + 1] == [cell] for row in rows)
        for index, cell in enumerate(first[:SAMPLE_COLUMNS])
    )
    if any(verdicts):
        # One word among numbers, in a line whose other words are data, is a mistyped cell.
        return all(verdicts) or not recurs
    numbered = first[1:] if not first[0] else first
    if len(numbered) > 2 and numbered == [str(index) for index in range(len(numbered))]:
        # pandas names columns 0, 1, 2, …; a row of small integers could be data.
        return not first[0] or len(numbered) > 5 or any("." in cell for row in rows for cell in row)
    has_numbers = any(notation.kind(cell) in NUMERIC for cell in first[:SAMPLE_COLUMNS])
    if expected == [] and not has_numbers:
        return all(re.fullmatch(r"x\d+", cell, re.IGNORECASE) for cell in first)
    return not (has_numbers or recurs)


def _has_names(first: list[str], expected: Sequence[str], notation: Notation) -> bool:
    cells, names = set(map(loose, first)), set(map(loose, expected))
    shared = cells & names
    return 2 * len(shared) > len(names) or any(notation.kind(cell) == Kind.WORD for cell in shared)


def _width(first: list[str], rows: list[list[str]]) -> int:
    """A separator at the end of every line does not start a column."""
    width = len(first)
    while width > 1 and not first[width - 1] and not any(row[width - 1] for row in rows if len(row) >= width):
        width -= 1
    return width


def _refuse_second_header(records: Sequence[Record], head: Head, notation: Notation) -> None:
    second = records[1]
    below = [record.cells for record in records[2:SAMPLE_ROWS]]
    verdicts = _words_over_numbers(second.cells, below, notation)
    later = {cell for row in below for cell in row[:SAMPLE_COLUMNS]}
    words = {cell for cell in second.cells[:SAMPLE_COLUMNS] if notation.kind(cell) == Kind.WORD}
    if len(verdicts) > 1 and all(verdicts) and not words & later:
        line = head.line + second.start
        raise DataError(
            f"{head.input.name}, line {line}: this looks like a row of units or a second header "
            f"({quoted(' '.join(filter(None, second.cells)))}). Delete it, take the names from it with "
            f"--skip-rows {line - 1}, or number the columns with --skip-rows {line} --no-header."
        )
