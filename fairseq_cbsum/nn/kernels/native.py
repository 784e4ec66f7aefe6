"""The C library, loaded by ctypes, so that one build serves every version of torch."""

import ctypes
import functools
import logging
import os
from pathlib import Path

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_SWITCH = "FAIRSEQ_CBSUM_KERNELS"
_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


@functools.cache
def library() -> ctypes.CDLL | None:
    """The library, or None if it was not built or is switched off."""
    choice = os.environ.get(_SWITCH, "")
    if choice == "torch":
        return None
    try:
        loaded = ctypes.CDLL(str(next(Path(__file__).parent.glob("_native*.so"))))
    except (StopIteration, OSError):
        logger.warning(
            "fairseq-cbsum's C kernels are not built, so the CPU runs a slower path with the same "
            "results. Install a C compiler, then install fairseq-cbsum again."
        )
        return None
    most = _INSTRUCTION_SETS.index(choice if choice in _INSTRUCTION_SETS else "avx512")
    # The kernels run on torch's own OpenMP threads: a second pool would fight it for the cores.
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    loaded.cbsum_configure(parallel, most)
    return loaded


def instruction_set() -> str:
    """The instruction set that the kernels use, or ``torch`` if there are none."""
    loaded = library()
    return "torch" if loaded is None else str(_INSTRUCTION_SETS[loaded.cbsum_instruction_set()])


def handles(*tensors: Tensor) -> bool:
    """Whether the library is there, and ``tensors`` are 32-bit ones on the CPU."""
    return all(t.is_cpu and t.dtype == torch.float32 for t in tensors) and library() is not None


def call(name: str, *arguments: Tensor | int | None) -> None:
    """Run a kernel. It takes a struct of 64-bit fields: the arguments, in this order."""
    fields = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            if not argument.is_contiguous():
                raise ValueError(f"{name}: argument {len(fields)} must be contiguous")
            argument = argument.data_ptr()
        fields.append(argument or 0)
    kernel = getattr(library(), f"cbsum_{name}")
    if kernel((ctypes.c_int64 * len(fields))(*fields), torch.get_num_threads()):
        raise MemoryError(f"{name}: out of memory")
