from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and outside programs' results, beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return SHARED
