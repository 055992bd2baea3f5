"""Numba functions whose machine code is cached on disk where that is possible.

Numba's own `cache=True` fails on a read-only or full disk, and cannot read a cache that it cannot
write, such as one built into an image.
"""

# mypy: allow-untyped-calls

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import caching
from numba.core.runtime.nrt import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _Installed(caching.InTreeCacheLocator):
    """The `__pycache__` beside the source: writable, or else already holding compiled code."""

    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()


class _Store(caching.CompileResultCacheImpl):
    _locator_classes = [caching.UserProvidedCacheLocator, _Installed, caching.UserWideCacheLocator]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    _impl_class = _Store

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports all that compiling might need, SciPy included. Loading
        # needs only Numba's runtime.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def cached(function: Function, **options: Any) -> Function:
    """`njit(cache=True)`. Call the result with one set of argument types only.

    Two processes that save different signatures of a function at once can swap their files.
    """
    dispatcher: Any = njit(function, **options)
    with contextlib.suppress(RuntimeError):  # there is nowhere to cache
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
