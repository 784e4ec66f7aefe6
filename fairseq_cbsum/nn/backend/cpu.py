"""The fast ops that are on by default. All but the output layer's are for the CPU alone.

Each function stands in for the plain one of its name, or returns None if it cannot.
"""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_cbsum.kernels import logits, native, output, search, wide_rows
from fairseq_cbsum.kernels.lstm import fused_lstm
from fairseq_cbsum.kernels.recurrence import FusedRecurrence
from fairseq_cbsum.kernels.screen import Screen
from fairseq_cbsum.nn.backend.stock import is_exactly, is_stock, stock_recurrence
from fairseq_cbsum.precision import precise

_say_once = functools.cache(logging.getLogger(__name__).info)
# A search is not screened for a layer with fewer weights, where that would not pay.
SMALLEST_SCREENED = 2_000_000
# Within `approximately`, the screens that have been made, by layer.
_screens: ContextVar[dict[nn.Module, Screen] | None] = ContextVar("screens", default=None)


@contextmanager
def approximately(wanted: bool) -> Iterator[None]:
    """Within this, output layers may skip small gradients and screen a search's words.

    Their weights must not change meanwhile.
    """
    before = _screens.set({} if wanted else None)
    try:
        yield
    finally:
        _screens.reset(before)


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
    if not is_exactly(nn.Linear, layer):
        return None
    return output.word_log_probs(
        layer, *arguments, skips_small_gradients=_screens.get() is not None
    )


def logit_margin(layer: Any, *arguments: Any) -> Tensor | None:
    return output.logit_margin(layer, *arguments) if is_exactly(nn.Linear, layer) else None


def vocabulary_logits(layer: Any, features: Tensor) -> Any:
    if torch.is_grad_enabled() or not (
        is_exactly(nn.Linear, layer) and native.handles(layer.weight)
    ):
        return None
    screens, features = _screens.get(), precise(features)
    if (
        screens is None
        or layer.weight.numel() < SMALLEST_SCREENED
        or not native.multiplies(native.BYTES)
    ):
        return logits.logits(features, layer.weight, layer.bias)
    if layer not in screens:
        screens[layer] = Screen(layer.weight, layer.bias)
    return screens[layer].logits(features)


def mixed(
    cls: Any, mix: Any, vocabulary: Any, attention: Tensor, gate_logit: Tensor, slots: Any
) -> Any:
    values, log_sum, bounds = vocabulary
    if log_sum is None or not (is_stock(mix) and is_stock(slots.log_attention)):
        return None
    # A subclass's gate or attention may be of another type, or broadcast.
    fits = gate_logit.shape == log_sum.shape and attention.shape == slots.ids.shape
    if not (fits and native.handles(attention, gate_logit)):
        return None
    p_attn = cls(
        values, values.new_empty(len(values), 1), values.new_empty(attention.shape), bounds
    )
    inputs = (x.contiguous() for x in (attention, gate_logit, *slots[1:4]))
    search.mix(p_attn, log_sum, *inputs)
    return p_attn


def _in_kernels(p_attn: Any) -> bool:
    is_simple = p_attn.slots.is_contiguous() and not p_attn.logits.requires_grad
    return is_simple and native.handles(p_attn.logits, p_attn.slots)


def restrict(constraints: Any, p_attn: Any) -> Any:
    settings, written = constraints.settings, constraints.written
    is_simple = constraints.prefix is None and not constraints.runs and settings.unk_penalty >= 0
    if not (is_simple and _in_kernels(p_attn)):
        return None
    rules = (
        written.size(1) >= settings.min_len,
        settings.unk_penalty,
        settings.no_repeat_ngram_size,
    )
    is_forced, end_log_prob = search.constrain(
        p_attn, constraints.controls, constraints.limits, written, *rules
    )
    return is_forced, constraints.end_column, end_log_prob


def select(beams: Any, choices: Any) -> Any:
    (p_attn, is_forced, _, end_log_prob), constraints = choices, beams.constraints
    is_simple = constraints.prefix is None and beams.beam < search.MOST_CANDIDATES
    if not (is_simple and _in_kernels(p_attn)):
        return None
    return search.select(
        p_attn, is_forced, end_log_prob, constraints.controls, beams.totals, beams.wanted
    )


def top(p_attn: Any, k: int) -> Any:
    return search.top(p_attn, k) if k <= search.MOST_CANDIDATES and _in_kernels(p_attn) else None


def reorder(state: Any, rows: Tensor | slice) -> Any:
    return state._make(x.index_select(0, rows) for x in state) if isinstance(rows, Tensor) else None


def draw(p_attn: Any) -> Tensor | None:
    parts = p_attn.logits, p_attn.shift, p_attn.slots
    return wide_rows.draw_from_both(*parts) if parts[0].is_cpu else None


def draw_column(log_weights: Tensor) -> Tensor | None:
    return wide_rows.wide_draw(log_weights)[1] if log_weights.is_cpu else None
