"""The model file: versioned JSON, checked field by field when it is read."""

import json
import math
import os
import sys
from contextlib import nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ermcli.arrays import Array
from ermcli.data.checks import Check, is_number, is_text, list_of, optional
from ermcli.data.terms.encoding import Encoding
from ermcli.data.terms.registry import Saved, from_plain, to_plain
from ermcli.errors import DataError, ErmError
from ermcli.model.fitted import FittedModel, Goodness, Intervals, JointTest
from ermcli.model.migration import from_format_1
from ermcli.model.objective import Objective
from ermcli.model.options import takes_classes
from ermcli.model.profile import DeferredProfile, Profile
from ermcli.model.residuals import ResidualQuantiles
from ermcli.model.smearing import NO_SMEARING, Smearing
from ermcli.objective.component import Component
from ermcli.objective.losses.loss import MulticlassLoss
from ermcli.objective.registry import find_loss, find_penalty
from ermcli.solve.problem import Certificate

FORMAT = 2
MAX_MODEL_BYTES = 500_000_000

Kind = TypeVar("Kind", bound=Component)


def json_text(document: Any) -> str:
    """Every digit, in ASCII so that no text can act on a terminal. Infinity and NaN become null."""
    try:
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
    except ValueError:
        return json_text(json.loads(json.dumps(document), parse_constant=lambda _: None))


def outcome(model: FittedModel) -> dict[str, Any]:
    """The keys that change with λ."""
    proof = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in asdict(model.certificate).items()
        if value is not None
    }
    return {
        "intercept": model.intercept,
        "weights": model.weights,
        "risks": model.risks,
        "certificate": proof,
    }


def to_document(model: FittedModel) -> dict[str, Any]:
    objective = model.objective
    settings = objective.loss.settings | objective.penalty.settings
    return {
        "format": FORMAT,
        "objective": {
            "loss": objective.loss.name,
            "reg": objective.penalty.name,
            "lambda": objective.lam,
            **{name: "inf" if value == math.inf else value for name, value in settings.items()},
            **{
                name: value
                for name in _OBJECTIVE_DETAILS
                if (value := getattr(objective, name)) not in ([], {})
            },
        },
        "target": model.target,
        **({"formula": model.encoding.formula} if model.encoding.formula else {}),
        "classes": model.classes,
        **outcome(model),
        "rows": model.row_counts,
        "notes": model.notes,
        "binding": model.binding,
        "na": model.na,
        **({"smearing": asdict(model.smearing)} if model.encoding.target_transform else {}),
        **({"likelihood": to_plain(model.likelihood)} if model.likelihood else {}),
        **_intervals_entry(model),
        **model.extras,
        **({"residuals": to_plain(model.residuals)} if model.residuals else {}),
        "deviations": model.deviations.tolist(),
        **({"profile": to_plain(model.profile)} if model.profile else {}),
        "encoding": model.encoding.to_dict(),
    }


def _intervals_entry(model: FittedModel) -> dict[str, Any]:
    if not (intervals := model.intervals):
        return {}
    columns = {key: model.by_name(values) for key, values in intervals.columns.items()}
    about = {"method": intervals.method, "kind": intervals.kind, "resamples": intervals.resamples}
    about |= {"cluster": intervals.cluster, "clusters": intervals.clusters} if intervals.cluster else {}
    joint = (
        {"joint": {label: to_plain(each) for label, each in intervals.joint.items()}}
        if intervals.joint
        else {}
    )
    return {"intervals": about | columns | joint}


