"""The built-in ROUGE against the Perl script, and against its recorded results."""

import json
import lzma
import os
import random
import sys
from dataclasses import replace

import numpy as np
import pytest
from scoring_helpers import as_json, f1, needs_perl, refusal, write

from fairseq_cbsum.metrics.corpus import files2rouge_sentences
from fairseq_cbsum.metrics.programs import files2rouge_averages, run_program, run_script
from fairseq_cbsum.metrics.rouge import Rouge
from fairseq_cbsum.metrics.tokens import package_file, porter, wordnet_exceptions

VISIBLE = """the The a of cat cats go went better best good running ran accidental accidents agreed
1990s 3.5 1,000 $ $5 well-known x-ray - -- . , ! it's U.S. café naïve İ \u212a Привет 中文 🙂
<unk> <b> & _ under_score ||| yyyy sayings"""
SPACES = ["\n"] * 4 + ["\n\n", "\t", "\r", "\f", "\x1c", "\x85", "\u00a0", "\u2028", ""]
WORDS = VISIBLE.split() + SPACES
SCRIPT = Rouge(stemmer="wordnet", unicode=False)


def random_text(rng):
    return " ".join(
        rng.choices(rng.sample(WORDS, rng.choice([6, 30])), k=rng.choice([0, 3, 25, 80]))
    )


@pytest.fixture(scope="module")
def news(shared, tmp_path_factory):
    """The test set's references without the articles, which are slow to unpack."""
    with lzma.open(shared / "data/cnndm/test.jsonl.xz") as stream:
        records = [{"id": one["id"], "summary": one["summary"]} for one in map(json.loads, stream)]
    return write(tmp_path_factory.mktemp("news") / "references.jsonl", *records)


def assert_equal_to_golden(per_example, golden):
    expected = [line.split("\t") for line in golden.read_text().splitlines()]
    found = [line.split("\t") for line in per_example.read_text().splitlines()][: len(expected)]
    rescaled = [[name, *(f"{float(x) / 100:.5f}" for x in row)] for name, *row in found[1:]]
    assert [found[0], *rescaled] == expected


@needs_perl
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"multi_reference": "best"},
        {"stemmer": "porter"},
        {"stemmer": "none"},
        {"max_words": 4},
        {"max_words": 12, "multi_reference": "best"},
        {"max_bytes": 9, "multi_reference": "best"},
        {"max_bytes": 75},
    ],
    ids=str,
)
def test_random_texts_score_as_in_the_script(settings):
    rng, rouge = random.Random(str(settings)), replace(SCRIPT, **settings)
    summaries = [random_text(rng) for _ in range(200)]
    references = [[random_text(rng) for _ in range(rng.randint(1, 3))] for _ in summaries]
    _, expected = run_script(rouge, summaries, references, resamples=10)
    assert np.count_nonzero(expected[:, -1]) > 5
    for scores in (
        list(map(rouge.score, summaries, references)),
        rouge.score_many(summaries, references),
    ):
        np.testing.assert_array_equal(100 * np.reshape(scores, (-1, 9)), expected)


@needs_perl
def test_stems_are_the_scripts(tmp_path):
    rng = random.Random(1)
    endings = "y y e s ed eed ing ies sses ll al ational tion sion ement ment ent bli logi ful ness"
    pieces = [*"abelostwxz7", *endings.split(), "iz", "at", "ic", "ous", "iti", "ive", "er", "li"]
    made_up = ["".join(rng.choices(pieces, k=rng.randint(2, 6))) for _ in range(20_000)]
    forms = [word for word in [*made_up, *wordnet_exceptions()] if len(word) > 3 and word.isalnum()]
    script = package_file("rouge_metric", "RELEASE-1.5.5/ROUGE-1.5.5.pl").read_text("latin-1")
    driver = 'initialise(); while (<>) { chomp; print stem($_), "\\n" }\n'
    write(tmp_path / "stem.pl", driver + script[script.index("\nsub stem") :])
    write(tmp_path / "forms", *forms)
    expected = run_program(["perl", "stem.pl", "forms"], tmp_path, advice="").split()
    assert list(map(porter, forms)) == expected


def test_the_exception_lists_are_whole():
    assert len(wordnet_exceptions()) == 5930


def test_published_scores_with_coverage(shared, news, tmp_path):
    system = shared / "data/cnndm/outputs/see-pointer-gen-cov.jsonl.xz"
    scores = as_json("score", system, news, "--per-example", tmp_path / "each.tsv")
    assert f1(scores) == pytest.approx([39.53, 17.28, 36.38], abs=0.02)
    assert_equal_to_golden(tmp_path / "each.tsv", shared / "golden/rouge-see-pointer-gen-cov.tsv")


def test_published_scores_without_coverage(shared, news):
    scores = as_json("score", shared / "data/cnndm/outputs/see-pointer-gen.jsonl.xz", news)
    assert f1(scores) == pytest.approx([36.44, 15.66, 33.42], abs=0.02)


