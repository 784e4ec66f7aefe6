import copy
import itertools
import random

import pytest
import torch

import reference
from fairseq_cbsum.config import EOS, UNK, ModelConfig
from fairseq_cbsum.nn.losses import coverage_loss
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.nn.targets import Targets
from tiny import (
    VOCAB,
    assert_equal_enough,
    assert_matches_reference,
    losses,
    make_model,
    make_texts,
    padded,
)

ARTICLES = make_texts(1, [9, 1, 14, 6])
SUMMARIES = make_texts(1, [4, 7, 1, 7], end=True)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def force(model, article, summary):
    return model.decoder.score(model.encoder(padded([article])), Targets.of(padded([summary])))


def test_parameter_counts_are_the_papers():
    with torch.device("meta"):
        one = ClosedBookSummarizer(ModelConfig(coverage=True, has_closed_book=False))
        two = ClosedBookSummarizer(ModelConfig(coverage=True))
    assert count(one) == 21_501_265 + 3_072
    assert count(two) - count(one) == 13_244_240 + 1_024
    assert count(one.decoder.gate) == 1_153
    assert one.decoder.w_c.numel() == 512


# sqrt(6 / (inputs + outputs)) at the paper's sizes
GLOROT_BOUNDS = {
    "input.weight": 0.0884,
    "W_h.weight": 0.0765,
    "W_s.weight": 0.0765,
    "v": 0.0765,
    "output.weight": 0.0765,
    "gate.weight": 0.0722,
}


@pytest.mark.parametrize(("scheme", "bounds"), [("paper", GLOROT_BOUNDS), ("tiny", {})])
def test_initialization(scheme, bounds):
    torch.manual_seed(1)
    model = ClosedBookSummarizer(ModelConfig(vocab_size=500, weight_init=scheme))
    for name, weight in model.named_parameters():
        if "weight_ih" in name or "weight_hh" in name:
            assert 0.0199 < weight.abs().max() <= 0.02, name
        elif bound := bounds.get(name.removeprefix("decoder.")):
            assert weight.abs().max().item() == pytest.approx(bound, rel=0.02), name
        elif name.endswith(("weight", ".v")):
            assert weight.abs().max() <= 2e-4, name
            assert 0.7e-4 < weight.std() < 1e-4, name


def test_one_seed_gives_the_same_initialization_with_and_without_the_closed_book_decoder():
    weights = []
    for closed_book in (False, True):
        torch.manual_seed(1)
        config = ModelConfig(vocab_size=50, has_closed_book=closed_book)
        weights.append(ClosedBookSummarizer(config).state_dict())
    assert all(torch.equal(value, weights[1][name]) for name, value in weights[0].items())


@pytest.mark.parametrize(
    ("pointer", "coverage", "gamma"),
    list(itertools.product([True, False], [True, False], [0, 2 / 3, 1])),
)
def test_loss_and_every_gradient_equal_the_reference(kernels, device, pointer, coverage, gamma):
    model = make_model(no_pointer=not pointer, coverage=coverage, has_closed_book=gamma > 0)
    assert_matches_reference(model, ARTICLES, SUMMARIES, device, gamma=gamma)


def test_per_token_mean_and_coverage_weight_equal_the_reference(device):
    options = {"gamma": 0.25, "per_token": True, "coverage_weight": 0.3}
    assert_matches_reference(make_model(), ARTICLES, SUMMARIES, device, **options)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_sizes_equal_the_reference(kernels, device, use_threads, seed):
    """The cases are fixed, since 32 bits are too few for a rare one, even in plain torch."""
    rng = random.Random(seed)
    lengths = [(rng.randint(1, 21), rng.randint(1, 9)) for _ in range(rng.randint(1, 5))]
    widths, vocab_size = rng.choices([1, 3, 16, 17, 37, 70], k=5), rng.choice([5, 16, 131, 1031])
    use_threads(rng.choice([1, 3]))
    names = ["embed_dim", "encoder_dim", "decoder_dim", "attention_dim", "output_dim"]
    model = make_model(seed, 0.25, vocab_size=vocab_size, **dict(zip(names, widths, strict=True)))
    articles = make_texts(seed, [source for source, _ in lengths], vocab_size)
    summaries = make_texts(seed, [target for _, target in lengths], vocab_size, end=True)
    assert_matches_reference(model, articles, summaries, device, gamma=2 / 3)


