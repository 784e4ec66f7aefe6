import collections
import copy
import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reference
from fairseq_cbsum.config import BOS, EOS, PAD, UNK
from fairseq_cbsum.kernels import c_ops, native
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.decoding import Decoding
from fairseq_cbsum.nn.search import SearchSettings, Splicing
from fairseq_cbsum.nn.targets import Targets
from tiny import VOCAB, encode, make_model, make_texts, padded

ARTICLES = make_texts(2, [9, 1, 14, 6])


def decode(models, articles, find=search.beam_search, side="right", prefix=None, **options):
    models = models if isinstance(models, list) else [models]
    source = padded(articles, side).to(models[0].embedding.weight.device)
    options = SearchSettings(**{"max_len_b": 8, **options})
    return find(*encode(models, source), options, prefix)


def best_words(found):
    return [hypotheses[0].words.tolist() for hypotheses in found]


def favour(model, word, amount):
    with torch.no_grad():
        model.decoder.vocabulary.bias[word] += amount
    return model


def first_probabilities(model, article):
    """Word -> P_attn at the first step, from the reference."""
    read = reference.Reference(model, article)
    p_attn = read.predict(read.embed([BOS])[0], read.start).p_attn.tolist()
    return {read.word(index): p for index, p in enumerate(p_attn)}


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    beam=st.integers(1, 5),
    min_len=st.integers(0, 4),
    no_repeat=st.integers(0, 3),
    vocab_size=st.sampled_from([6, VOCAB, 4001]),
    pointer=st.booleans(),
    coverage=st.booleans(),
)
def test_beams_equal_the_references(
    kernels, device, seed, beam, min_len, no_repeat, vocab_size, pointer, coverage
):
    model = make_model(seed, vocab_size=vocab_size, no_pointer=not pointer, coverage=coverage)
    exact = copy.deepcopy(favour(model, EOS, math.log(vocab_size) - 1)).double()
    articles = make_texts(seed, [9, 1, 14, 5], vocab_size)
    options = {"beam": beam, "min_len": min_len, "no_repeat_ngram_size": no_repeat}
    for article, found in zip(articles, decode(model.to(device), articles, **options), strict=True):
        expected = reference.beam_search(exact, article, beam, min_len, 8, no_repeat)
        assert [h.words.tolist() for h in found] == [words for _, words in expected]
        assert [h.score for h in found] == pytest.approx([s for s, _ in expected], abs=1e-4)


def splices(words, article, stop, other_break):
    """For each word, whether the summary does not follow the article there."""
    openings = [i for i, x in enumerate([stop, *article]) if x in (stop, other_break)]
    found, starts, run = [], openings, []
    for word in words:
        follows = any(article[i : i + len(run) + 1] == [*run, word] for i in starts)
        found.append(bool(run) if word == EOS else not follows)
        if word == stop:
            starts, run = openings, []
        else:
            starts, run = (starts, [*run, word]) if follows else (range(len(article)), [word])
    return found


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), beam=st.integers(1, 4), penalty=st.sampled_from([0.3, 1, 4]))
def test_a_splice_penalty_is_taken_once_for_each_splice(seed, beam, penalty):
    model, articles = favour(make_model(seed), EOS, 2), make_texts(seed, [9, 1, 14, 5])
    stop, dash = articles[2][3], articles[2][6]
    options = {"beam": beam, "min_len": 3, "splicing": Splicing(penalty, (stop,), (dash,))}
    for article, found in zip(articles, decode(model, articles, **options), strict=True):
        read = reference.Reference(model, article)
        for hypothesis in found:
            words, state, expected = hypothesis.words.tolist(), read.start, []
            for before, word in zip([BOS, *words], words, strict=False):
                prediction = read.predict(read.embed([before])[0], state)
                by_word = {read.word(i): p for i, p in enumerate(prediction.p_attn.tolist())}
                expected.append(math.log(by_word[word]))
                state = prediction.state
            # The end that the limit of 8 words forces is no choice, and costs nothing.
            is_splice = splices(words, article, stop, dash)
            costs = [penalty * (x and i < 8) for i, x in enumerate(is_splice)]
            expected = [log_prob - cost for log_prob, cost in zip(expected, costs, strict=True)]
            assert hypothesis.log_probs.tolist() == pytest.approx(expected, abs=1e-3)


