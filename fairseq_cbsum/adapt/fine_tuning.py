"""Fine-tuning in plain torch, until the validation loss stops falling."""

import copy
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.adapt.resizing import Example
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.nn import ClosedBookDecoder, ClosedBookSummarizer, Targets
from fairseq_cbsum.nn.layers import initialise
from fairseq_cbsum.nn.losses import LossSettings, cross_entropy, selector_loss
from fairseq_cbsum.nn.targets import Selection, SentenceEnds, selection
from fairseq_cbsum.symbols import EOS, PAD

Notify = Callable[[str], None]

_BATCH_SIZE, _CLIP_NORM, _DROPOUT = 16, 2.0, 0.2
_LEARNING_RATE, _SELECTOR_LEARNING_RATE = 2e-3, 3e-3
# It validates after each pass, or after this many updates, and stops after so many in vain.
_MOST_UPDATES_A_ROUND, _PATIENCE, _MOST_ROUNDS = 100, 2, 30
_COVERAGE_WEIGHT = 0.1


class _Batch(NamedTuple):
    source: Tensor
    dictionary: list[str]
    target: Tensor
    labels: Selection | None


def fine_tune(
    model: TrainedModel,
    train: Sequence[Example],
    valid: Sequence[Example],
    seed: int,
    gamma: float,
    notify: Notify,
) -> None:
    """Train the encoder and the pointer decoder, then the selector on what the encoder now says."""
    network, order = model.network, random.Random(seed)
    shuffled = order.sample(train, len(train))
    batches, held_out = list(_batches(model, shuffled)), list(_batches(model, valid))

    def of_the_pointer(batch: _Batch) -> Tensor:
        encoded = network.encoder(batch.source, None, batch.dictionary)
        # Validation leaves the closed-book decoder out, as summarizing does.
        share = gamma if network.training else 0
        settings = LossSettings(share, _COVERAGE_WEIGHT * (1 - share))
        return cross_entropy(network, encoded, Targets.of(batch.target), settings).total

    def of_the_selector(batch: _Batch) -> Tensor:
        assert batch.labels is not None
        return selector_loss(network, batch.labels)

    parts: list[tuple[str, nn.Module, Callable[[_Batch], Tensor], float]] = [
        ("pointer", network, of_the_pointer, _LEARNING_RATE)
    ]
    if network.selector:
        parts.append(("selector", network.selector, of_the_selector, _SELECTOR_LEARNING_RATE))
    network.embedding.dropout.p = _DROPOUT
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if gamma:
            network.closed_book = _new_closed_book(network)
        for name, part, loss, rate in parts:
            passes = (order.sample(batches, len(batches)) for _ in itertools.count())
            size = min(len(batches), _MOST_UPDATES_A_ROUND)
            rounds = _train(part, loss, rate, itertools.chain.from_iterable(passes), size, held_out)
            for updates, value in rounds:
                notify(f"{name}: validation loss {value:.3f} after {updates:,} updates")


def _new_closed_book(network: ClosedBookSummarizer) -> ClosedBookDecoder:
    """An export has none. Its output layer is the pointer decoder's, which knows the words."""
    decoder = ClosedBookDecoder(replace(network.config, share_output_layer=True), network.embedding)
    initialise(decoder, "scaled")
    decoder.share_vocabulary(network.decoder.vocabulary)
    return decoder.to(network.embedding.weight.device)


def _train(
    part: nn.Module,
    loss: Callable[[_Batch], Tensor],
    rate: float,
    batches: Iterator[_Batch],
    round_size: int,
    valid: Sequence[_Batch],
) -> Iterator[tuple[int, float]]:
    """Yield each round's updates so far and validation loss, and leave ``part`` at its best."""
    optimizer = torch.optim.Adam(part.requires_grad_().parameters(), rate, fused=True)
    best, best_round, best_weights = math.inf, 0, part.state_dict()
    for number in range(_MOST_ROUNDS + 1):
        part.train()
        for batch in itertools.islice(batches, round_size if number else 0):
            optimizer.zero_grad()
            (loss(batch) / len(batch.target)).backward()
            nn.utils.clip_grad_norm_(part.parameters(), _CLIP_NORM)
            optimizer.step()
        part.eval()
        with torch.no_grad():
            value = sum(float(loss(x)) for x in valid) / sum(len(x.target) for x in valid)
        yield number * round_size, value
        if value < best:
            best, best_round, best_weights = value, number, copy.deepcopy(part.state_dict())
        if number == best_round + _PATIENCE:
            break
    part.load_state_dict(best_weights)
    part.requires_grad_(False).zero_grad()


def _batches(model: TrainedModel, examples: Iterable[Example]) -> Iterator[_Batch]:
    config, ends = model.description.config, SentenceEnds.of(model.vocabulary.ids)
    device, rest = model.network.embedding.weight.device, iter(examples)
    while some := list(itertools.islice(rest, _BATCH_SIZE)):
        # In one call, so that a new word has one id in an article and in its summary.
        ids, dictionary = model.batch(itertools.chain.from_iterable(some))
        rows = [row[row != PAD] for row in ids.cpu()]
        articles, summaries = rows[::2], rows[1::2]
        source = [x[: config.max_source_positions] for x in articles]
        target = [
            torch.cat([x, x.new_tensor([EOS])])[: config.max_target_positions] for x in summaries
        ]
        labels = None
        if model.network.selector:
            read = [x[: config.selector_positions].numpy() for x in articles]
            labels = selection(read, [x.numpy() for x in summaries], ends)
            labels = Selection(*(x.to(device) for x in labels))
        padded = [pad_sequence(x, True, PAD).to(device) for x in (source, target)]
        yield _Batch(padded[0], dictionary, padded[1], labels)
