"""Where sentences and paragraphs end: in tokenised text, in prose, and across wrapped lines.

In tokenised text a sentence ends with a full stop that stands alone, as in See et al.'s evaluation
and in files2rouge. So summaries need no boundary token, and fairseq's output suits any scorer.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from statistics import mode
from typing import Literal, NamedTuple

import regex
import sentencex

# How `find_sentences` splits: only at line ends, also at stops that stand alone, or as prose.
Rule = Literal["lines", "stops", "prose"]

FULL_STOP = "."
FULL_STOPS = frozenset({FULL_STOP, *"。！？।۔։።"})
FINAL_MARKS = FULL_STOPS | {"?", "!", "...", "…"}
# A sentence may also start after the quote that closes another, or after a dateline: "(CNN) --".
OTHER_BREAKS = ("''", "-rrb-", "-RRB-", "--", "&quot;", *"?!)\"'”’»—")
_CLOSERS = frozenset({"''", "-rrb-", "-RRB-", *"”’»)]」』）"})

# In prose a sentence ends with a stop, and then perhaps closing quotes or brackets and citations.
_SPACED_STOPS, _WIDE_STOPS = ".!?…؟।۔։።", "。！？"
_SPACED_CLOSERS, _WIDE_CLOSERS = "\"'“”’»)", "」』）"
_STOPS, _CLOSING = _SPACED_STOPS + _WIDE_STOPS, _SPACED_CLOSERS + _WIDE_CLOSERS + "`"
_CITATION = r"\[[\d ,–-]{1,20}\]|[⁰¹²³⁴-⁹]"
_FOOTNOTES = r"(?:(?<=[a-z][.])\d{1,2}|[⁰¹²³⁴-⁹,˒⁻–]*|(?: ?\[[^\[\]]{1,20}\])*)"
_STOP_AT_END = re.compile(rf"[{_STOPS}][\s{_CLOSING}\]*_]*{_FOOTNOTES}\Z")
_CITATION_AT_END = re.compile(rf"[.!?”\"](?:{_CITATION})+\Z")
_STOP_INSIDE = re.compile(f"[{_STOPS};].")
_POSSIBLE_END = regex.compile(
    rf"[{_WIDE_STOPS}]++[”’{_WIDE_CLOSERS}]*|(?P<stop>[{_SPACED_STOPS};])"
    rf"(?:(?:[{_SPACED_CLOSERS}«\]]|{_CITATION}| »(?= )){{0,9}}(?= )"
    # Scraped text lacks the space where a paragraph ended, as in "winter.The".
    r"|(?<= (?:\p{L}\p{Ll}+|\d{4}).)”?(?=\p{Lu}\p{Ll}*(?:['’]\w+)?,? ))"
)
_PUNCTUATED = regex.compile(r"""(?r)[\p{Terminal_Punctuation}…][\p{Pe}\p{Pf}\p{Pi}"'\s]*\Z""")

