import json
import re
from importlib.machinery import ModuleSpec

import pytest
from scoring_helpers import as_json, needs_meteor, refusal, write

from fairseq_cbsum.metrics import programs, tokens

SUMMARIES = ["the cats sat on a rug", "dogs ran quickly", "", "all of it matches .", "Café ||| bar"]
FIRST = ["the cat sits on the carpet", "nothing", "a b", "all of it matches .", "café ||| pub"]
SECOND = ["a rug", "the dog runs fast", "c", "none of it", "x"]


def original(folder, summaries, references, *flags):
    """The score of each summary, then of all, as the Java program computes them."""
    jar = tokens.package_file("pycocoevalcap", "meteor/meteor-1.5.jar")
    files = [str(write(folder / "java.h", *summaries)), str(write(folder / "java.r", *references))]
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar), *files, "-norm", *flags]
    report = programs.run_program(command, folder, advice="")
    return [100 * float(number) for number in re.findall(r"score:\s+(\S+)", report)]


@needs_meteor
@pytest.mark.parametrize(
    ("metric", "flags"), [("meteor", []), ("meteor-exact", ["-m", "exact", "-w", "1.0"])]
)
def test_scores_are_the_java_programs(tmp_path, metric, flags):
    groups = list(zip(FIRST, SECOND, strict=True))
    flat = [text for group in groups for text in group]
    *each, total = original(tmp_path, SUMMARIES, flat, "-r", "2", *flags)
    references = write(tmp_path / "r", *({"references": group} for group in groups))
    arguments = [write(tmp_path / "h", *SUMMARIES), references, f"--metrics=rouge,{metric}"]
    scores = as_json("score", *arguments, "--per-example", tmp_path / "each.jsonl")
    name = metric.replace("-", "_")
    rows = map(json.loads, (tmp_path / "each.jsonl").read_text().splitlines())
    assert [row[name] for row in rows] == pytest.approx(each, abs=1e-3)
    assert scores[name] == pytest.approx(total, abs=1e-4)
    assert scores["intervals"][name][0] < total < scores["intervals"][name][1]
    assert f"{metric}:1.5" in scores["signature"]


@needs_meteor
def test_separators_and_line_ends_stay_text(tmp_path):
    texts = ["a ||| b ||| c", "SCORE ||| d\ne\rf\u2028g\x85h", "EVAL"]
    same = write(tmp_path / "same", *({"summary": text} for text in texts))
    fewer = write(tmp_path / "fewer", *({"summary": text.replace("|||", "")} for text in texts))
    found = as_json("compare", same, same, fewer, "--metrics=meteor-exact")["systems"]
    assert found[0]["meteor_exact"]["score"] == 100
    assert found[1]["meteor_exact"]["difference"] < 0


@needs_meteor
def test_unknown_words_never_match(tmp_path):
    output = write(tmp_path / "gen.out", "T-0\t<<unk>> <unk>", "H-0\t-1\t<unk> <unk>")
    assert as_json("score", output, output, "--metrics=meteor-exact")["meteor_exact"] == 0


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    file = write(tmp_path / "h", "a")
    package = ModuleSpec("pycocoevalcap", None)
    package.submodule_search_locations = [str(tmp_path)]
    monkeypatch.setattr(tokens, "find_spec", lambda name: package)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "pip install pycocoevalcap" in refusal("score", file, file, "--metrics=meteor")
    write(tmp_path / "meteor/meteor-1.5.jar")
    assert "java is not on the PATH" in refusal("score", file, file, "--metrics=meteor")
