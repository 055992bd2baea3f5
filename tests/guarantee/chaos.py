"""`make chaos`: seeded random faults on three brokers and three workers, judged by the checker.

A round runs one scenario as a new job, under one mix of faults: faults, a judgement, a rebuild
among more faults, and another judgement. Each worker has a thread that harms it, and one more harms
the brokers, so faults overlap. Only one broker is harmed at a time, which is all that three copies
promise to outlive.
The seed fixes each thread's choices, but not how they interleave.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

from deploy.broker import NEWEST
from tests.guarantee.faulty import CHECKPOINT_STEPS, COMMIT_STEPS
from tests.guarantee.harness import SHORT_SESSION, elsewhere
from tests.guarantee.mixes import MIXES, pairings
from tests.guarantee.scenarios import SCENARIOS
from tests.support.jobs import Rig
from tests.support.replicated import (
    await_in_sync,
    elect_preferred,
    partitions,
    reassign,
    replicated,
)

PATIENCE = 300  # seconds, for whatever must happen
SLOW = 30  # seconds, past which a fault is reported
PHASE = 42  # faults between judgements


def within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


class Lane:
    """One thing to harm. A fault is a method, which may return the name of what it did instead."""

    def __init__(self, rng, harm):
        self.rng, self.harm = rng, harm

    def strike(self):
        weights = self.harm.weights
        (fault,) = self.rng.choices(list(weights), list(weights.values()))
        return getattr(self, fault)() or fault

    def pause(self, least, most):
        time.sleep(self.rng.uniform(least, most))


class WorkerLane(Lane):
    """A worker on a machine of its own. It must never exit unasked."""

    def __init__(self, rig, name, rng, harm):
        super().__init__(rng, harm)
        self._rig, self._disk, self._path = rig, rig.folder / name, elsewhere(rig, name)

    def start(self):
        self._process = self._rig.start(
            path=self._path,
            module="tests.guarantee.faulty",
            env=os.environ | {"ORDERS": "1", "PYTHONFAULTHANDLER": "1"},
            stdin=subprocess.PIPE,
            bufsize=0,
        )

    def end(self, how=signal.SIGKILL):
        self._require_alive()
        self._process.send_signal(how)
        self._reap(0, -how)

    def strike(self):
        within(15, lambda: self._logged("resuming"))  # a fault in an idle worker shows little
        self.pause(*self.harm.calm)
        self._require_alive()
        return super().strike()

    def _logged(self, text):
        return self._process.log.read_text().count(text)

    def _require_alive(self):
        assert self._process.poll() is None, (
            f"a worker exited with {self._process.returncode}: see {self._process.log}"
        )

    def _reap(self, *statuses):
        status = self._process.wait(PATIENCE)
        self._process.stdin.close()
        assert status in statuses, f"a worker exited with {status}: see {self._process.log}"

    def kill(self):
        self.end()
        self.start()

    def terminate(self):
        self.end(signal.SIGTERM)
        self.start()

    def takeover(self):
        self.end()
        time.sleep(3)
        self.start()

    def lose_disk(self):
        self.end()
        shutil.rmtree(self._disk, ignore_errors=True)
        self.start()

    def corrupt_disk(self):
        self.end()
        for path in self._disk.glob("*/*.checkpoint"):
            data = bytearray(path.read_bytes())
            data[self.rng.randrange(len(data))] ^= 1
            path.write_bytes(data)
        self.start()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        self._thaw()

    def _thaw(self):
        self.pause(*self.harm.frozen)
        self._process.send_signal(signal.SIGCONT)

    def _at_step(self, steps, action):
        """Whether the worker got to a step. It may have no partition that would take it there."""
        before = self._logged("FAULT")
        self._process.stdin.write(f"{self.rng.choice(steps)} {action}\n".encode())
        return within(6, lambda: self._logged("FAULT") > before)

    def _restart(self):
        self._process.kill()
        self._reap(-signal.SIGKILL)
        self.start()
        return "kill"

    def kill_at_step(self):
        reached = self._at_step(COMMIT_STEPS + CHECKPOINT_STEPS, "kill")
        self._restart()
        return None if reached else "kill"

    def freeze_at_step(self):
        return self._thaw() if self._at_step(COMMIT_STEPS, "freeze") else self._restart()

    def fail_commit(self):
        if not self._at_step(["flushed", "offsets", "committed", "timeout"], "fail"):
            return self._restart()


class BrokerLane(Lane):
    def __init__(self, cluster, rig, rng, harm):
        super().__init__(rng, harm)
        self._cluster, self._rig = cluster, rig

    def strike(self):
        self.pause(*self.harm.calm)
        fault = super().strike()
        await_in_sync(self._cluster)
        return fault

    def _any(self):
        return self._cluster.brokers[self.rng.randint(1, 3)]

    def kill_broker(self):
        (broker := self._any()).kill()
        self.pause(0, 4)
        broker.start()

    def lose_broker_disk(self):
        (broker := self._any()).lose_disk()
        broker.start()

    def kill_controller(self):
        self._cluster.controller.kill()
        self._cluster.controller.start()

    def roll(self):
        for broker in self._cluster.brokers.values():
            broker.stop()
            broker.start()
            await_in_sync(self._cluster)

    def freeze_broker(self):
        (broker := self._any()).freeze()
        self.pause(*self.harm.frozen)
        broker.thaw()

    def reassign(self):
        """Takes a copy of each of the job's partitions away, and then gives it back, empty."""
        ours = [
            place for place in partitions(self._cluster.bootstrap) if self._rig.name in place[0]
        ]
        for copies in (2, 3):
            reassign(self._cluster, {place: self.rng.sample([1, 2, 3], copies) for place in ours})

    def elect(self):
        elect_preferred(self._cluster)


