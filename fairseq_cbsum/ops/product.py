"""Many products of a few rows each with the same matrix."""

from functools import cached_property

import torch
from torch import Tensor

from fairseq_cbsum.ops import native

# With more rows than this, torch's own product is as fast.
_FEW_ROWS = 256


class Factor:
    """A matrix [K, N] as the right operand. No gradient passes through it."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix, self._is_native = matrix.contiguous(), native.handles(matrix)

    def times(self, left: Tensor, bias: Tensor | None = None) -> Tensor:
        """``left @ matrix + bias``. ``left`` is [R, K], of the matrix's type."""
        rows, (depth, columns) = len(left), self._matrix.shape
        if not self._is_native or rows > _FEW_ROWS:
            return left @ self._matrix if bias is None else torch.addmm(bias, left, self._matrix)
        result, parts = left.new_empty(rows, columns), torch.get_num_threads()
        operands = (left.contiguous(), self._packed, bias, result)
        native.call("multiply", rows, depth, columns, min(parts, len(self._packed)), *operands)
        return result

    @cached_property
    def _packed(self) -> Tensor:
        return native.pack(self._matrix)
