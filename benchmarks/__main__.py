"""Time erm beside its peers, and print the table of docs/performance.md.

python -m benchmarks           # every row; about ten minutes
python -m benchmarks lasso     # the rows whose name holds this text
"""

import itertools
import sys
from collections.abc import Iterator

from benchmarks import commands


def fit_results(wanted: str) -> Iterator[tuple]:
    from benchmarks import fits  # late, since a command's peak memory starts from that of this process

    yield from fits.results(wanted)


def main(wanted: str = "") -> None:
    print("| Work | erm s | MB | Peer | s | MB | Peer's excess | Speed-up | Target |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|")
    for name, target, found in itertools.chain(commands.results(wanted), fit_results(wanted)):
        own = found.pop("erm")
        first = f"{name} | {own.seconds:.3g} | {own.peak / 1e6:.0f}"
        for peer, result in found.items():
            figures = "skipped | | | |"
            if result is not None:
                excess = "" if result.excess is None else f"{result.excess:.0e}"
                ratio = result.seconds / own.seconds
                mark = "" if ratio >= target else " missed"
                figures = f"{result.seconds:.3g} | {result.peak / 1e6:.0f} | {excess} | {ratio:.3g}× | "
                figures += f"{target:.3g}×{mark}" if target else ""
            print(f"| {first} | {peer} | {figures} |", flush=True)
            first = "| |"


if __name__ == "__main__":
    main(*sys.argv[1:])