class Tally:
    def __init__(self, options):
        self.faults, self.records, self.messages = Counter(), 0, 0
        self._options, self._began, self._lock = options, time.monotonic(), threading.Lock()

    def finished(self):
        late = time.monotonic() - self._began > 60 * self._options.minutes
        return late or self.faults.total() >= self._options.faults

    def count(self, fault):
        with self._lock:
            self.faults[fault] += 1
            if self.faults.total() % 10 == 0:
                self.say(f"{self.faults.total()} faults")

    def say(self, news):
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        print(f"{minutes:3}:{seconds:02} {news}", flush=True)


class Round:
    def __init__(self, cluster, rig, scenario, mix, tally, rng):
        def seeded():
            return random.Random(rng.random())

        self._rig, self._scenario, self._tally, self._rng = rig, scenario, tally, seeded()
        self._send, self._sent = scenario.source(rig), 0
        self._brokers = BrokerLane(cluster, rig, seeded(), mix.brokers)
        self._workers = [WorkerLane(rig, f"machine-{n}", seeded(), mix.workers) for n in range(3)]

    def phase(self, faults, rebuild):
        """Faults under load. Then, in the calm, a worker finishes and the judge reads it all."""
        tally, goal = self._tally, self._tally.faults.total() + faults

        def enough():
            return tally.faults.total() >= goal or tally.finished()

        with repeating(self._load), ExitStack() as unrest:
            broker_failed = unrest.enter_context(repeating(self._harm(self._brokers)))
            if rebuild:
                self._rebuild()
            for worker in self._workers:
                worker.start()
            with repeating(*map(self._harm, self._workers)) as worker_failed:
                within(3 * PATIENCE, lambda: enough() or worker_failed() or broker_failed())
                unrest.close()  # the workers' faults go on until the brokers' last one is over
        for worker in self._workers:
            worker.end(signal.SIGTERM)
        last = self._rig.start("run", "--until-idle")
        assert last.wait(PATIENCE) == 0, f"the last worker failed: see {last.log}"
        tally.records += (records := self._scenario.judge(self._rig, self._sent, rebuild))
        tally.say(f"{self._sent:,} messages so far in this job; {records:,} records are right")
        return self._sent

    def _load(self):
        self._sent += self._send()
        time.sleep(0.2)

    def _harm(self, lane):
        def strike():
            began, fault = time.monotonic(), lane.strike()
            if (took := time.monotonic() - began) > SLOW:
                self._tally.say(f"{fault} took {took:.0f} s")
            self._tally.count(fault)

        return strike

    def _rebuild(self):
        """It may be killed, or give up on a broker with status 1. Run again, it must finish."""
        process = self._rig.start("replay", "--rebuild")
        if self._rng.random() < 0.5:
            within(PATIENCE, lambda: process.poll() or "resuming" in process.log.read_text())
            process.kill()
            assert process.wait() != 3, f"a rebuild stopped: see {process.log}"
            self._tally.count("kill_rebuild")
        for _ in range(5):
            if process.wait(PATIENCE) == 0:
                return self._tally.count("rebuild")
            said = process.log.read_text()
            outage = process.returncode == 1 and "olstream: cannot" in said
            assert outage or process.returncode == -signal.SIGKILL, f"see {process.log}"
            process = self._rig.start("replay", "--rebuild")
        raise AssertionError(f"a rebuild cannot finish: see {process.log}")


