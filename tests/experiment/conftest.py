import pytest

from commands import fork_programs


@pytest.fixture(scope="module", autouse=True)
def forked_programs():
    with pytest.MonkeyPatch.context() as patch:
        fork_programs(patch)
        yield
