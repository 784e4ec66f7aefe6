"""What a search does between two steps of the decoder, one launch for each function."""

from collections.abc import Sequence

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from fairseq_cbsum.kernels.gpu import search_kernels as kernels
from fairseq_cbsum.kernels.gpu import step
from fairseq_cbsum.symbols import PAD

# One program holds this many candidates of an article at most.
MOST_CANDIDATES = 16_384


def mix(
    log_p_vocab: Tensor, attention: Tensor, gate_logit: Tensor, *slots: Tensor
) -> tuple[Tensor, Tensor]:
    """The shift and the slots' log P_attn. ``slots`` are ``first``, ``is_slot`` and ``ids``."""
    (rows, S), block = attention.shape, 2 * step.SHORT
    shift, mixed = attention.new_empty(rows, 1), attention.new_empty(rows, S)
    inputs = (x.contiguous() for x in (attention, gate_logit, *slots))
    kernels.mix[rows, cdiv(S, block)](
        *(log_p_vocab, *inputs, shift, mixed, log_p_vocab.size(1), S),
        PAD=PAD,
        WHOLE=step.whole(S),
        POSITIONS=block,
    )
    return shift, mixed


def constrain(
    p_attn: Sequence[Tensor],
    controls: Tensor,
    limits: Tensor,
    written: Tensor,
    may_end: bool,
    unk_penalty: float,
    ngram: int,
) -> tuple[Tensor, Tensor]:
    """Change ``p_attn``. Returns whether each row has to end, and the end's log-probability."""
    (logits, shift, slots), length = p_attn, written.size(1)
    is_forced, end_log_prob = torch.empty_like(shift, dtype=torch.bool), torch.empty_like(shift)
    # An empty tensor has no address.
    tensors = (controls, limits, written if length else limits, is_forced, end_log_prob)
    kernels.constrain[len(logits),](
        *(
            *p_attn,
            *tensors,
            logits.size(1),
            slots.size(1),
            length,
            3 - may_end,
            float(unk_penalty),
        ),
        N=ngram,
        WHOLE=step.whole(length),
    )
    return is_forced, end_log_prob


def select(
    p_attn: Sequence[Tensor], forced: Sequence[Tensor], totals: Tensor, wanted: Tensor
) -> tuple[Tensor, ...] | None:
    """The fields of ``Candidates``, unless there are too many. It changes the last two inputs."""
    (logits, shift, slots), (groups, beam) = p_attn, totals.shape
    k, S = min(beam + 1, logits.size(1)), slots.size(1)
    if next_power_of_2(beam) * step.whole(k + S) > MOST_CANDIDATES:
        return None
    kinds = (torch.long, torch.long, torch.float32, torch.bool)
    found = [totals.new_empty(groups, 2 * beam, dtype=kind) for kind in kinds]
    found += [wanted.new_empty(groups, beam), wanted.new_empty(groups, dtype=torch.bool)]
    kernels.select[groups,](
        *(*logits.topk(k), shift, slots, *forced, totals, wanted, *found),
        *(logits.size(1), S, forced[1].stride(0)),
        BEAM=beam,
        K=k,
        BEAMS=next_power_of_2(beam),
        WHOLE=step.whole(k + S),
    )
    return tuple(found)


def reorder(state: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    """``rows`` of a one-layer decoder's h, c, context and coverage."""
    taken = [x.new_empty(len(rows), *x.shape[1:]) for x in state]
    widths, block = [x.size(-1) for x in state[1:]], 4 * step.LONG
    kernels.reorder[len(rows), cdiv(max(widths), block)](
        rows.contiguous(), *state, *taken, *(x.stride(0) for x in state), *widths, BLOCK=block
    )
    return taken


def words_of(article: Tensor, columns: Tensor, vocab_size: int) -> Tensor:
    """The words in ``columns`` [R, 1]."""
    words, sizes = torch.empty_like(columns), (len(columns), vocab_size, article.size(1))
    kernels.words_of[cdiv(len(columns), step.LONG),](
        article.contiguous(), columns.contiguous(), words, *sizes, BLOCK=step.LONG
    )
    return words
