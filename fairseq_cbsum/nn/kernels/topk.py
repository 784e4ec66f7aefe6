"""The best few entries of very wide rows."""

import torch
from torch import Tensor

_BLOCK = 128


def wide_topk(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``values.topk(k, dim=1)``, by sorting only the k blocks with the largest maxima.

    A maximum is one vectorised pass, where ``topk`` handles a row entry by entry.
    """
    rows, width = values.shape
    blocks = width // _BLOCK
    if blocks < 4 * k:
        return values.topk(k, dim=1)
    whole = values[:, : blocks * _BLOCK]
    if values.stride(1) == 1:
        maxima = whole.unflatten(1, (blocks, _BLOCK)).amax(dim=2)
    else:
        # torch vectorises a reduction only if its result is laid out as its input is.
        maxima = whole.t().unflatten(0, (blocks, _BLOCK)).amax(dim=1).t()
    starts = maxima.topk(k, dim=1).indices * _BLOCK
    columns = (starts[:, :, None] + torch.arange(_BLOCK, device=values.device)).flatten(1)
    rest = torch.arange(blocks * _BLOCK, width, device=values.device).expand(rows, -1)
    columns = torch.cat([columns, rest], dim=1)
    best, places = values.gather(1, columns).topk(k, dim=1)
    return best, columns.gather(1, places)
