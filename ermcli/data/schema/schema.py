"""The columns in use and their statistics, from which the encoding is learnt."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ermcli.data.limits import MAX_WEIGHTS
from ermcli.data.options import ColumnOptions
from ermcli.data.read.counts import counts_notes
from ermcli.data.read.derived import Derived
from ermcli.data.read.extract import Selection
from ermcli.data.read.table import Table
from ermcli.data.schema.formula_terms import FormulaTerms
from ermcli.data.schema.roles import Roles
from ermcli.data.schema.statistics import ColumnStatistics, table_statistics
from ermcli.data.schema.target import Target, TargetKind
from ermcli.data.schema.training import TrainingRows
from ermcli.data.terms.category import categories_in
from ermcli.data.terms.curve_recipe import settled
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.term import Term
from ermcli.data.wording import counted, named, quoted
from ermcli.errors import DataError, UsageError


@dataclass(frozen=True)
class Schema:
    """All that the rows say about the encoding."""

    table: Table
    options: ColumnOptions
    roles: Roles
    selection: Selection
    statistics: ColumnStatistics
    outcome: Target
    left_out: dict[str, list[int]]  # columns by reason: index, empty, date, or identifier for varied text
    column_notes: list[str]
    whole: "Schema | None" = None  # set if this covers only a subset of the rows
    extra_terms: tuple[str, ...] = ()  # that --auto added, for columns which a plain fit leaves out
    # The results of pilot fits, by a digest of their rows. Folds share it, so a comparison fits each once.
    pilots: dict[bytes, float] = field(default_factory=dict, repr=False, compare=False)

    @property
    def target(self) -> str:
        return self.outcome.name

    @property
    def target_kind(self) -> TargetKind:
        return self.outcome.kind

    @property
    def cluster(self) -> str | None:
        """The column of --cluster, as the table spells it."""
        position = self.roles.fold_by
        return None if position is None or self.options.cluster is None else self.table.names[position]

    @property
    def counts_notes(self) -> list[str]:
        """For a result that would differ if whole sample weights were counts."""
        return counts_notes(
            self.selection, self.statistics.fractional, self.statistics.rows, self.statistics.mass
        )

    @property
    def columns(self) -> list[str]:
        """The file's columns that the terms read, in its order."""
        selection = self.selection
        sources = [at for each in selection.derived for at in each.positions.values()]
        texts = np.array(selection.categorical + selection.documents + sources, dtype=np.intp)
        is_read = np.zeros(len(selection.names), dtype=bool)
        is_read[np.concatenate([selection.numeric, selection.sparse, texts])] = True
        return self.table.header.at(np.flatnonzero(is_read[: selection.first_derived]))

    def on(self, subset: Table) -> "Schema":
        """Fills and levels learnt from a subset of the table, with the whole's columns and classes."""
        statistics = table_statistics(subset, self.selection, frozenset(self.selection.categorical))
        return replace(self, table=subset, statistics=statistics, whole=self.whole or self)

    def encoding(
        self,
        *,
        classes: bool,
        drop_baselines: bool,
        intercept: bool = True,
        has_own_strengths: bool = False,
        monotone: Collection[str] = (),
    ) -> Encoding:
        """`classes` says whether the loss takes the target as classes or as numbers.

        The last three matter only to a formula. `monotone` names columns.
        """
        statistics, selection, options = self.statistics, self.selection, self.options
        labels = self.outcome.labels() if classes else None
        if not classes:
            self.outcome.check_numbers()
        design, order = self.roles.design, None
        if design:
            terms, order = self._formula_terms.learn(drop_baselines, intercept)
            derived_from = (
                name for name, each in design.derived.items() if set(each.columns) & set(monotone)
            )
            terms = settled(terms, has_own_strengths, {*monotone, *derived_from})
        else:
            terms = self._plain_terms(drop_baselines)
        _check_width(terms)
        if not self.whole and not any(term.width for term in terms):
            constant = named([term.label for term in terms])
            raise DataError(
                f"Every row has the same {constant}, so there is no weight to fit. Add a column that varies."
            )
        features, derived = self._columns_read(terms)
        special = selection.weight, selection.counts, selection.trials, selection.offset, selection.exposure
        weight, counts, trials, offset, exposure = (
            None if position is None else self.table.names[position] for position in special
        )
        encoding = Encoding(
            target=self.target,
            target_reason=self.roles.target_reason,
            classes=labels,
            class_masses=None if labels is None else self.outcome.masses(labels, statistics.classes),
            label_type=self.outcome.label_type,
            features=features,
            formula=design.formula.text if design else None,
            formula_order=order,
            derived=derived,
            target_transform=cast(Any, selection.target_transform),
            terms=terms,
            target_spread=0.0 if classes else statistics.target_spread,
            missing=options.missing,
            exact_levels=options.exact_levels,
            sample_weight=weight,
            counts=counts,
            trials=trials,
            offset=offset,
            exposure=exposure,
            unnamed_width=len(self.table.names) if self.table.positional else None,
            rows_used=statistics.rows,
            rows_dropped=statistics.dropped.total(),
            rows_counted=None if counts is None else statistics.counted,
            mass=statistics.mass,
            notes=self._notes(terms),
        )
        if len(terms) > 1 or design:
            _check_names(encoding.names, order or [])
        return encoding

    @cached_property
    def training(self) -> TrainingRows:
        """What recipes learn from."""
        return TrainingRows(self.table, self.options, self.selection, self.statistics, self.whole is not None)

    @cached_property
    def _formula_terms(self) -> FormulaTerms:
        assert self.roles.design
        return FormulaTerms(self.roles.design, self.training)

    def _columns_read(self, terms: list[Term]) -> tuple[list[str], list[Derived]]:
        """The file's columns in its order, and the variables that are derived from them."""
        selection = self.selection
        if not self.roles.design:
            return self.columns, []
        names = {name for term in terms for name in term.reads.names}
        derived = [each for each, _ in selection.derived if each.name in names]
        names = names.difference(each.name for each in derived).union(*(each.columns for each in derived))
        return [name for name in self.table.names if name in names], derived

    def _plain_terms(self, drop_baselines: bool) -> list[Term]:
        training = self.training
        terms: list[Term] = [training.numbers(training.binding.numbers)] if training.binding.numbers else []
        terms += [training.category(name, drop_baselines) for name in training.binding.texts]
        return [*terms, training.sparse_numbers()] if len(self.selection.sparse) else terms

    def _notes(self, terms: list[Term]) -> list[str]:
        classes = self.outcome.classes if self.outcome.is_text else None
        notes = [*self.table.notes, *self.column_notes, *self.training.notes(classes[1] if classes else [])]
        categories = [each for term in terms for each in categories_in(term)]
        derived = {each.name for each, _ in self.selection.derived}
        constant = {
            c.variable: None for c in categories if c.variable in derived and len(c.known_levels) == 1
        }
        if constant:
            notes.append(
                f"Every row has the same {named(list(constant))}, so the fit learns nothing from it."
            )
        varied = (c for c in categories if c.variable not in constant)
        if baselines := list(dict.fromkeys(c.baseline_name for c in varied if c.baseline_slot is None)):
            notes.append(f"Levels are measured against the baseline {named(baselines)}.")
        return notes


def _check_width(terms: list[Term]) -> None:
    """Before any name or column is built."""
    if not terms:
        raise UsageError("Every term of --formula needs a column that was left out. Name its columns in it.")
    if (width := sum(term.width for term in terms)) > MAX_WEIGHTS:
        widest = max(terms, key=lambda term: term.width)
        raise DataError(
            f"The model would have {counted(width, 'weight')}; the limit is {MAX_WEIGHTS:,}. "
            f"The term {quoted(widest.label)} has {widest.width:,} of them."
        )


def _check_names(weights: list[str], labels: list[str]) -> None:
    for kind, names in (("weights", weights), ("terms", labels)):
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise DataError(
                f"Two {kind} would both be called {quoted(repeated)}. "
                "Rename the column or the level, or leave out a term."
            )
