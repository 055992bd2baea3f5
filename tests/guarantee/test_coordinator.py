"""Questions for the group's coordinator."""

import pytest

from olstream.errors import Unavailable
from olstream.kafka import cluster


def test_a_client_that_gets_no_answer_is_replaced(own_broker, make_rig, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE", 1)
    ours = cluster.Cluster(make_rig(own_broker.bootstrap).job)
    first = ours.admin
    own_broker.freeze()
    try:
        with pytest.raises(Unavailable, match="cannot describe the group"):
            ours.members()
    finally:
        own_broker.thaw()
    monkeypatch.undo()
    assert ours.members() == [] and ours.admin is not first
