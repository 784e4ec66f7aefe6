"""The recurrence of a one-layer pointer decoder on a GPU, as one autograd function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from fairseq_cbsum.ops.gpu import step
from fairseq_cbsum.ops.gpu.step import Before, Constants, Inner
from fairseq_cbsum.ops.gpu.workspace import Shape, Workspace
from fairseq_cbsum.ops.recurrence import Shared
from fairseq_cbsum.precision import precise, without_autocast

# A kernel holds one number for each source position at once.
LONGEST_SOURCE = 4096


@dataclass(frozen=True)
class GpuRecurrence:
    """Selecting articles only changes an index; the kernels read the states where they lie."""

    constants: Constants
    from_word: tuple[Tensor, Tensor]  # the input layer's columns for the previous word, and bias
    covers: bool
    group: int

    @classmethod
    def of(cls, shared: Shared, lengths: Tensor, covers: bool, group: int) -> "GpuRecurrence":
        (to_input, lstm, W_s), biases = ([*map(precise, x)] for x in shared[4:])
        from_word, from_context = to_input.split([len(to_input), shared.states.size(2)], dim=1)
        layers = (from_context, lstm, biases[1], W_s.roll(W_s.size(1) // 2, dims=1), biases[2])
        articles = torch.arange(len(lengths) * group, device=lengths.device) // group
        tensors = [*map(precise, shared[:4]), *layers, lengths.long(), articles]
        return cls(
            Constants._make(x.contiguous() for x in tensors), (from_word, biases[0]), covers, group
        )

    def select(self, groups: Tensor) -> "GpuRecurrence":
        articles = self.constants.articles.view(-1, self.group)[groups].flatten()
        return replace(self, constants=self.constants._replace(articles=articles))

    def __call__(
        self, embedded: Tensor, state: Sequence[Tensor], rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        h, c, context, coverage = map(precise, state)
        with without_autocast(embedded):
            x = linear(precise(embedded), *self.from_word)
            if len(rows_at_step) == 1 and not torch.is_grad_enabled():
                z = torch.cat([x, h[:, 0], c[:, 0]], dim=1)
                x, hidden, *rest = self._step(z, context, coverage)
            else:
                first = torch.cat([h[:, 0], c[:, 0]], dim=1), context, coverage
                x, hidden, *rest = _Loop.apply(
                    self.covers, rows_at_step, x, *first, *self.constants
                )
        return x, *hidden[:, None].chunk(2, dim=2), *rest

    def _step(self, z: Tensor, context: Tensor, coverage: Tensor) -> tuple[Tensor, ...]:
        """One step of a search, which needs no workspace."""
        k, width = self.constants, len(self.constants.from_context)
        before = Before(z, context.contiguous(), coverage.contiguous())
        after, widths = Before._make(map(torch.empty_like, before)), (len(k.lstm), len(k.v))
        inner = Inner._make(z.new_empty(len(z), n) for n in (*widths, *[coverage.size(1)] * 3))
        step.forward(k, self.covers, before, inner, after)
        return z[:, :width], after.z[:, width:], after.context, *inner[3:], coverage


class _Loop(torch.autograd.Function):
    """Its results are copies, so a later replay of the same graph cannot change them."""

    @staticmethod
    def forward(ctx: Any, covers: bool, rows_at_step: list[int], x: Tensor, *rest: Tensor) -> Any:
        first, k = rest[:3], Constants._make(rest[3:])
        ctx.holder = _Holder()
        work = Workspace.lease(Shape.rounded(k, covers, len(rows_at_step)), ctx.holder)
        is_word = torch.arange(rows_at_step[0]) < torch.tensor(rows_at_step)[:, None]
        words = is_word.flatten().nonzero()[:, 0].to(x.device, non_blocking=True)
        ctx.work, ctx.words, ctx.length, ctx.width = work, words, k.keys.size(1), x.size(1)

        for kept, given in zip(work.constants, k, strict=True):
            kept[tuple(map(slice, given.shape))] = given
        z, context, coverage = work.before
        z.zero_().flatten(0, 1)[words, : ctx.width] = x
        z[0, :, ctx.width :], context[0] = first[:2]
        coverage[0] = pad(first[2], (0, coverage.size(2) - ctx.length))
        work.forward()
        return tuple(x[words] for x in _outputs(ctx, work.before, work.inner))

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        work, words, S, E = ctx.work, ctx.words, ctx.length, ctx.width
        k, before, inner = work.constants, work.before, work.inner
        d_before, d_inner = work.d_before, work.d_inner
        torch._foreach_zero_([*d_before, d_inner.attention, d_inner.log_attention])
        with without_autocast(words):
            for kept, given in zip(_outputs(ctx, d_before, d_inner), d_outputs, strict=True):
                kept[words] = given
            work.backward()

            d_keys, d_w_c, d_v = step.keys_backward(k, inner.query, before.coverage, d_inner.e)
            d_states = inner.attention.permute(1, 2, 0) @ d_before.context[1:].transpose(0, 1)
            d_memory = (
                torch.zeros_like(whole).index_add_(0, k.articles, by_row)[:, :S]
                for whole, by_row in ((k.keys, d_keys), (k.states, d_states))
            )
            d_x, d_gates, d_query = (
                x.flatten(0, 1) for x in (d_before.z[:-1, :, :E], *d_inner[:2])
            )
            z = before.z.flatten(0, 1)
            d_layers = (
                d_x.t() @ before.context[:-1].flatten(0, 1),
                *(d_gates.t() @ z[: len(d_x), : k.lstm.size(1)], d_gates.sum(dim=0)),
                *(d_query.t() @ z[-len(d_x) :, E:], d_query.sum(dim=0)),
            )
            d_coverage = (work.d_later + work.d_parts.sum(dim=1) + d_before.coverage[0])[:, :S]
            d_first = d_before.z[0, :, E:].clone(), d_before.context[0].clone(), d_coverage
            return None, None, d_x[words], *d_first, *d_memory, d_w_c, d_v, *d_layers, None, None


class _Holder:
    """Lives as long as its loop's node in the autograd graph."""


def _outputs(ctx: Any, before: Before, inner: Inner) -> list[Tensor]:
    """Views [T * R, ...] of x, of h beside c, and of the other fields of a step."""
    by_position = (x[..., : ctx.length] for x in (*inner[3:], before.coverage[:-1]))
    x, hidden = before.z[:-1, :, : ctx.width], before.z[1:, :, ctx.width :]
    return [x.view(-1, x.size(2)) for x in (x, hidden, before.context[1:], *by_position)]
