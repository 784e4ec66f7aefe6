"""Sizes that could exhaust the machine, and the safety of a user's files and terminal."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring_helpers import as_json, cbsum, f1, refusal, write

from fairseq_cbsum.analysis import page
from fairseq_cbsum.io import summaries
from fairseq_cbsum.metrics import Rouge, analyses, overlap

PAGES = ["report h --articles a --references r", "human-eval make h r --articles a --references r"]
COMMANDS = [
    *("score h r", "compare r h", "analyze repetition h", "analyze abstraction h --articles a"),
    *(f"{command} --output page.html" for command in PAGES),
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ahr":
        write(tmp_path / name, "owls hoot .", "bats fly .", "eels swim .")
    return tmp_path


@pytest.mark.parametrize("sentence", ["a . ", "a b<q>"])
def test_the_longest_summary_may_be_all_sentences(here, sentence):
    file = write(here / "h", sentence * (summaries.MAX_SUMMARY_CHARACTERS // len(sentence)))
    assert f1(as_json("score", file, file)) == [100, 100, 100]


def test_a_batch_may_end_among_one_summarys_references(monkeypatch):
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abc\n", k=9)) for _ in range(12)]
    monkeypatch.setattr(overlap, "_BATCH_SIZE", 150)
    monkeypatch.setattr(overlap, "_LARGEST_PAIR", 70)
    references = [texts[2:7], texts[7:]]
    assert Rouge().score_many(texts[:2], references) == [*map(Rouge().score, texts, references)]


@pytest.mark.parametrize(
    ("limit", "value", "command", "message"),
    [
        ((summaries, "MAX_EXAMPLES"), 2, "score h r", "h, line 3: 3 examples in one file are"),
        ((summaries, "MAX_FILE_CHARACTERS"), 25, "score h r", "over the limit of 25"),
        ((summaries, "MAX_EXAMPLES"), 2, "score out r", "out, line 3: 3 examples in one"),
        ((summaries, "MAX_FILE_CHARACTERS"), 1, "score out r", "out, line 2: 2 characters in one"),
        ((analyses, "MAX_FRAGMENT_COMPARISONS"), 2, COMMANDS[3], "h: example 1: the article and"),
        ((page, "MAX_PAGE_CHARACTERS"), 50, COMMANDS[4], "lower --examples"),
    ],
)
def test_a_limit_is_named(here, monkeypatch, limit, value, command, message):
    write(here / "out", *(f"H-{n}\t-1\ta" for n in range(3)))
    monkeypatch.setattr(*limit, value)
    assert message in refusal(*command.split())


@pytest.mark.parametrize(
    ("line", "command", "message"),
    [
        ({"references": ["a"] * 1001}, "score one big", "1,001 references are over the limit"),
        ("a " * 4001, "score big one --engine=perl", "4,001 words in a text are over"),
        ("a " * 4001, "score one big --engine=files2rouge", "4,001 words in a text are over"),
        ("a " * 500, "score big big --metrics=meteor", "250,000 pairs of equal words"),
        ("a", f"compare big {'big ' * 17} --resamples=1000000", "lower --resamples"),
    ],
    ids=range(5),
)
def test_what_is_too_large_is_refused(here, line, command, message):
    write(here / "one", "a")
    write(here / "big", line)
    assert message in refusal(*command.split())


def test_squads_limits(here):
    paragraph = {"context": "a b", "qas": [{"answers": [{"text": "a", "answer_start": 0}]}] * 1001}
    write(here / "squad", json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    command = "analyze", "saliency", "h", "--references=r", "--squad=squad"
    assert "1,001 answers are over the limit of 1,000" in refusal(*command)


@given(*[st.lists(st.sampled_from("abc"), max_size=14)] * 2)
def test_fragments_are_those_of_newsrooms_plain_scan(article, summary):
    expected, i = [], 0
    while i < len(summary):
        longest = j = 0
        while j < len(article):
            length = 0
            while summary[i + length : i + length + 1] == (
                article[j + length : j + length + 1] or 0
            ):
                length += 1
            longest, j = max(longest, length), j + max(length, 1)
        expected += [longest] * bool(longest)
        i += max(longest, 1)
    assert analyses.fragment_lengths(article, summary) == expected


@pytest.mark.parametrize("command", ["score h r --per-example", *(f"{x} --output" for x in PAGES)])
def test_no_input_is_written_over(here, command):
    for n in range(3):
        write(here / f"folder/{n}.txt", "a")
    (here / "link").hardlink_to(here / "r")
    assert "also an input" in refusal(*command.split(), "link")
    assert "also an input" in refusal(*command.replace(" h ", " folder ").split(), "folder/1.txt")
    assert (here / "folder/1.txt").read_text() == "a\n"


def test_a_report_spares_models_and_logs_but_may_lie_beside_them(here):
    write(here / "run/vocabulary.txt", "a")
    write(
        here / "run/train.log",
        'train_inner | {"epoch": 1, "update": 1, "loss": "2", "num_updates": "1"}',
    )
    command = PAGES[0].split()
    assert "a part of run" in refusal(*command, "--model=run", "--output=run/vocabulary.txt")
    assert "also an input" in refusal(*command, "--log=run", "--output=run/train.log")
    for _ in range(2):
        assert cbsum(*command, "--log=run", "--output=run/report.html").status == 0


def test_standard_input_is_read_once():
    assert "only once" in refusal("score", "-", "-")


@pytest.mark.parametrize("command", COMMANDS)
def test_control_characters_never_reach_the_terminal(here, command):
    name = "\x1b[2J\x07\x9b"
    write(here / name, *({"id": f"{name}{n}", name: name * n} for n in range(3)))
    words = [{"h": name, "page.html": f"{name}.html"}.get(x, x) for x in command.split()]
    for flags, status in ([], 1), (["--hypothesis-field", name], 0):
        outcome = cbsum(*words, *flags)
        assert outcome.status == status
        assert r"\x1b[2J" in outcome.err
        pages = "".join(file.read_text() for file in here.glob("*.html"))
        assert not set("\x1b\x07\x9b") & set(outcome.out + outcome.err + pages)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_encoding_and_the_delimiter_can_be_given(here, command):
    rows = [
        "id:summary",
        *(f"{n}:{word} nad rzeką" for n, word in enumerate(["młyn", "łoś", "żuk"])),
    ]
    (here / "h.csv").write_bytes("\n".join(rows).encode("cp1250"))
    words = [*command.replace(" h", " h.csv").split(), "--delimiter=:"]
    assert "--encoding" in cbsum(*words).err
    (here / "page.key.json").unlink(missing_ok=True)
    outcome = cbsum(*words, "--encoding=cp1250")
    assert outcome.status == 0
    assert "--encoding" not in outcome.err
    assert all("młyn nad rzeką" in file.read_text() for file in here.glob("*.html"))
    assert "no text encoding 'hex'" in refusal(*words, "--encoding=hex")
    assert "one character or tab" in refusal(*words, "--delimiter=::")
