"""The options of files2rouge, against the Perl script on the files that the tool would write."""

import random

import numpy as np
import pytest
from scoring_helpers import as_json, cbsum, f1, needs_perl, refusal, write

from fairseq_cbsum.metrics import Rouge, Settings, score
from fairseq_cbsum.metrics.programs import prepare_script, read_averages, run_program, run_script

WORDS = ["the", "cat", "cats", "went", "going", ".", "...", "EOS", "EOSIN", "</s>", "<unk>"]


def text(rng, sizes=(0, 4, 15, 15, 30)):
    return " ".join(rng.choices(WORDS, [9, 9, 5, 3, 3, 2, 1, 2, 1, 1, 1], k=rng.choice(sizes)))


def as_the_tool(folder, summaries, references, eos, options):
    """Each pair without a blank goes into two files of pyrouge's HTML, named by its line."""
    command = prepare_script(Rouge(stemmer="porter"), [], [], 1000, folder)[:2]
    pairs = {n: pair for n, pair in enumerate(zip(summaries, references, strict=True)) if all(pair)}
    tasks = []
    for task, line in enumerate(sorted(pairs, key="s.{}.txt".format), 1):
        for side, whole in zip("sm", pairs[line], strict=True):
            sentences = enumerate(f" {eos}\n".join(whole.split(f" {eos}")).split("\n"), 1)
            html = (f'<a name="{n}">[{n}]</a> <a href="#{n}" id={n}>{x}</a>' for n, x in sentences)
            write(folder / f"{side}{line}", *html)
        tasks.append(
            f'<EVAL ID="{task}"><MODEL-ROOT>.</MODEL-ROOT><PEER-ROOT>.</PEER-ROOT>'
            f'<INPUT-FORMAT TYPE="SEE"></INPUT-FORMAT><PEERS><P ID="1">s{line}</P></PEERS>'
            f'<MODELS><M ID="A">m{line}</M></MODELS></EVAL>'
        )
    write(folder / "tasks.xml", '<ROUGE-EVAL version="1.55">', *tasks, "</ROUGE-EVAL>")
    command += f"-e . -c 95 -r 1000 -a {options} tasks.xml".split()
    return run_program(command, folder, advice="")


@needs_perl
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"max_ngram": 4}, "-n 4 -m"),
        ({"eos": "EOS", "max_ngram": 1, "stemmer": "none"}, "-n 1"),
        ({"eos": "</s>", "max_words": 9}, "-n 2 -m -l 9"),
        ({"max_bytes": 40}, "-n 2 -m -b 40"),
    ],
    ids=str,
)
def test_the_preset_gives_the_tools_averages(tmp_path, settings, options):
    rng = random.Random(1)
    summaries, references = ([text(rng) for _ in range(40)] for _ in "sr")
    report = as_the_tool(tmp_path, summaries, references, settings.get("eos", "."), options)
    ignore = {"ignore_empty_reference": True, "ignore_empty_summary": True}
    found = score(summaries, references, Settings(preset="files2rouge", **ignore, **settings))
    assert 15 < len(found.ids) < 35
    expected = read_averages(report, "", settings.get("max_ngram", 2))
    np.testing.assert_allclose(list(found.scores.values()), expected, atol=0.0011)


@needs_perl
@pytest.mark.parametrize("mode", ["average", "best"])
def test_longer_ngrams_are_the_scripts_with_several_references(mode):
    rng, rouge = random.Random(2), Rouge(multi_reference=mode)
    summaries = [text(rng, (0, 3, 60)).replace(".", "\n") for _ in range(60)]
    references = [[text(rng, (2, 60)) for _ in range(rng.randint(1, 3))] for _ in summaries]
    expected = run_script(rouge, summaries, references, 10, max_ngram=5)[1][:, :15]
    pairs = zip(summaries, references, strict=True)
    found = [[rouge.score_ngrams(*pair, n) for n in range(1, 6)] for pair in pairs]
    assert np.count_nonzero(expected[:, -1]) > 3
    np.testing.assert_array_equal(100 * np.reshape(found, (-1, 15)), expected)


def test_longer_ngrams_reach_every_output(tmp_path):
    files = write(tmp_path / "h", "a b c d"), write(tmp_path / "r", "a b c x")
    assert as_json("score", *files, "--max-ngram=4")["rouge3"] == {"p": 50, "r": 50, "f": 50}
    rows = [line.split()[:2] for line in cbsum("score", *files, "--max-ngram=3").out.splitlines()]
    assert rows[3:5] == [["ROUGE-3", "50.00"], ["ROUGE-L", "75.00"]]
    (system,) = as_json("compare", *files, "--max-ngram=1")["systems"]
    assert list(system)[2:] == ["rouge1", "rougeL"]


def test_without_the_preset_the_token_ends_a_sentence_and_is_no_word(tmp_path):
    files = write(tmp_path / "h", "c d END a b ENDS"), write(tmp_path / "r", "a b END c d e END")
    assert f1(as_json("score", *files, "--eos=END")) == [80, 50, 80]
    assert "no summary or reference has this" in cbsum("score", *files, "--eos=end").err


def test_blank_texts_are_left_out_for_all_systems_alike(tmp_path):
    references = write(tmp_path / "r", "a", "", "c", "d")
    first, second = write(tmp_path / "1", "a", "b", " ", "d"), write(tmp_path / "2", *"abcx")
    found = as_json("score", first, references, "--ignore-empty-reference")
    assert (found["pairs"], found["empty"], found["rouge1"]["f"]) == (3, 1, 66.6667)
    assert "ignore-empty:reference|" in found["signature"]
    found = as_json("compare", references, first, second, "--ignore-empty-summary")
    assert [x["rouge1"]["score"] for x in found["systems"]] == [66.6667, 33.3333]
    settings = Settings(ignore_empty_reference=True, ignore_empty_summary=True)
    assert score(first, references, settings).ids == ["1", "4"]
    files = write(tmp_path / "3", "", "b", "", ""), references
    assert "no example is left" in refusal(
        "score", *files, "--ignore-empty-summary", "--ignore-empty-reference"
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--eos", "a b"], "one token without spaces"),
        (["--eos=.", "--sentences=lines"], "not both"),
        (["--max-ngram=10"], "from 1 to 9"),
        (["--max-ngram=3", "--metrics=meteor"], "--metrics has no rouge"),
        (["--engine=files2rouge", "--max-words=9"], "use --preset"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, words):
    assert words in refusal("score", "h", "r", *flags)
