"""What makes a short-lived process start and end sooner. It is not for one that embeds olstream."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any


class _NoPandas:
    """pyarrow imports pandas wherever it is installed, only to ask if a value is one of its own."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command runs without pandas", name=name)


@contextmanager
def hurried(module: str) -> Iterator[None]:
    """Around the command in this module, which must close its own files and threads."""
    sys.meta_path.insert(0, _NoPandas())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin as they start
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it searches every package
    # glibc keeps freed memory up to twice the largest block freed so far, if that is under 32 MB.
    # Otherwise it would give back each batch's pages, and the next batch would fault them in.
    bytes(31 * 2**20)
    gc.disable()  # imports make many objects and little garbage, so none of them is looked at
    import_module(module)
    gc.freeze()
    gc.enable()
    try:
        yield
    except SystemExit as end:
        if end.code == 0:
            with suppress(OSError):  # the usual way out reports it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)  # without taking every module apart
        raise
