"""Documents as they are saved, and hard-wrapped text."""

import gzip
import sys
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

import document_files as saved
from corpus_files import jsonl, read, save, zipped
from fairseq_cbsum import CbsumError
from fairseq_cbsum.io.options import Notes
from fairseq_cbsum.text.wrapping import unwrapped

FIRST, SECOND = saved.PARAGRAPHS
DOCUMENTS = {
    "a.html": saved.html(),
    "western.HTM": saved.html("windows-1252"),
    "page without a suffix": saved.html(),
    "a.html.gz": gzip.compress(saved.html()),
    "a.md": saved.markdown(),
    "windows.md": saved.markdown().replace("\n", "\r\n").encode("utf-16"),
    "untidy.md": saved.markdown().replace("\n", "  \n").replace("river", "\x1b[32mriver\x1b[0m"),
    "a.eml": saved.mail(),
    "base64.eml": saved.mail(charset="latin-1", cte="base64").replace(b"\n", b"\r\n"),
    "html.eml": saved.mail("html", cte="quoted-printable"),
    "mail without a suffix": saved.mail(),
    "a.pdf": saved.pdf(),
    "pdf without a suffix": saved.pdf(),
    "a.docx": saved.word(),
    "a.zip": zipped({"a.docx": saved.word()}),
    "a.txt": "\n".join([saved.TITLE, *saved.WRAPPED[0], "", *saved.WRAPPED[1]]),
}


def article(path, **options):
    (pair,) = read(path, summaries="ignored", **options)
    return pair.article


@pytest.mark.parametrize("name", DOCUMENTS)
def test_every_kind_gives_the_title_and_the_prose_and_nothing_else(tmp_path, name):
    title, *body = filter(None, article(save(tmp_path, {name: DOCUMENTS[name]})).split("\n"))
    assert title == saved.TITLE
    # A full last line does not show that its paragraph ends.
    assert body in (saved.PARAGRAPHS, [f"{FIRST} {SECOND}"])


def test_a_forwarded_mail_keeps_what_it_forwards(tmp_path):
    text = f"Please read this.\n\nFrom: Bo <bo@example.org>\nTo: Ann\nSubject: Road\n\n{SECOND}\n"
    for subject, is_kept in (("Fwd: Road", True), ("Re: Road", False)):
        found = article(save(tmp_path, {"a.eml": f"Subject: {subject}\n\n{text}"}))
        assert "Please read this." in found
        assert (SECOND in found) == is_kept
        assert "bo@example.org" not in found


@pytest.mark.parametrize("opening", ["Thanks,", "Best,", "--", "Regards from all of us."])
def test_a_mail_is_not_cut_off_at_a_line_that_only_looks_like_its_end(tmp_path, opening):
    mail = f"Subject: Road\n\n{FIRST}\n\n{opening}\n\n{SECOND}\n\nBest,\nBo\n"
    found = article(save(tmp_path, {"a.eml": mail}))
    assert found.endswith(SECOND)


def test_a_manual_with_indented_examples_is_one_article(tmp_path):
    steps = "".join(f"Step {n} goes like this:\n\n    run {n}\n    wait {n}\n\n" for n in range(3))
    assert "wait 2" in article(save(tmp_path, {"a.txt": f"Manual\n======\n\n{steps}"}))


def test_one_per_line_reads_markdown_as_plain_lines(tmp_path):
    path = save(tmp_path, {"a.md": "# A\nB *fell*.\n"})
    found = read(path, summaries="ignored", one_per="line")
    assert [pair.article for pair in found] == ["# A", "B *fell*."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", saved.pdf()[:200], "cannot be read as a PDF"),
        ("a.pdf", saved.pdf([[]]), "OCR"),
        ("a.docx", saved.word()[:-40], "cannot be read as a Word file"),
        ("a.docx", zipped({"word/document.xml": " " * 60_000}), "limit of 50,000"),
        ("a.html", "", "no text was found"),
        ("a.html", "<p>" * 9_000, "limit of 10,000"),
        ("a.eml", "Subject: a\nContent-Type: image/png\n\nAAAA", "no text was found"),
        ("a.eml", "Content-Type: text/plain; charset=none\n\nA.", "unknown encoding"),
        ("a.doc", b"\xd0\xcf\x11\xe0", "save it as .docx"),
    ],
    ids=range(9),
)
def test_a_bad_document_is_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(CbsumError, match=f"{name}: .*{message}"):
        article(save(tmp_path, {name: content}), max_record_size=10_000)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "fairseq_cbsum.io.documents.pdf", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(CbsumError, match=r"a\.pdf: a PDF needs the extra \[documents\]"):
        article(save(tmp_path, {"a.pdf": saved.pdf()}))


def test_a_folders_bad_files_are_collected_and_the_rest_is_read(tmp_path):
    bad = {"b.pdf": b"%PDF-1.4", "c.txt.gz": b"\x1f\x8b\x08", "d.csv": "a,b\n1,2\n"}
    files = {"a.md": saved.markdown(), **bad, "e.docx": saved.word()}
    folder, errors = save(tmp_path, {f"in/{name}": x for name, x in files.items()}), Notes()
    found = read(folder, summaries="ignored", unreadable=errors)
    assert [pair.id for pair in found] == ["a.md", "e.docx"]
    assert [sum(name in error for error in errors) for name in bad] == [1, 1, 1]
    with pytest.raises(CbsumError):
        read(folder, summaries="ignored")


def test_a_corpus_is_read_without_its_read_me(tmp_path):
    folder = save(tmp_path, {"in/a.jsonl": jsonl(), "in/README.md": "Ours.", "in/LICENSE": "MIT."})
    found = read(folder, summaries="ignored", unreadable=Notes())
    assert found == read(folder, summaries="ignored")


words = st.text("abcdefgé", min_size=1, max_size=9)
sentences = st.lists(words, min_size=12, max_size=30).map(lambda x: " ".join(x).capitalize() + ".")


@given(st.lists(st.lists(sentences, min_size=1, max_size=3), min_size=1), st.integers(40, 100))
def test_wrapping_at_any_width_is_undone_but_for_breaks_after_a_sentence(paragraphs, width):
    paragraphs = [" ".join(sentences) for sentences in paragraphs]
    found = unwrapped("\n\n".join(textwrap.fill(x, width, initial_indent="  ") for x in paragraphs))
    assert [x.replace(".\n", ". ") for x in found.split("\n\n")] == paragraphs


@given(st.text("aB .-\n\f\r\t,[1]•"))
def test_unwrapping_keeps_the_letters_of_one_page(text):
    unwrapped(text)
    page = text.replace("\f", "")
    assert [*filter(str.isalpha, unwrapped(page))] == [*filter(str.isalpha, page)]


@pytest.mark.parametrize(
    ("typed", "mended"),
    [
        ("It is one of various fac-\ntors here.", "It is one of various factors here."),
        ("A long-term plan is a long-\nterm plan.", "A long-term plan is a long-term plan."),
        ("It is known [ 1 2 ] . It is shown in [3].", "It is known. It is shown in [3]."),
        ("Legal Aid Reaches the High Court\nLawyers met there on Monday.", None),
        ("They need two things from us:\n1. Roads\n2. Bridges", None),
    ],
)
def test_what_is_joined(typed, mended):
    assert unwrapped(typed) == (mended or typed)
