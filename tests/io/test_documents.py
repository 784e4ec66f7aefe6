"""Documents as they are saved, and hard-wrapped text."""

import gzip
import html
import random
import sys
import textwrap
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

import document_files as saved
from corpus_files import save, zipped
from document_files import word_paragraph, word_run
from fairseq_cbsum import CbsumError, Summarizer
from fairseq_cbsum.io.documents import read_document
from fairseq_cbsum.io.files import ReadOptions, walk
from fairseq_cbsum.io.reader import document_kind
from fairseq_cbsum.text.sentences import UNREADABLE, is_wrapped, paragraph_spans, plain_paragraphs

FIRST, SECOND = saved.PARAGRAPHS
LINES = [[(11, line) for line in lines] for lines in saved.WRAPPED]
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
}


@pytest.fixture
def read(tmp_path):
    def paragraphs(name, content, **options):
        files = walk(str(save(tmp_path, {name: content})), ReadOptions(**options))
        (found,) = [read_document(file, document_kind(file)) for file in files]
        return found

    return paragraphs


def marked(paragraphs, mark=None):
    return [paragraph.text for paragraph in paragraphs if paragraph.mark == mark]


@pytest.mark.parametrize("name", DOCUMENTS)
def test_every_kind_gives_its_title_and_marks_what_is_not_prose(read, name):
    found = read(name, DOCUMENTS[name])
    assert marked(found, "heading") == [saved.TITLE]
    letter = ["Dear Ann,", "See you,", "Bo Li", "County Hall"]
    assert [x.replace("[1]", "") for x in marked(found) if x not in letter] == saved.PARAGRAPHS


@pytest.mark.parametrize(
    ("inner", "shown"),
    [
        ("10<sup>6</sup> or 10<sup>-3</sup>", "10⁶ or 10⁻³"),
        ("2<sup>n+1</sup> of CO<sub>2</sub> on the 4<sup>th</sup>", "2^(n+1) of CO₂ on the 4th"),
        ("10<span style='vertical-align: super'>6</span>", "10⁶"),
        ("<time>4 May</time> <q>dry</q>", "4 May “dry”"),
        ("<math><msup><mi>x</mi><mn>2</mn></msup><mo>=</mo><mn>4</mn></math>", "x²=4"),
        (
            "<math><mfrac><mn>1</mn><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow></mfrac></math>",
            "(1/(a+1))",
        ),
        ("<math><mtable><mtr><mn>1</mn></mtr></mtable></math>", UNREADABLE),
        ("<img src=formula.png>", UNREADABLE),
        ("<del>5</del><s>6</s><b style='text-decoration: line-through'>8</b>7", "7"),
        ("<b hidden>5</b><b style='DISPLAY: none !important'><i>6</i>8</b>7", "7"),
        ("<b class=off>5</b><b class='off on'>7</b><b style='color: #FFF'>6</b>", "7"),
        ("<b style='font-size: 0'>5<i style='font-size: 9px'>7</i></b>", "7"),
        ("<b style='color: white; background: navy'>7</b>", "7"),
    ],
)
@pytest.mark.parametrize("name", ["a.html", "a.eml"])
def test_a_sentence_of_html_has_what_a_browser_shows(read, name, inner, shown):
    sheet = "<style>.off.on {display: inline} p .off:not(.on) {display: none}</style>"
    page = f"{sheet}<p>The lake held {inner} in June.</p><p>{FIRST}</p>"
    page = f"Content-Type: text/html\n\n{page}" if name == "a.eml" else page
    assert marked(read(name, page)) == [f"The lake held {shown} in June.", FIRST]


def test_an_article_goes_on_after_an_advertisement_and_inside_open_tags(read):
    items = [f"Item {n} was discussed at length and then approved." for n in range(300)]
    page = f"<div class=text><p>{FIRST}</div><aside>Buy boots.</aside><div class=text><p>{SECOND}"
    found = read("a.html", page + "".join(f"<font><p>{item}" for item in items))
    assert marked(found) == [FIRST, SECOND, *items]
    assert marked(found, "page furniture") == ["Buy boots."]


def test_markdown_keeps_what_only_looks_like_a_tag_or_like_front_matter(read):
    text = [
        "Note: a draft",
        FIRST,
        "Add a <script> tag or a Vec<String>.",
        "<title> is one.",
        SECOND,
    ]
    source = "---\n" + "\n\n".join([*text[:2], "---", *text[2:], "`</script>` ~~Not this.~~"])
    assert marked(read("a.md", source)) == [*text, "</script>"]


