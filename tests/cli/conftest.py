import pytest

from tests.support.commands import terminal
from tests.support.jobs import Rig

__all__ = ["terminal"]


@pytest.fixture
def rig(brokers, tmp_path):
    """Makes a job with an input topic of its own."""
    return lambda *args, **options: Rig(brokers, tmp_path, *args, **options)
