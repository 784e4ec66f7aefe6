"""Documents as they are saved: web pages, Markdown, e-mail, PDF and Word.

Each becomes its main text, with one line for a paragraph or a heading.
"""

import re
import warnings
from importlib import import_module
from typing import Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.text.characters import normalized
from fairseq_cbsum.text.paragraphs import Paragraph

Kind = Literal["html", "markdown", "mail", "pdf", "word"]

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "html": (".html", ".htm", ".xhtml"),
    "markdown": (".md", ".markdown"),
    "mail": (".eml", ".mht", ".mhtml"),
    "pdf": (".pdf",),
    "word": (".docx",),
}
_NAMES = {
    "html": "a web page",
    "markdown": "Markdown",
    "mail": "an e-mail",
    "pdf": "a PDF",
    "word": "a Word file",
}
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*|<!--[^>]*-->\s*)*<(!doctype html|html)\b", re.I)
_MAIL_HEADER = re.compile(r"(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*){2,}")
_MAIL_FIELD = re.compile(r"^(mime-version|message-id|received):", re.I | re.M)


def document_kind(file: File) -> Kind | None:
    """The kind of document that ``file`` is by its content or else its name, if it is one."""
    head = file.stream.head
    if head.startswith(b"%PDF-"):
        return "pdf"
    if head.startswith(b"PK\3\4") and b"word/document" in head:
        return "word"
    for kind, suffixes in _SUFFIXES.items():
        if file.suffix in suffixes:
            return kind
    if _HTML_START.match(file.head):
        return "html"
    header = _MAIL_HEADER.match(file.head)
    return "mail" if header and _MAIL_FIELD.search(header[0]) else None


def read_document(file: File, kind: Kind) -> list[Paragraph]:
    """The main text of ``file``, which is a document of that ``kind``.

    Raises:
        CbsumError: If it is damaged, too long or without text, or the extra is not installed.
    """
    try:
        # The libraries warn of their own affairs, and each has error classes of its own.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            text: str = import_module(f"{__name__}.{kind}").read(file)
    except ImportError as error:
        raise CbsumError(
            f"{file.place}: {_NAMES[kind]} needs the extra [documents]: "
            f'pip install ".[documents]" in a checkout ({error})'
        ) from None
    except (CbsumError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise CbsumError(f"{file.place}: cannot be read as {_NAMES[kind]} ({cause})") from error
    if len(text) > file.limit:
        raise too_large(file.place, file.limit)
    if not text.strip():
        scan = "; a scan has to go through OCR first" * (kind == "pdf")
        raise CbsumError(f"{file.place}: no text was found in it, read as {_NAMES[kind]}{scan}")
    text = normalized(text.encode(errors="replace").decode())
    return [Paragraph(line) for line in text.split("\n") if line]
