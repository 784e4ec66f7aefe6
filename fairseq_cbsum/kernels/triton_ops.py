"""The decoder's loop and the search step on a GPU. It is imported only once it is asked for.

A step of a one-layer decoder is five launches, and its backward pass five more. A state ``z``
[R, C + 2H] is the context, h and c side by side. So the LSTM's product reads the context and h, and
the attention's reads h and c, without a copy. cuBLAS does these products. The input layer is folded
into the LSTM's, whose result is the gates' sums beside x.

The functions for the search, at the end, are one launch each. ``c_ops`` documents them.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from triton import cdiv, next_power_of_2

from fairseq_cbsum.config import PAD
from fairseq_cbsum.kernels import triton_kernels as kernels
from fairseq_cbsum.kernels.c_ops import Shared, empty_candidates
from fairseq_cbsum.kernels.native import precise, without_autocast

# The sides of a program's tile. A kernel's grid steps by the short one, and its loop by the long.
SHORT, LONG = 32, 128
# One program holds this many candidates of an article at most.
MOST_CANDIDATES = 16_384
# A workspace keeps its memory. Further shapes get one that runs without graphs, and is freed.
MOST_KEPT = 16
_SOURCE_MULTIPLE, _TARGET_MULTIPLE, _HEADLINE = 100, 20, 8

_kept: list["Workspace"] = []


class Constants(NamedTuple):
    """What all steps read."""

    keys: Tensor  # [B, S, A]
    states: Tensor  # [B, S, C]
    w_c: Tensor  # [A]
    v: Tensor  # [A]
    recurrent: Tensor  # [4H + E, C + H]
    W_s: Tensor  # [A, 2H], for h and then c
    W_s_bias: Tensor  # [A]
    lengths: Tensor  # [B]
    articles: Tensor  # [R]


class State(NamedTuple):
    z: Tensor
    coverage: Tensor


class Inner(NamedTuple):
    """What a step computes besides its state. ``sums`` start as the previous word's share."""

    sums: Tensor  # [R, 4H + E]
    query: Tensor
    e: Tensor
    attention: Tensor
    log_attention: Tensor


def step_forward(k: Constants, covers: bool, before: State, inner: Inner, after: State) -> None:
    (rows, S), C, A, H = before.coverage.shape, k.states.size(2), len(k.v), k.W_s.size(1) // 2
    inner.sums.addmm_(before.z[:, : C + H], k.recurrent.t())
    hidden, strides = (before.z[:, C:], after.z[:, C:]), (len(k.recurrent), C + 2 * H)
    kernels.cell[rows,](inner.sums, *hidden, *strides, H=H, BLOCK=next_power_of_2(H))
    torch.addmm(k.W_s_bias, hidden[1], k.W_s.t(), out=inner.query)
    kernels.scores[rows, cdiv(S, SHORT)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.e, S,
        A=A, POSITIONS=SHORT, FEATURES=LONG,
    )  # fmt: skip
    kernels.attend[rows, cdiv(C, SHORT)](
        k.states, k.articles, k.lengths, inner.e, before.coverage, inner.attention,
        inner.log_attention, after.coverage, after.z, C + 2 * H, S,
        C=C, COVERS=int(covers), WHOLE=whole(S), POSITIONS=LONG, FEATURES=SHORT,
    )  # fmt: skip


def step_backward(
    k: Constants,
    covers: bool,
    found: tuple[State, Inner, State],
    gradients: tuple[State, Inner, State],
    d_parts: Tensor,
    d_later: Tensor,
) -> None:
    """Add to the gradient of ``z`` before the step, and set the inner ones.

    ``d_parts`` [R, parts(A), S] and ``d_later`` [R, S] carry the coverage's, and start at zero.
    """
    (before, inner, after), (d_before, d_inner, d_after) = found, gradients
    (rows, S), C, A, H = before.coverage.shape, k.states.size(2), len(k.v), k.W_s.size(1) // 2
    kernels.attend_backward[rows, cdiv(S, SHORT)](
        k.states, k.articles, k.lengths, d_after.z, d_inner.attention, d_after.coverage,
        d_parts, d_later, C + 2 * H, S,
        C=C, COVERS=int(covers), PARTS=parts(A), POSITIONS=SHORT, FEATURES=LONG,
    )  # fmt: skip
    kernels.scores_backward[rows, parts(A)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, inner.query, before.coverage, inner.attention,
        d_inner.attention, d_inner.log_attention, d_inner.e, d_inner.query, d_parts, S,
        A=A, WHOLE=whole(S), POSITIONS=LONG, FEATURES=SHORT,
    )  # fmt: skip
    d_after.z[:, C:].addmm_(d_inner.query, k.W_s)
    kernels.cell_backward[rows,](
        inner.sums, before.z[:, C:], after.z[:, C:], d_inner.sums, d_before.z[:, C:],
        d_after.z[:, C:], len(k.recurrent), C + 2 * H, H=H, BLOCK=next_power_of_2(H),
    )  # fmt: skip
    d_before.z[:, : C + H].addmm_(d_inner.sums, k.recurrent)


