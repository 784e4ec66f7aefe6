import json
from pathlib import Path

import pytest

from commands import fork_programs


@pytest.fixture(scope="module", autouse=True)
def forked_programs():
    with pytest.MonkeyPatch.context() as patch:
        fork_programs(patch)
        yield


@pytest.fixture
def measured():
    """Reads a `tables.json` without its intervals and p-values, which no record stores."""

    def without_tests(fields):
        return {k: x for k, x in fields.items() if not k.startswith(("p_", "difference_interval"))}

    def read(path):
        tables = json.loads(Path(path).read_text(), object_hook=without_tests)
        return tables["training"], tables["tests"]

    return read
