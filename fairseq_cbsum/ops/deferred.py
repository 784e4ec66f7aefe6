"""Gradients of tensors that every step of a loop reads, computed once after the loop.

Autograd would make a full-size gradient at each step and add them up. Here the steps take a
*token* in place of the shared tensors. Their backward passes only note what they learn, and
autograd reaches the token's own backward pass after all of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Settle = Callable[[], Sequence[Tensor | None]]


class _Token(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settle: Settle, *shared: Tensor) -> Tensor:
        ctx.settle = settle
        return shared[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.settle()


def defer(settle: Settle, *shared: Tensor) -> Tensor:
    """A token for ``shared``, whose gradients ``settle`` returns.

    ``settle`` must not refer to the token: Python cannot collect a cycle through the graph.
    """
    token: Tensor = _Token.apply(settle, *shared)
    return token
