"""Attention with coverage as one C kernel a step, which never stores the [R, S, width] tanh."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.nn.memory import Attended, Memory, PlainMemory
from fairseq_cbsum.nn.precision import precise
from fairseq_cbsum.ops import native
from fairseq_cbsum.ops.deferred import defer


def fastest_memory(plain: PlainMemory) -> Memory:
    """``plain``, or its fused equal where the C kernels can run."""
    if not native.handles(precise(plain.v)):
        return plain
    shared = [precise(x).contiguous() for x in (plain.keys, plain.states, plain.w_c, plain.v)]
    keys, states, w_c, v = (x.detach() for x in shared)
    ledger = _Ledger(keys, states, w_c, v, plain.lengths.contiguous())
    return _FusedMemory(ledger, defer(ledger.settle, *shared), torch.arange(len(plain.lengths)))


@dataclass
class _Ledger:
    """What all steps read, and what their backward passes have found."""

    keys: Tensor
    states: Tensor
    w_c: Tensor
    v: Tensor
    lengths: Tensor
    sums: tuple[Tensor, Tensor, Tensor] | None = None
    looks: tuple[tuple[Tensor, Tensor, Tensor], ...] = ()

    def arguments(self) -> tuple[Tensor | int, ...]:
        """The first fields of the struct ``Look``."""
        sizes = (*self.keys.shape, self.states.size(2))
        return self.keys, self.states, self.w_c, self.v, self.lengths, *sizes

    def gradients(self) -> tuple[Tensor, Tensor, Tensor]:
        """The running sums for the keys, and by article for w_c and v."""
        if self.sums is None:
            d_w_c, d_v = self.v.new_zeros(2, len(self.keys), len(self.v))
            self.sums = torch.zeros_like(self.keys), d_w_c, d_v
        return self.sums

    def settle(self) -> tuple[Tensor, ...]:
        d_keys, d_w_c, d_v = self.gradients()
        articles, attention, d_context = (torch.cat(x) for x in zip(*self.looks, strict=True))
        self.sums, self.looks = None, ()
        d_states = torch.empty_like(self.states)
        for article, d_article in enumerate(d_states):
            rows = articles == article
            torch.mm(attention[rows].t(), d_context[rows], out=d_article)
        return d_keys, d_states, d_w_c.sum(dim=0), d_v.sum(dim=0)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        token: Tensor,
        ledger: _Ledger,
        articles: Tensor,
        query: Tensor,
        coverage: Tensor | None,
        group: int,
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, (_, length, width) = len(articles), ledger.states.shape
        attention, log_attention = query.new_empty(rows, length), query.new_empty(rows, length)
        context = query.new_empty(rows, width)
        inputs = (*ledger.arguments(), rows, articles, query, coverage)
        native.call("attend", *inputs, attention, log_attention, context, group)
        ctx.ledger = ledger
        ctx.save_for_backward(articles, query, coverage, attention)
        return attention, log_attention, context

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        ledger = ctx.ledger
        articles, query, coverage, attention = ctx.saved_tensors
        d_attention, d_log_attention, d_context = (x.contiguous() for x in d_outputs)
        d_query, d_coverage = torch.zeros_like(query), torch.zeros_like(attention)
        inputs = (*ledger.arguments(), len(articles), articles, query, coverage, attention)
        outputs = (d_query, d_coverage, *ledger.gradients())
        native.call("attend_backward", *inputs, d_attention, d_log_attention, d_context, *outputs)
        ledger.looks += ((articles, attention.detach(), d_context),)
        return None, None, None, d_query, None if coverage is None else d_coverage, None


@dataclass(frozen=True)
class _FusedMemory:
    """Selecting articles only changes an index; the kernel reads the states where they lie."""

    ledger: _Ledger
    token: Tensor
    articles: Tensor

    def attend(self, query: Tensor, coverage: Tensor | None) -> Attended:
        n, group, _ = query.shape
        articles = self.articles[:n] if group == 1 else self.articles[:n].repeat_interleave(group)
        # One thread takes all rows of an article, unless that would leave others idle.
        group = group if n >= 4 * torch.get_num_threads() else 1
        return Attended(*_Attend.apply(self.token, self.ledger, articles, query, coverage, group))

    def select(self, articles: Tensor) -> "_FusedMemory":
        return replace(self, articles=self.articles[articles])