@pytest.mark.parametrize("mode", ["average", "best"])
def test_several_references(shared, tmp_path, mode):
    papers, lead, each = shared / "data/scitldr/test.jsonl.xz", tmp_path / "lead", tmp_path / "each"
    with lzma.open(papers) as stream:
        records = list(map(json.loads, stream))
    write(lead, *({"id": one["paper_id"], "summary": one["source"][0]} for one in records))
    # The script was given these texts as they are, though 44 of them hold several sentences.
    flags = "--sentences=lines", "--multi-reference", mode, "--per-example", each
    as_json("score", lead, papers, *flags)
    assert_equal_to_golden(each, shared / f"golden/rouge-scitldr-first-sentence-{mode}.tsv")


def test_the_preset_gives_files2rouges_digits(shared, news):
    system = shared / "data/cnndm/outputs/see-pointer-gen-cov.jsonl.xz"
    assert f1(as_json("score", system, news, "--preset=files2rouge")) == [39.237, 17.223, 36.153]


def test_the_presets_sentences():
    text = "a b . c ... d. e < f . g\nh ."
    assert files2rouge_sentences(text).split("\n") == [
        "a b .",
        " c .",
        ".. d. e ",
        " g h .",
        "",
    ]


@needs_perl
def test_the_presets_averages_are_the_scripts_resampled_ones():
    rng = random.Random(2)
    pairs = [(random_text(rng), [random_text(rng)]) for _ in range(23)]
    by_name = [pairs[line] for line in sorted(range(23), key=lambda line: f"s.{line}.txt")]
    printed, _ = run_script(SCRIPT, *zip(*by_name, strict=True), resamples=1000)
    scores = 100 * np.reshape([SCRIPT.score(*pair) for pair in pairs], (-1, 9))
    np.testing.assert_allclose(files2rouge_averages(scores, range(23)), printed, atol=0.0011)
    assert np.abs(scores.mean(axis=0) - np.array(printed)[:, 0]).max() > 0.01


@needs_perl
def test_the_perl_engine_agrees_on_fairseqs_output(tmp_path):
    lines = ["T-0\tx <<unk>> went . y z .", "H-0\t-1\ty z . x <unk> go ."]
    output = write(tmp_path / "gen.out", *lines)
    scores = as_json("score", output, output, "--engine=perl")
    assert f1(scores) == f1(as_json("score", output, output)) == [80, 25, 80]
    assert "engine:perl" in scores["signature"]


def fake_files2rouge(folder, monkeypatch, body):
    write(folder / "bin/files2rouge", f"#!{sys.executable}", "import sys", body).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def test_the_files2rouge_engine_passes_references_first(tmp_path, monkeypatch):
    body = """
assert [open(name).read() for name in sys.argv[1:]] == ["r . s\\nt\\n", "h\\n.\\n"]
for tens, measure in enumerate("12L", 1):
    for units, part in enumerate("RPF", 1):
        print(f"1 ROUGE-{measure} Average_{part}: 0.{tens}{units} (95%-conf.int. 0.05 - 0.5)")
"""
    fake_files2rouge(tmp_path, monkeypatch, body)
    references = write(tmp_path / "r.jsonl", {"summary": "r .\ns"}, {"summary": "t"})
    scores = as_json("score", write(tmp_path / "h", "h", ""), references, "--engine=files2rouge")
    assert scores["rouge2"] == {"p": 22, "r": 21, "f": 23}
    assert scores["intervals"]["rougeL"]["f"] == [5, 50]


def test_the_files2rouge_engine_gets_the_tools_own_flags(tmp_path, monkeypatch):
    fake_files2rouge(
        tmp_path, monkeypatch, "sys.exit(repr([open(sys.argv[2]).read(), *sys.argv[3:]]))"
    )
    files = write(tmp_path / "h", "a", "", "c"), write(tmp_path / "r", *"abc")
    flags = "--engine=files2rouge --eos=X --max-ngram=3 --stemmer=none --ignore-empty-summary"
    passed = ["a\n\nc\n", "--eos=X", "--rouge_n=3", "--no_stemming", "--ignore_empty_reference"]
    assert repr(passed) in refusal("score", *files, *flags.split())


@pytest.mark.parametrize(
    ("body", "message"),
    [("sys.exit('no settings')", "no settings"), ("print(7)", "no ROUGE report")],
)
def test_a_broken_tool_is_reported(tmp_path, monkeypatch, body, message):
    fake_files2rouge(tmp_path, monkeypatch, body)
    file = write(tmp_path / "h", "a")
    assert message in refusal("score", file, file, "--engine=files2rouge")


@pytest.mark.parametrize(
    ("engine", "advice"), [("perl", "libxml-parser-perl"), ("files2rouge", "setup_rouge.py")]
)
def test_a_missing_engine_says_how_to_install_it(tmp_path, monkeypatch, engine, advice):
    monkeypatch.setenv("PATH", str(tmp_path))
    file = write(tmp_path / "h", "a")
    message = refusal("score", file, file, "--engine", engine)
    assert f"{engine} is not on the PATH" in message
    assert advice in message
