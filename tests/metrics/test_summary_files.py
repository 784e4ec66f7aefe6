"""Every format gives the same scores, and files that do not belong together are refused."""

import gzip
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring_helpers import as_json, f1, refusal, write

from fairseq_cbsum.io.files import Line
from fairseq_cbsum.io.summaries import parse_generate_output
from fairseq_cbsum.text.sentences import find_sentences

SUMMARIES = [f"w{n} rose . the café {n} shut ." for n in range(11)]
REFERENCES = [f"the café {n} opened {'late ' * n}. w{n} rose ." for n in range(11)]
LOG = "2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s) from model.pt"


def generate_lines(ids=(3, 10, 0, 1, 2, 9, 8, 4, 5, 6, 7)):
    yield LOG
    for n in ids:
        yield from (f"S-{n}\tarticle", f"T-{n}\t{REFERENCES[n]}")
        for text in (SUMMARIES[n], "second best"):
            yield from (f"H-{n}\t-0.5\tsub@@ words", f"D-{n}\t-0.5\t{text}", f"P-{n}\t-0.1 -0.2")
    yield "Generate test with beam=4: BLEU4 = 1.00"


def records(texts, field="summary", step=1):
    return [{"id": f"{5 * n:06}", field: text} for n, text in enumerate(texts)][::step]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "h", *SUMMARIES)
    write(tmp_path / "r", *REFERENCES)
    return tmp_path


def assert_same_scores(*arguments):
    expected = f1(as_json("score", "h", "r"))
    assert 0 < expected[1] < expected[0] < 100
    assert f1(as_json("score", *arguments)) == expected


def test_records_are_matched_by_id(here):
    summaries = write(here / "h.jsonl", *records(SUMMARIES, "prediction", step=-1))
    assert_same_scores(summaries, write(here / "r.jsonl", *records(REFERENCES, "Highlights")))


def test_one_file_can_hold_both_sides(here):
    rows = [{"ours": h, "gold": r} for h, r in zip(SUMMARIES, REFERENCES, strict=True)]
    both = write(here / "both", *rows)
    assert_same_scores(both, both, "--hypothesis-field=ours", "--reference-field=gold")
    assert '(its fields: "ours", "gold"); --hypothesis-field' in refusal("score", both, both)


def test_fairseqs_output_as_it_is(here):
    output = write(here / "gen.out", *generate_lines())
    assert_same_scores(output, output)
    assert_same_scores(output, "r")
    assert_same_scores(output, write(here / "r.jsonl", *records(REFERENCES)))


@given(st.permutations(range(11)))
def test_the_order_of_fairseqs_lines_does_not_matter(ids):
    lines = [Line(*numbered) for numbered in enumerate(generate_lines(ids), start=1)]
    found = parse_generate_output("gen.out", lines, targets=False)
    assert [line.text for line in found.values()] == SUMMARIES


def test_unknown_words_never_match_in_fairseqs_output(here):
    output = write(here / "gen.out", "T-0\ta <<unk>>", "H-0\t-1\ta <unk>")
    text = write(here / "text", "a <unk>")
    for arguments in (output, output), (output, text), (output, output, "--preset=files2rouge"):
        assert f1(as_json("score", *arguments)) == [50, 0, 50]
    assert f1(as_json("score", text, text)) == [50, 0, 50]


@pytest.mark.parametrize(
    ("summary_name", "reference_name"),
    [
        ("{:06}_decoded.txt", "{:06}_reference.txt"),
        ("s.{}.txt", "m.A.{}.txt"),
        ("{}.dec", "{}.ref"),
        ("model2.{}", "gold.{}"),
    ],
)
def test_pyrouge_folders(here, summary_name, reference_name):
    for n, (summary, reference) in enumerate(zip(SUMMARIES, REFERENCES, strict=True)):
        write(here / "decoded" / summary_name.format(n), *summary.split(" . "))
        write(here / "gold" / reference_name.format(n), *reference.split(" . "))
    (here / "gold/.DS_Store").write_bytes(b"\0\0\0\1")
    assert_same_scores("decoded", "gold")
    assert_same_scores("decoded", "r")
    assert_same_scores(shutil.make_archive("packed", "gztar", base_dir="decoded"), "gold")
    (here / "decoded").rename(here / "gold/decoded")
    assert "several folders" in refusal("score", "h", "gold")


