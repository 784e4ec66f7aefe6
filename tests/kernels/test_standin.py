"""The tests that need a GPU, on a CPU that poses as two. See `tests/standin/README.md`."""

import sys
from pathlib import Path

import pytest

from commands import program


@pytest.mark.timeout(2400)
def test_on_the_standin(standin, device):
    if device != "cpu":
        pytest.skip("these tests run on the device itself")
    tests = "tests/kernels/test_training_on_gpu.py tests/kernels/test_graphs.py tests/nn"
    tests += " -k 'gpu or not (baseline or avx or plain or trial or edit)'"
    command = f"{sys.executable} -m pytest -q -p no:cacheprovider --device cuda {tests}"
    result = program(command, env=standin, cwd=Path(__file__).parents[2])
    assert result.status == 0, result.out[-6000:]
    assert " passed" in result.out
