"""Searches on real tables, beside another checkout of erm. Each is a whole command, run once.

The first that compiles a loop takes a few seconds more, so run this twice after an install.

python -m benchmarks.earlier CHECKOUT FOLDER    # FOLDER holds AmesHousing.txt and adult.data
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.measure import timed

CASES = [
    ("compare", "AmesHousing.txt"),
    ("compare", "adult.data"),
    ("cv --loss hinge", "adult.data"),
]
TARGET = 8


def seconds(checkout: Path, words: list[str]) -> float:
    command = [sys.executable, "-m", "ermcli", *words]
    return timed(lambda: subprocess.run(command, cwd=checkout, check=True, capture_output=True))[0]


def main(checkout: str, folder: str) -> None:
    print("| Work | erm s | Earlier s | Speed-up | Target |\n|---|--:|--:|--:|--:|")
    for command, table in CASES:
        words = [*command.split(), str(Path(folder, table).resolve())]
        now, before = seconds(Path(__file__).parents[1], words), seconds(Path(checkout), words)
        print(
            f"| `erm {command}`, {table} | {now:.3g} | {before:.3g} | {before / now:.2g}× | {TARGET}× |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
