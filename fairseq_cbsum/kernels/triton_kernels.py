"""Triton kernels for a step of the pointer decoder, forward and backward, and of the search.

All numbers are 32-bit. Program ``i`` of the grid's first axis takes row ``i``. A row has ``S``
source positions, of which the first ``lengths[articles[row]]`` are real. Loops have constant
bounds, so a kernel is compiled once for each power of two that ``S`` is rounded up to, ``WHOLE``.
``logits`` [R, V], ``shift`` [R] and ``copied`` [R, S] are the fields of an ``OutputDistribution``.
"""

import triton
import triton.language as tl


@triton.jit
def tanh(x):
    """The C kernels' rational function. Unlike 2 sigmoid(2x) - 1 it keeps a tiny x's digits."""
    x = tl.where(x > 7.9, 7.9, tl.where(x < -7.9, -7.9, x))
    z = x * x
    p = ((1.548963993e-8 * z + 2.206694568e-5) * z + 3.581643441e-3) * z
    q = ((8.623721005e-7 * z + 3.427984528e-4) * z + 2.620233921e-2) * z
    return x * ((p + 1.345285882e-1) * z + 1) / ((q + 4.678618858e-1) * z + 1)


@triton.jit
def cell(gates, before, after, gates_stride, stride, H: tl.constexpr, BLOCK: tl.constexpr):
    """Turns the sums ``gates`` [R, 4H] into the gates. The states' rows are h, then c."""
    row, j = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    z, inside = gates + row * gates_stride + j, j < H
    take = tl.sigmoid(tl.load(z, inside, 0.0))
    keep = tl.sigmoid(tl.load(z + H, inside, 0.0))
    new = tanh(tl.load(z + 2 * H, inside, 0.0))
    out = tl.sigmoid(tl.load(z + 3 * H, inside, 0.0))
    c = keep * tl.load(before + row * stride + H + j, inside, 0.0) + take * new
    tl.store(z, take, inside)
    tl.store(z + H, keep, inside)
    tl.store(z + 2 * H, new, inside)
    tl.store(z + 3 * H, out, inside)
    tl.store(after + row * stride + j, out * tanh(c), inside)
    tl.store(after + row * stride + H + j, c, inside)


