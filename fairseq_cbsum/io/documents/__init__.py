"""Documents as they are saved: web pages, Markdown, e-mail, PDF and Word.

A reader gives all the text that a person would see and nothing else, in paragraphs with marks.
The readers share how exponents, pictures and formulas inside a sentence are written.
"""

import re
import warnings
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File, too_large
from fairseq_cbsum.text import normalized, without_controls
from fairseq_cbsum.text.sentences import UNREADABLE, Paragraph, main_text

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

Kind = Literal["html", "markdown", "mail", "pdf", "word"]


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    # By name, since the libraries are optional and slow to load.
    reader: str
    libraries: str


_WEB = "lxml cssselect2 trafilatura markdown-it-py mdit-py-plugins"
FORMATS: dict[Kind, _Format] = {
    "html": _Format("a web page", (".html", ".htm", ".xhtml"), "web:read_page", _WEB),
    "markdown": _Format("Markdown", (".md", ".markdown"), "web:read_markdown", _WEB),
    "mail": _Format("an e-mail", (".eml", ".mht", ".mhtml"), "web:read_mail", _WEB),
    "pdf": _Format("a PDF", (".pdf",), "pdf:read", "pypdfium2"),
    "word": _Format("a Word file", (".docx",), "word:read", "lxml"),
}

_SCRIPTS = {"^": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁽⁾", "_": "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₍₎"}
_SAME_ON_THE_LINE = re.compile(r"st|nd|rd|th|\[.*|\W*")
PICTURE = "\ufffc"
_PICTURE_IN_SENTENCE = re.compile(r"(?<=[\w,=(])(\s?)\ufffc+(?=\s?[\w.,;)])|\ufffc(?=\s[a-z])")
# The elements of MathML, and those of Word, whose parts stand in a row.
_ROWS = {"math", "mrow", "mstyle", "mspace", "mi", "mn", "mo", "mtext"}
_ROWS |= {"oMath", "r", "t", "e", "sup", "sub", "num", "den", "deg", "func", "fName", "ins"}


def read_document(file: File, kind: Kind) -> list[Paragraph]:
    """The paragraphs of ``file``, which is a document of that ``kind``.

    Raises:
        CbsumError: If it is damaged, too long or mostly unreadable, or a library is missing.
    """
    name, _, reader, libraries = FORMATS[kind]
    try:
        # The libraries warn of their own affairs, and each has error classes of its own.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found: list[Paragraph] = resolve_name(f"{__name__}.{reader}")(file)
    except ImportError as error:
        raise CbsumError(f"{file.place}: {name} needs: pip install {libraries} ({error})") from None
    except (CbsumError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise CbsumError(f"{file.place}: cannot be read as {name} ({cause})") from error
    if sum(len(paragraph.text) for paragraph in found) > file.limit:
        raise too_large(file.place, file.limit)
    found = [Paragraph(" ".join(normalized(without_controls(x)).split()), y) for x, y in found]
    text = main_text(found)
    if 2 * text.count(UNREADABLE) >= sum(map(str.isalpha, text)):
        advice = "; a scan has to go through OCR first" if kind == "pdf" else ""
        raise CbsumError(f"{file.place}: no text was found in most of it, read as {name}{advice}")
    return [paragraph for paragraph in found if paragraph.text]


def scripted(text: str, sign: str) -> str:
    """``text`` as an exponent, if ``sign`` is ``^``, or as an index, if it is ``_``."""
    core = text.strip()
    if re.fullmatch(r"[-−–+()0-9]+(?:, ?[0-9]+)*", core):
        return text.translate(str.maketrans("0123456789+-−–()", _SCRIPTS[sign]))
    if _SAME_ON_THE_LINE.fullmatch(core):
        return text
    is_one_piece = core.isalnum() or core[0] + core[-1] == "()"
    return text.replace(core, f"{sign}{core}" if is_one_piece else f"{sign}({core})")


def name_of(element: "Element") -> str:
    """The tag of ``element`` without its namespace."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def without_pictures(text: str) -> str:
    """A picture inside a sentence stands for words. One between sentences does not."""
    return _PICTURE_IN_SENTENCE.sub(rf"\1{UNREADABLE}", text).replace(PICTURE, "")


def formula(element: "Element") -> str:
    """A formula on one line, as far as it can be written so."""
    name = name_of(element)
    parts = [formula(x) for x in element if not name_of(x).endswith(("Pr", "del"))]
    groups = [part if part.replace(".", "").isalnum() else f"({part})" for part in parts]
    match name, parts:
        case "semantics", [shown, *_]:
            return shown
        case "msup" | "sSup", [base, exponent]:
            return base + scripted(exponent, "^")
        case "msub" | "sSub", [base, index]:
            return base + scripted(index, "_")
        case "mfrac" | "f", [_, _]:
            return f"({'/'.join(groups)})"
        case ("msqrt", _) | ("rad", ["", _]):
            return f"√({''.join(parts)})"
        case "d", [inner] if element.find("{*}dPr/{*}begChr") is None:
            return f"({inner})"
    return (element.text or "").strip() + "".join(parts) if name in _ROWS else UNREADABLE
