"""The C library, loaded by ctypes, so that one build serves every version of torch."""

import ctypes
import functools
import logging
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.kernels.clipping import scale_and_clip as scale_and_clip
from fairseq_cbsum.precision import product_dtype

logger = logging.getLogger(__name__)

# The kinds of numbers in a product, by how many fill a unit of 32 bits. HALVES are bfloat16.
FLOATS, HALVES, BYTES = 1, 2, 4
# The words that the output layer's kernels take at a time.
BLOCK = 192

_SWITCH = "FAIRSEQ_CBSUM_KERNELS"
_TYPES = (torch.float32, torch.int64, torch.bool)
_LANES = {"baseline": 4, "avx2": 8, "avx512": 16}


def limit() -> str:
    """The user's choice: an instruction set; or for no C ``torch``, ``plain`` or ``triton``."""
    return os.environ.get(_SWITCH, "")


@functools.cache
def library() -> ctypes.CDLL | None:
    """The library, or None if it was not built or is switched off."""
    choice = limit()
    if choice in ("torch", "plain", "triton"):
        return None
    try:
        loaded = ctypes.CDLL(str(next(Path(__file__).parent.glob("_native*.so"))))
    except (StopIteration, OSError):
        logger.warning(
            "fairseq-cbsum's C kernels are not built, so the CPU runs a slower path with the same "
            "results. Install a C compiler, then install fairseq-cbsum again."
        )
        return None
    # The kernels run on torch's own OpenMP threads: a second pool would fight it for the cores.
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    loaded.cbsum_configure(parallel, _LANES.get(choice, 16))
    return loaded


def instruction_set() -> str:
    """The instruction set that the kernels use, or else ``torch`` or ``plain``."""
    if library() is None:
        return "plain" if limit() == "plain" else "torch"
    return next(name for name, lanes in _LANES.items() if 2 * lanes == panel())


def panel() -> int:
    """The number of columns in one panel of a packed matrix: two vectors."""
    return int(_kernel("panel")())


def multiplies(kind: int) -> bool:
    """Whether the kernels can multiply this kind of numbers here."""
    return library() is not None and bool(_kernel("kinds")() & kind)


def kind_for(weight: Tensor) -> int:
    """The kind of numbers in which products with ``weight`` are computed just now."""
    return HALVES if product_dtype(weight) == torch.bfloat16 and multiplies(HALVES) else FLOATS


def in_units(rows: Tensor, kind: int) -> Tensor:
    """``rows`` [..., k] of floats, or of bytes for ``BYTES``, as [..., k / kind] units."""
    if kind == FLOATS:
        return rows
    rows = rows.bfloat16() if kind == HALVES else rows
    return padded(rows, kind).contiguous().view(torch.float32)


def pack(matrix: Tensor, kind: int = FLOATS) -> Tensor:
    """From [..., k, n] to [..., panels, k / kind, panel], the right operand of a product."""
    matrix = padded(in_units(matrix.mT, kind).mT, columns := panel())
    return torch.unflatten(matrix, -1, (-1, columns)).transpose(-2, -3).contiguous()


def weight_gradient(d_outputs: Tensor, inputs: Tensor, kind: int) -> Tensor:
    """A linear layer's, from the ``inputs`` [N, I] and the outputs' gradient [N, O]."""
    dtype = torch.bfloat16 if kind == HALVES else torch.float32
    return (d_outputs.to(dtype).t() @ inputs.to(dtype)).float()


def padded(tensor: Tensor, multiple: int, fill: float = 0) -> Tensor:
    """``tensor`` with its last dimension filled up to a ``multiple``."""
    missing = -tensor.size(-1) % multiple
    return torch.nn.functional.pad(tensor, (0, missing), value=fill) if missing else tensor


def handles(*tensors: Tensor) -> bool:
    """Whether the library is there, and ``tensors`` are 32-bit ones on the CPU."""
    return all(t.is_cpu and t.dtype == torch.float32 for t in tensors) and library() is not None


def call(name: str, *arguments: Tensor | int | None) -> None:
    """Run a kernel. The arguments are the fields of its struct in ``calls.h``, in order."""
    fields: list[int] = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            if not argument.is_contiguous() or argument.dtype not in _TYPES:
                raise ValueError(f"{name}: argument {len(fields)} has the wrong layout or type")
            argument = argument.data_ptr()
        fields.append(argument or 0)
    if _kernel(name)((ctypes.c_int64 * len(fields))(*fields), torch.get_num_threads()):
        raise MemoryError(f"{name}: out of memory")


def _kernel(name: str) -> Any:
    return getattr(library(), f"cbsum_{name}")
