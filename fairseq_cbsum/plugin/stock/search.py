"""Decoding with a stock model: fairseq's beam search, and self-critical rollouts."""

import argparse
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.nn.self_critical import (
    Estimator,
    Reward,
    Rollouts,
    SelfCritical,
    sample_weights,
    without_dropout,
)
from fairseq_cbsum.nn.targets import pad_right
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.symbols import EOS, PAD


@torch.no_grad()
def beam_search(
    task: Any, model: Any, batch: Mapping[str, Any], flags: Mapping[str, Any], prefix: Tensor
) -> list[list[int]]:
    """Each article's best summary, which starts with its row of ``prefix``.

    ``flags`` are those of ``fairseq-generate``. Their lengths do not count the prefix.
    """
    compat.install()
    room = model.max_decoder_positions() - 1
    lengths = {x: min(flags.get(x, 1) + prefix.size(1), room) for x in ("min_len", "max_len_b")}
    generator = task.build_generator([model], argparse.Namespace(**{**flags, **lengths}))
    found = generator.generate([model], batch, prefix_tokens=prefix if prefix.numel() else None)
    # The search leaves BART expecting beams, with which training would go wrong.
    if hasattr(model, "set_beam_size"):
        model.set_beam_size(1)
        vars(model.encoder).pop("reorder_encoder_out", None)
    return [best["tokens"].tolist() for best, *_ in found]


def self_critical(
    model: Any, batch: Mapping[str, Any], reward: Reward, estimator: Estimator, forced: int
) -> SelfCritical:
    """Roll out ``model`` without dropout, from the first ``forced`` words of each reference.

    A rollout ends at twice the length of the longest reference.
    """
    inputs = batch["net_input"]
    start = pad_right(inputs["prev_output_tokens"])[:, : 1 + forced]
    limit = min(2 * batch["target"].size(1), model.max_decoder_positions() - start.size(1))
    with without_dropout(model):
        encoded = model.encoder(inputs["src_tokens"], src_lengths=inputs["src_lengths"])
        rollouts = roll_out(model, encoded, start, estimator, limit)
        rewards = rollouts.rewards(reward)
        log_probs = sample_log_probs(model, encoded, start, rollouts)
    weights = sample_weights(rollouts, rewards, estimator).to(log_probs)
    return SelfCritical(weights @ log_probs, rewards, rollouts)


@torch.no_grad()
def roll_out(model: Any, encoded: Any, start: Tensor, estimator: Estimator, limit: int) -> Rollouts:
    """Draw the samples and the greedy summary that follow each article's row of ``start``."""
    shape = len(start), estimator.samples + 1
    rows = torch.arange(math.prod(shape), device=start.device)
    words = start.new_full((len(rows), limit), PAD)
    previous, state = start[rows // shape[1]], dict[str, Any]()
    encoded = model.encoder.reorder_encoder_out(encoded, rows // shape[1])
    for end in range(1, start.size(1)):
        model.decoder(previous[:, :end], encoder_out=encoded, incremental_state=state)
    for step in range(limit):
        log_probs = _policy(model, previous, encoded, state)[:, -1]
        is_greedy = rows % shape[1] == estimator.samples
        chosen = torch.where(is_greedy, log_probs.argmax(dim=1), _draw(log_probs, estimator))
        words[rows, step], previous = chosen, torch.cat([previous, chosen[:, None]], dim=1)
        going = (chosen != EOS).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(rows):
            rows, previous = rows[going], previous[going]
            encoded = model.encoder.reorder_encoder_out(encoded, going)
            model.decoder.reorder_incremental_state_scripting(state, going)
    words = words[:, : step + 1].cpu().unflatten(0, shape)
    return Rollouts(words, (words != PAD).sum(dim=2))


def sample_log_probs(model: Any, encoded: Any, start: Tensor, rollouts: Rollouts) -> Tensor:
    """[B * K], the log-probability of each whole sample, with its gradient."""
    words = rollouts.words[:, :-1, : rollouts.lengths[:, :-1].max()].to(start.device)
    owners = torch.arange(len(words), device=start.device).repeat_interleave(words.size(1))
    words = words.flatten(0, 1)
    previous = torch.cat([start[owners], words[:, :-1]], dim=1)
    log_probs = _policy(model, previous, model.encoder.reorder_encoder_out(encoded, owners))
    chosen = log_probs[:, start.size(1) - 1 :].gather(2, words[:, :, None])[:, :, 0]
    return chosen.masked_fill(words == PAD, 0).sum(dim=1)


def _policy(model: Any, previous: Tensor, encoded: Any, state: Any = None) -> Tensor:
    """The model's log-probabilities without the padding symbol, which it could not read back."""
    output = model.decoder(previous, encoder_out=encoded, incremental_state=state)
    log_probs: Tensor = model.get_normalized_probs(output, log_probs=True)
    return log_probs.index_fill(2, previous.new_tensor(PAD), -math.inf).log_softmax(dim=2)


def _draw(log_probs: Tensor, estimator: Estimator) -> Tensor:
    """By the Gumbel-max trick, which unlike ``multinomial`` survives the NaN of an overflow."""
    if not estimator.top_k:
        noise = -torch.empty_like(log_probs).exponential_().log()
        return (log_probs / estimator.temperature + noise).argmax(dim=1)
    best, words = log_probs.topk(min(estimator.top_k, log_probs.size(1)))
    return words.gather(1, _draw(best, estimator._replace(top_k=0))[:, None])[:, 0]
