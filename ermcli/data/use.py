"""What the readers must know about a table's use: the options for training, or a model's encoding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ermcli.data.options import ColumnOptions, Names
from ermcli.data.read.cells import NONE, Kind, Notation
from ermcli.data.read.formats.base import Source
from ermcli.data.read.formats.heading import Expected
from ermcli.data.read.formats.layout import INDEX_NAMES, Layout
from ermcli.data.read.header import ABSENT, Header
from ermcli.data.read.levels import level_of_gaps
from ermcli.data.schema.roles import assign_roles
from ermcli.data.terms.category import categories_in
from ermcli.data.terms.encoding import Encoding
from ermcli.data.wording import named
from ermcli.errors import DataError

Use = ColumnOptions | Encoding | None


def expected_by(use: Use) -> Expected:
    if not isinstance(use, Encoding):
        return Expected()
    return Expected([] if use.unnamed_width else [*use.features, use.target], use.unnamed_width, use.target)


def plan_layout(
    sources: Sequence[Source], use: Use, keep: Names = (), scoring: bool = False, weighted: bool = False
) -> Layout:
    """`scoring` reads no target, and no row weights unless `weighted`."""
    first = sources[0]
    header = Header(first.columns, first.name)
    header.index = frozenset(_positions(header, [*first.index, *{first.names[0]}.intersection(INDEX_NAMES)]))
    orders = [None, *(_order(source, first) for source in sources[1:])]
    text = _positions(header, list(first.wordy))
    if isinstance(use, Encoding):
        return _for_new_data(header, orders, use, keep, scoring, weighted or not scoring, first.open_ended)
    if use is None or first.open_ended:
        return Layout(header, orders, frozenset(text), frozenset())
    roles = assign_roles(header, use)
    text |= roles.categorical | roles.spelled
    if roles.fold_by is not None and roles.fold_by not in roles.features:
        text.add(roles.fold_by)  # long identifiers would merge as float64
    target = header.names[roles.target]
    if target in first.keys or first.may_be_classes(target):
        text.add(roles.target)
    aside = np.delete(np.arange(len(header.names)), roles.features).tolist()
    return Layout(
        header,
        orders,
        frozenset(text),
        frozenset(aside),
        literal=roles.categorical & {roles.target},
        added_entries=roles.design.added_entries if roles.design else 0,
    )


def _for_new_data(
    header: Header,
    orders: list[list[int] | None],
    encoding: Encoding,
    keep: Names,
    scoring: bool,
    weighted: bool,
    open_ended: bool,
) -> Layout:
    if open_ended:
        known = dict.fromkeys([*header.names, *encoding.features])
        header = Header(list(known), header.file)
    target = [] if scoring else [encoding.target]
    has_text_labels = encoding.classes is not None and encoding.label_type != "number"
    text = _positions(header, _spelled(encoding) + target * has_text_labels)
    weights = (encoding.sample_weight, encoding.counts, encoding.trials) if weighted else ()
    aside = _positions(header, [*target, *filter(None, (*weights, encoding.offset, encoding.exposure))])
    features = _positions(header, encoding.features)
    unused = frozenset(range(len(header.names))) - features - aside
    verbatim = header.many(keep, "--keep")
    has_marks = any(label != NONE and Notation().kind(label) == Kind.MARK for label in encoding.classes or ())
    literal = frozenset(_positions(header, target * has_marks))
    gap_levels = {
        position: level
        for term in encoding.terms
        for category in categories_in(term)
        if category.variable not in encoding.derived_by_name
        if (level := level_of_gaps(category.known_levels))
        and (position := header.find(category.variable)) is not None
    }
    apart = frozenset(aside - features)
    return Layout(
        header,
        orders,
        frozenset(text),
        apart,
        unused,
        verbatim,
        scoring,
        literal,
        typing=False,
        gap_levels=gap_levels,
        added_entries=max(encoding.entries_per_row - len(encoding.features), 0),
    )


def with_groups(layout: Layout, by: str | int | None, cluster: str | None) -> Layout:
    """A column that the model does not read is kept with its spelling, since it may hold codes."""
    header = layout.header
    wanted = {None if by is None else header.one(by, "--by"), header.find(cluster) if cluster else None}
    kept = {position for position in wanted if position is not None and position in layout.unused}
    return replace(layout, text=layout.text | kept, unused=layout.unused - kept) if kept else layout


def _spelled(encoding: Encoding) -> list[str]:
    """The columns whose cells are read as text."""
    texts = (
        name
        for name in encoding.reads.levels + encoding.reads.documents
        if name not in encoding.derived_by_name
    )
    return [*texts, *(column for each in encoding.derived for column in each.text_columns)]


def _positions(header: Header, names: list[str]) -> set[int]:
    return set(header.find_all(names).tolist()) - {ABSENT}


def _order(source: Source, first: Source) -> list[int] | None:
    if source.columns == first.columns and source.open_ended == first.open_ended:
        return None
    own = Header(source.columns, source.name)
    found = own.find_all(first.columns).tolist()
    order = [position for position in found if position != ABSENT]
    lacking = [name for name, position in zip(first.columns, found, strict=True) if position == ABSENT]
    extra = own.at(sorted(set(range(len(source.columns))) - set(order)))
    if lacking or extra or len(order) != len(source.columns) or source.open_ended != first.open_ended:
        faults = [f"{verb} {named(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
        raise DataError(
            f"{source.name} does not match {first.name}: it {' and '.join(faults) or 'differs'}. "
            "All parts of a table need the same columns."
        )
    return order
