"""scikit-learn estimators that call `ermcli.fit`. They need the `sklearn` extra."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

import ermcli
from ermcli.api.inputs import as_table
from ermcli.api.keywords import ColumnList, NameList
from ermcli.api.model import Model
from ermcli.api.wording import reworded, rewording_errors
from ermcli.arrays import Array
from ermcli.data.batches import Batches
from ermcli.data.read.header import ABSENT, Header
from ermcli.errors import DataError, UsageError
from ermcli.extras import require
from ermcli.model.options import MODELS
from ermcli.model.prediction import batch_scores
from ermcli.model.threshold import has_probability
from ermcli.objective.losses.loss import LogLinkLoss, Loss
from ermcli.objective.registry import LOSSES, find_loss
from ermcli.runtime.numerics import own_numerics

require("sklearn", "sklearn", "ermcli.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d  # noqa: E402
from sklearn.utils.class_weight import compute_sample_weight  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):
    loss: str | None = None
    reg: str | None = None
    model: str | None = None
    lam: float | None = None
    C: float | None = None
    l1_ratio: float | None = None  # erm's `alpha`, which scikit-learn's users would take for the strength
    p: float | None = None
    power: float | None = None
    standardize: bool | None = None
    intercept: bool | None = None
    formula: str | None = None
    auto: bool | None = None
    categorical: ColumnList | None = None
    missing: str | None = None
    offset: str | None = None
    penalty_factor: Mapping[str, float] | None = None
    group: Any = None
    nonneg: NameList | None = None
    nonpos: NameList | None = None
    increasing: NameList | None = None
    decreasing: NameList | None = None
    penalty: NameList | None = None
    constraint: NameList | None = None
    tol: float | None = None
    seed: int | None = None
    keywords: Mapping[str, Any] | None = None  # any others of `ermcli.fit`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fit(
        self, table: Any, y: Array, target: Any, weight: Array | None, usual_loss: str, **chosen: Any
    ) -> Model:
        """`target` is the name that y came with, if any."""
        keywords = self.get_params(deep=False)
        keywords["alpha"] = keywords.pop("l1_ratio")
        others = dict(keywords.pop("keywords") or {})
        if twice := others.keys() & {*keywords, "target", "positive", "sample_weight", "like"}:
            raise ValueError(f"`keywords` cannot hold {min(twice)}=, since the estimator sets what it would.")
        keywords |= others | chosen
        if self.loss is None and self.model is None:
            keywords["loss"] = usual_loss
        check_consistent_length(table, y, weight)
        if weight is not None and sparse.issparse(table):
            table = sparse.hstack([table, weight[:, None]], format="csr")
            keywords["sample_weight"] = f"x{table.shape[1]}"
        elif weight is not None:
            keywords["sample_weight"] = _unused("sample_weight", self._columns)
            table = table.assign(**{keywords["sample_weight"]: weight})
        is_named = isinstance(target, str) and target.strip() and not sparse.issparse(table)
        target = _unused(target if is_named else "target", self._columns)
        if isinstance(self, ClassifierMixin):
            given = [] if self.categorical is None else self.categorical
            columns = Header(self._columns, "X")
            with _as_value_errors():
                keywords["categorical"] = [*columns.at(columns.many(given, "--categorical")), target]
        with _as_value_errors():
            return ermcli.fit(table, pd.Series(y, name=target), **keywords)

    def _keep(self, model: Model) -> Self:
        """Where each weight is a column's, `coef_` has every column, with 0 for one that was left out."""
        self.model_, names, weights = model, model.names, model.estimates[1:]
        places = Header(self._columns, "X").find_all(names)
        if ABSENT not in places:
            names, weights = self._columns, np.zeros((len(self._columns), *model.bias.shape))
            weights[places] = model.estimates[1:]
        self.coef_names_ = np.array(names, dtype=object)
        self.coef_ = np.atleast_2d(weights.T) if model.classes else weights
        self.intercept_ = np.atleast_1d(model.bias) if model.classes else float(model.bias)
        return self

    @property
    def _columns(self) -> list[str]:
        """As erm would name them."""
        names = getattr(self, "feature_names_in_", [""] * self.n_features_in_)
        return [name.strip() or f"x{number}" for number, name in enumerate(names, 1)]

    def _table(self, X: Any, is_training: bool) -> Any:
        """A sparse matrix or a frame. Columns match by position, as they do throughout scikit-learn."""
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=is_training, skip_check_array=True)
        else:
            X = validate_data(
                self, X, reset=is_training, accept_sparse="csr", dtype=None, ensure_all_finite=False
            )
            if sparse.issparse(X):
                return X
            has_text = X.dtype.kind in "OU" and any(isinstance(cell, str) for cell in X.flat)
            X = pd.DataFrame(X if has_text else X.astype(float, copy=False), copy=False).infer_objects()
        return X.set_axis(self._columns, axis="columns").reset_index(drop=True)

    @own_numerics()
    def _scores(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        model, table = self.model_, as_table(self._table(X, is_training=False))
        pieces = [np.zeros((0, *model.bias.shape))]
        with _as_value_errors(), Batches(table, model.encoding, model._reading({})) as batches:
            for batch in batches:
                if not batch.scorable.all():
                    raise ValueError("X has rows with gaps that the model does not fill. Drop or fill them.")
                pieces.append(batch_scores(model, batch))
        for note in batches.notes:
            warnings.warn(reworded(note), stacklevel=4)
        return np.concatenate(pieces)


@dataclass(eq=False, repr=False, kw_only=True)
class ERMRegressor(RegressorMixin, _Estimator):
    """A linear model of a number. The parameters are keywords of `ermcli.fit`, and None is the default.

    X may be an array, a sparse matrix, or a DataFrame with text and gaps. After `fit`, `coef_` has the
    weights that `coef_names_` names, and `model_` is the `ermcli.Model`, with its notes and certificate.
    """

    delta: float | None = None
    tau: float | None = None
    epsilon: float | None = None
    exposure: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = issubclass(LOSSES.get(str(self.loss), object), LogLinkLoss)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table, values = self._table(X, is_training=True), _vector(y, self, dtype=float)
        weight = _weights(sample_weight)
        model = self._fit(table, values, getattr(y, "name", None), weight, "squared")
        if model.classes:
            raise ValueError(f"The {model.objective.loss.name} loss is for classes. Use ERMClassifier.")
        return self._keep(model)

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return self.model_.prediction(scores)


def _gives_probabilities(classifier: "ERMClassifier") -> bool:
    if hasattr(classifier, "model_"):
        return has_probability(classifier.model_)
    loss = classifier.loss or MODELS.get(str(classifier.model), [None])[0]
    try:
        return loss is None or find_loss(loss).probability is not Loss.probability
    except UsageError:  # `fit` reports it
        return False


@dataclass(eq=False, repr=False, kw_only=True)
class ERMClassifier(ClassifierMixin, _Estimator):
    """A linear classifier. The parameters are keywords of `ermcli.fit`, and None is the default.

    X may be an array, a sparse matrix, or a DataFrame with text and gaps. After `fit`, `coef_` has the
    weights that `coef_names_` names, and `model_` is the `ermcli.Model`, with its notes and certificate.
    `class_weight` may also be a dict, whose weights multiply `sample_weight`.
    """

    class_weight: str | Mapping[Any, float] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table, labels = self._table(X, is_training=True), _vector(y, self, dtype=None)
        check_classification_targets(labels)
        weight, class_weight = _weights(sample_weight), self.class_weight
        check_consistent_length(labels, weight)
        if isinstance(class_weight, Mapping):
            factors = compute_sample_weight(dict(class_weight), labels)
            weight, class_weight = factors if weight is None else weight * factors, None
        # erm gets the classes by number, since it would read a label such as "NA" as a gap.
        classes = np.unique(labels if weight is None else labels[weight != 0])
        if len(classes) < 2:
            raise ValueError("y has only one class, among the rows whose weight is not zero. It needs two.")
        codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        loss = "logistic" if len(classes) == 2 else "multinomial"
        model = self._fit(table, codes, getattr(y, "name", None), weight, loss, class_weight=class_weight)
        if not model.classes:
            raise ValueError(f"The {model.objective.loss.name} loss is for numbers. Use ERMRegressor.")
        self.classes_ = classes[model.encoding.labels.astype(int)]
        return self._keep(_with_labels(model, self.classes_))

    def decision_function(self, X: Any) -> Array:
        """The score of the second of `classes_`, or with three or more that of each."""
        return self._scores(X)

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        return self.classes_[self.model_.decide(scores)]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. Only a loss that gives probabilities has this method."""
        scores = self._scores(X)
        probability = self.model_.probability(scores)
        assert probability is not None
        return probability if scores.ndim == 2 else np.column_stack([1 - probability, probability])


def _vector(y: Any, estimator: BaseEstimator, dtype: type | None) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _weights(sample_weight: Any) -> Array | None:
    if sample_weight is None:
        return None
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.ndim != 1 or weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight must be a vector of weights of 0 or more, and not all zero.")
    return weight


def _unused(name: str, names: list[str]) -> str:
    """erm matches names in any case."""
    taken = Header(names, "X")
    while taken.find(name) is not None:
        name += "_"
    return name


def _with_labels(model: Model, classes: Array) -> Model:
    """So that the model, once saved, predicts the caller's own labels."""
    label_type: Any = {"b": "boolean", "i": "number", "u": "number", "f": "number"}.get(
        classes.dtype.kind, "text"
    )
    encoding = replace(model.encoding, classes=list(map(str, classes.tolist())), label_type=label_type)
    return replace(model, encoding=encoding)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """scikit-learn's callers expect bad data and bad parameters to raise these."""
    try:
        with rewording_errors():
            yield
    except (DataError, UsageError) as error:
        raise ValueError(str(error)) from error
