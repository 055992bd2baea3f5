"""The `olstream` command with a fault built in, named by the environment.

FAULT="STEP ACTION" fires once, at that step of the first commit that carries records, or of the
next checkpoint; with AT_ONCE, of the very first commit. OFF names safeguards to switch off, to
show that the checker would notice. With ORDERS, each line of stdin is a further FAULT.
"""

import os
import signal
import sys
import threading
import time

from confluent_kafka import KafkaError, KafkaException

from olstream.cli.main import main
from olstream.inputs.route import Router
from olstream.kafka.cluster import Cluster
from olstream.state import checkpoint
from olstream.state.marker import MARKER_KEYS
from olstream.worker import group, loop, recovery, rivals, tasks

COMMIT_STEPS = ["fitted", "record", "state", "marker", "flushed", "offsets", "vetted", "committed"]
CHECKPOINT_STEPS = ["frame", "synced", "replaced"]

_step, _, _action = os.environ.get("FAULT", "").partition(" ")
_armed = _step == "restore" or bool(os.environ.get("AT_ONCE"))


def reach(step, before=lambda: None):
    global _step
    if step != _step or not _armed:
        return
    _step = None
    before()
    print(f"FAULT at {step}", file=sys.stderr, flush=True)
    if _action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif _action == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif _action == "fail":
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "injected", retriable=True))


class FaultyProducer:
    def __init__(self, producer, job):
        self._producer, self._job = producer, job

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def __len__(self):
        return len(self._producer)

    def produce(self, topic, value, key=None, *arguments, **options):
        self._producer.produce(topic, value, key, *arguments, **options)
        state = "marker" if key in MARKER_KEYS else "state"
        steps = {self._job.output_topic: "record", self._job.state_topic: state}
        reach(steps.get(topic, "forwarded"), before=self._producer.flush)

    def send_offsets_to_transaction(self, *arguments):
        reach("flushed", before=self._producer.flush)
        self._producer.send_offsets_to_transaction(*arguments)
        reach("offsets")

    def commit_transaction(self, timeout):
        reach("vetted")
        if _step == "timeout" and _armed:  # a real one: the request goes out, and nobody waits
            try:
                self._producer.commit_transaction(0)
            except KafkaException:
                reach("timeout")
                raise
        else:
            self._producer.commit_transaction(timeout)
        reach("committed")


def after(owner, name, then):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = original(*arguments, **options)
        then()
        return result

    setattr(owner, name, wrapped)


def install():
    make, decode, route = Cluster.producer, tasks.Decoder.decode, Router.route

    def arming(original):
        def feed(self, *arguments):
            global _armed
            _armed = _armed or bool(started)
            result = original(self, *arguments)
            reach("fitted")
            return result

        return feed

    started = []
    after(loop.Worker, "_adopt", lambda: started.append(True))
    tasks.Decoder.decode, Router.route = arming(decode), arming(route)
    Cluster.producer = lambda self, *arguments: FaultyProducer(make(self, *arguments), self.job)
    after(checkpoint, "_write_frame", lambda: reach("frame"))
    after(os, "fsync", lambda: reach("synced"))
    after(os, "replace", lambda: reach("replaced"))
    if os.environ.get("ORDERS"):
        threading.Thread(target=take_orders, daemon=True).start()
    if _step == "restore":
        slow_restores()
    if os.environ.get("SMALL"):  # commit after every few messages
        loop.batch_size, loop._TRANSACTION_SECONDS = (lambda *arguments: 500), 0
    off = os.environ.get("OFF", "").split()
    if "takeover-fence" in off:
        recovery.fence = lambda *arguments: None
    if "rivals" in off:
        rivals.Rivals.require_none = lambda *arguments: None
    if "membership" in off:
        switch_off_membership()
    if "rollback" in off:
        loop.Worker._roll_back = rewind_only


def take_orders():
    global _step, _action
    while order := os.read(0, 100):
        _action, _step = reversed(order.decode().split())


def slow_restores():
    """Each restore hangs, once it has read some state, until it is cancelled or GATE exists."""
    read = recovery.Recovery._read_topic

    def slowly(self, partition, span, cancel):
        for entries in read(self, partition, span, cancel):
            reach("restore")
            while not cancel.is_set() and not os.path.exists(os.environ["GATE"]):
                time.sleep(0.05)
            yield entries

    recovery.Recovery._read_topic = slowly


def switch_off_membership():
    """A broker checks nothing of offsets that come from a consumer outside the group."""
    start = group.Group.__init__

    def outside(self, cluster, *arguments, **options):
        start(self, cluster, *arguments, **options)
        self.metadata = cluster.consumer().consumer_group_metadata

    group.Group.__init__ = outside


def rewind_only(self, why=None):
    """Aborts and reads the rows again, but keeps the fits that have already taken them in."""
    if why:
        self._transaction.abort()
        self._transaction = None
        rewound = list(self._tasks.values())
        self._drop(list(self._tasks))
        for task in rewound:
            task.position = task.marker.offset
            self._adopt(task)


if __name__ == "__main__":
    install()
    main()
