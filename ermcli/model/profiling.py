"""Measuring a model's terms on rows, in one pass and in bounded memory.

Means and sums of squares are merged as in Chan, Golub and LeVeque (1979), "Updating formulae and a pairwise
algorithm for computing sample variances".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.data.encoder import Encoder
from ermcli.data.read.chunk import Chunk, Text
from ermcli.data.read.table import Table
from ermcli.data.summary import ColumnSummary
from ermcli.data.terms.category import Category, categories_in
from ermcli.data.terms.numbers import Numbers, SparseNumbers
from ermcli.data.terms.pieces import join
from ermcli.data.terms.term import Term
from ermcli.data.terms.variables import Binding, Variables
from ermcli.model.fitted import FittedModel
from ermcli.model.histograms import Sketch, level_spread
from ermcli.model.importance import PlainRun, importances, located, over_scores, score_weights, term_labels
from ermcli.model.profile import DeferredProfile, Profile, TermMean
from ermcli.runtime.numerics import own_numerics

DETAILED_TERMS = 48  # whose spreads are kept
SAMPLE_ROWS = 20_000
HISTOGRAM_ROWS = 4_000  # are enough where no importance is taken from the sample
DEFERRED_CELLS = 200_000
SCORES_AT_ONCE = 2_000_000
GOLDEN_RATIO = (1 + 5**0.5) / 2


class TermMoments(NamedTuple):
    """Of a plain run's columns, or of what another term adds to each score."""

    mass: float
    mean: Array
    squares: Array  # about the mean

    def merged(self, other: "TermMoments") -> "TermMoments":
        mass, step = self.mass + other.mass, other.mean - self.mean
        squares = self.squares + other.squares + step**2 * (self.mass * other.mass / mass)
        return TermMoments(mass, self.mean + step * (other.mass / mass), squares)


class Measures(NamedTuple):
    rows: int
    moments: list[TermMoments]
    sketch: Sketch
    level_masses: list[Array]


def merged(left: Measures | None, right: Measures | None) -> Measures | None:
    if left is None or right is None:
        return left or right
    return Measures(
        left.rows + right.rows,
        list(map(TermMoments.merged, left.moments, right.moments)),
        left.sketch.merged(right.sketch),
        list(map(np.add, left.level_masses, right.level_masses)),
    )


@dataclass(frozen=True)
class Profiler:
    terms: list[tuple[Term, Array]]  # each with its weights × scores
    numbers: dict[str, int]  # with their positions among the numbers that the model reads
    sparse: dict[str, int]  # likewise
    categories: list[Category]  # with a position for every known level
    wanted: Array | None = None  # a mask of the weights whose plain columns are measured; None for all

    @staticmethod
    def of(model: FittedModel, only_leading: bool = False) -> "Profiler":
        """The model's own importances choose the variables whose spreads are wanted."""
        weights, encoding = score_weights(model), model.encoding
        leading, read = _leading(importances(model)), encoding.reads.numbers
        wanted, numbers, sparse = np.zeros(len(weights), dtype=bool), {}, {}
        categories: dict[str, Category] = {}
        for term, span, at in located(model, leading):
            if isinstance(term, PlainRun):
                wanted[span.start + at] = True
            if isinstance(term, SparseNumbers):
                sparse[term.variables[at]] = at
            elif isinstance(term, Numbers):
                name = term.variables[at]
                numbers[name] = at if read[at : at + 1] == [name] else read.index(name)
            else:
                numbers |= {name: read.index(name) for name in term.reads.numbers}
                categories |= {each.variable: each for each in categories_in(term)}
        return Profiler(
            [(term, weights[span]) for term, span in encoding.spans()],
            numbers,
            sparse,
            [replace(each, levels=each.known_levels) for each in categories.values()],
            wanted if only_leading else None,
        )

    def measure(self, variables: Variables) -> Measures | None:
        """None if there are no rows."""
        if not (count := variables.count):
            return None
        weight = np.ones(count) if variables.weight is None else variables.weight
        columns, moments = [variables.rows.numbers[:, list(self.numbers.values())].T], []
        end = 0
        for term, weights in self.terms:
            piece: Any = term.transform(variables)
            end += len(weights)
            if isinstance(term, PlainRun):
                wanted = slice(None) if self.wanted is None else self.wanted[end - len(weights) : end]
                if isinstance(term, SparseNumbers):
                    mass, *found = _sparse_moments(piece[:, wanted], weight)
                    columns.append(piece[:, list(self.sparse.values())].toarray(order="F").T)
                else:
                    mass, *found = _moments(np.asarray(piece)[:, wanted], weight)
                whole = np.zeros((2, len(weights)))
                whole[:, wanted] = found
                moments.append(TermMoments(mass, *whole))
            else:
                moments.append(_score_moments(join([piece], count, False).times, weights, weight))
        masses = [
            np.bincount(each.codes(variables) + 1, weight, each.width + 1)[1:] for each in self.categories
        ]
        return Measures(count, moments, Sketch.of(np.vstack(columns), weight), masses)

    def profile(self, model: FittedModel, measures: Measures) -> Profile:
        sizes, means, mass = [], [], measures.moments[0].mass
        for (term, weights), moments in zip(self.terms, measures.moments, strict=True):
            deviations = np.sqrt(moments.squares / mass)
            is_run = isinstance(term, PlainRun)
            sizes.append(over_scores(weights) * deviations if is_run else over_scores(deviations[None]))
            means.append(weights * moments.mean[:, None] if is_run else moments.mean[None])
        labels, found, mean = term_labels(model), np.concatenate(sizes), np.concatenate(means)
        leading = _leading(found).tolist()
        # A row's reasons need every term's mean, and the encoding has only the plain columns'.
        ends = accumulate(map(len, sizes))
        others = [
            end - 1 for (term, _), end in zip(self.terms, ends, strict=True) if not isinstance(term, PlainRun)
        ]
        with_means = dict.fromkeys([*leading, *others])
        kept = range(len(labels)) if self.wanted is None else others
        return Profile(
            measures.rows,
            [labels[at] for at in kept],
            found[kept].tolist(),
            [TermMean(labels[at], mean[at].tolist()) for at in with_means],
            measures.sketch.spreads([*self.numbers, *self.sparse]),
            [
                level_spread(each, own / mass)
                for each, own in zip(self.categories, measures.level_masses, strict=True)
            ],
        )


