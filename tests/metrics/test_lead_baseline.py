import json
import lzma
from itertools import islice

import pytest
from scoring_helpers import as_json, cbsum, f1, refusal, write


@pytest.mark.parametrize(
    ("article", "lead"),
    [
        ("mr. a won . `` yes . '' c . d .", "mr. a won . `` yes . ''"),
        ("Mr. Ames won. Did AT&T? No. Never.", "Mr. Ames won. Did AT&T?"),
        ("<t> a . b . c . </t>", "a . b ."),
        ("just one", "just one"),
        ("", ""),
    ],
)
def test_one_summary_a_line(tmp_path, article, lead):
    articles = write(tmp_path / "articles.source", article, "last")
    assert cbsum("baseline", "lead", articles, "-n", 2).out == f"{lead}\nlast\n"


@pytest.mark.parametrize(
    ("article", "lead"),
    [
        ("One. Two.\n\nThree. Four.", "One.\nTwo.\nThree."),
        (["A b.\nC", "d", "e", "f"], "A b. C\nd\ne"),
    ],
)
def test_records_keep_their_ids_and_sentences(tmp_path, article, lead):
    articles = write(tmp_path / "articles", {"id": "007", "article": article})
    assert json.loads(cbsum("baseline", "lead", articles).out) == {"id": "007", "summary": lead}


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_a_documents_lead_is_its_prose(tmp_path, name):
    first, second = "The mill turned again on Sunday.", "Volunteers baked bread from its flour."
    title = "# The mill at Orrin" if name == "a.md" else "The mill at Orrin"
    path = write(tmp_path / name, title, "", "By Ann Example", "", f"{first} {second} It rained.")
    assert cbsum("baseline", "lead", path, "-n", 2).out == f"{first} {second}\n"


def test_an_article_may_be_longer_than_a_summary(tmp_path):
    articles = write(tmp_path / "articles", "a b . " * 20_000)
    assert cbsum("baseline", "lead", articles, "-n", 1).out == "a b .\n"


def test_a_bad_record_leaves_no_output(tmp_path):
    articles = write(tmp_path / "articles", {"article": "a ."}, {"title": "b"})
    message = refusal("baseline", "lead", articles, "--output", tmp_path / "lead")
    assert 'line 2: no field "article"' in message
    assert list(tmp_path.iterdir()) == [articles]
    assert "is empty" in refusal("baseline", "lead", write(tmp_path / "nothing"))


WRAPPED = (
    "The mill at Orrin turned again on Sunday after forty years in",
    "which its wheel stood still. Volunteers baked bread from the",
    "first sack of flour and sold it at the gate until the evening",
    "came.",
)


@pytest.mark.parametrize("more", [(), ("https://example.org/" + "mill-" * 40,), ("a | b " * 30,)])
def test_plain_text_is_read_as_summarize_reads_it(tmp_path, more):
    path = write(tmp_path / "texts/article.txt", *WRAPPED, *more)
    first = f"{WRAPPED[0]} which its wheel stood still.\n"
    result = cbsum("baseline", "lead", path, "-n", 1)
    assert result.out == first
    assert cbsum("baseline", "lead", path.parent, "-n", 1).out == first
    lines = cbsum("baseline", "lead", path, "--one-per", "line").out.splitlines()
    assert len(lines) == len(WRAPPED + more)


@pytest.mark.parametrize(
    ("lang", "first"),
    [
        ("fr", "Ce matin, M. Orvane a vu Mme. Tissel."),
        ("de", "Die Fähre nach Gr. Ollen und Kl. Ollen fährt."),
        ("deu", "Dort wohnt Hr. Senk."),
        ("nl", "Gisteren kwam mevr. Olk."),
        ("ru", "Там жил А. Орлов."),
        ("en", "They chose plan B."),
    ],
)
def test_an_abbreviation_ends_no_sentence(tmp_path, lang, first):
    path = write(tmp_path / "a", f"{first} Then Rain.")
    assert cbsum("baseline", "lead", path, "-n", 1, "--lang", lang).out == f"{first}\n"


def test_no_control_character_of_a_file_is_printed(tmp_path):
    text = "Rain\x1b[2J fell\x1b]0;title\x07 on \x9b1mthe\x08 \x1b]8;;u\x1b\\mill."
    lines = write(tmp_path / "a\x1b[1m", text, "")
    records = write(tmp_path / "b", {"id": "\x9b\x7f", "text": text})
    broken = write(tmp_path / "c", {"\x1b]0;title\x07": "a"})
    results = [cbsum("baseline", "lead", path) for path in (lines, records, broken)]
    assert results[0].out.splitlines()[0] == "Rain fell on the mill."
    assert json.loads(results[1].out) == {"id": "\x9b\x7f", "summary": "Rain fell on the mill."}
    assert r"\x1b]0;title\x07" in results[2].err
    assert all((x.out + x.err).replace("\n", "").isprintable() for x in results)


def test_colour_codes_hide_no_sentence(tmp_path):
    first, second = "The mill turned again on Sunday.", "Volunteers baked bread from its flour."
    path = write(tmp_path / "a.txt", f"\x1b[31m{first} {second}\x1b[0m", "", "It rained all day.")
    assert cbsum("baseline", "lead", path, "-n", 2).out == f"{first} {second}\n"


def test_lead_3_on_every_tenth_test_article(shared, tmp_path):
    with lzma.open(shared / "data/cnndm/test.jsonl.xz") as stream:
        articles = write(tmp_path / "tenth", *map(json.loads, islice(stream, 0, None, 10)))
    assert cbsum("baseline", "lead", articles, "--output", tmp_path / "lead").status == 0
    scores = as_json("score", tmp_path / "lead", articles)
    assert f1(scores) == pytest.approx([40.63, 17.66, 36.87], abs=0.02)
