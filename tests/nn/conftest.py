import pytest

from fairseq_cbsum.ops import native


@pytest.fixture(params=["torch", "baseline", "avx2", "avx512"])
def kernels(request, monkeypatch, device):
    """Each way to compute: torch alone, and the C kernels for each instruction set."""
    monkeypatch.setenv("FAIRSEQ_CBSUM_KERNELS", request.param)
    native.library.cache_clear()
    if request.param != "torch" and (device != "cpu" or native.instruction_set() != request.param):
        native.library.cache_clear()
        pytest.skip(f"no {request.param} kernels on this device")
    yield request.param
    native.library.cache_clear()
