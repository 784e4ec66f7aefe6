"""Small random models and batches."""

import copy
import random

import torch
from torch.nn.utils.rnn import pad_sequence

import reference
from fairseq_cbsum.config import EOS, PAD, ModelConfig
from fairseq_cbsum.nn.losses import LossSettings, cross_entropy
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.nn.targets import Targets

VOCAB = 13
SIZES = {"embed_dim": 5, "encoder_dim": 7, "decoder_dim": 6, "attention_dim": 19, "output_dim": 9}

# The one rule for "equal to the reference", which is computed in 64 bits: no entry of a tensor
# differs by more than this share of the tensor's largest entry, plus ABSOLUTE.
RELATIVE, ABSOLUTE = 1e-4, 1e-7


def make_model(seed=0, spread=0.5, parts=None, **changes):
    """Every weight is random and large enough to matter, w_c and the biases too."""
    torch.manual_seed(seed)
    config = ModelConfig(**{"vocab_size": VOCAB, "coverage": True, **SIZES, **changes})
    model = ClosedBookSummarizer(config, **parts or {})
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=spread)
    return model.eval()


def make_texts(seed, lengths, vocab_size=VOCAB, end=False):
    """Texts with repeats, and with words outside the vocabulary."""
    rng = random.Random(seed)
    choices = [*rng.sample(range(3, vocab_size), min(10, vocab_size - 3))]
    choices += range(vocab_size, vocab_size + 5)
    return [rng.choices(choices, k=length - end) + [EOS] * end for length in lengths]


def padded(texts, side="right"):
    tensors = [torch.tensor(text) for text in texts]
    return pad_sequence(tensors, batch_first=True, padding_value=PAD, padding_side=side)


def losses(model, articles, summaries, side="right", **settings):
    device = model.embedding.weight.device
    source, target = (padded(texts, side).to(device) for texts in (articles, summaries))
    return cross_entropy(model, model.encoder(source), Targets.of(target), LossSettings(**settings))


def encode(models, source):
    """The arguments that a search takes for an ensemble."""
    return [model.decoder for model in models], [model.encoder(source) for model in models]


def assert_equal_enough(actual, expected, name=""):
    error = (actual.detach().cpu().double() - expected.detach()).abs().max()
    assert error <= RELATIVE * expected.abs().max() + ABSOLUTE, name


def assert_matches_reference(model, articles, summaries, device="cpu", **settings):
    exact = copy.deepcopy(model).double()
    expected = reference.loss(exact, articles, summaries, **settings)
    expected.backward()
    result = losses(model.to(device).train(), articles, summaries, **settings)
    (result.total / result.size).backward()
    assert_equal_enough(result.total / result.size, expected, "loss")
    for (name, weight), other in zip(model.named_parameters(), exact.parameters(), strict=True):
        wanted = torch.zeros_like(other) if other.grad is None else other.grad
        if weight.requires_grad:
            assert_equal_enough(weight.grad, wanted, name)
