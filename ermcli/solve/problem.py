"""What the solver is asked and what it answers, both in the table's own units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.objective.constraints import Constraints
from ermcli.objective.losses.loss import Loss
from ermcli.objective.losses.written import WrittenLoss
from ermcli.objective.penalties.penalty import Penalty
from ermcli.objective.written_terms import WrittenTerms
from ermcli.runtime.parts import Parts

WRITTEN_TOL = 1e-7  # the default where the user wrote a part, which no method of our own can polish


@dataclass(frozen=True)
class Problem:
    """Everything but λ. Per-column values follow the column order of the blocks' matrix."""

    rows: Parts[Block]
    names: Sequence[str]
    loss: Loss
    penalty: Penalty
    classes: int = 1  # scores per row: above 1 only for a loss that scores every class at once
    intercept: bool = True
    standardize: bool = False
    factors: Array | None = None  # each column's share of the penalty
    groups: Array | None = None  # columns with the same integer form a group
    constraints: Constraints | None = None
    written: WrittenTerms | None = None  # the user's own penalties and convex constraints
    order: Array | None = None  # matrix columns as the file orders them: later ones yield when dependent
    where: Callable[[int], str] = lambda row: f"Row {row + 1:,}"  # names a row, by its id, in messages

    @property
    def is_written(self) -> bool:
        """Whether the user wrote out any part of it."""
        return self.written is not None or isinstance(self.loss, WrittenLoss)


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-9
    solver: str | None = None
    presolve: bool = True
    sweep: bool = False  # one fit of many: no cvxpy, and no digits beyond the tolerance
    fits: int = 1  # about how many, which share the time that numba takes to load
    seed: int = 0
    time_limit: float = 30.0


@dataclass(frozen=True)
class Certificate:
    status: str  # optimal, best-found or local
    gap: float
    solver: str
    lower_bound: float | None = None  # on the objective, where the status is not optimal
    route: tuple[str, ...] = ()  # the steps that changed the answer, in order


@dataclass(frozen=True)
class Solution:
    weights: Array  # one per column; columns × classes with several scores per row
    intercept: Array  # a scalar array; one per class with several scores per row
    risk: float
    penalty: float  # λ included
    certificate: Certificate
    constant: Sequence[str] = ()  # columns set to zero because they do not vary
    dependent: Sequence[str] = ()  # columns set to zero because earlier ones span them

    @property
    def objective(self) -> float:
        return self.risk + self.penalty
