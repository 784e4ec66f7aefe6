"""The fast ops that change results a little: 16-bit products, skipped gradients and shortlists."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fairseq_cbsum.kernels import c_ops, native
from fairseq_cbsum.kernels.output_layer import Shortlist, word_log_probs
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.nn.self_critical import Estimator, roll_out
from tiny import losses, make_model, make_texts, padded

quick = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def shortlists(kernels, monkeypatch):
    if not native.multiplies(native.BYTES):
        pytest.skip(f"the {kernels} kernels do not multiply bytes")
    monkeypatch.setattr(c_ops, "SMALLEST_SHORTLISTED", 0)


def language(words, width, rows):
    """A layer whose words get rarer as Zipf's law has it, and some features for it."""
    torch.manual_seed(words)
    layer = torch.nn.Linear(width, words)
    layer.bias.data = -1.5 * torch.arange(1, words + 1).log()
    layer.weight.data += torch.randn(width)
    return layer, 2 * torch.randn(rows, width)


def gradients(layer, features, words, skip=False):
    features = features.clone().requires_grad_()
    log_probs = word_log_probs(layer, features, words, lambda found, _: found.sum(), skip)
    return log_probs.detach(), *torch.autograd.grad(
        log_probs.sum(), [features, *layer.parameters()]
    )


@quick
@given(st.integers(1, 3000), st.integers(1, 70), st.integers(1, 40))
def test_a_shortlist_is_exact_for_likely_words_and_close_for_all(shortlists, words, width, rows):
    layer, features = language(words, width, rows)
    with torch.no_grad():
        logits, log_sum, bounds = Shortlist(layer.weight, layer.bias)(features)
        exact = layer(features)
    is_likely = exact.log_softmax(dim=1) > -7.5
    torch.testing.assert_close(logits[is_likely], exact[is_likely], atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(logits, exact, atol=0.2, rtol=0)
    torch.testing.assert_close(log_sum, exact.logsumexp(dim=1), atol=2e-3, rtol=0)
    blocks = native.padded(logits, native.BLOCK, -math.inf).unflatten(1, (-1, native.BLOCK))
    assert torch.equal(bounds, blocks.amax(dim=2))


def test_a_shortlist_hands_nan_on(shortlists):
    layer, features = language(1000, 8, 2)
    layer.weight.data[999, 3] = math.nan
    assert Shortlist(layer.weight, layer.bias)(features).log_sum.isnan().all()


def test_beam_search_uses_a_shortlist_unless_it_is_told_not_to(shortlists, monkeypatch):
    model, made = make_model(vocab_size=5000), []
    monkeypatch.setattr(c_ops, "Shortlist", lambda *layer: made.append(1) or Shortlist(*layer))
    encoded = model.encoder(padded(make_texts(0, [9, 5, 12], 5000)))
    exact, shortlisted = (
        search.beam_search([model.decoder], [encoded], SearchSettings(max_len_b=8, exact=x))
        for x in (True, False)
    )
    assert len(made) == 1
    for (expected, *_), (found, *_) in zip(exact, shortlisted, strict=True):
        assert found.words.tolist() == expected.words.tolist()
        assert found.score == pytest.approx(expected.score, abs=2e-3)


def test_a_run_that_asks_skips_gradients_and_rolls_out_with_a_shortlist(shortlists, monkeypatch):
    model, made = make_model(vocab_size=5000), []
    monkeypatch.setattr(c_ops, "Shortlist", lambda *layer: made.append(1) or Shortlist(*layer))
    model.decoder.vocabulary.bias.data[200:] -= 20
    texts = make_texts(0, [9, 5]), make_texts(0, [3, 4], end=True)
    for skip in (False, True):
        model.choose_kernels(training=True, skip_small_gradients=skip)
        (gradient,) = torch.autograd.grad(
            losses(model, *texts).total, model.decoder.vocabulary.bias
        )
        roll_out(model.decoder, model.encoder(padded(texts[0])), Estimator(), 2)
        assert bool((gradient == 0).any()) == bool(made) == skip


def test_skipped_gradients_are_right_on_average(shortlists):
    layer, features = language(4000, 9, 37)
    words = torch.zeros(37, dtype=torch.long)
    log_probs, *exact = gradients(layer, features, words)
    draws = [gradients(layer, features, words, skip=True) for _ in range(400)]
    torch.testing.assert_close(draws[0][0], log_probs, atol=2e-3, rtol=0)
    assert (draws[0][3] == 0).float().mean() > 0.5
    means = [torch.stack(each).mean(dim=0) for each in list(zip(*draws, strict=True))[1:]]
    for mean, expected in zip(means, exact, strict=True):
        assert (mean - expected).norm() < 0.01 * expected.norm()
    # The rare words alone, whose gradient is mostly skipped.
    assert means[2][2000:].sum().item() == pytest.approx(exact[2][2000:].sum().item(), rel=0.15)


@quick
@given(st.integers(2, 500), st.integers(1, 70), st.integers(1, 70))
def test_the_fused_softmax_in_bfloat16_is_close(kernels, words, width, rows):
    if not native.multiplies(native.HALVES):
        pytest.skip(f"the {kernels} kernels do not multiply bfloat16 here")
    layer, features = language(words, width, rows)
    layer.weight.data -= layer.weight.mean(dim=0)
    targets = torch.randint(words, (rows,))
    exact = gradients(layer, features, targets)
    with torch.autocast("cpu", torch.bfloat16):
        rough = gradients(layer, features, targets)
    for found, expected in zip(rough, exact, strict=True):
        assert 0 < (found - expected).norm() < 0.03 * expected.norm()
