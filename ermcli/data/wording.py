"""Phrases that notes and errors about tables share."""

from collections.abc import Mapping, Sequence


def quoted(text: str) -> str:
    """Short enough for a sentence, with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "…")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Sequence[str], most: int = 6) -> str:
    rest = len(phrases) - most
    return ", ".join(phrases[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def named(names: Sequence[str]) -> str:
    return listed([quoted(name) for name in names])


def dropped_notes(dropped: Mapping[str, int]) -> list[str]:
    return [f"Dropped {counted(count, 'row')} with {reason}." for reason, count in sorted(dropped.items())]
