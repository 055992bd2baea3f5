"""One fit in this process, on the worker's kernel."""

from olstream.online.model import OnlineOLS

__all__ = ["OnlineOLS"]
