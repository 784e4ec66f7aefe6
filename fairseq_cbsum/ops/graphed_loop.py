"""Teacher forcing as one CUDA graph of compiled steps, where launching kernels is the limit.

A graph has fixed shapes. So lengths are rounded up, and finished summaries stay in the batch.
Without a GPU the same compiled steps run, with no graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.memory import PlainMemory
from fairseq_cbsum.nn.pointer_decoder import DecoderState, Layers, PointerDecoder, Step
from fairseq_cbsum.nn.precision import precise

_SOURCE_MULTIPLE, _TARGET_MULTIPLE = 100, 20
# Each graph keeps its activations' memory. Further shapes run without one.
_MOST_GRAPHS = 12


@dataclass
class _Graph:
    replay: Callable[..., tuple[Tensor, ...]]
    # Another replay would overwrite what the backward pass still needs.
    awaits_backward: bool = False

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = self.replay(*tensors)
        self.awaits_backward = True
        outputs[0].grad_fn.register_hook(self._release)  # type: ignore[union-attr]
        return outputs

    def _release(self, *_: Any) -> None:
        self.awaits_backward = False


class GraphedLoop:
    def __init__(self, decoder: PointerDecoder) -> None:
        self._decoder = decoder
        self._step = torch.compile(partial(_step, decoder))
        self._graphs: dict[tuple[int, ...], _Graph] = {}

    def __call__(self, encoded: Encoded, summaries: Summaries, embedded: Tensor) -> Step:
        """The steps of all N words. ``embedded`` is [M, T, embed_dim], the previous words."""
        decoder, source_length = self._decoder, encoded.states.size(1)
        states, lengths, h, c = (x[summaries.articles] for x in encoded)
        states = pad(states, (0, 0, 0, -source_length % _SOURCE_MULTIPLE))
        embedded = pad(embedded, (0, 0, 0, -embedded.size(1) % _TARGET_MULTIPLE))
        memory = (decoder.W_h(states), states, lengths, decoder.w_c, decoder.v)
        tensors = (embedded, h, c, *memory, *decoder.loop_weights())
        x, h, c, context, *by_position = map(summaries.pack, self._choose(tensors)(*tensors))
        attention, log_attention, coverage = (x[:, :source_length] for x in by_position)
        step = Step(x, h, c, context, attention, log_attention, coverage)
        return step if decoder.uses_coverage else step._replace(coverage=None)

    def _choose(self, tensors: tuple[Tensor, ...]) -> Callable[..., tuple[Tensor, ...]]:
        if not (_can_capture(tensors[0]) and torch.is_grad_enabled()):
            return self._loop
        shape = (*tensors[0].shape, *tensors[3].shape)
        if shape not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            # The weights are inputs too, so the capture never touches their gradients or DDP.
            samples = tuple(x.detach().clone().requires_grad_(x.requires_grad) for x in tensors)
            casts = torch.is_autocast_enabled("cuda")
            dtype = torch.get_autocast_dtype("cuda")
            with torch.autocast("cuda", dtype, enabled=casts, cache_enabled=False):
                replay = torch.cuda.make_graphed_callables(
                    self._loop, samples, allow_unused_input=True
                )
            self._graphs[shape] = _Graph(replay)  # type: ignore[arg-type]
        graph = self._graphs.get(shape)
        return self._loop if graph is None or graph.awaits_backward else graph

    def _loop(self, embedded: Tensor, h: Tensor, c: Tensor, *shared: Tensor) -> tuple[Tensor, ...]:
        """The fields of ``Step``, each [M, T, ...]."""
        _, length, width = shared[1].shape
        context, coverage = h.new_zeros(len(h), width), h.new_zeros(len(h), length)
        steps = []
        for previous in embedded.unbind(dim=1):
            step = self._step(previous.contiguous(), h, c, context, coverage, *shared)
            steps.append((*step, coverage))
            _, h, c, context, attention, _ = step
            coverage = coverage + attention
        return tuple(torch.stack(field, dim=1) for field in zip(*steps, strict=True))


def _step(
    decoder: PointerDecoder,
    previous: Tensor,
    h: Tensor,
    c: Tensor,
    context: Tensor,
    coverage: Tensor,
    *shared: Tensor,
) -> tuple[Tensor, ...]:
    """The decoder's own step, between plain tensors."""
    memory, weights = PlainMemory(*shared[:5]), shared[5:]
    layers = Layers(*(partial(_linear, *weights[i : i + 2]) for i in (0, 2, 4)))
    seen = coverage if decoder.uses_coverage else None
    step, _ = decoder.step(previous, DecoderState(h, c, context, seen, memory, 1, layers))
    return step.x, step.h, step.c, step.context, step.attention, step.log_attention


def _linear(weight: Tensor, bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return precise(linear(torch.cat([left, right], dim=1), weight, bias))


def _can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda
