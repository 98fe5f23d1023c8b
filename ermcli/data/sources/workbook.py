"""xlsx workbooks. A sheet is written out as CSV, so that titles and headers are found in the same way."""

import csv
from typing import Any

from ermcli.data.cells import spell
from ermcli.data.extras import require
from ermcli.data.limits import MAX_WORKBOOK_BYTES
from ermcli.data.roles import loose
from ermcli.data.scratch import Scratch, writing
from ermcli.data.sources.streams import ZIP, Input
from ermcli.data.wording import quoted
from ermcli.errors import DataError, UsageError, suggestion


def is_workbook(source: Input) -> bool:
    return source.magic.startswith(ZIP) and "xl/workbook.xml" in source.members()


def sheet_as_csv(source: Input, sheet: str | None, scratch: Scratch) -> tuple[Input, list[str]]:
    """The sheet's cells, with line numbers that are its row numbers, and notes."""
    calamine = require("python_calamine", "xlsx", "Reading xlsx")
    if sum(source.members().values()) > MAX_WORKBOOK_BYTES:
        raise DataError(f"{source.name} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save the sheet as CSV.")
    path = scratch.new_path()
    try:
        with source.path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            name = names[_sheet_index(names, sheet, source.name)]
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            with writing(), path.open("w", encoding="utf-8", newline="") as output:
                rows = (
                    (row[len(row) - cells.width :] for row in cells.iter_rows(preserve_errors=True))
                    if cells.start
                    else ()
                )
                csv.writer(output).writerows(map(_text, row) for row in rows)
    except calamine.CalamineError as error:
        raise DataError(f"Cannot read {source.name} as a workbook: {error}.") from error
    result = Input(str(path), scratch)
    result.name, result.is_shared = source.name, False
    is_choice = sheet is None and len(names) > 1
    return result, [
        f"Read the first sheet of {source.name}, {quoted(name)}; --sheet picks another."
    ] * is_choice


def _sheet_index(names: list[str], sheet: str | None, file: str) -> int:
    wanted, known = loose(str(sheet or names[0])), list(map(loose, names))
    if wanted in known:
        return known.index(wanted)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise UsageError(f"--sheet: {file} has no sheet {quoted(str(sheet))}. {suggestion(wanted, names)}")


def _text(cell: Any) -> str:
    return spell(cell) if isinstance(cell, float) else str(cell)
