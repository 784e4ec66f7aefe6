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
def asks_for_triton(monkeypatch):
    ops = pytest.importorskip("fairseq_cbsum.kernels.triton_ops")
    monkeypatch.setenv("FAIRSEQ_CBSUM_KERNELS", "triton")
    monkeypatch.setattr(ops, "_kept", [])
    return ops


@pytest.fixture
def triton_ops(asks_for_triton, monkeypatch):
    """The kernels run without their trial, so a fault in one is not hidden by the plain code."""
    monkeypatch.setattr("fairseq_cbsum.nn.model.KernelChoice._agrees", lambda *_: True)
    return asks_for_triton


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
