"""The kinds of term, and how they and other dataclasses are saved in a model file and checked when read."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ermcli.data.checks import of_type
from ermcli.data.terms.category import Category
from ermcli.data.terms.curves import Curve, ShrunkLevels, Surface
from ermcli.data.terms.numbers import Numbers, SparseNumbers
from ermcli.data.terms.products import Interaction, Polynomial
from ermcli.data.terms.term import Term
from ermcli.data.terms.words import Words
from ermcli.errors import DataError

TERMS: list[type[Term]] = [
    Numbers,
    SparseNumbers,
    Category,
    Polynomial,
    Interaction,
    Words,
    Curve,
    Surface,
    ShrunkLevels,
]
DEEPEST_NESTING = 6  # of terms within terms

Saved = TypeVar("Saved")


def to_plain(value: Any) -> Any:
    """For JSON. A list of numbers or text is passed on as it is."""
    if is_dataclass(value):
        kind = {"kind": value.kind} if isinstance(value, Term) else {}
        return kind | {each.name: to_plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return list(map(to_plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def from_plain(owner: type[Saved], saved: Any, key: str, depth: int = 0) -> Saved:
    """Raises DataError with a clause that names the damage."""
    if not isinstance(saved, dict) or depth > DEEPEST_NESTING:
        raise _damaged(key)
    kind: Any = owner
    if issubclass(owner, Term):
        kinds = (each for each in TERMS if each.kind == saved.get("kind") and issubclass(each, owner))
        if (kind := next(kinds, None)) is None:
            raise _damaged("kind")
    if absent := [name for name in _annotations(kind) if name not in saved]:
        raise _damaged(absent[0])
    value = kind(
        **{name: _field(hint, saved[name], name, depth) for name, hint in _annotations(kind).items()}
    )
    if not value.is_consistent():
        raise DataError("the parts of its encoding do not agree")
    return value


def _field(annotation: Any, saved: Any, key: str, depth: int) -> Any:
    if get_origin(annotation) is Annotated:  # an array, with the lists that a file holds in its place
        lists = _field(get_args(annotation)[1], saved, key, depth)
        try:
            return None if lists is None else np.array(lists, dtype=float)
        except ValueError:
            raise _damaged(key) from None
    inner = next(iter(get_args(annotation)), annotation)
    if not (isinstance(inner, type) and is_dataclass(inner)):
        if not of_type(annotation)(saved):
            raise _damaged(key)
        return saved
    if get_origin(annotation) is not list:
        is_absent = saved is None and inner is not annotation
        return None if is_absent else from_plain(inner, saved, key, depth + 1)
    if not isinstance(saved, list):
        raise _damaged(key)
    return [from_plain(inner, each, key, depth + 1) for each in saved]


@cache
def _annotations(owner: Any) -> dict[str, Any]:
    hints = get_type_hints(owner, include_extras=True)
    return {each.name: hints[each.name] for each in fields(owner)}


def _damaged(key: str) -> DataError:
    return DataError(f"its encoding has no valid {key!r}")
