"""One small article, as each kind of document saves it."""

import textwrap
from email.message import EmailMessage

from corpus_files import zipped

TITLE = "Floods close the valley road"
PARAGRAPHS = [
    "The river rose by two metres on Monday, and the county closed the valley road to all traffic "
    "for the first time in a decade. Crews from Café Noir helped forty families to leave.",
    "Engineers expect the water to fall by Friday, when they will inspect the old stone bridge "
    "and decide whether buses can cross it again before the end of the month.",
]
WRAPPED = [textwrap.wrap(paragraph, 60) for paragraph in PARAGRAPHS]


def html(charset="utf-8"):
    first, second = PARAGRAPHS
    first = first.replace("two metres", "<code>two</code> <a href='/m'>metres</a>")
    page = f"""<!DOCTYPE html><html><head><meta charset="{charset}"><title>{TITLE}</title>
    <script>var tracker = "Nothing to see here.";</script></head><body>
    <nav><ul><li><a href="/">Home</a></li><li><a href="/news">All of our news.</a></li></ul></nav>
    <article><h1>{TITLE}</h1><p>{first}</p><pre><code>level = 2\nprint(level)</code></pre>
    <p>{second}</p></article><footer><p>All rights reserved.</p></footer></body></html>"""
    return page.encode(charset)


def markdown():
    first, second = ("\n".join(lines) for lines in WRAPPED)
    first = first.replace("two metres", "`two` [metres](https://example.org)[^1]")
    return (
        f'+++\ntitle = "{TITLE}"\n+++\n\n{first}\n\n```\nlevel = 2\n```\n\n<!-- A draft. -->\n\n'
        f"| day | level |\n|---|---|\n| 1 | 2 |\n\n{second}\n\n[^1]: Or six feet.\n"
    )


def mail(subtype="plain", subject=TITLE, **options):
    lines = ["Dear Ann,", "", *WRAPPED[0], "", *WRAPPED[1], "", "See you,", "Bo Li", "County Hall"]
    quoted = ["On Mon, 2 Mar 2020 at 10:00, Ann <ann@example.org> wrote:", "> Is the road open?"]
    text = "\n".join([*lines, "", *quoted])
    if subtype == "html":
        text = "".join(f"<div>{x}</div>" for x in ["Dear Ann,", *PARAGRAPHS, "See you,<br>Bo Li"])
        text += f"{quoted[0]}<blockquote type=cite>Is the road open?</blockquote>"
    message = EmailMessage()
    message["From"], message["Subject"] = "bo@example.org", subject
    message.set_content(text, subtype, **options)
    message.add_attachment("An attached note.", filename="note.txt")
    return message.as_bytes()


def word_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def word_paragraph(runs, style="Normal", properties=""):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/>{properties}</w:pPr>{runs}</w:p>'


def word(body=None):
    if body is None:
        deleted = "<w:del><w:r><w:delText>Gone.</w:delText></w:r></w:del>"
        body = word_paragraph(word_run(TITLE), "H1") + word_paragraph(word_run("Floods 1"), "TOC1")
        body += "".join(
            word_paragraph(f"<w:ins>{word_run(x)}</w:ins>{deleted}") for x in PARAGRAPHS
        )
    spaces = (
        'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
        'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
    )
    styles = {
        "H1": '<w:name w:val="heading 1"/>',
        "TOC1": '<w:name w:val="toc 1"/>',
        "Secret": "<w:rPr><w:vanish/></w:rPr>",
        "Hint": '<w:basedOn w:val="Secret"/>',
    }
    styles = "".join(f'<w:style w:styleId="{name}">{x}</w:style>' for name, x in styles.items())
    return zipped(
        {
            "word/document.xml": f"<w:document {spaces}><w:body>{body}</w:body></w:document>",
            "word/styles.xml": f"<w:styles {spaces}>{styles}</w:styles>",
            "[Content_Types].xml": "<Types/>",
        }
    )


# A picture that fills the page, between two pieces of text.
SCAN = f"ET q 600 0 0 800 0 0 cm BI/W 64/H 1/BPC 8/CS/G/F/AHx ID {'80ff' * 32}> EI Q BT 50 750 Td"


def pdf(pages=None):
    """A page is its lines, each with the size of its type, and operators as they are.

    By default one sentence runs over a footnote and the head of the second page.
    """
    first, second = ([(11, line) for line in lines] for lines in WRAPPED)
    if pages is None:
        head, note = (11, "County News, page 1"), (7, "1 Measured at the mill by our own staff.")
        pages = [[head, (16, TITLE), *first, (11, ""), second[0], note], [head, *second[1:]]]
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for page in pages:
        lines = [x if isinstance(x, str) else pdf_line(*x) for x in page]
        stream = "\n".join(["BT 50 750 Td", *lines, "ET"])
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</F {font}>>>>>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{x}\nendobj\n" for n, x in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode("cp1252")


def pdf_line(size, text):
    return f"/F {size} Tf 0 -{size + 4} Td <{text.encode('cp1252').hex()}> Tj"
