"""One step of a one-layer pointer decoder as five launches, and five more for its backward pass.

A state ``z`` [R, C + 2H] is the context, h and c side by side. So the LSTM's product reads the
context and h, and the attention's reads h and c, without a copy. cuBLAS does these products. The
input layer is folded into the LSTM's, whose result is the gates' sums beside x.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from fairseq_cbsum.kernels.gpu import step_kernels as kernels

# The sides of a program's tile. A kernel's grid steps by the short one, and its loop by the long.
SHORT, LONG = 32, 128


class Constants(NamedTuple):
    """What all steps read."""

    keys: Tensor  # [B, S, A]
    states: Tensor  # [B, S, C]
    w_c: Tensor  # [A]
    v: Tensor  # [A]
    recurrent: Tensor  # [4H + E, C + H]
    W_s: Tensor  # [A, 2H], for h and then c
    W_s_bias: Tensor  # [A]
    lengths: Tensor  # [B]
    articles: Tensor  # [R]


class State(NamedTuple):
    z: Tensor
    coverage: Tensor


class Inner(NamedTuple):
    """What a step computes besides its state. ``sums`` start as the previous word's share."""

    sums: Tensor  # [R, 4H + E]
    query: Tensor
    e: Tensor
    attention: Tensor
    log_attention: Tensor


def forward(k: Constants, covers: bool, before: State, inner: Inner, after: State) -> None:
    (rows, S), C, A, H = before.coverage.shape, k.states.size(2), len(k.v), k.W_s.size(1) // 2
    inner.sums.addmm_(before.z[:, : C + H], k.recurrent.t())
    hidden, strides = (before.z[:, C:], after.z[:, C:]), (len(k.recurrent), C + 2 * H)
    kernels.cell[rows,](inner.sums, *hidden, *strides, H=H, BLOCK=next_power_of_2(H))
    torch.addmm(k.W_s_bias, hidden[1], k.W_s.t(), out=inner.query)
    kernels.scores[rows, cdiv(S, SHORT)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.e, S,
        A=A, POSITIONS=SHORT, FEATURES=LONG,
    )  # fmt: skip
    kernels.attend[rows, cdiv(C, SHORT)](
        k.states, k.articles, k.lengths, inner.e, before.coverage, inner.attention,
        inner.log_attention, after.coverage, after.z, C + 2 * H, S,
        C=C, COVERS=int(covers), WHOLE=whole(S), POSITIONS=LONG, FEATURES=SHORT,
    )  # fmt: skip


def backward(
    k: Constants,
    covers: bool,
    found: tuple[State, Inner, State],
    gradients: tuple[State, Inner, State],
    d_parts: Tensor,
    d_later: Tensor,
) -> None:
    """Add to the gradient of ``z`` before the step, and set the inner ones.

    ``d_parts`` [R, parts(A), S] and ``d_later`` [R, S] carry the coverage's, and start at zero.
    """
    (before, inner, after), (d_before, d_inner, d_after) = found, gradients
    (rows, S), C, A, H = before.coverage.shape, k.states.size(2), len(k.v), k.W_s.size(1) // 2
    kernels.attend_backward[rows, cdiv(S, SHORT)](
        k.states, k.articles, k.lengths, d_after.z, d_inner.attention, d_after.coverage,
        d_parts, d_later, C + 2 * H, S,
        C=C, COVERS=int(covers), PARTS=parts(A), POSITIONS=SHORT, FEATURES=LONG,
    )  # fmt: skip
    kernels.scores_backward[rows, parts(A)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.attention,
        d_inner.attention, d_inner.log_attention, d_inner.e, d_inner.query, d_parts, S,
        A=A, WHOLE=whole(S), POSITIONS=LONG, FEATURES=SHORT,
    )  # fmt: skip
    d_after.z[:, C:].addmm_(d_inner.query, k.W_s)
    kernels.cell_backward[rows,](
        inner.sums, before.z[:, C:], after.z[:, C:], d_inner.sums, d_before.z[:, C:],
        d_after.z[:, C:], len(k.recurrent), C + 2 * H, H=H, BLOCK=next_power_of_2(H),
    )  # fmt: skip
    d_before.z[:, : C + H].addmm_(d_inner.sums, k.recurrent)


def keys_backward(k: Constants, query: Tensor, coverage: Tensor, d_e: Tensor) -> tuple[Tensor, ...]:
    """The gradients of each row's keys, of w_c and of v, from all steps' [T, R, ...] tensors."""
    (T, rows, S), A = d_e.shape, len(k.v)
    d_keys, d_vectors = d_e.new_empty(rows, S, A), d_e.new_empty(rows, cdiv(S, SHORT), 2, A)
    kernels.keys_backward[rows, cdiv(S, SHORT), parts(A)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, query, coverage, d_e, d_keys, d_vectors, S,
        A=A, T=T, POSITIONS=SHORT, FEATURES=SHORT,
    )  # fmt: skip
    return d_keys, *d_vectors.sum(dim=(0, 1))


def parts(width: int) -> int:
    return int(cdiv(width, SHORT))


def whole(length: int) -> int:
    """The width of a vector that holds ``length`` numbers."""
    return max(LONG, int(next_power_of_2(length)))
