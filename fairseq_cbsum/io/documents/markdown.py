"""The prose of a Markdown file, through markdown-it."""

import re

from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin

from fairseq_cbsum.io.documents.paragraphs import paragraphs
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import as_one_record

# Site generators put YAML or TOML before the text.
_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\n[^\n]*[:=].*?\n\1[ \t]*$", re.DOTALL | re.M)


def read(file: File) -> str:
    """Its paragraphs, headings and list items."""
    text = "\n".join(as_one_record(file.lines(), file.place, file.limit))
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(footnote_plugin)
    return paragraphs(parser.render(_FRONT_MATTER.sub("", text)))
