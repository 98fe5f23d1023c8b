"""Runs of plain columns. A run is one object however wide it is, and its cells are not copied."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ermcli.arrays import Array
from ermcli.data.terms.pieces import Storage
from ermcli.data.terms.term import Reads, Term
from ermcli.data.terms.variables import Variables


@dataclass(frozen=True, eq=False)
class _Run(Term):
    variables: list[str]
    fills: Annotated[Array, list[float]]  # training means

    def __eq__(self, other: object) -> bool:
        pairs = ((value, getattr(other, name)) for name, value in vars(self).items())
        return type(other) is type(self) and all(np.array_equal(*pair) for pair in pairs)

    @property
    def label(self) -> str:
        return "+".join(self.variables)

    @property
    def names(self) -> list[str]:
        return self.variables

    @property
    def labels(self) -> list[str]:
        return self.variables

    @property
    def weight_labels(self) -> list[str]:
        return self.variables

    @property
    def centres(self) -> Array:
        return self.fills

    @abstractmethod
    def column(self, at: int) -> Term: ...

    def split(self) -> Iterator[Term]:
        return map(self.column, range(self.width))

    def directions(self, variable: str) -> Array:
        return np.array([name == variable for name in self.variables], dtype=float)

    def is_consistent(self) -> bool:
        return len(self.fills) == len(self.variables) > 0


@dataclass(frozen=True, eq=False)
class Numbers(_Run):
    kind = "numbers"

    # Each one's least and greatest training value, if known.
    ranges: Annotated[Array | None, list[list[float]] | None]

    @property
    def reads(self) -> Reads:
        return Reads(numbers=self.variables)

    def transform(self, variables: Variables) -> Array:
        if self.ranges is not None:
            variables.check_ranges(self.variables, self.ranges)
        return variables.filled(self.variables, self.fills)

    def column(self, at: int) -> "Numbers":
        own = slice(at, at + 1)
        return Numbers(
            self.variables[own], self.fills[own], None if self.ranges is None else self.ranges[own]
        )

    def is_consistent(self) -> bool:
        has_ranges = self.ranges is None or self.ranges.shape == (self.width, 2)
        return has_ranges and super().is_consistent()


@dataclass(frozen=True, eq=False)
class SparseNumbers(_Run):
    """The columns that the training table held sparse. An encoding has at most one such run."""

    kind = "sparse"

    @property
    def reads(self) -> Reads:
        return Reads(sparse=self.variables)

    @property
    def storage(self) -> Storage:
        return Storage.SPARSE

    def transform(self, variables: Variables) -> Any:
        return variables.sparse(self.variables, self.fills)

    def column(self, at: int) -> "SparseNumbers":
        return SparseNumbers([self.variables[at]], self.fills[at : at + 1])
