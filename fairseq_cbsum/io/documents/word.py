"""The text that Word shows of a file, from its XML."""

import re
import zipfile
from collections.abc import Iterator
from itertools import groupby

import lxml.etree
from lxml.etree import _Element as Element

from fairseq_cbsum.io.documents import PICTURE, formula, name_of, scripted, without_pictures
from fairseq_cbsum.io.files import File, too_large
from fairseq_cbsum.text.sentences import Mark, Paragraph, unwrapped

# Word writes about this many bytes of XML for one character of text.
_BYTES_A_CHARACTER = 5
_PARTS: dict[str, Mark | None] = {
    r"word/document\d*\.xml": None,
    r"word/(foot|end)notes\.xml": "small print",
    r"word/(head|foot)er\d*\.xml": "running head",
}
_STYLES: dict[str, Mark] = {
    "heading|title|subtitle": "heading",
    "caption": "caption",
    "toc|table of figures": "page furniture",
}
_SIGNS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SIGNS |= dict.fromkeys(("drawing", "pict", "object", "AlternateContent"), PICTURE)
# What the font Symbol shows for each code from 0x20, and from 0xA0.
_SYMBOL = dict(
    enumerate(
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾"
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
        0x20,
    )
)
_SYMBOL |= enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", 0xA0)

Properties = dict[str, str]


def read(file: File) -> list[Paragraph]:
    """Its text with tracked changes accepted, then its footnotes, headers and footers."""
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        most = _BYTES_A_CHARACTER * file.limit
        names = [x for x in archive.namelist() if re.fullmatch(r"word/\w+\.xml", x)]
        if sum(archive.getinfo(name).file_size for name in names) > most:
            raise too_large(file.place, most, "unpacked bytes")
        parser = lxml.etree.XMLParser(resolve_entities=False)
        parts = {name: lxml.etree.fromstring(archive.read(name), parser) for name in names}
    styles: dict[str, Properties] = {}
    for style in parts.get("word/styles.xml", []):
        styles[_value(style, "styleId")] = _properties(style) | _properties(style.find("{*}rPr"))
    return [
        paragraph
        for pattern, mark in _PARTS.items()
        for name, part in parts.items()
        if re.fullmatch(pattern, name)
        for (own, _), blocks in groupby(_blocks(part, styles, mark), lambda block: block[1:])
        for paragraph in unwrapped([text for text, *_ in blocks], own)
    ]


def _blocks(
    part: Element, styles: dict[str, Properties], mark: Mark | None
) -> Iterator[tuple[str, Mark | None, Element]]:
    """Each paragraph's text and mark, and an element that it shares with those it may join."""
    # A text box is stored twice, once for older programs.
    lxml.etree.strip_elements(part, "{*}Fallback", "{*}moveFrom", "{*}rt")
    cells = {x for row in part.iter("{*}tr") if len(row.findall("{*}tc")) > 1 for x in row}
    text = ""
    for paragraph in part.iter("{*}p"):
        name = _properties(paragraph.find("{*}pPr")).get("pStyle", "")
        style = _style(name, styles)
        # The paragraphs of a text box lie inside a run.
        runs = paragraph.iterancestors("{*}r", "{*}del")
        if any(name_of(x) == "del" or _is_hidden(_properties(x.find("{*}rPr"))) for x in runs):
            continue
        text += _text(paragraph, style, styles)
        # Where a paragraph's end is deleted, or its text is a drop cap, the next one goes on.
        frame = paragraph.find("{*}pPr/{*}framePr")
        is_cap = frame is not None and _value(frame, "dropCap") in ("drop", "margin")
        if is_cap or paragraph.find("{*}pPr/{*}rPr/{*}del") is not None:
            continue
        own = [x for start, x in _STYLES.items() if re.match(start, style.get("name", name), re.I)]
        own += ["table cell"] if paragraph.getparent() in cells else []
        is_apart = own or "numPr" in style | _properties(paragraph.find("{*}pPr"))
        group = paragraph if is_apart else paragraph.getparent()
        yield without_pictures(text), mark or next(iter(own), None), group
        text = ""
    yield without_pictures(text), mark, part


def _text(element: Element, style: Properties, styles: dict[str, Properties]) -> str:
    name = name_of(element)
    if name in ("del", "pPr", "rPr") or name in _SIGNS:
        is_floating = name in _SIGNS and element.find(".//{*}anchor") is not None
        return "" if is_floating else _SIGNS.get(name, "")
    if name == "sym":
        return _in_symbols(chr(int(_value(element, "char"), 16)), _value(element, "font"))
    if name in ("t", "oMath"):
        return (element.text or "") if name == "t" else formula(element)
    text = "".join(_text(child, style, styles) for child in element)
    if name != "r":
        return text
    own = _properties(element.find("{*}rPr"))
    own = style | _style(own.get("rStyle", ""), styles) | own
    if _is_hidden(own):
        return ""
    if re.match("Symbol$|W(ing|eb)dings", own.get("rFonts", "")):
        text = _in_symbols(text, own["rFonts"])
    sign = {"superscript": "^", "subscript": "_"}.get(own.get("vertAlign", ""))
    return scripted(text, sign) if sign else text


def _in_symbols(text: str, font: str) -> str:
    """What ``font`` shows for ``text``. Word stores a code as it is, or with 0xF000 added."""
    signs = _SYMBOL if font == "Symbol" else {0x20: " "}
    return re.sub("[ -\xff\uf020-\uf0ff]", lambda x: signs.get(ord(x[0]) % 256, PICTURE), text)


def _is_hidden(run: Properties) -> bool:
    return any(
        run.get(x, "0") not in ("0", "false", "off") for x in ("vanish", "strike", "dstrike")
    )


def _style(name: str, styles: dict[str, Properties], depth: int = 10) -> Properties:
    own = styles.get(name, {})
    return _style(own["basedOn"], styles, depth - 1) | own if depth and "basedOn" in own else own


def _properties(element: Element | None) -> Properties:
    children = [] if element is None else element
    return {name_of(x): _value(x, "val") or _value(x, "ascii") for x in children}


def _value(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith("}" + name)), "")