def test_a_folder_with_several_references_in_html(here):
    for name in ("ab1", "cd1"):
        write(here / f"ours/{name}.txt", "a b")
        write(here / f"gold/{name}.A.txt", "a b")
        sentence = '<a name="1">[1]</a> <a href="#1" id=1>a c</a>'
        write(here / f"gold/{name}.B.html", "<html>", sentence, "</html>")
    assert as_json("score", "ours", "gold")["rouge1"]["f"] == 75
    assert as_json("score", "ours", "gold", "--multi-reference=best")["rouge1"]["f"] == 100
    assert "ab1.A.txt and ab1.B.html share the id" in refusal("score", "gold", "gold")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.rstrip().encode(),
        lambda text: f"{text}\n \n".encode(),
        lambda text: text.replace("\n", " \t\n").encode(),
        lambda text: text.replace(" rose", "\u2028rose").encode(),
    ],
)
def test_files_as_people_save_them(here, save):
    (here / "saved").write_bytes(save((here / "h").read_text(encoding="utf-8")))
    assert_same_scores("saved", "r")


def test_a_list_is_never_guessed_at(here):
    summary = write(here / "one", "a b")
    listed = write(here / "listed", {"summary": ["a b", "c d"]})
    assert "listed, line 1" in refusal("score", summary, listed)
    assert as_json("score", summary, listed, "--reference-lists=sentences")["rouge1"]["p"] == 100
    assert as_json("score", summary, listed, "--reference-lists=references")["rouge1"]["p"] == 50
    for record in {"references": ["a b", "c d"]}, {"summary": [["a", "b"], ["c", "d"]]}:
        assert as_json("score", summary, write(here / "clear", record))["rouge1"]["p"] == 50
    several = refusal("score", summary, "clear", "--preset=files2rouge")
    assert "files2rouge takes one" in several


def test_different_lengths_are_refused_with_names_and_counts(here):
    write(here / "short", *SUMMARIES[:9])
    assert "short has 9 summaries and r has 11" in refusal("score", "short", "r")
    assert "h has 11 summaries and short has 9" in refusal("score", "h", "short")


def test_different_ids_are_refused_with_names_and_counts(here):
    write(here / "ours", *records(SUMMARIES)[1:], {"id": 7, "summary": ""})
    write(here / "gold", *records(REFERENCES))
    assert refusal("score", "ours", "gold").endswith(
        "ours has 11 summaries and gold has 11, and the ids differ: "
        "1 only in ours, such as '7'; 1 only in gold, such as '000000'"
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "bad: is empty"),
        ([{"id": 1, "summary": "a"}] * 2, "bad, line 2: the id '1' is also in bad, line 1"),
        ([{"id": 1, "summary": "a"}, {"summary": "a"}], "line 2: some records have an id"),
        ([{"prediction": "a"}, {"summary": "a"}], 'line 2: no field "prediction"'),
        ([{"summary": 3}], 'line 1: "summary" must be text'),
        ([{"summary": "a"}, '{"summary": "cut'], "line 2, column 13: not valid JSON"),
        ([{"summary": "a"}, '["a"]'], "expected a JSON object"),
        (["a", "word " * 20_000], "line 2: 100,000 characters in a summary are over the limit"),
        ([LOG], "has no H- or D- lines"),
        (["H-0\t-1\ta", "S-1\tb"], "example 1 has no H- or D- line"),
        (["H-0\ta b"], "line 1: expected a score"),
        ([*generate_lines(), *generate_lines()], "more than one run"),
        ([f"H-{2 * n}\t-1\ta" for n in range(11)], "no example 1"),
    ],
)
def test_bad_files_are_refused(here, lines, message):
    write(here / "bad", *lines)
    assert message in refusal("score", "bad", "r")


def test_a_table_is_read_by_its_header_and_never_as_text(here):
    rows = [
        f"{summary};{reference}" for summary, reference in zip(SUMMARIES, REFERENCES, strict=True)
    ]
    table = write(here / "both.csv", "Prediction;Reference", *rows)
    assert_same_scores(table, table)
    assert "--hypothesis-field" in refusal("score", write(here / "h.csv", *SUMMARIES), "r")


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. Lee met U.S. officials.", "It cost $3.50!", "“Why?” she asked.", "20 left."],
        ['He said "stop."', "She did (at last).", "Done ."],
        ["it rained.", "we left."],
        ["Use a tool, e.g. this one, approx. once a day."],
        ["今天很好。", "我们走！"],
    ],
)
def test_sentences_of_prose(sentences):
    assert find_sentences(" ".join(sentences), "prose") == sentences


@given(st.text('aB .!\n"”'), st.sampled_from(["lines", "stops", "prose"]))
def test_splitting_keeps_every_word(text, rule):
    assert " ".join(find_sentences(text, rule)).split() == text.split()


def test_real_tagged_and_untokenised_files(shared):
    for name, rule in ("opennmt/test.txt.tgt.tagged", "tags"), ("bart/test.target", "prose"):
        file = shared / "formats" / name
        assert f"sentences:{rule}/{rule}|" in as_json("score", file, file)["signature"]
