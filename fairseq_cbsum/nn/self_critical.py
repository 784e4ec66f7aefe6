"""Self-critical training: raise the samples that beat the greedy summary, and lower the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.decoding import Decoding, SearchSettings
from fairseq_cbsum.nn.model import Articles, ClosedBookSummarizer
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.ops.wide_rows import wide_draw
from fairseq_cbsum.symbols import EOS, PAD

# The reward of each summary, given as the index of its article and its words.
Reward = Callable[[Sequence[int], Sequence[list[int]]], Sequence[float]]


class Estimator(NamedTuple):
    """How the policy's gradient is estimated. The defaults are the paper's."""

    samples: int = 1
    by_greedy_length: bool = False
    against_samples: bool = False  # a sample's baseline is the mean reward of the other samples
    top_k: int = 0  # 0 for all words
    temperature: float = 1.0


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
def roll_out(
    model: ClosedBookSummarizer, articles: Articles, estimator: Estimator, limit: int
) -> Rollouts:
    """No word is banned, not even a control symbol, which would make the samples follow another
    distribution than the one whose gradient is taken."""
    count, samples = len(articles.words), estimator.samples
    decoding = Decoding([model], [articles], SearchSettings(), samples + 1, together=False)
    words = articles.words.new_full((count * (samples + 1), limit), PAD)
    lengths = torch.zeros_like(words[:, 0])
    rows = torch.arange(len(words), device=words.device)
    going = torch.ones_like(rows, dtype=torch.bool)
    steps_between_looks = _steps_between_looks(words)
    for position in range(limit):
        p_attn = decoding.step()
        is_greedy = (rows % (samples + 1) == samples)[:, None]
        columns = torch.where(is_greedy, *_best_and_drawn(p_attn, estimator))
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


def _best_and_drawn(p_attn: NextWord, estimator: Estimator) -> tuple[Tensor, Tensor]:
    """Two columns [R, 1] for each row."""
    log_probs, columns = p_attn.top(estimator.top_k or 1)
    if estimator.top_k:
        return columns[:, :1], columns.gather(1, wide_draw(log_probs / estimator.temperature)[1])
    if estimator.temperature != 1:
        p_attn = p_attn.with_temperature(estimator.temperature)
    return columns, p_attn.draw()


def _steps_between_looks(words: Tensor) -> int:
    """To see which summaries have ended, the host has to wait for a GPU."""
    return 1 if words.is_cpu else 16


def policy_loss(
    model: ClosedBookSummarizer,
    articles: Articles,
    rollouts: Rollouts,
    rewards: Tensor,
    estimator: Estimator,
) -> Tensor:
    """L_RL = (1/T) sum_t (r(greedy) - r(sample)) log P_attn(sample_t), the mean over K samples.

    T is the sample's length, or else the greedy summary's, which no sample can influence.
    """
    count, samples = rewards[:, :-1].shape
    owners = torch.arange(count, device=rewards.device).repeat_interleave(samples)
    lengths = rollouts.lengths[:, :-1].flatten()
    summaries = Summaries.with_lengths(rollouts.words[:, :-1].flatten(0, 1), lengths, owners)
    T = rollouts.lengths[:, -1:] if estimator.by_greedy_length else rollouts.lengths[:, :-1]
    sampled, baseline = rewards[:, :-1], rewards[:, -1:]
    if estimator.against_samples:
        # Summing differences from one sample makes equal rewards cancel exactly.
        sampled = sampled - sampled[:, :1]
        baseline = (sampled.sum(dim=1, keepdim=True) - sampled) / (samples - 1)
    weights = ((baseline - sampled) / (T * samples)).flatten()
    return model.force_pointer(articles, summaries, weights[summaries.row]).likelihood.weighted_sum


def self_critical(
    model: ClosedBookSummarizer,
    articles: Articles,
    reward: Reward,
    estimator: Estimator,
    limit: int,
) -> SelfCritical:
    """Roll out the pointer decoder, without dropout, for at most ``limit`` words."""
    with without_dropout(model):
        rollouts = roll_out(model, articles, estimator, limit)
        owners = [i for i in range(len(articles.words)) for _ in range(estimator.samples + 1)]
        found = articles.encoded.h.new_tensor(reward(owners, rollouts.texts()))
        rewards = found.view_as(rollouts.lengths)
        loss = policy_loss(model, articles, rollouts, rewards, estimator)
        return SelfCritical(loss, rewards, rollouts)
