"""The mixes of faults that `make chaos` injects. A narrow one reaches schedules that a broad one
seldom does.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Harm:
    """What befalls a worker, or the brokers. Times are the least and the most seconds."""

    weights: dict[str, int]  # by the name of the lane's method
    calm: tuple[float, float]  # before each fault
    frozen: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Mix:
    workers: Harm
    brokers: Harm


MIXES = {
    "broad": Mix(
        workers=Harm(
            {"kill": 3, "terminate": 3, "takeover": 1, "lose_disk": 2, "corrupt_disk": 2}
            | {"freeze": 5, "kill_at_step": 4, "freeze_at_step": 4, "fail_commit": 5},
            calm=(0, 1),
            frozen=(1, 5),  # on both sides of the session's timeout
        ),
        brokers=Harm(
            {"kill_broker": 4, "lose_broker_disk": 2, "kill_controller": 1, "roll": 1}
            | {"freeze_broker": 5, "reassign": 3, "elect": 2},
            calm=(3, 7),  # the workers need some to get to their own faults' steps
            frozen=(1, 8),  # on both sides of the controller's patience
        ),
    ),
    # Workers sleep through their sessions while the coordinators move, and wake with stale state.
    "evictions": Mix(
        workers=Harm(
            {"freeze": 5, "freeze_at_step": 8, "kill_at_step": 5, "kill": 1, "fail_commit": 2},
            calm=(0, 1),
            frozen=(2.5, 5),
        ),
        brokers=Harm({"roll": 1}, calm=(0, 0)),
    ),
}


def pairings(scenarios, mixes):
    """Each scenario with each mix, in an order that soon has some of every one."""
    return [
        (scenario, mixes[(turn + n) % len(mixes)])
        for turn in range(len(mixes))
        for n, scenario in enumerate(scenarios)
    ]