def with_profile(model: FittedModel, table: Table) -> FittedModel:
    """From the training table, or from a sample of a large one."""
    encoding, is_reweighted = model.encoding, bool(model.objective.class_weights)
    # The model's deviations are those of all the rows, so a plain column's importance is known already.
    has_others = not all(isinstance(term, PlainRun) for term in encoding.terms)
    profiler = Profiler.of(model, only_leading=not is_reweighted)
    stride = -(-table.rows // (SAMPLE_ROWS if has_others or is_reweighted else HISTOGRAM_ROWS))
    binding = Encoder(table.header, encoding, False, table.rows, False, table.date_format).binding
    measure = partial(_measure_sample, profiler=profiler, binding=binding)
    measures = table.parts.total(partial(measure, stride=stride), merged)
    if (measures := measures or table.parts.total(partial(measure, stride=1), merged)) is None:
        return model
    # Only `explain` and the model file read it. Until then the model holds the sample, if that is small.
    make = partial(own_numerics()(Profiler.profile), profiler, model, measures)
    is_small = measures.rows * len(measures.sketch.pooled_rows) <= DEFERRED_CELLS
    return replace(model, deferred_profile=DeferredProfile(make if is_small else make()))


def _leading(sizes: Array) -> Array:
    """The positions of the largest, from the largest down. Ties go by position."""
    count = min(DETAILED_TERMS, len(sizes))
    least = -np.partition(-sizes, count - 1)[count - 1]
    candidates = np.flatnonzero(~(sizes < least))
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:count]]


def _measure_sample(chunk: Chunk, profiler: Profiler, binding: Binding, stride: int) -> Measures | None:
    """On one row from each run of `stride`. Its place varies, in case the rows repeat in a cycle."""
    if stride > 1:
        runs = np.arange(chunk.first_id // stride, (chunk.first_id + len(chunk)) // stride + 1)
        rows = runs * stride + (runs * GOLDEN_RATIO % 1 * stride).astype(np.intp) - chunk.first_id
        chunk = _rows_of(chunk, rows[(rows >= 0) & (rows < len(chunk))])
    return profiler.measure(Variables(chunk, binding)) if len(chunk) else None


def _rows_of(chunk: Chunk, rows: Array) -> Chunk:
    def taken(column: Array | Text) -> Array | Text:
        # What has been worked out from a text's values is kept. Otherwise only these rows' values are needed.
        return column[rows].compacted() if isinstance(column, Text) and not column.memo else column[rows]

    numbers = chunk.numbers[rows]
    return replace(
        chunk,
        lines=rows,  # no message needs them, since the fit has passed every cell
        numbers=numbers,
        summary=ColumnSummary.of(numbers),
        singles={at: taken(column) for at, column in chunk.singles.items()},
        sparse=None if chunk.sparse is None else chunk.sparse[rows],
        share=None if chunk.share is None else chunk.share[rows],
    )


def _moments(values: Array, weight: Array) -> TermMoments:
    mass = float(weight.sum())
    centred = values - values[0]  # so that a constant has a variance of exactly 0
    shift = weight @ centred / mass
    centred -= shift
    return TermMoments(mass, values[0] + shift, np.einsum("ij,ij,i->j", centred, centred, weight))


def _score_moments(times: Callable[[Array], Array], weights: Array, weight: Array) -> TermMoments:
    step = max(SCORES_AT_ONCE // len(weight), 1)
    runs = [_moments(times(weights[:, at : at + step]), weight) for at in range(0, weights.shape[1], step)]
    masses, means, squares = zip(*runs, strict=True)
    return TermMoments(masses[0], np.concatenate(means), np.concatenate(squares))


def _sparse_moments(matrix: Any, weight: Array) -> TermMoments:
    mass, columns = float(weight.sum()), matrix.indices
    cell_weights, mean = np.repeat(weight, np.diff(matrix.indptr)), matrix.T @ weight / mass
    stored = np.bincount(columns, cell_weights * (matrix.data - mean[columns]) ** 2, len(mean))
    of_zeros = np.maximum(mass - np.bincount(columns, cell_weights, len(mean)), 0.0)
    return TermMoments(mass, mean, stored + of_zeros * mean**2)
