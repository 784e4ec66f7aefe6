import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# The models here are tiny, and idle OpenMP threads that spin would slow parallel tests tenfold.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and outside programs' results, beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return SHARED


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to run the model's tests: cpu or cuda")


@pytest.fixture(scope="session")
def device(request):
    import torch

    # TensorFloat-32 would round cuDNN's LSTMs to 10 bits, far beyond the tests' tolerance.
    torch.backends.cudnn.allow_tf32 = False
    return request.config.getoption("--device")


@pytest.fixture
def use_threads():
    import torch

    yield torch.set_num_threads
    torch.set_num_threads(1)
