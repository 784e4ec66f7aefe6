"""Web pages, Markdown and e-mail, all of which are shown as HTML or may hold it."""

import email.policy
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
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
from fairseq_cbsum.text import sentences, without_controls
from fairseq_cbsum.text.sentences import Mark, Paragraph, joined, plain_paragraphs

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
# KaTeX writes each formula twice, and Markdown adds an arrow to each footnote.
_DEFAULT_SHEET = ".katex-html, .footnote-backref, .sr-only, dialog:not([open]) {display: none}"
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

_PREFIX = re.compile(r"\b(?:(re|aw|sv|antw|odp|res)|fwd?|wg|tr|rv|enc|doorst) ?:", re.IGNORECASE)
_FORWARD = re.compile(r"\W*(?:(?:begin )?forwarded message|weitergeleitete nachricht)\W*", re.I)
_ATTRIBUTION = re.compile(r"(?=.*(?:@|\d:\d\d)).*\b(?:wrote|schr\w+|écrit|escr\w+)\b.*:")
_SENDER = re.compile(r"\W*(?:From|Von|De|Da|Van) ?: ")
_HEADER = re.compile(
    r"\W*(?:From|Sent|Date|To|Cc|Subject|Von|Gesendet|An|Betreff|De|Envoyé|À|Objet) ?: |-{3}"
)
_SUBJECT = re.compile(r"(?s)(?=.*(?:@|\d:\d\d|Sent: )).*\n(?:Subject|Betreff|Objet|Asunto) ?:")
_QUOTE_MARKS = re.compile(r"^ ?(?:> ?)*>(?![\d=]) ?")


def read_page(file: File) -> list[Paragraph]:
    """All of a web page, with a mark on what is not its article."""
    page = file.stream.read(file.limit + 1)
    if len(page) > file.limit:
        raise too_large(file.place, file.limit, "bytes")
    return _page(_decoded(page, None, file))


