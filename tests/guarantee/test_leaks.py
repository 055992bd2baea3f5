"""What a worker does at every commit leaves nothing behind."""

import gc
import sys

from olstream.kafka.cluster import Cluster


def test_asking_after_a_topic_leaks_nothing(rig):
    cluster = Cluster(rig.job)
    first, blocks = cluster.describe(rig.topic), []
    for _ in range(2):  # the first round fills the interpreter's caches
        assert all(cluster.describe(rig.topic) == first for _ in range(2000))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1000