@pytest.mark.parametrize(
    ("inner", "shown"),
    [
        (word_run("10") + word_run("6", '<w:vertAlign w:val="superscript"/>'), "10⁶"),
        (word_run("5", "<w:dstrike/>") + word_run("6", "<w:vanish/>") + word_run("7"), "7"),
        (word_run("5", '<w:rStyle w:val="Hint"/>') + word_run("7", '<w:vanish w:val="0"/>'), "7"),
        (
            f"<w:moveFrom>{word_run('5')}</w:moveFrom><w:fldSimple>{word_run('7')}</w:fldSimple>",
            "7",
        ),
        ("<w:r><w:instrText>REF a</w:instrText></w:r>" + word_run("7"), "7"),
        (
            "<m:oMath><m:sSup><m:sSupPr/><m:e><m:r><m:t>x</m:t></m:r></m:e>"
            "<m:sup><m:r><m:t>2</m:t></m:r></m:sup></m:sSup></m:oMath>",
            "x²",
        ),
        ("<w:r><w:object/></w:r>", UNREADABLE),
        (word_run("m", '<w:rFonts w:ascii="Symbol"/>') + word_run("g"), "μg"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B3"/></w:r>' + word_run("5"), "≥5"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0E0"/></w:r>', UNREADABLE),
    ],
    ids=range(10),
)
def test_a_sentence_of_word_has_what_word_shows(read, inner, shown):
    body = word_paragraph(word_run("Replace this."), "Hint")
    body += word_paragraph(word_run("The lake held ") + inner + word_run(" in June."))
    assert read("a.docx", saved.word(body)) == [(f"The lake held {shown} in June.", None)]


def test_only_the_cells_of_a_table_with_columns_are_marked(read):
    cell = f"<w:tc>{word_paragraph(word_run('The road is shut'))}</w:tc>"
    found = read("a.docx", saved.word(f"<w:tbl><w:tr>{cell}</w:tr><w:tr>{cell * 2}</w:tr></w:tbl>"))
    assert [mark for _, mark in found] == [None, "table cell", "table cell"]


HEADER = "From: Bo <bo@example.org>\nSent: Monday\nTo: Ann\nSubject: Road\n\n"
WROTE = "On 2 March 2020 at 10:00, Bo <bo@example.org> wrote:\n"


@pytest.mark.parametrize(
    ("subject", "above", "mark"),
    [
        ("Re: Road", HEADER, "quoted mail"),
        ("AW: Fwd: Road", f"{WROTE}> ", "quoted mail"),
        ("Re: Road", f"{WROTE}\n", "quoted mail"),
        ("Re: Road", f"{WROTE}> Is it open?\n\n", None),
        ("Re: Road", "From: London\nTo: Paris\nDate: 4 May, 10:30\n\n", None),
        ("Re: Road", "On 3 May 2020 the auditor wrote:\n\n", None),
        ("Re: Road", f"---- Forwarded message ----\n{HEADER}", None),
        ("[EXTERNAL] WG: Re: Road", HEADER, None),
        ("Fwd: Road", "> Begin forwarded message:\n>\n> ", None),
        ("Road", "Thanks,\nBo\n\n--\n\n", None),
        ("Road", "-- \n", "small print"),
    ],
)
def test_only_the_earlier_mail_in_a_reply_is_marked_as_quoted(read, subject, above, mark):
    found = read("a.eml", f"Subject: {subject}\n\n{FIRST}\n\n{above}{SECOND}\n")
    assert (found[1], found[-1]) == ((FIRST, None), (SECOND, mark))


def test_a_mail_is_all_of_its_inline_parts_and_what_it_forwards(read):
    message, inner = EmailMessage(), EmailMessage()
    message.set_content("Open this in a browser.")
    message.add_alternative(f"<div style='display:none'>Floods!</div><p>{FIRST}", "html")
    message.add_attachment(b"GIF89a", "image", "gif", disposition="inline")
    message.add_attachment(">5% of the town is wet.", disposition="inline")
    message.add_attachment("An attached note.", filename="note.txt")
    inner.set_content(SECOND)
    message.add_attachment(inner)
    assert marked(read("a.eml", message.as_bytes())) == [FIRST, ">5% of the town is wet.", SECOND]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("iso-8859-1", "cp1252", "It won’t cost €40."),
        ("us-ascii", "utf-8", "It won’t cost €40."),
        ("x-unknown", "utf-8", "It won’t cost €40."),
        ("gb2312", "gbk", "朱镕基说。"),
        ("iso-8859-8-i", "iso-8859-8", "הרציף סגור."),
        ("iso-2022-jp", "iso-2022-jp", "道は閉じた。"),
    ],
)
def test_a_mails_charset_is_read_as_a_browser_reads_it(read, label, encoding, text):
    mail = f"Content-Type: text/plain; charset={label}\n\n{text}".encode(encoding)
    assert marked(read("a.eml", mail)) == [text]


