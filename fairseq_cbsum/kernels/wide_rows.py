"""Drawing from very wide rows in two rounds: first among blocks, then within the chosen one.

A block's maximum or sum is one vectorised pass, where ``cumsum`` goes entry by entry.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_BLOCK = 128


def draw_from_both(logits: Tensor, shift: Tensor, slots: Tensor) -> Tensor:
    """A column [R, 1] of ``cat([logits + shift, slots], dim=1)``, in proportion to its weight."""
    (generated, ids), (copied, positions) = wide_draw(logits), wide_draw(slots)
    _, source = wide_draw(torch.cat([generated + shift, copied], dim=1))
    return torch.where(source == 0, ids, logits.size(1) + positions)


def wide_draw(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's ``logsumexp``, and a column drawn in proportion to its weight; both [R, 1].

    A row that is all -inf gives column 0.
    """
    largest = _by_block(log_weights, torch.amax).amax(dim=1, keepdim=True)
    largest = largest.clamp(min=torch.finfo(largest.dtype).min)
    # torch's exp2 has no slow path for the very small values that fill such rows.
    weights = (log_weights - largest).mul_(math.log2(math.e)).exp2_()
    sums = _by_block(weights, torch.sum)
    candidates, columns = _within(weights, _draw(sums))
    return largest + sums.sum(dim=1, keepdim=True).log(), columns.gather(1, _draw(candidates))


def _draw(weights: Tensor) -> Tensor:
    cumulative = weights.nan_to_num(0.0).contiguous().cumsum(dim=1)
    # The point is never 0, so an entry without weight is never drawn.
    point = (1 - torch.rand_like(cumulative[:, -1:])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point)


def _by_block(values: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """[R, blocks]. The last block may be short."""
    whole = values.size(1) // _BLOCK
    head, tail = values.split([whole * _BLOCK, values.size(1) % _BLOCK], dim=1)
    # torch vectorises a reduction only if its result is laid out as its input is.
    if values.stride(1) == 1:
        reduced = reduce(head.unflatten(1, (whole, _BLOCK)), 2)
    else:
        reduced = reduce(head.t().unflatten(0, (whole, _BLOCK)), 1).t()
    return torch.cat([reduced, reduce(tail, 1)[:, None]], dim=1) if tail.numel() else reduced


def _within(values: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The entries of each row's ``blocks``, with 0 past the row's end, and their columns."""
    columns = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK, device=values.device)).flatten(1)
    inside = columns.clamp(max=values.size(1) - 1)
    return values.gather(1, inside).masked_fill_(inside != columns, 0), inside
