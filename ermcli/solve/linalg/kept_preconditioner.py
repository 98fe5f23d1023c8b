"""Conjugate gradients with the preconditioner of an earlier Hessian, for as long as it serves.

That of ramps takes a Gram matrix and a factor for each class, and so costs as much as many products.
Only the preconditioner lags: the products, and so the steps, are those of the present Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ermcli.arrays import Array
from ermcli.solve.linalg.conjugate_gradients import MAX_ITERATIONS, Operator
from ermcli.solve.linalg.forms import AddedHessian

STALE_ITERATIONS = 10  # about the cost of a new preconditioner


@dataclass
class KeptPreconditioner:
    """Shared by the steps on the coordinates `which`, and by later values of λ."""

    which: Array
    diagonal: Array
    inverse: Callable[[Array], Array] | None = None


@dataclass(frozen=True)
class LaggedOperator:
    times: Callable[[Array], Array]
    kept: KeptPreconditioner
    fresh: Callable[[], Operator]

    @property
    def diagonal(self) -> Array:
        return self.kept.diagonal

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        kept = self.kept
        if inverse := kept.inverse:
            stale = Operator(self.times, kept.diagonal, lambda _: inverse)
            solution, converged = stale.iterated(added, right, accuracy, inverse, STALE_ITERATIONS)
            if converged:
                return solution
        fresh = self.fresh()
        kept.diagonal, kept.inverse = fresh.diagonal, fresh.rough_inverse(added)
        return fresh.iterated(added, right, accuracy, kept.inverse, MAX_ITERATIONS)[0]
