"""The Triton ops, which ``--cbsum-cuda-graphs`` switches on. Only then is this imported.

Each function stands in for the plain one of its name, or returns None if it cannot.
"""

import functools
import logging
import os
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.kernels.gpu import search
from fairseq_cbsum.kernels.gpu.recurrence import LONGEST_SOURCE, GpuRecurrence
from fairseq_cbsum.kernels.gpu.workspace import forget as forget
from fairseq_cbsum.nn.backend.stock import is_stock, stock_recurrence

_say_once = functools.cache(logging.getLogger(__name__).warning)


def handles(tensor: Tensor) -> bool:
    """Triton's interpreter runs the kernels on a CPU, for tests."""
    return tensor.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"


def _in_a_search(tensor: Tensor) -> bool:
    return handles(tensor) and tensor.dtype == torch.float32 and not torch.is_grad_enabled()


def recurrence(decoder: Any, encoded: Any, group: int) -> GpuRecurrence | None:
    if not handles(encoded.h) or encoded.h.dtype != torch.float32:
        return None
    if decoder.config.layers > 1:
        reason = "more than one layer"
    elif encoded.words.size(1) > LONGEST_SOURCE:
        reason = f"articles of over {LONGEST_SOURCE:,} words"
    elif shared := stock_recurrence(decoder, encoded):
        return GpuRecurrence.of(shared, encoded.lengths, decoder.config.coverage, group)
    else:
        reason = "a step that is not the stock one"
    _say_once(f"the GPU kernels do not cover {reason}, so the decoder's loop runs in plain torch")
    return None


def mixed(
    cls: Any, mix: Any, vocabulary: Any, attention: Tensor, gate_logit: Tensor, slots: Any
) -> Any:
    log_p_vocab, log_sum, _ = vocabulary
    is_covered = log_sum is None and attention.size(1) <= LONGEST_SOURCE
    if not (
        is_covered and _in_a_search(attention) and is_stock(mix) and is_stock(slots.log_attention)
    ):
        return None
    return cls(log_p_vocab, *search.mix(log_p_vocab, attention, gate_logit, *slots[1:4]))


def restrict(constraints: Any, p_attn: Any) -> Any:
    settings, parts = constraints.settings, (p_attn.logits, p_attn.shift, p_attn.slots)
    is_simple = constraints.prefix is None and not constraints.runs
    if not (is_simple and _in_a_search(p_attn.logits) and all(x.is_contiguous() for x in parts)):
        return None
    is_forced, end_log_prob = search.constrain(
        parts,
        *(constraints.controls, constraints.limits, constraints.written),
        may_end=constraints.written.size(1) >= settings.min_len,
        unk_penalty=settings.unk_penalty,
        ngram=settings.no_repeat_ngram_size,
    )
    p_attn.bounds = None
    return is_forced, constraints.end_column, end_log_prob


def select(beams: Any, choices: Any) -> Any:
    p_attn, *forced = choices
    parts = p_attn.logits, p_attn.shift, p_attn.slots
    is_simple = beams.constraints.prefix is None and all(x.is_contiguous() for x in parts)
    if not (is_simple and _in_a_search(p_attn.logits)):
        return None
    return search.select(parts, forced, beams.totals, beams.wanted)


def reorder(state: Any, rows: Tensor | slice) -> Any:
    is_simple = state.h.size(1) == 1 and all(x.stride(-1) == 1 for x in state)
    if not (isinstance(rows, Tensor) and is_simple and _in_a_search(state.h)):
        return None
    return state._make(search.reorder(state, rows))


def words_of(slots: Any, columns: Tensor) -> Tensor | None:
    is_covered = handles(columns) and columns.size(1) == 1
    return search.words_of(slots.words, columns, slots.vocab_size) if is_covered else None
