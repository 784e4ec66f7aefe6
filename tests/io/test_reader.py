"""Every format gives the same records, however it was saved."""

import io
import json
import lzma
import math
import os
import sys
import unicodedata
from itertools import islice

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import corpus_files as files
from commands import cbsum, write_records
from corpus_files import FORMATS, RECORDS, contents, preprocess, read, save, texts
from fairseq_cbsum import CbsumError
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import read_article, read_inputs, read_stream


@pytest.fixture(scope="module")
def clean_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    preprocess(save(folder, FORMATS["jsonl"]), folder / "out").succeeded()
    return contents(folder / "out")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_data_folder(tmp_path, clean_folder, name):
    path = save(tmp_path, FORMATS[name])
    assert sorted(article for article, _ in texts(path)) == sorted(x for x, _ in RECORDS)
    before = set(tmp_path.rglob("*"))
    preprocess(path, tmp_path / "out").succeeded()
    assert contents(tmp_path / "out") == clean_folder
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "out", *(tmp_path / "out").iterdir()}


@pytest.mark.parametrize(
    "name",
    ["jsonl", "json", "csv", "tsv", "parquet", "bin", "tgz", "zip", "xlsx", "saved dataset", "gem"],
)
def test_the_scoring_commands_read_them_too(tmp_path, name):
    ours = save(tmp_path, {"ours": "".join(" ".join(x) + "\n" for _, x in RECORDS)})
    path = save(tmp_path, FORMATS[name])
    lead = cbsum(f"baseline lead '{path}' -n 9").succeeded().out.splitlines()
    assert sorted(json.loads(x)["summary"].replace("\n", " ") for x in lead) == sorted(
        article for article, _ in RECORDS
    )
    assert json.loads(cbsum(f"score {ours} '{path}' --json").out)["rouge1"]["f"] == 100


class Trickle(io.RawIOBase):
    """A pipe that gives three bytes at a time."""

    def __init__(self, content):
        self._content = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._content.readinto(memoryview(buffer)[:3])


@pytest.mark.parametrize("name", ["jsonl", "json", "csv", "tsv", "parquet", "bin", "tgz", "xlsx"])
def test_standard_input(monkeypatch, name):
    (content,) = FORMATS[name].values()
    pipe = io.TextIOWrapper(io.BufferedReader(Trickle(files.as_bytes(content))))
    monkeypatch.setattr(sys, "stdin", pipe)
    assert sorted(texts("-")) == sorted(RECORDS)


SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "blank end": lambda text: f"{text}\n \n".encode(),
    "no end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["jsonl", "json", "csv", "stories", "opennmt", "duc"])
def test_files_as_people_save_them(tmp_path, name, saved):
    clean = {path: text for path, text in FORMATS[name].items() if isinstance(text, str)}
    changed = {path: SAVED[saved](text) for path, text in clean.items()}
    assert texts(save(tmp_path / "my files", changed)) == texts(save(tmp_path, clean))


