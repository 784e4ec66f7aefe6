import itertools
import re
import tracemalloc

import numpy as np
import pytest
from scoring_helpers import as_json, cbsum, refusal, write

from fairseq_cbsum.metrics.significance import Statistics, bootstrap, resample_systems


def ratio(means):
    return means[..., :1] / means[..., 1:]


def difference(first, second, resamples, seed=0):
    _, (_, differences) = resample_systems([[first], [second]], resamples, seed)
    return differences[0]


@pytest.mark.parametrize("to_scores", [np.asarray, ratio], ids=["mean", "ratio of sums"])
def test_a_true_null_hypothesis_is_rejected_one_time_in_twenty(to_scores):
    rng = np.random.default_rng(0)
    p_values = []
    for seed in range(1000):
        shared_difficulty = rng.gamma(4, 8, size=(120, 2))
        systems = [
            Statistics(shared_difficulty + rng.gamma(2, 4, (120, 2)), to_scores) for _ in "ab"
        ]
        p_values.append(difference(*systems, resamples=199, seed=seed)[1:])
    # The standard error of each rate is 0.007.
    assert (np.array(p_values) <= 0.05).mean(axis=0) == pytest.approx([0.05, 0.05], abs=0.02)


def test_randomization_approaches_the_exact_permutation_test():
    first, second = np.random.default_rng(1).random((2, 10, 1))
    gaps = (second - first).ravel()
    sums = np.array(list(itertools.product([-1, 1], repeat=10))) @ gaps
    exact = (np.abs(sums) >= abs(gaps.sum()) - 1e-12).mean()
    found = difference(Statistics(first), Statistics(second), 50_000)
    assert found.p_randomization == pytest.approx(exact, abs=0.01)


def test_a_large_sample_agrees_with_the_normal_approximation():
    rng = np.random.default_rng(2)
    base, noise = rng.normal(40, 10, (2500, 1)), rng.normal(size=(2500, 1))
    # The difference has a standard error of 0.02, and is 1.96 of them.
    better = base + (noise - noise.mean()) / noise.std() + 0.0392
    found = difference(Statistics(base), Statistics(better), resamples=10_000)
    assert found.estimate == pytest.approx((0.0392, 0, 0.0784), abs=0.002)
    assert found[1:] == pytest.approx((0.05, 0.05), abs=0.008)


def test_memory_does_not_grow_with_resamples_times_examples():
    statistics = Statistics(np.random.default_rng(3).random((5000, 1)))
    tracemalloc.start()
    try:
        assert bootstrap(statistics, 3000, seed=0).shape == (3000, 1)
        assert tracemalloc.get_traced_memory()[1] < 5000 * 3000 * 8 / 10
    finally:
        tracemalloc.stop()


@pytest.fixture
def systems(tmp_path, monkeypatch):
    """Files named by how many of each reference's four words they get right."""
    monkeypatch.chdir(tmp_path)
    for right in range(1, 5):
        write(tmp_path / str(right), *[" ".join("abcd"[:right].ljust(4, "x"))] * 60)
    write(tmp_path / "mixed", *["a x x x", "a b c x", "a b x x"] * 19, *["a b c x"] * 3)


def test_differences_are_from_the_first_system(systems):
    base, better, same = as_json("compare", 4, 1, 3, 1, "--resamples=999")["systems"]
    assert base["rouge1"] == {"score": 25, "interval": [25, 25]}
    assert better["rouge1"]["difference"] == 50
    assert better["rouge1"]["p_bootstrap"] == better["rouge1"]["p_randomization"] == 0.001
    assert same["rouge1"]["p_bootstrap"] == same["rouge1"]["p_randomization"] == 1


def test_seeds_of_one_system_form_a_group(systems):
    group = as_json("compare", 4, "base=2", "ours=1,3,4")["systems"][1]
    assert (group["name"], group["files"]) == ("ours", ["1", "3", "4"])
    assert group["rouge1"]["runs"] == [25, 75, 100]
    assert group["rouge1"]["difference"] == pytest.approx(200 / 3 - 50, abs=1e-4)
    assert group["rouge1"]["sd"] == pytest.approx(np.std([25, 75, 100], ddof=1), abs=1e-4)


def test_results_depend_on_the_seed_and_not_on_other_systems(systems):
    def result(*arguments):
        return as_json("compare", 4, 2, *arguments, "--resamples=1000")["systems"][-1]

    assert result("mixed") == result(3, "mixed") != result("mixed", "--seed=2")


def test_compare_and_score_agree(systems):
    scores = as_json("score", "mixed", 4)
    found = as_json("compare", 4, "mixed", "--resamples=1000")["systems"][0]["rougeL"]
    assert found == {"score": scores["rougeL"]["f"], "interval": scores["intervals"]["rougeL"]["f"]}


def test_a_path_with_equals_and_comma_stays_whole(systems, tmp_path):
    (tmp_path / "3").rename("lr=0.1,beam=4")
    found = as_json("compare", 4, "lr=0.1,beam=4", "ours=lr=0.1,beam=4")["systems"]
    assert [system["name"] for system in found] == ["lr=0.1,beam=4", "ours"]


def test_names_stay_text_in_every_table(systems):
    def table(name):
        return cbsum("compare", 4, 1, "a_b|<i>&50%\\\x1b\n=3", "--format", name).out

    markdown = re.sub(" +", " ", table("markdown"))
    assert r"| ROUGE-1 | a\_b\|\<i\>\&50%\\\\x1b\\n | 75.00 (75.00, 75.00) |" in markdown
    assert r"a\_b\textbar{}\ensuremath{<}i\ensuremath{>}\&50\%{\textbackslash}" in table("latex")
    details = table("latex").rpartition("toprule")[2]
    rows = [line for line in details.splitlines() if line.endswith("\\\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [5] * 7
    assert re.search(
        r"\\x1b\\n +75.00 \(75.00, 75.00\) +\+50.00 .* 0.0001 +0.0001\n", table("table")
    )


def test_two_pairs_show_no_significant_difference(tmp_path):
    right, wrong = write(tmp_path / "right", "a", "b"), write(tmp_path / "wrong", "c", "d")
    assert as_json("compare", right, wrong, right)["systems"][1]["rouge1"]["p_bootstrap"] > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a=1", "a=2"], "two systems are named 'a'"),
        (["a=1,"], "expected PATH"),
        (["a=1,5"], "5: No"),
    ],
)
def test_bad_systems_are_refused(systems, arguments, message):
    assert message in refusal("compare", 4, *arguments)