def test_logged_parts_are_the_references():
    model = make_model()
    result = losses(model, ARTICLES, SUMMARIES, gamma=0.5)
    pairs = zip(ARTICLES, SUMMARIES, strict=True)
    parts = [reference.Reference(model, article).losses(summary) for article, summary in pairs]
    for index, logged in enumerate(
        result.parts[f"{x}_loss"] for x in ("pointer", "closed_book", "coverage")
    ):
        assert logged.item() == pytest.approx(sum(p[index].mean().item() for p in parts), rel=1e-5)
    with torch.no_grad():
        model.decoder.gate.weight.zero_()
        model.decoder.gate.bias.fill_(torch.logit(torch.tensor(0.2)))
    assert losses(model, ARTICLES, SUMMARIES).parts["p_gen"].item() == pytest.approx(
        0.2 * len(ARTICLES)
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("trouble", ["gate +100", "gate -100", "attention underflows"])
def test_extremes_leave_loss_and_gradients_finite(kernels, device, precision, trouble):
    model = make_model(cbsum_bf16=precision == "bf16").to(device).train()
    with torch.no_grad():
        if trouble.startswith("gate"):
            model.decoder.gate.weight.zero_()
            model.decoder.gate.bias.fill_(float(trouble.split()[1]))
        else:
            model.decoder.v.mul_(30 if precision == "fp16" else 1000)
    if precision == "fp16":
        model.half()
    result = losses(model, ARTICLES, SUMMARIES)
    result.total.backward()
    assert result.total.dtype == torch.float32
    assert result.total.isfinite()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_a_word_can_be_copied_although_its_attention_underflows(kernels):
    model = make_model()
    with torch.no_grad():
        model.decoder.v.mul_(10_000)
    article = list(range(VOCAB, VOCAB + 6))
    log_probs = [force(model, article, [word]).log_probs.item() for word in article]
    assert -1e5 < min(log_probs) < -110  # e^-104 is below the smallest 32-bit number


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bits_change_the_loss_and_gradients_only_a_little(device, precision):
    exact = make_model().to(device).train()
    rough = make_model(cbsum_bf16=precision == "bf16").to(device).train()
    if precision == "fp16":
        rough.half()
    totals = [losses(model, ARTICLES, SUMMARIES).total for model in (exact, rough)]
    assert totals[0] != totals[1]
    assert totals[1].item() == pytest.approx(totals[0].item(), rel=0.01)
    sum(totals).backward()
    for a, b in zip(exact.parameters(), rough.parameters(), strict=True):
        assert (a.grad - b.grad).norm() < 0.1 * a.grad.norm()


@pytest.mark.parametrize(
    ("attention", "expected"), [([[1, 0, 0], [0, 1, 0]], [0, 0]), ([[1, 0, 0], [1, 0, 0]], [0, 1])]
)
def test_coverage_loss_by_hand(attention, expected):
    attention = torch.tensor(attention, dtype=torch.float32)  # the last position is padding
    coverage = attention.cumsum(dim=0) - attention
    assert coverage_loss(attention, coverage).tolist() == expected


def test_coverage_is_the_earlier_attention_and_nothing_at_padding(kernels):
    model = make_model()
    summaries = Targets.of(padded([[4, 5, EOS], [4, 5, EOS]]))
    articles = model.encoder(padded([[6], [6, 7, 8]]))
    steps = model.decoder.teacher_force(articles, summaries)
    assert summaries.unpack(steps.coverage)[0].tolist() == [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
    repeated = summaries.unpack(coverage_loss(steps.attention, steps.coverage))
    assert repeated[0].tolist() == [0, 1, 1]


def test_coverage_changes_the_attention_itself(kernels):
    on, off = (
        force(make_model(coverage=coverage), ARTICLES[0], SUMMARIES[0]).steps.attention
        for coverage in (True, False)
    )
    assert torch.equal(on[0], off[0])
    assert (on[1:] - off[1:]).abs().amax(dim=1).min() > 1e-4


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_example_has_the_same_loss_alone_and_in_a_padded_batch(kernels, side):
    model = make_model()
    together = losses(model, ARTICLES, SUMMARIES, side).total
    alone = [losses(model, [a], [s]).total for a, s in zip(ARTICLES, SUMMARIES, strict=True)]
    assert together.item() == pytest.approx(sum(alone).item(), rel=1e-5)


def test_the_articles_last_unknown_word_is_copied_and_an_absent_one_is_unk():
    model = make_model()
    forced = force(model, [4, VOCAB + 3, 5, VOCAB + 1], [VOCAB + 1, VOCAB + 2, EOS])
    assert forced.words.tolist() == [VOCAB + 1, UNK, EOS]
    copied = (1 - forced.p_gen[0]) * forced.steps.attention[0, 3]
    assert forced.log_probs[0].exp().item() == pytest.approx(copied.item(), rel=1e-5)


def test_the_closed_book_decoder_sees_only_the_encoders_final_state():
    model = make_model()
    articles = model.encoder(padded(ARTICLES))
    blind = articles._replace(words=None, states=None, lengths=None)
    model.closed_book.score(blind, Targets.of(padded(SUMMARIES))).log_probs.sum().backward()
    assert model.encoder.lstm.weight_hh_l0_reverse.grad.abs().max() > 0
    assert all(weight.grad is None for weight in model.decoder.parameters())


def test_a_shared_output_layer_equals_a_copy_and_gets_both_gradients(kernels):
    shared = make_model(share_output_layer=True)
    apart = copy.deepcopy(shared)
    del apart.closed_book.vocabulary
    apart.closed_book.vocabulary = copy.deepcopy(apart.decoder.vocabulary)
    totals = [losses(model, ARTICLES, SUMMARIES).total for model in (shared, apart)]
    sum(totals).backward()
    assert totals[0] == totals[1]
    both = apart.decoder.vocabulary.weight.grad + apart.closed_book.vocabulary.weight.grad
    assert_equal_enough(shared.decoder.vocabulary.weight.grad, both)
    assert count(apart) - count(shared) == count(shared.decoder.vocabulary)


def test_the_closed_book_decoders_own_bridge_reads_the_final_hidden_state(kernels):
    model = make_model(closed_book_bridge=True, coverage=False)
    encoded = model.encoder(padded(ARTICLES))
    final = model.encoder.read(encoded.words, encoded.lengths, ()).h
    expected = torch.relu(model.closed_book.bridge(final))
    assert_equal_enough(torch.cat(model.closed_book._start(encoded), dim=1), expected)
    losses(model, ARTICLES, SUMMARIES, gamma=1).total.backward()
    assert model.closed_book.bridge.weight.grad.any()
    assert not model.encoder.bridge_h.weight.grad.any()


def test_dropout_acts_in_training_only():
    model = make_model(dropout=0.3)
    first, second = (losses(model.eval(), ARTICLES, SUMMARIES).total for _ in range(2))
    assert first == second
    assert losses(model.train(), ARTICLES, SUMMARIES).total != first
