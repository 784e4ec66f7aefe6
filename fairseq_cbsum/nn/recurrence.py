"""The tensors of the pointer decoder's loop over a summary."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.nn.encoder import Encoded


class State(NamedTuple):
    """What R rows carry from one step to the next."""

    h: Tensor  # [R, layers, decoder_dim]
    c: Tensor  # [R, layers, decoder_dim]
    context: Tensor  # [R, 2 * encoder_dim]
    coverage: Tensor  # [R, S]

    @accelerated
    def reorder(self, rows: Tensor | slice) -> "State":
        return State(*(x[rows] for x in self))


class Step(NamedTuple):
    """What one step computes for each of R rows, or all steps for each of N words."""

    x: Tensor  # [R, embed_dim], the LSTM's input
    h: Tensor  # [R, layers, decoder_dim]
    c: Tensor  # [R, layers, decoder_dim]
    context: Tensor  # [R, 2 * encoder_dim]
    attention: Tensor  # [R, S], 0 at padding
    log_attention: Tensor  # [R, S], finite even where the attention underflows
    coverage: Tensor  # [R, S], as this step found it


class Memory(NamedTuple):
    """What attention reads. ``group`` neighbouring rows share each of these articles."""

    keys: Tensor  # [B, S, attention_dim]
    states: Tensor  # [B, S, 2 * encoder_dim]
    lengths: Tensor  # [B]
    group: int


class Recurrence(Protocol):
    """A decoder's ``unroll``, bound to some articles."""

    def __call__(
        self, embedded: Tensor, state: State, rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """The fields of ``Step``."""

    def select(self, groups: Tensor) -> "Recurrence":
        """The same for these of its articles, in that order. One may occur several times."""


class _Plain(NamedTuple):
    unroll: Callable[[Tensor, State, Memory, Sequence[int]], Step]
    memory: Memory

    def __call__(self, embedded: Tensor, state: State, rows_at_step: Sequence[int]) -> Step:
        return self.unroll(embedded, state, self.memory, rows_at_step)

    def select(self, groups: Tensor) -> "_Plain":
        keys, states, lengths = (x[groups] for x in self.memory[:3])
        return _Plain(self.unroll, Memory(keys, states, lengths, self.memory.group))


@accelerated
def recurrence(decoder: Any, encoded: Encoded, group: int) -> Recurrence:
    """Bind a ``PointerDecoder`` to the ``encoded`` articles, with ``group`` rows for each."""
    keys = decoder.keys(encoded.states)
    return _Plain(decoder.unroll, Memory(keys, encoded.states, encoded.lengths, group))
