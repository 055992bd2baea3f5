"""What an operator sees of a running worker: metrics, health and logs."""

from olstream.observe.logs import configure_logging
from olstream.observe.server import serve

__all__ = ["configure_logging", "serve"]
