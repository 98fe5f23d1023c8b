"""Local search on the zero-one objective: along a line, one sort finds the best point."""

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.nonconvex.deadline import Deadline
from ermcli.solve.nonconvex.tally import Tally

MOST_ROWS_HELD = 60


def descend(tally: Tally, theta: Array, rng: np.random.Generator, deadline: Deadline) -> Array:
    """Move along random lines until many in a row bring no gain."""
    objective, fruitless = tally.offer(theta), 0
    while fruitless < min(10 * tally.live.sum(), 100) and objective > 0:
        deadline.check()
        margins = tally.margins(theta)
        moved = best_on_line(tally, theta, margins, _direction(tally, theta, margins, rng))
        reached = tally.offer(moved)
        fruitless = 0 if reached < objective * (1 - 1e-4) else fruitless + 1
        if reached <= objective:  # level moves cross plateaus
            theta, objective = moved, reached
    return theta


def best_on_line(tally: Tally, theta: Array, margins: Array, direction: Array) -> Array:
    rates = tally.margins(direction) - tally.head_start
    moving = np.flatnonzero(np.abs(rates) > 1e-11 * np.abs(rates).max())
    low, high = _allowed_steps(tally, theta, direction)
    if not len(moving) or low >= high:
        return theta
    crossings = (tally.goal - margins[moving]) / rates[moving]
    order = np.argsort(crossings)
    crossings, changes = crossings[order], (-np.sign(rates[moving]) * tally.shares[moving])[order]
    risks = np.append(0.0, np.cumsum(changes))  # between crossings, up to a constant
    beyond = 2 / np.abs(rates).max() + 1e-3 * np.abs(crossings[[0, -1]])
    edges = np.clip(np.r_[crossings[0] - beyond[0], crossings, crossings[-1] + beyond[1]], low, high)
    left, right = edges[:-1], edges[1:]
    risks[right - left <= 1e-11 * (np.abs(left) + 1 / np.abs(rates).max())] = np.inf
    if not tally.goal:
        at = risks.argmin()
        return tally.restraint.allowed(theta + (left[at] + right[at]) / 2 * direction)

    # The penalty is least near the step that shrinks the weights most, so only the best risks
    # met on the way out from there can win.
    penalty = tally.restraint.penalty
    leaning = direction * (penalty.unit**2 + penalty.square)
    centre = -(leaning @ theta) / (leaning @ direction or 1.0)
    steps = np.clip(centre, left + 1e-6 * (right - left), right - 1e-6 * (right - left))
    outwards = np.argsort(np.abs(steps - centre))
    records = outwards[np.unique(np.minimum.accumulate(risks[outwards]), return_index=True)[1]]
    records = records[np.unique(np.geomspace(1, len(records), 20).round().astype(int) - 1)]
    points = [tally.restraint.allowed(theta + step * direction) for step in steps[records]]
    return points[np.argmin(risks[records] + [penalty.value(point) for point in points])]


def best_threshold(tally: Tally) -> float:
    """If the model is just a cut on one column, offer the best and give its risk. Otherwise give 0."""
    rows, restraint, columns = tally.rows, tally.restraint, np.flatnonzero(tally.live[:-1])
    plain = not tally.goal and tally.problem.intercept and rows.offset is None and not len(restraint.bound)
    if not plain or len(columns) != 1:
        return 0.0
    least, axis = tally.objective, np.arange(tally.scaling.width) == columns[0]
    for sign in (1.0, -1.0):
        if restraint.lower[columns[0]] < sign < restraint.upper[columns[0]]:
            values, place = np.unique(rows.features.times(sign * axis), return_inverse=True)
            changes = np.bincount(place, rows.target * tally.shares)
            risks = tally.shares[rows.target < 0].sum() + np.cumsum(changes)  # with the cut after each value
            at = risks[:-1].argmin()
            tally.offer(tally.scaling.point_of(sign * axis, -values[at : at + 2].mean()))
            least = min(least, risks[at])
    return least


def _direction(tally: Tally, theta: Array, margins: Array, rng: np.random.Generator) -> Array:
    """In a few coordinates, keeping to the equalities and holding still some rows that are barely right."""
    restraint, live = tally.restraint, np.flatnonzero(tally.live)
    if rng.random() < 0.1:
        direction, chosen = theta.copy(), live
    else:
        size = round(np.exp(rng.uniform(0, np.log(min(len(live), MOST_ROWS_HELD) + 0.49))))
        # A weight at zero is mostly there for a reason.
        urgency = rng.random(len(live)) * np.where((theta[live] == 0) & ~restraint.free[live], 0.8, 1.0)
        chosen = live[np.argsort(-urgency)[: size + restraint.equal.sum()]]
        direction = np.zeros(len(theta))
        direction[chosen] = rng.normal(size=len(chosen))
        right = np.flatnonzero(margins >= tally.goal)
        if count := min(int(rng.integers(size)), len(right)):
            near = right[np.argpartition(margins[right], count - 1)[:count]]
            return _held(
                direction, chosen, np.vstack([restraint.matrix[restraint.equal], tally.design(near)])
            )
    return _held(direction, chosen, restraint.matrix[restraint.equal])


def _held(direction: Array, chosen: Array, still: Array) -> Array:
    if len(still):
        still, wanted = still[:, chosen], direction[chosen]
        left = wanted - np.linalg.lstsq(still, still @ wanted)[0]
        direction[chosen] = left * (np.abs(left) > 1e-9 * np.abs(wanted).max())
    return direction


def _allowed_steps(tally: Tally, theta: Array, direction: Array) -> tuple[float, float]:
    restraint = tally.restraint
    matrix, bound = restraint.matrix[~restraint.equal], restraint.bound[~restraint.equal]
    rates = np.concatenate([direction, -direction, matrix @ direction])
    room = np.concatenate([restraint.upper - theta, theta - restraint.lower, bound - matrix @ theta])
    ends = [np.maximum(room[side], 0.0) / rates[side] for side in (rates < 0, rates > 0)]
    return ends[0].max(initial=-np.inf), ends[1].min(initial=np.inf)
