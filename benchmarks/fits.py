"""`ermcli.fit` beside its peers on the same objective. Each tool runs warm, in a process of its own."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

from benchmarks import contenders as tools
from benchmarks import tables
from benchmarks.contenders import Fitted, Goal
from benchmarks.measure import Result, best_of, peak_bytes

Tool = Callable[..., Fitted]
WITHIN = 1e-6
PATIENCE = 30  # seconds; after a run this long, a peer is not asked to come any nearer


@dataclass(frozen=True)
class Case:
    name: str
    table: Callable[[], tables.Table]
    goal: Goal
    peers: dict[str, Tool]
    target: float  # 0 for none
    own: Tool = tools.erm


TALL = partial(tables.dense, 1_000_000, 50)
WIDE = partial(tables.dense, 500, 20_000)
WORDS = partial(tables.words, 100_000, 50_000)
SVMS = {"ReHLine": tools.rehline, "LinearSVC": tools.linear_svc}
SKLEARN = {"scikit-learn": tools.scikit_learn}
LIBLINEAR = {"LIBLINEAR to 1e-6": tools.liblinear}
PFN = {"quantreg pfn": tools.quantreg_pfn}
CASES = [
    Case("hinge + l2, 1,000,000 × 50", TALL, Goal("hinge", "l2", 1e-4), SVMS, 3),
    Case("hinge + l2, the same, correlation 0.9", partial(TALL, 0.9), Goal("hinge", "l2", 1e-4), SVMS, 3),
    Case(
        "logistic + l2, 1,000,000 × 50", TALL, Goal("logistic", "l2", 1e-4), SKLEARN | {"glum": tools.glum}, 4
    ),
    Case("Huber + l2, 1,000,000 × 50", TALL, Goal("huber", "l2", 1e-4), {"ReHLine": tools.rehline}, 4),
    Case("absolute, 1,000,000 × 50", TALL, Goal("absolute", "none", 0), PFN, 8),
    Case("quantile 0.9, 1,000,000 × 50", TALL, Goal("quantile", "none", 0, tau=0.9), PFN, 8),
    Case("lasso, 1,000,000 × 50", TALL, Goal("squared", "l1", 0.01), SKLEARN, 1.5),
    Case("ridge, 1,000,000 × 50", TALL, Goal("squared", "l2", 0.01), SKLEARN, 1.5),
    Case(
        "hinge + l2, 20,000 × 50",
        partial(tables.dense, 20_000, 50),
        Goal("hinge", "l2", 1e-3),
        {"whole in Clarabel": tools.whole_in_clarabel},
        100,
    ),
    Case("lasso, 500 × 20,000", WIDE, Goal("squared", "l1", 0.2), {"celer": tools.celer}, 1),
    Case(
        "lasso CV, 500 × 20,000",
        WIDE,
        Goal("squared", "l1", 0),
        {"cv.glmnet": tools.cv_glmnet},
        2,
        tools.erm_cv,
    ),
    Case("hinge + l2, sparse 100,000 × 50,000", WORDS, Goal("hinge", "l2", 1e-5, False), LIBLINEAR, 1),
    Case("logistic + l1, sparse 100,000 × 50,000", WORDS, Goal("logistic", "l1", 1e-5, False), LIBLINEAR, 1),
    Case(
        "hinge + l2, 20,000 × 1,000",
        partial(tables.dense, 20_000, 1000),
        Goal("hinge", "l2", 1e-3, False),
        LIBLINEAR,
        1,
    ),
    Case("hinge + l2, raw breast cancer", tables.breast_cancer, Goal("hinge", "l2", 1e-3), SVMS, 0),
]


def _run(case: Case, tool: Tool, optimum: float | None) -> tuple[float, int, float | None]:
    """Seconds, peak bytes, and the objective reached."""
    warnings.simplefilter("ignore")
    table, goal = case.table(), case.goal
    earlier = []
    if tool is tools.liblinear:
        for exponent in range(1, 10):
            earlier = [tool(table, goal, 10.0**-exponent)]
            seconds, weights, intercept = earlier[0]
            if seconds > PATIENCE or goal.objective(table, weights, intercept) <= optimum * (1 + WITHIN):
                break
        tool = partial(tool, tol=10.0**-exponent)
    elif tool is not tools.quantreg_pfn:
        tool(table.head(len(table.numbers) // 10 + 100), goal)
    seconds, weights, intercept = best_of(lambda: tool(table, goal), earlier)
    return seconds, peak_bytes(), None if weights is None else goal.objective(table, weights, intercept)


def _apart(case: Case, tool: Tool, optimum: float | None) -> tuple[float, int, float | None]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, case, tool, optimum).result()


def results(wanted: str) -> Iterator[tuple[str, float, dict[str, Result | None]]]:
    for case in (case for case in CASES if wanted in case.name):
        seconds, peak, optimum = _apart(case, case.own, None)
        found: dict[str, Result | None] = {"erm": Result(seconds, peak, None)}
        for name, tool in case.peers.items():
            try:
                seconds, peak, objective = _apart(case, tool, optimum)
                found[name] = Result(seconds, peak, objective and objective / optimum - 1)
            except ImportError:
                found[name] = None
        yield case.name, case.target, found
