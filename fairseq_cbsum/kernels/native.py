"""What every run needs: the switches of the kernels, the rules for 16 bits, and the C library.

ctypes loads the library, so one build serves every version of torch. Its LSTM is here too.
"""

import ctypes
import functools
import logging
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

# The kinds of numbers in a product, by how many fill a unit of 32 bits. HALVES are bfloat16.
FLOATS, HALVES, BYTES = 1, 2, 4
# The words that the output layer's kernels take at a time.
BLOCK = 192
# A Triton kernel holds one number for each source position at once.
LONGEST_TRITON_SOURCE = 4096

_TYPES = (torch.float32, torch.int64, torch.bool)
_LANES = {"baseline": 4, "avx2": 8, "avx512": 16}


class Kernels:
    """Which kernels a model may call: by default, none."""

    lstm = loop = output = search = matmul = False
    # Whether the loop and the search step are Triton's, and not C's.
    triton = False
    skip_small_gradients = False

    def take(self, h: Tensor, source_length: int) -> bool:
        """Whether the loop's and the search step's kernels take a batch with the state ``h``."""
        if not self.triton:
            return handles(h)
        fits = h.dtype == torch.float32 and source_length <= LONGEST_TRITON_SOURCE
        return fits and (h.is_cuda or interprets_triton())

    def ops(self) -> Any:
        """The module with those kernels. Triton is imported only if it is used."""
        return import_module(f"fairseq_cbsum.kernels.{'triton_ops' if self.triton else 'c_ops'}")


def is_unchanged(kind: type[nn.Module], layer: nn.Module) -> bool:
    """Whether ``layer`` is of that very class, and has no hook."""
    hooks = layer._forward_pre_hooks, layer._forward_hooks
    hooks_back = layer._backward_pre_hooks, layer._backward_hooks
    return type(layer) is kind and "forward" not in vars(layer) and not any(hooks + hooks_back)


def is_exactly(kind: type[nn.Module], *layers: nn.Module | None) -> bool:
    """Whether each of the ``layers`` is there, is unchanged, and has its bias."""
    for layer in layers:
        # An LSTM without a bias has False here, and a linear layer None.
        bias = getattr(layer, "bias", True)
        if layer is None or not is_unchanged(kind, layer) or bias is None or bias is False:
            return False
    return True


def limit() -> str:
    """The user's choice: an instruction set; or for no C ``torch``, ``plain`` or ``triton``."""
    return os.environ.get("FAIRSEQ_CBSUM_KERNELS", "")


def interprets_triton() -> bool:
    """Triton's interpreter runs its kernels on a CPU, for tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def precise(tensor: Tensor) -> Tensor:
    """``tensor`` in at least 32 bits. Products may have 16; probabilities and losses never do."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type in which a matrix product with ``weight`` is computed just now."""
    device = weight.device.type
    if torch.is_autocast_enabled(device) and weight.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return weight.dtype


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """A context in which operations on ``tensor``'s device keep their arguments' types."""
    device = tensor.device.type
    if torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


def scale_and_clip(parameters: Iterable[Tensor], scale: float, max_norm: float) -> Tensor:
    """Multiply the gradients by ``scale``, then cut their norm to ``max_norm`` if that is above 0.

    Returns the norm before the cut.
    """
    gradients = [weight.grad for weight in parameters if weight.grad is not None]
    if not gradients:
        return torch.zeros(())
    # On a CPU `dot` runs on all threads, and `norm` on one.
    squares = torch.stack([flat.dot(flat) for flat in (x.flatten().float() for x in gradients)])
    norm = scale * squares.sum().sqrt()
    factor = scale * (max_norm / (norm + 1e-6)).clamp(max=1) if max_norm > 0 else scale
    if not (norm.is_cpu and factor == 1):
        torch._foreach_mul_(gradients, factor)
    return norm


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


def has_product_for(weight: Tensor) -> bool:
    """Whether the kernels can multiply in the type that is asked for ``weight`` just now."""
    return product_dtype(weight) == torch.float32 or kind_for(weight) == HALVES


def pack(matrix: Tensor, kind: int = FLOATS) -> Tensor:
    """From [..., k, n] to [..., panels, k / kind, panel], the right operand of a product."""
    if kind == HALVES:
        matrix = padded(matrix.mT.bfloat16(), kind).contiguous().view(torch.float32).mT
    columns = panel()
    matrix = padded(matrix, columns)
    return torch.unflatten(matrix, -1, (-1, columns)).transpose(-2, -3).contiguous()


