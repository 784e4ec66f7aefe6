import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STANDIN = Path(__file__).parents[1] / "standin"


@pytest.fixture(autouse=True)
def without_c(monkeypatch):
    """A GPU has no C kernels, so the interpreter gets none either."""
    from fairseq_cbsum.kernels import native

    monkeypatch.setattr(native, "library", lambda: None)


@pytest.fixture
def triton_ops(monkeypatch):
    """The Triton ops are on, unchecked, and an error in one is not hidden by the fallback."""
    pytest.importorskip("triton")
    from fairseq_cbsum.nn import backend
    from fairseq_cbsum.nn.backend import gpu

    monkeypatch.setattr(backend.switch, "ops", gpu)
    yield gpu
    gpu.forget()


@pytest.fixture(scope="session")
def needs_gpu(device):
    if device != "cuda":
        pytest.skip("needs --device cuda; test_standin.py runs it on a stand-in")


@pytest.fixture(scope="session")
def standin(request):
    """The variables that give a process two stand-in GPUs. The build is kept in pytest's cache."""
    import torch

    if not torch.__version__.startswith("2.13.") or torch.version.cuda or not shutil.which("c++"):
        pytest.skip("the stand-in GPU needs a CPU build of torch 2.13, and a C++ compiler")
    source = (STANDIN / "device.cpp").read_bytes() + torch.__file__.encode()
    folder = request.config.cache.mkdir(f"standin-{hashlib.sha256(source).hexdigest()[:12]}")
    if not (folder / "device.so").exists():
        subprocess.run(["sh", STANDIN / "build.sh", sys.executable, folder], check=True)
    for file in STANDIN.glob("*.py"):
        shutil.copy(file, folder)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": paths, "STANDIN_GPUS": "2"}
