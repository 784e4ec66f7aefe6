"""LSTMs over padded batches, and one LSTM step."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fairseq_cbsum.nn.kernels.recurrent import RecurrentLinear
from fairseq_cbsum.nn.precision import precise, without_autocast

# Enough to round a sigmoid to exactly 0 or 1.
_SATURATION = 1e4


class RecurrentCell:
    """The step of an ``nn.LSTMCell``, with its state in at least 32 bits."""

    def __init__(self, cell: nn.LSTMCell) -> None:
        weight = torch.cat([cell.weight_ih, cell.weight_hh], dim=1)
        self._gates = RecurrentLinear(weight, cell.bias_ih + cell.bias_hh)

    def __call__(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        i, f, g, o = self._gates(x, h).chunk(4, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c


def forward_lstm(lstm: nn.LSTM, inputs: Tensor, h: Tensor, c: Tensor) -> Tensor:
    """The states [B, T, H] for ``inputs`` [B, T, E], starting from ``h`` and ``c`` [B, H]."""
    inputs = inputs.transpose(0, 1)
    if inputs.is_cpu:
        states, _ = _run_on_cpu(inputs, h, c, _weights(lstm, "l0"))
    else:
        states, _ = lstm(inputs, (h[None].to(inputs.dtype), c[None].to(inputs.dtype)))
    return states.transpose(0, 1)


def bidirectional_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, 2H] and both directions' final h and c [B, 2H] for ``inputs`` [B, S, E]."""
    run = dense_bidirectional if inputs.is_cpu else packed_bidirectional
    return run(lstm, inputs, lengths)


def packed_bidirectional(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """By a packed sequence, as cuDNN wants it."""
    packed = pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False)
    states, (h, c) = lstm(packed)
    padded, _ = pad_packed_sequence(states, batch_first=True, total_length=inputs.size(1))
    return padded, torch.cat(tuple(h), dim=1), torch.cat(tuple(c), dim=1)


def dense_bidirectional(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """By two dense calls: on a CPU a packed sequence misses oneDNN and is far slower.

    One more input feature marks padding. It shuts the input gate and opens the forget gate, so
    the cell state passes through padding unchanged. Going backwards it stays 0 until the text
    starts; going forwards it keeps its value from the text's last word.
    """
    inputs = precise(inputs).transpose(0, 1)
    length, batch, _ = inputs.shape
    directions = [_weights(lstm, "l0"), _weights(lstm, "l0_reverse")]
    if int(lengths.min()) < length:
        is_padding = torch.arange(length)[:, None] >= lengths
        inputs = torch.cat([inputs, is_padding[:, :, None]], dim=2)
        effect = inputs.new_tensor([-_SATURATION, _SATURATION, 0, 0])
        column = effect.repeat_interleave(lstm.hidden_size)[:, None]
        for weights in directions:
            weights[0] = pad(weights[0], (0, 1)) + pad(column, (lstm.input_size, 0))
    zeros = inputs.new_zeros(batch, lstm.hidden_size)
    ahead, ahead_c = _run_on_cpu(inputs, zeros, zeros, directions[0])
    behind, behind_c = _run_on_cpu(inputs.flip(0), zeros, zeros, directions[1])
    states = torch.cat([ahead.transpose(0, 1), behind.flip(0).transpose(0, 1)], dim=2)
    h = torch.cat([ahead[lengths - 1, torch.arange(batch)], behind[-1]], dim=1)
    return states, h, torch.cat([ahead_c, behind_c], dim=1)


def _weights(lstm: nn.LSTM, suffix: str) -> list[Tensor]:
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return [precise(getattr(lstm, f"{name}_{suffix}")) for name in names]


def _run_on_cpu(
    inputs: Tensor, h: Tensor, c: Tensor, weights: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """All states and the last c, in at least 32 bits: oneDNN lacks bf16 LSTMs on many CPUs."""
    with without_autocast(inputs):
        states, _, last_c = torch.lstm(
            precise(inputs), (h[None], c[None]), weights, True, 1, 0.0, False, False, False
        )
    return states, last_c[0]