def has_matmul() -> bool:
    """Whether ``matmul`` has a kernel. It has one for AVX-512, which torch does not use on AMD."""
    return instruction_set() == "avx512"


def matmul(a: Tensor, b: Tensor, kind: int = FLOATS) -> Tensor:
    """``a @ b`` for large matrices of floats."""
    if not has_matmul() or not a.numel() or a.size(1) != len(b):
        return a @ b
    is_transposed = a.t().is_contiguous()
    left, product = a.t() if is_transposed else a, a.new_empty(len(a), b.size(1))
    sizes = (*a.shape, b.size(1), torch.get_num_threads(), is_transposed, False)
    call("matmul", kind, *sizes, left.contiguous(), b.contiguous(), product)
    return product


class Projection(torch.autograd.Function):
    """A linear layer without a bias, by ``matmul``. It takes the inputs [N, I] and the weight."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.kind = kind_for(weight)
        return matmul(inputs, weight.t(), ctx.kind)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        # Second derivatives need products that autograd can follow.
        product = torch.mm if torch.is_grad_enabled() else functools.partial(matmul, kind=ctx.kind)
        return product(d_outputs, weight), product(d_outputs.t(), inputs)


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


def fused_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, D * H] and the last h and c [B, D * H] of ``lstm``'s D directions.

    ``inputs`` is [B, S, E], padded on the right. Every direction starts from ``h`` and ``c``.
    """
    directions: Any = lstm.all_weights
    options = kind_for(directions[0][0]), torch.is_grad_enabled()
    with without_autocast(inputs):
        weight = torch.stack([torch.cat(direction[:2], dim=1) for direction in directions])
        bias = torch.stack([direction[2] + direction[3] for direction in directions])
        tensors = (precise(x).contiguous() for x in (inputs, h, c, weight, bias))
        states, h, c = _Lstm.apply(*tensors, lengths.contiguous(), *options)
    return states, h, c


def _by_position(lengths: Tensor, directions: int, length: int, width: int) -> Tensor:
    """[D, B, S, width], zero at padding, which the kernels do not write."""
    tensor = torch.empty(directions, len(lengths), length, width, dtype=torch.float32)
    for row in (lengths < length).nonzero()[:, 0].tolist():
        tensor[:, row, int(lengths[row]) :] = 0
    return tensor


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        h: Tensor,
        c: Tensor,
        weight: Tensor,
        bias: Tensor,
        lengths: Tensor,
        kind: int,
        differentiate: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        (batch, length, inputs), directions, hidden = x.shape, len(weight), h.size(1)
        groups = min(batch, -(-torch.get_num_threads() // directions))
        gates = cells = None
        if differentiate:
            # The caller may go on to change its inputs in place.
            x = x.clone()
            gates, cells = (x.new_empty(directions, batch, length, n * hidden) for n in (4, 1))
        states = _by_position(lengths, 1, length, directions * hidden)[0]
        last_h, last_c = (x.new_empty(batch, directions * hidden) for _ in range(2))
        ctx.sizes = (kind, directions, groups, batch, length, inputs, hidden)
        order = lengths.argsort(descending=True, stable=True)
        sequences = (lengths, order, h, c, x, states, gates, cells)
        call("lstm", *ctx.sizes, *sequences, pack(weight.mT, kind), bias, last_h, last_c)
        ctx.save_for_backward(weight, *sequences)
        return states, last_h, last_c

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, *d_last: Tensor) -> tuple[Tensor | None, ...]:
        weight, *sequences = ctx.saved_tensors
        kind, directions, groups, batch, length, inputs, hidden = ctx.sizes
        d_h, d_c = (d.clone(memory_format=torch.contiguous_format) for d in d_last)
        d_x = _by_position(sequences[0], directions, length, inputs)
        d_weight, d_bias = (weight.new_zeros(groups, *weight.shape[:n]) for n in (3, 2))
        gradients = (d_states.contiguous(), d_h, d_c, d_x, d_weight, d_bias)
        call("lstm_backward", *ctx.sizes, *sequences, pack(weight, kind), *gradients)
        d_h, d_c = (d.view(batch, directions, hidden).sum(dim=1) for d in (d_h, d_c))
        return d_x.sum(dim=0), d_h, d_c, d_weight.sum(dim=0), d_bias.sum(dim=0), None, None, None
