"""The pointer decoder's recurrence as one autograd function.

The attention's tanh is computed again in the backward pass instead of being stored, and each
weight's gradient is one product after the loop. Shapes are those of ``nn``, with L layers.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.ops import native
from fairseq_cbsum.precision import precise, without_autocast


class State(NamedTuple):
    h: Tensor  # [R, L, H]
    c: Tensor  # [R, L, H]
    context: Tensor  # [R, C]
    coverage: Tensor  # [R, S]


class Steps(NamedTuple):
    x: Tensor  # [N, E]
    h: Tensor  # [N, L, H]
    c: Tensor  # [N, L, H]
    context: Tensor  # [N, C]
    attention: Tensor  # [N, S]
    log_attention: Tensor  # [N, S]
    coverage: Tensor  # [N, S]


class Shared(NamedTuple):
    """What every step reads. Each layer has two inputs side by side."""

    keys: Tensor  # [B, S, A]
    states: Tensor  # [B, S, C]
    w_c: Tensor  # [A]
    v: Tensor  # [A]
    weights: Sequence[Tensor]  # [outputs, inputs] of the input layer, each LSTM layer and W_s
    biases: Sequence[Tensor]


@dataclass(frozen=True)
class FusedRecurrence:
    """Selecting articles only changes an index; the kernels read the states where they lie."""

    shared: Shared
    lengths: Tensor  # [B]
    uses_coverage: bool
    packed: tuple[Tensor, Tensor]  # all weights and all biases, as the kernel reads them
    articles: Tensor  # [G, K], the article of each row

    @classmethod
    def of(
        cls, shared: Shared, lengths: Tensor, uses_coverage: bool, group: int
    ) -> "FusedRecurrence":
        keys, states, w_c, v = (precise(x).contiguous() for x in shared[:4])
        weights, biases = ([*map(precise, tensors)] for tensors in shared[4:])
        with torch.no_grad():
            packed = _packed([weight.t() for weight in weights]), torch.cat(biases)
        articles = torch.arange(len(lengths))[:, None].repeat(1, group)
        shared = Shared(keys, states, w_c, v, weights, biases)
        return cls(shared, lengths.contiguous(), uses_coverage, packed, articles)

    def select(self, groups: Tensor) -> "FusedRecurrence":
        return replace(self, articles=self.articles[groups])

    def __call__(
        self, embedded: Tensor, state: Sequence[Tensor], rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        embedded, *first = (precise(x).contiguous() for x in (embedded, *state))
        if not torch.is_grad_enabled():
            return _forward(self, rows_at_step, None, embedded, State(*first))[0]
        *memory, weights, biases = self.shared
        with without_autocast(embedded):
            steps: tuple[Tensor, ...] = _Recurrence.apply(
                self, rows_at_step, embedded, *first, *memory, *weights, *biases
            )
        return steps


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loop: FusedRecurrence, rows_at_step: list[int], embedded: Tensor, *rest: Tensor
    ) -> tuple[Tensor, ...]:
        # Whether each row has a word at each step, [T, R].
        is_word = torch.arange(rows_at_step[0]) < torch.tensor(rows_at_step)[:, None]
        parts = _share_out(loop.articles.flatten(), is_word.sum(dim=0))
        steps, *inner = _forward(loop, rows_at_step, parts, embedded, State(*rest[:4]))
        ctx.rows_at_step, ctx.uses_coverage = rows_at_step, loop.uses_coverage
        ctx.save_for_backward(
            is_word, parts, loop.lengths, loop.articles, embedded, *inner, *steps, *rest
        )
        return tuple(steps)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        is_word, parts, lengths, articles, embedded, gates, query, *saved = ctx.saved_tensors
        steps, first, layers = Steps(*saved[:7]), State(*saved[7:11]), saved[15:]
        shared = Shared(*saved[11:15], layers[: len(layers) // 2], ())  # type: ignore[call-arg]
        loop = FusedRecurrence(shared, lengths, ctx.uses_coverage, (gates, gates), articles)
        d = Steps(*(x.clone(memory_format=torch.contiguous_format) for x in d_outputs))
        d_embedded, d_gates = torch.empty_like(embedded), torch.empty_like(gates)
        d_query, d_keys, *d_first = map(torch.zeros_like, (query, shared.keys, *first))
        d_w_c, d_v = query.new_zeros(2, int(parts.max()) + 1, query.size(1))
        fields = _fields(loop, ctx.rows_at_step, parts, first, steps, gates, query)
        outputs = (d_embedded, d_gates, d_query, *d_first, d_keys, d_w_c, d_v)
        native.call("decoder_backward", *fields, _packed(shared.weights[::-1]), *d, *outputs)

        def before(start: Tensor, later: Tensor) -> Tensor:
            goes_on = torch.cat([is_word[1:], torch.zeros_like(is_word[:1])])[is_word]
            return torch.cat([start, later[goes_on]])

        below, earlier = [steps.x, *steps.h.unbind(1)], before(first.h, steps.h).unbind(1)
        inputs = [
            (embedded, before(first.context, steps.context)),
            *zip(below, earlier, strict=False),
            (steps.c[:, -1], steps.h[:, -1]),
        ]
        d_sums = [d.x, *d_gates.unbind(1), d_query]
        d_weights = [x.t() @ torch.cat(pair, dim=1) for x, pair in zip(d_sums, inputs, strict=True)]
        d_states, owners = torch.empty_like(shared.states), articles.view(1, -1).expand_as(is_word)
        by_article = (
            owners[is_word].argsort().split(owners[is_word].bincount(None, len(lengths)).tolist())
        )
        for words, d_article in zip(by_article, d_states, strict=True):
            torch.mm(steps.attention[words].t(), d.context[words], out=d_article)
        d_memory = (d_keys, d_states, d_w_c.sum(dim=0), d_v.sum(dim=0))
        d_biases = (x.sum(dim=0) for x in d_sums)
        return None, None, d_embedded, *d_first, *d_memory, *d_weights, *d_biases


def _forward(
    loop: FusedRecurrence,
    rows_at_step: Sequence[int],
    parts: Tensor | None,
    embedded: Tensor,
    first: State,
) -> tuple[Steps, Tensor, Tensor]:
    """The steps, their gates and their queries."""
    like = (embedded, first.h, first.c, first.context, *[first.coverage] * 3)
    steps = Steps(*(x.new_empty(len(embedded), *x.shape[1:]) for x in like))
    gates = embedded.new_empty(len(embedded), first.h.size(1), 4 * first.h.size(2))
    query = embedded.new_empty(len(embedded), len(loop.shared.v))
    fields = _fields(loop, rows_at_step, parts, first, steps, gates, query)
    native.call("decoder", *fields, embedded, *loop.packed)
    return steps, gates, query


def _fields(
    loop: FusedRecurrence,
    rows_at_step: Sequence[int],
    parts: Tensor | None,
    first: State,
    steps: Steps,
    *inner: Tensor,
) -> tuple[Tensor | int | None, ...]:
    """The struct ``Recurrence``."""
    (rows, layers, hidden), (keys, states, w_c, v, *_) = first.h.shape, loop.shared
    count = min(rows, torch.get_num_threads()) if parts is None else int(parts.max()) + 1
    sizes = (rows, len(rows_at_step), count, layers, steps.x.size(1), hidden, *keys.shape[1:])
    starts = torch.tensor([0, *itertools.accumulate(rows_at_step)])
    layout = (states.size(2), loop.uses_coverage, starts, loop.articles, parts)
    return *sizes, *layout, keys, states, loop.lengths, w_c, v, *first, *steps, *inner


def _share_out(articles: Tensor, lengths: Tensor) -> Tensor:
    """Each row's thread. An article's rows stay together, and the threads get equal work."""
    work = articles.bincount(lengths).tolist()
    loads, thread = [0.0] * torch.get_num_threads(), [0] * len(work)
    for article in sorted(range(len(work)), key=work.__getitem__, reverse=True):
        thread[article] = loads.index(min(loads))
        loads[thread[article]] += work[article]
    return torch.tensor(thread)[articles]


def _packed(matrices: Sequence[Tensor]) -> Tensor:
    return torch.cat([native.pack(matrix).flatten() for matrix in matrices])
