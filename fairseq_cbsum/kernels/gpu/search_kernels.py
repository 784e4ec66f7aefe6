"""Triton kernels for what a search does between two steps of the decoder.

``logits`` [R, V], ``shift`` [R] and ``slots`` [R, S] are the fields of ``nn``'s ``NextWord``, and
a column is a word's place in a row of V + S. ``WHOLE`` is a power of two that covers a row.
"""

import triton
import triton.language as tl


@triton.jit
def _log_sigmoid(x):
    return tl.minimum(x, 0.0) - tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def mix(
    logits, attention, gate_logit, first, is_slot, ids, shift, slots, V, S,
    PAD: tl.constexpr, WHOLE: tl.constexpr, POSITIONS: tl.constexpr,
):  # fmt: skip
    """P_attn at a block of a row's slots, whose words leave the log-probabilities ``logits``."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    own, inside = row * S + i, i < S
    on_word = tl.zeros((POSITIONS,), tl.float32)
    for start in range(0, WHOLE, POSITIONS):
        other = start + tl.arange(0, POSITIONS)
        same = tl.load(first + row * S + other, other < S, -1)[None, :] == i[:, None]
        a = tl.load(attention + row * S + other, other < S, 0.0)
        on_word += tl.sum(tl.where(same, a[None, :], 0.0), 1)
    gate, word = tl.load(gate_logit + row), tl.load(ids + own, inside, PAD)
    generated = _log_sigmoid(gate) + tl.load(logits + row * V + word, word != PAD, -1e30)
    copied = _log_sigmoid(-gate) + tl.log(tl.maximum(on_word, 1.1754944e-38))
    mixed = tl.maximum(generated, copied) + tl.log(1 + tl.exp(-tl.abs(generated - copied)))
    tl.store(
        slots + own, tl.where(tl.load(is_slot + own, inside, 0) != 0, mixed, -float("inf")), inside
    )
    # No thread may overwrite a word before all have read it.
    tl.debug_barrier()
    tl.store(logits + row * V + word, -float("inf"), word != PAD)
    tl.store(shift + row, _log_sigmoid(gate), tl.program_id(1) == 0)


@triton.jit
def _entry(logits, slots, row, column, V, S):
    return tl.where(column < V, logits + row * V + column, slots + row * S + (column - V))


@triton.jit(do_not_specialize=["length", "banned"])
def constrain(
    logits, shift, slots, controls, limits, written, is_forced, end_log_prob,
    V, S, length, banned, unk_penalty, N: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """Penalise ``<unk>``, and ban the first ``banned`` controls and each repeat of an N-gram."""
    row = tl.program_id(0).to(tl.int64)
    end = tl.load(controls + 4 * row + 2)
    found = tl.load(_entry(logits, slots, row, end, V, S))
    tl.store(end_log_prob + row, found + tl.where(end < V, tl.load(shift + row), 0.0))
    tl.store(is_forced + row, tl.load(limits + row) <= length)
    unk = _entry(logits, slots, row, tl.load(controls + 4 * row + 3), V, S)
    lowered = tl.load(unk) - unk_penalty
    # Each barrier keeps one thread's store from overtaking another's use of the same entry.
    tl.debug_barrier()
    tl.store(unk, lowered)
    tl.debug_barrier()
    k = tl.arange(0, 4)
    tl.store(
        _entry(logits, slots, row, tl.load(controls + 4 * row + k), V, S), -float("inf"), k < banned
    )
    if N > 0:
        p, written = tl.arange(0, WHOLE), written + row * length
        repeats = p + N <= length
        for j in range(N - 1):
            last = tl.load(written + length - (N - 1) + j, length >= N, 0)
            repeats = repeats & (tl.load(written + p + j, repeats, 0) == last)
        columns = tl.load(written + p + N - 1, repeats, 0)
        tl.store(_entry(logits, slots, row, columns, V, S), -float("inf"), repeats)


@triton.jit
def select(
    best, best_ids, shift, slots, is_forced, end, end_log_prob, totals, wanted,
    rows, columns, log_probs, is_final, kept, is_open, V, S, end_stride,
    BEAM: tl.constexpr, K: tl.constexpr, BEAMS: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """One article's 2 * BEAM best continuations, from its rows' slots and K ``best`` logits.

    It updates the article's ``totals`` and how many summaries are still ``wanted``.
    """
    group, b, k = tl.program_id(0).to(tl.int64), tl.arange(0, BEAMS), tl.arange(0, WHOLE)[None, :]
    row, is_row = (group * BEAM + b)[:, None], (b < BEAM)[:, None]
    generated, copied = is_row & (k < K), is_row & (k >= K) & (k < K + S)
    values = tl.load(best + row * K + k, generated, 0.0) + tl.load(shift + row, is_row, 0.0)
    values = tl.where(generated, values, tl.load(slots + row * S + k - K, copied, -float("inf")))
    places = tl.where(copied, V + k - K, tl.load(best_ids + row * K + k, generated, 0))
    ends = tl.load(end + row * end_stride, is_row, 0)
    no_choice = (tl.load(is_forced + row, is_row, 0) != 0) | (tl.max(values, 1) == -float("inf"))[
        :, None
    ]
    only = tl.where(k == 0, tl.load(end_log_prob + row, is_row, -float("inf")), -float("inf"))
    values, places = tl.where(no_choice, only, values), tl.where(no_choice, ends, places)
    candidates = values + tl.load(totals + row, is_row, -float("inf"))
    index, left = b[:, None] * WHOLE + k, tl.load(wanted + group)
    # A row that finds no continuation repeats the first candidate, with a total of -inf.
    next_totals = tl.full((BEAMS,), -float("inf"), tl.float32)
    next_kept, going_on = tl.zeros((BEAMS,), tl.int32), tl.zeros((), tl.int32)
    for rank in range(2 * BEAM):
        total = tl.max(tl.max(candidates, 1), 0)
        chosen = tl.min(tl.min(tl.where(candidates == total, index, BEAMS * WHOLE), 1), 0) % (
            BEAMS * WHOLE
        )
        at, out, is_live = index == chosen, group * 2 * BEAM + rank, total > -float("inf")
        is_end = tl.sum(tl.sum((at & (places == ends)).to(tl.int32), 1), 0) > 0
        finishes = is_live & is_end & (left > 0) & (rank < BEAM)
        tl.store(rows + out, group * BEAM + chosen // WHOLE)
        tl.store(columns + out, tl.sum(tl.sum(tl.where(at, places, 0), 1), 0))
        tl.store(log_probs + out, tl.sum(tl.sum(tl.where(at, values, 0.0), 1), 0))
        tl.store(is_final + out, finishes)
        left -= finishes.to(tl.int64)
        goes_on = is_live & (is_end == 0)
        takes = b == tl.where(goes_on, going_on, -1)
        next_totals, next_kept = (
            tl.where(takes, total, next_totals),
            tl.where(takes, rank, next_kept),
        )
        going_on += goes_on.to(tl.int32)
        candidates = tl.where(at, -float("inf"), candidates)
    tl.debug_barrier()
    tl.store(totals + group * BEAM + b, next_totals, b < BEAM)
    tl.store(kept + group * BEAM + b, group * 2 * BEAM + next_kept, b < BEAM)
    tl.store(wanted + group, left)
    tl.store(is_open + group, (left > 0) & (going_on > 0))


@triton.jit
def _copy_row(source, stride, target, width, taken, row, j):
    tl.store(target + row * width + j, tl.load(source + taken * stride + j, j < width), j < width)


@triton.jit
def reorder(
    rows, h, c, context, coverage, new_h, new_c, new_context, new_coverage,
    h_stride, c_stride, context_stride, coverage_stride, H, C, S, BLOCK: tl.constexpr,
):  # fmt: skip
    """Gathers ``rows`` of the decoder's four state tensors."""
    row, j = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    taken = tl.load(rows + row)
    _copy_row(h, h_stride, new_h, H, taken, row, j)
    _copy_row(c, c_stride, new_c, H, taken, row, j)
    _copy_row(context, context_stride, new_context, C, taken, row, j)
    _copy_row(coverage, coverage_stride, new_coverage, S, taken, row, j)


@triton.jit
def words_of(article, columns, words, count, V, S, BLOCK: tl.constexpr):
    """The word in each row's one column."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    column = tl.load(columns + row, row < count, 0)
    copied = tl.load(article + row * S + column - V, column >= V, 0)
    tl.store(words + row, tl.where(column < V, column, copied), row < count)
