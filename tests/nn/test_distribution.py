"""The whole distribution with its gradient, and label smoothing."""

import copy

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

import reference
from fairseq_cbsum.config import BOS
from tiny import VOCAB, assert_equal_enough, losses, make_model, make_texts, padded

ARTICLES, SUMMARIES = make_texts(1, [9, 1, 14]), make_texts(1, [4, 7, 1], end=True)


def distributions(read, summary):
    """The reference's log P_attn and log P_cbdec at each position."""
    state, (h, c), rows = read.start, read.start[:2], []
    for embedded in read.embed([BOS, *summary[:-1]]):
        prediction = read.predict(embedded, state)
        h, c = reference.lstm_step(embedded, h, c, read.w, "closed_book.lstm", "_l0")
        rows.append(
            (prediction.p_attn.log(), read.linear("closed_book.vocabulary", h).log_softmax(0))
        )
        state = prediction.state
    return [torch.stack(each) for each in zip(*rows, strict=True)]


def assert_same_gradients(model, loss, exact, expected):
    assert_equal_enough(loss, expected)
    pairs = ((loss, model), (expected, exact))
    gradients = (
        torch.autograd.grad(x, list(m.parameters()), materialize_grads=True) for x, m in pairs
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert_equal_enough(ours, theirs)


@pytest.mark.parametrize("no_pointer", [False, True])
def test_the_decoders_output_is_the_references_whole_distribution(kernels, device, no_pointer):
    model = make_model(no_pointer=no_pointer)
    exact, previous = copy.deepcopy(model).double(), padded([[BOS, *x[:-1]] for x in SUMMARIES])
    model.to(device).train()
    found, extra = model.decoder(previous.to(device), model.encoder(padded(ARTICLES).to(device)))
    assert found.shape == (3, 7, VOCAB + 14)
    assert extra["attn"].shape == (3, 7, 14)
    entropy = expected = 0
    for rows, article, summary in zip(found, ARTICLES, SUMMARIES, strict=True):
        read = reference.Reference(exact, article)
        columns = [*range(VOCAB), *(VOCAB + article.index(word) for word in read.own_words)]
        ours, theirs = rows[: len(summary), columns], distributions(read, summary)[0]
        assert_equal_enough(ours, theirs)
        assert int(rows[0].isfinite().sum()) == len(columns)
        entropy, expected = (
            entropy - (ours.exp() * ours).sum(),
            expected - (theirs.exp() * theirs).sum(),
        )
    assert_same_gradients(model, entropy, exact, expected)


@pytest.mark.parametrize("no_pointer", [False, True])
def test_label_smoothing_is_fairseqs_over_all_words_that_a_decoder_can_write(
    kernels, device, no_pointer
):
    model = make_model(no_pointer=no_pointer, coverage=False)
    exact, expected = copy.deepcopy(model).double(), 0
    for article, summary in zip(ARTICLES, SUMMARIES, strict=True):
        read = reference.Reference(exact, article)
        each = zip(
            distributions(read, summary), (read.extended_id, read.known), (0.75, 0.25), strict=True
        )
        for log_probs, index, share in each:
            words = torch.tensor([*map(index, summary)])
            expected += share * label_smoothed_nll_loss(log_probs, words, 0.2, -1)[0] / len(summary)
    model.to(device).train()
    found = losses(model, ARTICLES, SUMMARIES, gamma=0.25, label_smoothing=0.2)
    assert_same_gradients(model, found.total, exact, expected)
    plain = losses(model, ARTICLES, SUMMARIES, gamma=0.25)
    torch.testing.assert_close(found.parts, plain.parts)
