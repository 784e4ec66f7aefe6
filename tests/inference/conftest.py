import pytest

from commands import cbsum


@pytest.fixture(scope="session")
def export(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    cbsum(f"export {trained} {folder}").succeeded()
    return folder
