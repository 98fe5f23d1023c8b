"""Lower layers say what they are doing; whoever listens decides how to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(activity: str, fraction: float | None = None) -> None:
    if listener := _listener.get():
        listener(activity, fraction)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send this thread's reports to `listener`; None silences an inner step."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
