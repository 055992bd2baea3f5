"""Exact, exactly-once least squares per key of a Kafka topic."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from olstream.online import OnlineOLS

__all__ = ["OnlineOLS"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that the client and `--help` do not wait for Numba.
    if name == "OnlineOLS":
        from olstream.online import OnlineOLS

        return OnlineOLS
    raise AttributeError(f"module 'olstream' has no attribute {name!r}")
