"""The prose of a Markdown file, through markdown-it."""

import re

from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin

from fairseq_cbsum.io.documents.paragraphs import paragraphs
from fairseq_cbsum.io.files import File
from fairseq_cbsum.text.wrapping import with_title

# Site generators put YAML or TOML before the text.
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=[^\n:=]*[:=]).*?\n\1[ \t]*$", re.DOTALL | re.M
)
_TITLE = re.compile(r"""^title ?[:=] *["']?(.*?)["']? *$""", re.MULTILINE)


def read(file: File) -> str:
    """Its paragraphs, headings and list items."""
    text = "\n".join(file.whole())
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(footnote_plugin)
    front = match[0] if (match := _FRONT_MATTER.match(text)) else ""
    title = _TITLE.search(front)
    return with_title(title[1] if title else "", paragraphs(parser.render(text[len(front) :])))
