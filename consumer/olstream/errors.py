"""Errors that a user can act on."""


class OlstreamError(Exception):
    """A failure whose message names its cause. Commands print it without a traceback."""


class Unavailable(OlstreamError):
    """A service did not answer. Nothing was changed, and the same call may succeed later."""


class Unreachable(Unavailable):
    """No broker has answered at all, so the address may be wrong."""


class Stop(OlstreamError):
    """The right answer cannot be had. `code` is the heading of its entry in the runbook.

    `cause` and `cure` are sentences without their full stops.
    """

    def __init__(self, code: str, cause: str, cure: str) -> None:
        super().__init__(f"{code}: {cause}. {cure}.")
        self.code, self.cause, self.cure = code, cause, cure


def missing_extra(what: str, extra: str) -> OlstreamError:
    command = f'pip install ".[{extra}]"'
    return OlstreamError(f"{what} needs an extra: in the olstream checkout, run {command}")


REBUILD = "Stop every worker and run `olstream replay JOB --rebuild`"
RENAME = "Give the job a new name"
