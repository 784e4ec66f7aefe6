"""Each measure on a case worked out by hand, and against a plain version of it."""

import itertools
import math

import numpy as np
import pytest
from analysis_helpers import as_json, scores, write_lines
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum, write_records
from fairseq_cbsum.metrics import analyses
from fairseq_cbsum.metrics.analyses import count_found, fragment_lengths, novel_share
from fairseq_cbsum.metrics.significance import agreement, sign_test
from fairseq_cbsum.metrics.tokens import tokens

words = st.lists(st.sampled_from("abc"), max_size=12)


@pytest.mark.parametrize(
    "text",
    [
        "“We don’t know,” the U.S. firm’s co-owner said (1,200.5 times) — AT&T!",
        "`` we do n't know , '' the u.s. firm 's co-owner said -lrb- 1,200.5 times -rrb- -- at&t !",
        '" We don \'t know , " the U.S. firm ’ s co-owner said ( 1,200.5 times ) – AT&T !',
    ],
    ids=["raw", "treebank", "moses"],
)
def test_words_are_the_same_in_every_style(text):
    expected = "\" we do n't know , \" the u.s. firm 's co-owner said ( 1,200.5 times ) -- at&t !"
    assert " ".join(tokens(text)) == expected


def test_words_of_other_scripts():
    assert tokens("Привет, мир. 你好。हिन्दी <unk>") == [
        *("привет", ",", "мир", ".", "你", "好", "。", "हिन्दी", "<unk>")
    ]


@given(st.text("abé1 \n.,'-你!", max_size=30))
def test_splitting_into_words_loses_no_character(text):
    assert "".join(tokens(text)).replace('"', "''") == "".join(text.split())


def test_repetition_by_hand(tmp_path):
    # The first summary has 11 words: 9 3-grams with 2 repeats, 8 4-grams with 1, 7 5-grams with
    # none, and 3 sentences with 1. The second summary halves each share.
    system = write_lines(tmp_path / "system", "a b c . A b c . d e .", "f g h i j k .")
    expected = [100 / 9, 100 / 16, 0, 100 / 6]
    found = scores(as_json(f"analyze repetition {system}"))
    assert list(found) == [*(f"repeated_{n}grams" for n in (3, 4, 5)), "repeated_sentences"]
    assert list(found.values()) == pytest.approx(expected, abs=1e-4)


def test_a_last_sentence_without_its_full_stop_is_a_repeat(tmp_path):
    system = write_lines(tmp_path / "system", "It rained. It rained")
    assert scores(as_json(f"analyze repetition {system}"))["repeated_sentences"] == 50


def test_abstraction_by_hand(tmp_path):
    # Fragments "a b c" and "f g" in 6 words. The second summary is too short for any but 1-grams,
    # and the third is empty, so the means are over two summaries or over one.
    articles = write_lines(tmp_path / "articles", "a b c d e f g", "a b", "a b")
    system = write_lines(tmp_path / "system", "a B c x f g", "b", "")
    assert scores(as_json(f"analyze abstraction {system} --articles {articles}")) == pytest.approx(
        {
            "novel_1grams": 100 * (1 / 6 + 0) / 2,
            "novel_2grams": 100 * 2 / 5,
            "novel_3grams": 100 * 3 / 4,
            "novel_4grams": 100,
            "coverage": 100 * (5 / 6 + 1) / 2,
            "density": ((9 + 4) / 6 + 1) / 2,
        },
        abs=1e-4,
    )


def test_the_scan_for_fragments_skips_over_a_match_as_newsrooms_does():
    assert fragment_lengths("aaab", "aab") == [2, 1]


@given(words, words)
def test_fragments_cover_exactly_the_words_that_are_not_novel(article, summary):
    covered = sum(fragment_lengths(article, summary))
    assert covered == sum(word in article for word in summary)
    assert covered == pytest.approx(len(summary) * (1 - novel_share(article, summary, 1)))


@given(words, words, st.integers(1, 4))
def test_novel_ngrams_are_those_that_are_no_substring(article, summary, n):
    found = ["".join(summary[i : i + n]) for i in range(len(summary) - n + 1)]
    novel = sum(ngram not in "".join(article) for ngram in found)
    assert novel_share(article, summary, n) * len(found) == pytest.approx(novel)


def test_a_phrase_is_found_as_whole_words():
    summary = "obama 's visit to the u.s. , and al-qaeda"
    assert count_found(["Obama", "U.S.", "Al - Qaeda", "Obama"], summary) == 4
    assert count_found(["Barack Obama", "bama", "visit the", "--"], summary) == 0
    assert count_found(["Can't Stop"], "`` ca n't stop ''") == 1


