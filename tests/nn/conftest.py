import pytest

from fairseq_cbsum.kernels import native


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
