"""The fast ops that are on by default. All but the output layer's are for the CPU alone.

Each function stands in for the plain one of its name, or returns None if it cannot.
"""

import functools
import logging
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.backend.stock import is_exactly, stock_recurrence
from fairseq_cbsum.ops import native, output, softmax, wide_rows
from fairseq_cbsum.ops.lstm import fused_lstm
from fairseq_cbsum.ops.recurrence import FusedRecurrence
from fairseq_cbsum.precision import precise

_say_once = functools.cache(logging.getLogger(__name__).info)


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, start: tuple[Tensor, Tensor] | None = None
) -> Any:
    is_simple = is_exactly(nn.LSTM, lstm) and lstm.num_layers == 1 and not lstm.proj_size
    if not (is_simple and inputs.is_cpu and native.handles(precise(inputs))):
        return None
    h, c = start or torch.zeros(2, len(inputs), lstm.hidden_size, dtype=torch.float32)
    return fused_lstm(lstm, inputs, lengths, h, c)


def recurrence(decoder: Any, encoded: Any, group: int) -> FusedRecurrence | None:
    if not native.handles(encoded.h):
        return None
    if shared := stock_recurrence(decoder, encoded):
        return FusedRecurrence.of(shared, encoded.lengths, decoder.config.coverage, group)
    _say_once("the pointer decoder's step is not the stock one, so it runs in plain torch")
    return None


def word_log_probs(layer: Any, *arguments: Any) -> Tensor | None:
    return output.word_log_probs(layer, *arguments) if is_exactly(nn.Linear, layer) else None


def logit_margin(layer: Any, *arguments: Any) -> Tensor | None:
    return output.logit_margin(layer, *arguments) if is_exactly(nn.Linear, layer) else None


def vocabulary_logits(layer: Any, features: Tensor) -> Any:
    if is_exactly(nn.Linear, layer) and native.handles(features) and not torch.is_grad_enabled():
        return softmax.FusedSoftmax(features, layer.weight, layer.bias, False).logits()
    return None


def top(p_attn: Any, k: int) -> Any:
    parts = p_attn.logits, p_attn.shift, p_attn.slots
    return wide_rows.top_of_both(*parts, k, p_attn.bounds) if parts[0].is_cpu else None


def draw(p_attn: Any) -> Tensor | None:
    parts = p_attn.logits, p_attn.shift, p_attn.slots
    return wide_rows.draw_from_both(*parts) if parts[0].is_cpu else None


def draw_column(log_weights: Tensor) -> Tensor | None:
    return wide_rows.wide_draw(log_weights)[1] if log_weights.is_cpu else None
