"""An encoding bound to the columns of one table, which turns its chunks into blocks."""

from dataclasses import replace

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.data.counted import with_counts
from ermcli.data.limits import SINGLE_PART_CELLS
from ermcli.data.matrix import Matrix
from ermcli.data.read.chunk import Chunk, Text
from ermcli.data.read.counts import fractional_weights, read_counts
from ermcli.data.read.extract import BoundDerived, Selection
from ermcli.data.read.findings import Findings
from ermcli.data.read.header import ABSENT, Header
from ermcli.data.read.levels import UNSEEN, Lookup
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.pieces import Storage, join
from ermcli.data.terms.variables import Binding, Variables
from ermcli.data.wording import counted, named, quoted
from ermcli.errors import DataError

# Dense levels are quicker than sparse ones, but joining them to the numbers copies those.
FEW_DENSE_LEVELS = 16
MOST_COPIED_CELLS = 10 * SINGLE_PART_CELLS
FEW_LEVEL_CELLS = 500_000
TALL_ROWS = 20_000  # from here, histograms of joint levels cost less than a sparse product


class Encoder:
    """`rows` is None for a stream with no target. `strict` makes a gap, new level or far number an error."""

    def __init__(
        self,
        header: Header,
        encoding: Encoding,
        strict: bool,
        rows: int | None,
        finds_far: bool = True,
        date_format: str | None = None,
    ) -> None:
        self.terms, self.classes, reads = encoding.terms, encoding.classes, encoding.reads
        self.selection = replace(_select(header, encoding, strict, rows is not None), date_format=date_format)
        self.binding = Binding(
            self.selection, reads.numbers, reads.levels + reads.documents, strict, finds_far
        )
        exact = encoding.exact_levels and encoding.label_type == "text"
        self.class_lookup = Lookup(encoding.classes or [], exact)
        self.is_tall = (rows or 0) >= TALL_ROWS
        levels, rows = encoding.width_of(Storage.INDEXED), rows or SINGLE_PART_CELLS
        is_cheap = levels <= FEW_DENSE_LEVELS and rows * encoding.width_of(Storage.DENSE) < MOST_COPIED_CELLS
        self.dense_levels = is_cheap or rows * levels < FEW_LEVEL_CELLS

    def features(self, chunk: Chunk) -> tuple[Matrix, Variables]:
        variables = Variables(chunk, self.binding)
        pieces = [term.transform(variables) for term in self.terms]
        features, rows = join(pieces, variables.count, self.dense_levels, self.is_tall), variables.rows
        if features.dense.shape == rows.numbers.shape and np.may_share_memory(features.dense, rows.numbers):
            features = features.with_summary(rows.summary)  # the cells are still those that were read
        return features, variables

    def block(self, chunk: Chunk) -> tuple[Block, Findings]:
        features, variables = self.features(chunk)
        rows, findings = variables.rows, variables.findings
        target, weight, offset = (
            None if values is None else np.ascontiguousarray(values)
            for values in (self._target(variables), rows.weight, rows.offset)
        )
        assert target is not None
        block = Block(features, target, variables.ids, weight, offset)
        if (counts := read_counts(chunk, rows, self.selection)) is not None:
            block, findings.counted = with_counts(block, counts), int(counts.sum())
        findings.mass, findings.fractional = block.mass, fractional_weights(rows)
        return block, findings

    def _target(self, variables: Variables) -> Array:
        target = variables.rows.target
        if self.classes is None:
            return target
        text = target if isinstance(target, Text) else Text.of_numbers(target)
        positions = self.class_lookup.positions(text)
        if (positions == UNSEEN).any() and len(unseen := np.flatnonzero(positions[text.codes] == UNSEEN)):
            place = variables.place(unseen[0], self.selection.names[self.selection.target or 0])
            label = quoted(text.values[text.codes[unseen[0]]])
            raise DataError(f"{place}: {label} is not one of the model's classes, {named(self.classes)}.")
        return (2.0 * positions - 1.0 if len(self.classes) == 2 else positions.astype(float))[text.codes]


def _select(header: Header, encoding: Encoding, strict: bool, with_target: bool) -> Selection:
    _check_columns(header, encoding, with_target)
    derived_at = {each.name: at for at, each in enumerate(encoding.derived, len(header.names))}

    def find(names: list[str]) -> Array:
        if not derived_at:
            return header.find_all(names)
        return np.array(
            [derived_at[name] if name in derived_at else header.find(name) for name in names], np.intp
        )

    def optional(name: str | None, is_wanted: bool = True) -> int | None:
        return header.find(name) if name is not None and is_wanted else None

    reads = encoding.reads
    return Selection(
        header.names + list(derived_at),
        numeric=find(reads.numbers),
        categorical=find(reads.levels).tolist(),
        sparse=find(reads.sparse),
        missing="error" if strict else encoding.missing,
        target=optional(encoding.target, with_target),
        target_is_text=encoding.classes is not None and encoding.label_type != "number",
        weight=optional(encoding.sample_weight, with_target),
        offset=optional(encoding.offset),
        exposure=optional(encoding.exposure),
        counts=optional(encoding.counts, with_target),
        trials=optional(encoding.trials, with_target),
        documents=find(reads.documents).tolist(),
        derived=[
            BoundDerived(each, dict(zip(each.columns, find(each.columns).tolist(), strict=True)))
            for each in encoding.derived
        ],
        target_transform=encoding.target_transform,
    )


def _check_columns(header: Header, encoding: Encoding, with_target: bool) -> None:
    used = header.find_all(encoding.features)
    others = (
        encoding.offset,
        encoding.exposure,
        *((encoding.target, encoding.trials) if with_target else ()),
    )
    absent = [name for name in others if name is not None and header.find(name) is None]
    absent[:0] = [encoding.features[at] for at in np.flatnonzero(used == ABSENT)]
    if absent:
        raise DataError(
            f"{header.file} lacks {counted(len(absent), 'column')} that the model needs: {named(absent)}. "
            f"It has {named(header.names)}."
        )
    if (uses := np.bincount(used, minlength=1)).max() > 1:
        name = header.names[uses.argmax()]
        raise DataError(
            f"Column {quoted(name)} of {header.file} matches two of the model's. Use their exact names."
        )
