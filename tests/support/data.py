"""Reference data sets, which are kept beside the checkout and never in it."""

from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"


def require_shared_data() -> Path:
    if not SHARED_DATA.is_dir():
        pytest.skip("the reference data is not at ../shared/data")
    return SHARED_DATA
