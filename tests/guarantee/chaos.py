"""`make chaos`: seeded random faults on a private Kafka under load, judged by the checker."""

import argparse
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from deploy.broker import Broker
from tests.guarantee.faulty import CHECKPOINT_STEPS, COMMIT_STEPS
from tests.guarantee.harness import SHORT_SESSION, elsewhere, load, logged, start_faulty
from tests.support.broker import TEST_SETTINGS
from tests.support.checker import check
from tests.support.jobs import Rig, wait_for


class Chaos:
    """Three workers, each with its own disk. Every fault is one method, and happens for certain."""

    def __init__(self, rig, broker, rng):
        self.rig, self.broker, self.rng = rig, broker, rng
        self.paths = [elsewhere(rig, f"machine-{n}") for n in range(3)]
        self.workers = [rig.start(path=path) for path in self.paths]

    def restart(self, n, fault=""):
        self.workers[n] = start_faulty(self.rig, fault, path=self.paths[n])

    def end(self, n, how=signal.SIGKILL):
        self.workers[n].send_signal(how)
        self.workers[n].wait(120)

    def kill(self, n):
        self.end(n)
        self.restart(n)

    def terminate(self, n):
        self.end(n, signal.SIGTERM)
        self.restart(n)

    def takeover(self, n):
        self.end(n)
        time.sleep(4)
        self.restart(n)

    def lose_disk(self, n):
        self.end(n)
        shutil.rmtree(self.rig.folder / f"machine-{n}", ignore_errors=True)
        self.restart(n)

    def corrupt_disk(self, n):
        self.end(n)
        for path in self.rig.folder.glob(f"machine-{n}/*/*.checkpoint"):
            data = bytearray(path.read_bytes())
            data[self.rng.randrange(len(data))] ^= 1
            path.write_bytes(data)
        self.restart(n)

    def freeze(self, n):
        self.workers[n].send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 6))
        self.workers[n].send_signal(signal.SIGCONT)

    def at_step(self, n, steps, action):
        if self.rig.job.input.rekeyed:  # a worker may have only the first hop, which fits nothing
            steps = [step for step in steps if step not in ("record", "state", *CHECKPOINT_STEPS)]
        self.end(n)
        self.restart(n, f"{self.rng.choice(steps)} {action}")
        wait_for(lambda: "FAULT" in self.workers[n].log.read_text(), 120)

    def kill_at_step(self, n):
        self.at_step(n, COMMIT_STEPS + CHECKPOINT_STEPS, "kill")
        self.kill(n)

    def freeze_at_step(self, n):
        self.at_step(n, COMMIT_STEPS, "freeze")
        time.sleep(self.rng.uniform(3, 6))
        self.workers[n].send_signal(signal.SIGCONT)

    def fail_commit(self, n):
        self.at_step(n, ["flushed", "offsets", "committed", "timeout"], "fail")

    def kill_broker(self, n):
        for worker in self.workers:  # one that finds no broker at its start rightly exits
            logged(worker, "started")
        self.broker.kill()
        self.broker.start()


WEIGHTS = {
    "kill": 5,
    "terminate": 4,
    "takeover": 2,
    "lose_disk": 2,
    "corrupt_disk": 3,
    "freeze": 4,
    "kill_at_step": 5,
    "freeze_at_step": 3,
    "fail_commit": 3,
    "kill_broker": 1,
}
JOBS = {
    "plain": {},
    "rekeyed window": {"input": {"key": "id"}, "model": {"window": 50}},
}


def run(broker, folder, sections, faults, deadline, rng):
    settings = {"kafka": SHORT_SESSION, "state": {"checkpoint_interval": "500ms"}}
    rig = Rig(broker.bootstrap, folder, partitions=6, **settings, **sections)
    done = Counter()
    try:
        rig.run()
        chaos = Chaos(rig, broker, rng)
        with load(rig, keys=300, rows=20) as sent:
            while done.total() < faults and time.monotonic() < deadline:
                time.sleep(rng.uniform(0.2, 2))
                for worker in chaos.workers:
                    assert worker.poll() is None, worker.log.read_text()
                (fault,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
                getattr(chaos, fault)(rng.randrange(3))
                done[fault] += 1
        for n in range(3):
            chaos.end(n, signal.SIGTERM)
        rig.run()
        rows, records = sum(map(len, sent)), check(rig)
        assert records == rows
    except BaseException:
        rig.close()
        raise
    return done, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=30, help="start no fault after this")
    options = parser.parse_args()
    rng, deadline = random.Random(options.seed), time.monotonic() + 60 * options.minutes
    with Broker(TEST_SETTINGS) as broker:
        for name, sections in JOBS.items():
            with tempfile.TemporaryDirectory() as folder:
                faults = -(-options.faults // len(JOBS))
                done, rows = run(broker, Path(folder), sections, faults, deadline, rng)
            print(f"{name}: {done.total()} faults {dict(done)}", flush=True)
            print(f"{name}: {rows:,} rows, each with one record that equals its batch fit")


if __name__ == "__main__":
    main()
