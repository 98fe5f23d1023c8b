"""The mixed-integer problem: which rows to give up, given what is known to hold for all weights.

It is a relaxation, so its bound is a true one; what it proposes must be checked.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ermcli import progress
from ermcli.arrays import Array
from ermcli.solve.nonconvex.deadline import Deadline
from ermcli.solve.nonconvex.geometry import Geometry
from ermcli.solve.nonconvex.tally import Tally

OBJECTIVE_SIZE = 1e4  # HiGHS's tolerances are absolute, so this sets how fine they are


class Proposal(NamedTuple):
    bound: float
    given_up: Array | None = None  # each row's share, from 0 to 1
    theta: Array | None = None


class Master:
    def __init__(self, tally: Tally, deadline: Deadline, seed: int) -> None:
        self.tally, self.deadline, self.seed = tally, deadline, seed
        self.geometry = Geometry(tally)
        # The least penalty at which each set of rows is all right: inf for a conflict.
        self.prices: dict[tuple[int, ...], float] = {}

    def learn(self, rows: Array, price: float = np.inf) -> bool:
        """Whether this was news."""
        key = tuple(sorted(rows.tolist()))
        if news := price > self.prices.get(key, 0.0) * (1 + 1e-12):
            self.prices[key] = price
        return news

    def solve(self, cutoff: float, whole: bool) -> Proposal:
        """Any choice within `cutoff` if rows are given up `whole`; else the best choice of shares."""
        import cvxpy as cp

        tally = self.tally
        unit = tally.grain or tally.objective / OBJECTIVE_SIZE
        given_up = cp.Variable(len(tally.rows), boolean=whole, bounds=None if whole else [0, 1])
        paid = cp.Variable(bounds=[0, OBJECTIVE_SIZE * tally.goal])
        cost = (tally.shares / unit) @ given_up + paid
        conditions = [cost <= cutoff / unit] if whole else []
        if self.prices:
            sizes = [len(rows) for rows in self.prices]
            members = sparse.csr_array(
                (np.ones(sum(sizes)), np.concatenate(list(self.prices)), np.append(0, np.cumsum(sizes))),
                shape=(len(sizes), len(tally.rows)),
            )
            prices = np.array(list(self.prices.values())) / unit
            # A price above the best objective rules the set out as a conflict would.
            worth = np.where(prices > 1.001 * tally.objective / unit, 0.0, 1 / np.maximum(prices, 1.0))
            needed = np.minimum(prices, 1.0)
            conditions.append(members @ given_up + worth * paid >= needed)
        theta = None
        if whole:
            theta, links = self.geometry.links(given_up, paid, unit)
            conditions += links
        data = cp.Problem(cp.Minimize(cost), conditions).get_problem_data("HIGHS")[0]
        bound, values = self._run(data, whole)
        bound = min(bound * unit, cutoff) if whole else bound * unit
        if values is None:
            return Proposal(bound)
        starts = data["param_prob"].var_id_to_col
        shares, point = (
            None if variable is None else values[starts[variable.id] :][: variable.size]
            for variable in (given_up, theta)
        )
        return Proposal(bound, shares, point)

    def _run(self, data: dict[str, Any], whole: bool) -> tuple[float, Array | None]:
        """The bound and the point. Through cvxpy's own call, HiGHS could not be interrupted."""
        import highspy

        highs, matrix, infinity = highspy.Highs(), data["A"].tocsr(), np.full(len(data["c"]), np.inf)
        options = {
            "output_flag": False,
            "threads": 1,
            "random_seed": self.seed % 2**31,
            "time_limit": self.deadline.left,
            "mip_rel_gap": 0.0,
            "mip_abs_gap": 0.0,
            "mip_feasibility_tolerance": 1e-8,
            "mip_max_improving_sols": 1,
        }
        for name, value in options.items():
            highs.setOptionValue(name, value)
        lower = -infinity if data["lower_bounds"] is None else data["lower_bounds"].copy()
        upper = infinity if data["upper_bounds"] is None else data["upper_bounds"].copy()
        binary = np.array(data["bool_vars_idx"], dtype=np.int32)
        lower[binary], upper[binary] = 0.0, 1.0
        highs.addVars(len(lower), lower, upper)
        highs.changeColsCost(len(lower), np.arange(len(lower)), data["c"])
        highs.changeColsIntegrality(len(binary), binary, np.ones(len(binary), np.uint8))
        floor = np.where(np.arange(len(data["b"])) < data["dims"].zero, data["b"], -np.inf)
        highs.addRows(len(floor), floor, data["b"], matrix.nnz, matrix.indptr, matrix.indices, matrix.data)

        highs.HandleUserInterrupt = True
        worker = threading.Thread(target=highs.run, daemon=True)
        worker.start()
        try:
            while worker.is_alive() and self.deadline.left:
                worker.join(min(0.1, self.deadline.left))
                progress.report("Branching" if whole else "Bounding the errors", self.deadline.fraction)
        finally:
            highs.cancelSolve()
            worker.join(0.4)
        if worker.is_alive():
            return 0.0, None
        status, info, statuses = highs.getModelStatus(), highs.getInfo(), highspy.HighsModelStatus
        if status == statuses.kInfeasible:
            return (np.inf if whole else 0.0), None
        stopped = (statuses.kTimeLimit, statuses.kInterrupt, statuses.kSolutionLimit)
        if status != statuses.kOptimal and not (whole and status in stopped):
            return 0.0, None
        offered = info.primal_solution_status == highspy.kSolutionStatusFeasible
        bound = info.mip_dual_bound if whole else info.objective_function_value
        return bound, np.array(highs.getSolution().col_value) if offered else None
