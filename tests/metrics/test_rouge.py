import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cbsum import CbsumError
from fairseq_cbsum.metrics import tokens
from fairseq_cbsum.metrics.overlap import union_lcs
from fairseq_cbsum.metrics.rouge import Rouge

sentences = st.lists(st.lists(st.sampled_from("abcd"), max_size=9), max_size=4)
pieces = ["a", "b", "c", "went", "go", "cats", "cat", "<unk>", "\n", ".", "é", "中文", "a b " * 20]
texts = st.lists(st.sampled_from(pieces), max_size=14).map(" ".join)
scorers = st.builds(
    Rouge,
    stemmer=st.sampled_from(["wordnet", "porter", "none"]),
    unicode=st.booleans(),
    match_unknown=st.booleans(),
    multi_reference=st.sampled_from(["average", "best"]),
    max_words=st.none() | st.integers(1, 30),
)


def lcs_rows(reference, summary):
    """The textbook table, traced back with the script's preference for going up."""
    table = [[0] * (len(summary) + 1) for _ in range(len(reference) + 1)]
    for i, ours in enumerate(reference):
        for j, theirs in enumerate(summary):
            longest = max(table[i][j + 1], table[i + 1][j])
            table[i + 1][j + 1] = table[i][j] + 1 if ours == theirs else longest
    i, j = len(reference), len(summary)
    while i and j:
        if reference[i - 1] == summary[j - 1]:
            i, j = i - 1, j - 1
            yield i
        elif table[i - 1][j] >= table[i][j - 1]:
            i -= 1
        else:
            j -= 1


def test_a_batch_may_end_with_empty_references():
    summaries, references = ["a b", *["a\nb"] * 20], ["b a", *["\n"] * 20]
    assert Rouge().score_many(summaries, references) == [*map(Rouge().score, summaries, references)]


def test_a_pair_worked_out_by_hand():
    scores = Rouge().score("The cats went home", "the cat walks to a home")
    # The stems are "the cat go home" and "the cat walk to a home".
    assert scores.rouge1 == (0.75, 0.5, 0.6)
    assert scores.rouge2 == (0.33333, 0.2, 0.25)
    assert scores.rougeL == (0.75, 0.5, 0.6)


def test_union_lcs_of_lins_paper():
    assert Rouge().score("w1 w2 w6 w7 w8\nw1 w3 w8 w9 w5", "w1 w2 w3 w4 w5").rougeL.r == 0.8


@pytest.mark.parametrize(("stemmer", "recall"), [("wordnet", 1), ("porter", 0.5), ("none", 0)])
def test_stemmers(stemmer, recall):
    assert Rouge(stemmer=stemmer).score("went walking", "go walks").rouge1.r == recall


@given(sentences, sentences)
def test_bit_parallel_lcs_equals_the_table(reference, summary):
    expected = [
        sentence[row]
        for sentence in reference
        for row in sorted({row for other in summary for row in lcs_rows(sentence, other)})
    ]
    assert union_lcs(reference, summary) == expected


@given(scorers, st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), max_size=6))
def test_a_batch_scores_like_its_pairs_alone(rouge, pairs):
    summaries, references = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    assert rouge.score_many(summaries, references) == [rouge.score(*pair) for pair in pairs]


@pytest.mark.parametrize("length", [52, 53, 54, 55, 61, 62, 63, 64, 65, 300])
def test_sentences_as_long_as_a_machine_word(length):
    sentence = " ".join(f"w{place % 58}" for place in range(length))
    summaries = [sentence, f"{sentence} x", "w0 " * length]
    scores = Rouge().score_many(summaries, [sentence] * 3)
    assert scores[1].rougeL.r == 1
    assert scores == [Rouge().score(summary, sentence) for summary in summaries]


@given(texts, texts)
def test_lcs_lies_within_the_shared_words(summary, reference):
    scores = Rouge(stemmer="wordnet", unicode=False).score(summary, reference)
    assert 0 <= scores.rougeL.f <= scores.rouge1.f <= 1
    assert (
        scores.rouge1.p
        == Rouge(stemmer="wordnet", unicode=False).score(reference, summary).rouge1.r
    )


@pytest.mark.parametrize("unicode", [False, True])
@pytest.mark.parametrize("reference", ["a <unk> b", "a <<unk>> b", "a unk b"])
def test_an_unknown_word_counts_but_never_matches(reference, unicode):
    scores = Rouge(match_unknown=False, unicode=unicode).score("a <unk> b", reference)
    assert scores.rouge1 == scores.rougeL == (0.66667, 0.66667, 0.66667)
    assert scores.rouge2.f == 0
    assert Rouge(unicode=unicode).score("a <unk> b", reference).rouge2.f == 1


@pytest.mark.parametrize(
    ("summary", "reference", "recall"),
    [
        ("ПРИВЕТ, мир", "привет друг", 0.5),
        ("我爱你", "我恨你们", 0.5),
        ("किताब", "कुतुब", 0),
        ("cafe\u0301", "café", 1),
        ("café", "cafè", 0),
        ("cats \u2764\ufe0f", "cat", 1),
    ],
)
def test_unicode_words(summary, reference, recall):
    assert Rouge(unicode=True).score(summary, reference).rouge1.r == recall


def test_the_cache_of_stems_is_bounded(monkeypatch):
    monkeypatch.setattr(tokens, "_CACHED_WORDS", 10)
    text = " ".join(f"new{number}words" for number in range(100))
    assert Rouge().score(text, text.replace("words", "word")).rouge2.f == 1
    assert len(tokens._STEMS["wordnet"]) <= 10


def test_every_setting_shows_in_the_signature():
    changes = [{}, {"stemmer": "porter"}, {"stemmer": "none"}, {"unicode": True}]
    changes += [{"match_unknown": False}, {"multi_reference": "best"}]
    changes += [{"max_words": 75}, {"max_bytes": 75}]
    assert len({Rouge(**change).signature for change in changes}) == len(changes)


def test_a_scorer_can_go_to_another_process():
    assert pickle.loads(pickle.dumps(Rouge(unicode=True))) == Rouge(unicode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rouge(stemmer="snowball"), "stemmer must be one of .* 'snowball'"),
        (lambda: Rouge(max_words=0), "max-words must be at least 1"),
        (lambda: Rouge(max_words=5, max_bytes=5), "not both"),
        (lambda: Rouge().score("a", []), "at least one reference"),
        (lambda: Rouge().score_many(["a"], []), "1 summaries, but 0 references"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(CbsumError, match=message):
        call()