def read_markdown(file: File) -> list[Paragraph]:
    """What a Markdown file shows when it is rendered, below the title in its front matter."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin

    text = "\n".join(file.whole())
    front = _FRONT_MATTER.match(text)
    titles = [x.rstrip("\"' ") for x in _TITLE.findall(front[0])] if front else []
    # A tag that is never closed, as in Vec<String>, is text. U+FDD0 hides it from the parser.
    outside_code = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text).lower()
    tags = {"br", "hr", "img", "p", "li", *re.findall(r"</([\w-]+)>", outside_code)}
    text = re.sub(
        r"<(?=([A-Za-z][\w-]*)[\s/>])",
        lambda tag: "<" if tag[1].lower() in tags else "\ufdd0",
        text[front.end() if front else 0 :],
    )
    parser = MarkdownIt().enable(["table", "strikethrough"]).use(footnote_plugin)
    body = _paragraphs(parser.render(text).replace("\ufdd0", "&lt;"))
    return [Paragraph(title, "heading") for title in titles] + body


def read_mail(file: File) -> list[Paragraph]:
    """Its subject and all of its inline parts."""
    with file.seekable() as source:
        return _message(email.message_from_binary_file(source, policy=email.policy.default), file)


def _decoded(data: bytes, label: str | None, file: File) -> str:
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
    raise CbsumError(f"{file.place}: the text is not {named.name}; give its charset as --encoding")


def _paragraphs(html: str) -> list[Paragraph]:
    """The paragraphs that a browser shows of ``html``."""
    return [paragraph for paragraph, _ in _blocks(_visible(_parsed(html)))]


def _page(html: str) -> list[Paragraph]:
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
    _apply_styles(root)
    for element in reversed(list(root.iter("sup", "sub", "math", "img", "svg", "q"))):
        if element.tag == "math":
            text = formula(element)
        elif element.tag == "q":
            text = f"“{element.text_content()}”"
        elif element.tag in ("sup", "sub"):
            text = scripted(element.text_content(), "^" if element.tag == "sup" else "_")
        else:
            # An emoji is often a picture with itself as its text.
            text = element.get("alt") if len(element.get("alt", "")) == 1 else PICTURE
        element.clear(keep_tail=True)
        element.tag, element.text = "span", text
    return root


def _apply_styles(root: HtmlElement) -> None:
    """Empty what the styles hide, and give each element the tag that it is shown as."""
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
        declarations = "".join(f";{name}:{value};" for name, value in own.items())
        is_unseen = _UNSEEN.fullmatch(str(element.tag))
        if element in frames and not is_unseen:
            style.pop("visibility", None)
        elif is_unseen or "hidden" in element.attrib or _HIDING.search(declarations):
            style["display"] = "none"
        if _is_invisible(style):
            element.text = None
            for child in element:
                child.tail = None
        if "display" in style or (element.tag == "div" and own.get("display") == "inline"):
            element.tag = "span"
        elif element.tag == "span":
            element.tag = _SPANS.get(own.get("vertical-align") or own.get("display", ""), "span")
        # Writing these out copies their text at each level, and tags that stay open nest deeply.
        if element.tag in ("sup", "sub", "q"):
            style["levels"] = style.get("levels", "") + "|"
            element.tag = element.tag if len(style["levels"]) < 5 else "span"


def _is_invisible(style: dict[str, str]) -> bool:
    colour = _colour(style.get("color", ""))
    return bool(
        "display" in style
        or style.get("visibility") == "hidden"
        or re.fullmatch(r"0[a-z%]*|1px", style.get("font-size", ""))
        or (colour and colour in (_colour("transparent"), _colour(style["bg"])))
    )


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
        if rule.type == "qualified-rule":
            yield rule
        elif rule.type == "at-rule" and rule.lower_at_keyword in ("media", "supports", "layer"):
            condition = tinycss2.serialize(rule.prelude)
            if not re.search("print|max-|prefers|<|not ", condition):
                yield from _screen_rules(tinycss2.parse_rule_list(rule.content or []))


def _styles(root: HtmlElement) -> Iterator[tuple[HtmlElement, dict[str, str]]]:
    """Each element with what the page's own style sheets and its attribute declare of it."""
    matcher, alike = cssselect2.Matcher(), Counter[object]()
    sheets = root.xpath("//style[not(@media = 'print') and not(ancestor::noscript)]/text()")
    for rule in _screen_rules(tinycss2.parse_stylesheet("\n".join([_DEFAULT_SHEET, *sheets]))):
        try:
            for selector in cssselect2.compile_selector_list(rule.prelude):
                if selector.pseudo_element is None:
                    alike[selector.id or selector.class_name or selector.local_name] += 1
                    matcher.add_selector(selector, tinycss2.serialize(rule.content))
        except cssselect2.SelectorError:
            continue
    if max(alike.values()) * root.xpath("count(//*)") > MAX_STYLE_MATCHES:
        raise ValueError("it has too many rules of style for so many tags")
    # All are matched before the caller changes any tag.
    wrappers = cssselect2.ElementWrapper.from_html_root(root).iter_subtree()
    for element, matches in [(x.etree_element, matcher.match(x)) for x in wrappers]:
        attributes = [f"{x}:{element.get(x)}" for x in ("bgcolor", "color") if element.get(x)]
        css = ";".join([*attributes, *(match[3] for match in matches), element.get("style", "")])
        css = re.sub(r"\s|!\s*important", "", css.lower())
        css = re.sub(r"background(-color|-image)?|bgcolor", "bg", css)
        yield element, dict(declaration.partition(":")[::2] for declaration in css.split(";"))


def _blocks(root: HtmlElement) -> Iterator[tuple[Paragraph, str]]:
    """Each paragraph with the class of the element that contains its block."""
    for (mark, container, _), run in groupby(_texts(root), lambda block: block[1:]):
        texts = [text for text, *_ in run]
        if mark == "code":
            yield from ((Paragraph(text, mark), container) for text in texts)
        else:
            yield from ((x, container) for x in sentences.unwrapped(texts, mark))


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
        elif blocks and blocks[-1][0].tag == "pre":
            pieces.append(text)
        else:
            pieces.append(re.sub(r"\s+", " ", text))


