"""How the kernels are compiled.

They work through raw pointers. Array views would count references and test for negative indices,
which at a few terms costs more than the arithmetic. So `Fits` checks every shape and slot before
a call. There is no fast-math: it would optimise the compensated sums away.
"""

import functools
from collections.abc import Callable
from importlib.resources import files
from types import FunctionType
from typing import Any, cast

import xxhash
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from olstream.compiled import Function, cached

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCES = sorted(files(__package__).iterdir(), key=lambda file: file.name)
_VERSION = xxhash.xxh32_hexdigest(
    b"".join(file.read_bytes() for file in _SOURCES if file.name.endswith(".py"))
)


def compiled(function: Function) -> Function:
    """A function that only other compiled functions call."""
    return cast(Function, njit(function, **_INTERNAL))


def inlined(function: Function) -> Function:
    """The same, for one so small or so hot that a call would show."""
    return cast(Function, njit(function, forceinline=True, **_INTERNAL))


@functools.cache
def _entry(function: Any, case: str) -> Any:
    twin = FunctionType(function.__code__, function.__globals__)
    # Numba notices a change to the function's own file only, not to those of its callees. It
    # names cache files after the function, so the name carries a digest of the whole package.
    twin.__qualname__ = f"{function.__name__}_{case}_{_VERSION}"
    return cached(twin, nogil=True, **_OPTIONS)


def entry(function: Function, case: str = "") -> Function:
    """A compiled function for Python to call. Each set of argument types needs its own `case`."""
    return cast(Function, _entry(function, case))


def _at(typing_context: Any, base: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(base.dtype)(base, types.intp), generate


# at(words, offset): a pointer that many elements into a C-contiguous array, or past a pointer.
at = cast(Callable[[Any, int], Any], intrinsic(_at))


def _disjoint(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for argument in builder.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), generate


# disjoint(): C's `restrict`, for every pointer that the calling function takes, in tuples too.
# Without it each short loop starts by testing whether its pointers overlap.
disjoint = cast(Callable[[], None], intrinsic(_disjoint))


def _prefetch(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = [ir.IntType(32)(flag) for flag in (1, 3, 1)]  # to write; into every cache; data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (*arguments, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [arguments[0].type], kind)
        builder.call(function, [*arguments, *flags])
        return context.get_dummy_value()

    return types.none(word), generate


# prefetch(pointer): start to bring that word's line of memory into the cache.
prefetch = cast(Callable[[Any], None], intrinsic(_prefetch))
