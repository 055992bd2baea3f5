"""Numba functions whose machine code is cached on disk where that is possible.

Numba's own `cache=True` fails on a read-only or full disk, and cannot read a cache that it cannot
write, such as one built into an image. What such a cache lacks is kept in the user's own.
"""

# mypy: allow-untyped-calls

import contextlib
import os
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


class _UsersStore(caching.CompileResultCacheImpl):
    _locator_classes = [caching.UserWideCacheLocator]  # noqa: RUF012


class _UsersCache(caching.FunctionCache):
    _impl_class = _UsersStore


class _Cache(caching.FunctionCache):
    _impl_class = _Store

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports all that compiling might need, SciPy included. Loading
        # needs only Numba's runtime.
        rtsys.initialize(target_context)
        found = self._load_overload(sig, target_context)
        if found is None and not os.access(self.cache_path, os.W_OK):
            with contextlib.suppress(OSError, RuntimeError):
                return _UsersCache(self._py_func)._load_overload(sig, target_context)
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            if os.access(self.cache_path, os.W_OK):
                super().save_overload(sig, data)
            else:
                _UsersCache(self._py_func).save_overload(sig, data)


def cached(function: Function, **options: Any) -> Function:
    """`njit(cache=True)`. Call the result with one set of argument types only.

    Two processes that save different signatures of a function at once can swap their files.
    """
    dispatcher: Any = njit(function, **options)
    # This would search every installed package for extensions of Numba, and none is used here.
    dispatcher._compilation_chain_init_hook = lambda: None
    with contextlib.suppress(RuntimeError):  # there is nowhere to cache
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
