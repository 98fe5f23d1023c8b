"""A term's importance: the standard deviation, over rows, of what it adds to the score.

    importance² = Σₖ Var(fₖ) / K,    where fₖ = Σⱼ xⱼ·wⱼₖ over the term's weights, for each of K scores.

Multinomial scores matter only through their differences, so their mean over the classes is first taken away.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ermcli.arrays import Array
from ermcli.data.terms.category import Category
from ermcli.data.terms.encoding import PlacedTerm
from ermcli.data.terms.numbers import Numbers, SparseNumbers
from ermcli.data.terms.term import Term
from ermcli.model.fitted import FittedModel
from ermcli.objective.losses.loss import MulticlassLoss

PlainRun = Numbers | SparseNumbers  # each of its columns is a term
SAFE_TO_SQUARE = 1e140


def score_weights(model: FittedModel) -> Array:
    """Matrix columns × scores."""
    weights = np.empty((len(model.coefficients), model.bias.size))
    weights[model.encoding.order] = model.without_dust(model.estimates)[1:].reshape(weights.shape)
    return (
        weights - weights.mean(axis=1, keepdims=True)
        if isinstance(model.objective.loss, MulticlassLoss)
        else weights
    )


def over_scores(values: Array) -> Array:
    """The root mean square of each row."""
    if values.shape[-1] == 1:
        return np.abs(values[..., 0])
    norms = np.sqrt(np.einsum("ik,ik->i", values, values))
    # hypot is many times slower, but its squares stay within range.
    is_extreme = ~((norms > 1 / SAFE_TO_SQUARE) & (norms < SAFE_TO_SQUARE))
    norms[is_extreme] = np.hypot.reduce(values[is_extreme], axis=1, initial=0.0)
    return norms / np.sqrt(values.shape[1])


def term_labels(model: FittedModel) -> list[str]:
    """In matrix order, which is that of `importances`."""
    return list(chain.from_iterable(term.labels for term in model.encoding.terms))


def importances(model: FittedModel) -> Array:
    """From the model's profile. A term that it lacks is estimated from its columns' deviations."""
    weights, pieces = score_weights(model), []
    for term, span in model.encoding.spans():
        own, deviations = weights[span], model.deviations[span]
        if isinstance(term, PlainRun):
            pieces.append(over_scores(own) * deviations)
        elif isinstance(term, Category):
            shares, own = estimated_shares(term, deviations), with_baseline(term, own)
            pieces.append(over_scores(np.sqrt(shares @ (own - shares @ own) ** 2)[None]))
        else:  # as if the columns were uncorrelated
            pieces.append(np.hypot.reduce(over_scores(own) * deviations, initial=0.0, keepdims=True))
    found = np.concatenate(pieces)
    if model.profile and model.profile.terms:
        saved = dict(zip(model.profile.terms, model.profile.importances, strict=True))
        return np.array([saved.get(*pair) for pair in zip(term_labels(model), found.tolist(), strict=True)])
    return found


def with_baseline(category: Category, weights: Array) -> Array:
    """A row for each of its `known_levels`."""
    return np.pad(weights, [(0, len(category.known_levels) - category.width), (0, 0)])


def estimated_shares(category: Category, deviations: Array) -> Array:
    """Of its `known_levels`. A share p has the deviation √(p(1 − p)); only the baseline's may be over ½."""
    shares = 0.5 - np.sqrt(np.maximum(0.25 - deviations**2, 0.0))
    shares = np.pad(shares, (0, len(category.known_levels) - category.width))
    shares[category.known_levels.index(category.baseline)] += max(1 - shares.sum(), 0.0)
    return shares / shares.sum()


def located(model: FittedModel, positions: Array) -> Iterator[tuple[Term, slice, int]]:
    """For these positions in `term_labels`: the term, its matrix columns, and the place in a plain run."""
    spans = list(model.encoding.spans())
    starts = np.cumsum([0, *(len(term.labels) for term, _ in spans)])
    runs = starts.searchsorted(positions, side="right") - 1
    for run, at in zip(runs.tolist(), (positions - starts[runs]).tolist(), strict=True):
        yield *spans[run], at


def placed(model: FittedModel, positions: Array) -> Iterator[PlacedTerm]:
    """The terms at these positions in `term_labels`, without splitting up all of a wide run."""
    for term, span, at in located(model, positions):
        if isinstance(term, PlainRun):
            term, span = term.column(at), slice(span.start + at, span.start + at + 1)
        yield PlacedTerm(term, term.label, model.encoding.columns_of(term), span)
