"""What stands inside a sentence of HTML or of Word's XML and is not plain text."""

import re

from lxml.etree import _Element as Element

from fairseq_cbsum.text.paragraphs import UNREADABLE, scripted

PICTURE = "\ufffc"

_PICTURE_IN_SENTENCE = re.compile(r"(?<=[\w,=(])(\s?)\ufffc+(?=\s?[\w.,;)])|\ufffc(?=\s[a-z])")
# The elements of MathML, and those of Word, whose parts stand in a row.
_ROWS = {"math", "mrow", "mstyle", "mspace", "mi", "mn", "mo", "mtext"}
_ROWS |= {"oMath", "r", "t", "e", "sup", "sub", "num", "den", "deg", "func", "fName", "ins"}


def name_of(element: Element) -> str:
    """The tag of ``element`` without its namespace."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def without_pictures(text: str) -> str:
    """A picture inside a sentence stands for words. One between sentences does not."""
    return _PICTURE_IN_SENTENCE.sub(rf"\1{UNREADABLE}", text).replace(PICTURE, "")


def formula(element: Element) -> str:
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
