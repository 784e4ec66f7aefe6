"""The selector, its labels and its loss."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from fairseq_cbsum.nn import LossSettings, Targets, cross_entropy
from fairseq_cbsum.nn.losses import selector_loss
from fairseq_cbsum.nn.targets import SentenceEnds, oracle, selection

STOP, CLOSER = 4, 5
ENDS = SentenceEnds([STOP], [CLOSER])
SELECTOR = {"selector": True, "selector_dim": 8, "max_source_positions": 7}


def labelled(lengths):
    articles = [np.array(x) for x in tiny.make_texts(1, lengths)]
    for words in articles:
        words[3::5] = STOP
    return articles, [np.array(x) for x in tiny.make_texts(1, [6] * len(lengths))]


def test_a_sentence_ends_after_its_stop_and_its_closing_quote():
    words = np.array([7, 8, STOP, CLOSER, 9, CLOSER, STOP, STOP, 7])
    assert ENDS.number(words).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2]


def rouge(sentences, summary):
    total = 0.0
    for grams in (list, lambda x: list(itertools.pairwise(x))):
        own, wanted = Counter(x for each in sentences for x in grams(each)), Counter(grams(summary))
        total += 2 * (own & wanted).total() / max(1, own.total() + wanted.total())
    return total


WORDS = st.lists(st.integers(6, 12), min_size=1, max_size=6)


@given(st.lists(WORDS, min_size=1, max_size=6), WORDS | st.just([]))
def test_the_oracle_is_greedy_in_rouge(sentences, summary):
    expected = []
    while left := [i for i in range(len(sentences)) if i not in expected]:
        taken = [sentences[i] for i in expected]
        best = max(left, key=lambda i: rouge([*taken, sentences[i]], summary))
        if rouge([*taken, sentences[best]], summary) <= rouge(taken, summary):
            break
        expected.append(best)
    numbers = np.repeat(range(len(sentences)), [*map(len, sentences)])
    found = oracle(np.concatenate(sentences), numbers, np.array(summary, dtype=np.int64))
    assert found.nonzero()[0].tolist() == sorted(expected)


def test_an_article_has_the_same_loss_alone_as_in_a_batch():
    model, (articles, summaries) = tiny.make_model(**SELECTOR), labelled([23, 1, 7, 15])
    alone = [selection([x], [y], ENDS) for x, y in zip(articles, summaries, strict=True)]
    together = selector_loss(model, selection(articles, summaries, ENDS))
    tiny.assert_equal_enough(together, sum(selector_loss(model, x) for x in alone))


def test_its_loss_is_added_with_its_weight_and_trains_the_shared_encoder():
    model, (articles, summaries) = tiny.make_model(**SELECTOR), labelled([12, 9])
    labels = selection(articles, summaries, ENDS)
    encoded, words = model.encoder(labels.words[:, :7]), torch.tensor(np.stack(summaries))
    settings = LossSettings(selector_weight=0.5)
    without = cross_entropy(model, encoded, Targets.of(words), settings)
    both = cross_entropy(model, encoded, Targets.of(words, selection=labels), settings)
    own = both.parts["selector_loss"]
    assert (both.total - without.total).item() == pytest.approx(own.item() / 2, rel=1e-4)
    own.backward()
    for weight in [*model.selector.parameters(), *model.encoder.lstm.parameters()]:
        assert weight.grad.any()
    assert all(weight.grad is None for weight in model.decoder.parameters())


def test_with_one_seed_it_changes_no_other_weight():
    plain, with_it = tiny.make_model(), tiny.make_model(**SELECTOR)
    assert plain.selector is None
    assert list(with_it.state_dict())[: len(plain.state_dict())] == list(plain.state_dict())
    drawn = []
    for model in (plain, with_it):
        torch.manual_seed(1)
        drawn.append(type(model)(model.config).state_dict())
    assert all(torch.equal(x, drawn[1][name]) for name, x in drawn[0].items())


def test_it_shares_the_decoders_pass_of_the_encoder_only_if_the_words_are_the_same():
    model, passes = tiny.make_model(**SELECTOR), []
    labels = selection(*labelled([7, 5]), ENDS)
    same, other, alone = model.encoder(labels.words), model.encoder(labels.words[:, :6]), None
    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    losses = [selector_loss(model, labels, encoded) for encoded in (same, other, alone)]
    assert len(passes) == 2
    for loss in losses[1:]:
        tiny.assert_equal_enough(loss, losses[0])
