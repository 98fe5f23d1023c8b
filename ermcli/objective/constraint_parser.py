"""Reads a linear constraint such as `a + 2*b <= 1`. The text is parsed, never evaluated."""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from ermcli.arrays import Array
from ermcli.errors import UsageError

MAX_NESTING = 50
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
            |(?P<name>[^\W\d][\w.]*)
            |(?P<quoted>`(?:[^`]|``)*`)
            |(?P<symbol><=|>=|==|\S))""",
    re.VERBOSE,
)


class Comparison(NamedTuple):
    """coefficients·w ≤ bound, or = bound."""

    coefficients: Array
    bound: float
    equal: bool


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def parse_constraint(text: str, width: int, position_of: Callable[[str], int]) -> list[Comparison]:
    """One comparison, or several for a chain such as `0 <= a <= 1`."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _Parser(text, width, position_of).comparisons()


class _Parser:
    """Each expression is a vector: the weights' coefficients, then a constant."""

    def __init__(self, text: str, width: int, position_of: Callable[[str], int]) -> None:
        self.text, self.width, self.position_of = text, width, position_of
        found = [(str(match.lastgroup), match) for match in _TOKEN.finditer(text)]
        tokens = [_Token(kind, match[kind], match.start(kind)) for kind, match in found]
        self.waiting = [_Token("end", "", len(text)), *reversed(tokens)]

    def comparisons(self) -> list[Comparison]:
        left = self._sum(0)
        found: list[Comparison] = []
        while not found or self.waiting[-1].kind != "end":
            relation = self.waiting.pop()
            if relation.text not in ("<=", ">=", "=="):
                self._fail(
                    relation, "Expected +, -, *, /, <=, >= or ==; put `back quotes` round an odd name."
                )
            right = self._sum(0)
            excess = right - left if relation.text == ">=" else left - right
            if not np.isfinite(excess).all():
                self._fail(relation, "A number here is too large.")
            if not excess[:-1].any():
                self._fail(relation, "This comparison involves no weight.")
            found.append(Comparison(excess[:-1], -float(excess[-1]), relation.text == "=="))
            left = right
        return found

    def _sum(self, depth: int) -> Array:
        total = self._product(depth)
        while self.waiting[-1].text in ("+", "-"):
            total = total + self._product(depth)
        return total

    def _product(self, depth: int) -> Array:
        product = self._factor(depth)
        while self.waiting[-1].text in ("*", "/"):
            operator = self.waiting.pop()
            factor = self._factor(depth)
            if operator.text == "*" and not product[:-1].any():
                product, factor = factor, product
            if factor[:-1].any():
                self._fail(operator, "It must be linear: multiply or divide a weight by numbers only.")
            if operator.text == "/" and factor[-1] == 0:
                self._fail(operator, "This divides by zero.")
            product = product * factor[-1] if operator.text == "*" else product / factor[-1]
        return product

    def _factor(self, depth: int) -> Array:
        sign, factor = 1.0, np.zeros(self.width + 1)
        while (token := self.waiting.pop()).text in ("+", "-"):
            sign = -sign if token.text == "-" else sign
        if token.kind == "number":
            factor[-1] = float(token.text)
        elif token.text == "sum":
            factor[:-1] = 1.0
        elif token.kind in ("name", "quoted"):
            name = token.text if token.kind == "name" else token.text[1:-1].replace("``", "`")
            try:
                factor[self.position_of(name)] = 1.0
            except UsageError as error:
                self._fail(token, str(error))
        elif token.text == "(":
            if depth == MAX_NESTING:
                self._fail(token, f"Brackets may nest {MAX_NESTING} deep.")
            factor = self._sum(depth + 1)
            if (closing := self.waiting.pop()).text != ")":
                self._fail(closing, "Expected a closing bracket.")
        else:
            self._fail(token, "Expected a number, a weight's name or sum.")
        return sign * factor

    def _fail(self, token: _Token, advice: str) -> NoReturn:
        place = "its end" if token.kind == "end" else f"character {token.at + 1}, {token.text!r}"
        raise UsageError(f"Cannot read --constraint {self.text!r} at {place}. {advice}")