_TOKENISED = re.compile(r"\S.*?(?: (?:[.。]+(?: ''| [)”’])*|[?!](?! ''| [)'”’]))(?!\S)|\Z)", re.S)
_TAG = re.compile(r"</?[ts]>", re.IGNORECASE)
# The sign comes first in these, since a pattern that starts with a look-behind is tried everywhere.
_LONE_STOP = re.compile(r"[.。।۔։።](?<!\S.)(?!\S)")
_ATTACHED_STOP = re.compile(r"""[.!?。！？।۔։።؟](?<=[^\s.!?].)(?:(?<![.!?])|["”’')]*(?!\S))""")
_QUOTATION = re.compile(
    r""""(?<!\w.)(?=\S)[^"]*(?<=\S)"(?!\w)|“[^“”„]*”|„[^“”„]*[“”]|「[^「」]*」|\([^()]*\)"""
    r"|«(?:[^«»]*[^«» ]| [^«»]*)»"
    r"""|['‘](?<!\w.)(?=[A-Z])(?:[^'‘’]|(?<=\w)['’])*[.,!?]['’](?!\w)"""
)
# sentencex pairs these wrongly, as in 12" or '87, and so gets spaces in their place.
_PAIRED = re.compile(rf"""{_CITATION}|['’](?:(?<!\w.)|(?!\w))|["“”„‘«»()\[\]]""")
# Its time can be quadratic, so it reads a long line in windows that overlap.
_WINDOW, _CONTEXT = 4_000, 100
_LOWER_CASE = regex.compile(r"[ (–—-]{1,4}\p{Ll}++(?!\p{Lu})")
_LAST_WORD = re.compile(r"(?<![^\s(\"«„“.-])(\w+)\.\Z")
# The library takes a time of day or an ordinal number for the end, whatever follows.
_INSIDE = {
    "en": regex.compile(
        r"(?<=\d ?(?i:[ap]\.m\.)) (?:\(|\d|[A-Z]{2,4}\b|(?:\w+ ){1,2}[Tt]ime\b|\w+day\b|Eastern|"
        r"Central|Mountain|Pacific|(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? \d)"
    ),
    "de": regex.compile(
        r"(?<=\b(?i:[iva]o?m|zu[mr]|beim|[ai]ns|d(?:e[mnrs]|ie|as)|(?:[kmds]?ein|ihr|unser|jed|dies)"
        r"(?:e[mnrs]?)?|ab|bis|seit)(?: \d{1,3}\.(?: (?:und|oder|bis))?){1,3}) "
    ),
}
# Such as "Kl." and "Hr." in German, or "Mgr." in French.
_NO_VOWEL = re.compile("[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,3}")
_TITLES = {
    "de": ("Fa", "Abs", "Abt", "Dipl", "Ing"),
    "es": ("Dña", "Dra", "Srta", "Sta", "Sto", "Gral", "Lic", "Ing", "Avda"),
    "fr": ("Mme", "Mmes", "Mlle", "Mlles", "Me", "Ste"),
    "it": ("Avv", "Ing", "On", "Sigg"),
    "nl": ("dhr", "mevr", "Mevr", "mw", "ir"),
    "pt": ("Sra", "Dra", "Eng", "Exmo", "Exma", "Av"),
}

Mark = Literal[
    "heading",
    "quoted mail",
    "small print",
    "running head",
    "caption",
    "table cell",
    "code",
    "page furniture",
]

# Stands where a sentence shows something that has no text, such as the picture of a formula.
# A sentence that holds it is never taken.
UNREADABLE = "\ufffd"

_WIDEST_WRAP = 130

_LIST_ITEM = re.compile(r"(?:[-*•▪◦●]|\d{1,2}[.)]) ")
_LABEL = re.compile(r"[A-Z][\w-]* ?: |[-=_]{2}")
_OPEN_END = re.compile(
    r" (?:the|an?|of|and|or|to|in|on|for|with|by|at|from|that|as|is|(?:Mrs?|Ms|Dr|Prof)\.)\Z"
)
# A sentence has begun after another, or has come to a comma.
_MID_SENTENCE = re.compile(r"[a-z]{3}\. [A-Z][^.]* [a-z]+\Z|.{30} [a-z]+,\Z")
_OPENING = re.compile(r"\W?(?:The|An?|It|This|These|There|We|He|She|They|In|On|By|But|Under) ")
_BROKEN_WORD = re.compile(r"\b(\w+)([-–—])\n(?=(\w+))")
_PAGE_NUMBER = re.compile(r"^\W{0,3}\d+\b|\b\d+\W{0,3}$|\bpage \d+", re.IGNORECASE)
_LINE_NUMBERS = re.compile(r"^(\d{1,4})(?: |$)"), re.compile(r" (\d{1,4})$")
# How many lines at the top and at the foot of a page may be a running head.
_MARGIN_LINES = 3


class Paragraph(NamedTuple):
    """``text`` is on one line. Running text has no ``mark``."""

    text: str
    mark: Mark | None = None


class Line(NamedTuple):
    """A line of a page. It ``is_spaced`` if there is a gap above it. ``top`` grows downwards."""

    text: str
    top: float
    is_spaced: bool
    mark: Mark | None = None


