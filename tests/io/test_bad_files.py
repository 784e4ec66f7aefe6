"""A file that is damaged, ambiguous or too large gets one line that names it."""

import errno
import gzip
import json
import random
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corpus_files as files
from commands import cbsum
from corpus_files import FORMATS, RECORDS, ROWS, preprocess, read, save
from fairseq_cbsum import CbsumError
from fairseq_cbsum.cli import run_command

NOISY = files.stories([(random.Random(n).randbytes(9_000).hex(), ["a"]) for n in range(20)])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tgz", files.tar(NOISY)[:100_000], r"a\.tgz.*stories/\d+\.story.*cut short"),
        ("a.tgz", files.tar(NOISY)[:-4], r"a\.tgz.*stories/\d+\.story.*cut short"),
        ("a.tgz", files.tar(files.stories())[:-4], r"a\.tgz.*cut short"),
        ("a.tar", files.tar(files.stories(), "w")[:1024], r"in or after \./stories/2.*cut short"),
        ("a.tar", files.tar(files.stories(), "w") * 9, "after the archive's end"),
        ("a.zip", files.zipped(files.stories())[:-30], r"a\.zip.*cut short"),
        ("a.bin", files.see_bin()[:-5], r"record 3: .*cut short"),
        ("a.bin", b"not the records of See et al.", "record 1: .*no record's length"),
        ("a.bin", files.see_bin().replace("é".encode(), b"\xff\xff"), "record 1.*utf-8"),
        ("a.parquet", files.parquet()[:-9], r"a\.parquet.*cut short"),
        ("a.json", json.dumps(ROWS, indent=1)[:-2], r"line 13: .*cut short"),
        (
            "a.json",
            '[{"article": "a", "summary": "b"},\n {"article": a}]',
            r'line 2: .*"article": a}',
        ),
        ("a.json", '{"article": ["a", "b"], "summary": ["c", "d"]}', "may be columns"),
        ("a.csv", 'article,summary\na,b\n"c,d\ne,f\n', "line 3: the row's quotes"),
        ("a.csv", "article,summary\na, b,c\n", "line 2: the row has 3 cells"),
        ("a.csv", "article,summary\na\n", "line 2: the row has 1 cells"),
        ("a.csv", "text,summary,text\na,b,c\n", 'two columns are named "text"'),
        ("a.tsv", "A rose.\tIt rose.\nB fell.\tIt fell.\n", 'its fields: "A rose.", "It rose."'),
        ("a", files.duc_document("A", "a")[:-8], "line 1: this <DOC> is never closed"),
        ("a", "<DOC>\n<DOC></DOC>", "line 1: this <DOC> is never closed"),
        ("a", "<DOC><TEXT>a</TEXT></DOC>", "no <DOCNO>"),
        ("a", "<SUM TYPE=PERDOC>a</SUM>", "no DOCREF"),
        ("a.json", '[{"id": ' + "9" * 5_000 + "}]", "line 1.*not readable as JSON"),
        ("a.json", "[" * 9_000, "line 1.*not readable as JSON"),
        ("a.json", json.dumps(ROWS) + '\n["b"]', "a second array"),
        ("a.arrow", files.arrow()[:-90], "cut short"),
        ("dd.zip", files.zipped({"dataset_dict.json": "{}"}), "several splits"),
        ("a.source", "a\n", "no file of summaries beside it"),
        ("a.pdf", "%PDF-1.4\n", "no file of summaries beside it"),
        ("a.odt", files.zipped({"content.xml": "<a/>"}), "save it as .docx, PDF, text or CSV"),
        ("a.xlsx", files.zipped({"xl/a.xml": "<a/>"}), "cut short or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_gets_one_line_with_its_place(tmp_path, name, content, message):
    path = save(tmp_path, {name: content})
    with pytest.raises(CbsumError, match=message):
        read(path)
    result = preprocess(path, tmp_path / "out")
    assert [x for x in result.err.splitlines() if x[:5] != "note:"] == [result.refusal()]
    assert str(path) in result.err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "library"),
    [("parquet", "pyarrow"), ("saved dataset", "pyarrow"), ("xlsx", "openpyxl")],
)
def test_a_heavy_reader_names_its_extra(tmp_path, monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    path = save(tmp_path, FORMATS[name])
    assert f"pip install {library}" in preprocess(path, tmp_path / "out").refusal()


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b'{"article": "', b"a"),
        (b'[{"article": "', b"a"),
        (b'article,summary\n"', b"a" * 999 + b"\n"),
        (b"a\n@highlight\n", b"a" * 999 + b"\n"),
        (b"<DOC>\n", b"a" * 999 + b"\n"),
        ((1 << 30).to_bytes(8, "little") + b"\n", b"a"),
    ],
    ids=["jsonl", "json", "csv", "story", "duc", "bin"],
)
def test_a_gigabyte_in_a_small_file_is_refused_before_it_is_read(tmp_path, start, filler):
    megabyte = gzip.compress(filler * (1_000_000 // len(filler)))
    path = save(tmp_path, {"a.gz": gzip.compress(start) + megabyte * 1_000})
    tracemalloc.start()
    try:
        with pytest.raises(CbsumError, match=r"a\.gz.*limit of 10,000,000"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name", ["jsonl", "json", "csv", "parquet", "bin", "tgz", "bart", "duc", "xlsx", "feather"]
)
def test_the_limit_can_be_set(tmp_path, name):
    path = save(tmp_path, FORMATS[name])
    assert "limit of 40 " in preprocess(path, tmp_path / "d", "--max-record-size 40").refusal()
    assert len(read(path, max_record_size=500)) == 3


@pytest.mark.parametrize(
    ("start", "filler"),
    [('text,summary\n"', "\n"), ("a\n@highlight\n", "\n"), ("<DOC>", "\n")],
)
def test_a_record_has_a_limit_of_lines_too(tmp_path, monkeypatch, start, filler):
    monkeypatch.setattr("fairseq_cbsum.limits.MAX_RECORD_LINES", 0)
    with pytest.raises(CbsumError, match="limit of 100 lines"):
        read(save(tmp_path, {"a": start + filler * 200}), max_record_size=1_000)


PARSED = {
    "a.story": files.story(*RECORDS[0]).encode(),
    "a.bin": files.see_bin(),
    "a.sgml": "".join(files.duc().values()).encode(),
    "a.json": json.dumps(ROWS).encode(),
    "a.csv": files.table().encode(),
    "lists.csv": FORMATS["python's lists"]["a.csv"].encode(),
}
SPLICE = st.tuples(st.integers(0, 700), st.integers(0, 9), st.binary(max_size=4))


@pytest.mark.parametrize("name", PARSED)
@given(splices=st.lists(SPLICE, min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, splices):
    content = bytearray(PARSED[name])
    for start, length, new in splices:
        content[start % len(content) : start % len(content) + length] = new
    path, message = save(tmp_path_factory.getbasetemp(), {name: bytes(content)}), name
    try:
        read(path)
    except CbsumError as error:
        message = str(error)
    assert name in message


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("Reference,Article,Summary", "REF-12,{0},s", '"Reference" or "Summary"'),
        ("Source,Full text,Summary", "Wire,{0},s", '"Source" or "Full text"'),
    ],
)
def test_a_usual_name_that_may_mean_something_else_is_refused(tmp_path, header, row, message):
    path = save(tmp_path, {"a.csv": f"{header}\n{row.format('word ' * 30)}\n"})
    with pytest.raises(CbsumError, match=message):
        read(path)


def test_swapped_columns_and_a_data_folder_as_input_are_named(tmp_path):
    path = save(tmp_path, {"a.csv": "summary,article\na long text about it,short\n"})
    made = cbsum(f"preprocess --train {path} --destdir {tmp_path}/d").succeeded()
    assert "are the fields swapped?" in made.err
    assert (
        "is a data folder"
        in cbsum(f"preprocess --train {tmp_path}/d --destdir {tmp_path}/e").refusal()
    )
    assert ".jsonl" in cbsum(f"baseline lead {path} --output {tmp_path}/lead.csv").refusal()


def test_a_full_disk_is_not_blamed_on_standard_output(capfd):
    def write_a_log():
        raise OSError(errno.ENOSPC, "No space left on device")

    assert run_command("cbsum train", write_a_log) == 1
    assert "cannot write a file: No space" in capfd.readouterr().err