def keys_backward(k: Constants, query: Tensor, coverage: Tensor, d_e: Tensor) -> tuple[Tensor, ...]:
    """The gradients of each row's keys, of w_c and of v, from all steps' [T, R, ...] tensors."""
    (T, rows, S), A = d_e.shape, len(k.v)
    d_keys, d_vectors = d_e.new_empty(rows, S, A), d_e.new_empty(rows, cdiv(S, SHORT), 2, A)
    kernels.keys_backward[rows, cdiv(S, SHORT), parts(A)](
        k.keys, k.articles, k.lengths, k.w_c, k.v, query, coverage, d_e, d_keys, d_vectors, S,
        A=A, T=T, POSITIONS=SHORT, FEATURES=SHORT,
    )  # fmt: skip
    return d_keys, *d_vectors.sum(dim=(0, 1))


def parts(width: int) -> int:
    return int(cdiv(width, SHORT))


def whole(length: int) -> int:
    """The width of a vector that holds ``length`` numbers."""
    return max(LONG, int(next_power_of_2(length)))


def _round_up(length: int, multiple: int) -> int:
    """A text as short as a headline would otherwise be mostly padding."""
    rounded = -(-length // multiple) * multiple
    return min(rounded, _HEADLINE) if length <= _HEADLINE else rounded


class Shape(NamedTuple):
    device: torch.device
    covers: bool
    steps: int
    rows: int
    constants: tuple[tuple[int, ...], ...]

    @classmethod
    def rounded(cls, k: Constants, covers: bool, steps: int) -> "Shape":
        length = _round_up(k.keys.size(1), _SOURCE_MULTIPLE)
        memory = tuple((len(x), length, x.size(2)) for x in k[:2])
        steps = _round_up(steps, _TARGET_MULTIPLE)
        sizes = memory + tuple(x.shape for x in k[2:])
        return cls(k.v.device, covers, steps, len(k.articles), sizes)


class Workspace:
    """The teacher-forced loop on buffers of a fixed shape, which two CUDA graphs replay.

    Each tensor of ``states`` has an entry for each step and one more, and ``inner`` for each.
    Finished summaries stay in the loop. Nothing reads their results, so their gradients are zero.
    """

    def __init__(self, shape: Shape) -> None:
        def zeros(*sizes: int) -> Tensor:
            return torch.zeros(sizes, dtype=torch.float32, device=shape.device)

        self.shape = shape
        self._holder: Callable[[], object] = lambda: None
        k = [zeros(*sizes) for sizes in shape.constants]
        self.constants = Constants._make([*k[:-2], k[-2].long() + 1, k[-1].long()])
        (_, S, A), C, (sums, _), (_, hidden) = k[0].shape, k[1].size(2), k[4].shape, k[5].shape
        steps, rows = shape.steps, shape.rows
        self.states, self.d_states = (
            State._make(zeros(steps + 1, rows, width) for width in (C + hidden, S))
            for _ in range(2)
        )
        self.inner, self.d_inner = (
            Inner._make(zeros(steps, rows, width) for width in (sums, A, S, S, S)) for _ in range(2)
        )
        self.d_parts, self.d_later = zeros(rows, parts(A), S), zeros(rows, S)
        self.forward: Callable[[], None] = self._forward
        self.backward: Callable[[], None] = self._backward

    @classmethod
    def lease(cls, shape: Shape, holder: object) -> "Workspace":
        """One that no other loop uses for as long as ``holder`` lives."""
        workspace = next((x for x in _kept if x.shape == shape and x._holder() is None), None)
        if workspace is None:
            workspace = cls(shape)
            if len(_kept) < MOST_KEPT:
                if shape.device.type == "cuda":
                    workspace.forward = _graph(workspace._forward)
                    workspace.backward = _graph(workspace._backward)
                _kept.append(workspace)
        workspace._holder = weakref.ref(holder)
        return workspace

    def _forward(self) -> None:
        for index in range(self.shape.steps):
            step_forward(self.constants, self.shape.covers, *_at(index, self.states, self.inner))

    def _backward(self) -> None:
        self.d_parts.zero_(), self.d_later.zero_()
        for index in reversed(range(self.shape.steps)):
            found, d = _at(index, self.states, self.inner), _at(index, self.d_states, self.d_inner)
            step_backward(self.constants, self.shape.covers, found, d, self.d_parts, self.d_later)


def _at(index: int, states: State, inner: Inner) -> tuple[State, Inner, State]:
    now, then = (State._make(x[i] for x in states) for i in (index, index + 1))
    return now, Inner._make(x[index] for x in inner), then


def _graph(run: Callable[[], None]) -> Callable[[], None]:
    """A first run on a side stream compiles the kernels and sets cuBLAS up, as capture needs."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run()
    torch.cuda.current_stream().wait_stream(side)
    # Other threads, such as the data loader's, may go on using the GPU meanwhile.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        run()
    return graph.replay


@dataclass(frozen=True)
class Recurrence:
    """Selecting articles only changes an index; the kernels read the states where they lie."""

    constants: Constants
    from_word: tuple[Tensor, Tensor]  # the weight and bias for the previous word's share
    covers: bool
    group: int

    @classmethod
    def of(cls, decoder: Any, memory: Any) -> "Recurrence":
        """Bind a one-layer ``PointerDecoder`` to the articles in its ``Memory``."""
        keys, states, lengths, group = memory
        *vectors, (to_input, lstm, W_s), biases = Shared.of(decoder, keys, states)
        width, hidden = len(to_input), W_s.size(1) // 2
        # From [word, context, 1] to the gates' sums and x.
        layer = torch.cat([to_input, biases[0][:, None]], dim=1)
        with without_autocast(layer):
            folded = torch.cat([lstm[:, :width] @ layer, layer])
        from_word = folded[:, :width], folded[:, -1] + pad(biases[1], (0, width))
        recurrent = torch.cat([folded[:, width:-1], pad(lstm[:, width:], (0, 0, 0, width))], dim=1)
        articles = torch.arange(len(lengths) * group, device=lengths.device) // group
        layers = recurrent, W_s.roll(hidden, dims=1), biases[2]
        tensors = [*vectors, *layers, lengths.long(), articles]
        constants = Constants._make(x.contiguous() for x in tensors)
        return cls(constants, from_word, decoder.config.coverage, group)

    def select(self, groups: Tensor) -> "Recurrence":
        articles = self.constants.articles.view(-1, self.group)[groups].flatten()
        return replace(self, constants=self.constants._replace(articles=articles))

    def __call__(
        self, embedded: Tensor, state: Sequence[Tensor], rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        h, c, context, coverage = map(precise, state)
        first = State(torch.cat([context, h[:, 0], c[:, 0]], dim=1), coverage.contiguous())
        # Triton launches on the current device, which need not be the model's.
        with without_autocast(embedded), torch.cuda.device_of(embedded):
            sums = linear(precise(embedded), *self.from_word)
            if len(rows_at_step) == 1 and not torch.is_grad_enabled():
                x, z, *by_position = self._step(sums, first)
            else:
                inputs = (sums, *first, *self.constants)
                x, z, *by_position = _Loop.apply(self.covers, rows_at_step, *inputs)
        context, h, c = z.split([context.size(1), h.size(2), h.size(2)], dim=1)
        return x, h[:, None], c[:, None], context, *by_position

    def _step(self, sums: Tensor, before: State) -> tuple[Tensor, ...]:
        """One step of a search, which needs no workspace."""
        k, after = self.constants, State._make(map(torch.empty_like, before))
        by_position = (torch.empty_like(before.coverage) for _ in range(3))
        inner = Inner._make([sums, sums.new_empty(len(sums), len(k.v)), *by_position])
        step_forward(k, self.covers, before, inner, after)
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

        buffers = [*work.constants, *(x[0] for x in work.states)]
        for kept, given in zip(buffers, [*k, *first], strict=True):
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

            d_keys, d_w_c, d_v = keys_backward(k, inner.query, coverage, d_inner.e)
            d_states = inner.attention.permute(1, 2, 0) @ d_z[1:, :, :C].transpose(0, 1)
            d_memory = (
                torch.zeros_like(whole).index_add_(0, k.articles, by_row)[:, :S]
                for whole, by_row in ((k.keys, d_keys), (k.states, d_states))
            )
            d_sums, d_query = (x.flatten(0, 1) for x in d_inner[:2])
            d_recurrent = d_sums.t() @ z[:-1, :, : k.recurrent.size(1)].flatten(0, 1)
            d_W_s = d_query.t() @ z[1:, :, C:].flatten(0, 1), d_query.sum(dim=0)
            d_first_coverage = work.d_later + work.d_parts.sum(dim=1) + d_coverage[0]
            d_first = d_z[0].clone(), d_first_coverage[:, :S]
            d_constants = (*d_memory, d_w_c, d_v, d_recurrent, *d_W_s, None, None)
            return None, None, d_sums[words], *d_first, *d_constants


class _Holder:
    """Lives as long as its loop's node in the autograd graph."""


def _outputs(ctx: Any, states: State, inner: Inner) -> list[Tensor]:
    """Views [T * R, ...] of x, z, the attention, its log and the coverage."""
    x = inner.sums[..., 2 * ctx.work.constants.W_s.size(1) :]
    by_position = (each[..., : ctx.length] for each in (*inner[3:], states.coverage[:-1]))
    return [each.view(-1, each.size(2)) for each in (x, states.z[1:], *by_position)]


def output_layer(layer: nn.Linear, shortlist: bool) -> Callable[[Tensor], Tensor]:
    return lambda features: torch.log_softmax(precise(layer(features)), dim=1)


def mix(
    log_p_vocab: Tensor, attention: Tensor, gate_logit: Tensor, oov_map: Any
) -> tuple[Any, ...]:
    (rows, S), block = attention.shape, 2 * SHORT
    shift, copied = attention.new_empty(rows, 1), torch.empty_like(attention)
    kernels.mix[rows, cdiv(S, block)](
        log_p_vocab, attention, gate_logit, oov_map.first, oov_map.is_first, oov_map.known,
        shift, copied, log_p_vocab.size(1), S, PAD=PAD, WHOLE=whole(S), POSITIONS=block,
    )  # fmt: skip
    return log_p_vocab, shift, copied


def constrain(
    p_attn: Any, controls: Tensor, limits: Tensor, written: Tensor, settings: Any
) -> tuple[Tensor, Tensor]:
    (rows, V), S, length = p_attn.logits.shape, p_attn.copied.size(1), written.size(1)
    found = torch.empty_like(limits, dtype=torch.bool), torch.empty_like(p_attn.shift)
    banned = 3 if length < settings.min_len else 2
    # An empty tensor has no address.
    written = written if length else limits
    kernels.constrain[rows,](
        p_attn.logits, p_attn.shift, p_attn.copied, controls, limits, written, *found, V, S, length,
        banned, float(settings.unk_penalty), N=settings.no_repeat_ngram_size, WHOLE=whole(length),
    )  # fmt: skip
    return found


def can_select(beam: int, source_length: int) -> bool:
    return int(next_power_of_2(beam)) * whole(beam + 1 + source_length) <= MOST_CANDIDATES


def select(choices: Any, controls: Tensor, totals: Tensor, wanted: Tensor) -> list[Tensor]:
    (p_attn, *forced), (groups, beam) = choices, totals.shape
    V, S = p_attn.logits.size(1), p_attn.copied.size(1)
    k, found = min(beam + 1, V), empty_candidates(totals)
    kernels.select[groups,](
        *p_attn.logits.topk(k), p_attn.shift, p_attn.copied, *forced, totals, wanted, *found,
        V, S, choices.forced.stride(0),
        BEAM=beam, K=k, BEAMS=next_power_of_2(beam), WHOLE=whole(k + S),
    )  # fmt: skip
    return found


def reorder(state: Sequence[Tensor], rows: Tensor) -> list[Tensor]:
    """``rows`` of a one-layer decoder's h, c, context and coverage."""
    taken = [x.new_empty(len(rows), *x.shape[1:]) for x in state]
    widths, block = [x.size(-1) for x in state[1:]], 4 * LONG
    kernels.reorder[len(rows), cdiv(max(widths), block)](
        rows.contiguous(), *state, *taken, *(x.stride(0) for x in state), *widths, BLOCK=block
    )
    return taken


def words_of(article: Tensor, ids: Tensor, vocab_size: int) -> Tensor:
    """The words with the extended-vocabulary ``ids`` [R, 1]."""
    words, sizes = torch.empty_like(ids), (len(ids), vocab_size, article.size(1))
    kernels.words_of[cdiv(len(ids), LONG),](
        article.contiguous(), ids.contiguous(), words, *sizes, BLOCK=LONG
    )
    return words
