"""One step of a one-layer pointer decoder as six launches, and six more for its backward pass.

A step's ``z`` [R, E + 2H] is its input x beside the h and c that it starts from. So the LSTM's
product reads x and h, and the attention's reads h and c, without a copy. cuBLAS does the products.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from fairseq_cbsum.ops.gpu import step_kernels as kernels

# The sides of a program's tile. A kernel's grid cuts the short one, and its loop the long one.
SHORT, LONG = 32, 128


class Constants(NamedTuple):
    """What all steps read."""

    keys: Tensor  # [B, S, A]
    states: Tensor  # [B, S, C]
    w_c: Tensor  # [A]
    v: Tensor  # [A]
    from_context: Tensor  # [E, C], the input layer's columns for the context
    lstm: Tensor  # [4H, E + H]
    lstm_bias: Tensor  # [4H]
    W_s: Tensor  # [A, 2H], for h and then c
    W_s_bias: Tensor  # [A]
    lengths: Tensor  # [B]
    articles: Tensor  # [R]


class Before(NamedTuple):
    """What a step finds. x lacks the context's share."""

    z: Tensor
    context: Tensor
    coverage: Tensor


class Inner(NamedTuple):
    """What a step computes besides what the next one finds."""

    gates: Tensor
    query: Tensor
    e: Tensor
    attention: Tensor
    log_attention: Tensor


def forward(k: Constants, covers: bool, before: Before, inner: Inner, after: Before) -> None:
    (rows, S), (E, C) = before.coverage.shape, k.from_context.shape
    A, H = len(k.v), len(k.lstm) // 4
    before.z[:, :E].addmm_(before.context, k.from_context.t())
    torch.addmm(k.lstm_bias, before.z[:, : E + H], k.lstm.t(), out=inner.gates)
    hidden = before.z[:, E:], after.z[:, E:]
    kernels.cell[rows,](inner.gates, *hidden, E + 2 * H, H=H, BLOCK=next_power_of_2(H))
    torch.addmm(k.W_s_bias, hidden[1], k.W_s.t(), out=inner.query)
    kernels.scores[rows, cdiv(S, SHORT)](
        *(k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.e, S),
        A=A,
        POSITIONS=SHORT,
        FEATURES=LONG,
    )
    kernels.attend[rows, cdiv(C, SHORT)](
        *(k.states, k.articles, k.lengths, inner.e, before.coverage, inner.attention),
        *(inner.log_attention, after.coverage, after.context, S),
        C=C,
        COVERS=int(covers),
        WHOLE=_whole(S),
        POSITIONS=LONG,
        FEATURES=SHORT,
    )


def backward(
    k: Constants,
    covers: bool,
    found: tuple[Before, Inner, Before],
    gradients: tuple[Before, Inner, Before],
    d_parts: Tensor,
    d_later: Tensor,
) -> None:
    """Add to the gradients of ``z`` and the context before the step, and set the inner ones.

    ``d_parts`` [R, parts(A), S] and ``d_later`` [R, S] carry the coverage's, and start at zero.
    """
    (before, inner, after), (d_before, d_inner, d_after) = found, gradients
    (rows, S), (E, C) = before.coverage.shape, k.from_context.shape
    A, H = len(k.v), len(k.lstm) // 4
    kernels.attend_backward[rows, cdiv(S, SHORT)](
        *(k.states, k.articles, k.lengths, d_after.context, d_inner.attention, d_after.coverage),
        *(d_parts, d_later, S),
        C=C,
        COVERS=int(covers),
        PARTS=parts(A),
        POSITIONS=SHORT,
        FEATURES=LONG,
    )
    kernels.scores_backward[rows, parts(A)](
        *(k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.attention),
        *(d_inner.attention, d_inner.log_attention, d_inner.e, d_inner.query, d_parts, S),
        A=A,
        WHOLE=_whole(S),
        POSITIONS=LONG,
        FEATURES=SHORT,
    )
    d_after.z[:, E:].addmm_(d_inner.query, k.W_s)
    kernels.cell_backward[rows,](
        *(inner.gates, before.z[:, E:], after.z[:, E:]),
        *(d_inner.gates, d_before.z[:, E:], d_after.z[:, E:], E + 2 * H),
        H=H,
        BLOCK=next_power_of_2(H),
    )
    d_before.z[:, : E + H].addmm_(d_inner.gates, k.lstm)
    d_before.context.addmm_(d_before.z[:, :E], k.from_context)


def keys_backward(k: Constants, query: Tensor, coverage: Tensor, d_e: Tensor) -> tuple[Tensor, ...]:
    """The gradients of each row's keys, of w_c and of v, from all steps' [T, R, ...] tensors."""
    (T, rows, S), A = d_e.shape, len(k.v)
    d_keys, d_vectors = d_e.new_empty(rows, S, A), d_e.new_empty(rows, cdiv(S, SHORT), 2, A)
    kernels.keys_backward[rows, cdiv(S, SHORT), parts(A)](
        *(k.keys, k.articles, k.lengths, k.w_c, k.v, query, coverage, d_e, d_keys, d_vectors, S),
        A=A,
        T=T,
        POSITIONS=SHORT,
        FEATURES=SHORT,
    )
    return d_keys, *d_vectors.sum(dim=(0, 1))


def parts(width: int) -> int:
    return int(cdiv(width, SHORT))


def _whole(length: int) -> int:
    return max(LONG, int(next_power_of_2(length)))
