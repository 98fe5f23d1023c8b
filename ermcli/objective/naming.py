"""Finding the weights that an option names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ermcli.errors import UsageError, suggestion


def find_weights(pattern: str, names: Sequence[str], columns: Sequence[str], flag: str) -> list[int]:
    """Positions of the weights with this name or column: exact, else in any case, else as a glob."""
    folded = pattern.strip().casefold()
    for matches in (
        lambda name: name == pattern,
        lambda name: name.strip().casefold() == folded,
        lambda name: fnmatchcase(name.casefold(), folded),
    ):
        if found := [
            at for at, pair in enumerate(zip(names, columns, strict=True)) if any(map(matches, pair))
        ]:
            return found
    raise UsageError(f"{flag} names {pattern!r}, which is not in the model. {suggestion(pattern, names)}")
