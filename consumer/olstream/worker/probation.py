"""A job that rejects all its first messages has a wrong job file, and stops before it commits."""

from collections.abc import Mapping

from olstream.inputs.decode import Decoder
from olstream.kafka import stops
from olstream.kafka.batch import Place
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.worker.start import FirstMessages
from olstream.worker.tasks import Task

_CURE = "Correct the job file and run `olstream replay JOB --rebuild`"


class Probation:
    def __init__(self, cluster: Cluster, decoder: Decoder) -> None:
        self._cluster, self._decoder = cluster, decoder
        self._proven: set[str] = set()  # topics of which the job has used a message

    def check(self, held: Mapping[Place, Task]) -> None:
        for topic in {topic for topic, _ in held} - self._proven:
            tasks = [task for place, task in held.items() if place[0] == topic]
            fresh = [reject for task in tasks for reject in task.tally.rejects]
            count = len(fresh) + sum(task.marker.rejects for task in tasks)
            if any(task.marker.rows + task.tally.rows for task in tasks):
                self._proven.add(topic)
            elif fresh and count >= stops.FIRST_MESSAGES:
                if not self._understood_elsewhere(topic):
                    raise stops.all_rejected(fresh, count, _CURE)
                self._proven.add(topic)

    def _understood_elsewhere(self, topic: str) -> bool:
        if any(m.rows for m in last_markers(self._cluster).values() if m.topic == topic):
            return True
        return FirstMessages.of(self._cluster, self._decoder).understood > 0
