"""Fixed effects beside pyfixest, and the price of intervals: `python -m benchmarks.inference [adult.data]`.

Each time is of the whole path from a frame: encoding, the check for rank, the fit and the errors.
"""

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ermcli
from benchmarks.measure import best_of, timed

ROWS, FIRMS, YEARS, SHOPS = 500_000, 10_000, 20, 1_000
NUMBERS = [f"x{at}" for at in range(5)]


class Case(NamedTuple):
    name: str
    effects: list[str]
    is_clustered: bool = True
    target: str = ""


CASES = [
    Case("10,000 firms, clustered", ["firm"], target="1×"),
    Case("10,000 firms, HC2 (pyfixest: HC1)", ["firm"], is_clustered=False),
    Case("and 20 years, clustered", ["firm", "year"]),
    Case("and 20 years, HC2 (pyfixest: HC1)", ["firm", "year"], is_clustered=False),
    Case("and 1,000 shops, clustered", ["firm", "shop"]),
    Case("and 1,000 shops, HC2 (pyfixest: HC1)", ["firm", "shop"], is_clustered=False),
]


def panel() -> pd.DataFrame:
    random = np.random.default_rng(0)
    sizes = {"firm": FIRMS, "year": YEARS, "shop": SHOPS}
    levels = {name: random.integers(size, size=ROWS) for name, size in sizes.items()}
    effects = sum(random.normal(size=sizes[name])[own] for name, own in levels.items())
    numbers = {name: effects + random.normal(size=ROWS) for name in NUMBERS}
    return pd.DataFrame(numbers | levels).assign(y=sum(numbers.values()) + effects + random.normal(size=ROWS))


def best_time(work: Callable[[], Any]) -> tuple[float, Any]:
    return best_of(lambda: timed(work), [timed(work), timed(work)])


def main(adult: str | None = None) -> None:
    logging.getLogger("ermcli").setLevel(logging.WARNING)  # pyfixest turns on every log
    import pyfixest

    warnings.simplefilter("ignore")
    frame = panel()
    print(
        "| 500,000 rows | `erm` | pyfixest | Ratio | Target | Errors differ by |\n|---|--:|--:|--:|--:|--:|"
    )
    for case in CASES:
        formula = " + ".join([*NUMBERS, *(f"C({name})" for name in case.effects)])
        cluster = "firm" if case.is_clustered else None
        own, model = best_time(partial(ermcli.intervals, frame, formula=f"y ~ {formula}", cluster=cluster))
        formula = f"y ~ {' + '.join(NUMBERS)} | {' + '.join(case.effects)}"
        peer, fit = best_time(
            partial(pyfixest.feols, formula, frame, {"CRV1": cluster} if cluster else "HC1")
        )
        gap = np.abs(model.intervals.se[1 : len(NUMBERS) + 1] / fit.se().to_numpy() - 1).max()
        print(f"| {case.name} | {own:.2f} s | {peer:.2f} s | {peer / own:.1f}× | {case.target} | {gap:.0e} |")
    if adult:
        plain, full = (best_time(partial(function, adult))[0] for function in (ermcli.fit, ermcli.intervals))
        print(f"\nadult: fit {plain:.2f} s, with intervals {full:.2f} s, or {full / plain:.2f} fits")


if __name__ == "__main__":
    main(*sys.argv[1:])
