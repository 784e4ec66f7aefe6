"""`cbsum summarize` on folders and on streams, and the spans in its records."""

import io
import json
import sys

import pytest

import document_files as saved
from commands import cbsum, program, read_records, write_records
from corpus_files import save
from fairseq_cbsum import CbsumError, Summarizer

FIRST, SECOND = saved.PARAGRAPHS
ONE = "--whole-sentences --num-sentences 1"


class Pipe(io.RawIOBase):
    """Gives one line at a time, and notes how many lines had reached the output's file by then."""

    def __init__(self, lines):
        self.lines, self.answered, self.rest = list(lines), [], b""

    def readable(self):
        return True

    def readinto(self, buffer):
        if not self.rest:
            with open(f"/proc/self/fd/{sys.stdout.fileno()}") as output:
                self.answered.append(len(output.readlines()))
            self.rest = self.lines.pop(0) if self.lines else b""
        part, self.rest = self.rest[: len(buffer)], self.rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


def stream(monkeypatch, lines, flags=""):
    pipe = Pipe(line if isinstance(line, bytes) else f"{line}\n".encode() for line in lines)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe)))
    return cbsum(f"summarize --stream {flags}"), pipe.answered


def test_a_stream_answers_each_line_before_it_reads_the_next(monkeypatch):
    lines = [SECOND, "", json.dumps({"id": "x", "text": f"A title\n\n{SECOND}"}), SECOND]
    result, answered = stream(monkeypatch, lines, ONE)
    assert result.succeeded().out.splitlines() == [SECOND, "", SECOND, SECOND]
    assert answered == [0, 1, 2, 3, 4]


def test_a_streams_bad_line_is_answered_too_and_the_rest_goes_on(monkeypatch):
    lines = [
        b"caf\xe9\n",
        '{"text": ',
        '{"a": "b"}',
        "long " * 200,
        f'{{"id": 7, "text": "{SECOND}"}}',
    ]
    result, _ = stream(monkeypatch, lines, f"{ONE} --jsonl --max-record-size 300")
    *bad, good = map(json.loads, result.out.splitlines())
    causes = ["--encoding", "not valid JSON", 'no field "article"', "limit of 300"]
    for number, (record, cause) in enumerate(zip(bad, causes, strict=True), 1):
        assert record["summary"] == ""
        assert f"line {number}" in record["error"]
        assert cause in record["error"]
    assert (good["id"], good["summary"]) == ("7", SECOND)
    assert "4 of 5 inputs could not be read" in result.refusal()


@pytest.mark.parametrize("flags", ["a.txt", "--output a.txt", "--one-per file"])
def test_a_stream_takes_no_file(flags):
    assert "--stream answers each line" in cbsum(f"summarize --stream {flags}").refusal()


def test_a_folder_gets_a_record_a_file_whose_spans_are_in_its_text(tmp_path):
    files = {"a.html": saved.html(), "b.pdf": b"%PDF-", "c.eml": saved.mail(), "d.pdf": saved.pdf()}
    folder, output = save(tmp_path, {f"in/{k}": x for k, x in files.items()}), tmp_path / "out"
    result = cbsum(f"summarize {folder} --whole-sentences --with-text --output {output}")
    assert "b.pdf: cannot be read as a PDF" in result.err
    assert "1 of 4 inputs could not be read" in result.refusal()
    records = read_records(output)
    assert [record["id"] for record in records] == list(files)
    assert "cannot be read as a PDF" in records.pop(1)["error"]
    for record in records:
        sentences = [record["text"][start:end] for start, end in record["spans"]]
        assert "error" not in record
        assert sentences == record["summary"].split("\n")
        assert len(record["scores"]) == len(sentences) > 1
        assert all(sentence in f"{FIRST} {SECOND}" for sentence in sentences)


def test_each_record_has_its_own_id_and_warnings_or_error(tmp_path):
    german = "Der Stadtrat beschloss am Dienstag, den alten Bahnhof wieder zu öffnen."
    texts = {"9": 5, "1": SECOND, "de": german, "long": f"{SECOND} " * 30, "blob": "河。" * 200_000}
    path = write_records(tmp_path / "a.jsonl", [{"id": k, "text": x} for k, x in texts.items()])
    result = cbsum(f"summarize {path} --jsonl --max-len 9")
    records = {x["id"]: x for x in map(json.loads, result.out.splitlines())}
    assert list(records) == list(texts)
    assert [name for name in texts if "error" in records[name]] == ["9", "blob"]
    assert "characters without a space" in records["blob"]["error"]
    assert records["1"]["warnings"] == []
    assert "language" in records["de"]["warnings"][0]
    assert "only its start" in records["long"]["warnings"][0]
    assert "--max-len switches from whole sentences to the pointer decoder" in result.err


def test_a_missing_file_among_others_gets_a_record(tmp_path):
    path = save(tmp_path, {"a.txt": SECOND})
    lines = cbsum(f"summarize {tmp_path}/absent.txt {path} --jsonl").out.splitlines()
    missing, found = map(json.loads, lines)
    assert "absent.txt" in missing["error"]
    assert found["summary"] == SECOND


def test_quiet_prints_no_note(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"text": SECOND}])
    assert cbsum(f"summarize {path} --beam 2 --quiet").succeeded().err == ""


def test_python_takes_the_path_of_a_document(tmp_path):
    folder = save(tmp_path, {"in/a.html": saved.html(), "in/b.pdf": b"%PDF-"})
    summarizer, page = Summarizer.from_pretrained(), folder / "a.html"
    assert summarizer.summarize(page) == cbsum(f"summarize {page}").out.strip()
    of_page, of_text = summarizer.summaries([page, SECOND])
    assert [of_page.article[start:end] for start, end in of_page.spans] == of_page.sentences
    assert of_text.article is None
    with pytest.raises(CbsumError, match=r"b\.pdf"):
        summarizer.summarize(folder / "b.pdf")


def test_a_worker_that_is_forked_after_summarizing_works(tmp_path):
    script = f"""
import multiprocessing, torch
from fairseq_cbsum import Summarizer
torch.set_num_threads(2)
summarizer, text = Summarizer.from_pretrained(device="cpu"), {SECOND!r} * 30
def work():
    return summarizer.summarize(text)
expected = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(60) == expected
"""
    program(f"{sys.executable} {save(tmp_path, {'fork.py': script})}").succeeded()


def test_a_summary_that_is_cut_short_says_so(tmp_path):
    path = save(tmp_path, {"a.txt": SECOND})
    for most, is_cut in ((5, True), (50, False)):
        result = cbsum(f"summarize {path} --whole-sentences --jsonl --max-words {most}")
        record = json.loads(result.out)
        assert record["summary"].split() == SECOND.split()[:most]
        assert record["cut_short"] == ("cut 1 of 1 summaries short" in result.err) == is_cut
        assert "text" not in record


def test_the_real_documents_summaries_hold_no_boilerplate(shared):
    folder = shared / "data/documents"
    rows = [line.split("\t") for line in (folder / "POINTS.tsv").read_text().splitlines()[1:]]
    lines = cbsum("summarize --jsonl " + " ".join(f"{folder}/{row[0]}" for row in rows)).out
    summaries = [json.loads(line)["summary"].replace("\n", " ") for line in lines.splitlines()]
    clean = [
        summary and not any(x in summary for x in forbidden.split(" | ") if x)
        for summary, (_, _, forbidden) in zip(summaries, rows, strict=True)
    ]
    assert clean == [True] * 25
