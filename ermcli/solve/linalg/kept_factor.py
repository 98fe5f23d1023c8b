"""A Cholesky factor of some rows and columns of a matrix, kept while a few of them come and go.

Coordinates join by bordering the factor, and leave by a QR update of what follows them. Either costs m² for
each coordinate, and a new factor m³ / 3. See Golub and Van Loan (2013), "Matrix computations".
"""

import numpy as np
from scipy.linalg import lapack

from ermcli.arrays import Array
from ermcli.solve.linalg.forms import cholesky

WORTH_UPDATING, MOST_LEAVING_SHARE = 90, 0.1  # coordinates in the factor, and the share of them that leaves
QR_BLOCK = 16


class KeptFactor:
    """Of matrix + diag(added)."""

    def __init__(self, matrix: Array, added: Array) -> None:
        self.matrix, self.added = matrix, added
        self._order = np.zeros(0, dtype=np.intp)  # of the coordinates in the factor
        self._upper = np.zeros((0, 0))  # its lower part is junk

    def solve(self, free: Array, right: Array) -> Array:
        """On the coordinates that the mask `free` marks. The others get 0."""
        self._cover(free)
        solution = np.zeros(len(right))
        if len(self._order):
            halfway = lapack.dtrtrs(self._upper, right[self._order], trans=1)[0]
            solution[self._order] = lapack.dtrtrs(self._upper, halfway)[0]
        return solution

    def _cover(self, free: Array) -> None:
        stays, count = free[self._order], len(self._order)
        leaving = count - np.count_nonzero(stays)
        if leaving and (count < WORTH_UPDATING or leaving > MOST_LEAVING_SHARE * count):
            self._order = self._order[:0]
        elif leaving:
            self._drop(stays)
        if np.count_nonzero(free) > len(self._order):
            joining = free.copy()
            joining[self._order] = False
            self._add(joining.nonzero()[0])

    def _add(self, joining: Array) -> None:
        rows, count = self.matrix[joining], len(self._order)
        corner = rows.take(joining, axis=1)
        corner.flat[:: len(corner) + 1] += self.added[joining]
        sizes = corner.diagonal()
        if not count:
            self._order, self._upper = joining, np.asfortranarray(cholesky(corner, sizes).T)
            return
        border = lapack.dtrtrs(self._upper, rows.take(self._order, axis=1).T, trans=1)[0]
        upper = np.zeros((count + len(joining),) * 2, order="F")
        upper[:count, :count], upper[:count, count:] = self._upper, border
        upper[count:, count:] = cholesky(corner - border.T @ border, sizes).T
        self._order, self._upper = np.append(self._order, joining), upper

    def _drop(self, stays: Array) -> None:
        kept, gone = stays.nonzero()[0], (~stays).nonzero()[0]
        first, columns = gone[0], self._upper.T[kept]
        upper = columns.take(kept, axis=1).T
        if first < len(kept):
            lost = columns[first:, gone].T * (gone[:, None] < kept[first:])
            block = min(QR_BLOCK, len(kept) - first)
            upper[first:, first:] = lapack.dtpqrt(0, block, upper[first:, first:], lost)[0]
        self._order, self._upper = self._order[kept], upper
