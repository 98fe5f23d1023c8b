"""The cost model: what each way of working costs on a table of a given shape.

Every choice between methods, and between forms of the Hessian, is made from these figures. They were fitted
to the rows of `benchmarks/`, and can only make a fit slower, never wrong.
"""

import math
from dataclasses import dataclass, replace

from ermcli.data.classes import score_bytes

# Coordinates up to which the Hessian is held as a matrix and factorised. Past them, conjugate gradients win.
DENSE_GRAM_SIZE = 2500
SPARSE_GRAM_SIZE = 700
COSTLY_SPARSE_GRAM_SIZE = 100  # where long sparse rows make the matrix itself slow to build
STIFF_GRAM_SIZE = 9000  # for interior-point equations, on which conjugate gradients stall
RAMP_GRAM_SIZE, RAMP_GRAM_PRODUCTS = 3000, 5e8  # past these, a sample's matrix preconditions
LAGGED_RAMP_SIZE, LAGGED_RAMP_CELLS = 500, 30  # from either, a factor serves many steps; cells in a row
SPARSE_SHARE = 0.2  # of the cells
LONG_SPARSE_ROW, COSTLY_SPARSE_PRODUCTS = 30, 5e7
NEARLY_DIAGONAL = 4  # sparse cells in a row, as a few text columns give
WIDE_RATIO, LEAST_WIDE = 3, 300  # with this many coordinates for each score, work through the rows
GRAM_BYTES, GATHERED_BYTES = 80, 48  # for each cell, copies included
# A larger eigendecomposition costs more than the solves that it saves.
EIGEN_SIZE, EIGEN_SIZE_PER_LAMBDA = 2000, 25
QR_PRODUCTS = 1e10
# In multiplications at the speed of a matrix product: for each cell, for each score, and for each call.
GRAM_PASS, MEMORY_PASS, PER_SCORE, PRODUCT_OVERHEAD, SPARSE_SLOWDOWN = 60, 25, 300, 3e6, 15
MATRIX_COPIES = 8  # on the way to a factor
COSTLY_GRAM_PRODUCTS = 12  # a matrix that costs this many is put off
# Scores up to which their kernel preconditions wide dense rows, if it is built in every step or only once.
KERNEL_SIZE, KEPT_KERNEL_SIZE = 400, 1500
LARGEST_KERNEL, KERNEL_PASSES = 6000, 12
ROUGH_PRODUCT = 12  # multiplications for each cell, as for MEMORY_PASS
ROUGH_BYTES = 32  # for each cell of a single-precision copy, of which every fold may keep one
CORNERED_GRAM_PRODUCTS, SLOW_GRAM = 30, 1e9  # the same under l1; and the rows × coordinates² that it needs
STEP_FACTORISATIONS, STEP_OVERHEAD = 10, 1e6  # of an exact proximal Newton step

# Up to these, a step on all rows is as cheap as choosing among them.
FEW_ROWS, FEW_ROWS_EACH = 1500, 10  # in all, and for each coordinate
FEW_CELLS = 300_000
SQUARE = 3  # rows for each coordinate
# Past this many cells, another pass costs more than the last digits of the weights are worth.
COSTLY_CELLS = 3_000_000
COSTLY_GRAM = 3e9  # multiplications; the same for another Gram matrix
EXACT_GRAM_CELLS = 10_000_000  # past this many, a Gram matrix costs more than the passes that it saves
SHORT_ROW, VERY_TALL = 30, 1000  # cells in a row, and rows for each coordinate
SCREENED_WIDTH = 1000  # from this many columns, a path copies out those that matter

# A sample has a thirtieth of the rows, within these limits, and is at most a fifth of them.
SAMPLE_SHARE, MOST_SAMPLE_SHARE = 30, 5
LEAST_SAMPLE_ROWS, SAMPLE_ROWS_BEYOND = 2000, 4000
FEWEST_PER_COORDINATE, USUAL_PER_COORDINATE, MOST_PER_COORDINATE = 20, 40, 600

# What the active-set method saves on each fit of a loss with kinks, up to these sizes.
KINK_FIT_SECONDS, KINK_SECONDS_PER_CELL, NUMBA_SECONDS = 0.004, 2e-7, 0.5
PIVOT_SIZE, PIVOT_ROWS, PIVOT_CELLS, PIVOT_ROWS_EACH = 1200, 60_000, 1_000_000, 30
# Dual descent repays that time from so many cells over all the fits, or in place of this large a factor.
EPOCH_CELLS, WIDE_EPOCH_CELLS, EPOCH_SIZE = 150_000, 4_000_000, 1500

