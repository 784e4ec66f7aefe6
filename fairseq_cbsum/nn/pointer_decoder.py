"""The pointer-generator's decoder. One step serves teacher forcing, sampling and beam search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.memory import Memory, PlainMemory
from fairseq_cbsum.nn.precision import precise
from fairseq_cbsum.ops.attention import fastest_memory
from fairseq_cbsum.ops.recurrent import RecurrentLinear


class Step(NamedTuple):
    """What one step computes for each of R rows, or all steps for each of N words."""

    x: Tensor  # [R, embed_dim], the LSTM's input
    h: Tensor  # [R, decoder_dim]
    c: Tensor  # [R, decoder_dim]
    context: Tensor  # [R, 2 * encoder_dim]
    attention: Tensor  # [R, S]
    log_attention: Tensor  # [R, S]
    coverage: Tensor | None  # [R, S], the attention of the steps before this one


class Layers(NamedTuple):
    """The loop's linear layers, each of two inputs side by side, prepared once for all steps."""

    input: Callable[[Tensor, Tensor], Tensor]
    gates: Callable[[Tensor, Tensor], Tensor]
    W_s: Callable[[Tensor, Tensor], Tensor]


class LowerLayer(NamedTuple):
    """An LSTM layer below the one that attends, and its state. The paper's model has none."""

    gates: Callable[[Tensor, Tensor], Tensor]
    h: Tensor
    c: Tensor


@dataclass(frozen=True)
class DecoderState:
    """The state of R rows: ``group`` neighbouring rows for each article of ``memory``."""

    h: Tensor
    c: Tensor
    context: Tensor
    coverage: Tensor | None
    memory: Memory
    group: int
    layers: Layers
    lower: tuple[LowerLayer, ...] = ()

    def reorder(self, rows: Tensor | slice, articles: Tensor | None = None) -> "DecoderState":
        """Go on with ``rows``. They belong to ``articles``, or else to the first articles."""
        return replace(
            self,
            h=self.h[rows],
            c=self.c[rows],
            context=self.context[rows],
            coverage=None if self.coverage is None else self.coverage[rows],
            memory=self.memory if articles is None else self.memory.select(articles),
            lower=tuple(LowerLayer(gates, h[rows], c[rows]) for gates, h, c in self.lower),
        )


class PointerDecoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        context_dim, state_dim = 2 * config.encoder_dim, 2 * config.decoder_dim
        self.uses_coverage = config.coverage
        self.input = nn.Linear(config.embed_dim + context_dim, config.embed_dim)
        *lower, top = [config.embed_dim] + [config.decoder_dim] * (config.layers - 1)
        self.lower = nn.ModuleList(nn.LSTMCell(inputs, config.decoder_dim) for inputs in lower)
        self.cell = nn.LSTMCell(top, config.decoder_dim)
        self.W_h = nn.Linear(context_dim, config.attention_dim, bias=False)
        self.W_s = nn.Linear(state_dim, config.attention_dim)
        self.v = nn.Parameter(torch.zeros(config.attention_dim))
        # It exists, at zero, without coverage too, so that a later stage can switch coverage on
        # and keep the optimizer's state.
        self.w_c = nn.Parameter(torch.zeros(config.attention_dim))
        self.output = nn.Linear(config.decoder_dim + context_dim, config.output_dim)
        self.vocabulary = nn.Linear(config.output_dim, config.vocab_size)
        gate_inputs = context_dim + state_dim + config.embed_dim
        self.gate = nn.Linear(gate_inputs, 1) if config.pointer else None

    def start(self, encoded: Encoded, group: int = 1) -> DecoderState:
        """The state before the first word, with ``group`` rows for each article."""
        states = encoded.states
        keys, weights = self.W_h(states), self.loop_weights()
        memory = PlainMemory(keys, states, encoded.lengths, self.w_c, self.v)
        h, c = (x.repeat_interleave(group, dim=0) for x in (encoded.h, encoded.c))
        return DecoderState(
            h=h,
            c=c,
            context=h.new_zeros(len(h), states.size(2)),
            coverage=h.new_zeros(len(h), states.size(1)) if self.uses_coverage else None,
            memory=fastest_memory(memory),
            group=group,
            layers=Layers(*map(RecurrentLinear, weights[::2], weights[1::2])),
            lower=tuple(LowerLayer(RecurrentLinear(*_gates(cell)), h, c) for cell in self.lower),
        )

    def loop_weights(self) -> tuple[Tensor, ...]:
        """The weight and the bias of each of the ``Layers``."""
        gates = _gates(self.cell)
        return self.input.weight, self.input.bias, *gates, self.W_s.weight, self.W_s.bias

    def step(self, embedded: Tensor, state: DecoderState) -> tuple[Step, DecoderState]:
        """Read the previous word's vector, [R, embed_dim], and look at the article."""
        x = below = state.layers.input(embedded, state.context)
        lower: tuple[LowerLayer, ...] = ()
        for layer in state.lower:
            below, c = _lstm(layer.gates(below, layer.h), layer.c)
            lower += (LowerLayer(layer.gates, below, c),)
        h, c = _lstm(state.layers.gates(below, state.h), state.c)
        query = state.layers.W_s(c, h).view(-1, state.group, self.v.numel())
        attention, log_attention, context = state.memory.attend(query, state.coverage)
        coverage = None if state.coverage is None else state.coverage + attention
        step = Step(x, h, c, context, attention, log_attention, state.coverage)
        unchanged = state.memory, state.group, state.layers
        return step, DecoderState(h, c, context, coverage, *unchanged, lower)

    def features(self, step: Step) -> Tensor:
        """[R, output_dim], of which P_vocab = softmax(vocabulary(features))."""
        features: Tensor = self.output(torch.cat([step.h, step.context], dim=1))
        return features

    def gate_logit(self, step: Step) -> Tensor:
        """[R], of which p_gen = sigmoid(gate_logit). Without the pointer p_gen is 1."""
        if self.gate is None:
            return step.h.new_full((len(step.h),), torch.inf)
        inputs = torch.cat([step.context, step.c, step.h, step.x], dim=1)
        # Not a matrix product, which mixed precision would round to 16 bits.
        return (inputs * precise(self.gate.weight)).sum(dim=1) + self.gate.bias


def _gates(cell: Any) -> tuple[Tensor, Tensor]:
    """The weight and the bias of an ``nn.LSTMCell``, for its input and h side by side."""
    return torch.cat([cell.weight_ih, cell.weight_hh], dim=1), cell.bias_ih + cell.bias_hh


def _lstm(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, dim=1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c
