import pytest

from tests.support.jobs import Rig


@pytest.fixture
def make_rig(request, tmp_path):
    rigs = []

    def make(brokers=None, **options):
        rigs.append(Rig(brokers or request.getfixturevalue("brokers"), tmp_path, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()
