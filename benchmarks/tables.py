"""Seeded tables of several shapes, and a real one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True)
class Table:
    features: Any  # an array, a sparse matrix, or a frame with text columns
    numbers: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return np.where(self.numbers > 0, 1.0, -1.0)

    def head(self, rows: int) -> "Table":
        return Table(self.features[:rows], self.numbers[:rows])

    def for_erm(self, target: np.ndarray) -> Any:
        if sparse.issparse(self.features):
            return self.features, target
        return pd.DataFrame(self.features).add_prefix("x").assign(target=target)


def _with_noise(features: Any, signal: np.ndarray, random: np.random.Generator) -> Table:
    return Table(features, 2 * (signal - signal.mean()) / signal.std() + random.normal(size=len(signal)))


def dense(rows: int, columns: int, correlation: float = 0.2, seed: int = 1) -> Table:
    """Every pair of columns has this correlation, and at most 30 columns carry signal."""
    random = np.random.default_rng(seed)
    features = random.normal(scale=np.sqrt(1 - correlation), size=(rows, columns))
    features += random.normal(scale=np.sqrt(correlation), size=(rows, 1))
    weights = random.permutation(random.normal(size=columns) * (np.arange(columns) < 30))
    return _with_noise(features, features @ weights, random)


def words(rows: int, columns: int, seed: int = 1) -> Table:
    """Like text: 50 entries a row, of unit length, in columns whose frequency falls with their rank."""
    random = np.random.default_rng(seed)
    frequency = 1 / (np.arange(columns) + 50)
    places = random.choice(columns, rows * 50, p=frequency / frequency.sum()).astype(np.int32)
    starts = np.arange(0, rows * 50 + 1, 50, dtype=np.int32)
    features = sparse.csr_array((random.random(rows * 50) * np.sqrt(3 / 50), places, starts), (rows, columns))
    features.sum_duplicates()
    return _with_noise(
        features, features @ (random.normal(size=columns) * (random.random(columns) < 0.1)), random
    )


def categories(rows: int, seed: int = 1) -> Table:
    """Five numeric columns, and text columns of 5, 20 and 100 levels, some of them rare."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5)))
    signal = frame.to_numpy() @ random.normal(size=5)
    for levels in (5, 20, 100):
        codes = (levels * random.random(rows) ** 2).astype(int)
        frame[len(frame.columns)] = pd.Categorical.from_codes(codes, [f"level {at}" for at in range(levels)])
        signal = signal + random.normal(size=levels)[codes]
    return _with_noise(frame, signal, random)


def breast_cancer() -> Table:
    """Raw and unscaled, as scikit-learn ships it."""
    from sklearn.datasets import load_breast_cancer

    features, labels = load_breast_cancer(return_X_y=True)
    return Table(features, 2.0 * labels - 1)
