"""Along a path on a wide table, locate on the few columns that pressed hardest at the last λ."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.restraint import Duals
from ermcli.solve.rowstate import PerRow
from ermcli.solve.task import Candidate, Task

LEAST_WIDTH = 1000
NEARLY = 0.93  # of the pressure at which a weight leaves zero


def screened(task: Task, start: Candidate, locate: Callable[[Task, Candidate], Candidate]) -> Candidate:
    """`locate` on a copy of those columns, widened until a pass over all finds none that was missed."""
    risk, restraint, scaling = task.risk, task.restraint, task.risk.scaling
    gradient = risk.latest_pull
    if (
        gradient is None
        or scaling.width < LEAST_WIDTH
        or not (risk.rows.in_memory and restraint.penalty.sparse)
    ):
        return locate(task, start)
    chosen, candidate = task.support(start.theta), start
    while True:
        pressure = task.pressure(gradient, candidate.duals.prices)
        if candidate is not start and not (pressure[~chosen] > 1).any():
            return candidate
        chosen |= task.live & (pressure > NEARLY)
        columns = np.flatnonzero(chosen[: -scaling.classes].reshape(scaling.width, -1).any(axis=1))
        if not 0 < 4 * len(columns) < scaling.width:
            return locate(task, candidate)
        candidate = _on_columns(task, candidate, columns, locate)
        gradient = risk.pull(candidate.multipliers)[0]


def _on_columns(
    task: Task, start: Candidate, columns: Array, locate: Callable[[Task, Candidate], Candidate]
) -> Candidate:
    risk, scaling = task.risk, task.risk.scaling
    which = (
        np.append(columns, scaling.width)[:, None] * scaling.classes + np.arange(scaling.classes)
    ).ravel()
    rows = risk.rows.view(lambda block: replace(block, features=block.features.columns(columns)))
    narrow = replace(
        risk,
        rows=rows,
        scaling=scaling.restricted(columns),
        cells=rows.total(lambda block: block.features.cells),
        dense_width=int(np.searchsorted(columns, risk.dense_width)),
    )
    part = Task(narrow, task.restraint.restricted(which), task.live[which])
    duals = Duals(start.duals.slope[which], start.duals.prices)
    found = locate(part, Candidate(narrow.at(start.theta[which]), PerRow(), 0.0, duals))
    theta, slope = np.zeros(scaling.size), np.zeros(scaling.size)
    theta[which], slope[which] = found.theta, found.duals.slope
    ids, multipliers = rows.joined(lambda block: block.ids), rows.joined(found.multipliers.of)
    return Candidate(
        risk.at(theta), PerRow().overridden(ids, multipliers), found.width, Duals(slope, found.duals.prices)
    )