@contextmanager
def repeating(*actions):
    """Repeats each action on a thread. Gives a call that says whether one has failed."""
    done = threading.Event()

    def repeat(action):
        while not done.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as threads:
        running = [threads.submit(repeat, action) for action in actions]
        try:
            yield lambda: any(thread.done() for thread in running)
        finally:
            done.set()
    for thread in running:
        thread.result()


def play(cluster, folder, scenario, mix, tally, rng, phase):
    settings = {"kafka": SHORT_SESSION, "state": {"checkpoint_interval": "500ms"}}
    for name, section in scenario.sections.items():
        settings[name] = settings.get(name, {}) | section if isinstance(section, dict) else section
    with closing(Rig(cluster.bootstrap, folder, partitions=6, copies=3, **settings)) as rig:
        assert rig.start("run", "--until-idle").wait(PATIENCE) == 0
        game = Round(cluster, rig, scenario, mix, tally, rng)
        sent = game.phase(phase, rebuild=False)
        tally.messages += sent if tally.finished() else game.phase(phase, rebuild=True)
        topics = {topic for topic, _ in partitions(cluster.bootstrap) if rig.name in topic}
        for deleted in rig.admin.delete_topics(list(topics), request_timeout=PATIENCE).values():
            deleted.result()
        rig.processes.clear()  # all have ended, and their logs are of no interest


def keep_evidence(broker, folder):
    """Its log, and its segments, which show each transaction's fate to kafka-dump-log."""
    broker.kill()
    shutil.copytree(broker.directory, folder, ignore=shutil.ignore_patterns("*index"))
    for index in broker.directory.rglob("*.txnindex"):
        shutil.copy(index, folder / index.relative_to(broker.directory))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--minutes", type=float, default=60, help="start no fault after this")
    parser.add_argument("--phase", type=int, default=PHASE, help="faults between judgements")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="default: all")
    parser.add_argument("--mix", action="append", choices=MIXES, help="default: all")
    parser.add_argument("--kafka", default=NEWEST, metavar="VERSION")
    options = parser.parse_args()
    rng, logs = random.Random(options.seed), Path(tempfile.mkdtemp(prefix="olstream-chaos-"))
    print(f"Kafka {options.kafka}. If this fails, the logs stay in {logs}", flush=True)
    with replicated(options.kafka) as cluster:
        tally = Tally(options)
        rounds = pairings(options.scenario or list(SCENARIOS), options.mix or list(MIXES))
        for number, (name, mix) in enumerate(cycle(rounds), 1):
            if tally.finished():
                break
            tally.say(f"round {number}: {name}, under the mix {mix}")
            (folder := logs / f"round-{number}").mkdir()
            try:
                play(cluster, folder, SCENARIOS[name], MIXES[mix], tally, rng, options.phase)
            except BaseException:
                for node, broker in enumerate(cluster.nodes):
                    keep_evidence(broker, folder / f"kafka-{node}")
                raise
    shutil.rmtree(logs)
    tally.say(f"{tally.faults.total()} faults: {dict(tally.faults.most_common())}")
    print(f"{tally.messages:,} messages, and {tally.records:,} records that equal their batch fit.")
    print("Nothing was lost or doubled, and no worker exited unasked.")


if __name__ == "__main__":
    main()
