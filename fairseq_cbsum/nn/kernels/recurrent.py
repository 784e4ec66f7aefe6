"""A linear layer that a loop applies at every step."""

from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.nn.kernels.deferred import defer
from fairseq_cbsum.nn.precision import precise, product_dtype


class _Ledger:
    """The layer's weights, and each step's input and output gradient."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        dtype = product_dtype(weight)
        self.weight, self.bias = weight.detach().to(dtype), bias.detach().to(dtype)
        self.transposed = self.weight.t().contiguous()
        self.entries: list[tuple[Tensor, Tensor]] = []

    def settle(self) -> tuple[Tensor, Tensor]:
        inputs, gradients = (torch.cat(column) for column in zip(*self.entries, strict=True))
        self.entries = []
        return gradients.t() @ inputs, gradients.sum(dim=0)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, ledger: _Ledger, left: Tensor, right: Tensor) -> Tensor:
        inputs = torch.cat([left, right], dim=1).to(ledger.weight.dtype)
        ctx.ledger, ctx.widths = ledger, (left.size(1), right.size(1))
        ctx.save_for_backward(inputs)
        return precise(torch.addmm(ledger.bias, inputs, ledger.transposed))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ledger = ctx.ledger
        gradient = gradient.to(ledger.weight.dtype)
        if ctx.needs_input_grad[0]:
            ledger.entries.append((ctx.saved_tensors[0], gradient))
        return None, None, *(gradient @ ledger.weight).split_with_sizes(ctx.widths, dim=1)


class RecurrentLinear:
    """``linear(cat([left, right]))``, with one product for all steps' weight gradients."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._ledger = _Ledger(weight, bias)
        self._token = defer(self._ledger.settle, weight, bias)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        output: Tensor = _Product.apply(self._token, self._ledger, left, right)
        return output
