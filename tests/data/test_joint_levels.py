"""Joint levels against the same indicators written out in full."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import TweedieRegressor

import ermcli
from ermcli.data.joint_levels import JointLevels
from ermcli.data.matrix import Matrix
from ermcli.solve.methods import newton


def matrices(seed, rows):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 2, 5, 17, 60, 330], rng.integers(2, 7)).tolist()
    codes = [rng.integers(-1, width, rows) for width in widths]
    dense = rng.normal(size=(rows, rng.integers(3)))
    indicators = [each[:, None] == np.arange(width) for each, width in zip(codes, widths, strict=True)]
    return Matrix(dense, JointLevels.of(codes, widths)), np.hstack([dense, *indicators]), rng


@pytest.mark.parametrize("shares", [(0.02, 0.9), (0.07, 0.07), (0.5, 0.5)])
def test_the_gram_matrix_of_long_sparse_rows(shares):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(900, 200)) * (rng.random((900, 200)) < rng.choice(shares, 200))
    dense, weight, found = rng.normal(size=(900, 2)), rng.random(900), np.empty((202, 202))
    Matrix(dense, sparse.csr_array(cells)).gram(weight).write_to(found)
    full = np.hstack([dense, cells])
    np.testing.assert_allclose(found, full.T * weight @ full, atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rows", [0, 900])
def test_every_product_matches_the_dense_matrix(seed, rows):
    matrix, full, rng = matrices(seed, rows)
    if seed % 2:
        columns, chosen = (
            np.flatnonzero(rng.random(matrix.width) < 0.7),
            np.flatnonzero(rng.random(rows) < 0.8),
        )
        matrix = Matrix.stack([matrix.rows(chosen), matrix.rows(slice(5))]).columns(columns)
        full = np.vstack([full[chosen], full[:5]])[:, columns]
    weight, weights = rng.random(len(full)), rng.normal(size=(matrix.width, 3))
    gram = np.empty((matrix.width, matrix.width))
    matrix.gram(weight).write_to(gram)
    for found, expected in [
        (matrix.to_dense(), full),
        (matrix.times(weights), full @ weights),
        (matrix.transposed_times(weight), weight @ full),
        (matrix.squares(weight), weight @ full**2),
        (matrix.squares(None), (full**2).sum(axis=0)),
        (matrix.filled_counts(), np.count_nonzero(full, axis=0)),
        (matrix.cells, np.count_nonzero(full)),
        (matrix.absolute_times(weights[:, 0]), np.abs(full) @ weights[:, 0]),
        (matrix.magnitudes(weight), Matrix(full).magnitudes(weight)),
        (gram, full.T * weight @ full),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("memory", [None, "400MB"])
def test_a_tall_fit_that_keeps_its_hessian_matches_scikit_learn(monkeypatch, memory):
    monkeypatch.setattr(newton, "COSTLY_CELLS", 0)
    rng, rows = np.random.default_rng(0), 21_000
    frame = pd.DataFrame(
        {name: rng.integers(0, size, rows) for name, size in zip("abc", (4, 9, 25), strict=True)}
    )
    cost = rng.gamma(rng.poisson(np.exp(0.2 * frame["a"] - 0.02 * frame["c"] - 1)), 50.0)
    frame = "level " + frame.astype(str)
    model = ermcli.fit(frame.assign(cost=cost), loss="tweedie", reg="l2", lam=0.01, memory=memory)
    design = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    peer = TweedieRegressor(power=1.5, alpha=0.02, solver="newton-cholesky", tol=1e-12).fit(design, cost)
    assert model.weights == pytest.approx(dict(zip(design, peer.coef_, strict=True)), abs=1e-7)
