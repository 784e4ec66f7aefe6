"""The loss of `--criterion closed_book`, and where its gradient goes."""

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    label_smoothed_nll_loss,
)
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import EVERY_MODEL, batch, built

from fairseq_cbsum.config import PAD, ModelConfig
from fairseq_cbsum.nn.closed_book import mean_state
from fairseq_cbsum.nn.model import BridgedDecoder
from fairseq_cbsum.nn.targets import Targets
from tiny import assert_equal_enough, make_texts, padded


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=4),
    st.sampled_from([0, 0.1, 0.6]),
    st.integers(0, 2),
)
def test_the_loss_and_its_gradients_are_fairseqs_label_smoothed_ones(lengths, smoothing, skipped):
    torch.manual_seed(sum(lengths))
    recall, target = (
        BridgedDecoder(4, ModelConfig(18, embed_dim=5, decoder_dim=6)),
        padded(make_texts(0, lengths, end=True)),
    )
    memory = torch.randn(len(lengths), 4, requires_grad=True)
    embedded = torch.randn(*target.shape, 5, requires_grad=True)
    targets = Targets.of(target)
    weights = -(targets.position >= skipped).float()
    our_nll, our_loss = (weights @ x for x in recall(memory, embedded, targets, weights, smoothing))

    start = torch.relu(recall.bridge(memory))[None].chunk(2, dim=2)
    states, _ = recall.decoder.lstm(embedded.transpose(0, 1), start)
    log_probs = recall.decoder.vocabulary(states.transpose(0, 1)).log_softmax(dim=2)
    loss, nll = label_smoothed_nll_loss(log_probs[:, skipped:], target[:, skipped:], smoothing, PAD)
    assert (our_loss.item(), our_nll.item()) == pytest.approx((loss.item(), nll.item()), 1e-4)
    inputs = [memory, embedded, *recall.parameters()]
    gradients = (torch.autograd.grad(x, inputs) for x in (our_loss, loss))
    for ours, theirs in zip(*gradients, strict=True):
        assert_equal_enough(ours, theirs)


def test_the_mean_ignores_whatever_the_padding_holds():
    states = torch.tensor([[[float("nan")], [1.0], [2.0]], [[3.0], [4.0], [8.0]]])
    is_word = torch.tensor([[False, True, True], [True, True, True]])
    assert mean_state(states, is_word).tolist() == [[1.5], [5.0]]


@pytest.mark.parametrize("family", EVERY_MODEL)
def test_gamma_mixes_the_losses_and_padding_changes_neither(stock_data, family):
    task, model, criterion = built(stock_data, family)
    sample = batch(task, range(4))
    assert (sample["net_input"]["src_tokens"] == PAD).any()
    loss, size, log = criterion(model, sample)
    own, stock_size, _ = LabelSmoothedCrossEntropyCriterion(task, False, 0)(model, sample)
    assert size == stock_size
    assert loss.item() == pytest.approx((0.75 * own + 0.25 * log["closed_book_loss"]).item())
    alone = [criterion(model, batch(task, [row]))[2]["closed_book_loss"] for row in range(4)]
    assert log["closed_book_loss"] == pytest.approx(sum(alone), rel=1e-5)


@pytest.mark.parametrize("family", EVERY_MODEL)
def test_the_closed_book_loss_reaches_the_encoder_through_one_vector(
    stock_data, family, monkeypatch
):
    task, model, criterion = built(stock_data, family)
    monkeypatch.setattr(criterion, "gamma", 1.0)
    embedding = model.decoder.embed_tokens.weight

    def reached():
        model.zero_grad()
        criterion(model, batch(task, range(4)))[0].backward()
        return {x for x in model.parameters() if x.grad is not None and x.grad.any()}

    weights = reached()
    assert weights - {*model.encoder.parameters()} <= {embedding} <= weights
    assert model.encoder.embed_tokens.weight in weights
    assert len(weights) > 8

    def cut(bridge, inputs):
        assert inputs[0].shape == (4, 28 if family == "lstm" else 16)
        return inputs[0].detach()

    with criterion.recall.bridge.register_forward_pre_hook(cut):
        assert reached() == {embedding}


@pytest.mark.parametrize("family", EVERY_MODEL)
def test_autocast_gives_nearly_the_same_loss_and_finite_gradients(stock_data, family):
    task, model, criterion = built(stock_data, family)
    sample = batch(task, range(4))
    expected = criterion(model, sample)[2]["closed_book_loss"]
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False):
        loss, _, log = criterion(model, sample)
        gradients = torch.autograd.grad(loss, list(criterion.parameters()))
    assert log["closed_book_loss"] == pytest.approx(expected, rel=0.01)
    assert all(x.isfinite().all() and x.any() for x in gradients)
