"""Proximal maps of reach·‖x‖ at sizes x ≥ 0 that lie outside the ball which maps to zero."""

import numpy as np

from ermcli.arrays import Array
from ermcli.objective.numerics import log_power_root, p_norm
from ermcli.objective.penalty import Proximal


def max_norm_prox(sizes: Array, reach: float) -> Proximal:
    """Cut the largest sizes to one level, taking `reach` off in all."""
    behind = sizes.max() - sizes
    ranked = np.sort(behind)
    cut = np.min((reach + np.cumsum(ranked)) / np.arange(1, len(sizes) + 1))
    taken = np.maximum(cut - behind, 0.0)
    return Proximal(np.minimum(sizes, sizes.max() - cut), taken / taken.sum(), (taken > 0) / reach)


def p_norm_prox(sizes: Array, reach: float, p: float) -> Proximal:
    """The answer is N·u, where N·u + reach·u^(p−1) = sizes and ‖u‖ = 1: a search for the one number N."""
    whole = p_norm(sizes, p)
    log_sizes = np.log(np.maximum(sizes / whole, 1e-300))
    share = reach / whole
    low, high = 0.0, 1.0
    # The first guess is exact to first order in the reach.
    norm = max(1 - share * float(np.exp(2 * (p - 1) * log_sizes).sum()), 0.5)
    for _ in range(100):
        log_u = log_power_root(log_sizes - np.log(norm), np.log(share / norm), p - 1)
        top = log_u.max()
        parts = np.exp(p * (log_u - top))
        miss = top + np.log(parts.sum()) / p  # log ‖u‖
        low, high = (norm, high) if miss > 0 else (low, norm)
        softness = norm * np.exp(np.minimum((2 - p) * log_u, 600.0)) / (p - 1)
        rate = float(parts @ (softness / (softness + share))) / parts.sum() / norm
        # Newton's method on 1/‖u‖, which is linear in N when p = 2.
        step = np.expm1(miss) / max(rate, 1e-300)
        if abs(step) <= 1e-14 * norm or abs(miss) * p <= 1e-14 or high - low <= 1e-15 * high:
            break
        norm = norm + step if low < norm + step < high else (low + high) / 2
    slope = np.exp((p - 1) * (log_u - miss))
    # Subtracting is the more exact where little is taken off, and the product where most is.
    point = np.where(reach * slope < sizes / 2, sizes - reach * slope, whole * norm * np.exp(log_u))
    return Proximal(point, slope, 1 / (reach + whole * softness))