NUMBERED = [(11, f"{n} {line}") for n, (_, line) in enumerate(LINES[0] + LINES[1], 1)]
WEEKS = [f"Sales in week {n} rose by {3 * n} percent." for n in range(1, 5)]


@pytest.mark.parametrize(
    ("pages", "text"),
    [
        (
            [[(11, "It held 10"), "/F 7 Tf 4 Ts (6) Tj /F 11 Tf 0 Ts ( eels.) Tj"]],
            "It held 10⁶ eels.",
        ),
        ([[(30, "T"), "22 30 Td", (11, LINES[0][0][1][1:]), *LINES[0][1:]]], FIRST),
        ([NUMBERED[:-1], NUMBERED[-1:]], f"{FIRST} {SECOND}"),
        ([[(9, x) for _, x in LINES[0]], [*LINES[1], *LINES[1]]], f"{FIRST} {SECOND} {SECOND}"),
        ([[(11, week)] for week in WEEKS], " ".join(WEEKS)),
        ([[*LINES[0], "1 g", (11, "It is white."), "0 g 3 Tr", (11, "It has no paint.")]], FIRST),
        (
            [[(11, "It is "), "1 g (not ) Tj 0 g (open.) Tj 900 0 Td (Off the page.) Tj"]],
            "It is open.",
        ),
        ([[saved.SCAN, "3 Tr 0 -330 Td", *LINES[0]]], FIRST),
        (
            [[*LINES[0][:2], "0 -670 Td", (11, "7")], [(9, "Floods"), "0 -20 Td", *LINES[0][2:]]],
            FIRST,
        ),
    ],
    ids=["exponent", "cap", "numbered", "small", "weeks", "invisible", "white", "ocr", "margins"],
)
def test_a_pdf_gives_the_sentences_that_it_shows(read, pages, text):
    assert " ".join(marked(read("a.pdf", saved.pdf(pages)))) == text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", saved.pdf()[:200], "cannot be read as a PDF"),
        ("a.pdf", saved.pdf([[]]), "OCR"),
        ("a.pdf", saved.pdf([[saved.SCAN, (11, "Page 1 of 1")]]), "OCR"),
        ("a.pdf", saved.pdf([LINES[0], [saved.SCAN], [saved.SCAN]]), "OCR"),
        ("a.docx", saved.word()[:-40], "cannot be read as a Word file"),
        ("a.docx", zipped({"word/document.xml": " " * 60_000}), "limit of 50,000"),
        ("a.html", "", "no text was found"),
        ("a.html", "<p>" * 9_000, "limit of 10,000"),
        ("a.html", "<b>a" * 2_400, "depth"),
        ("a.eml", "Subject: a\nContent-Type: image/png\n\nAAAA", "no text was found"),
        ("a.eml", b"Subject: a\n\nThe caf\xe9 is shut.", "--encoding"),
    ],
    ids=range(11),
)
def test_a_bad_document_is_named_with_the_cause(read, name, content, message):
    with pytest.raises(CbsumError, match=f"{name}: .*{message}"):
        read(name, content, max_record_size=10_000)