def _is_prose(lines: list[str]) -> bool:
    ended = sum(line.endswith(".") for line in lines)
    return sentences.is_wrapped(lines) or 2 * ended > sum(map(bool, lines))


def _message(message: Any, file: File) -> list[Paragraph]:
    subject, body = str(message["subject"] or ""), _body(message, file)
    if file.suffix in (".mht", ".mhtml") or not body:
        return body
    prefix = _PREFIX.search(subject)
    is_answer = "in-reply-to" in message or any(
        _is_attribution(x.text) and y.mark == "quoted mail" for x, y in pairwise(body)
    )
    is_reply = bool(prefix[1]) if prefix else is_answer
    return [Paragraph(subject, "heading"), *_with_history(body, is_reply)]


def _body(part: Any, file: File) -> list[Paragraph]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        return _message(part.get_payload(0), file)
    if kind == "multipart/related":
        return _body(part.get_body(("html", "plain")) or part.get_payload(0), file)
    if part.is_multipart():
        bodies = [_body(inner, file) for inner in part.iter_parts()]
        if kind != "multipart/alternative":
            return [paragraph for body in bodies for paragraph in body]
        # Mail programs show the last alternative, but either may be a mere stand-in.
        most = max((len(joined(body).split()) for body in bodies), default=0)
        return next((x for x in reversed(bodies) if 3 * len(joined(x).split()) >= most), [])
    if kind not in ("text/plain", "text/html") or part.is_attachment() or part.get_filename():
        return []
    text = _decoded(part.get_payload(decode=True), part.get_content_charset(), file)
    if len(text) > file.limit:
        raise too_large(file.place, file.limit)
    if kind == "text/html":
        return _page(text) if ".mht" in file.suffix else _paragraphs(text)
    return _plain_part(text, part)


def _plain_part(text: str, part: Any) -> list[Paragraph]:
    """The paragraphs of plain ``text``, with marks on its quoted lines and its signature."""
    found = []
    # A mailbox file puts ">" before "From" at the start of a line.
    text = text.replace("\n>From ", "\nFrom ")
    for is_quoted, lines in groupby(text.splitlines(), lambda x: bool(_QUOTE_MARKS.match(x))):
        block = "\n".join(_QUOTE_MARKS.sub("", x) for x in lines)
        block, _, below = block.partition("\n-- \n")
        signature, _, rest = below.partition("\n\n")
        if part.get_param("format") == "flowed":
            block = block.replace(" \n", "" if part.get_param("delsp") == "yes" else " ")
        own = plain_paragraphs(block)
        own += [Paragraph(x.text, "small print") for x in plain_paragraphs(signature)]
        own += plain_paragraphs(rest)
        found += [Paragraph(x.text, "quoted mail") if is_quoted else x for x in own]
    return found


def _with_history(body: list[Paragraph], is_reply: bool) -> list[Paragraph]:
    """Only a reply quotes earlier mail: between its own lines, or below that mail's header."""
    marked, is_history = list[Paragraph](), False
    for index, (text, mark) in enumerate(body):
        near = body[max(0, index - 1) : index + 4]
        is_header = _HEADER.match(text) and sum(bool(_HEADER.match(x.text)) for x in near) > 1
        if _FORWARD.fullmatch(text) and not (marked and marked[-1].mark == "quoted mail"):
            is_reply = False
        if is_header and _SENDER.match(text) and (mark != "quoted mail" or not is_reply):
            is_history |= bool(_SUBJECT.match(joined(body[index : index + 6])[:2000]))
        if _is_attribution(text):
            is_history |= "@" in text and all(x.mark != "quoted mail" for x in near)
            mark = "quoted mail"
        if is_reply and is_history:
            mark = "quoted mail"
        elif is_header and is_history:
            mark = "small print"
        marked.append(Paragraph(text, None if mark == "quoted mail" and not is_reply else mark))
    return marked


def _is_attribution(text: str) -> bool:
    return len(text) < 250 and bool(_ATTRIBUTION.fullmatch(text))
