import collections
import copy
import itertools
import math

import pytest
import torch

import reference
from fairseq_cbsum.config import EOS, PAD
from fairseq_cbsum.nn.self_critical import Estimator, Rollouts, policy_loss, roll_out, self_critical
from tiny import assert_equal_enough, make_model, padded

# Five words in the vocabulary and one to copy: 156 summaries of at most three words.
ARTICLE, WORDS, LIMIT = [4, 9, 9], [0, 1, 2, 3, 4, 9], 3
SUMMARIES = [
    list(words)
    for length in range(1, LIMIT + 1)
    for words in itertools.product(WORDS, repeat=length)
    if EOS not in words[:-1] and (words[-1] == EOS or length == LIMIT)
]


def small_model(**changes):
    return make_model(7, 0.4, vocab_size=5, has_closed_book=False, **changes)


def reward_of(words):
    return words.count(9) + 0.3 * len(words) - (words[0] == 4)


def reward(owners, summaries):
    return [reward_of(words) for words in summaries]


def probabilities(model):
    read = reference.Reference(model, ARTICLE)
    return torch.stack([torch.exp(-read.losses(words)[0].sum()) for words in SUMMARIES])


def greedy(model):
    read = reference.Reference(model, ARTICLE)
    state, words = read.start, [0]
    while words[-1] != EOS and len(words) <= LIMIT:
        prediction = read.predict(read.embed(words[-1:])[0], state)
        words.append(read.word(int(prediction.p_attn.argmax())))
        state = prediction.state
    return words[1:]


def exact_gradient(model, by_greedy_length=False):
    """The gradient of -E[(r(y) - r(greedy)) / T(y)], with the greedy reward held fixed."""
    exact = copy.deepcopy(model).double()
    p, best = probabilities(exact), greedy(exact)
    assert p.sum().item() == pytest.approx(1)
    gains = torch.tensor(
        [
            (reward_of(words) - reward_of(best)) / len(best if by_greedy_length else words)
            for words in SUMMARIES
        ]
    )
    return torch.autograd.grad(-(p * gains).sum(), list(exact.parameters()))


@pytest.mark.parametrize("by_greedy_length", [False, True])
def test_the_estimators_mean_over_every_summary_is_the_exact_gradient(by_greedy_length):
    model = small_model()
    best, expected = greedy(model), exact_gradient(model, by_greedy_length)
    for words, p in zip(SUMMARIES, probabilities(model).tolist(), strict=True):
        # What follows the end of a summary is noise here, and must not count.
        rows = torch.tensor([[[*text, 4, 9][:LIMIT] for text in (words, best)]])
        rollouts = Rollouts(rows, torch.tensor([[len(words), len(best)]]))
        rewards = torch.tensor([[reward_of(words), reward_of(best)]])
        articles = model.encoder(padded([ARTICLE]))
        (
            p
            * policy_loss(
                model.decoder, articles, rollouts, rewards, Estimator(1, by_greedy_length)
            )
        ).backward()
    for (name, weight), wanted in zip(model.named_parameters(), expected, strict=True):
        assert_equal_enough(weight.grad, wanted, name)


def test_the_whole_estimator_converges_to_the_exact_gradient_despite_dropout(device):
    model = small_model(dropout=0.5)
    expected = torch.cat([x.flatten() for x in exact_gradient(model)])
    articles = model.to(device).encoder(padded([ARTICLE, ARTICLE]).to(device))
    result = self_critical(model.train().decoder, articles, reward, Estimator(20_000), LIMIT)
    (result.loss / 2).backward()
    found = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])
    assert (found - expected).norm() < 0.04 * expected.norm()
    assert model.embedding.training


def test_rollouts_follow_the_model_and_the_last_is_greedy(kernels):
    model, draws = small_model(), 30_000
    rollouts = roll_out(model.decoder, model.encoder(padded([ARTICLE])), Estimator(draws), LIMIT)
    *samples, best = rollouts.texts()
    assert best == greedy(model)
    seen = collections.Counter(map(tuple, samples))
    assert seen.keys() <= set(map(tuple, SUMMARIES))
    assert {9, PAD} <= {word for words in seen for word in words}
    for words, p in zip(SUMMARIES, probabilities(model).tolist(), strict=True):
        assert abs(seen[tuple(words)] - draws * p) < 4.5 * math.sqrt(draws * p) + 3, words


@pytest.mark.parametrize("top_k", [0, 3])
def test_a_temperature_and_top_k_sharpen_the_first_words_distribution(top_k):
    model, draws = small_model(), 20_000
    estimator = Estimator(draws, top_k=top_k, temperature=0.5)
    *samples, best = roll_out(
        model.decoder, model.encoder(padded([ARTICLE])), estimator, LIMIT
    ).texts()
    assert best == greedy(model)
    first = collections.Counter()
    for words, p in zip(SUMMARIES, probabilities(model).tolist(), strict=True):
        first[words[0]] += p
    squares = {word: p**2 for word, p in first.most_common(top_k or None)}
    seen = collections.Counter(words[0] for words in samples)
    assert seen.keys() <= squares.keys()
    for word, square in squares.items():
        expected = draws * square / sum(squares.values())
        assert abs(seen[word] - expected) < 4.5 * math.sqrt(expected) + 3, word


def test_the_other_samples_as_the_baseline_leave_the_mean_gradient_exact():
    model = small_model()
    best, expected = greedy(model), exact_gradient(model, by_greedy_length=True)
    texts, p = [*SUMMARIES, best], probabilities(model).detach().float()
    words = torch.tensor([[*text, 4, 9][:LIMIT] for text in texts])
    lengths = torch.tensor([len(text) for text in texts])
    rewards = torch.tensor([reward_of(text) for text in texts])
    # Each unordered pair of samples, then the greedy summary. Two equal samples give no gradient,
    # and the loss is linear in the rewards, so these can carry the pair's probability.
    pairs = torch.combinations(torch.arange(len(SUMMARIES)))
    rows = torch.nn.functional.pad(pairs, (0, 1), value=len(SUMMARIES))
    weighted = 2 * p[pairs].prod(dim=1, keepdim=True) * rewards[rows]
    articles = model.encoder(padded([ARTICLE] * len(rows)))
    estimator = Estimator(2, by_greedy_length=True, against_samples=True)
    policy_loss(
        model.decoder, articles, Rollouts(words[rows], lengths[rows]), weighted, estimator
    ).backward()
    for (name, weight), wanted in zip(model.named_parameters(), expected, strict=True):
        assert_equal_enough(weight.grad, wanted, name)


@pytest.mark.parametrize("against_samples", [False, True])
def test_equal_rewards_give_no_gradient(kernels, against_samples):
    model, estimator = small_model().train(), Estimator(3, against_samples=against_samples)
    articles = model.encoder(padded([ARTICLE, [4]]))
    result = self_critical(
        model.decoder, articles, lambda ids, _: [0.1 + i for i in ids], estimator, 5
    )
    result.loss.backward()
    assert not any(weight.grad.any() for weight in model.parameters())
