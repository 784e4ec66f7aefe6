import csv
import json
import os
import subprocess
import sys

import pytest
from scoring_helpers import as_json, cbsum, f1, refusal, write


@pytest.fixture
def pair(tmp_path):
    return write(tmp_path / "h", "a b c d", "x y"), write(tmp_path / "r", "a b", "x y")


def test_json_is_on_the_0_to_100_scale(pair):
    scores = as_json("score", *pair)
    assert scores["rouge1"] == {"p": 75, "r": 100, "f": pytest.approx(83.3335)}
    assert scores["intervals"]["rouge1"]["p"] == [50, 100]
    assert scores["pairs"] == 2


def test_the_table_has_intervals_and_the_signature(pair):
    outcome = cbsum("score", *pair)
    assert outcome.out.splitlines()[1].startswith("ROUGE-1  83.33 (66.67, 100.00)  75.00 (50.00, ")
    assert f"signature: {as_json('score', *pair)['signature']}\n" in outcome.out
    assert outcome.err == ""


@pytest.mark.parametrize(
    "shape",
    [
        lambda one, two: f"{one} . {two} .",
        lambda one, two: f"<t> {one} </t> <t> {two} </t>",
        lambda one, two: f"<s> {one} . </s> <s> {two}",
        lambda one, two: f"{one.upper()}x. {two.upper()}x.".replace("x", "22"),
        lambda one, two: {"summary": f"{one} . {two} ."},
        lambda one, two: {"summary": f"{one}\n{two}"},
        lambda one, two: {"summary": [one, two]},
    ],
)
def test_rouge_l_ignores_the_order_of_sentences(tmp_path, shape):
    summary = write(tmp_path / "h", shape("d e f", "a b c"))
    reference = write(tmp_path / "r", shape("a b c", "d e f"))
    assert as_json("score", summary, reference, "--reference-lists=sentences")["rougeL"]["f"] == 100


def test_sentences_can_be_left_unsplit(tmp_path):
    files = write(tmp_path / "h", "d e f . a b c ."), write(tmp_path / "r", "a b c . d e f .")
    assert as_json("score", *files, "--sentences=lines")["rougeL"]["f"] == 50


def test_empty_summaries_score_zero_and_are_counted(tmp_path):
    summaries = write(tmp_path / "h", "", "a b", ". , !", "<t> . </t>", "")
    files = summaries, write(tmp_path / "r", *["a b"] * 5)
    scores = as_json("score", *files)
    assert (f1(scores), scores["pairs"], scores["empty"]) == ([20, 20, 20], 5, 4)
    assert "4 of 5 texts have no words" in cbsum("score", *files).err


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ([], "stem:porter+wordnet|"),
        ([], "sentences:stops/stops|"),
        (["--stemmer=none"], "stem:none|"),
        (["--sentences=prose"], "sentences:prose/prose|"),
        (["--preset=files2rouge"], "stem:porter|"),
        (["--preset=files2rouge"], "sentences:files2rouge/files2rouge|"),
        (["--max-bytes=75"], "limit:75b|"),
        (["--seed=7"], "seed:7|"),
    ],
)
def test_a_score_carries_its_settings(pair, flags, part):
    assert part in as_json("score", *pair, *flags)["signature"]


@pytest.mark.parametrize("flag", ["--max-words=2", "--max-bytes=3"])
def test_length_limits(pair, flag):
    assert f1(as_json("score", *pair, flag)) == [100, 100, 100]


def test_scoring_needs_no_perl_java_torch_or_fairseq(pair):
    program = """
import sys
from fairseq_cbsum.__main__ import main
h, r = sys.argv[1:]
for command in (["score", h, r], ["compare", r, h, r], ["baseline", "lead", h]):
    assert main(command) == 0
assert not {"torch", "fairseq"} & set(sys.modules)
"""
    command = [sys.executable, "-c", program, *pair]
    done = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "83.33" in done.stdout


def test_standard_input(pair):
    command = [sys.executable, "-m", "fairseq_cbsum", "score", "-", pair[1], "--json"]
    done = subprocess.run(command, input=pair[0].read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout) == as_json("score", *pair)


@pytest.mark.parametrize(("name", "delimiter"), [("each.tsv", "\t"), ("each.csv", ",")])
def test_ids_stay_text_in_a_spreadsheet(tmp_path, name, delimiter):
    ids = ["=1+1", 'a,"b"\tc\nd', "@x"]
    file = write(tmp_path / "h.jsonl", *({"id": one, "summary": "a"} for one in ids))
    as_json("score", file, file, "--per-example", tmp_path / name)
    with open(tmp_path / name, newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter=delimiter))
    assert [row["id"] for row in rows] == ["'=1+1", 'a,"b"\\tc\\nd', "'@x"]
    assert rows[0]["rouge1_f"] == "100.000"


def test_per_example_json_lines(pair, tmp_path):
    as_json("score", *pair, "--per-example", tmp_path / "each.jsonl")
    rows = map(json.loads, (tmp_path / "each.jsonl").read_text().splitlines())
    assert [(row["id"], row["rouge1_p"]) for row in rows] == [("1", 50), ("2", 100)]


def test_nothing_is_overwritten_or_half_written(pair, tmp_path):
    assert "also an input" in refusal("score", *pair, "--per-example", pair[0])
    assert "no folder" in refusal("score", *pair, "--per-example", tmp_path / "no/each")
    refusal("score", pair[0], tmp_path / "missing", "--per-example", tmp_path / "each")
    assert sorted(os.listdir(tmp_path)) == ["h", "r"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metrics=bleu", "'bleu' is not one of rouge"),
        ("--resamples=2000000", "from 100 to 1,000,000"),
        ("--max-words=0", "at least 1"),
        ("--seed=-1", "at least 0"),
        ("--preset=files2rouge --unicode", "files2rouge does not have"),
        ("--metrics=meteor --max-words=5", "has no rouge"),
        ("--engine=perl --unicode", "no Unicode mode"),
        ("--engine=files2rouge --per-example=each", "only averages"),
    ],
)
def test_bad_flags_are_refused(pair, flags, message):
    assert message in refusal("score", *pair, *flags.split())
