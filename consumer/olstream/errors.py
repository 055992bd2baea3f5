"""Errors that a user can act on."""


class OlstreamError(Exception):
    """A failure whose message names its cause. Commands print it without a traceback."""


class Unavailable(OlstreamError):
    """A service did not answer. Nothing was changed, and the same call may succeed later."""


class Stop(OlstreamError):
    """The right answer cannot be had. `code` is the heading of its entry in the runbook."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
