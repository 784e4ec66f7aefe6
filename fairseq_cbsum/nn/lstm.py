"""An LSTM over a padded batch."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.precision import precise, without_autocast


@accelerated
def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, start: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, D * H] and the top layer's last h and c [B, D * H], for D directions.

    ``inputs`` is [B, S, E], padded on the right. ``start`` is h and c [B, H], by default zeros.
    """
    # Many CPUs have no 16-bit LSTM. On a GPU autocast would mean fp16, even if bfloat16 is asked.
    weights = {name: precise(x) for name, x in lstm.named_parameters() if inputs.is_cpu}
    dtype, directions = [*weights.values(), *lstm.parameters()][0].dtype, 1 + lstm.bidirectional
    packed = pack_padded_sequence(inputs.to(dtype), lengths.cpu(), True, enforce_sorted=False)
    first = start and tuple(x.to(dtype).repeat(directions * lstm.num_layers, 1, 1) for x in start)
    with without_autocast(inputs):
        states, (h, c) = functional_call(lstm, weights, (packed, first))
    padded, _ = pad_packed_sequence(states, batch_first=True, total_length=inputs.size(1))
    return padded, torch.cat([*h[-directions:]], dim=1), torch.cat([*c[-directions:]], dim=1)
