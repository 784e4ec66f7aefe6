"""Scaling and clipping the gradients, with one pass to read them and at most one to write."""

from collections.abc import Iterable

import torch
from torch import Tensor


def scale_and_clip(parameters: Iterable[Tensor], scale: float, max_norm: float) -> Tensor:
    """Multiply the gradients by ``scale``, then cut their norm to ``max_norm`` if that is above 0.

    Returns the norm before the cut.
    """
    gradients = [weight.grad for weight in parameters if weight.grad is not None]
    # On a CPU `dot` runs on all threads, and `norm` on one.
    squares = torch.stack([flat.dot(flat) for flat in (x.flatten().float() for x in gradients)])
    norm = scale * squares.sum().sqrt()
    factor = scale * (max_norm / (norm + 1e-6)).clamp(max=1) if max_norm > 0 else scale
    if not (norm.is_cpu and factor == 1):
        torch._foreach_mul_(gradients, factor)
    return norm