def split_sentences(words: Iterable[str]) -> list[list[str]]:
    """Break after each full stop, and after the closing quotes and brackets that follow it."""
    sentences: list[list[str]] = []
    ended = True
    for word in words:
        closes = bool(sentences) and (word in _CLOSERS or word in FULL_STOPS)
        if ended and not closes:
            sentences.append([])
            ended = False
        sentences[-1].append(word)
        ended = ended or word in FULL_STOPS
    return sentences


def join_sentences(sentences: Iterable[Sequence[str]], stop: str = FULL_STOP) -> list[str]:
    """Join sentences so that ``split_sentences`` finds each boundary again.

    A sentence that has no full stop gets one, unless it is the last.
    """
    words: list[str] = []
    quotes = _CLOSERS | {*"\"'“«"}
    for sentence in sentences:
        if words and sentence:
            last = next((word for word in reversed(words) if word not in quotes), None)
            if last not in FULL_STOPS:
                words.append(stop)
        words.extend(sentence)
    return words


def split_prose(line: str, lang: str, needs_space: bool = False) -> Iterator[str]:
    """The sentences of untokenised text, with single spaces. Nothing else is lost.

    A quotation or a bracket stays in one piece, so that its words keep their speaker. If an end
    ``needs_space``, there is none in "winter.The".
    """
    text, start = " ".join(line.split()), 0
    ends = [end for end in _possible_ends(text, lang) if text[end] == " " or not needs_space]
    if ends:
        is_cased = not text.islower()
        masked = _QUOTATION.sub(lambda match: "\0" * (len(match[0]) - 1) + " ", text)
        for end in ends:
            # An unknown abbreviation is more likely than a sentence that starts in lower case.
            goes_on = masked[end - 1] == "\0" or (is_cased and _LOWER_CASE.match(text, end))
            if not (goes_on or _ends_abbreviation(text, end, lang)):
                yield text[start:end].strip()
                start = end
    if text:
        yield text[start:].strip()


def sentence_spans(text: str, lang: str, is_tokenized: bool) -> Iterator[tuple[int, int]]:
    """Where each sentence of a paragraph starts and ends."""
    if is_tokenized:
        yield from (sentence.span() for sentence in _TOKENISED.finditer(text))
        return
    end = 0
    for sentence in split_prose(text, lang):
        start = end = text.index(sentence[0], end)
        for word in [sentence] if text.startswith(sentence, start) else sentence.split():
            end = text.index(word, end) + len(word)
        yield start, end


def is_abbreviation(word: str, lang: str) -> bool:
    """Whether ``word``, without its full stop, is an initial or a title in the language ``lang``.

    sentencex and Moses know those of English, but miss many of other languages.
    """
    if lang == "en":
        return False
    is_initial = len(word) == 1 and word.isupper()
    return is_initial or word in _TITLES.get(lang, ()) or bool(_NO_VOWEL.fullmatch(word))


def is_ended(line: str) -> bool:
    """Whether ``line`` ends as a sentence may, which a title or a caption often does not."""
    end = line.rstrip()[-60:]
    return bool(end) and (end[-1] in _STOPS + _CLOSING or bool(_CITATION_AT_END.search(end)))


def has_stop(sentence: str) -> bool:
    """Stricter than ``is_ended``: a stop has to stand before the quotes and marks of footnotes."""
    return sentence.endswith(FULL_STOP) or bool(_STOP_AT_END.search(sentence[-60:]))


def is_punctuated(line: str) -> bool:
    """Whether ``line`` ends a sentence or a clause, in any script, and so needs no full stop."""
    return bool(_PUNCTUATED.search(line))


def is_tagged(text: str) -> bool:
    """Whether the sentences are wrapped in ``<t>`` or ``<s>``. Elsewhere these are just text."""
    ends = ("</t>", "</T>", " </s>", " </S>")
    return text.startswith(("<t>", "<s>", "<T>", "<S>")) or text.endswith(ends)


def rule_for_style(texts: Iterable[str]) -> Rule:
    """The rule for tokenised text if most full stops stand alone, else the one for prose."""
    lead = sum(len(_LONE_STOP.findall(text)) - len(_ATTACHED_STOP.findall(text)) for text in texts)
    return "stops" if lead >= 0 else "prose"


def find_sentences(text: str, rule: Rule, lang: str = "en") -> list[str]:
    """Break at newlines and sentence tags, and wherever else ``rule`` finds a boundary."""
    if is_tagged(text):
        text = _TAG.sub("\n", text)
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if rule == "lines":
        return lines
    sentences = [" ".join(words) for line in lines for words in split_sentences(line.split())]
    if rule == "prose":
        return [part for sentence in sentences for part in split_prose(sentence, lang)]
    return sentences


def joined(paragraphs: Iterable[Paragraph]) -> str:
    """The whole text, with an empty line between paragraphs."""
    return "\n\n".join(paragraph.text for paragraph in paragraphs)


def main_text(paragraphs: Iterable[Paragraph]) -> str:
    """The same without what surrounds the document, for a caller that cannot weigh marks."""
    return joined(x for x in paragraphs if x.mark not in ("page furniture", "running head"))


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether ``lines`` end inside sentences at about one width, as those of wrapped prose do."""
    breaks, width = [(a, b) for a, b in pairwise(lines) if a and b], _width(lines)
    inside = [b for a, b in breaks if _is_full(a, b, width) and not is_ended(a)]
    is_usual = len(inside) > len(breaks) / 2 and 40 < width <= _WIDEST_WRAP
    # Among headings and tables fewer do. Lower case then tells, unless all is in lower case.
    goes_on = sum(line[0].islower() for line in inside) > len(breaks) / 8
    return (is_usual or (goes_on and not "".join(lines).islower())) and any(map(is_ended, lines))


def plain_paragraphs(text: str) -> list[Paragraph]:
    """The paragraphs of plain ``text``, whether or not its lines are wrapped."""
    pages = []
    for page in text.split("\f"):
        rows = [" ".join(row.split()) for row in page.strip().splitlines()]
        pages.append([Line(x, i, i > 0 and not rows[i - 1]) for i, x in enumerate(rows) if x])
    return page_paragraphs(pages)


def unwrapped(blocks: Sequence[str], mark: Mark | None) -> list[Paragraph]:
    """The paragraphs of neighbouring ``blocks``, each of which may be only one wrapped line."""
    lines = [line.strip() for block in blocks for line in block.split("\n")]
    text = ("\n" if is_wrapped(lines) else "\n\n").join(blocks)
    return [Paragraph(paragraph.text, mark) for paragraph in plain_paragraphs(text)]


def runs_on(line: str, following: str) -> bool:
    """Whether the words show that a sentence goes on from ``line`` to the ``following`` one."""
    is_lower = following.lstrip('"“‘(')[:1].islower()
    return is_lower or following.startswith(tuple(",.;:)")) or bool(_OPEN_END.search(line[-6:]))


def page_paragraphs(pages: list[list[Line]]) -> list[Paragraph]:
    """A paragraph goes on past the lines that have another mark, which then follow it."""
    lines = [line for line in _with_running_heads(_without_line_numbers(pages)) if line.text]
    found = []
    for mark in {line.mark for line in lines}:
        places = [place for place, line in enumerate(lines) if line.mark == mark]
        own = [lines[place] for place in places]
        found += [(places[a], "\n".join(x.text for x in own[a:b])) for a, b in _ranges(own)]
    found.sort()
    texts = _with_whole_words("\f".join(text for _, text in found)).split("\f")
    return [Paragraph(x, lines[place].mark) for x, (place, _) in zip(texts, found, strict=False)]


def paragraph_spans(text: str) -> list[tuple[int, int]]:
    """Where each paragraph of plain ``text`` starts and ends. No line is set aside."""
    lines, spans, start, is_spaced = [], [], 0, False
    for row in text.splitlines(keepends=True):
        text = " ".join(row.split())
        if text:
            lines.append(Line(text, 0, is_spaced))
            spans.append((start + len(row) - len(row.lstrip()), start + len(row.rstrip())))
        start, is_spaced = start + len(row), not text
    return [(spans[a][0], spans[b - 1][1]) for a, b in _ranges(lines)]


def _possible_ends(text: str, lang: str) -> Iterator[int]:
    """Where inside ``text`` sentencex, or a Chinese stop, ends a sentence."""
    if not _STOP_INSIDE.search(text):
        return
    confirmed, read = set[int](), 0
    for end in _POSSIBLE_END.finditer(text):
        if end.end() == len(text):
            return
        stop = end.end("stop")
        if stop > read:
            start, read = max(0, stop - _CONTEXT), stop + _WINDOW
            window = _PAIRED.sub(lambda match: " " * len(match[0]), text[start : read + _CONTEXT])
            confirmed = {
                start + sentence["start_index"] + len(sentence["text"].rstrip())
                for sentence in sentencex.get_sentence_boundaries(lang, window)
            }
        if stop in confirmed or not end["stop"]:
            yield end.end()


def _ends_abbreviation(text: str, end: int, lang: str) -> bool:
    last_word = _LAST_WORD.search(text[max(0, end - 12) : end])
    if last_word and is_abbreviation(last_word[1], lang):
        return True
    return lang in _INSIDE and bool(_INSIDE[lang].match(text, end))


def _ranges(lines: list[Line]) -> list[tuple[int, int]]:
    """The range of ``lines`` that each paragraph has."""
    texts = [line.text for line in lines]
    widest, is_hard_wrapped = _width(texts), is_wrapped(texts)
    is_double_spaced = (
        is_hard_wrapped
        and all(line.is_spaced for line in lines[1:])
        and any(text[0].islower() for text in texts[1:])
    )
    gaps = [line.is_spaced and not is_double_spaced for line in lines]

    def goes_on(i: int, end: int) -> bool:
        """Whether the line above ``i`` belongs to the paragraph from ``i`` to ``end``."""
        line, following = texts[i - 1], texts[i]
        is_long, is_closed = len(line) > widest / 2, _is_closed(line)
        if (gaps[i] and is_closed) or lines[i].mark == "running head":
            return False
        if _LIST_ITEM.match(following) and (is_closed or not is_long or _LIST_ITEM.match(line)):
            return False
        if _LABEL.match(line) and _LABEL.match(following):
            return False
        # The words tell first, and then the length of the line.
        if gaps[i]:
            return is_long and runs_on(line, following)
        if runs_on(line, following) and (is_hard_wrapped or not is_closed):
            return True
        if not is_closed and not _OPENING.match(following) and _MID_SENTENCE.search(line[-200:]):
            return True
        # A column may be narrower than the rest.
        width = min(widest, max(30, *map(len, texts[max(0, i - 4) : i + 3])))
        may_be_wrapped = is_hard_wrapped or (not is_closed and 40 < len(line) <= _WIDEST_WRAP)
        if not (may_be_wrapped and _is_full(line, following, width)):
            return False
        above = texts[i - 2]
        is_first = i == 1 or gaps[i - 1] or _is_closed(above) or not _is_full(above, line, width)
        if is_first and not is_closed and _is_title(line, following):
            return False
        # A full line goes on only if the lines below it finish a sentence.
        return end > i + 1 or _is_closed(following)

    borders = [len(lines)]
    for start in reversed(range(len(lines))):
        if start == 0 or not goes_on(start, borders[-1]):
            borders.append(start)
    return list(pairwise(reversed(borders)))


def _width(lines: Sequence[str]) -> int:
    widths = sorted(len(line) for line in lines if line) or [0]
    return widths[len(widths) * 4 // 5]


def _is_full(line: str, following: str, width: int) -> bool:
    return len(line) + len(following.partition(" ")[0]) >= 0.8 * width


def _is_closed(line: str) -> bool:
    return (is_ended(line) or line.endswith((":", ";"))) and not _OPEN_END.search(line[-6:])


def _is_title(line: str, following: str) -> bool:
    """Whether a sentence starts below ``line``, or it has capitals on all but short words."""
    words = line.split()
    has_capitals = len(words) > 4 and not any(x.islower() and len(x) > 3 for x in words)
    is_in_title_case = has_capitals and not words[-1].islower() and not _OPENING.match(line)
    if "," in line:
        return is_in_title_case and bool(_OPENING.match(following))
    return is_in_title_case or bool(_OPENING.match(following))


def _without_line_numbers(pages: list[list[Line]]) -> Iterator[list[Line]]:
    """Those of a manuscript count the lines of a whole page, also inside its sentences."""
    numbering = None
    for page in pages:
        for pattern in _LINE_NUMBERS:
            found = [(row, pattern.search(line.text)) for row, line in enumerate(page)]
            offsets = {row: int(x[1]) - row for row, x in found if x and int(x[1]) < 1900}
            usual = mode(offsets.values() or [0])
            bare = {x: pattern.sub("", page[x].text) for x in offsets if offsets[x] == usual}
            is_in_sentences = any(x[:1].islower() and len(x) > 30 for x in bare.values())
            if len(bare) > 2 and max(bare) - min(bare) >= len(page) / 2 and is_in_sentences:
                numbering = pattern
            elif pattern is not numbering or 2 * len(bare) < len(page) - 2:
                continue
            page = [line._replace(text=bare.get(row, line.text)) for row, line in enumerate(page)]
        yield page


def _with_running_heads(pages: Iterator[list[Line]]) -> Iterator[Line]:
    """Mark what stands in the margins of several pages, alike but for the page's number."""
    keyed = []
    for page in pages:
        rows = sorted(page, key=lambda line: line.top)
        edges = [x for x in rows[:_MARGIN_LINES] + rows[-_MARGIN_LINES:] if len(x.text) < 200]
        keyed.append((page, {x: _PAGE_NUMBER.sub("", x.text).strip() for x in edges}))
    counts = Counter(key for _, keys in keyed for key in set(keys.values()))
    for page, keys in keyed:
        heads = {x for x, key in keys.items() if counts[key] >= (3 if is_ended(key) else 2)}
        # A line that is wrapped together with one of the body belongs to the body.
        full = 0.6 * _width([line.text for line in page])
        for above, line in [*pairwise(page), *reversed([*pairwise(page)])]:
            is_wrapping = len(above.text) > full and not is_ended(above.text)
            if is_wrapping and not line.is_spaced and (above in heads) != (line in heads):
                heads -= {x for x in (above, line) if len(x.text) > full or is_ended(x.text)}
            elif not line.is_spaced and above not in heads and len(line.text) > full:
                heads.discard(line)
        is_after_head = False
        for line in page:
            mark = "running head" if line in heads and len(heads) < len(page) else line.mark
            yield line._replace(mark=mark, is_spaced=line.is_spaced and not is_after_head)
            is_after_head = mark == "running head"


def _with_whole_words(text: str) -> str:
    """Join the lines of ``text``. A hyphen at the end of one stays if it links two words."""
    own = set(re.findall(r"\w+(?:-\w+)*", _BROKEN_WORD.sub(r"\1_", text).lower()))

    def mend(match: re.Match[str]) -> str:
        first, second = match[1].lower(), match[3].lower()
        if second in ("and", "or") and match[2] == "-" and first + second not in listed_words():
            return match[0]
        known = [word in own or word in listed_words() for word in (first + second, first, second)]
        is_word = match[2] == "-" and (first + second).isalpha() and f"{first}-{second}" not in own
        is_compound = not match[3].islower() or (known[1] and known[2] and len(second) > 3)
        return match[1] if is_word and (known[0] or not is_compound) else match[1] + match[2]

    return _BROKEN_WORD.sub(mend, text).replace("\n", " ")


@cache
def listed_words(lang: str = "en") -> Container[str]:
    """A spelling checker's words and names in lower case, or none if it lacks the language."""
    from spellchecker import SpellChecker

    return SpellChecker(lang).word_frequency.dictionary if lang in SpellChecker.languages() else ()
