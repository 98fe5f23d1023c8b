"""All that a fit leaves behind, and how it scores rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.encoding import Encoding
from ermcli.model.objective import Objective
from ermcli.solve.problem import Certificate


@dataclass(frozen=True, eq=False)
class Intervals:
    """Standard errors and 95% intervals, laid out as `Record.estimates`. NaN where there is none."""

    method: str  # sandwich or bootstrap
    se: Array
    low: Array
    high: Array
    nonzero: Array | None = None  # the share of resamples in which the weight is not zero
    resamples: int | None = None

    @property
    def columns(self) -> dict[str, Array]:
        found = {"se": self.se, "low": self.low, "high": self.high}
        return found if self.nonzero is None else found | {"nonzero": self.nonzero}


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    objective: Objective
    encoding: Encoding
    coefficients: Array  # in the order of `encoding.names`; a column per class with three or more
    bias: Array  # a scalar array, or one per class
    deviations: Array  # each column's standard deviation in training, in the order of the coefficients
    risks: dict[str, float]
    certificate: Certificate
    rows: dict[str, int]
    notes: list[str]
    binding: list[str] = field(default_factory=list)  # the constraints that hold with equality
    na: list[str] = field(default_factory=list)  # cells that marked gaps in training, and so do in new data
    intervals: Intervals | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # further keys of the file, such as "cv"

    @property
    def target(self) -> str:
        return self.encoding.target

    @property
    def classes(self) -> list[str] | None:
        return self.encoding.classes

    @property
    def scores_each_class(self) -> bool:
        return self.coefficients.ndim == 2

    @property
    def names(self) -> list[str]:
        """The weights' names, in the file's order."""
        return self.encoding.ordered_names

    @cached_property
    def weights(self) -> dict[str, Any]:
        """By name; with three or more classes, by class first."""
        return self.by_name(self.estimates)["weights"]

    @property
    def estimates(self) -> Array:
        """The intercept, then the weights in the order of `names`; a column per class with three or more."""
        return np.concatenate([self.bias[None], self.coefficients[self.encoding.order]])

    def by_name(self, values: Array) -> dict[str, Any]:
        """Values that are laid out as `estimates`, as an `intercept` and its `weights`."""
        first, rest = values[0].tolist(), values[1:].T.tolist()
        if not self.scores_each_class:
            return {"intercept": first, "weights": dict(zip(self.names, rest, strict=True))}
        weights = [dict(zip(self.names, column, strict=True)) for column in rest]
        return {"intercept": self._by_class(first), "weights": self._by_class(weights)}

    @property
    def effects(self) -> Array:
        """Weight × standard deviation, in the order of `names`: comparable whatever the columns' units."""
        return (self.coefficients.T * self.deviations).T[self.encoding.order]

    @property
    def intercept(self) -> Any:
        return self._by_class(self.bias.tolist()) if self.scores_each_class else float(self.bias)

    def decide(self, scores: Array) -> Array:
        """The position of each row's predicted class."""
        return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)

    def probability(self, scores: Array) -> Array | None:
        """Of the positive class, or of each class. None if the loss implies none."""
        probability = self.objective.loss.probability(scores)
        if probability is None or scores.ndim == 1 or self.objective.loss.kind == "multiclass":
            return probability
        # Classes fitted against the rest do not sum to 1 of themselves.
        probability = np.maximum(probability, np.finfo(float).tiny)
        return probability / probability.sum(axis=1, keepdims=True)

    def _by_class(self, values: list) -> dict[str, Any]:
        return dict(zip(self.classes or [], values, strict=True))
