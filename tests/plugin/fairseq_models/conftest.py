import pytest

from parallel_text import preprocess, write_parallel


@pytest.fixture(scope="session")
def stock_data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    write_parallel(corpus, folder)
    return preprocess(folder, "--joined-dictionary --nwordssrc 160")
