"""The options that cannot be used together, and why. Any other two can."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from olstream.job.settings import Job

# How to tell that a job uses each option that some other one excludes.
OPTIONS: dict[str, Callable[["Job"], object]] = {
    "half_life": lambda job: job.model.half_life,
    "window": lambda job: job.model.window,
    "absorb": lambda job: job.model.absorb,
    "HC1 errors": lambda job: job.model.errors == "HC1",
    "HAC errors": lambda job: job.model.hac,
    "clusters on another field": lambda job: job.model.cluster not in (None, job.model.absorb),
    "id": lambda job: job.input.ids,
    "final_after": lambda job: job.input.final_after,
    "a half_life in rows": lambda job: job.model.half_life_span.rows,
    "a window in rows": lambda job: job.model.window_span.rows,
    "diagnostics": lambda job: job.model.diagnostics,
    "outlier": lambda job: job.model.outlier,
    "lag or diff": lambda job: job.formula.past,
    "robust errors or absorb with no window": lambda job: (
        (job.model.robust or job.model.absorb) and not job.model.window
    ),
}

_NO_ORDER = (
    "it goes by the order in which rows arrive, and the rows of a table have none. "
    "With id = [], rows are only added"
)

_LEVELS_MOVE = (
    "each row moves its level's mean, and so the score of every row of that level; "
    "cluster on the absorbed field, which allows for uneven and serial noise within it"
)

REFUSED: dict[tuple[str, str], str] = {
    ("half_life", "window"): "each is a way to forget, so choose one",
    ("id", "a half_life in rows"): _NO_ORDER,
    ("id", "a window in rows"): _NO_ORDER,
    ("id", "diagnostics"): _NO_ORDER,
    ("id", "outlier"): _NO_ORDER,
    ("id", "lag or diff"): _NO_ORDER,
    ("id", "HAC errors"): _NO_ORDER,
    ("final_after", "robust errors or absorb with no window"): (
        "to take an outlier out of those, the fit needs all its other rows"
    ),
    ("absorb", "HC1 errors"): _LEVELS_MOVE,
    ("absorb", "HAC errors"): _LEVELS_MOVE,
    ("absorb", "clusters on another field"): _LEVELS_MOVE,
}


def refuse_pairs(job: "Job") -> None:
    for (first, second), reason in REFUSED.items():
        if OPTIONS[first](job) and OPTIONS[second](job):
            raise ValueError(f"set {first} or {second}, not both: {reason}")
