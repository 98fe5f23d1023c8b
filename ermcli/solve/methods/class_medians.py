"""l1 with a score for each class. Adding one number to all of a column's weights changes no probability.

So the Hessian is singular on any column that has every class in play, and l1 is least where the column's
median is zero. See Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear
models via coordinate descent".
"""

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.scaled.scaled_problem import ScaledProblem


def about_medians(problem: ScaledProblem, theta: Array) -> Array:
    """With each column shifted until one of its middle weights is zero. The same array if none needs it."""
    classes = problem.risk.scaling.classes
    if not len(places := _shiftable(problem, theta != 0, classes // 2 + 1)):
        return theta
    ordered, shifted = np.sort(theta[places], axis=1), theta.copy()
    low, high = ordered[:, (classes - 1) // 2], ordered[:, classes // 2]
    shift = np.where(np.abs(low) < np.abs(high), low, high)
    shifted[places] -= shift[:, None]
    return shifted if shift.any() else theta


def spare_classes(problem: ScaledProblem, theta: Array, chosen: Array, norms: Array) -> Array:
    """In each column that has all its classes chosen, the zero with the least dual norm."""
    if not len(places := _shiftable(problem, chosen, problem.risk.scaling.classes)):
        return places.ravel()
    weakest = np.where(theta[places] == 0, norms[places], np.inf).argmin(axis=1)
    spare = places[np.arange(len(places)), weakest]
    return spare[theta[spare] == 0]


def _shiftable(problem: ScaledProblem, marked: Array, least: int) -> Array:
    """The coordinates of each column that is under l1 alone, and has at least this many classes marked."""
    nonsmooth, penalty, classes = problem.nonsmooth, problem.nonsmooth.penalty, problem.risk.scaling.classes
    if classes == 1 or not (nonsmooth.is_separable and penalty.sparse):
        return np.zeros((0, classes), dtype=np.intp)
    is_plain = ((penalty.unit > 0) & (penalty.square == 0) & ~nonsmooth.limited & ~nonsmooth.tied)[::classes]
    columns = np.flatnonzero(is_plain & (np.count_nonzero(marked.reshape(-1, classes), axis=1) >= least))
    return columns[:, None] * classes + np.arange(classes)
