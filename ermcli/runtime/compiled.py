"""Inner loops compiled by numba. Loading it takes half a second, so import their modules only at need.

numba's cache is by module, and names the classes of a loop's arguments. To rename such a class, rename the
loop's module too, or the cache that an earlier version left will fail to load.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

# A loop releases Python's lock, and divides by zero as NumPy does.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable) -> Callable:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no folder that it may write its cache to
        return numba.njit(**_OPTIONS)(function)


def compiled_part(function: Callable) -> Callable:
    """For a function that only compiled loops call, which is then quicker to compile."""
    return register_jitable(**_OPTIONS)(function)


def _prefetch(_: Any, array: Any, index: Any) -> tuple[Any, Callable]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(8).as_pointer())
        settings = [ir.IntType(32)(each) for each in (0, 3, 1)]  # to read, into every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(each.type for each in settings)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [address, *settings])

    return numba.void(array, numba.intp), emit


# Within a compiled loop, prefetch(array, index) starts to bring that item into the processor's cache.
prefetch: Any = intrinsic(_prefetch)
