"""One table, laid out for reading or written as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import add

from rich.cells import cell_len
from typer import style

from ermcli.report.markup import Markup, current_markup
from ermcli.report.text import Cell, csv_text, printable, rounded

BAR_WIDTH = 10
_EIGHTHS = " ▏▎▍▌▋▊▉"


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Cell]
    digits: int = 6
    is_figures: bool = False  # its text is numbers, which Markdown and LaTeX set to the right

    @property
    def is_text(self) -> bool:
        return any(isinstance(cell, str) for cell in self.cells)


@dataclass(frozen=True)
class ReportTable:
    columns: Sequence[Column]
    # For reading only: a bar per row, drawn to one scale, and then a remark per row.
    bars: Sequence[float | None] = ()
    bars_title: str = ""
    remarks: Sequence[str] = ()

    def csv(self) -> str:
        return csv_text(zip(*([column.title, *column.cells] for column in self.columns), strict=True))

    def rows(self, which: Sequence[int]) -> "ReportTable":
        def kept(values: Sequence) -> list:
            return [values[row] for row in which] if values else []

        columns = [replace(column, cells=kept(column.cells)) for column in self.columns]
        return ReportTable(columns, kept(self.bars), self.bars_title, kept(self.remarks))

    def text(self) -> str:
        """Styled lines. Nothing is cut short, and `typer.echo` drops the styles off a terminal."""
        if markup := current_markup.get():
            return self._marked_up(markup)
        columns = [_laid_out(column) for column in self.columns]
        header, *lines = ("  ".join(cells) for cells in zip(*columns, strict=True))
        bars = _bars(self.bars)
        header += f"  {self.bars_title}" if bars and self.bars_title else ""
        for extras in (bars, [faint(remark) for remark in self.remarks]):
            if extras:
                lines = [f"{line}  {extra}" for line, extra in zip(lines, extras, strict=True)]
        lines = [style(header.rstrip(), bold=True), faint("─" * cell_len(header)), *lines]
        return "\n".join(line.rstrip() for line in lines)

    def _marked_up(self, markup: Markup) -> str:
        columns = [*self.columns, *[Column("", self.remarks)] * any(self.remarks)]
        cells = ([each.title, *(_number(cell, each.digits) for cell in each.cells)] for each in columns)
        return markup.table(
            list(zip(*cells, strict=True)), [each.is_figures or not each.is_text for each in columns]
        )


def faint(text: str) -> str:
    if markup := current_markup.get():
        return markup.paragraph(text) if text else ""
    return style(printable(text), dim=True) if text else ""


def facts(pairs: Sequence[tuple[str, str]]) -> str:
    """Labelled lines, with the labels in a column."""
    if markup := current_markup.get():
        return markup.facts(pairs)
    width = max(len(label) for label, _ in pairs)
    return "\n".join(f"{style(label.ljust(width), bold=True)}  {printable(text)}" for label, text in pairs)


def _laid_out(column: Column) -> list[str]:
    """The title and the cells at one width: text to the left, numbers lined up on their points."""
    title = printable(column.title)
    if column.is_text:
        texts = [title, *(printable(str(cell or "")) for cell in column.cells)]
        return list(map(add, texts, _padding(texts)))
    numbers = [_number(cell, column.digits) for cell in column.cells]
    tails = [len(text.lstrip("-0123456789")) for text in numbers]
    longest = max(tails, default=0)
    texts = [title, *(text + " " * (longest - tail) for text, tail in zip(numbers, tails, strict=True))]
    return list(map(add, _padding(texts), texts))


def _padding(texts: list[str]) -> list[str]:
    """The spaces that bring printable texts to one width."""
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    widest = max(widths)
    return [" " * (widest - width) for width in widths]


def _number(cell: Cell, digits: int) -> str:
    if cell is None:
        return ""
    return rounded(cell, digits) if isinstance(cell, float) else str(cell)


def _bars(values: Sequence[float | None]) -> list[str]:
    """Bars that leave a shared axis to the left for negative values and to the right for positive."""
    drawn = [value for value in values if value]
    if not drawn:
        return []
    low, high = min(0, *drawn), max(0, *drawn)
    scale = BAR_WIDTH / max(-low, high)
    left_room, right_room = (int(size * scale) + 1 if size else 0 for size in (-low, high))

    @cache  # a wide model has many rows, and only a few lengths of bar
    def bar(is_negative: bool, length: int) -> str:
        whole, eighths = divmod(length, 8)
        if is_negative:
            left = ("▐" if eighths >= 4 else "▕" if eighths else "") + "█" * whole
            return style(left.rjust(left_room), fg="magenta") + faint("│") + " " * right_room
        right = ("█" * whole + _EIGHTHS[eighths]).rstrip()
        drawn = style(right, fg="cyan") if right else ""
        return " " * left_room + faint("│") + drawn + " " * (right_room - len(right))

    blank = " " * (left_room + 1 + right_room)
    return [blank if value is None else bar(value < 0, round(abs(value) * scale * 8)) for value in values]
