"""The decoder's loop and the search step in C. ``triton_ops`` has the same names for a GPU.

The loop over a summary is one autograd function. The attention's tanh is computed again in the
backward pass instead of being stored, and each weight's gradient is one product after the loop.
Each function of the search is one call; its ``p_attn`` is an ``OutputDistribution``.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import PAD
from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.native import precise, without_autocast
from fairseq_cbsum.kernels.output_layer import Logits, Shortlist, logits

# The kernels keep their best candidates by insertion, which is slow for more.
MOST_CANDIDATES = 32
# A shortlist does not pay for an output layer with fewer weights.
SMALLEST_SHORTLISTED = 2_000_000
# Every step reads all keys and states of its articles. Those of a few stay in the cache.
_ARTICLES_A_TASK = 3
_Fields = tuple[Tensor | int | None, ...]


class Steps(NamedTuple):
    x: Tensor  # [N, E]
    h: Tensor  # [N, layers, H]
    c: Tensor  # [N, layers, H]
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

    @classmethod
    def of(cls, decoder: Any, keys: Tensor, states: Tensor) -> "Shared":
        """With the weights of a ``PointerDecoder``, all in 32 bits."""
        cells = [*decoder.lower, decoder.cell]
        weights = [torch.cat([cell.weight_ih, cell.weight_hh], dim=1) for cell in cells]
        biases = [cell.bias_ih + cell.bias_hh for cell in cells]
        keys, states, w_c, v = (
            precise(x).contiguous() for x in (keys, states, decoder.w_c, decoder.v)
        )
        weights = [precise(x) for x in (decoder.input.weight, *weights, decoder.W_s.weight)]
        biases = [precise(x) for x in (decoder.input.bias, *biases, decoder.W_s.bias)]
        return cls(keys, states, w_c, v, weights, biases)


@dataclass(frozen=True)
class Recurrence:
    """Selecting articles only changes an index; the kernels read the states where they lie."""

    shared: Shared
    lengths: Tensor  # [B]
    uses_coverage: bool
    kind: int
    packed: tuple[Tensor, Tensor]  # all weights and all biases, as the kernel reads them
    articles: Tensor  # [G, K], the article of each row

    @classmethod
    def of(cls, decoder: Any, memory: Any) -> "Recurrence":
        """Bind a ``PointerDecoder`` to the articles in its ``Memory``."""
        shared = Shared.of(decoder, memory.keys, memory.states)
        lengths, kind = memory.lengths.contiguous(), native.kind_for(shared.weights[0])
        with torch.no_grad():
            packed = _packed([x.t() for x in shared.weights], kind), torch.cat([*shared.biases])
        articles = torch.arange(len(lengths))[:, None].repeat(1, memory.group)
        return cls(shared, lengths, decoder.config.coverage, kind, packed, articles)

    def select(self, groups: Tensor) -> "Recurrence":
        return replace(self, articles=self.articles[groups])

    def __call__(
        self, embedded: Tensor, state: Sequence[Tensor], rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        inputs = [precise(x).contiguous() for x in (embedded, *state)]
        if not torch.is_grad_enabled():
            return self.run(rows_at_step, None, *inputs)[:7]
        *memory, weights, biases = self.shared
        with without_autocast(embedded):
            return tuple(_Loop.apply(self, rows_at_step, *inputs, *memory, *weights, *biases))

    def run(
        self, rows_at_step: Sequence[int], parts: Tensor | None, embedded: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        """The fields of ``Steps``, then the gates and the queries."""
        (layers, hidden), (_, length, width) = state[0].shape[1:], self.shared.keys.shape
        sizes = [embedded.shape[1:], *(x.shape[1:] for x in state), (length,), (length,)]
        sizes += [(layers, 4 * hidden), (width,)]
        found = [embedded.new_empty(len(embedded), *size) for size in sizes]
        fields = self.fields(rows_at_step, parts, [*state, *found])
        native.call("decoder", *fields, embedded, *self.packed)
        return tuple(found)

    def fields(
        self, rows_at_step: Sequence[int], parts: Tensor | None, tensors: Sequence[Tensor]
    ) -> _Fields:
        """The struct ``Recurrence``. ``tensors`` are the first state and the results of ``run``."""
        (rows, layers, hidden), (keys, states, w_c, v, weights, _) = tensors[0].shape, self.shared
        count = min(rows, torch.get_num_threads()) if parts is None else int(parts.max()) + 1
        sizes = (rows, len(rows_at_step), count, layers, len(weights[0]), hidden, *keys.shape[1:])
        starts = torch.tensor([0, *itertools.accumulate(rows_at_step)])
        layout = (states.size(2), self.uses_coverage, starts, self.articles, parts)
        return self.kind, *sizes, *layout, keys, states, self.lengths, w_c, v, *tensors


class _Loop(torch.autograd.Function):
    """It takes the embedded words, the four tensors of the first state, and the shared ones."""

    @staticmethod
    def forward(ctx: Any, loop: Recurrence, rows_at_step: list[int], *inputs: Tensor) -> Any:
        ctx.loop, ctx.rows_at_step = loop, rows_at_step
        # Whether each row has a word at each step, [T, R].
        ctx.is_word = torch.arange(rows_at_step[0]) < torch.tensor(rows_at_step)[:, None]
        ctx.parts = _share_out(loop.articles.flatten(), ctx.is_word.sum(dim=0))
        found = loop.run(rows_at_step, ctx.parts, *inputs[:5])
        ctx.save_for_backward(*inputs[:5], *found)
        return found[:7]

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (embedded, *tensors), loop, is_word = ctx.saved_tensors, ctx.loop, ctx.is_word
        first, steps, (gates, query) = tensors[:4], Steps(*tensors[4:11]), tensors[11:]
        d = Steps(*(x.clone(memory_format=torch.contiguous_format) for x in d_outputs))
        d_embedded, d_gates = torch.empty_like(embedded), torch.empty_like(gates)
        summed = (query, *first, loop.shared.keys, loop.shared.states)
        d_query, *d_first, d_keys, d_states = map(torch.zeros_like, summed)
        d_w_c, d_v = query.new_zeros(2, int(ctx.parts.max()) + 1, query.size(1))
        fields, weights = loop.fields(ctx.rows_at_step, ctx.parts, tensors), loop.shared.weights
        outputs = (d_embedded, d_gates, d_query, *d_first, d_keys, d_states, d_w_c, d_v)
        native.call("decoder_backward", *fields, _packed(weights[::-1], loop.kind), *d, *outputs)

        goes_on = torch.cat([is_word[1:], torch.zeros_like(is_word[:1])])[is_word]
        h_before = torch.cat([first[0], steps.h[goes_on]])
        layer_inputs = [
            (embedded, torch.cat([first[2], steps.context[goes_on]])),
            *zip([steps.x, *steps.h.unbind(1)], h_before.unbind(1), strict=False),
            (steps.c[:, -1], steps.h[:, -1]),
        ]
        d_sums = [d.x, *d_gates.unbind(1), d_query]
        d_weights = [
            native.matmul(x.t(), torch.cat(y, dim=1), loop.kind)
            for x, y in zip(d_sums, layer_inputs, strict=True)
        ]
        d_memory = (d_keys, d_states, d_w_c.sum(dim=0), d_v.sum(dim=0))
        d_biases = (x.sum(dim=0) for x in d_sums)
        return None, None, d_embedded, *d_first, *d_memory, *d_weights, *d_biases


def _share_out(articles: Tensor, lengths: Tensor) -> Tensor:
    """Each row's task. An article's rows stay together, and the tasks get equal work."""
    work, threads = articles.bincount(lengths).tolist(), torch.get_num_threads()
    loads = [0.0] * threads * math.ceil(len(work) / (threads * _ARTICLES_A_TASK))
    task = [0] * len(work)
    for article in sorted(range(len(work)), key=work.__getitem__, reverse=True):
        task[article] = loads.index(min(loads))
        loads[task[article]] += work[article]
    return torch.tensor(task)[articles]


def _packed(matrices: Sequence[Tensor], kind: int) -> Tensor:
    return torch.cat([native.pack(matrix, kind).flatten() for matrix in matrices])


def output_layer(layer: nn.Linear, shortlist: bool) -> Callable[[Tensor], Logits]:
    """From features to the input of ``mix``, for as long as the weights stay as they are."""
    is_large = layer.weight.numel() >= SMALLEST_SHORTLISTED
    if shortlist and is_large and native.multiplies(native.BYTES):
        return Shortlist(layer.weight, layer.bias)
    return lambda features: logits(features, layer.weight, layer.bias)


def mix(vocabulary: Logits, attention: Tensor, gate_logit: Tensor, oov_map: Any) -> tuple[Any, ...]:
    """The fields of an ``OutputDistribution``."""
    shift, copied = attention.new_empty(len(attention), 1), torch.empty_like(attention)
    p_attn = vocabulary.logits, shift, copied, vocabulary.bounds
    inputs = (attention, gate_logit, oov_map.first, oov_map.is_first, oov_map.known)
    native.call("mix", *_layout(*p_attn), vocabulary.log_sum, *inputs)
    return p_attn


def constrain(
    p_attn: Any, controls: Tensor, limits: Tensor, written: Tensor, settings: Any
) -> tuple[Tensor, Tensor]:
    """Change ``p_attn``. Returns whether each row has to end, and the end's log-probability."""
    found = torch.empty_like(limits, dtype=torch.bool), torch.empty_like(p_attn.shift)
    length, unk_penalty = written.size(1), p_attn.shift.new_full((), settings.unk_penalty)
    rules = (length, length >= settings.min_len, settings.no_repeat_ngram_size, unk_penalty)
    native.call("constrain", *_fields(p_attn), controls, limits, written, *rules, *found)
    return found


