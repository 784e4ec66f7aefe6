"""A linear layer that a loop applies at every step."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.nn.precision import precise, product_dtype
from fairseq_cbsum.ops.deferred import defer
from fairseq_cbsum.ops.product import Factor


class _Ledger:
    """The layer's weights, and each step's input and output gradient."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.dtype = product_dtype(weight)
        self._weight, self.bias = weight.detach().to(self.dtype), bias.detach().to(self.dtype)
        self.forward = Factor(self._weight.t())
        self.entries: list[tuple[Tensor, Tensor]] = []

    @cached_property
    def backward(self) -> Factor:
        return Factor(self._weight)

    def settle(self) -> tuple[Tensor, Tensor]:
        inputs, gradients = (torch.cat(column) for column in zip(*self.entries, strict=True))
        self.entries = []
        return gradients.t() @ inputs, gradients.sum(dim=0)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, ledger: _Ledger, left: Tensor, right: Tensor) -> Tensor:
        inputs = torch.cat([left, right], dim=1).to(ledger.dtype)
        ctx.ledger, ctx.widths = ledger, (left.size(1), right.size(1))
        ctx.save_for_backward(inputs)
        return precise(ledger.forward.times(inputs, ledger.bias))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ledger = ctx.ledger
        gradient = gradient.to(ledger.dtype)
        if ctx.needs_input_grad[0]:
            ledger.entries.append((ctx.saved_tensors[0], gradient))
        return None, None, *ledger.backward.times(gradient).split_with_sizes(ctx.widths, dim=1)


class RecurrentLinear:
    """``linear(cat([left, right]))``, with one product for all steps' weight gradients."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._ledger = _Ledger(weight, bias)
        self._token = defer(self._ledger.settle, weight, bias)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        output: Tensor = _Product.apply(self._token, self._ledger, left, right)
        return output
