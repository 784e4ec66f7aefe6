"""The visible text of HTML: a web page, a part of a mail, or what Markdown is rendered as."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

import cssselect2
import lxml.etree
import lxml.html
import tinycss2.color3
import webencodings
from lxml.html import HtmlElement

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.documents import PICTURE, formula, name_of, scripted, without_pictures
from fairseq_cbsum.io.files import File, too_large
from fairseq_cbsum.limits import MAX_STYLE_MATCHES, MAX_TAGS
from fairseq_cbsum.text import without_controls
from fairseq_cbsum.text.sentences import Mark, Paragraph, is_wrapped, unwrapped

# trafilatura is slow on a larger page, all of which then counts as its article.
_MOST_TAGS_TO_JUDGE = 30_000
_BLOCKS = re.compile(
    "p|div|h[1-6r]|[uod]l|li|d[td]|t[rdh]|table|(fig)?caption|figure|blockquote|pre|section|article"
    "|aside|nav|main|header|footer|address|details|summary|form|fieldset|legend|center|body"
)
_UNSEEN = re.compile("title|(no)?script|style|template|select|textarea|iframe|del|s|strike|r[tp]")
_HIDING = re.compile(
    r";(display:none|(opacity|max-height):0(px)?|(left|text-indent):-\d{4,}px|clip:rect\([01].*?"
    r"|text-decoration(-line)?:[^;]*line-through[^;]*);"
)
_INHERITED = ("visibility", "font-size", "color", "bg")
_SPANS = {"super": "sup", "sub": "sub", "block": "div"}
_colour = lru_cache(tinycss2.color3.parse_color)
_MARKS: dict[Mark, str] = {
    "heading": "//h1 | //h2 | //h3 | //h4 | //h5 | //h6",
    "caption": "//figcaption | //caption",
    # The cells of a table that lays out a page hold blocks, or stand alone in their rows.
    "table cell": "//tr[*[2]]/*[not(p or div or table or br)]",
    "small print": "//*[@class = 'footnotes' or @role = 'doc-endnotes']",
    "page furniture": "//nav | //footer | //aside",
    "quoted mail": "//blockquote[@type = 'cite' or contains(@class, 'gmail_quote')]",
}
_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^<>]{0,200}(?:charset|encoding)=["']?([\w-]+)""", re.I)
# Site generators put YAML or TOML before the text.
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+) *\n(?:(?:[\w.-]+ *[:=].*|[][ \t#-].*|)\n)+?\1 *\n")
_TITLE = re.compile(r"""^title ?[:=] *["']?(.*)""", re.MULTILINE)


def read(file: File) -> list[Paragraph]:
    """All of a web page, with a mark on what is not its article."""
    page = file.stream.read(file.limit + 1)
    if len(page) > file.limit:
        raise too_large(file.place, file.limit, "bytes")
    return page_paragraphs(decoded(page, None, file))


def read_markdown(file: File) -> list[Paragraph]:
    """What a Markdown file shows when it is rendered, below the title in its front matter."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin

    text = "\n".join(file.whole())
    front = _FRONT_MATTER.match(text)
    titles = [
        Paragraph(x.rstrip("\"' "), "heading") for x in _TITLE.findall(front[0] if front else "")
    ]
    # A tag that is never closed, as in Vec<String>, is text. U+FDD0 hides it from the parser.
    outside_code = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text).lower()
    tags = {"br", "hr", "img", "p", "li", *re.findall(r"</([\w-]+)>", outside_code)}
    text = re.sub(
        r"<(?=([A-Za-z][\w-]*)[\s/>])",
        lambda tag: "<" if tag[1].lower() in tags else "\ufdd0",
        text[front.end() if front else 0 :],
    )
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(footnote_plugin)
    return titles + paragraphs(parser.render(text).replace("\ufdd0", "&lt;"))


def decoded(data: bytes, label: str | None, file: File) -> str:
    """``data`` in the charset that a browser takes ``label`` for, unless it is plainly UTF-8."""
    declared = _CHARSET.search(data[:4096])
    named = webencodings.lookup(label or (declared[1].decode() if declared else ""))
    if file.options.encoding or not named:
        named = file.options.text_encoding
    for encoding in [named] if data.isascii() else [webencodings.UTF8, named]:
        try:
            return str(webencodings.decode(data, encoding, "strict")[0])
        except UnicodeError:
            continue
    raise CbsumError(
        f"{file.place}: the text is not {named.name}; name its charset with --encoding"
    )


def paragraphs(html: str) -> list[Paragraph]:
    """The paragraphs that a browser shows of ``html``."""
    return [paragraph for paragraph, _ in _blocks(_visible(_parsed(html)))]


def page_paragraphs(html: str) -> list[Paragraph]:
    """The same below the page's title. trafilatura only judges which of them are the article."""
    import trafilatura

    root = _parsed(html)
    title = " ".join(root.findtext("head/title", "").split())
    blocks = list(_blocks(_visible(root)))
    article = ""
    if html.count("<") <= _MOST_TAGS_TO_JUDGE:
        article = trafilatura.extract(root, favor_recall=True, include_comments=False) or ""
    phrases = {phrase for line in article.split("\n") for phrase in _phrases(line)}
    found, sizes = [], Counter[str]()
    for paragraph, container in blocks:
        own = _phrases(paragraph.text)
        is_title = paragraph.mark == "heading" and paragraph.text in title
        found.append(not article or is_title or 2 * len(own & phrases) >= len(own))
        sizes[container] += len(own & phrases)
    # An article may go on in another container of the same class.
    main = max(sizes, key=sizes.__getitem__, default="")
    marked = [
        x if is_found or (main and container == main) else Paragraph(x.text, "page furniture")
        for (x, container), is_found in zip(blocks, found, strict=True)
    ]
    has_title = any(x.mark == "heading" and x.text in title for x in marked)
    return marked if has_title or not marked else [Paragraph(title, "heading"), *marked]


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W\d]+", text)
    return {tuple(words[i : i + 3]) for i in range(max(1, len(words) - 2))}


def _parsed(html: str) -> HtmlElement:
    if html.count("<") > MAX_TAGS:
        raise ValueError(f"it has more than {MAX_TAGS:,} tags")
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    # A browser also shows what follows the end of the page.
    html = re.sub(r"(?i)</(html|body)>", "", without_controls(html))
    root = lxml.html.document_fromstring(f"<html>{html}".encode(), parser)
    if parser.error_log.filter_from_fatals():
        raise ValueError("its tags are nested past the greatest depth that can be read")
    return root


def _visible(root: HtmlElement) -> HtmlElement:
    """Take the hidden text out of ``root``, and write out its exponents and formulas."""
    # A style sheet may give the page a colour in ways that are not followed here.
    is_styled = root.xpath("//link[@rel = 'stylesheet'] | //style[contains(., 'background')]")
    inherited = {None: {"bg": "unknown" if is_styled else "white"}}
    frames = _frames(root)
    for element, own in _styles(root):
        # What is set to move or fade is on its way into view.
        if any(name.startswith(("animation", "transition")) for name in own):
            own = {name: own[name] for name in own.keys() - {"opacity", "visibility"}}
        style = inherited[element] = dict(inherited[element.getparent()])
        style.update({x: own[x] for x in _INHERITED if own.get(x, "inherit") != "inherit"})
        is_unseen = _UNSEEN.fullmatch(str(element.tag)) or element.get("hidden") is not None
        if element in frames and not _UNSEEN.fullmatch(element.tag):
            style.pop("visibility", None)
        elif is_unseen or _HIDING.search(";".join(["", *map(":".join, own.items()), ""])):
            style["display"] = "none"
        colour = _colour(style.get("color", ""))
        if (
            "display" in style
            or style.get("visibility") == "hidden"
            or re.fullmatch(r"0[a-z%]*|1px", style.get("font-size", ""))
            or (colour and colour in (_colour("transparent"), _colour(style["bg"])))
        ):
            element.text = None
            for child in element:
                child.tail = None
        if "display" in style or (element.tag == "div" and own.get("display") == "inline"):
            element.tag = "span"
        elif element.tag == "span":
            element.tag = _SPANS.get(own.get("vertical-align") or own.get("display", ""), "span")
        if element.tag in ("sup", "sub", "q"):
            style["levels"] = style.get("levels", "") + "|"
            element.tag = element.tag if len(style["levels"]) < 5 else "span"
    for element in reversed(list(root.iter("sup", "sub", "math", "img", "svg", "q"))):
        text = formula(element) if element.tag == "math" else element.text_content()
        if element.tag in ("sup", "sub"):
            text = scripted(text, "^" if element.tag == "sup" else "_")
        # An emoji is often a picture with itself as its text.
        picture = element.get("alt") if len(element.get("alt", "")) == 1 else PICTURE
        text = {"img": picture, "svg": PICTURE, "q": f"“{text}”"}.get(element.tag, text)
        element.clear(keep_tail=True)
        element.tag, element.text = "span", text
    return root


def _frames(root: HtmlElement) -> set[HtmlElement]:
    """The elements around the page's whole article. If one is hidden, a script shows it."""
    parts = root.xpath("//article | //h1") or (root.xpath("//script") and root.xpath("//p"))
    frames = {root, *root.iter("body")}
    if parts:
        first, last = ({x, *x.iterancestors()} for x in (parts[0], parts[-1]))
        sizes = {x: len(x.xpath(".//p")) for x in first & last}
        frames |= {x for x, size in sizes.items() if 2 * size > sizes[root]}
    return frames


def _screen_rules(rules: list[Any]) -> Iterator[Any]:
    """The rules of a style sheet that hold on a wide screen."""
    for rule in rules:
        is_group = rule.type == "at-rule" and rule.lower_at_keyword in (
            "media",
            "supports",
            "layer",
        )
        if rule.type == "qualified-rule":
            yield rule
        elif is_group and not re.search(
            "print|max-|prefers|<|not ", tinycss2.serialize(rule.prelude)
        ):
            yield from _screen_rules(tinycss2.parse_rule_list(rule.content or []))


def _styles(root: HtmlElement) -> Iterator[tuple[HtmlElement, dict[str, str]]]:
    """Each element with what the page's own style sheets and its attribute declare of it."""
    matcher, alike = cssselect2.Matcher(), Counter[object]()
    # KaTeX writes each formula twice, and Markdown adds an arrow to each footnote.
    sheets = [".katex-html, .footnote-backref, .sr-only, dialog:not([open]) {display: none}"]
    sheets += root.xpath("//style[not(@media = 'print') and not(ancestor::noscript)]/text()")
    for rule in _screen_rules(tinycss2.parse_stylesheet("\n".join(sheets))):
        try:
            for selector in cssselect2.compile_selector_list(rule.prelude):
                if selector.pseudo_element is None:
                    alike[selector.id or selector.class_name or selector.local_name] += 1
                    matcher.add_selector(selector, tinycss2.serialize(rule.content))
        except cssselect2.SelectorError:
            continue
    if max(alike.values()) * root.xpath("count(//*)") > MAX_STYLE_MATCHES:
        raise ValueError("it has too many rules of style for so many tags")
    matched = [
        (x.etree_element, [match[3] for match in matcher.match(x)])
        for x in cssselect2.ElementWrapper.from_html_root(root).iter_subtree()
    ]
    for element, rules in matched:
        css = ";".join([*rules, element.get("style", "")]).lower()
        css = re.sub(r"background(-color|-image)?", "bg", re.sub(r"\s|!\s*important", "", css))
        own = {
            x: element.get(y) for x, y in (("bg", "bgcolor"), ("color", "color")) if element.get(y)
        }
        yield element, own | dict(x.partition(":")[::2] for x in css.split(";"))


def _blocks(root: HtmlElement) -> Iterator[tuple[Paragraph, str]]:
    """Each paragraph with the class of the element that contains its block."""
    for (mark, container, _), run in groupby(_texts(root), lambda block: block[1:]):
        texts = [text for text, *_ in run]
        found = [Paragraph(x, mark) for x in texts] if mark == "code" else unwrapped(texts, mark)
        yield from ((paragraph, container) for paragraph in found)


def _texts(root: HtmlElement) -> Iterator[tuple[str, Mark | None, str, HtmlElement | None]]:
    """Each block's text, mark and container, and the block itself if it cannot be a mere line."""
    own = {element: mark for mark, path in _MARKS.items() for element in root.xpath(path)}
    blocks: list[tuple[HtmlElement, Mark | None]] = [(root, None)]
    pieces: list[str] = []
    for event, element in lxml.etree.iterwalk(root, ("start", "end")):
        block, mark = blocks[-1]
        if _BLOCKS.fullmatch(name_of(element)) or element is root:
            text, pieces = without_pictures("".join(pieces)), []
            container = "" if block is root else block.getparent().get("class", "")
            is_code = block.tag == "pre" and (
                block.find("code") is not None or not _is_prose(text.split("\n"))
            )
            if text.strip():
                apart = None if block.tag in ("p", "div") else block
                yield text.strip(), mark or ("code" if is_code else None), container, apart
            if event == "end":
                blocks.pop()
            else:
                blocks.append((element, mark or own.get(element)))
        text = (element.text if event == "start" else element.tail) or ""
        if event == "start" and element.tag == "br":
            pieces.append("\n")
        else:
            pieces.append(
                text if blocks and blocks[-1][0].tag == "pre" else re.sub(r"\s+", " ", text)
            )


def _is_prose(lines: list[str]) -> bool:
    return is_wrapped(lines) or 2 * sum(x.endswith(".") for x in lines) > sum(map(bool, lines))
