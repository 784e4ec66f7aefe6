"""The functions give what the commands print, for files and for texts in memory."""

import json
import subprocess
import sys

import pytest
from scoring_helpers import as_json, cbsum, write

from fairseq_cbsum import CbsumError, analysis
from fairseq_cbsum.metrics import Seeds, Settings, compare, score

ARTICLES = ["owls hoot at night . bats fly .", "geese honk at noon . eels swim ."]
REFERENCES = ["bats fly . owls hoot .", "geese honk loudly ."]
OURS = ["owls hoot . bats fly . bats fly .", "eels honk ."]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, texts in {"a": ARTICLES, "r": REFERENCES, "h": OURS}.items():
        write(tmp_path / name, *texts)
    return tmp_path


def test_a_score_is_the_same_from_files_lists_and_dictionaries(here):
    expected = as_json("score", "h", "r", "--stemmer=none")
    by_id = {"y": OURS[1], "x": OURS[0]}, dict(zip("xy", REFERENCES, strict=True))
    for texts in ("h", here / "r"), (OURS, REFERENCES), (iter(OURS), "r"), by_id:
        assert score(*texts, Settings(stemmer="none")).to_dict() == expected
    assert f"{score('h', 'r').to_table()}\n" == cbsum("score", "h", "r").out


def test_scores_are_objects():
    found = score(["a b c d", "x y"], [("a b", "a b"), "x y"])
    assert found.scores["rouge1_p"] == (75, 50, 100)
    assert found.per_example["rouge1_p"].tolist() == [50, 100]
    assert "refs:1-2" in found.signature


def test_comparisons_and_analyses_are_those_of_the_commands():
    systems, words = {"old": "r", "new": Seeds("h", "a")}, ["old=r", "new=h,a"]
    assert compare(systems, "r").to_dict() == as_json("compare", "r", *words)
    repetition = analysis.analyze_repetition(systems)
    assert repetition.to_dict() == as_json("analyze", "repetition", *words)
    assert repetition.results["new"]["repeated_sentences"].runs == pytest.approx([100 / 6, 0])
    abstraction = analysis.analyze_abstraction(systems, ARTICLES)
    assert abstraction.to_dict() == as_json("analyze", "abstraction", *words, "--articles=a")


def test_a_report_and_a_study_from_lists(here):
    systems = {"old": REFERENCES, "new": OURS}
    report = analysis.make_report(systems, ARTICLES, REFERENCES, title="Owls")
    assert "<title>Owls</title>" in report.html
    assert report.scores.results["old"]["rougeL"].score.value == 100
    study = analysis.make_study(systems, ARTICLES, REFERENCES)
    study.save("page.html", "key.json")
    answers = json.loads((here / "key.json").read_text()) | {"format": "cbsum-human-eval-answers"}
    for_new = ["A" if pair.a == "new" else "B" for pair in study.key.pairs]
    write(here / "answers", answers | {"rater": "me", "answers": for_new})
    tally = analysis.tally_study("key.json", ["answers"])
    assert tally.overall.wins == (0, 2)
    assert tally.to_dict() == as_json("human-eval", "tally", "key.json", "answers")


def test_warnings_are_logged_also_after_a_command(caplog):
    cbsum("score", "h", "r")
    score(["", "a"], ["a", "a"])
    assert "<hypotheses>: 1 of 2 texts have no words" in caplog.text


def test_settings_from_flags():
    flags = ["--metrics", "meteor,ROUGE", "--max-words=5", "--reference-field", "gold"]
    expected = Settings(metrics=["rouge", "meteor"], max_words=5, reference_field="gold")
    assert Settings.from_flags(flags) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Settings.from_flags(["--colour"]), "unrecognized arguments: --colour"),
        (lambda: Settings(sentences="commas"), "sentences must be one of"),
        (lambda: Settings(stemmer="snowball"), "stemmer must be one of"),
        (lambda: Settings(resamples=0), "resamples must be from 100"),
        (lambda: score([1, 2], "r"), "<hypotheses>, item 0: .* must be text"),
        (lambda: score([], []), "is empty"),
        (lambda: score(OURS[:1], "r"), "has 1 summaries and r has 2"),
        (lambda: compare(["h", "r"], "r"), "expected the systems by name"),
        (lambda: analysis.make_report({"h": OURS}, ARTICLES), "gives the articles alone"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(CbsumError, match=message):
        call()


def test_importing_loads_nothing_heavy():
    program = "import sys, fairseq_cbsum.analysis, fairseq_cbsum.metrics; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not {b"torch", b"fairseq", b"fairseq_cbsum.cli"} & set(done.stdout.split())
