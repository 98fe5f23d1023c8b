"""Scalar functions, written so that they neither overflow nor cancel."""

import numpy as np

from ermcli.arrays import Array


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-x, 700.0)))


def x_log_x(x: Array) -> Array:
    return x * np.log(np.where(x > 0, x, 1.0))


def log_power_root(log_total: Array, log_factor: Array | float, exponent: float) -> Array:
    """log u, where u + factor·u^exponent = total.

    In logarithms the equation is convex and increasing, so Newton's method descends to the root from above.
    """
    root = np.minimum(log_total, (log_total - log_factor) / exponent)
    for _ in range(60):
        linear, curved = np.exp(root - log_total), np.exp(log_factor + exponent * root - log_total)
        total = linear + curved
        miss = np.log(total)
        step = miss * total / (linear + exponent * curved)
        root = root - step
        if not np.any((np.abs(step) * max(exponent, 1.0) > 1e-8) & (miss > 1e-14)):
            break
    return root


def p_norm(x: Array, p: float) -> float:
    largest = float(np.abs(x).max(initial=0.0))
    if p == np.inf or largest in (0.0, np.inf):
        return largest
    with np.errstate(over="ignore"):
        return float(largest * np.sum((np.abs(x) / largest) ** p) ** (1 / p))
