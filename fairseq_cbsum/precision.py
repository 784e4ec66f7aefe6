"""Which parts may run in 16 bits: matrix products may; probabilities and losses never do."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

# Stands for log 0 where a true -inf would turn gradients into NaN.
LOG_ZERO = -1e30


def precise(tensor: Tensor) -> Tensor:
    """``tensor`` in at least 32 bits."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def product_dtype(weight: Tensor) -> torch.dtype:
    """The type in which a matrix product with ``weight`` is computed just now."""
    device = weight.device.type
    if torch.is_autocast_enabled(device) and weight.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return weight.dtype


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """A context in which operations on ``tensor``'s device keep their arguments' types."""
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )
