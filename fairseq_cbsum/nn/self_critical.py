"""Self-critical training: raise the samples that beat the greedy summary, and lower the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import EOS
from fairseq_cbsum.nn.decoding import Decoding, Independent, decode
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.extended_vocabulary import OutputDistribution, draw
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.targets import Targets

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
    """For each of B articles, K samples and then the greedy summary. They are on the CPU."""

    words: Tensor  # [B, K + 1, T]; a summary that reaches the limit has no end symbol
    lengths: Tensor  # [B, K + 1]

    def texts(self) -> list[list[int]]:
        """The B * (K + 1) summaries, each up to its end."""
        rows = zip(self.words.flatten(0, 1).tolist(), self.lengths.flatten().tolist(), strict=True)
        return [words[:length] for words, length in rows]

    def rewards(self, reward: Reward, dtype: torch.dtype = torch.float32) -> Tensor:
        """[B, K + 1], what ``reward`` gives each summary."""
        count, each = self.lengths.shape
        owners = [article for article in range(count) for _ in range(each)]
        return torch.tensor(reward(owners, self.texts()), dtype=dtype).view(count, each)


class SelfCritical(NamedTuple):
    loss: Tensor  # L_RL, summed over the articles
    rewards: Tensor  # [B, K + 1], on the CPU
    rollouts: Rollouts


@contextmanager
def without_dropout(*parts: nn.Module) -> Iterator[None]:
    """LSTMs keep their mode, since cuDNN's have no backward pass in ``eval`` mode."""
    layers = (layer for part in parts for layer in part.modules())
    changed = [layer for layer in layers if layer.training and not isinstance(layer, nn.RNNBase)]
    for layer in changed:
        layer.training = False
    try:
        yield
    finally:
        for layer in changed:
            layer.training = True


@torch.no_grad()
def roll_out(
    decoder: PointerDecoder, encoded: Encoded, estimator: Estimator, limit: int
) -> Rollouts:
    """No word is banned, not even a control symbol, which would make the samples follow another
    distribution than the one whose gradient is taken."""
    shape = len(encoded.words), estimator.samples + 1
    articles = torch.arange(shape[0], device=encoded.words.device).repeat_interleave(shape[1])
    shortlist = decoder.kernels.skip_small_gradients
    decoding = Decoding([decoder], [encoded], articles, group=1, shortlist=shortlist)
    found = decode(decoding, _SamplesAndGreedy(decoding, estimator, limit), limit)
    return Rollouts(found.words.unflatten(0, shape), found.lengths.view(shape))


class _SamplesAndGreedy(Independent):
    def __init__(self, decoding: Decoding, estimator: Estimator, limit: int) -> None:
        rows = torch.arange(len(decoding.articles), device=decoding.articles.device)[:, None]
        super().__init__(len(rows), rows.device, limit)
        self._estimator = estimator
        self._is_greedy = rows % (estimator.samples + 1) == estimator.samples
        self._end_id = decoding.oov_map.ids_of(torch.full_like(rows[:, 0], EOS))[:, None]

    def pick(self, p_attn: OutputDistribution) -> tuple[Tensor, Tensor, Tensor]:
        top_k, temperature = self._estimator.top_k, self._estimator.temperature
        log_probs, best = p_attn.top(top_k or 1)
        if top_k:
            drawn = best.gather(1, draw(log_probs / temperature))
        else:
            drawn = (p_attn if temperature == 1 else p_attn.with_temperature(temperature)).draw()
        ids = torch.where(self._is_greedy, best[:, :1], drawn)
        # The loss computes the log-probabilities again, with their gradient.
        return log_probs[:, :1], ids, ids == self._end_id

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        super().advance(rows, ids, groups)
        if groups is not None:
            self._is_greedy, self._end_id = self._is_greedy[rows], self._end_id[rows]


def sample_weights(rollouts: Rollouts, rewards: Tensor, estimator: Estimator) -> Tensor:
    """[B * K], the factor of each sample's log-probability in the loss of any model.

    L_RL = (1/T) sum_t (r(greedy) - r(sample)) log P_attn(sample_t), the mean over K samples.
    T is the sample's length, or else the greedy summary's, which no sample can influence.
    """
    T = rollouts.lengths[:, -1:] if estimator.by_greedy_length else rollouts.lengths[:, :-1]
    sampled, baseline = rewards[:, :-1], rewards[:, -1:]
    samples = sampled.size(1)
    if estimator.against_samples:
        # Summing differences from one sample makes equal rewards cancel exactly.
        sampled = sampled - sampled[:, :1]
        baseline = (sampled.sum(dim=1, keepdim=True) - sampled) / (samples - 1)
    return ((baseline - sampled) / (T * samples)).flatten()


def policy_loss(
    decoder: PointerDecoder,
    encoded: Encoded,
    rollouts: Rollouts,
    rewards: Tensor,
    estimator: Estimator,
) -> Tensor:
    """L_RL of the pointer decoder, summed over the articles."""
    (count, samples), device = rewards[:, :-1].shape, encoded.words.device
    words, lengths = (x[:, :-1].flatten(0, 1) for x in rollouts)
    owners = torch.arange(count * samples, device=device) // samples
    targets = Targets.of(words.to(device, non_blocking=True), owners, lengths)
    weights = sample_weights(rollouts, rewards, estimator)
    weights = weights.to(device, non_blocking=True)[targets.row]
    with decoder.precision():
        log_probs = decoder.score(encoded, targets, weights).log_probs
    return (weights * log_probs).sum()


def self_critical(
    decoder: PointerDecoder, encoded: Encoded, reward: Reward, estimator: Estimator, limit: int
) -> SelfCritical:
    """Roll out the pointer decoder, without dropout, for at most ``limit`` words."""
    with without_dropout(decoder, decoder.embedding):
        rollouts = roll_out(decoder, encoded, estimator, limit)
        rewards = rollouts.rewards(reward, encoded.h.dtype)
        loss = policy_loss(decoder, encoded, rollouts, rewards, estimator)
        return SelfCritical(loss, rewards, rollouts)
