import multiprocessing.process
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from commands import cbsum, train
from made_up_news import write_corpus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# The models here are tiny, and idle OpenMP threads that spin would slow parallel tests tenfold.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"

SHARED = Path(__file__).resolve().parents[2] / "shared"
LONG_TESTS = {"experiment", "kernels", "plugin", "train", "test_manual.py"}


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and outside programs' results, beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return SHARED


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="run only the fast tier of the tests")
    parser.addoption("--every-plan", action="store_true", help="run each of the example plans")
    parser.addoption("--device", default="cpu", help="where to run the model's tests: cpu or cuda")


def pytest_configure(config):
    # Triton reads this when it is imported, which torch may do.
    if config.getoption("--device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"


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


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Made-up news as JSON Lines."""
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder, {"train": 640, "valid": 16, "test": 12})
    return folder


def preprocessed(corpus, folder, flags=""):
    splits = " ".join(f"--{split} {corpus}/{split}.jsonl" for split in ("train", "valid", "test"))
    cbsum(f"preprocess {splits} {flags} --destdir {folder}").succeeded()
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    return preprocessed(corpus, tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def raw_data(corpus, tmp_path_factory):
    """A data folder with the text as it was typed."""
    return preprocessed(corpus, tmp_path_factory.mktemp("raw"), "--pretokenized")


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A checkpoint that has learned to summarize the made-up news."""
    folder = tmp_path_factory.mktemp("model")
    # With these it learns the task fully from any seed, so other CPUs' rounding does not matter.
    flags = "--coverage --coverage-weight 0.05 --clip-norm 2 --max-update 500 --lr 2e-2"
    flags += " --lr-scheduler polynomial_decay --total-num-update 600"
    train(data, folder, flags).succeeded()
    return folder / "checkpoint_last.pt"


def is_slow(item):
    """The fast tier has no real corpus, training, browser or GPU code, and one set of kernels."""
    kernels = item.callspec.params.get("kernels") if hasattr(item, "callspec") else None
    return (
        not {"shared", "data", "raw_data", "browser"}.isdisjoint(item.fixturenames)
        or item.path.parent.name in ("experiment", "kernels")
        or kernels not in (None, "baseline")
    )


def pytest_collection_modifyitems(config, items):
    # The workers take whole files in this order, and so end together on the short ones.
    items.sort(key=lambda item: LONG_TESTS.isdisjoint(item.path.parts[-3:]))
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


@pytest.fixture(scope="session", autouse=True)
def no_processes_in_the_fast_tier(request):
    """Any other test that starts a process is skipped at that moment."""

    def skip(*arguments, **options):
        pytest.skip("starts a process, so it runs only without --fast")

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--fast"):
            patch.setattr(subprocess.Popen, "_execute_child", skip)
            patch.setattr(multiprocessing.process.BaseProcess, "start", skip)
        yield


@pytest.fixture(scope="session")
def export(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    cbsum(f"export {trained} {folder}").succeeded()
    return folder