@triton.jit
def cell_backward(
    gates, before, after, d_gates, d_before, d_after, gates_stride, stride,
    H: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Sets ``d_gates``, and adds to the c of ``d_before``."""
    row, j = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    z, own, inside = row * gates_stride + j, row * stride + j, j < H
    take = tl.load(gates + z, inside, 0.0)
    keep = tl.load(gates + z + H, inside, 0.0)
    new = tl.load(gates + z + 2 * H, inside, 0.0)
    out = tl.load(gates + z + 3 * H, inside, 0.0)
    t = tanh(tl.load(after + own + H, inside, 0.0))
    d_h = tl.load(d_after + own, inside, 0.0)
    d_c = tl.load(d_after + own + H, inside, 0.0) + d_h * out * (1 - t * t)
    c_before = tl.load(before + own + H, inside, 0.0)
    tl.store(d_gates + z, d_c * new * take * (1 - take), inside)
    tl.store(d_gates + z + H, d_c * c_before * keep * (1 - keep), inside)
    tl.store(d_gates + z + 2 * H, d_c * take * (1 - new * new), inside)
    tl.store(d_gates + z + 3 * H, d_h * t * out * (1 - out), inside)
    tl.store(d_before + own + H, tl.load(d_before + own + H, inside, 0.0) + d_c * keep, inside)


@triton.jit
def _tanh_tile(keys, query, coverage, w_c, i, j, length, A: tl.constexpr):
    """tanh(W_h h_i + query + w_c cov_i) for positions ``i`` and features ``j`` of one row."""
    tile = tl.load(
        keys + i[:, None] * A + j[None, :], (i < length)[:, None] & (j < A)[None, :], 0.0
    )
    seen = tl.load(coverage + i, i < length, 0.0)[:, None] * tl.load(w_c + j, j < A, 0.0)[None, :]
    return tanh(tile + tl.load(query + j, j < A, 0.0)[None, :] + seen)


@triton.jit
def scores(
    keys, articles, lengths, w_c, v, query, coverage, e, S,
    A: tl.constexpr, POSITIONS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Sets ``e`` [R, S]. The grid's second axis is over blocks of positions."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    article = tl.load(articles + row)
    length = tl.load(lengths + article)
    keys, query, coverage = keys + article * S * A, query + row * A, coverage + row * S
    total = tl.zeros((POSITIONS, FEATURES), tl.float32)
    for start in range(0, A, FEATURES):
        j = start + tl.arange(0, FEATURES)
        t = _tanh_tile(keys, query, coverage, w_c, i, j, length, A)
        total += t * tl.load(v + j, j < A, 0.0)[None, :]
    tl.store(e + row * S + i, tl.where(i < length, tl.sum(total, 1), -1e30), i < S)


@triton.jit
def attend(
    states, articles, lengths, e, coverage, attention, log_attention, next_coverage, context,
    stride, S,
    C: tl.constexpr, COVERS: tl.constexpr, WHOLE: tl.constexpr, POSITIONS: tl.constexpr,
    FEATURES: tl.constexpr,
):  # fmt: skip
    """The softmax of ``e``, the coverage after it and the context, a block of its features each."""
    row, j = tl.program_id(0).to(tl.int64), tl.program_id(1) * FEATURES + tl.arange(0, FEATURES)
    article, every = tl.load(articles + row), tl.arange(0, WHOLE)
    length = tl.load(lengths + article)
    own, inside = row * S + every, every < S
    shifted = tl.load(e + own, inside, -1e30)
    largest = tl.max(shifted, 0)
    shifted -= largest
    total = tl.sum(tl.exp(shifted), 0)
    if tl.program_id(1) == 0:
        a = tl.exp(shifted) / total
        tl.store(attention + own, a, inside)
        tl.store(log_attention + own, shifted - tl.log(total), inside)
        tl.store(next_coverage + own, tl.load(coverage + own, inside, 0.0) + a * COVERS, inside)
    summed = tl.zeros((POSITIONS, FEATURES), tl.float32)
    for start in range(0, WHOLE, POSITIONS):
        i = start + tl.arange(0, POSITIONS)
        weight = tl.exp(tl.load(e + row * S + i, i < length, -1e30) - largest)
        places = (article * S + i[:, None]) * C + j[None, :]
        summed += weight[:, None] * tl.load(
            states + places, (i < length)[:, None] & (j < C)[None, :], 0.0
        )
    tl.store(context + row * stride + j, tl.sum(summed, 0) / total, j < C)


@triton.jit
def attend_backward(
    states, articles, lengths, d_context, d_attention, d_next_coverage, d_parts, d_later, stride, S,
    C: tl.constexpr, COVERS: tl.constexpr, PARTS: tl.constexpr, POSITIONS: tl.constexpr,
    FEATURES: tl.constexpr,
):  # fmt: skip
    """Adds to ``d_attention`` what reaches it through the context and through later coverage.

    ``d_later`` [R, S] is the running gradient of the coverage. It gains the next step's: that of
    its output, and the ``d_parts`` [R, PARTS, S] that ``scores_backward`` has left.
    """
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    article = tl.load(articles + row)
    length, own, inside = tl.load(lengths + article), row * S + i, i < S
    later = tl.load(d_later + own, inside, 0.0) + tl.load(d_next_coverage + own, inside, 0.0)
    for part in range(PARTS):
        later += tl.load(d_parts + (row * PARTS + part) * S + i, inside, 0.0)
    tl.store(d_later + own, later, inside)
    total = tl.zeros((POSITIONS, FEATURES), tl.float32)
    for start in range(0, C, FEATURES):
        j = start + tl.arange(0, FEATURES)
        places = (article * S + i[:, None]) * C + j[None, :]
        tile = tl.load(states + places, (i < length)[:, None] & (j < C)[None, :], 0.0)
        total += tile * tl.load(d_context + row * stride + j, j < C, 0.0)[None, :]
    d_a = tl.load(d_attention + own, inside, 0.0) + tl.sum(total, 1) + later * COVERS
    tl.store(d_attention + own, d_a, inside)


@triton.jit
def scores_backward(
    keys, articles, lengths, w_c, v, query, coverage, attention, d_attention, d_log_attention,
    d_e, d_query, d_parts, S,
    A: tl.constexpr, WHOLE: tl.constexpr, POSITIONS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Sets ``d_e``, and for a block of features ``d_query`` and its part of the coverage's."""
    row, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    article, j = tl.load(articles + row), part * FEATURES + tl.arange(0, FEATURES)
    length, every = tl.load(lengths + article), tl.arange(0, WHOLE)
    keys, query, coverage = keys + article * S * A, query + row * A, coverage + row * S
    own, real = row * S + every, every < length
    weighted = tl.load(attention + own, real, 0.0) * tl.load(d_attention + own, real, 0.0)
    total = tl.sum(weighted + tl.load(d_log_attention + own, real, 0.0), 0)
    v_j, w_j = tl.load(v + j, j < A, 0.0)[None, :], tl.load(w_c + j, j < A, 0.0)[None, :]
    summed = tl.zeros((POSITIONS, FEATURES), tl.float32)
    for start in range(0, WHOLE, POSITIONS):
        i = start + tl.arange(0, POSITIONS)
        at = row * S + i
        d_score = tl.load(d_attention + at, i < length, 0.0) - total
        d_score *= tl.load(attention + at, i < length, 0.0)
        d_score += tl.load(d_log_attention + at, i < length, 0.0)
        tl.store(d_e + at, d_score, i < tl.where(part == 0, S, 0))
        t = _tanh_tile(keys, query, coverage, w_c, i, j, length, A)
        d_features = d_score[:, None] * v_j * (1 - t * t)
        summed += d_features
        tl.store(
            d_parts + (row * tl.num_programs(1) + part) * S + i, tl.sum(d_features * w_j, 1), i < S
        )
    tl.store(d_query + row * A + j, tl.sum(summed, 0), j < A)


@triton.jit
def keys_backward(
    keys, articles, lengths, w_c, v, query, coverage, d_e, d_keys, d_vectors, S,
    A: tl.constexpr, T: tl.constexpr, POSITIONS: tl.constexpr, FEATURES: tl.constexpr,
):  # fmt: skip
    """Once, for all T steps: each row's ``d_keys`` [R, S, A], a tile of it for each program.

    ``d_vectors`` [R, blocks of positions, 2, A] gets the parts of the gradients of w_c and v.
    """
    row, rows = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    i = tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    j = tl.program_id(2) * FEATURES + tl.arange(0, FEATURES)
    article = tl.load(articles + row)
    length, keys = tl.load(lengths + article), keys + article * S * A
    d_tile = tl.zeros((POSITIONS, FEATURES), tl.float32)
    d_w_c = tl.zeros((POSITIONS, FEATURES), tl.float32)
    d_v = tl.zeros((POSITIONS, FEATURES), tl.float32)
    for step in range(T):
        word = step * rows + row
        t = _tanh_tile(keys, query + word * A, coverage + word * S, w_c, i, j, length, A)
        d_score = tl.load(d_e + word * S + i, i < length, 0.0)[:, None]
        d_inner = d_score * (1 - t * t)
        d_tile += d_inner
        d_w_c += d_inner * tl.load(coverage + word * S + i, i < length, 0.0)[:, None]
        d_v += d_score * t
    v_j = tl.load(v + j, j < A, 0.0)
    places = (row * S + i[:, None]) * A + j[None, :]
    tl.store(d_keys + places, d_tile * v_j[None, :], (i < S)[:, None] & (j < A)[None, :])
    vectors = d_vectors + (row * tl.num_programs(1) + tl.program_id(1)) * 2 * A + j
    tl.store(vectors, tl.sum(d_w_c, 0) * v_j, j < A)
    tl.store(vectors + A, tl.sum(d_v, 0), j < A)


@triton.jit
def _log_sigmoid(x):
    return tl.minimum(x, 0.0) - tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def mix(
    logits, attention, gate_logit, first, is_first, known, shift, copied, V, S,
    PAD: tl.constexpr, WHOLE: tl.constexpr, POSITIONS: tl.constexpr,
):  # fmt: skip
    """P_attn of a block of an article's words, which leave the log-probabilities ``logits``."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    own, inside = row * S + i, i < S
    on_word = tl.zeros((POSITIONS,), tl.float32)
    for start in range(0, WHOLE, POSITIONS):
        other = start + tl.arange(0, POSITIONS)
        same = tl.load(first + row * S + other, other < S, -1)[None, :] == i[:, None]
        a = tl.load(attention + row * S + other, other < S, 0.0)
        on_word += tl.sum(tl.where(same, a[None, :], 0.0), 1)
    gate, word = tl.load(gate_logit + row), tl.load(known + own, inside, PAD)
    generated = _log_sigmoid(gate) + tl.load(logits + row * V + word, word != PAD, -1e30)
    by_copying = _log_sigmoid(-gate) + tl.log(tl.maximum(on_word, 1.1754944e-38))
    mixed = tl.maximum(generated, by_copying) + tl.log(1 + tl.exp(-tl.abs(generated - by_copying)))
    mixed = tl.where(tl.load(is_first + own, inside, 0) != 0, mixed, -float("inf"))
    tl.store(copied + own, mixed, inside)
    # No thread may overwrite a word before all have read it.
    tl.debug_barrier()
    tl.store(logits + row * V + word, -float("inf"), word != PAD)
    tl.store(shift + row, _log_sigmoid(gate), tl.program_id(1) == 0)


@triton.jit
def _entry(logits, copied, row, index, V, S):
    return tl.where(index < V, logits + row * V + index, copied + row * S + (index - V))


@triton.jit(do_not_specialize=["length", "banned"])
def constrain(
    logits, shift, copied, controls, limits, written, is_forced, end_log_prob,
    V, S, length, banned, unk_penalty, N: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """Penalise ``<unk>``, and ban the first ``banned`` controls and each repeat of an N-gram."""
    row = tl.program_id(0).to(tl.int64)
    end = tl.load(controls + 4 * row + 2)
    found = tl.load(_entry(logits, copied, row, end, V, S))
    tl.store(end_log_prob + row, found + tl.where(end < V, tl.load(shift + row), 0.0))
    tl.store(is_forced + row, tl.load(limits + row) <= length)
    unk = _entry(logits, copied, row, tl.load(controls + 4 * row + 3), V, S)
    lowered = tl.load(unk) - unk_penalty
    # Each barrier keeps one thread's store from overtaking another's use of the same entry.
    tl.debug_barrier()
    tl.store(unk, lowered)
    tl.debug_barrier()
    k = tl.arange(0, 4)
    control = tl.load(controls + 4 * row + k)
    tl.store(_entry(logits, copied, row, control, V, S), -float("inf"), k < banned)
    if N > 0:
        p, written = tl.arange(0, WHOLE), written + row * length
        repeats = p + N <= length
        for j in range(N - 1):
            last = tl.load(written + length - (N - 1) + j, length >= N, 0)
            repeats = repeats & (tl.load(written + p + j, repeats, 0) == last)
        ids = tl.load(written + p + N - 1, repeats, 0)
        tl.store(_entry(logits, copied, row, ids, V, S), -float("inf"), repeats)


@triton.jit
def select(
    best, best_ids, shift, copied, is_forced, end, end_log_prob, totals, wanted,
    rows, ids, log_probs, is_final, kept, is_open, V, S, end_stride,
    BEAM: tl.constexpr, K: tl.constexpr, BEAMS: tl.constexpr, WHOLE: tl.constexpr,
):  # fmt: skip
    """An article's 2 * BEAM best continuations, from its words and each row's K ``best`` logits.

    It updates the article's ``totals`` and how many summaries are still ``wanted``.
    """
    group, b, k = tl.program_id(0).to(tl.int64), tl.arange(0, BEAMS), tl.arange(0, WHOLE)[None, :]
    row, is_row = (group * BEAM + b)[:, None], (b < BEAM)[:, None]
    generated, by_copying = is_row & (k < K), is_row & (k >= K) & (k < K + S)
    values = tl.load(best + row * K + k, generated, 0.0) + tl.load(shift + row, is_row, 0.0)
    values = tl.where(
        generated, values, tl.load(copied + row * S + k - K, by_copying, -float("inf"))
    )
    places = tl.where(by_copying, V + k - K, tl.load(best_ids + row * K + k, generated, 0))
    ends = tl.load(end + row * end_stride, is_row, 0)
    all_banned = (tl.max(values, 1) == -float("inf"))[:, None]
    no_choice = (tl.load(is_forced + row, is_row, 0) != 0) | all_banned
    only = tl.where(k == 0, tl.load(end_log_prob + row, is_row, -float("inf")), -float("inf"))
    values, places = tl.where(no_choice, only, values), tl.where(no_choice, ends, places)
    candidates = values + tl.load(totals + row, is_row, -float("inf"))
    index, left = b[:, None] * WHOLE + k, tl.load(wanted + group)
    # A row that finds no continuation repeats the first candidate, with a total of -inf.
    next_totals = tl.full((BEAMS,), -float("inf"), tl.float32)
    next_kept, going_on = tl.zeros((BEAMS,), tl.int32), tl.zeros((), tl.int32)
    for rank in range(2 * BEAM):
        total = tl.max(tl.max(candidates, 1), 0)
        tied = tl.where(candidates == total, index, BEAMS * WHOLE)
        chosen = tl.min(tl.min(tied, 1), 0) % (BEAMS * WHOLE)
        at, out, is_live = index == chosen, group * 2 * BEAM + rank, total > -float("inf")
        is_end = tl.sum(tl.sum((at & (places == ends)).to(tl.int32), 1), 0) > 0
        finishes = is_live & is_end & (left > 0) & (rank < BEAM)
        tl.store(rows + out, group * BEAM + chosen // WHOLE)
        tl.store(ids + out, tl.sum(tl.sum(tl.where(at, places, 0), 1), 0))
        tl.store(log_probs + out, tl.sum(tl.sum(tl.where(at, values, 0.0), 1), 0))
        tl.store(is_final + out, finishes)
        left -= finishes.to(tl.int64)
        goes_on = is_live & (is_end == 0)
        takes = b == tl.where(goes_on, going_on, -1)
        next_totals = tl.where(takes, total, next_totals)
        next_kept = tl.where(takes, rank, next_kept)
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
def words_of(article, ids, words, count, V, S, BLOCK: tl.constexpr):
    """The word in each row's one extended-vocabulary id."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(ids + row, row < count, 0)
    by_copying = tl.load(article + row * S + index - V, index >= V, 0)
    tl.store(words + row, tl.where(index < V, index, by_copying), row < count)
