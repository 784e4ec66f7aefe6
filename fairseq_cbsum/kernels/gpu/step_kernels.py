"""Triton kernels for one step of the pointer decoder, forward and backward.

All numbers are 32-bit. Program ``i`` of the grid's first axis takes row ``i``. A row has ``S``
source positions, of which the first ``lengths[articles[row]]`` are real. Loops have constant
bounds, so a kernel is compiled once for each power of two that ``S`` is rounded up to, ``WHOLE``.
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
