"""Array types and constants that every numerical layer shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPSILON = float(np.finfo(float).eps)


def unsigned_layout(matrix: Any) -> tuple[Array, Array]:
    """A CSR array's row starts and columns, in which a compiled loop need not check for a negative index."""
    starts, columns = (each.astype(np.int32, copy=False) for each in (matrix.indptr, matrix.indices))
    return starts.view(np.uint32), columns.view(np.uint32)
