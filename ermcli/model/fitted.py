"""All that a fit leaves behind, and how it scores rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from ermcli.arrays import EPSILON, Array
from ermcli.data.terms.encoding import Encoding
from ermcli.model.objective import Objective
from ermcli.model.profile import DeferredProfile, Profile
from ermcli.model.residuals import ResidualQuantiles
from ermcli.model.smearing import NO_SMEARING, Smearing, in_file_units
from ermcli.objective.losses.loss import MulticlassLoss, RegressionLoss
from ermcli.solve.problem import Certificate

# A term that moves the score by less than this share of a typical score is rounding error.
DUST = 1e-12


@dataclass(frozen=True)
class JointTest:
    """Wald's test that a term's levels all equal their baseline."""

    test: Literal["F", "chi2"]
    statistic: float
    df: list[float]  # the number of weights tested, and for F that of its denominator
    p: float

    def is_consistent(self) -> bool:
        return len(self.df) == 1 + (self.test == "F")


@dataclass(frozen=True, eq=False)
class Intervals:
    """Standard errors, 95% intervals and p-values, laid out as `FittedModel.estimates`. NaN marks none."""

    method: str  # sandwich, classical or bootstrap
    se: Array
    low: Array
    high: Array
    nonzero: Array | None = None  # the share of resamples in which the weight is not zero
    resamples: int | None = None
    kind: str | None = None  # classical, hc1, hc2, hc3 or cluster; None for the bootstrap
    df: Array | None = None  # of Student's t; None for the normal distribution and the bootstrap
    p: Array | None = None  # two-sided, against a weight of 0
    # The intervals of `FittedModel.contrasts`, if those differ from the estimates.
    contrast_low: Array | None = None
    contrast_high: Array | None = None
    contrast_p: Array | None = None
    cluster: str | None = None  # the column
    clusters: int | None = None  # how many it has
    joint: dict[str, JointTest] = field(default_factory=dict)  # by term

    ARRAYS: ClassVar = (
        "se",
        "low",
        "high",
        "nonzero",
        "df",
        "p",
        "contrast_low",
        "contrast_high",
        "contrast_p",
    )

    @property
    def columns(self) -> dict[str, Array]:
        return {name: values for name in self.ARRAYS if (values := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Goodness:
    """Of an unpenalised likelihood fit, on its training rows. None where a figure does not exist."""

    log_likelihood: float | None
    aic: float | None
    parameters: int  # that the rows determine, with the intercept and without a dispersion
    r2: float | None  # under the squared loss
    deviance_explained: float | None  # under the others

    def is_consistent(self) -> bool:
        return (self.log_likelihood is None) == (self.aic is None)


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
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
    smearing: Smearing = NO_SMEARING  # for a transformed target under squared loss
    deferred_profile: DeferredProfile | None = None
    residuals: ResidualQuantiles | None = None  # of held-out rows, if the target is a number
    likelihood: Goodness | None = None
    rank: int | None = None  # of the unpenalised columns and the intercept; it is not saved
    extras: dict[str, Any] = field(default_factory=dict)  # further keys of the file, such as "cv"

    @property
    def profile(self) -> Profile | None:
        """Of the training rows. A fold's model and an old file have none."""
        return self.deferred_profile.get() if self.deferred_profile else None

    @property
    def target(self) -> str:
        return self.encoding.target

    @property
    def classes(self) -> list[str] | None:
        return self.encoding.classes

    @property
    def row_counts(self) -> dict[str, int]:
        """`rows`, and how many the training rows stand for if they are counted."""
        counted = self.encoding.rows_counted
        return self.rows if counted is None else self.rows | {"counted": counted}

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

    def names_where(self, mask: Array) -> list[str]:
        """The weights that a mask, laid out as `estimates`, marks in any class."""
        return [self.names[at] for at in np.flatnonzero(mask[1:].reshape(len(self.names), -1).any(axis=1))]

    @property
    def effects(self) -> Array:
        """Weight × standard deviation, in the order of `names`: comparable whatever the columns' units."""
        return (self.without_dust(self.estimates)[1:].T * self.deviations[self.encoding.order]).T

    def without_dust(self, values: Array) -> Array:
        """Values whose first axis is that of `estimates`, with 0 where only rounding keeps one from it."""
        encoding = self.encoding
        sizes = np.append(1.0, (np.abs(encoding.centres) + self.deviations)[encoding.order])
        typical_score = encoding.target_spread if isinstance(self.objective.loss, RegressionLoss) else 1.0
        least = max(DUST * typical_score, 4 * EPSILON * float(np.abs(self.bias).max()))
        # A column of zeros moves no score, so its weight is there by a constraint.
        is_dust = (np.abs(values).T * sizes < least) & (sizes > 0)
        return np.where(is_dust.T, 0.0, values)

    @property
    def has_contrasts(self) -> bool:
        """Whether `contrasts` changes anything."""
        has_weighted_baseline = any(each.baseline_row is not None for each in self.encoding.level_sets)
        return has_weighted_baseline or isinstance(self.objective.loss, MulticlassLoss)

    def contrasts(self, values: Array) -> Array:
        """Values that are laid out as `estimates`, along any further axes too, measured against baselines.

        A level is less its column's baseline, and the intercept is the score with every column at its
        baseline. Multinomial scores are less the first class's, which makes them log odds against it.
        """
        values = values - values[:, :1] if isinstance(self.objective.loss, MulticlassLoss) else values.copy()
        for levels in self.encoding.level_sets:
            if levels.baseline_row is not None:
                baseline = values[levels.baseline_row].copy()
                values[levels.rows] -= baseline
                values[levels.margin_row] += baseline
        return values

    @property
    def intercept(self) -> Any:
        return self._by_class(self.bias.tolist()) if self.scores_each_class else float(self.bias)

    def prediction(self, scores: Array) -> Array:
        """Of a numeric target, in the file's units."""
        fitted = self.objective.loss.predict(scores)
        return in_file_units(fitted, self.encoding.target_transform, self.smearing)

    def decide(self, scores: Array) -> Array:
        """The position of each row's predicted class."""
        return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)

    def probability(self, scores: Array) -> Array | None:
        """Of the positive class, or of each class. None if the loss implies none.

        Class weights multiply each class's odds by its weight, so dividing restores the data's shares.
        """
        loss, class_weights = self.objective.loss, self.objective.class_weights
        if (probability := loss.probability(scores)) is None:
            return None
        if scores.ndim == 1:
            if not class_weights:
                return probability
            negative, positive = class_weights
            return probability * negative / (probability * negative + (1 - probability) * positive)
        if isinstance(loss, MulticlassLoss) and not class_weights:
            return probability
        # Classes fitted against the rest do not sum to 1 of themselves.
        probability = np.maximum(probability / (class_weights or 1.0), np.finfo(float).tiny)
        return probability / probability.sum(axis=1, keepdims=True)

    def _by_class(self, values: list) -> dict[str, Any]:
        return dict(zip(self.classes or [], values, strict=True))
