"""Forms of the Hessian that solve (H + A)x = r by preconditioned conjugate gradients.

See Nocedal and Wright (2006), "Numerical optimization", chapters 5 and 7.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.linalg.blas import daxpy  # in place, and in one pass

from ermcli.arrays import Array
from ermcli.solve.linalg.forms import AddedHessian, GramMatrix, by_factor, cholesky

MAX_ITERATIONS = 2000
LEAST_CAPACITANCE = 1e-10
ROUGH = 0.1  # an accuracy
GAIN_MEMORY = 0.7  # in the running sum of the latest gains of conjugate gradients


@dataclass(frozen=True)
class Operator:
    """Only products with H, for problems too wide to hold it. Solved by conjugate gradients."""

    times: Callable[[Array], Array]
    diagonal: Array
    preconditioner: Callable[[Array], Callable[[Array], Array]]  # from an added diagonal to a rough inverse
    is_direct: bool = False  # that inverse is nearly exact, and takes matrices too
    rough_times: Callable[[Array], Array] | None = None  # quicker, and good enough for a rough solve

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        return self.iterated(added, right, accuracy, self.rough_inverse(added), MAX_ITERATIONS)[0]

    def rough_inverse(self, added: AddedHessian) -> Callable[[Array], Array]:
        inverse = self.preconditioner(added.diagonal)
        if self.is_direct and added.low_rank is not None and added.low_rank.shape[0]:
            return _inverse_downdated(inverse, added.written_out().low_rank)
        return inverse

    def iterated(
        self,
        added: AddedHessian,
        right: Array,
        accuracy: float,
        rough_inverse: Callable[[Array], Array],
        most: int,
    ) -> tuple[Array, bool]:
        """The solution so far, and whether it converged within `most` iterations."""
        solution, residual = np.zeros(len(right)), right.copy()
        times = (accuracy > ROUGH and self.rough_times) or self.times
        direction = rough_inverse(residual)
        size, gained, recent = residual @ direction, 0.0, 0.0
        for count in range(1, most + 1):
            image = added.times(direction)
            image += times(direction)
            if not (size > 0 and (curvature := direction @ image) > 0):
                return solution, bool(size == 0)  # otherwise rounding has swamped the curvature
            length = size / curvature
            solution, residual = daxpy(direction, solution, a=length), daxpy(image, residual, a=-length)
            # Each step's gain is known exactly, and the latest gains estimate what is left.
            # A rough solve uses the rule of Nash and Sofer (1990), which stops sooner.
            gained += length * size
            recent = GAIN_MEMORY * recent + length * size
            preconditioned = rough_inverse(residual)
            size, previous = residual @ preconditioned, size
            left = count * length * previous if accuracy > ROUGH else np.inf
            if min(recent, 1e4 * length * size, left) <= accuracy**2 * gained:
                break
            direction = daxpy(direction, preconditioned, a=size / previous)
        else:
            return solution, False
        return solution, True


@dataclass(frozen=True)
class OperatorFirst:
    """For a matrix that costs many products to build: conjugate gradients, until they have cost as much.

    The matrix is then built. Given `factors`, its factor preconditions later steps and later values of λ.
    """

    operator: Operator
    build: Callable[[], Array]
    most_iterations: int
    factors: list[Array] | None = None  # the latest, if any; shared with those later steps
    _built: list[GramMatrix] = field(default_factory=list)

    @property
    def diagonal(self) -> Array:
        return self.operator.diagonal

    def times(self, vector: Array) -> Array:
        return self.operator.times(vector)

    def solve(self, added: AddedHessian, right: Array, accuracy: float) -> Array:
        if not self._built:
            rough_inverse = (
                partial(by_factor, self.factors[0]) if self.factors else self.operator.rough_inverse(added)
            )
            solution, converged = self.operator.iterated(
                added, right, accuracy, rough_inverse, self.most_iterations
            )
            if converged:
                return solution
            self._built.append(GramMatrix(self.build()))
        solution = self._built[0].solve(added, right, accuracy)
        if self.factors is not None:
            self.factors[:] = [factor for _, factor in self._built[0].latest]
        return solution


def _inverse_downdated(inverse: Callable[[Array], Array], low_rank: Array) -> Callable[[Array], Array]:
    """From the inverse of M, that of M − LᵀL, by the Woodbury identity."""
    images = inverse(low_rank.T)
    capacitance = (1 + LEAST_CAPACITANCE) * np.eye(len(low_rank)) - low_rank @ images
    factor = cholesky(capacitance, np.ones(len(low_rank)))
    return lambda vector: inverse(vector) + images @ by_factor(factor, vector @ images)
