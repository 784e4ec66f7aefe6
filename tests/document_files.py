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
        text += "<blockquote type=cite>Is the road open?</blockquote>"
    message = EmailMessage()
    message["From"], message["Subject"] = "bo@example.org", subject
    message.set_content(text, subtype, **options)
    message.add_attachment("An attached note.", filename="note.txt")
    return message.as_bytes()


def word():
    def paragraph(text, style="Normal"):
        run = f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'
        change = f"<w:ins>{run}</w:ins><w:del><w:r><w:delText>Gone.</w:delText></w:r></w:del>"
        return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{change}</w:p>'

    space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    body = paragraph(TITLE) + paragraph("Floods 1", "TOC1") + "".join(map(paragraph, PARAGRAPHS))
    style = '<w:style w:type="paragraph" w:styleId="TOC1"><w:name w:val="toc 1"/></w:style>'
    return zipped(
        {
            "word/document.xml": f"<w:document {space}><w:body>{body}</w:body></w:document>",
            "word/styles.xml": f"<w:styles {space}>{style}</w:styles>",
            "[Content_Types].xml": "<Types/>",
        }
    )


def pdf(pages=None):
    """A page is its lines, each with the size of its type. One sentence runs over both pages."""
    first, second = ([(11, line) for line in lines] for lines in WRAPPED)
    head, note = [(11, "County News, page 1")], [(7, "1 Measured at the mill by our own staff.")]
    if pages is None:
        pages = [[*head, (16, TITLE), *first, second[0], *note], [*head, *second[1:]]]
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for page in pages:
        text = "".join(f"/F {size} Tf 0 -20 Td ({line}) Tj\n" for size, line in page)
        stream = f"BT 50 750 Td\n{text}ET"
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</F {font}>>>>>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{x}\nendobj\n" for n, x in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode("cp1252")
