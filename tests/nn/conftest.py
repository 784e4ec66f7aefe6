import pytest

from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn.model import KernelChoice


@pytest.fixture(autouse=True)
def trusted(monkeypatch):
    """The kernels run without their trial, so a fault in one is not hidden by the plain code."""
    monkeypatch.setattr(KernelChoice, "_agrees", lambda *_: native.limit() != "plain")


@pytest.fixture(params=["plain", "torch", "baseline", "avx2", "avx512"])
def kernels(request, monkeypatch, device):
    """The plain code, the fast ops in torch alone, and the C kernels for each instruction set."""
    monkeypatch.setenv("FAIRSEQ_CBSUM_KERNELS", request.param)
    native.library.cache_clear()
    is_c = request.param not in ("plain", "torch")
    if is_c and (device != "cpu" or native.instruction_set() != request.param):
        native.library.cache_clear()
        pytest.skip(f"no {request.param} kernels on this device")
    yield request.param
    native.library.cache_clear()
