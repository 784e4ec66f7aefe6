import collections
import copy
import itertools
import math

import pytest
import torch

import reference
from fairseq_cbsum.nn.self_critical import Rollouts, policy_loss, roll_out, self_critical
from fairseq_cbsum.symbols import EOS, PAD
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
    return make_model(7, 0.4, vocab_size=5, closed_book=False, **changes)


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
        articles = model.encode(padded([ARTICLE]))
        (p * policy_loss(model, articles, rollouts, rewards, by_greedy_length)).backward()
    for (name, weight), wanted in zip(model.named_parameters(), expected, strict=True):
        assert_equal_enough(weight.grad, wanted, name)


def test_the_whole_estimator_converges_to_the_exact_gradient_despite_dropout(device):
    model = small_model(dropout=0.5)
    expected = torch.cat([x.flatten() for x in exact_gradient(model)])
    articles = model.to(device).encode(padded([ARTICLE, ARTICLE]).to(device))
    result = self_critical(model.train(), articles, reward, 20_000, LIMIT)
    (result.loss / 2).backward()
    found = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])
    assert (found - expected).norm() < 0.04 * expected.norm()
    assert model.embedding.training


def test_rollouts_follow_the_model_and_the_last_is_greedy(kernels):
    model, draws = small_model(), 30_000
    rollouts = roll_out(model, model.encode(padded([ARTICLE])), draws, LIMIT)
    *samples, best = rollouts.texts()
    assert best == greedy(model)
    seen = collections.Counter(map(tuple, samples))
    assert seen.keys() <= set(map(tuple, SUMMARIES))
    assert {9, PAD} <= {word for words in seen for word in words}
    for words, p in zip(SUMMARIES, probabilities(model).tolist(), strict=True):
        assert abs(seen[tuple(words)] - draws * p) < 4.5 * math.sqrt(draws * p) + 3, words


def test_equal_rewards_give_no_gradient(kernels):
    model = small_model().train()
    articles = model.encode(padded([ARTICLE, [4]]))
    self_critical(
        model, articles, lambda owners, _: [1.0 + i for i in owners], 3, 5
    ).loss.backward()
    assert not any(weight.grad.any() for weight in model.parameters())
