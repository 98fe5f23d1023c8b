"""Tests of the values in a model file, which may have been damaged or edited."""

import math
from collections.abc import Callable
from typing import Any

Check = Callable[[Any], bool]


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def is_number(value: Any) -> bool:
    return math.isfinite(value) if type(value) is float else type(value) is int and abs(value) < 1e308


def list_of(is_valid: Check) -> Check:
    return lambda value: isinstance(value, list) and all(map(is_valid, value))


def optional(is_valid: Check) -> Check:
    return lambda value: value is None or is_valid(value)
