"""What attention reads, and the equations of one look at it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fairseq_cbsum.nn.precision import LOG_ZERO, precise


class Attended(NamedTuple):
    attention: Tensor  # [R, S], 0 at padding
    log_attention: Tensor  # [R, S], finite even where the attention underflows
    context: Tensor  # [R, 2 * encoder_dim]


class Memory(Protocol):
    """The encoder's states of some articles, ready for attention."""

    def attend(self, query: Tensor, coverage: Tensor | None) -> Attended:
        """Let K rows each look at the first n articles, which they share and do not copy.

        ``query`` is [n, K, attention_dim] and ``coverage`` is [n * K, S].
        """

    def select(self, articles: Tensor) -> "Memory":
        """The memory of ``articles``, in that order. An article may occur several times."""


@dataclass(frozen=True)
class PlainMemory:
    """Attention as the paper writes it. It runs on any device."""

    keys: Tensor  # [B, S, attention_dim], W_h h_i
    states: Tensor  # [B, S, 2 * encoder_dim], h_i
    lengths: Tensor  # [B]
    w_c: Tensor  # [attention_dim]
    v: Tensor  # [attention_dim]

    def attend(self, query: Tensor, coverage: Tensor | None) -> Attended:
        n, group, _ = query.shape
        keys, states = self.keys[:n], self.states[:n]
        features = keys[:, None] + query[:, :, None].to(keys.dtype)
        if coverage is not None:
            cov = coverage.view(n, group, -1, 1)
            features = features + cov.to(keys.dtype) * self.w_c.to(keys.dtype)
        e = precise(torch.tanh(features) @ self.v.to(keys.dtype))
        padding = torch.arange(e.size(2), device=e.device) >= self.lengths[:n, None, None]
        e = e.masked_fill(padding, LOG_ZERO)
        a = torch.softmax(e, dim=2)
        context = precise(a.to(states.dtype) @ states)
        return Attended(*(x.flatten(0, 1) for x in (a, torch.log_softmax(e, dim=2), context)))

    def select(self, articles: Tensor) -> "PlainMemory":
        keys, states = self.keys[articles], self.states[articles]
        return replace(self, keys=keys, states=states, lengths=self.lengths[articles])
