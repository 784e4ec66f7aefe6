"""An LSTM over whole texts on a GPU, with one launch for all steps and one for their gradients."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from triton import cdiv, knobs

from fairseq_cbsum.ops.gpu import lstm_kernels as kernels
from fairseq_cbsum.precision import precise, without_autocast

# Programs that wait for each other have to fit on the GPU together. These are 32.
WIDEST = 512
_ROWS, _UNITS, _INNER = 16, 16, 64


def fused_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, start: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, ...]:
    """The states [B, S, D * H] and the last h and c [B, D * H] of ``lstm``'s D directions.

    ``inputs`` is [B, S, E], padded on the right. Only the forward direction takes the ``start``.
    """
    directions: Any = lstm.all_weights
    # If the biases were stacked before they are added, their gradients would share their memory.
    layers = ((W_i, W_h, b_i + b_h) for W_i, W_h, b_i, b_h in directions)
    W_i, W_h, bias = (precise(torch.stack(x)) for x in zip(*layers, strict=True))
    lengths = lengths.to(inputs.device, torch.long, non_blocking=True).contiguous()
    with without_autocast(inputs):
        padded = pad(precise(inputs), (0, 0, 1, 1))
        sums = linear(padded, W_i.flatten(0, 1), bias.flatten())
        h, c = _Lstm.apply(sums, W_h, lengths, *(start or (None, None)))
    ends = torch.stack([lengths, torch.ones_like(lengths)][: len(W_h)], dim=1)
    ends = ends[:, None, :, None].expand(-1, 1, -1, lstm.hidden_size)
    found = h[:, 1:-1].flatten(2), h.gather(1, ends).flatten(1), c.gather(1, ends).flatten(1)
    return tuple(x.to(directions[0][0].dtype) for x in found)


class _Lstm(torch.autograd.Function):
    """It turns the ``sums`` into the gates, in place. No gradient needs their earlier values."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, weight: Tensor, lengths: Tensor, *start: Any) -> Any:
        h, c = (sums.new_zeros(*sums.shape[:2], len(weight), weight.size(2)) for _ in range(2))
        if start[0] is not None:
            h[:, 0, 0], c[:, 0, 0] = start
        _launch(kernels.lstm, sums, weight, lengths, h, c)
        ctx.save_for_backward(sums, weight, lengths, h, c)
        return h, c

    @staticmethod
    def backward(ctx: Any, d_h: Tensor, d_c: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, lengths, h, c = ctx.saved_tensors
        d_gates, d_c = torch.zeros_like(gates), d_c.clone(memory_format=torch.contiguous_format)
        found = gates, weight.mT.contiguous(), lengths, c
        _launch(kernels.lstm_backward, *found, d_gates, d_h.contiguous(), d_c)
        d, h = d_gates.view(-1, *weight.shape[:2]), h.flatten(0, 1)
        # A step reads the position before its own, or in the other direction the one after.
        shifts = [(slice(1, None), slice(-1)), (slice(-1), slice(1, None))][: len(weight)]
        with without_autocast(d):
            d_weight = torch.stack([d[a, i].t() @ h[b, i] for i, (a, b) in enumerate(shifts)])
            if not any(ctx.needs_input_grad[3:]):
                return d_gates, d_weight, None, None, None
            return d_gates, d_weight, None, d[1 :: gates.size(1), 0] @ weight[0], d_c[:, 0, 0]


def _launch(kernel: Any, *tensors: Tensor) -> None:
    rows, S, D, H = tensors[-1].shape
    grid = cdiv(H, _UNITS), cdiv(rows, _ROWS), D
    arrived = torch.zeros(grid[1:], dtype=torch.int32, device=tensors[0].device)
    sizes = {"H": H, "D": D, "ROWS": _ROWS, "UNITS": _UNITS, "INNER": _INNER}
    precision = "tf32" if torch.backends.cudnn.allow_tf32 else "tf32x3"
    # The interpreter runs one program after the other, so there none can wait for another.
    steps = 1 if knobs.runtime.interpret else S - 2
    for first in range(0, S - 2, steps):
        kernel[grid](*tensors, arrived, rows, S, first, first + steps, PRECISION=precision, **sizes)