def top(p_attn: Any, k: int) -> tuple[Tensor, Tensor]:
    """The log-probabilities and ids of each row's ``k`` best words; any id for -inf."""
    size = len(p_attn.shift), min(k, p_attn.logits.size(1) + p_attn.copied.size(1))
    found = p_attn.shift.new_empty(size), torch.empty(size, dtype=torch.long)
    native.call("top", *_fields(p_attn), size[1], *found)
    return found


def can_select(beam: int, source_length: int) -> bool:
    return beam < MOST_CANDIDATES


def select(choices: Any, controls: Tensor, totals: Tensor, wanted: Tensor) -> list[Tensor]:
    """The fields of ``Candidates``, from the ``Choices``. It changes the last two arguments."""
    inputs = (*_fields(choices.allowed), choices.is_forced, choices.forced_log_prob, controls)
    found = empty_candidates(totals)
    native.call("select_beams", *inputs, totals.size(1), totals, wanted, *found)
    return found


def beam_search(decoding: Any, constraints: Any, totals: Tensor, wanted: Tensor) -> list[Tensor]:
    """The fields of ``Finished``, from one call that takes all steps of one article's search."""
    (decoder,), (loop,), (state,) = decoding.decoders, decoding.recurrences, decoding.states
    settings, runs, beam = constraints.settings, constraints.runs, totals.size(1)
    recurrence = (*loop.fields([beam], None, state), *[None] * 10, *loop.packed)
    embedding, output, vocabulary = decoder.embedding.weight, decoder.output, decoder.vocabulary
    layers = [len(embedding), *vocabulary.weight.shape, embedding, native.pack(output.weight.t())]
    layers += [output.bias, decoder.gate.weight, decoder.gate.bias, vocabulary.weight]
    layers += [vocabulary.bias, *getattr(decoding.layers[0], "fields", [None] * 7)]
    rules = [*decoding.oov_map[:4], constraints.controls, constraints.limits]
    rules += [constraints.most_steps, settings.min_len, settings.no_repeat_ngram_size]
    rules += [totals.new_tensor([settings.unk_penalty, runs.penalty if runs else 0])]
    rules += [runs.openings, runs.stops, len(runs.stops)] if runs else [None] * 3
    size = beam, constraints.most_steps
    found = wanted.new_full(size, PAD), totals.new_zeros(size), wanted.new_zeros(beam)
    native.call("beam_search", *recurrence, *layers, *rules, totals, wanted, *found)
    return [x[found[2] > 0] for x in (wanted.new_zeros(beam), *found)]


def empty_candidates(totals: Tensor) -> list[Tensor]:
    """Room for the fields of ``Candidates``, for the beams with these ``totals`` [G, beam]."""
    groups, beam = totals.shape
    kinds = (torch.long, torch.long, torch.float32, torch.bool)
    considered = [totals.new_empty(groups, 2 * beam, dtype=kind) for kind in kinds]
    kept = totals.new_empty(groups, beam, dtype=torch.long)
    return [*considered, kept, totals.new_empty(groups, dtype=torch.bool)]


def _fields(p_attn: Any) -> _Fields:
    return _layout(p_attn.logits, p_attn.shift, p_attn.copied, p_attn.bounds)


def _layout(logits: Tensor, shift: Tensor, copied: Tensor, bounds: Tensor | None) -> _Fields:
    """The struct ``NextWord`` of ``calls.h``. The logits may be laid out in any way."""
    sizes = (*logits.shape, copied.size(1), *logits.stride())
    bound_fields = (None, 0) if bounds is None else (bounds.data_ptr(), bounds.stride(1))
    return *sizes, logits.data_ptr(), shift, copied, *bound_fields
