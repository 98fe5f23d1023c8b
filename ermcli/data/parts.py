"""A table cut into parts, and passes over them. Memory, disk and Dask differ only here."""

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, reduce
from typing import Any, Generic, TypeVar

import numpy as np

from ermcli.arrays import Array

Part = TypeVar("Part")
Result = TypeVar("Result")


def add(left: Any, right: Any) -> Any:
    """Add numbers and arrays, join lists, and add tuples entry by entry."""
    return tuple(map(add, left, right)) if isinstance(left, tuple) else left + right


class Parts(ABC, Generic[Part]):
    """At least one part, in a fixed order. Functions given to it must be pure and safe to run twice."""

    in_memory = False
    # Bytes that a caller may spend on gathered rows or d × d matrices, copies included.
    room: int = 4 << 30

    @abstractmethod
    def map(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        """One pass: the function's result for each part, in order."""

    @abstractmethod
    def view(self, function: Callable[[Part], Result]) -> "Parts[Result]":
        """New parts of the same kind, from a function cheap enough to run again on every pass."""

    def store(self, function: Callable[[Part], Result]) -> "Parts[Result]":
        """Like `view`, for a function that is worth running only once."""
        return self.view(function)

    def total(self, function: Callable[[Part], Any], merge: Callable[[Any, Any], Any] = add) -> Any:
        """One pass, merged in order, so that the result does not depend on timing."""
        return reduce(merge, self.map(function))

    def joined(self, per_row: Callable[[Part], Array]) -> Array:
        """One pass that brings a value for every row into memory."""
        return np.concatenate(list(self.map(per_row)))


class MemoryParts(Parts[Part]):
    in_memory = True

    def __init__(self, parts: Iterable[Part], room: int = Parts.room) -> None:
        self.parts = list(parts)
        self.room = room

    def map(self, function: Callable[[Part], Result]) -> Iterator[Result]:
        # Work that is already on a side thread has its share of the cores.
        if len(self.parts) == 1 or threading.current_thread() is not threading.main_thread():
            return map(function, self.parts)
        # This thread takes parts too: waking it for each result would cost more than a light pass itself.
        results: list[Any] = [None] * len(self.parts)
        waiting = deque(range(len(self.parts)))
        failures: dict[int, Exception] = {}

        def work() -> None:
            with suppress(IndexError):  # none left
                while not failures:
                    at = waiting.popleft()
                    try:
                        results[at] = function(self.parts[at])
                    except Exception as error:
                        failures[at] = error

        helpers = [_pool().submit(work) for _ in range(min(core_count(), len(self.parts)) - 1)]
        try:
            work()
        finally:
            waiting.clear()
            wait(helpers)
        if failures:
            raise failures[min(failures)]  # the same one on every run
        return iter(results)

    def view(self, function: Callable[[Part], Result]) -> "MemoryParts[Result]":
        return MemoryParts(self.map(function), self.room)


def map_ahead(
    function: Callable[[Part], Result], items: Iterable[Part], threads: int
) -> Generator[Result, None, None]:
    """Results in order, holding only a few items at a time, however many there are."""
    if threads == 1 or threading.current_thread() is not threading.main_thread():
        yield from map(function, items)
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(_pool().submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # Nothing may still be writing when the caller removes its files.
        wait([future for future in running if not future.cancel()])


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count())
