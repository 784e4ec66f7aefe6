"""Tables for a paper, and the chance of the seeds in their tests."""

import math
import re

import numpy as np
import pytest
from scoring_helpers import as_json, cbsum, write

from fairseq_cbsum.metrics.analyses import Abstraction, Repetition
from fairseq_cbsum.metrics.comparison import Result, compare_statistics, score_table
from fairseq_cbsum.metrics.metric import Measure
from fairseq_cbsum.metrics.settings import score_measures
from fairseq_cbsum.metrics.significance import Difference, Estimate, Statistics
from fairseq_cbsum.text.tables import Cell, Table, render
from papers import needs_pdflatex, printed

X = {"x": Measure("x")}


@pytest.fixture
def systems(tmp_path, monkeypatch):
    """Files named by how many of each reference's four words they get right."""
    monkeypatch.chdir(tmp_path)
    for right in range(1, 5):
        write(tmp_path / str(right), *[" ".join("abcd"[:right].ljust(4, "x"))] * 60)


def test_the_table_has_rules_the_best_in_bold_marks_and_a_caption(systems):
    latex = cbsum("compare", 4, "pg-2=2", "ours=3,4,4,4", "same=2", "--format=latex").out
    table = latex.split(r"\begin{table}")[1]
    header, base, ours, same = (x.split(" & ") for x in table.splitlines() if x.endswith(r"\\"))
    assert header[:2] == ["system", r"\multicolumn{2}{c}{ROUGE-1}"]
    assert base[:3] == ["pg-2", "50.00", ""] == ["pg-2", *same[1:3]]
    assert ours[1:3] == [r"\textbf{93.75}", r"${}^{*}_{\,\pm 12.50}$"]
    assert re.findall(r"\\(\w+)rule", table) == ["top", "mid", "bottom"]
    assert "one run for pg-2, same; 4 seeds for ours" in table
    signature = re.search(r"\\texttt\{(.*)\}\}", table)[1].replace(r"\textbar\allowbreak{}", "|")
    assert signature == as_json("compare", 4, "2,3")["signature"]


@pytest.mark.parametrize(
    ("measure", "best"),
    [("rougeL", "bc"), ("repeated_3grams", "a"), ("density", ""), ("m:up", "bc"), ("m:down", "a")],
)
def test_the_best_depends_on_the_measure_and_equals_tie(measure, best):
    known = score_measures([measure], ["m:down"]) | Repetition.measures | Abstraction.measures
    results = {"a": {measure: Result.of_runs([10])}}
    for name, score, p in ("b", 20.001, 0.049), ("c", 20, 0.05):
        results[name] = {measure: Result.of_runs([score], Difference(Estimate(10, 9, 11), p, p))}
    cells = dict(score_table(results, known, {"b": "a", "c": "a"}).rows[1:])
    assert "".join(name for name, cell in cells.items() if cell.is_best) == best
    assert [cell.mark for cell in cells.values()] == ["", "*", ""]


@needs_pdflatex
@pytest.mark.parametrize("alone", [False, True])
def test_any_name_compiles(alone):
    names = [chr(code) for code in (*range(0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2030))]
    names += ["[a] *b", r"\input{x} ^^M", "γ ≥ ½", "模型 🙂", "e\u0301", "!` a--b"]
    rows = [["".join(names[i : i + 20]), Cell("-1.00", "0.50", "*")] for i in range(0, 500, 20)]
    narrow = [["a_b of 100%", "x-1 & y"], ["", rows[0][1]]]
    tables = Table(rows), Table(narrow, caption=" ".join(names[-6:]), signature="a|b_c")
    text = printed(render(tables, "latex", notes=names), alone)
    assert "x-1 & y" in text
    assert "−1.00" in text
    assert r"[a] *b \input{x}" in text
    assert "γ ≥ [U+00BD] [U+6A21 U+578B]" in text


def runs(rng, difficulty, seeds, spread):
    shifts = rng.normal(0, spread, seeds)
    return [Statistics(difficulty + shift + rng.normal(0, 3, difficulty.shape)) for shift in shifts]


def test_systems_that_differ_only_by_their_seeds_are_told_apart_one_time_in_twenty():
    rng, found = np.random.default_rng(0), []
    for seed in range(400):
        difficulty = rng.normal(40, 10, (100, 1))
        groups = {name: runs(rng, difficulty, seeds=3, spread=1.5) for name in "ab"}
        (_, low, high), *p_values = compare_statistics(groups, X, 199, seed)["b"]["x"].difference
        found.append([not low <= 0 <= high, *(p <= 0.05 for p in p_values)])
    # The standard error of each rate is 0.011.
    assert np.mean(found, axis=0) == pytest.approx([0.05] * 3, abs=0.03)


def test_equal_systems_on_eight_examples_are_told_apart_one_time_in_twenty():
    rng, found = np.random.default_rng(0), []
    for seed in range(600):
        groups = {name: [Statistics(rng.normal(40, 10, (8, 1)))] for name in "ab"}
        (_, low, high), *p_values = compare_statistics(groups, X, 199, seed)["b"]["x"].difference
        found.append([not low <= 0 <= high, *(p <= 0.05 for p in p_values)])
    assert np.mean(found, axis=0) == pytest.approx([0.05] * 3, abs=0.03)


def test_without_any_chance_of_the_examples_the_interval_is_students(systems):
    command = "compare", 4, "base=2", "ours=1,3,4", "--resamples=100000"
    found = as_json(*command)
    assert found == as_json(*command, "--resample-seeds")
    ours, error = found["systems"][1]["rouge1"], np.std([25, 75, 100], ddof=1) / math.sqrt(3)
    # The 97.5th percentile of t with two degrees of freedom, and that distribution's tails.
    assert np.ptp(ours["difference_interval"]) / 2 == pytest.approx(4.303 * error, rel=0.03)
    assert ours["interval"] == [0, 100]
    t = ours["difference"] / error
    assert ours["p_bootstrap"] == pytest.approx(1 - t / math.sqrt(2 + t * t), abs=0.01)
    assert found["systems"][0]["rouge1"]["interval"] == [50, 50]
    assert "resampled:examples+seeds" in found["signature"]