@pytest.mark.parametrize(
    "text",
    [
        "Summary\nExported on Monday, by hand\n\n" + files.table(),
        "Articles, 2024;;\n;;\n" + files.table(delimiter=";") + ";\n\n",
        files.table(lineterminator="\r", quoting=1),
        "sep=|\n" + files.table(delimiter="|"),
        files.table(quoting=1).replace('"\n"', '"\n\n"'),
        files.table(quoting=1, lineterminator=",,\n"),
        files.table(RECORDS[:1]) + files.table(RECORDS[1:]),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert texts(save(tmp_path, {"a.csv": text})) == RECORDS


def test_a_tsv_without_quoting_keeps_a_quotation_at_a_cells_start(tmp_path):
    text = "article\tsummary\n" + "".join(f"{a}\t{s[0]}\n" for a, s in RECORDS)
    assert texts(save(tmp_path, {"a.tsv": text})) == [(a, s[:1]) for a, s in RECORDS]


TEXT = st.text('ab ,;|\t"\n\\{}é\u2028\x85\f', min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1), st.sampled_from(",;\t|"), st.booleans())
def test_any_text_comes_back_from_a_table_and_from_json(tmp_path_factory, pairs, delimiter, long):
    records = [(article * (9_000 if long else 1), text.split("\n")) for article, text in pairs[:3]]
    written = {
        "a.csv": files.table(records, delimiter=delimiter),
        "a.json": json.dumps(files.rows(records), indent=long or None),
    }
    for name, text in written.items():
        try:
            found = texts(save(tmp_path_factory.getbasetemp(), {name: text}))
        except CbsumError as error:
            # Only a cell that holds a delimiter and a newline can pass for several rows.
            ambiguous = any(delimiter in x and "\n" in x for pair in pairs for x in pair)
            assume(not (ambiguous and "whole row" in str(error)))
            raise
        assert found == records


def test_other_field_names(tmp_path):
    path = save(tmp_path, {"a.csv": "Bericht 2024\n" + files.table(names=("Inhalt", "Kurz"))})
    assert texts(path, article_field="inhalt", summary_field="KURZ") == RECORDS
    assert '"Inhalt", "Kurz"); --article-field' in preprocess(path, tmp_path / "d").refusal()


def test_two_usual_names_are_not_guessed_at(tmp_path):
    path = save(tmp_path, {"a": json.dumps({"source": "Daily X", "text": "A.", "summary": "B."})})
    assert (
        preprocess(path, tmp_path / "d")
        .refusal()
        .endswith(
            'line 1: the article may be "source" or "text" (its fields: "source", "text", '
            '"summary"); --article-field names one'
        )
    )
    assert texts(path, article_field="text") == [("A.", ["B."])]


def test_a_list_of_summaries_is_read_as_the_note_says(tmp_path):
    path = save(tmp_path, {"a": json.dumps({"article": "a", "summary": ["b", "c"]})})
    assert "--summary-lists references" in preprocess(path, tmp_path / "d").succeeded().err
    assert read(path)[0].summaries == ("b\nc",)
    assert read(path, summary_lists="references")[0].summaries == ("b", "c")


def test_a_list_of_texts_that_say_the_same_is_not_joined_unasked(tmp_path):
    row = {"article": "a", "summary": ["The council closed the ferry.", "Council shuts ferry."]}
    path = save(tmp_path, {"a": json.dumps([row] * 3)})
    assert "--summary-lists" in preprocess(path, tmp_path / "d").refusal()
    assert len(read(path, summary_lists="sentences")[0].summaries) == 1


def test_validation_splits_show_which_lists_are_references(shared, tmp_path):
    def first_rows(corpus, summary):
        with lzma.open(shared / "data" / corpus / "valid.jsonl.xz") as lines:
            rows = map(json.loads, islice(lines, 20))
            return write_records(
                tmp_path / corpus, [{"text": "a", "tldr": summary(x)} for x in rows]
            )

    assert len(read(first_rows("cnndm", lambda row: row["summary"].split("\n")))) == 20
    with pytest.raises(CbsumError, match="--summary-lists"):
        read(first_rows("scitldr", lambda row: row["target"]))


def test_tags_are_text_unless_they_wrap_all_of_it(tmp_path):
    records = [("<s> strikes text out", ["<s> a </s> b"]), ("a </t>", ["<t> a <s> b </t>"])]
    found = texts(save(tmp_path, {"a": files.jsonl(records)}))
    assert found == [records[0], ("a </t>", ["a <s> b"])]


def test_parallel_files_stay_aligned_and_are_read_once(tmp_path):
    records = [("a\u2028b\x85c\fd", ["e\u2028f"]), ("", [""]), ("g", ["h"])]
    source = save(tmp_path, files.parallel("a.src", "a.tgt", records=records))
    assert texts(source) == texts(tmp_path / "a.tgt", source) == records
    (tmp_path / "a.tgt.tagged").write_text("<t> e </t>\n")
    with pytest.raises(CbsumError, match=r"may be in a\.tgt or in a\.tgt\.tagged"):
        read(source)
    with pytest.raises(CbsumError, match=r"a\.src has 3 lines and .*a\.tgt\.tagged has 1"):
        read(source, tmp_path / "a.tgt.tagged")


def test_field_flags_and_parallel_files_do_not_disturb_each_other(tmp_path):
    table = files.table(names=("Inhalt", "Kurz"))
    tables = {"articles.csv": table, "summaries.csv": table}
    save(tmp_path, tables | files.parallel("a.src", "a.tgt", records=RECORDS[1:2]))
    found = texts(*sorted(tmp_path.iterdir()), article_field="Inhalt", summary_field="Kurz")
    assert found == RECORDS[1:2] + RECORDS * 2


@pytest.mark.parametrize(
    ("name", "body", "article"),
    [
        (
            "SJMN91-1",
            "Mill turns;  It did; so &amp;  on.; Next.;",
            "Mill turns\n\nIt did; so & on.\n\nNext.",
        ),
        ("FBIS4-1", "Language: <F P=105>Dutch</F>\n\n  [Excerpt] It turned.", "It turned."),
        ("AP88-1", "It turned;  a [Text] said so;", "It turned; a [Text] said so;"),
    ],
)
def test_the_markup_of_ducs_newspapers_is_not_text(tmp_path, name, body, article):
    path = save(tmp_path, {"a": files.duc_document(name, body)})
    assert read(path, summaries="ignored")[0].article == article


@pytest.mark.parametrize("indent", [None, 1])
def test_json_as_python_and_people_write_it(tmp_path, indent):
    rows = [{"id": 1 << 70, "text": 'a\tb": NaN, c,]', "summary": math.nan, "x": -math.inf}] * 2000
    text = json.dumps(rows, indent=indent).replace("\\t", "\t").removesuffix("]").rstrip() + ",\n]"
    found = read(save(tmp_path, {"a.json": text}), max_record_size=200)
    assert [x[:3] for x in found] == [('a\tb": NaN, c,]', (), str(1 << 70))] * 2000


def test_duc_documents_get_all_their_references(tmp_path, caplog):
    body = '<P>\nR&D rose &amp; 1 < 2\nfell.\n</P>\n<s docid="B" num="2"> Next.</s>\n   Last.'
    first = files.duc_document("B", body).replace("<TEXT>", "<LP>Lead.</LP>\n<TEXT>")
    references = files.duc_reference("B", "One.") + files.duc_reference("A", "Two\nlines.")
    corpus = {
        "duc/docs/d1/B": first,
        "duc/docs/d2/B": first,
        "duc/docs/d2/A": files.duc_document("A", "Text."),
        "duc/sums/d1a/perdocs": references + files.duc_reference("C", "Lost."),
        "duc/sums/d1a/200": files.duc_reference("A B", "Of a set.").replace("PERDOC", "MULTI"),
        "duc/sums/d2b/perdocs": files.duc_reference("B", "Three.") + references,
    }
    folder = save(tmp_path, corpus)
    found, notes = files.notes(caplog, lambda: read(f"{folder}/docs", f"{folder}/sums"))
    assert [pair[:3] for pair in found] == [
        ("Text.", ("Two lines.",), "A"),
        ("Lead.\n\nR&D rose & 1 < 2 fell.\n\nNext.\n\nLast.", ("One.", "Three."), "B"),
    ]
    assert notes == ["note: left out the references of 1 documents that are missing, such as C"]


WRAPPED = "The river rose after rain, and all the crews\nleft all homes in the town of Café\nNoir."


SENTENCES = "The ferry left at nine. It was full. "


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A rose. B fell.\nC rose.\nD fell.\n", 1),
        ("The ferry left\nat nine and it\nwas full.\n", 1),
        (f"{SENTENCES * 20}\n\n" * 3, 1),
        ("A title\n" + f"{SENTENCES * 20}\n" * 3, 1),
        (WRAPPED, 1),
        (f"{SENTENCES * 60}\n" * 3, 3),
        ("it left . it was full .\n" * 3, 3),
        (f"{SENTENCES * 20}\n" * 3, None),
        ("The ferry left.\n" * 300, None),
        (f"{SENTENCES * 2}\n" * 3, None),
        (f"{SENTENCES * 2}\n" * 60, None),
        ("text\n" + f"{SENTENCES * 30}\n" * 12, None),
        ("Full text\n" + f"{SENTENCES * 2}\n" * 3, None),
        ("The ferry\n" + f"{SENTENCES * 2}\n" * 3, 1),
    ],
    ids=range(14),
)
def test_plain_text_is_one_article_unless_it_is_plainly_a_list(tmp_path, text, count):
    path = save(tmp_path, {"a.txt": text})
    if count:
        assert len(read(path, summaries="ignored")) == count
    else:
        assert "--one-per" in cbsum(f"baseline lead {path}").refusal()
    lines = len(text.splitlines())
    assert len(read(path, summaries="ignored", one_per="line")) == lines
    assert len(read(save(tmp_path, {"test.source": text}), summaries="ignored")) == lines
    assert read_article(path).article.split() == text.split()