def dumps(model: FittedModel) -> str:
    text = json_text(to_document(model))
    if len(text) > MAX_MODEL_BYTES:
        raise DataError(
            f"The model file would be over {MAX_MODEL_BYTES:,} bytes. Use fewer columns or levels."
        )
    return text


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a FittedModel."""
    name = "The model on standard input" if path == "-" else str(path)
    advice = "Make one with `erm fit DATA -o model.json`."
    try:
        document = json.loads(_bytes(path, name))
    except OSError as error:
        raise DataError(f"Cannot read the model {path}: {error.strerror}. {advice}") from error
    except (ValueError, RecursionError) as error:
        place = (
            f" (line {error.lineno}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise DataError(f"{name} is not a model file, or is cut short{place}. {advice}") from error
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise DataError(f"{name} is not a model file: it has no format number. {advice}")
    if version > FORMAT:
        raise DataError(f"{name} has format {version}, which is newer than this erm reads. Upgrade erm.")
    try:
        return _fields(from_format_1(document) if version == 1 else document)
    except ErmError as error:
        raise DataError(f"{name} is damaged: {str(error).rstrip('.?')}. Restore it, or fit again.") from error


def _bytes(path: str | os.PathLike[str], name: str) -> bytes:
    too_large = DataError(f"{name} is over {MAX_MODEL_BYTES:,} bytes, too large for a model. Is it the data?")
    if path != "-" and Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise too_large
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as source:
        content = bytearray()
        while piece := source.read(1 << 20):
            content += piece
            if len(content) > MAX_MODEL_BYTES:
                raise too_large
            if b"{" not in content[:1000]:
                break  # a table given in the model's place need not be read to its end
    return bytes(content)


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    rest = dict(document)
    encoding = Encoding.from_dict(rest.pop("encoding", None))
    classes = encoding.classes
    objective = _objective(_take(rest, "objective", _mapping(lambda _: True)), classes or [])
    for key, expected in {
        "format": document["format"],
        "target": encoding.target,
        "formula": encoding.formula,
        "classes": classes,
    }.items():
        if rest.pop(key, None) != expected:
            raise DataError(f"its {key!r} and its encoding do not agree")
    bias, weights = _bias_and_weights(rest, encoding, is_number)
    deviations = _take(
        rest, "deviations", lambda value: list_of(is_number)(value) and len(value) == len(weights)
    )
    risks = _take(rest, "risks", _mapping(optional(is_number), "empirical", "penalty", "objective"))
    return {
        "objective": objective,
        "encoding": encoding,
        "coefficients": weights,
        "bias": bias,
        "deviations": np.array(deviations, dtype=float),
        "risks": {name: math.inf if value is None else float(value) for name, value in risks.items()},
        "certificate": _certificate(_take(rest, "certificate", _mapping(lambda _: True))),
        "rows": _take(rest, "rows", _mapping(lambda value: type(value) is int, "used", "dropped")),
        **{key: _take(rest, key, list_of(is_text)) for key in ("notes", "binding", "na")},
        "intervals": _intervals(rest, encoding) if "intervals" in rest else None,
        "smearing": _smearing(rest) if encoding.target_transform else NO_SMEARING,
        "deferred_profile": DeferredProfile(found) if (found := _part(rest, "profile", Profile)) else None,
        "residuals": _part(rest, "residuals", ResidualQuantiles),
        "likelihood": _part(rest, "likelihood", Goodness),
        "extras": rest,
    }


def _part(document: dict[str, Any], key: str, kind: type[Saved]) -> Saved | None:
    try:
        return from_plain(kind, document.pop(key), key) if key in document else None
    except DataError as error:
        raise DataError(f"it has no valid {key!r}") from error


def _smearing(document: dict[str, Any]) -> Smearing:
    saved = _take(document, "smearing", _mapping(is_number, "shift", "variance"))
    return Smearing(float(saved["shift"]), float(saved["variance"]))


def _certificate(saved: dict[str, Any]) -> Certificate:
    found: dict[str, Any] = {"gap": math.inf}
    for each in fields(Certificate):
        if (value := _take(saved, each.name, _CERTIFICATE[each.name])) is not None:
            found[each.name] = tuple(value) if isinstance(value, list) else value
    return Certificate(**found)


def _bias_and_weights(saved: dict[str, Any], encoding: Encoding, is_valid: Check) -> tuple[Array, Array]:
    classes, names = encoding.classes or [], encoding.names
    if len(classes) <= 2:
        bias = np.array(_take(saved, "intercept", is_valid), dtype=float)
        return bias, _vector(saved.pop("weights", None), names, "weights", is_valid)
    bias = _vector(saved.pop("intercept", None), classes, "intercept", is_valid)
    by_class = _take(saved, "weights", lambda value: isinstance(value, dict) and value.keys() == set(classes))
    return bias, np.column_stack([_vector(by_class[label], names, "weights", is_valid) for label in classes])


def _intervals(document: dict[str, Any], encoding: Encoding) -> Intervals:
    is_mapping = _mapping(lambda _: True)
    saved = _take(document, "intervals", is_mapping)

    def column(key: str) -> Array:
        bias, weights = _bias_and_weights(_take(saved, key, is_mapping), encoding, optional(is_number))
        return np.concatenate([bias[None], weights[encoding.order]])

    method = _take(saved, "method", is_text)
    resamples, clusters = (
        _take(saved, key, optional(lambda value: type(value) is int)) for key in ("resamples", "clusters")
    )
    kind, cluster = (_take(saved, key, optional(is_text)) for key in ("kind", "cluster"))
    tests = _take(saved, "joint", optional(is_mapping)) or {}
    joint = {label: from_plain(JointTest, each, "joint") for label, each in tests.items()}
    arrays: dict[str, Any] = {
        key: column(key) for key in Intervals.ARRAYS if key in saved or key in ("se", "low", "high")
    }
    return Intervals(
        method, resamples=resamples, kind=kind, cluster=cluster, clusters=clusters, joint=joint, **arrays
    )


def _objective(saved: dict[str, Any], classes: list[str]) -> Objective:
    def component(kind: type[Kind]) -> Kind:
        is_valid: Check = lambda value: value == "inf" or is_number(value)  # noqa: E731
        return kind(**{each.name: float(_take(saved, each.name, is_valid)) for each in kind.parameters})

    loss = component(find_loss(_take(saved, "loss", is_text)))
    penalty = component(find_penalty(_take(saved, "reg", is_text)))
    details = {
        key: _take(saved, key, is_valid) for key, is_valid in _OBJECTIVE_DETAILS.items() if key in saved
    }
    objective = Objective(loss, penalty, float(_take(saved, "lambda", is_number)), **details)
    if (
        takes_classes(loss) != bool(classes)
        or (isinstance(loss, MulticlassLoss) and len(classes) < 3)
        or len(objective.class_weights) not in (0, len(classes))
    ):
        raise DataError("its objective does not suit its classes")
    return objective


def _take(saved: dict[str, Any], key: str, is_valid: Check) -> Any:
    if not is_valid(value := saved.pop(key, None)):
        raise DataError(f"it has no valid {key!r}")
    return value


def _vector(saved: Any, names: list[str], key: str, is_valid: Check) -> Array:
    if not (_mapping(is_valid)(saved) and saved.keys() == set(names)):
        raise DataError(f"its {key!r} must hold one finite number for each name in its encoding")
    return np.array([saved[name] for name in names], dtype=float)


def _mapping(is_valid: Check, *required: str) -> Check:
    return lambda value: (
        isinstance(value, dict) and value.keys() >= {*required} and all(map(is_valid, value.values()))
    )


_CERTIFICATE: dict[str, Check] = {
    **dict.fromkeys(("status", "solver"), is_text),
    **dict.fromkeys(("gap", "lower_bound"), optional(is_number)),
    "route": optional(list_of(is_text)),
}
_OBJECTIVE_DETAILS: dict[str, Check] = {
    **dict.fromkeys(("standardize", "intercept"), lambda value: isinstance(value, bool)),
    "class_weights": list_of(lambda value: is_number(value) and value > 0),
    "penalty_factors": _mapping(is_number),
    "groups": list_of(list_of(is_text)),
    **dict.fromkeys(
        ("nonneg", "nonpos", "penalties", "constraints", "increasing", "decreasing"), list_of(is_text)
    ),
}