def test_a_missing_library_is_named(read, monkeypatch):
    monkeypatch.delitem(sys.modules, "fairseq_cbsum.io.documents.pdf", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(CbsumError, match=r"a\.pdf: .*pip install pypdfium2"):
        read("a.pdf", saved.pdf())


def prose(rng):
    """Paragraphs, each as its sentences."""
    starts = ["The board", "COVID–19 cases", "MYTH - Vaccines", "Mayor Ann Lee", "Forty crews"]
    verbs = ["closed", "paid for", "counted", "said this of", "did not inspect"]
    things = ["the long-term plan", "12 bridges", "the North Pier", "a range [10-20]", "$4,500"]
    ends = [
        "on Monday",
        "(as in 2019)",
        "– and 3 roads",
        "at 9:30",
        "for one reason: rain",
        "twice",
    ]

    def sentence():
        words = [rng.choice(starts), rng.choice(verbs), rng.choice(things)]
        return " ".join(words + rng.sample(ends, rng.randint(0, 4))) + "."

    return [[sentence() for _ in range(rng.randint(1, 4))] for _ in range(rng.randint(3, 7))]


def as_every_kind(paragraphs, width):
    wrapped = "\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs)
    lines = [(11, line) for line in wrapped.split("\n")]
    mail = EmailMessage()
    mail.set_content(f"Dear all,\n\n{wrapped}\n\nBest,\nBo")
    markdown = "\n\n".join(textwrap.fill(x, width, break_on_hyphens=False) for x in paragraphs)
    return {
        "a.html": "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in paragraphs),
        "a.md": markdown.replace("\n-", "\n\\-"),
        "a.eml": mail.as_bytes(),
        "a.docx": saved.word("".join(word_paragraph(word_run(x)) for x in paragraphs)),
        "a.pdf": saved.pdf([lines[i : i + 12] for i in range(0, len(lines), 12)]),
    }


@pytest.fixture(scope="module")
def summarizer():
    return Summarizer.from_pretrained()


@pytest.mark.parametrize("seed", range(8))
def test_prose_comes_back_in_whole_sentences_from_every_kind(read, tmp_path, summarizer, seed):
    rng = random.Random(seed)
    paragraphs = prose(rng)
    texts = [" ".join(sentences) for sentences in paragraphs]
    for name, content in as_every_kind(texts, rng.randint(25, 90)).items():
        found = [x for x in marked(read(name, content)) if x not in ("Dear all,", "Best,", "Bo")]
        assert " ".join(found) == " ".join(texts), name
        assert all(paragraph.endswith(".") for paragraph in found), name
        taken = summarizer.summaries(tmp_path / name)[0].sentences
        assert set(taken) <= {sentence for paragraph in paragraphs for sentence in paragraph}, name


@pytest.mark.parametrize("width", [20, 30, 45, 72, 110, 160])
def test_wrapping_at_any_width_is_undone(width):
    texts = [f"{FIRST} {SECOND}", f"{SECOND} {FIRST}"]
    wrapped = "\n\n".join(textwrap.fill(text, width) for text in texts)
    assert is_wrapped(wrapped.split("\n"))
    assert marked(plain_paragraphs(wrapped)) == texts
    double_spaced = textwrap.fill(texts[0], width).replace("\n", "\n\n")
    assert marked(plain_paragraphs(double_spaced)) == texts[:1]
    assert [wrapped[a:b] for a, b in paragraph_spans(wrapped)] == wrapped.split("\n\n")


@given(st.text("aB .-\n\f\r\t,[1]•"))
def test_unwrapping_keeps_every_letter(text):
    found = "".join(paragraph.text for paragraph in plain_paragraphs(text))
    assert sorted(filter(str.isalpha, found)) == sorted(filter(str.isalpha, text))
    assert [word for a, b in paragraph_spans(text) for word in text[a:b].split()] == text.split()


@pytest.mark.parametrize(
    ("typed", "mended"),
    [
        ("It is one of various fac-\ntors here.", "It is one of various factors here."),
        ("It is a very well-\nknown plan.", "It is a very well-known plan."),
        ("It has both short-\nand long-term aims.", "It has both short- and long-term aims."),
        ("It is known [ 1 2 ] . It lies in [0, 1].", None),
        ("Legal Aid Reaches the High Court\nLawyers met there on Monday.", None),
        ("They need two things from us:\n1. Roads\n2. Bridges", None),
        ("No. 7. Heard March 3, 2020—Decided May 5, 2020\nThe town had closed the road.", None),
        ("Week 1\nWeek 2\nWeek 3\nWeek 4", None),
    ],
)
def test_what_is_joined(typed, mended):
    assert marked(plain_paragraphs(typed)) == (mended or typed).split("\n")


def test_lines_that_are_each_a_block_are_joined(read):
    lines = ["Hi Ann,", *textwrap.wrap(f"{FIRST} {SECOND}", 45)]
    files = {
        "a.eml": "Content-Type: text/html\n\n" + "".join(f"<div>{x}</div>" for x in lines),
        "a.docx": saved.word("".join(word_paragraph(word_run(x)) for x in lines)),
    }
    files["a.eml"] = files["a.eml"].encode("ascii", "xmlcharrefreplace")
    for name, content in files.items():
        assert marked(read(name, content)) == ["Hi Ann,", f"{FIRST} {SECOND}"]


def test_neither_a_line_break_nor_another_size_of_type_ends_a_sentence(read):
    first, second = f"{FIRST} They thanked", "Mayor Lee for her help."
    assert marked(read("a.html", f"<p>{first}<br>{second}")) == [f"{first} {second}"]
    page = [(14 if row == 1 else 11, line) for row, (_, line) in enumerate(LINES[1])]
    assert marked(read("a.pdf", saved.pdf([page]))) == [SECOND]


@pytest.mark.parametrize(
    ("sheet", "rest", "is_shown"),
    [
        (".a {opacity: 0; transition: opacity 1s}", "", True),
        (".a {display: none} @media (min-width: 40em) {.a {display: block}}", "", True),
        (".a {display: none} @media print {.a {display: block}}", "", False),
        (".a {display: none}", "", False),
        (".a {display: none}", "<h1>Floods</h1>", True),
    ],
)
def test_what_a_browser_brings_into_view_is_read(read, sheet, rest, is_shown):
    page = f"<style>{sheet}</style><div class=a>{rest}<p>{FIRST}<p>{SECOND}</div><p>Please wait."
    assert (FIRST in marked(read("a.html", page))) == is_shown