def test_one_article_is_not_taken_from_a_corpus(tmp_path):
    with pytest.raises(CbsumError, match="several articles"):
        read_article(save(tmp_path, FORMATS["csv"]))


LINES = b'{"id": 7, "text": 5}\n{"text": \n{"text": "\xff"}\n{"id": "x", "text": "Fine."}\n'
ANSWERS = [("7", "", True), (None, "", True), (None, "", True), ("x", "Fine.", False)]


def answers(pairs):
    return [(pair.id, pair.article, bool(pair.error)) for pair in pairs]


@pytest.mark.parametrize("packed", [False, True])
def test_every_input_has_its_place_whether_or_not_it_can_be_read(tmp_path, packed):
    inbox = {
        "a.txt": b"caf\xe9",
        "b.txt.gz": b"\x1f\x8b\x08",
        "c.jsonl": LINES,
        "d.json": '[{"text": "First."},\n{"text"',
        "e.csv": "id,text\n1,A, b.\n2,C.\n",
        "e.rtf": "{\\rtf1 Hello}",
        "f.txt": "Last.",
    }
    path = save(tmp_path, {"a.zip": files.zipped(inbox)} if packed else inbox)
    assert answers(read_inputs([str(path if packed else tmp_path)], ReadOptions())) == [
        ("a.txt", "", True),
        ("b.txt.gz", "", True),
        ("7", "", True),
        ("c.jsonl:2", "", True),
        ("c.jsonl:3", "", True),
        ("x", "Fine.", False),
        ("d.json:1", "First.", False),
        ("d.json", "", True),
        ("1", "", True),
        ("2", "C.", False),
        ("e.rtf", "", True),
        ("f.txt", "Last.", False),
    ]


