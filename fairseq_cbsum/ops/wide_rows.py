"""Choosing from very wide rows in two rounds: first among blocks, then within the chosen ones.

A block's maximum or sum is one vectorised pass, where ``topk`` and ``cumsum`` go entry by entry.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fairseq_cbsum.ops import native, softmax

_BLOCK = 128
_MOST_BY_INSERTION = 32


def top_of_both(
    logits: Tensor, shift: Tensor, slots: Tensor, k: int, bounds: Tensor | None
) -> tuple[Tensor, Tensor]:
    """``cat([logits + shift, slots], dim=1).topk(k)``, without that copy."""
    generated, ids = wide_topk(logits, min(k, logits.size(1)), bounds)
    copied, positions = wide_topk(slots, min(k, slots.size(1)))
    both = torch.cat([generated + shift, copied], dim=1)
    log_probs, best = both.topk(min(k, both.size(1)))
    return log_probs, torch.cat([ids, logits.size(1) + positions], dim=1).gather(1, best)


def draw_from_both(logits: Tensor, shift: Tensor, slots: Tensor) -> Tensor:
    """A column [R, 1] of ``cat([logits + shift, slots], dim=1)``, in proportion to its weight."""
    (generated, ids), (copied, positions) = wide_draw(logits), wide_draw(slots)
    _, source = wide_draw(torch.cat([generated + shift, copied], dim=1))
    return torch.where(source == 0, ids, logits.size(1) + positions)


def wide_topk(values: Tensor, k: int, bounds: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """``values.topk(k, dim=1)``, with any column for a value of -inf.

    ``bounds`` are those of ``Logits``. They still hold after values have been lowered.
    """
    if bounds is not None and k <= _MOST_BY_INSERTION:
        (rows, words), best = values.shape, values.new_empty(len(values), k)
        columns = torch.empty(rows, k, dtype=torch.long)
        sizes = (words, softmax.BLOCK, values.stride(1), rows, k)
        native.call("top", values.data_ptr(), bounds.data_ptr(), *sizes, best, columns)
        return best, columns
    if values.size(1) < 4 * k * _BLOCK:
        return values.topk(k, dim=1)
    blocks = _by_block(values, torch.amax).topk(k, dim=1).indices
    candidates, columns = _within(values, blocks, -math.inf)
    best, places = candidates.topk(k, dim=1)
    return best, columns.gather(1, places)


def wide_draw(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's ``logsumexp``, and a column drawn in proportion to its weight; both [R, 1].

    A row that is all -inf gives column 0.
    """
    largest = _by_block(log_weights, torch.amax).amax(dim=1, keepdim=True)
    largest = largest.clamp(min=torch.finfo(largest.dtype).min)
    # torch's exp2 has no slow path for the very small values that fill such rows.
    weights = (log_weights - largest).mul_(math.log2(math.e)).exp2_()
    sums = _by_block(weights, torch.sum)
    candidates, columns = _within(weights, _draw(sums), 0.0)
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


def _within(values: Tensor, blocks: Tensor, fill: float) -> tuple[Tensor, Tensor]:
    """The entries of each row's ``blocks``, with ``fill`` past the row's end, and their columns."""
    columns = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK, device=values.device)).flatten(1)
    inside = columns.clamp(max=values.size(1) - 1)
    return values.gather(1, inside).masked_fill_(inside != columns, fill), inside
