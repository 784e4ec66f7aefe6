"""The teacher-forced loop on buffers of a fixed shape, which two CUDA graphs replay."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.kernels.gpu import step
from fairseq_cbsum.kernels.gpu.step import Constants, Inner, State

# A workspace keeps its memory. Further shapes get one that runs without graphs, and is freed.
MOST_KEPT = 16
_SOURCE_MULTIPLE, _TARGET_MULTIPLE = 100, 20
_SHORT = 8


def _round_up(length: int, multiple: int) -> int:
    """A text as short as a headline would otherwise be mostly padding."""
    rounded = -(-length // multiple) * multiple
    return min(rounded, _SHORT) if length <= _SHORT else rounded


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
        return cls(
            k.v.device, covers, steps, len(k.articles), memory + tuple(x.shape for x in k[2:])
        )


class Workspace:
    """Each tensor of ``states`` has an entry for each step and one more, and ``inner`` for each.

    Finished summaries stay in the loop. Nothing reads their results, so their gradients are zero.
    """

    def __init__(self, shape: Shape) -> None:
        def zeros(*sizes: int) -> Tensor:
            return torch.zeros(sizes, dtype=torch.float32, device=shape.device)

        self.shape = shape
        self._holder: weakref.ref[object] | None = None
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
        self.d_parts, self.d_later = zeros(rows, step.parts(A), S), zeros(rows, S)
        self.forward: Callable[[], None] = self._forward
        self.backward: Callable[[], None] = self._backward

    @classmethod
    def lease(cls, shape: Shape, holder: object) -> "Workspace":
        """One that no other loop uses for as long as ``holder`` lives."""
        free = (x for x in _kept if x.shape == shape and (x._holder is None or x._holder() is None))
        if (workspace := next(free, None)) is None:
            workspace = cls(shape)
            if len(_kept) < MOST_KEPT:
                if shape.device.type == "cuda":
                    workspace.forward, workspace.backward = map(
                        _graph, (workspace._forward, workspace._backward)
                    )
                _kept.append(workspace)
        workspace._holder = weakref.ref(holder)
        return workspace

    def _forward(self) -> None:
        for index in range(self.shape.steps):
            step.forward(self.constants, self.shape.covers, *_at(index, self.states, self.inner))

    def _backward(self) -> None:
        self.d_parts.zero_(), self.d_later.zero_()
        for index in reversed(range(self.shape.steps)):
            found, d = _at(index, self.states, self.inner), _at(index, self.d_states, self.d_inner)
            step.backward(self.constants, self.shape.covers, found, d, self.d_parts, self.d_later)


_kept: list[Workspace] = []


def forget() -> None:
    """Free the kept workspaces."""
    _kept.clear()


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
