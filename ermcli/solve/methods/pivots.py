"""The compiled steps of the active-set method. `active_set` has the equations.

Plain loops stand for NumPy's array expressions here, since those take numba seconds to compile.
"""

from typing import NamedTuple

import numpy as np

from ermcli.arrays import Array
from ermcli.runtime.compiled import compiled, compiled_part
from ermcli.solve.scaled.basis import ON_FACE, ActiveBasis

NO_KINK = NO_EDGE = -1
# Releasing kinks before the face's minimum is reached saves steps, but can jam in ever shorter zigzags.
MOST_BLOCKED = 20  # steps in a row that end on a kink, after which no more is released until one does not
FLAT = 0.01  # of the tolerance: a line search ends at a slope this near 0


class Terms(NamedTuple):
    """The objective: each kink's row in CSR form and its two slopes, and the diagonal Hessian."""

    starts: Array
    columns: Array
    cells: Array
    low: Array
    high: Array
    curvature: Array
    metric: Array  # the curvature, with a floor


@compiled
def pivot(
    terms: Terms,
    basis: ActiveBasis,
    gradient: Array,
    watched: Array,
    residuals: Array,
    radius: float,
    tolerance: float,
    most: int,
) -> tuple[int, bool]:
    """Take steps, as if only the `watched` kinks, which have these `residuals`, could be crossed.

    Stops once θ has moved by `radius`. Gives the number of steps, and whether no edge descends.
    """
    theta, multipliers, edges, held, is_held = basis
    size, moves, travel = len(theta), np.zeros(len(watched)), np.zeros(len(theta))
    blocked = MOST_BLOCKED
    for count in range(most):
        amounts, edge, has_face = _descending(terms, basis, gradient, tolerance, blocked >= MOST_BLOCKED)
        if edge == NO_EDGE and not has_face:
            return count, True
        if edge != NO_EDGE and held[edge] >= 0:
            _put_on_side(terms, multipliers, gradient, held[edge], amounts[edge] > 0)
            is_held[held[edge]] = False
        direction = _times(edges, amounts, 0 if has_face else edge, size if has_face else edge + 1)
        slope = rise = square = outward = room = 0.0
        for at in range(size):
            slope += gradient[at] * direction[at]
            rise += terms.curvature[at] * direction[at] ** 2
            square += direction[at] ** 2
            outward += travel[at] * direction[at]
            room -= travel[at] ** 2
        furthest = (np.sqrt(outward**2 + square * (room + radius**2)) - outward) / square
        slope += FLAT * tolerance * np.sqrt(square)
        length, kink = _line_search(
            terms, basis, gradient, watched, residuals, moves, direction, slope, rise, furthest
        )
        for at in range(size):
            theta[at] += length * direction[at]
            travel[at] += length * direction[at]
            gradient[at] += length * direction[at] * terms.curvature[at]
        if edge != NO_EDGE and (has_face or kink == NO_KINK):
            _join_face(terms, basis, edge)
            edge = NO_EDGE
        blocked = 0 if kink == NO_KINK else blocked + 1
        if kink != NO_KINK:
            _hold(terms, basis, kink, edge)
        if not length < furthest:
            return count + 1, False
    return most, False


@compiled_part
def _descending(
    terms: Terms, basis: ActiveBasis, gradient: Array, tolerance: float, is_jammed: bool
) -> tuple[Array, int, bool]:
    """Newton's step in units of the edges, the edge that it releases, and whether it moves on the face."""
    _, multipliers, edges, held, _ = basis
    size = len(held)
    slopes, squares, amounts = np.zeros(size), np.zeros(size), np.zeros(size)
    for at in range(size):
        row, part = edges[at], gradient[at]
        for edge in range(size):
            slopes[edge] += part * row[edge]
            squares[edge] += row[edge] ** 2
    steepest, best, best_excess, on_face, has_face = 0.0, NO_EDGE, 0.0, 0.0, False
    for edge in range(size):
        kink, excess = held[edge], -slopes[edge]
        if kink >= 0:
            wanted = multipliers[kink] + excess
            excess = wanted - min(max(wanted, terms.low[kink]), terms.high[kink])
        steepness = excess**2 / squares[edge]
        if kink == ON_FACE:
            # Along an edge with little curvature, a slope that is only rounding would swamp the step.
            amounts[edge] = excess if steepness > tolerance**2 else 0.0
            on_face, has_face = max(on_face, steepness), True
        elif steepness > steepest:
            steepest, best, best_excess = steepness, edge, excess
    if not max(steepest, on_face) > tolerance**2:
        return amounts, NO_EDGE, False
    if steepest < on_face or (is_jammed and on_face > tolerance**2):
        return amounts, NO_EDGE, True
    amounts[best] = best_excess / _metric_square(terms, edges, best)
    return amounts, best, has_face


@compiled_part
def _line_search(
    terms: Terms,
    basis: ActiveBasis,
    gradient: Array,
    watched: Array,
    residuals: Array,
    moves: Array,
    direction: Array,
    slope: float,
    rise: float,
    furthest: float,
) -> tuple[float, int]:
    """The exact minimum along the direction, and the kink that it lies on. Those before it change sides."""
    starts, columns, cells, low, high, _, _ = terms
    multipliers, is_held = basis.multipliers, basis.is_held
    furthest = min(furthest, -slope / rise)
    ahead, lengths, count = np.empty(len(watched), np.uint32), np.empty(len(watched)), 0
    within, jumps, longest = furthest, 0.0, 0.0
    for at in range(len(watched)):
        kink, move = watched[at], 0.0
        if not is_held[kink]:
            for place in range(starts[kink], starts[kink + np.uint32(1)]):
                move += cells[place] * direction[columns[place]]
        moves[at] = move
        if abs(residuals[at]) < within * abs(move) and (move < 0) == (multipliers[kink] == high[kink]):
            ahead[count], lengths[at], count = at, max(-residuals[at] / move, 0.0), count + 1
            jumps, longest = jumps + (high[kink] - low[kink]) * abs(move), max(longest, lengths[at])
            if slope + jumps >= 0:  # these alone would end the search, so kinks beyond them do not count
                within, jumps, longest = longest, 0.0, 0.0

    # Quickselect: `ahead` is cut about a trial length until the slope changes sign.
    crossed, end, length, found = 0, count, furthest, NO_KINK
    while crossed < end:
        middle = (crossed + end) // 2
        trial, ahead[middle] = ahead[middle], ahead[end - 1]
        cut, jumps = crossed, 0.0
        for place in range(crossed, end - 1):
            at = ahead[place]
            if lengths[at] < lengths[trial] or (lengths[at] == lengths[trial] and at < trial):
                jumps += (high[watched[at]] - low[watched[at]]) * abs(moves[at])
                ahead[place], ahead[cut], cut = ahead[cut], at, cut + 1
        ahead[end - 1] = ahead[cut]
        ahead[cut] = trial
        before = slope + jumps + rise * lengths[trial]
        own = (high[watched[trial]] - low[watched[trial]]) * abs(moves[trial])
        if before + own < 0:
            slope, crossed = slope + jumps + own, cut + 1
        elif before < 0:
            crossed, length, found = cut, lengths[trial], watched[trial]
            break
        else:
            end = cut
    if found == NO_KINK:
        length = min(furthest, -slope / rise)
    for place in range(crossed):
        _put_on_side(terms, multipliers, gradient, watched[ahead[place]], moves[ahead[place]] > 0)
    for at in range(len(watched)):
        residuals[at] += length * moves[at]
    return length, found


@compiled_part
def _put_on_side(terms: Terms, multipliers: Array, gradient: Array, kink: int, is_high: bool) -> None:
    slope = terms.high[kink] if is_high else terms.low[kink]
    for place in range(terms.starts[kink], terms.starts[kink + 1]):
        gradient[terms.columns[place]] += (slope - multipliers[kink]) * terms.cells[place]
    multipliers[kink] = slope


@compiled_part
def _join_face(terms: Terms, basis: ActiveBasis, edge: int) -> None:
    """The edge is one more direction on the face, so the others are made conjugate to it."""
    edges, rates = basis.edges, np.zeros(len(basis.held))
    length = np.sqrt(_metric_square(terms, edges, edge))
    for at in range(len(edges)):
        _add(rates, terms.metric[at] * edges[at, edge] / length, edges[at])
    _exchange(edges, edge, rates)
    basis.held[edge] = ON_FACE


@compiled_part
def _hold(terms: Terms, basis: ActiveBasis, kink: int, edge: int) -> None:
    """The kink takes over this edge, or else the one direction on the face that is left to move it."""
    edges, held, size = basis.edges, basis.held, len(basis.held)
    rates = np.zeros(size)
    for place in range(terms.starts[kink], terms.starts[kink + 1]):
        _add(rates, terms.cells[place], edges[terms.columns[place]])
    if edge == NO_EDGE:  # a Householder reflection of the face's edges
        mirror, square, largest = np.zeros(size), 0.0, -1.0
        for other in range(size):
            if held[other] == ON_FACE:
                mirror[other], square, rates[other] = rates[other], square + rates[other] ** 2, 0.0
                if abs(mirror[other]) > largest:
                    edge, largest = other, abs(mirror[other])
        length = np.copysign(np.sqrt(square), mirror[edge])
        mirror[edge] += length
        rates[edge], images = -length, _times(edges, mirror, 0 * size, size)
        for at in range(size):
            _add(edges[at], -images[at] / (length * mirror[edge]), mirror)
    _exchange(edges, edge, rates)
    held[edge], basis.is_held[kink] = kink, True


@compiled_part
def _exchange(edges: Array, edge: int, rates: Array) -> None:
    """The simplex pivot: a quantity that the edges moved at these rates is now moved by this one alone."""
    for at in range(len(edges)):
        part = edges[at, edge] / rates[edge]
        _add(edges[at], -part, rates)
        edges[at, edge] = part


@compiled_part
def _metric_square(terms: Terms, edges: Array, edge: int) -> float:
    square = 0.0
    for at in range(len(edges)):
        square += terms.metric[at] * edges[at, edge] ** 2
    return square


@compiled_part
def _times(edges: Array, amounts: Array, first: int, end: int) -> Array:
    """For amounts that are 0 outside this range."""
    product = np.zeros(len(edges))
    for at in range(len(edges)):
        total = 0.0
        for edge in range(np.uint32(first), np.uint32(end)):
            total += edges[at, edge] * amounts[edge]
        product[at] = total
    return product


@compiled_part
def _add(total: Array, factor: float, vector: Array) -> None:
    if factor:
        for at in range(len(total)):
            total[at] += factor * vector[at]