# Clarabel factorises a matrix with a row for each score, some dozens of times.
CVXPY_SECONDS_PER_SCORE, CVXPY_SECONDS_PER_PRODUCT = 2e-5, 5e-8
CONE_SLOWDOWN = 4  # for a loss or penalty that needs exponential or power cones
WHOLE_CVXPY_SECONDS = 0.025
CVXPY_COORDINATES = 130  # for a reduced problem, whose time grows as their cube


@dataclass(frozen=True)
class Shape:
    rows: int
    cells: int  # stored numbers
    dense_width: int
    width: int  # columns
    classes: int  # scores in a row
    room: int  # bytes for gathered rows and matrices
    ramp_width: int = 0  # the last columns: few cells are stored, but they are strongly correlated

    @property
    def plain_width(self) -> int:
        return self.width - self.ramp_width

    @property
    def sparse_cells_per_row(self) -> float:
        return self.cells / max(self.rows, 1) - self.dense_width

    @property
    def is_nearly_diagonal(self) -> bool:
        return 0 < self.sparse_cells_per_row <= NEARLY_DIAGONAL and not self.ramp_width

    @property
    def gatherable(self) -> int:
        """How many rows fit in memory, with room to work on them."""
        cells = self.cells / max(self.rows, 1) + 4
        return int(self.room / (GATHERED_BYTES * cells + score_bytes(1, self.classes)))

    def narrowed(self, columns: int) -> "Shape":
        """On this many columns. Sparse ones count in full, since those that get a weight hold most cells."""
        if self.dense_width < self.width:
            return self
        return replace(self, cells=self.rows * columns, dense_width=columns, width=columns)

    def is_small(self, size: int) -> bool:
        return (
            self.rows <= max(FEW_ROWS, FEW_ROWS_EACH * size * self.holds_gram(size))
            or self.rows * size <= FEW_CELLS
        )

    def holds_gram(self, size: int, stiff: bool = False) -> bool:
        """Whether a matrix on this many coordinates is the best form of the Hessian."""
        limit, entries = DENSE_GRAM_SIZE, self.sparse_cells_per_row
        if stiff and not 0 < entries <= 1:  # one text column's levels need no factorisation
            limit = STIFF_GRAM_SIZE
        elif self.ramp_width:
            limit = RAMP_GRAM_SIZE if self.rows * (entries * self.classes) ** 2 <= RAMP_GRAM_PRODUCTS else 0
        elif self.cells < SPARSE_SHARE * self.rows * self.width:
            is_costly = entries > LONG_SPARSE_ROW and self.rows * entries**2 > COSTLY_SPARSE_PRODUCTS
            limit = COSTLY_SPARSE_GRAM_SIZE if is_costly else SPARSE_GRAM_SIZE
        is_wide = size > max(WIDE_RATIO * self.rows * self.classes, LEAST_WIDE)
        return size <= limit and not is_wide and GRAM_BYTES * size * size <= self.room

    def has_costly_ramps(self, size: int) -> bool:
        """Whether their Gram matrix and its factor cost many products."""
        is_large = size >= LAGGED_RAMP_SIZE or self.sparse_cells_per_row >= LAGGED_RAMP_CELLS
        return self.ramp_width > 0 and is_large

    def solves_directly(self, size: int) -> bool:
        """Whether Newton's equations are factorised, or are so easy that they might as well be."""
        return self.rows <= FEW_ROWS or self.is_nearly_diagonal or self.holds_gram(size)

    def products_per_gram(self, size: int, with_factor: bool = True) -> int:
        """How many iterations of conjugate gradients cost as much as building and factorising the matrix."""
        if self.ramp_width:
            return 0  # ramps have a preconditioner of their own
        entries, pairs = self.cells / max(self.rows, 1), max(self.classes * (self.classes - 1) / 2, 1)
        slowdown = 1 + SPARSE_SLOWDOWN * self.sparse_cells_per_row / max(entries, 1)
        gram = (
            pairs * self.cells * (entries * slowdown + GRAM_PASS)
            + size**3 / 3
            + MATRIX_COPIES * MEMORY_PASS * size**2
        )
        product = self.cells * (MEMORY_PASS + 4 * self.classes) + PER_SCORE * self.rows * self.classes
        return int(gram / (product + with_factor * MEMORY_PASS * size**2 + PRODUCT_OVERHEAD))

    def repays_rough_rows(self, columns: int, is_quadratic: bool) -> bool:
        """Whether to copy these columns in single precision. With few rows, their own kernel is better."""
        has_room = ROUGH_BYTES * self.cells <= self.room and self.dense_width == self.width
        few_scores = KEPT_KERNEL_SIZE if is_quadratic else KERNEL_SIZE
        return has_room and 2 * columns > self.width and self.rows * self.classes > few_scores

    def products_per_kernel(self, is_quadratic: bool) -> tuple[float, float]:
        """How many single-precision products cost as much as the rows' kernel, and as a step that uses it."""
        if self.classes > 1 or self.rows > min(self.width, LARGEST_KERNEL):
            return math.inf, 0.0
        step = KERNEL_PASSES + self.rows**2 / (3 * ROUGH_PRODUCT * self.width)
        return (self.rows / ROUGH_PRODUCT + step, 0.0 if is_quadratic else step)

    def narrowing_is_futile(self, size: int) -> bool:
        """Whether a step on fewer coordinates saves next to nothing, as with very many rows of levels."""
        is_short = self.cells <= SHORT_ROW * self.rows
        return is_short and self.rows >= VERY_TALL * size and self.holds_gram(size)

    def pass_outweighs_step(self, size: int) -> bool:
        return STEP_FACTORISATIONS * size**3 + STEP_OVERHEAD < self.cells

    def decomposes(self, lambdas: int) -> bool:
        """Whether one eigendecomposition, of the kernel or the Gram matrix, is the way to a ridge path."""
        if min(self.rows, self.width) > min(EIGEN_SIZE, EIGEN_SIZE_PER_LAMBDA * lambdas):
            return False
        return self.holds_gram(self.width) if self.width < self.rows else self.writes_out(self.width)

    def writes_out(self, columns: int) -> bool:
        """Whether this many columns may be copied as dense ones."""
        cells = self.rows * columns
        return cells <= max(self.cells / SPARSE_SHARE, COSTLY_CELLS) and GATHERED_BYTES * cells <= self.room

    def suits_continuation(self, is_piecewise: bool) -> bool:
        """Whether a path can afford the Hessian of all the rows at every step, and not that of a sample."""
        is_dense = self.dense_width == self.width or self.classes > 1
        return is_piecewise or not (is_dense and self.sample_rows and self.rows * self.width > COSTLY_CELLS)

    def factor_outweighs_rows(self, size: int) -> bool:
        """Whether a sparse Gram matrix costs less to build than to factorise."""
        entries = self.sparse_cells_per_row
        return entries > 0 and self.cells * (entries * SPARSE_SLOWDOWN + GRAM_PASS) < size**3 / 3

    def affords_qr(self, size: int) -> bool:
        return size <= DENSE_GRAM_SIZE and self.rows * self.classes * size**2 <= QR_PRODUCTS

    @property
    def sample_rows(self) -> int:
        """Enough rows to find the optimum's neighbourhood; 0 unless that is far fewer than all."""
        size = (self.width + 1) * self.classes
        wanted = max(self.rows // SAMPLE_SHARE, USUAL_PER_COORDINATE * size, LEAST_SAMPLE_ROWS)
        wanted = min(wanted, MOST_PER_COORDINATE * size + SAMPLE_ROWS_BEYOND, self.gatherable)
        is_useful = FEWEST_PER_COORDINATE * size <= wanted <= self.rows / MOST_SAMPLE_SHARE
        return wanted if is_useful and self.holds_gram(size) else 0

    def pivots_pay(self, size: int, fits: int) -> bool:
        """Whether the active-set method saves more over so many fits than numba takes to load."""
        is_short = self.rows <= PIVOT_ROWS and self.cells <= max(PIVOT_CELLS, PIVOT_ROWS_EACH * size**2)
        is_light = 0 < size <= PIVOT_SIZE and is_short and 2 * self.rows <= self.gatherable
        saved = KINK_FIT_SECONDS + KINK_SECONDS_PER_CELL * self.cells
        return is_light and fits > 1 and fits * saved >= NUMBA_SECONDS

    def epochs_pay(self, size: int, fits: int) -> bool:
        """Whether dual coordinate descent suits the shape, and saves more than numba takes to load."""
        is_sparse = self.cells < SPARSE_SHARE * self.rows * self.width
        if size <= SPARSE_GRAM_SIZE or not (is_sparse or self.rows <= SQUARE * size):
            return False
        if self.rows <= FEW_ROWS and not is_sparse:
            return fits * self.cells >= WIDE_EPOCH_CELLS
        return fits * self.cells >= EPOCH_CELLS or (
            self.is_nearly_diagonal and min(size, self.rows) >= EPOCH_SIZE
        )

    def cvxpy_seconds(self, size: int, is_quadratic_program: bool) -> float:
        """For all the rows, on this many coordinates."""
        per_score = CVXPY_SECONDS_PER_SCORE * (1 if is_quadratic_program else CONE_SLOWDOWN)
        return (self.rows * self.classes + size) * (per_score + CVXPY_SECONDS_PER_PRODUCT * size**2)
