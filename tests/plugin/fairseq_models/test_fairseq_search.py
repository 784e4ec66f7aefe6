"""The rollouts and the beam search of stock models."""

import pytest
import torch
from fairseq.ngram_repeat_block import NGramRepeatBlock
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import EVERY_MODEL, batch, built

from fairseq_cbsum.config import EOS, PAD
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.nn.self_critical import Estimator, without_dropout
from fairseq_cbsum.plugin import closed_book, compat
from fairseq_cbsum.plugin.fairseq_models.vocabulary import WordVocabulary


def rolled_out(data, family, estimator, limit, forced=0, rows=range(3)):
    task, model, _ = built(data, family)
    sample = batch(task, rows)
    inputs = sample["net_input"]
    start = inputs["prev_output_tokens"][:, : 1 + forced]
    torch.manual_seed(0)
    encoded = model.encoder(inputs["src_tokens"], src_lengths=inputs["src_lengths"])
    return (
        model,
        sample,
        encoded,
        start,
        closed_book.roll_out(model, encoded, start, estimator, limit),
    )


def read_alone(model, sample, row, previous):
    """The model's log-probabilities after each of ``previous``, given that PAD is not written."""
    source = sample["net_input"]["src_tokens"][row]
    source = source[source != PAD][None]
    with without_dropout(model):
        output = model(source, torch.tensor([source.size(1)]), torch.tensor([previous]))
    probs = model.get_normalized_probs(output, log_probs=False)[0]
    return (probs / (1 - probs[:, PAD, None])).log().index_fill(1, torch.tensor(PAD), -torch.inf)


@pytest.mark.parametrize("forced", [0, 2])
@pytest.mark.parametrize("family", EVERY_MODEL)
def test_rollouts_are_what_the_model_gives_each_alone(stock_data, family, forced):
    model, sample, encoded, start, rollouts = rolled_out(
        stock_data, family, Estimator(samples=20), 9, forced
    )
    found = closed_book.sample_log_probs(model, encoded, start, rollouts).view(3, 20)
    assert rollouts.lengths.min() < 9, "no summary ended early, so none left the batch"
    for row, column in [
        (r, c) for r in range(3) for c in (0, 19, 20, rollouts.lengths[r].argmin())
    ]:
        words = rollouts.words[row, column, : rollouts.lengths[row, column]].tolist()
        assert EOS not in words[:-1]
        log_probs = read_alone(model, sample, row, start[row].tolist() + words[:-1])[forced:]
        if column == 20:
            assert log_probs.argmax(dim=1).tolist() == words
        else:
            expected = log_probs[range(len(words)), words].sum()
            assert found[row, column].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(("top_k", "temperature"), [(0, 0.5), (3, 2.0)])
def test_samples_follow_the_sharpened_distribution(stock_data, top_k, temperature):
    estimator = Estimator(samples=3000, top_k=top_k, temperature=temperature)
    model, sample, _, _, rollouts = rolled_out(stock_data, "transformer", estimator, 1, rows=[0])
    logits = read_alone(model, sample, 0, [EOS])[0] / temperature
    if top_k:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
    shares = rollouts.words[0, :-1, 0].bincount(minlength=len(logits)) / 3000
    torch.testing.assert_close(shares, logits.softmax(dim=0), rtol=0, atol=0.03)


@given(st.lists(st.integers(3, 5), max_size=9), st.integers(1, 4))
def test_exactly_the_words_that_repeat_a_run_are_banned(words, size):
    compat.install()
    tokens = torch.tensor([[EOS, *words, PAD, PAD]])
    banned = NGramRepeatBlock(size, use_extension=False)(
        tokens, torch.zeros(1, 6), 1, 1, len(words)
    )[0].isinf()
    runs = [words[start : start + size] for start in range(len(words) - size + 1)]
    assert banned.tolist() == [[*words, word][-size:] in runs for word in range(6)]


@given(*[st.lists(st.sampled_from("abxyz"), max_size=8)] * 2, st.integers(0, 5))
def test_a_word_comes_back_if_it_is_known_or_has_a_marker(article, summary, markers):
    vocabulary = WordVocabulary(WordList(["a", "b"], [1, 1]), markers)
    ids = vocabulary.summary_ids(summary, article)
    assert all(index < len(vocabulary.target_dictionary) == 6 + markers for index in ids)
    expected = [word if word in ["a", "b", *article[:markers]] else "<unk>" for word in summary]
    assert vocabulary.words([*ids, EOS], article) == expected
    assert {index for index in ids if index >= 6} <= set(vocabulary.article_ids(article))