def test_beam_1_is_greedy():
    model = make_model(3)
    for article, words in zip(
        ARTICLES, best_words(decode(model, ARTICLES, beam=1, min_len=0)), strict=True
    ):
        read = reference.Reference(model, article)
        state, greedy = read.start, [BOS]
        while greedy[-1] != EOS:
            prediction = read.predict(read.embed(greedy[-1:])[0], state)
            best = EOS + int(prediction.p_attn[EOS:].argmax())
            greedy.append(read.word(best) if len(greedy) <= 8 else EOS)
            state = prediction.state
        assert words == greedy[1:]


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
@pytest.mark.parametrize("members", [1, 2])
def test_scoring_a_summary_gives_the_searchs_score(kernels, device, find, members):
    models = [make_model(seed, coverage=seed == 0).to(device) for seed in range(members)]
    found = decode(models, ARTICLES, find, beam=3, length_penalty=0.7, no_repeat_ngram_size=2)
    flat = [hypothesis for hypotheses in found for hypothesis in hypotheses]
    owners = torch.arange(len(ARTICLES), device=device).repeat_interleave(3)
    summaries = Targets.of(padded([h.words.tolist() for h in flat]).to(device), owners)
    articles = encode(models, padded(ARTICLES).to(device))
    for hypothesis, scored in zip(flat, search.score(*articles, summaries, 0.7), strict=True):
        assert scored.score == pytest.approx(hypothesis.score, abs=1e-4)
        torch.testing.assert_close(scored.log_probs, hypothesis.log_probs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pointer", [True, False])
@pytest.mark.parametrize("members", [1, 3])
def test_the_mixture_sums_to_1(kernels, pointer, members):
    models = [make_model(seed, no_pointer=not pointer) for seed in range(members)]
    articles = encode(models, padded(ARTICLES))
    with torch.no_grad():
        decoding, words = Decoding(*articles, torch.arange(4), 1), torch.full([4], BOS)
        for _ in range(3):
            distribution = decoding.next_word(words)
            torch.testing.assert_close(distribution.dense().exp().sum(dim=1), torch.ones(4))
            words = decoding.oov_map.words_of(distribution.top(1)[1])[:, 0]


def test_extended_ids_that_only_another_article_needs_have_no_probability():
    models = [make_model()]
    few, many = [VOCAB, 4, VOCAB], list(range(VOCAB, VOCAB + 6))
    with torch.no_grad():
        articles = encode(models, padded([few, many]))
        copied = (
            Decoding(*articles, torch.arange(2), 1).next_word(torch.full([2], BOS)).copied.exp()
        )
    assert (copied > 0).tolist() == [[True, True, False, False, False, False], [True] * 6]


def test_an_ensemble_averages_probabilities():
    models = [make_model(0), make_model(1)]
    tables = [first_probabilities(model, ARTICLES[0]) for model in models]
    for found in decode(models, ARTICLES[:1], max_len_b=1)[0]:
        mean = sum(table[int(found.words[0])] for table in tables) / 2
        assert found.log_probs[0].exp().item() == pytest.approx(mean, rel=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_article_has_the_same_summary_alone_and_in_a_padded_batch(kernels, side):
    model = favour(make_model(4), EOS, 1)
    alone = [best_words(decode(model, [article]))[0] for article in ARTICLES]
    assert best_words(decode(model, ARTICLES, side=side)) == alone


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    changes=st.fixed_dictionaries(
        {
            "vocab_size": st.sampled_from([6, VOCAB, 401]),
            "layers": st.integers(1, 2),
            "coverage": st.booleans(),
        }
    ),
    options=st.fixed_dictionaries(
        {
            "beam": st.sampled_from([1, 2, 4, 7, 19]),
            "min_len": st.integers(0, 6),
            "no_repeat_ngram_size": st.integers(0, 3),
            "unk_penalty": st.sampled_from([0, 0.5, -6, math.inf]),
        }
    ),
    penalty=st.sampled_from([0, 0.3, 9]),
    shortlist=st.booleans(),
)
def test_one_call_for_an_article_finds_what_the_steps_find(
    kernels, monkeypatch, seed, changes, options, penalty, shortlist
):
    if native.library() is None:
        pytest.skip("only C has that call")
    monkeypatch.setattr(c_ops, "SMALLEST_SHORTLISTED", 0 if shortlist else math.inf)
    model = favour(make_model(seed, **changes), EOS, 2)
    (article,) = make_texts(seed, [1 + seed % 23], changes["vocab_size"])
    splicing = Splicing(penalty, tuple(article[3:4]), tuple(article[6:7])) if penalty else None
    (alone,) = decode(model, [article], splicing=splicing, **options)
    in_steps, _ = decode(model, [article] * 2, splicing=splicing, **options)
    # A word that the shortlist only estimates can be rounded either way.
    tolerance = 0.05 if shortlist else 1e-4
    assert [h.score for h in alone] == pytest.approx([h.score for h in in_steps], abs=tolerance)
    assert shortlist or [h.words.tolist() for h in alone] == [h.words.tolist() for h in in_steps]


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
def test_summaries_that_never_end_are_cut_at_each_articles_own_limit(find):
    found = decode(favour(make_model(), EOS, -50), ARTICLES, find, max_len_a=0.5, max_len_b=110)
    for article, hypotheses in zip(ARTICLES, found, strict=True):
        assert [len(h.words) - 1 for h in hypotheses] == [110 + len(article) // 2] * 4
        assert [h.score for h in hypotheses] == sorted((h.score for h in hypotheses), reverse=True)


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
def test_minimum_length_and_trigram_blocking_with_copied_words(find):
    model = favour(make_model(), EOS, 10)
    with torch.no_grad():
        model.decoder.gate.bias -= 10
    article = [VOCAB, VOCAB + 1, VOCAB + 2, 4]

    def repeats(size):
        options = {"min_len": 30, "max_len_b": 40, "no_repeat_ngram_size": size}
        words = best_words(decode(model, [article], find, **options))[0]
        assert len(words) > 30
        assert max(words) >= VOCAB
        trigrams = list(zip(words, words[1:], words[2:], strict=False))
        return len(trigrams) - len(set(trigrams))

    assert repeats(0) > 0
    assert repeats(3) == 0


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
def test_a_summary_ends_early_when_every_word_is_blocked(find):
    found = decode(make_model(vocab_size=5), [[4]], find, min_len=6, no_repeat_ngram_size=1)
    assert sorted(best_words(found)[0]) == [EOS, UNK, 4]


@pytest.mark.parametrize("article", [[4, 5, VOCAB], [4, UNK, VOCAB]])
def test_unk_penalty_also_reaches_an_unk_in_the_article(article):
    model = favour(make_model(), UNK, 20)
    with torch.no_grad():
        model.decoder.gate.bias += 5
    assert UNK in best_words(decode(model, [article]))[0]
    assert UNK not in best_words(decode(model, [article], unk_penalty=math.inf))[0]


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
def test_an_empty_article_has_an_empty_summary(find):
    words = best_words(decode(make_model(), [[4, 5], [EOS], [6]], find, min_len=3))
    assert [len(summary) > 3 for summary in words] == [True, False, True]
    assert words[1] == [EOS]
    assert best_words(decode(make_model(), [[EOS]], find, min_len=3)) == [[EOS]]


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
def test_a_prefix_is_followed(find):
    prefix = torch.tensor([[VOCAB, VOCAB + 1, 7], [5, EOS, PAD]])
    words = best_words(decode(make_model(), [[VOCAB, 4], [4]], find, prefix=prefix))
    assert words[0][:3] == [VOCAB, UNK, 7]
    assert words[1] == [5, EOS]


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 2.0}, {"top_k": 3}, {"top_p": 0.7}], ids=str
)
def test_sample_frequencies_match_the_probabilities(kernels, options):
    model, article, draws = make_model(5, 0.3), [4, VOCAB, 6, VOCAB + 1, VOCAB], 6000
    power = 1 / options.get("temperature", 1)
    table = {w: p**power for w, p in first_probabilities(model, article).items() if w > PAD}
    kept, total = {}, sum(table.values())
    for word in sorted(table, key=table.get, reverse=True)[: options.get("top_k")]:
        if sum(kept.values()) < options.get("top_p", 2) * total:
            kept[word] = table[word]
    found = decode(
        model, [article], search.sample_summaries, beam=draws, min_len=0, max_len_b=1, **options
    )
    seen = collections.Counter(int(hypothesis.words[0]) for hypothesis in found[0])
    assert seen.keys() <= kept.keys()
    assert seen[VOCAB] > 0
    for word, weight in kept.items():
        p = weight / sum(kept.values())
        assert abs(seen[word] / draws - p) < 4.5 * math.sqrt(p * (1 - p) / draws), word


@pytest.mark.parametrize("find", [search.beam_search, search.sample_summaries])
@pytest.mark.parametrize("count", [1, 4])
def test_broken_weights_are_an_error_and_not_a_summary(kernels, find, count):
    with pytest.raises(FloatingPointError, match="not finite"):
        decode(favour(make_model(), 7, math.nan), ARTICLES[:count], find)


def test_the_closed_book_decoder_never_runs_in_the_search():
    model = make_model()
    expected = best_words(decode(model, ARTICLES))
    model.closed_book = None
    assert best_words(decode(model, ARTICLES)) == expected
