"""LSTMs over padded batches."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_cbsum.nn.precision import precise, without_autocast
from fairseq_cbsum.ops import native
from fairseq_cbsum.ops.fused_lstm import fused_lstm


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, start: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, D * H] and the last h and c [B, D * H] of ``lstm``'s D directions.

    ``inputs`` is [B, S, E], padded on the right. ``start`` is h and c [B, H], by default zeros.
    """
    h, c = start or precise(inputs).new_zeros(2, len(inputs), lstm.hidden_size)
    if native.handles(h):
        return fused_lstm(lstm, inputs, lengths, h, c)
    if not inputs.is_cpu:
        return _packed(lstm, inputs, lengths, h, c)
    # Many CPUs have no 16-bit LSTM.
    weights = {name: precise(weight) for name, weight in lstm.named_parameters()}
    with without_autocast(inputs):
        return _packed(lstm, precise(inputs), lengths, h, c, weights)


def _packed(
    lstm: nn.LSTM,
    inputs: Tensor,
    lengths: Tensor,
    h: Tensor,
    c: Tensor,
    weights: dict[str, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    packed = pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False)
    start = tuple(x.to(inputs.dtype).repeat(1 + lstm.bidirectional, 1, 1) for x in (h, c))
    arguments = (packed, start)
    states, (h, c) = functional_call(lstm, weights, arguments) if weights else lstm(*arguments)
    padded, _ = pad_packed_sequence(states, batch_first=True, total_length=inputs.size(1))
    return padded, torch.cat(tuple(h), dim=1), torch.cat(tuple(c), dim=1)
