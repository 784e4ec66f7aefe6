"""Self-critical training: raise the samples that beat the greedy summary, and lower the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.decoding import Decoding, SearchSettings
from fairseq_cbsum.nn.model import Articles, ClosedBookSummarizer
from fairseq_cbsum.symbols import EOS, PAD

# The reward of each summary, given as the index of its article and its words.
Reward = Callable[[Sequence[int], Sequence[list[int]]], Sequence[float]]


class Rollouts(NamedTuple):
    """For each of B articles, K samples and then the greedy summary."""

    words: Tensor  # [B, K + 1, T]; a summary that reaches the limit has no end symbol
    lengths: Tensor  # [B, K + 1]

    def texts(self) -> list[list[int]]:
        """The B * (K + 1) summaries, each up to its end."""
        rows = zip(self.words.flatten(0, 1).tolist(), self.lengths.flatten().tolist(), strict=True)
        return [words[:length] for words, length in rows]


class SelfCritical(NamedTuple):
    loss: Tensor  # L_RL, summed over the articles
    rewards: Tensor  # [B, K + 1]
    rollouts: Rollouts


@contextmanager
def without_dropout(model: ClosedBookSummarizer) -> Iterator[None]:
    """Only the embedding's mode changes: cuDNN's LSTM has no backward pass in ``eval`` mode."""
    was_training = model.embedding.training
    model.embedding.eval()
    try:
        yield
    finally:
        model.embedding.train(was_training)


@torch.no_grad()
def roll_out(model: ClosedBookSummarizer, articles: Articles, samples: int, limit: int) -> Rollouts:
    """Draw from P_attn as it is. A ban on any word, even a control symbol, would make the samples
    follow another distribution than the one whose gradient is taken."""
    count = len(articles.words)
    decoding = Decoding([model], [articles], SearchSettings(), samples + 1, together=False)
    words = articles.words.new_full((count * (samples + 1), limit), PAD)
    lengths = torch.zeros_like(words[:, 0])
    rows = torch.arange(len(words), device=words.device)
    going = torch.ones_like(rows, dtype=torch.bool)
    steps_between_looks = _steps_between_looks(words)
    for position in range(limit):
        p_attn = decoding.step()
        is_greedy = (rows % (samples + 1) == samples)[:, None]
        columns = torch.where(is_greedy, p_attn.top(1)[1], p_attn.draw())
        written = decoding.words_of(columns)[:, 0]
        words[rows, position] = torch.where(going, written, PAD)
        lengths[rows] += going
        going = going & (written != EOS)
        kept, staying = torch.arange(len(rows), device=rows.device), None
        if (position + 1) % steps_between_looks == 0 and not going.all():
            kept = staying = going.nonzero()[:, 0]
            if not len(kept):
                break
        decoding.advance(kept, columns[kept, 0], p_attn.at(columns)[kept, 0], staying)
        rows, going = rows[kept], going[kept]
    return Rollouts(words.view(count, samples + 1, limit), lengths.view(count, samples + 1))


def _steps_between_looks(words: Tensor) -> int:
    """To see which summaries have ended, the host has to wait for a GPU."""
    return 1 if words.is_cpu else 16


def policy_loss(
    model: ClosedBookSummarizer,
    articles: Articles,
    rollouts: Rollouts,
    rewards: Tensor,
    by_greedy_length: bool = False,
) -> Tensor:
    """L_RL = (1/T) sum_t (r(greedy) - r(sample)) log P_attn(sample_t), the mean over K samples.

    T is the sample's length, or else the greedy summary's, which no sample can influence.
    """
    count, samples = rewards[:, :-1].shape
    owners = torch.arange(count, device=rewards.device).repeat_interleave(samples)
    lengths = rollouts.lengths[:, :-1].flatten()
    summaries = Summaries.with_lengths(rollouts.words[:, :-1].flatten(0, 1), lengths, owners)
    T = rollouts.lengths[:, -1:] if by_greedy_length else rollouts.lengths[:, :-1]
    weights = ((rewards[:, -1:] - rewards[:, :-1]) / (T * samples)).flatten()
    return model.force_pointer(articles, summaries, weights[summaries.row]).likelihood.weighted_sum


def self_critical(
    model: ClosedBookSummarizer,
    articles: Articles,
    reward: Reward,
    samples: int,
    limit: int,
    by_greedy_length: bool = False,
) -> SelfCritical:
    """Roll out the pointer decoder, without dropout, for at most ``limit`` words."""
    with without_dropout(model):
        rollouts = roll_out(model, articles, samples, limit)
        owners = [article for article in range(len(articles.words)) for _ in range(samples + 1)]
        found = articles.encoded.h.new_tensor(reward(owners, rollouts.texts()))
        rewards = found.view_as(rollouts.lengths)
        loss = policy_loss(model, articles, rollouts, rewards, by_greedy_length)
        return SelfCritical(loss, rewards, rollouts)
