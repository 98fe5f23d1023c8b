"""A model's terms, ranked by importance on its training rows or on others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ermcli.data.batches import Batches
from ermcli.data.options import ReadOptions
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.products import Interaction
from ermcli.data.terms.term import Term
from ermcli.data.wording import counted
from ermcli.errors import DataError
from ermcli.explain.effects import Effect, Effects
from ermcli.model.fitted import FittedModel
from ermcli.model.importance import PlainRun, importances, placed, term_labels
from ermcli.model.profile import DeferredProfile
from ermcli.model.profiling import Profiler, merged
from ermcli.progress import report

APPROXIMATE = (
    "This model file has no summary of its training rows, so {} only approximate. "
    "Give the training table as well, or fit again."
)
ONE_ROW = (
    "Importance is a spread over rows, so on one row it is 0 for every term. "
    "Give more rows, or none to use the training rows."
)


@dataclass(frozen=True)
class Explanation:
    model: FittedModel  # its profile is of the rows that were measured
    terms: Sequence[dict[str, Any]]  # each term's label, columns and importance; the most important first
    source: str  # which rows were measured
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"terms": self.terms, "source": self.source, "notes": self.notes}

    def effects(self, count: int) -> Iterator[Effect]:
        """Of the most important terms."""
        positions = {label: at for at, label in enumerate(term_labels(self.model))}
        chosen = np.array([positions[each["term"]] for each in self.terms[:count]], dtype=np.intp)
        return map(Effects(self.model).of, placed(self.model, chosen))


def explain_training(model: FittedModel) -> Explanation:
    """From the model file alone."""
    used = model.rows["used"]
    source = counted(used, "training row")
    if model.profile is None:
        is_exact = all(isinstance(term, PlainRun) for term in model.encoding.terms)
        is_exact &= not model.objective.class_weights
        note = APPROXIMATE.format("the ranges of plots are" if is_exact else "importances and plots are")
        return _ranked(model, source if is_exact else f"{source}, approximately", [note])
    if model.profile.terms and model.profile.rows < used:
        source = f"a sample of {model.profile.rows:,} of the {source}"
    return _ranked(model, source, [])


def explain_rows(model: FittedModel, data: Any, read: ReadOptions, strict: bool) -> Explanation:
    """In one pass, with row weights and counts if the table has them."""
    profiler, measures = Profiler.of(model), None
    with Batches(data, model.encoding, read, strict=strict, weighted=True) as batches:
        for found in batches.scan(profiler.measure):
            measures = merged(measures, found)
            report(f"Measured {counted(measures.rows if measures else 0, 'row')}")
    notes = batches.scan_notes
    if measures is None:
        raise DataError(" ".join([f"No row of {batches.name} can be used.", *notes]))
    if measures.rows == 1:
        notes = [*notes, ONE_ROW]
    profile = profiler.profile(model, measures)
    if not np.isfinite(profile.importances).all():
        term = profile.terms[int(np.isfinite(profile.importances).argmin())]
        raise DataError(
            f"The numbers of {term!r} in {batches.name} are too large to score. Check their units."
        )
    return _ranked(
        replace(model, deferred_profile=DeferredProfile(profile)),
        f"{counted(measures.rows, 'row')} of {batches.name}",
        notes,
    )


def _columns(term: Term, encoding: Encoding) -> list[str]:
    """In the order of its label."""
    factors = term.factors if isinstance(term, Interaction) else [term]
    return list(dict.fromkeys(column for factor in factors for column in encoding.columns_of(factor)))


def _ranked(model: FittedModel, source: str, notes: list[str]) -> Explanation:
    encoding = model.encoding
    sizes = dict(zip(term_labels(model), importances(model).tolist(), strict=True))
    columns = {
        term.label: _columns(term, encoding) for term in encoding.terms if not isinstance(term, PlainRun)
    }
    terms = [
        {
            "term": label,
            "columns": columns.get(label) or encoding.sources_of(label),
            "importance": sizes[label],
        }
        for label in sorted(encoding.term_labels, key=sizes.__getitem__, reverse=True)
    ]
    return Explanation(model, terms, source, notes)
