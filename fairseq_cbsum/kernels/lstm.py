"""An LSTM over whole texts, by the C kernels."""

from typing import Any

import torch
from torch import Tensor, nn

from fairseq_cbsum.kernels import native
from fairseq_cbsum.precision import precise, without_autocast


def fused_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, D * H] and the last h and c [B, D * H] of ``lstm``'s D directions.

    ``inputs`` is [B, S, E], padded on the right. Every direction starts from ``h`` and ``c``.
    """
    directions: Any = lstm.all_weights
    options = native.kind_for(directions[0][0]), torch.is_grad_enabled()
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
        gates = cells = read = None
        if differentiate:
            gates, cells = (x.new_empty(directions, batch, length, n * hidden) for n in (4, 1))
            read = _by_position(lengths, directions, length, inputs + hidden)
        states = _by_position(lengths, 1, length, directions * hidden)[0]
        last_h, last_c = (x.new_empty(batch, directions * hidden) for _ in range(2))
        ctx.sizes = (kind, directions, groups, batch, length, inputs, hidden)
        sequences = (lengths, lengths.argsort(descending=True, stable=True), h, c, gates, cells)
        packed = native.pack(weight.mT, kind)
        native.call("lstm", *ctx.sizes, *sequences, x, packed, bias, read, states, last_h, last_c)
        ctx.save_for_backward(weight, read, *sequences)
        return states, last_h, last_c

    @staticmethod
    def backward(ctx: Any, d_states: Tensor, *d_last: Tensor) -> tuple[Tensor | None, ...]:
        weight, read, *sequences = ctx.saved_tensors
        kind, directions, _, batch, length, inputs, hidden = ctx.sizes
        d_h, d_c = (d.clone(memory_format=torch.contiguous_format) for d in d_last)
        d_gates, d_x = (
            _by_position(sequences[0], directions, length, width) for width in (4 * hidden, inputs)
        )
        gradients = (d_states.contiguous(), d_h, d_c, d_gates, d_x)
        native.call("lstm_backward", *ctx.sizes, *sequences, native.pack(weight, kind), *gradients)
        d_gates = d_gates.flatten(1, 2)
        # Faster than one batched product.
        pairs = zip(read.flatten(1, 2), d_gates, strict=True)
        d_weight = torch.stack([native.weight_gradient(d, seen, kind) for seen, d in pairs])
        d_h, d_c = (d.view(batch, directions, hidden).sum(dim=1) for d in (d_h, d_c))
        return d_x.sum(dim=0), d_h, d_c, d_weight, d_gates.sum(dim=1), None, None, None
