"""The one decoding loop, which beam search, sampling and the rollouts of RL share.

Its ``ids`` are extended-vocabulary ids. They become words when they are read back or returned.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cbsum.config import BOS, PAD
from fairseq_cbsum.kernels.native import precise
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.extended_vocabulary import OovMap, OutputDistribution
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder, State, Step


class Decoding:
    """The decoders' state for G groups of ``group`` neighbouring rows, each group with one article.

    A group's rows stay or leave together, as a beam does.

    Args:
        decoders: An ensemble.
        encoded: Each decoder's reading of the batch.
        articles: [G].
        group: The number of rows for each.
        shortlist: Whether an int8 shortlist may estimate the logits of unlikely words.

    Attributes:
        kernels: The module with the kernels of the search step, or None for plain torch.
    """

    def __init__(
        self,
        decoders: Sequence[PointerDecoder],
        encoded: Sequence[Encoded],
        articles: Tensor,
        group: int,
        shortlist: bool = False,
    ) -> None:
        self.decoders, self.articles = decoders, articles.repeat_interleave(group)
        self.recurrences, self.states = [], []
        for decoder, read in zip(decoders, encoded, strict=True):
            with decoder.precision():
                self.recurrences.append(decoder.recurrence(read, group).select(articles))
            self.states.append(decoder.start(read).reorder(self.articles))
        source = decoders[0].copyable(encoded[0].words)
        self.oov_map = OovMap.of(source, decoders[0].config.vocab_size).reorder(self.articles)
        self.kernels = _search_kernels(decoders, encoded[0])
        self._in_triton = self.kernels is not None and decoders[0].kernels.triton
        if self.kernels:
            self.layers = [self.kernels.output_layer(x.vocabulary, shortlist) for x in decoders]

    def next_word(self, previous: Tensor) -> OutputDistribution:
        """Read each row's ``previous`` word, and return the ensemble's P_attn."""
        members = []
        for index, decoder in enumerate(self.decoders):
            unroll, state = self.recurrences[index], self.states[index]
            with decoder.precision():
                step = Step._make(unroll(decoder.embedding(previous), state, [len(previous)]))
                if self.kernels:
                    members.append(self._fused_next_word(index, step))
                else:
                    members.append(decoder.next_word(step, self.oov_map))
            self.states[index] = State(step.h, step.c, step.context, decoder.coverage_after(step))
        return OutputDistribution.mean(members)

    def _fused_next_word(self, index: int, step: Step) -> OutputDistribution:
        decoder = self.decoders[index]
        vocabulary = self.layers[index](precise(decoder.features(step)))
        # A subclass's attention or gate may be of another type, or broadcast.
        attention = step.attention.float().expand_as(self.oov_map.words).contiguous()
        gate_logit = decoder.gate_logit(step).float().expand(len(attention)).contiguous()
        fields = self.kernels.mix(vocabulary, attention, gate_logit, self.oov_map)
        return OutputDistribution(*fields)

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> Tensor:
        """Go on as in ``Strategy.advance``, and return the words that ``ids`` stand for."""
        for index, state in enumerate(self.states):
            if self._in_triton and state.h.size(1) == 1 and all(x.stride(-1) == 1 for x in state):
                self.states[index] = State._make(self.kernels.reorder(state, rows))
            else:
                self.states[index] = state.reorder(rows)
        if groups is not None:
            self.recurrences = [each.select(groups) for each in self.recurrences]
            self.articles, self.oov_map = self.articles[rows], self.oov_map.reorder(rows)
        if self._in_triton:
            words: Tensor = self.kernels.words_of(self.oov_map.words, ids, self.oov_map.vocab_size)
            return words
        return self.oov_map.words_of(ids[:, None])[:, 0]


def _search_kernels(decoders: Sequence[PointerDecoder], encoded: Encoded) -> Any:
    for decoder in decoders:
        # C reads the output layer where it lies, and Triton only its result.
        read = encoded.h if decoder.kernels.triton else decoder.embedding.weight
        fits = decoder.kernels.take(read, encoded.words.size(1))
        if not (fits and decoder.has_default_output() and decoder.kernels.search):
            return None
    return decoders[0].kernels.ops()


class Candidates(NamedTuple):
    """The C words that a strategy has considered at one step, for each of G groups."""

    rows: Tensor  # [G, C], the row that each continues
    ids: Tensor  # [G, C]
    log_probs: Tensor  # [G, C]
    is_final: Tensor  # [G, C], whether it finishes a summary
    kept: Tensor  # [G, group], those that the next rows continue, as indices into all G * C
    is_open: Tensor  # [G], whether the group goes on


class Strategy(Protocol):
    """How words are chosen. A group that is no longer open must finish no further summary."""

    def choose(self, p_attn: OutputDistribution) -> Candidates: ...

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        """``rows`` have written ``ids``. If some groups left, ``groups`` lists the rest."""


class Finished(NamedTuple):
    """F summaries on the CPU, sorted by the first row of their group."""

    first_rows: Tensor  # [F]
    words: Tensor  # [F, T], padded on the right
    log_probs: Tensor  # [F, T], 0 at padding
    lengths: Tensor  # [F]


@torch.no_grad()
def decode(decoding: Decoding, strategy: Strategy, most_steps: int) -> Finished:
    """Write until every group has finished.

    Each candidate is a node that points to the one before it. The summaries are read from these
    at the end, so a step copies none of them.
    """
    oov_map, previous = decoding.oov_map, torch.full_like(decoding.oov_map.words[:, 0], BOS)
    kept, history = torch.arange(len(previous), device=previous.device), []
    # Triton launches on the current device, which need not be the model's.
    with torch.cuda.device_of(previous):
        for length in range(1, most_steps + 1):
            found = strategy.choose(decoding.next_word(previous))
            history.append((kept, *found[:4]))
            kept, groups = found.kept, None
            if length % _steps_between_looks(kept) == 0:
                is_open = found.is_open.cpu()
                if not is_open.any():
                    break
                if not is_open.all():
                    groups = is_open.nonzero()[:, 0].to(kept.device, non_blocking=True)
                    kept = kept[groups]
            kept = kept.flatten()
            rows, ids = found.rows.take(kept), found.ids.take(kept)
            previous = decoding.advance(rows, ids, groups)
            strategy.advance(rows, ids, groups)
    return _trace_back(history, oov_map)


def _steps_between_looks(tensor: Tensor) -> int:
    """To see which groups have finished, the host has to wait for a GPU."""
    return 1 if tensor.is_cpu else 8


def _trace_back(history: Sequence[Sequence[Tensor]], oov_map: OovMap) -> Finished:
    """The first nodes are the first rows, which point to themselves. The candidates follow."""
    roots, steps = len(oov_map.words), len(history)
    fields = (torch.cat([x.flatten() for x in field]).cpu() for field in zip(*history, strict=True))
    kept, rows, *others = fields
    ids, log_probs, is_final = (pad(x, (roots, 0)) for x in others)
    # A step's rows are among its `kept`, and those among the nodes of the step before.
    counts = torch.tensor([[0, roots], *([len(step[0]), step[1].numel()] for step in history)])
    starts = pad(counts.cumsum(dim=0), (0, 0, 1, 0))
    rows += starts[1:-1, 0].repeat_interleave(counts[1:, 1])
    kept += starts[:-2, 1].repeat_interleave(counts[1:, 0])
    parents = torch.cat([torch.arange(roots), kept[rows]])
    path = [is_final.nonzero()[:, 0]]
    for _ in range(steps):
        path.append(parents[path[-1]])
    first_rows, order = path.pop().sort(stable=True)
    backwards = torch.stack(path, dim=1)[order]
    lengths = (backwards >= roots).sum(dim=1)
    places = lengths[:, None] - 1 - torch.arange(steps)
    nodes = backwards.gather(1, places.clamp(min=0))
    article = oov_map._replace(words=oov_map.words.cpu()[first_rows])
    words = article.words_of(ids[nodes]).masked_fill(places < 0, PAD)
    return Finished(first_rows, words, log_probs[nodes].masked_fill(places < 0, 0), lengths)


class Independent:
    """A strategy for rows that each are a group, and finish at their end or at the ``limit``."""

    def __init__(self, rows: int, device: torch.device, limit: int) -> None:
        self._is_open, self._left = torch.ones(rows, dtype=torch.bool, device=device), limit

    def pick(self, p_attn: OutputDistribution) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-probability, its id, and whether that is the end; all [R, 1]."""
        raise NotImplementedError

    def choose(self, p_attn: OutputDistribution) -> Candidates:
        log_probs, ids, is_end = self.pick(p_attn)
        self._left -= 1
        is_final = self._is_open[:, None] & (is_end | (self._left == 0))
        self._is_open = self._is_open & ~is_final[:, 0]
        rows = torch.arange(len(ids), device=ids.device)[:, None]
        return Candidates(rows, ids, log_probs, is_final, rows, self._is_open)

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        if groups is not None:
            self._is_open = self._is_open[groups]
