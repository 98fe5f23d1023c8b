"""How a cap on memory is shared between parsing, the rows that are kept, and the solver."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ermcli.data.options import parse_size
from ermcli.data.parts import core_count
from ermcli.errors import UsageError

MEGABYTE = 1_000_000
INTERPRETER = 250 * MEGABYTE  # with pandas and cvxpy loaded
LEAST_CAP = 350 * MEGABYTE
DEFAULT_SHARE = 0.7
# A piece of text, its tokens and its numbers are all alive while it is parsed.
PARSE_OVERHEAD = 12


@dataclass(frozen=True)
class Budget:
    free: int  # bytes under the cap, after the interpreter

    @staticmethod
    def of(memory: int | str | None) -> "Budget":
        cap = max(int(DEFAULT_SHARE * machine_memory()), LEAST_CAP) if memory is None else parse_size(memory)
        if cap < LEAST_CAP:
            raise UsageError(
                f"--memory {memory} is too small: the libraries take about {INTERPRETER // MEGABYTE}MB. "
                f"Give at least {LEAST_CAP // MEGABYTE}MB."
            )
        return Budget(cap - INTERPRETER)

    @property
    def threads(self) -> int:
        return max(1, min(core_count(), self.free // (150 * MEGABYTE)))

    @property
    def piece_bytes(self) -> int:
        return min(128 * MEGABYTE, self.free // (PARSE_OVERHEAD * (self.threads + 1)))

    @property
    def resident(self) -> int:
        """Rows may stay in memory up to here. Encoding and folds can each make a copy of them."""
        return self.free // 5

    @property
    def room(self) -> int:
        return self.free // 3


@cache
def machine_memory() -> int:
    """The machine's memory, or the tightest limit on this process's control groups."""
    import psutil

    files = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        for group in (Path(name), *Path(name).parents):
            folder = Path(f"/sys/fs/cgroup/{controllers}{group}")
            files += [folder / "memory.max", folder / "memory.limit_in_bytes"] * (
                controllers in ("", "memory")
            )
    limits = [int(text) for file in files if (text := _read(file)).isdecimal()]
    return min([psutil.virtual_memory().total, *limits])


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
