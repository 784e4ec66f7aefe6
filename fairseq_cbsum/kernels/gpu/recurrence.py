"""The recurrence of a one-layer pointer decoder on a GPU, as one autograd function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from fairseq_cbsum.kernels.gpu import step
from fairseq_cbsum.kernels.gpu.step import Constants, Inner, State
from fairseq_cbsum.kernels.gpu.workspace import Shape, Workspace
from fairseq_cbsum.kernels.recurrence import Shared
from fairseq_cbsum.precision import precise, without_autocast

# A kernel holds one number for each source position at once.
LONGEST_SOURCE = 4096


@dataclass(frozen=True)
class GpuRecurrence:
    """Selecting articles only changes an index; the kernels read the states where they lie."""

    constants: Constants
    from_word: tuple[
        Tensor, Tensor
    ]  # the weight and bias for the previous word's share of the sums
    covers: bool
    group: int

    @classmethod
    def of(cls, shared: Shared, lengths: Tensor, covers: bool, group: int) -> "GpuRecurrence":
        (to_input, lstm, W_s), biases = ([*map(precise, x)] for x in shared[4:])
        width, hidden = len(to_input), W_s.size(1) // 2
        # From [word, context, 1] to the gates' sums and x.
        layer = torch.cat([to_input, biases[0][:, None]], dim=1)
        with without_autocast(layer):
            folded = torch.cat([lstm[:, :width] @ layer, layer])
        from_word = folded[:, :width], folded[:, -1] + pad(biases[1], (0, width))
        recurrent = torch.cat([folded[:, width:-1], pad(lstm[:, width:], (0, 0, 0, width))], dim=1)
        articles = torch.arange(len(lengths) * group, device=lengths.device) // group
        layers = recurrent, W_s.roll(hidden, dims=1), biases[2]
        tensors = [*map(precise, shared[:4]), *layers, lengths.long(), articles]
        return cls(Constants._make(x.contiguous() for x in tensors), from_word, covers, group)

    def select(self, groups: Tensor) -> "GpuRecurrence":
        articles = self.constants.articles.view(-1, self.group)[groups].flatten()
        return replace(self, constants=self.constants._replace(articles=articles))

    def __call__(
        self, embedded: Tensor, state: Sequence[Tensor], rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        h, c, context, coverage = map(precise, state)
        first = State(torch.cat([context, h[:, 0], c[:, 0]], dim=1), coverage.contiguous())
        with without_autocast(embedded):
            sums = linear(precise(embedded), *self.from_word)
            if len(rows_at_step) == 1 and not torch.is_grad_enabled():
                x, z, *by_position = self._step(sums, first)
            else:
                x, z, *by_position = _Loop.apply(
                    self.covers, rows_at_step, sums, *first, *self.constants
                )
        context, h, c = z.split([context.size(1), h.size(2), h.size(2)], dim=1)
        return x, h[:, None], c[:, None], context, *by_position

    def _step(self, sums: Tensor, before: State) -> tuple[Tensor, ...]:
        """One step of a search, which needs no workspace."""
        k, after = self.constants, State._make(map(torch.empty_like, before))
        by_position = (torch.empty_like(before.coverage) for _ in range(3))
        inner = Inner._make([sums, sums.new_empty(len(sums), len(k.v)), *by_position])
        step.forward(k, self.covers, before, inner, after)
        return sums[:, 2 * k.W_s.size(1) :], after.z, *inner[3:], before.coverage


class _Loop(torch.autograd.Function):
    """Its results are copies, so a later replay of the same graph cannot change them."""

    @staticmethod
    def forward(
        ctx: Any, covers: bool, rows_at_step: list[int], sums: Tensor, *rest: Tensor
    ) -> Any:
        first, k = State._make(rest[:2]), Constants._make(rest[2:])
        ctx.holder = _Holder()
        work = Workspace.lease(Shape.rounded(k, covers, len(rows_at_step)), ctx.holder)
        is_word = torch.arange(rows_at_step[0]) < torch.tensor(rows_at_step)[:, None]
        words = is_word.flatten().nonzero()[:, 0].to(sums.device, non_blocking=True)
        ctx.work, ctx.words, ctx.length = work, words, k.keys.size(1)

        for kept, given in zip(
            [*work.constants, *(x[0] for x in work.states)], [*k, *first], strict=True
        ):
            kept[tuple(map(slice, given.shape))] = given
        work.inner.sums.zero_().flatten(0, 1)[words] = sums
        work.forward()
        return tuple(x[words] for x in _outputs(ctx, work.states, work.inner))

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        work, words, S = ctx.work, ctx.words, ctx.length
        k, (z, coverage), (d_z, d_coverage) = work.constants, work.states, work.d_states
        inner, d_inner, C = work.inner, work.d_inner, k.states.size(2)
        torch._foreach_zero_([d_z, d_coverage, *d_inner])
        with without_autocast(words):
            for kept, given in zip(_outputs(ctx, work.d_states, d_inner), d_outputs, strict=True):
                kept[words] = given
            work.backward()

            d_keys, d_w_c, d_v = step.keys_backward(k, inner.query, coverage, d_inner.e)
            d_states = inner.attention.permute(1, 2, 0) @ d_z[1:, :, :C].transpose(0, 1)
            d_memory = (
                torch.zeros_like(whole).index_add_(0, k.articles, by_row)[:, :S]
                for whole, by_row in ((k.keys, d_keys), (k.states, d_states))
            )
            d_sums, d_query = (x.flatten(0, 1) for x in d_inner[:2])
            d_recurrent = d_sums.t() @ z[:-1, :, : k.recurrent.size(1)].flatten(0, 1)
            d_W_s = d_query.t() @ z[1:, :, C:].flatten(0, 1), d_query.sum(dim=0)
            d_first = (
                d_z[0].clone(),
                (work.d_later + work.d_parts.sum(dim=1) + d_coverage[0])[:, :S],
            )
            return (
                None,
                None,
                d_sums[words],
                *d_first,
                *d_memory,
                d_w_c,
                d_v,
                d_recurrent,
                *d_W_s,
                None,
                None,
            )


class _Holder:
    """Lives as long as its loop's node in the autograd graph."""


def _outputs(ctx: Any, states: State, inner: Inner) -> list[Tensor]:
    """Views [T * R, ...] of x, z, the attention, its log and the coverage."""
    x = inner.sums[..., 2 * ctx.work.constants.W_s.size(1) :]
    by_position = (each[..., : ctx.length] for each in (*inner[3:], states.coverage[:-1]))
    return [each.view(-1, each.size(2)) for each in (x, states.z[1:], *by_position)]
