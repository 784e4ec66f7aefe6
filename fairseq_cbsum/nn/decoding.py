"""Summaries in the making, and the one loop that beam search, sampling and RL's rollouts share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.recurrence import State, Step, recurrence
from fairseq_cbsum.symbols import BOS, PAD


class Decoding:
    """The decoders' state for G groups of ``group`` neighbouring rows, each group with one article.

    A group's rows stay or leave together, as a beam does.
    """

    def __init__(
        self,
        decoders: Sequence[PointerDecoder],
        encoded: Sequence[Encoded],
        articles: Tensor,
        group: int,
    ) -> None:
        """``encoded`` has each decoder's reading of the batch, and ``articles`` is [G]."""
        self._decoders, self.articles = decoders, articles.repeat_interleave(group)
        self._recurrences, self._states = [], []
        for decoder, read in zip(decoders, encoded, strict=True):
            with decoder.precision():
                self._recurrences.append(recurrence(decoder, read, group).select(articles))
            self._states.append(decoder.start(read).reorder(self.articles))
        source = decoders[0].copyable(encoded[0].words)
        self.slots = CopySlots.of(source, decoders[0].config.vocab_size).reorder(self.articles)

    def next_word(self, previous: Tensor) -> NextWord:
        """Read each row's ``previous`` word, and return the ensemble's P_attn."""
        members = []
        for index, decoder in enumerate(self._decoders):
            unroll, state = self._recurrences[index], self._states[index]
            with decoder.precision():
                step = Step._make(unroll(decoder.embedding(previous), state, [len(previous)]))
                members.append(decoder.next_word(step, self.slots))
            self._states[index] = State(step.h, step.c, step.context, decoder.coverage_after(step))
        return NextWord.mean(members)

    def reorder(self, rows: Tensor, groups: Tensor | None) -> None:
        """Go on with ``rows``. If some groups leave, ``groups`` lists the others."""
        self._states = [state.reorder(rows) for state in self._states]
        if groups is not None:
            self._recurrences = [each.select(groups) for each in self._recurrences]
            self.articles, self.slots = self.articles[rows], self.slots.reorder(rows)


class Predictor(Protocol):
    """What the loop needs of a ``Decoding``."""

    slots: CopySlots

    def next_word(self, previous: Tensor) -> NextWord: ...

    def reorder(self, rows: Tensor, groups: Tensor | None) -> None: ...


class Candidates(NamedTuple):
    """The C words that a strategy has considered at one step, for each of G groups."""

    rows: Tensor  # [G, C], the row that each continues
    columns: Tensor  # [G, C]
    log_probs: Tensor  # [G, C]
    is_final: Tensor  # [G, C], whether it finishes a summary
    kept: Tensor  # [G, group], those that the next rows continue, as indices into all G * C
    is_open: Tensor  # [G], whether the group goes on


class Strategy(Protocol):
    """How words are chosen. A group that is no longer open must finish no further summary."""

    def choose(self, p_attn: NextWord) -> Candidates: ...

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        """``rows`` have written ``columns``. If some groups left, ``groups`` lists the rest."""


class Finished(NamedTuple):
    """F summaries on the CPU, sorted by the first row of their group."""

    first_rows: Tensor  # [F]
    words: Tensor  # [F, T], padded on the right
    log_probs: Tensor  # [F, T], 0 at padding
    lengths: Tensor  # [F]


@torch.no_grad()
def decode(predictor: Predictor, strategy: Strategy, most_steps: int) -> Finished:
    """Write until every group has finished.

    Each candidate is a node that points to the one before it. The summaries are read from these
    at the end, so a step copies none of them.
    """
    slots, previous = predictor.slots, torch.full_like(predictor.slots.words[:, 0], BOS)
    kept, history = torch.arange(len(previous), device=previous.device), []
    for length in range(1, most_steps + 1):
        found = strategy.choose(predictor.next_word(previous))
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
        rows, columns = found.rows.take(kept), found.columns.take(kept)
        predictor.reorder(rows, groups)
        strategy.advance(rows, columns, groups)
        previous = predictor.slots.words_of(columns[:, None])[:, 0]
    return _trace_back(history, slots)


def _steps_between_looks(tensor: Tensor) -> int:
    """To see which groups have finished, the host has to wait for a GPU."""
    return 1 if tensor.is_cpu else 8


def _trace_back(history: Sequence[Sequence[Tensor]], slots: CopySlots) -> Finished:
    """The first nodes are the first rows, which point to themselves. The candidates follow."""
    roots, steps = len(slots.words), len(history)
    fields = (torch.cat([x.flatten() for x in field]).cpu() for field in zip(*history, strict=True))
    kept, rows, *others = fields
    columns, log_probs, is_final = (torch.nn.functional.pad(x, (roots, 0)) for x in others)
    # A step's rows are among its `kept`, and those among the nodes of the step before.
    counts = torch.tensor([[0, roots], *([len(step[0]), step[1].numel()] for step in history)])
    starts = torch.nn.functional.pad(counts.cumsum(dim=0), (0, 0, 1, 0))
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
    article = slots._replace(words=slots.words.cpu()[first_rows])
    words = article.words_of(columns[nodes]).masked_fill(places < 0, PAD)
    return Finished(first_rows, words, log_probs[nodes].masked_fill(places < 0, 0), lengths)


class Independent:
    """A strategy for rows that each are a group, and finish at their end or at the ``limit``."""

    def __init__(self, rows: int, device: torch.device, limit: int) -> None:
        self._is_open, self._left = torch.ones(rows, dtype=torch.bool, device=device), limit

    def pick(self, p_attn: NextWord) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-probability, its column, and whether that is the end; all [R, 1]."""
        raise NotImplementedError

    def choose(self, p_attn: NextWord) -> Candidates:
        log_probs, columns, is_end = self.pick(p_attn)
        self._left -= 1
        is_final = self._is_open[:, None] & (is_end | (self._left == 0))
        self._is_open = self._is_open & ~is_final[:, 0]
        rows = torch.arange(len(columns), device=columns.device)[:, None]
        return Candidates(rows, columns, log_probs, is_final, rows, self._is_open)

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        if groups is not None:
            self._is_open = self._is_open[groups]
