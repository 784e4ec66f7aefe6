"""An LSTM over a padded batch."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import PackedSequence

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.nn.targets import Packing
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
    packing, copies = Packing.by_length(lengths, inputs.device), directions * lstm.num_layers
    packed = PackedSequence(packing.pack(inputs).to(dtype), torch.tensor(packing.rows_at_step))
    first = start and tuple(x[packing.order].to(dtype).repeat(copies, 1, 1) for x in start)
    # cuDNN has a backward pass only in training mode. Without dropout the modes are the same.
    was_training = lstm.training
    lstm.train(was_training or (torch.is_grad_enabled() and not lstm.dropout))
    try:
        with without_autocast(inputs):
            states, last = functional_call(lstm, weights, (packed, first))
    finally:
        lstm.train(was_training)
    h, c = (torch.cat([*x[-directions:]], dim=1)[packing.order.argsort()] for x in last)
    return packing.unpack(states.data, inputs.size(1)), h, c
