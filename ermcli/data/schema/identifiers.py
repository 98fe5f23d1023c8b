"""Columns that label the rows. In a file sorted by its target, they give the target away."""

import re
from functools import partial
from itertools import repeat

import numpy as np

from ermcli.arrays import Array
from ermcli.data.read.chunk import Chunk
from ermcli.data.read.extract import Selection
from ermcli.data.read.levels import Levels
from ermcli.data.read.table import Table
from ermcli.data.schema.statistics import MANY_LEVELS, ColumnStatistics
from ermcli.data.wording import named

FEW_LEVELS = 20
FEWEST_COUNTED_ROWS = 10  # in a smaller table, 1, 2, 3, … may well be measurements

_THING = (
    "row|line|obs|observation|record|rec|case|serial|seq|sequence|entry|item|unit|sample|subject|subj|"
    "pat|patient|person|participant|respondent|student|employee|emp|member|passenger|customer|cust|client|user|"
    "account|order|invoice|transaction|ticket|policy|loan|product|household|hh"
)
# Matched against the name's words in lower case. "paid", "price_index" and "votes_no" must not match.
_IDENTIFIER = re.compile(
    r"(.* )?(id|uid|uuid|guid|pid|identifier)( no| nr| num| number| code)?|id .*"
    rf"|(.* )?({_THING}|id) ?(id|no|nr|nbr|num|number|idx|key|#)"
    r"|row ?(names?|index)?|index|idx|obs|observation|case|record|serial|subject|patient|participant"
    r"|respondent|key|no|nr|s ?no|sl no|sr no|seqn|#|[cfpstu]id|unnamed"
)
_WORD_BREAK = re.compile(r"[^\w#]+|_|(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)")


def find_identifiers(table: Table, candidates: Array, asked_for: frozenset[int]) -> list[int]:
    """Columns of distinct whole numbers whose name marks them. Only those so named are read."""
    candidates = candidates[candidates < len(table.names)]  # a derived variable is asked for
    stems = list(map(str.rstrip, table.header.at(candidates), repeat("0123456789")))
    marks = set(filter(_is_marked, set(stems)))  # a wide table's names mostly differ only in their numbers
    marked = candidates[np.flatnonzero(list(map(marks.__contains__, stems)))].tolist() if marks else []
    return [at for at in marked if at not in asked_for and _is_distinct_and_whole(table, at)]


def identifier_notes(table: Table, positions: list[int], flag: str) -> list[str]:
    """`flag` is the option that names columns."""
    if not positions:
        return []
    names = named(table.header.at(positions))
    return [f"Left out {names} as numbers that identify the rows; {flag} brings a column back."]


def counter_notes(
    table: Table, selection: Selection, statistics: ColumnStatistics, asked_for: frozenset[int]
) -> list[str]:
    """For columns that hold each whole number of a run once. Only those with a run's range are read."""
    lengths = statistics.highs - statistics.lows + 1
    could_count = (lengths >= max(statistics.rows, FEWEST_COUNTED_ROWS)) & (lengths <= table.size)
    candidates = (p for p in selection.numeric[could_count].tolist() if p not in asked_for)
    if not (counters := [position for position in candidates if _is_distinct_and_whole(table, position)]):
        return []
    return [
        f"The numbers in {named(table.header.at(counters))} just count the rows. "
        "Unless you want a trend along them, leave them out with --ignore."
    ]


def mean_count(table: Table, selection: Selection) -> float:
    """With --counts, a level that has one row of the file may still have many observations."""
    if selection.counts is None:
        return 1.0
    column = np.array([selection.counts])
    return float(table.parts.total(lambda chunk: np.nansum(chunk.matrix(column)[0]))) / table.size


def is_text_identifier(levels: Levels, filled_cells: float, exact: bool) -> bool:
    if levels.masses is None:
        return True
    count = len(levels.merged(exact)[0].keys() - {""})
    return count > MANY_LEVELS or (count > FEW_LEVELS and count > filled_cells / 2)


def _is_marked(stem: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(" ".join(_WORD_BREAK.sub(" ", stem).lower().split())))


def _is_distinct_and_whole(table: Table, position: int) -> bool:
    values = table.parts.joined(partial(_filled_cells, position=position))
    if not (values[1:] > values[:-1]).all():
        values.sort()
    return len(values) > 1 and bool((values[1:] > values[:-1]).all() and (np.rint(values) == values).all())


def _filled_cells(chunk: Chunk, position: int) -> Array:
    values = chunk.matrix(np.array([position]))[0][:, 0]
    return values[np.isfinite(values)]
