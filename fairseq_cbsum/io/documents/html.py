"""The main text of a web page, through trafilatura."""

import lxml.etree
import trafilatura

from fairseq_cbsum.io.documents.paragraphs import paragraphs
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.text.wrapping import with_title

# trafilatura's own HTML would turn the code within a sentence into a block.
_TAGS = {"head": "h2", "item": "li", "quote": "blockquote", "row": "tr", "cell": "td", "lb": "br"}
_CODE_BLOCKS = "//code[not(ancestor::p or ancestor::item) or .//lb or contains(., '\n')]"


def read(file: File) -> str:
    """The page's article, without its navigation and its readers' comments."""
    page = file.stream.read(file.limit + 1)
    if len(page) > file.limit:
        raise too_large(file.place, file.limit, "bytes")
    return main_text(page.decode(file.options.encoding) if file.options.encoding else page)


def main_text(page: str | bytes) -> str:
    """The same for a ``page`` in memory."""
    tree = trafilatura.load_html(page)
    title = "" if tree is None else tree.findtext(".//title", "")
    article = trafilatura.bare_extraction(tree, include_comments=False)
    if not isinstance(article, trafilatura.settings.Document):
        return ""
    for code in article.body.xpath(_CODE_BLOCKS):
        code.tag = "pre"
    for element in article.body.iter(*_TAGS):
        element.tag = _TAGS[element.tag]
    body = lxml.etree.tostring(article.body, encoding="unicode", method="html")
    return with_title(title, paragraphs(body))