def test_memory_by_hand():
    # The cosines are [[1, 0, r], [0, 1, r], [1, 0, r]] with r = sqrt(1/2).
    r = math.sqrt(0.5)
    articles, summaries = np.array([[2.0, 0], [0, 1], [3, 0]]), np.array([[1.0, 0], [0, 5], [1, 1]])
    own, others = (2 + r) / 3, (2 * r + 1) / 6
    found = analyses.memory_statistics(articles, summaries).corpus_scores()
    assert found == pytest.approx(100 * np.array([own, others, own - others, 2 / 3]))


def test_an_encoder_whose_states_are_all_alike_fails_the_controls():
    found = analyses.memory_statistics(np.ones((150, 4)), np.ones((150, 4))).corpus_scores()
    assert found == pytest.approx([100, 100, 0, 0], abs=1e-9)


@given(st.integers(0, 1000))
def test_retrieval_is_the_mean_over_every_line_up(seed):
    articles, summaries = np.random.default_rng(seed).normal(size=(2, 7, 3))
    cosines = articles @ (summaries / np.linalg.norm(summaries, axis=1, keepdims=True)).T
    picked = [
        all(row[own] > row[other] for other in line_up)
        for own, row in enumerate(cosines)
        for line_up in itertools.combinations(set(range(7)) - {own}, 3)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyses, "_CANDIDATES", 4)
        patch.setattr(analyses, "_BLOCK_CELLS", 21)
        found = analyses.memory_statistics(articles, summaries).corpus_scores()
    assert found[3] == pytest.approx(100 * np.mean(picked))


def test_sign_test():
    assert round(sign_test(49, 31), 3) == 0.057
    assert sign_test(1, 4) == 2 * (1 + 5) / 32
    assert sign_test(3, 3) == sign_test(0, 0) == 1


def test_agreement_on_krippendorffs_own_example():
    # "Computing Krippendorff's Alpha-Reliability", 2011: four observers, with missing values.
    observers = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    items = [[x for x in unit if x != "."] for unit in zip(*observers, strict=True)]
    assert round(agreement(items).alpha, 3) == 0.743
    assert agreement([["a", "a"], ["a"]]) == (1, 1.0, None)
    assert agreement([["a"], ["b"]]) is None


def test_systems_side_by_side_with_seeds_and_intervals(tmp_path):
    clean = write_lines(tmp_path / "clean", *["a b c d ."] * 60)
    mixed = write_lines(tmp_path / "mixed", *["a . a .", "a . b ."] * 30)
    systems = f"base={clean} other={mixed} seeds={clean},{mixed}"
    found = as_json(f"analyze repetition {systems}")
    base, other, seeds = (system["repeated_sentences"] for system in found["systems"])
    assert base == {"score": 0, "interval": [0, 0]}
    # The standard error is 25 / sqrt(60).
    assert other["interval"] == pytest.approx([25 - 6.3, 25 + 6.3], abs=1.2)
    assert (other["difference"], seeds["score"], seeds["runs"]) == (25, 12.5, [0, 25])
    assert other["p_randomization"] < 0.01
    table = cbsum(f"analyze repetition {systems} --format markdown").succeeded().out
    assert "| repeated sentences, % | other | 25.00 (" in " ".join(table.split())


def test_files_with_ids_are_matched_by_them(tmp_path):
    texts = {"1": "a b c", "2": "d e f"}
    articles = write_records(tmp_path / "a", [{"id": i, "article": texts[i]} for i in "12"])
    system = write_records(tmp_path / "s", [{"id": i, "summary": texts[i]} for i in "21"])
    assert scores(as_json(f"analyze abstraction {system} --articles {articles}"))["density"] == 3


def test_files_that_cannot_be_the_articles_are_refused(tmp_path):
    system = write_lines(tmp_path / "system", "a", "b")
    short = write_lines(tmp_path / "short", "a")
    generated = write_lines(tmp_path / "out", "H-0\t-1\ta", "H-1\t-1\tb")
    command = f"analyze abstraction {system} --articles"
    assert "has 2 summaries and" in cbsum(f"{command} {short}").refusal()
    assert "has no whole articles" in cbsum(f"{command} {generated}").refusal()
    assert "--references" in cbsum(f"analyze memory model.pt --articles {system}").refusal()
