"""What a search does between two steps of the decoder, one call of the C kernels for each."""

from typing import Protocol

import torch
from torch import Tensor

from fairseq_cbsum.kernels import native

# The kernels keep their best candidates by insertion, which is slow for more.
MOST_CANDIDATES = 32


class NextWord(Protocol):
    """As in ``nn.next_word``. The logits may be laid out in any way."""

    logits: Tensor
    shift: Tensor
    slots: Tensor
    bounds: Tensor | None


def mix(
    p_attn: NextWord, log_sum: Tensor, attention: Tensor, gate_logit: Tensor, *slots: Tensor
) -> None:
    """Fill ``p_attn`` in from its logits. ``slots`` are ``first``, ``is_slot`` and ``ids``."""
    native.call("mix", *_fields(p_attn), log_sum, attention, gate_logit, *slots)


def constrain(
    p_attn: NextWord,
    controls: Tensor,
    limits: Tensor,
    written: Tensor,
    may_end: bool,
    unk_penalty: float,
    ngram: int,
) -> tuple[Tensor, Tensor]:
    """Change ``p_attn``. Returns whether each row has to end, and the end's log-probability."""
    found = torch.empty_like(limits, dtype=torch.bool), torch.empty_like(p_attn.shift)
    rules = (written.size(1), may_end, ngram, p_attn.shift.new_full((), unk_penalty))
    native.call("constrain", *_fields(p_attn), controls, limits, written, *rules, *found)
    return found


def top(p_attn: NextWord, k: int) -> tuple[Tensor, Tensor]:
    """The log-probabilities and columns of each row's ``k`` best words; any column for -inf."""
    size = len(p_attn.shift), min(k, p_attn.logits.size(1) + p_attn.slots.size(1))
    found = p_attn.shift.new_empty(size), torch.empty(size, dtype=torch.long)
    native.call("top", *_fields(p_attn), size[1], *found)
    return found


def select(
    p_attn: NextWord,
    is_forced: Tensor,
    end_log_prob: Tensor,
    controls: Tensor,
    totals: Tensor,
    wanted: Tensor,
) -> tuple[Tensor, ...]:
    """The fields of ``Candidates``. It changes the last two inputs."""
    groups, beam = totals.shape
    kinds = (torch.long, torch.long, torch.float32, torch.bool)
    found = [torch.empty(groups, 2 * beam, dtype=kind) for kind in kinds]
    found += [wanted.new_empty(groups, beam), is_forced.new_empty(groups)]
    native.call(
        "select_beams",
        *_fields(p_attn),
        is_forced,
        end_log_prob,
        controls,
        beam,
        totals,
        wanted,
        *found,
    )
    return tuple(found)


def _fields(p_attn: NextWord) -> tuple[Tensor | int | None, ...]:
    logits, bounds = p_attn.logits, p_attn.bounds
    bound_fields = (None, 0) if bounds is None else (bounds.data_ptr(), bounds.stride(1))
    layout = (*logits.shape, p_attn.slots.size(1), *logits.stride())
    return *layout, logits.data_ptr(), p_attn.shift, p_attn.slots, *bound_fields