def test_a_missing_file_is_an_input_too(tmp_path):
    paths = [str(save(tmp_path, {"a.txt": "A."})), str(tmp_path / "absent.txt")]
    found = answers(read_inputs([*paths, paths[0]], ReadOptions()))
    assert found == [(paths[0], "A.", False), (paths[1], "", True), (paths[0], "A.", False)]


def test_a_corpus_has_a_pages_main_text_and_a_summarizer_all_of_it(tmp_path):
    story = "<p>The ferry left the harbour at nine, and it was full of people and cars.</p>" * 9
    page = f"<html><body><nav><a href=/>Home and weather</a></nav><article>{story}</article>"
    path = save(tmp_path, {"a.html": page})
    assert "weather" in read(path, summaries="ignored")[0].article
    (pair,) = read(path, summaries="optional")
    assert pair.article.startswith("The ferry")
    assert "weather" not in pair.article


@pytest.mark.parametrize("name", ["jsonl", "json", "tsv"])
def test_records_in_a_txt_file_are_not_taken_for_an_article(tmp_path, name):
    (content,) = FORMATS[name].values()
    assert texts(save(tmp_path, {"a.txt": content})) == RECORDS


def test_a_stream_answers_each_line_before_the_next_has_come(monkeypatch):
    source, sink = os.pipe()
    os.set_blocking(source, False)
    with open(source) as pipe, open(sink, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", pipe)
        pairs, found = read_stream(ReadOptions(max_record_size=50)), []
        for line in [b"\n", b"x" * 99 + b"\n", *LINES.splitlines(keepends=True)]:
            writer.write(line)
            found.append(next(pairs))
    assert answers(found) == [(None, "", False), (None, "", True), *ANSWERS]


def test_a_folder_gives_its_documents_whatever_lies_beside_them(tmp_path):
    documents = ["article.txt", "notice.txt", "page.html", "summary.txt"]
    others = ["logo.svg", "page_files/app.js.download", "page_files/css2", "page_files/ad.html"]
    tables = dict.fromkeys([f"{n}.jsonl" for n in range(9)], files.jsonl(RECORDS[:1]))
    save(tmp_path, dict.fromkeys(documents + others, "<p>The ferry left.</p>") | tables)
    os.mkfifo(tmp_path / "pipe")
    found = read(tmp_path, summaries="ignored", one_per="file")
    assert [pair.id for pair in found] == [None] * 9 + documents


def test_an_empty_file_is_not_passed_over_in_silence(tmp_path, caplog):
    save(tmp_path, {"a.txt": "A.\n", "b.txt": "", "c.csv": "text,summary\n"})
    found, notes = files.notes(
        caplog, lambda: read(*sorted(tmp_path.iterdir()), summaries="ignored")
    )
    assert [(pair.id[-5:], pair.article) for pair in found] == [("a.txt", "A."), ("b.txt", "")]
    assert notes == [f"note: {tmp_path}/c.csv: holds no record"]


def test_a_folder_of_plain_files_has_one_article_each(tmp_path):
    folder = save(tmp_path, {"d/b.txt": "B.\nC.", "d/\udce9.txt": "A.", "d/c.png": b"\x89PNG\0\0"})
    found = read(folder, summaries="ignored")
    assert [(pair.id, pair.article) for pair in found] == [
        ("b.txt", "B.\nC."),
        ("\ufffd.txt", "A."),
    ]


@pytest.mark.parametrize(
    ("name", "count", "number", "article", "summary"),
    [
        ("story", 20, 6, "(CNN)For the first time", "Barker, 91, had retired as host in 2007"),
        ("see-bin/train_000.bin", 20, 0, "editor 's note :", "he 's fighting for change ."),
        ("see-bin/empty-article.bin", 2, 1, "", "send flood photos , video , stories ."),
        ("csv/train_sample.csv", 20, 0, "By . Associated Press .", "could have been exposed ."),
        ("opennmt/test.txt.src", 20, 0, "( cnn ) two cnn", "assisting in relief efforts ."),
        ("bart/test.source", 2, 1, "Tim Sherwood", "latest Aston Villa news\xa0."),
    ],
)
def test_real_samples(shared, name, count, number, article, summary):
    found = texts(shared / "formats" / name)
    assert len(found) == count
    assert found[number][0].startswith(article)
    assert found[number][1][-1].endswith(summary)
    assert all(bool(text) == bool(article) and all(lines) for text, lines in found)
    assert not any(mark in str(found) for mark in ("<s>", "</s>", "<t>", "</t>", "@highlight"))
