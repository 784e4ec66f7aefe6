"""A text's sentences, and which of them are prose.

The rules of form hold for any language. Those that name words know only English.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse, pairwise

from fairseq_cbsum.text import sentences as boundaries
from fairseq_cbsum.text.sentences import UNREADABLE, Mark, Paragraph, has_stop
from fairseq_cbsum.text.wording import Cue

# Plain text, or what a reader has made of a document.
Text = str | Sequence[Paragraph]
# A paragraph's start, end and mark.
_Place = tuple[int, int, Mark | None]


_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}][^\w\s]*|[^\s{_UNSPACED}]{{1,200}}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LIST_MARK = re.compile(r"(?:[*•◦▪‣·]|[-+](?! \d)|\d{1,2}[.)]|\((?:\d{1,2}|[a-z]|[ivx]+)\))\s+")

# Labels that say how to take what follows them.
_DISOWNING = "myth|false|fake|hoax|fiction|rumou?r|misconception|satire|debunked|retracted"
_VERDICT = re.compile(
    rf"\b(?:{_DISOWNING}|true|fact|claim|misleading|unconfirmed|correct\w+|update|opinion|warning)\b",
    re.IGNORECASE,
)
_DISOWNED = re.compile(rf"(?:the )?(?:{_DISOWNING})(?: claim| no\.)?[\W\d]*", re.IGNORECASE)
_AGENCY = r"AP|AFP|UPI|dpa|(?i:Reuters|Bloomberg|Xinhua|Associated Press|Business Wire|CNN\w*)"
_CITY = re.compile(
    "ATLANTA|BEIJING|BERLIN|BOSTON|BRUSSELS|CAIRO|CHICAGO|GENEVA|HONG KONG|HOUSTON|JERUSALEM|KYIV|"
    "LONDON|LOS ANGELES|MADRID|MIAMI|MOSCOW|NEW DELHI|NEW YORK|PARIS|ROME|SAN FRANCISCO|SEATTLE|"
    "SEOUL|SINGAPORE|SYDNEY|TOKYO|TORONTO|WASHINGTON"
)
_PLACE, _DASH = r"(?!The )(?:[A-Z][\w.,'’-]* +(?:\d\d? )?){0,5}", r"(?: ?(?:--+|—) ?| [–-] )"
_OPENING = r"""(?=[A-Z\d"“'‘])"""
# "Paris, France (AP) --", "(Reuters) The", "London (WIRED)The", "SALEM, Ore., May 2 --"
_DATELINE = re.compile(
    rf"{_PLACE}\((?:{_AGENCY})\){_DASH}{_OPENING}|\( cnn \) (?:-- )?"
    rf"|(?:\((?:{_AGENCY})\)|{_PLACE}\((?:CNN|Reuters)\)) +{_OPENING}"
    rf"""|{_PLACE}\([A-Z][\w ]{{2,30}}\)(?=["“]?[A-Z\d])"""
    r"|(?P<name>[A-Z][A-Z.'’ ]{1,30}[A-Z])(?P<region>,(?: (?!\w+day)[A-Z][A-Za-z.]+){1,2})?"
    rf"(?:, [\w.]+ \d\d?(?:, \d{{4}})?)?(?: \([\w ]+\))?{_DASH}{_OPENING}"
)

# Code, a table's row, a rule, or the dots of a table of contents. It is fastest with a sign first.
_MARKUP = re.compile(r"```|</\w+>|\|(?<= .) |\.\.{4}|\.(?: \.){4} |--{4}|=={4}|__{4}|\*\*{4}")
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|\S@\w\S*")
_LABEL = re.compile(
    r"(?:fig(?:ure|\.)?|table|chart|exhibit|listing|plate) ?[\divx][\w.-]{0,5}? ?[:.—–-](?!\d)"
    r"|(?:photo(?:graph)?|image|picture|video|caption|credit|source|above|below|left|right)s? ?:"
    r"|(?:(?:editor ?['’]s )?note|read(?: more)?|related(?: \w+)?|see also|watch|more|opinion) ?:"
    r"|(?:disclaimer|disclosure|(?:legal|copyright) notice|acknowledge?ment)s? ?(?::|\Z)|©"
    # Markdown's definition of a link.
    r"|\[.{1,40}\]:",
    re.IGNORECASE,
)
_BYLINE = re.compile(r"(?:By|BY)(?: [A-Z][\w.'’-]*){2,6}(?:,| and |\.?\Z)")
_SIGN_OFF = re.compile(
    r"(?i:(?:\w+ ){0,2}(?:regards|wishes|sincerely|faithfully)|best|cheers)(?:,(?: [A-Z]\w*){0,3})?"
)
_AFTER_SIGNATURE = re.compile(r"(?i)forward|^(?:from:|p\.?s\b|dear |hi )")

# A disclaimer speaks of its own document, or heaps up a lawyer's words.
_ITSELF = re.compile(
    r"this (?:report|document|publication|material|e-?mail|message)\b(?! finds| shows)"
)
_LEGAL = re.compile(
    r" (liab|warrant[yi]|responsib|reproduc|copied|permission|consent|constitute|relied|reliance|"
    r"necessarily|endorse|impl[yi]|confidential|recipient|sender|in error|prohibited|solely|"
    r"any (?:loss|form|damage)|no part|written approval|before printing)"
)
_REPORTED = re.compile(r"\b(?:said|says|told|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b")
# It only addresses the reader.
_COURTESY = Cue(
    r"^(?:please )?(?:subscribe |sign up|follow (?:us|me|@)|share this|contact us|click here)",
    r"^\W*(?:(?:many )?thanks(?! to)|thank you|i hope (?:you|this)\b.{0,30}\bwell\W*\Z|fyi\W*\Z)",
    r"^\W*(?:(?:please )?let (?:me|us) know if|looking forward to|(?:please )?see below)",
    r"^\W*(?:adding|looping in|copying)(?: \w+){1,3}(?: (?:the|this) thread)?\W*\Z",
)
_ASIDE = Cue(
    # A caption.
    r"pictured\b|(?:file|undated|handout) (?:photo|picture|image)|getty images\b",
    r"photo(?:graph)?(?: by|:| courtesy)|s(?:een|hown) (?:here|above)\b|\( ?(?:\w+ )?photo ?[/:]",
    r"\( ?(?:far |top |bottom |second |from )*(?:left|right|cent(?:re|er)|above|below|inset) ?\)",
    r"(?<=, )(?:far )?(?:left|right|cent(?:re|er)) ?,",
    # An imprint, or what a site or a program adds.
    r"^(?:by|posted (?:by|on|in)|written by|published|(?:last )?updated|filed under) ?[:.]",
    r"^(?:posted|published|printed|prepared|(?:last )?(?:updated|edited|modified)|retrieved|"
    r"archived) (?:on|by|at|in|for|from|\d)",
    r"^for (?:more|further|additional)? ?(?:information|details|news|questions)\b",
    r"^copyright\b|^(?:please )?see ",
    r"click (?:here|on)|tap (?:here|on)|scroll down|we use cookies|site uses cookies|unsubscribe",
    r"sent from my|©|all rights reserved|contributed to this (?:report|story|article)",
    # A licence or a disclaimer.
    r"(?:opinions|views|conclusions) expressed|intended recipient|reference herein",
    r"(?:is|are) (?:licen[cs]ed|distributed|released|available) under\b.{0,60}\blicen[cs]e",
    r"(?:re)?distribute\b.{0,60}\bunder the terms|express(?:ed)? or implied|for public release",
    r"forward-looking statements|(?:accept|assume|make|give)s? no (?:liabil|warrant|represent)",
    r"for (?:general )?information(?:al)? (?:purposes )?only|past performance is|trademarks of",
    r"permission is (?:hereby )?granted|received this \S+ in error",
    r"is registered in \w+ (?:and \w+ )?(?:under|with|no|number)",
    r"not be (?:held )?(?:liable|responsible) for any",
    rf"{_ITSELF.pattern}.{{0,30}}\b(?:is|are|was|been|also) (?:prepared|provided|available)\b",
)

# The fewest words of a sentence with its stop and without, or characters where there are no spaces.
_FEWEST_WORDS, _FEWEST_UNENDED, _FEWEST_UNSPACED = 4, 8, 8
# A longer one is a list or a table that has lost its lines.
MOST_WORDS = 200
_LEAST_LETTERS, _MOST_CAPITALISED = 0.6, 0.75
# The most sentences of a caption or a notice, words of a heading, and items that end a sentence.
_LONGEST_ASIDE, _LONGEST_HEADING, _LONGEST_LIST = 5, 25, 8
TITLE_LINES, _SIGNATURE_LINES = 4, 6
# What stands in for running text in a document that has none, the best first.
_STAND_INS: tuple[Mark, ...] = ("table cell", "quoted mail", "small print", "page furniture")


@dataclass(eq=False)
class Sentence:
    """``text`` is what stands from ``start`` to ``end``, on one line.

    A sentence ``is_doubtful`` if it has the form of prose, but the wording or the place of a
    caption, a notice or a courtesy.
    """

    start: int
    end: int
    text: str
    mark: Mark | None
    is_prose: bool
    is_doubtful: bool


def read_sentences(text: Text, lang: str = "en", is_tokenized: bool = False) -> list[Sentence]:
    """The headings and the running text. If none of it is prose, all that can be read counts."""
    every = list(_sentences(text, lang, is_tokenized))
    marks = _marks_of_body(every)
    kept = [x for x in every if x.mark in marks or x.mark == "heading"] or every
    body = [x for x in kept if x.mark in marks]
    # What stands above a byline at the top is a title and its subtitle.
    top = [x for x in kept[:TITLE_LINES] if not has_stop(x.text)]
    start = next((x.start for x in top if _BYLINE.match(x.text)), 0)
    prose = _without_headings([x for x in body if x.is_prose], kept)
    prose = [x for x in prose if x.start >= start]
    fragments = [x for x in body if not x.is_doubtful and x.text.count(" ") > 1]
    wanted = set(prose or fragments or body or kept)
    for sentence in kept:
        sentence.is_prose = sentence in wanted and UNREADABLE not in sentence.text
        sentence.is_doubtful &= sentence not in wanted and sentence.mark in marks
    return kept


def as_string(text: Text) -> str:
    return text if isinstance(text, str) else boundaries.joined(text)


def on_one_line(text: str) -> str:
    """``text`` with one space for each line break and the white space round it."""
    return " ".join(filter(None, map(str.strip, text.splitlines())))


def word_ends(text: str) -> list[int]:
    """Where each word ends. It stands between spaces, or is a Chinese or Japanese character."""
    return [word.end() for word in _WORD.finditer(text)]


def count_words(text: str) -> int:
    """How many ``word_ends`` there are."""
    return len(text.split() if text.isascii() and len(text) <= 200 else _WORD.findall(text))


def is_prose(sentence: str) -> bool:
    """Whether ``sentence``, which is on one line, could stand in a summary."""
    return _has_form_of_prose(sentence) and not _sounds_like_aside(sentence.lower())


def _sentences(source: Text, lang: str, is_tokenized: bool) -> Iterator[Sentence]:
    """All sentences. They leave out only white space, the marks of lists and a dateline."""
    original = as_string(source)
    text = _SURROGATE.sub(UNREADABLE, original)
    paragraphs = _with_short_lists(text, _places(source))
    is_list = sum(bool(_LIST_MARK.match(text, start)) for start, _, _ in paragraphs) > 1
    has_begun, above, signature_lines = False, "", 0
    for start, end, mark in paragraphs:
        # The few lines below "Best regards" are a signature.
        if has_begun and _SIGN_OFF.fullmatch(above):
            signature_lines = _SIGNATURE_LINES
        if signature_lines and not _AFTER_SIGNATURE.search(text[start:end]):
            mark, signature_lines = mark or "small print", signature_lines - 1
        else:
            signature_lines = 0
        bullet = is_list and _LIST_MARK.match(text, start, end)
        if bullet:
            start = bullet.end()
        if not has_begun and mark is None:
            start = _after_dateline(text, start, end)
        found = []
        for a, b in boundaries.sentence_spans(text[start:end], lang, is_tokenized):
            line = on_one_line(original[start + a : start + b])
            found.append(Sentence(start + a, start + b, line, mark, False, False))
        _judge(found, above, is_opening=not has_begun)
        yield from found
        has_begun = has_begun or (
            mark is None and any(x.is_prose and has_stop(x.text) for x in found)
        )
        above = text[start:end]


def _places(text: Text) -> Iterator[_Place]:
    if isinstance(text, str):
        yield from ((start, end, None) for start, end in boundaries.paragraph_spans(text))
        return
    start = 0
    for paragraph in text:
        yield start, start + len(paragraph.text), paragraph.mark
        start += len(paragraph.text) + len("\n\n")


def _with_short_lists(text: str, places: Iterator[_Place]) -> list[_Place]:
    """Items that are no sentences finish the sentence that leads to them with a colon."""
    found, room = list[_Place](), 0
    for start, end, mark in places:
        is_item = text.startswith(("- ", "* ", "• "), start) and not has_stop(text[start:end])
        if is_item and room and found[-1][2] == mark:
            found[-1], room = (found[-1][0], end, mark), room - 1
        else:
            found.append((start, end, mark))
            room = _LONGEST_LIST if text.endswith(":", start, end) else 0
    return found


def _after_dateline(text: str, start: int, end: int) -> int:
    """Capitals before a dash may be a label, such as "MYTH", so something must show a place."""
    match = _DATELINE.match(text, start, end)
    if not match or match.end() == end or _VERDICT.search(match[0]):
        return start
    name = match["name"]
    is_place = (
        not name
        or match["region"]
        or _CITY.fullmatch(name)
        or f" in {name.title()}" in text[start : start + 5_000]
        or ("--" in match[0] and re.search(rf"\b(?:{_AGENCY})\b", text[:start][-200:]))
    )
    return match.end() if is_place else start


def _judge(paragraph: list[Sentence], above: str, is_opening: bool) -> None:
    """Set which sentences of a ``paragraph`` are prose, and which are doubtful."""
    lowers = [sentence.text.lower() for sentence in paragraph]
    whole, is_short = " ".join(lowers), len(paragraph) <= _LONGEST_ASIDE
    # A label, on its line or above it, and a lawyer's words hold for a whole paragraph.
    is_labelled = is_short and (_LABEL.match(whole) or _LABEL.fullmatch(above))
    is_barred = is_labelled or _DISOWNED.fullmatch(above)
    is_notice = is_short and len(paragraph) > 1 and _is_legal(whole)
    doubts = [is_notice or _sounds_like_aside(lower) for lower in lowers]
    # A lead reports, or opens a paragraph of plain prose, which a caption or a notice does not.
    if is_opening and doubts[:1] == [True] and not _COURTESY.is_in(lowers[0]):
        doubts[0] = not (_REPORTED.search(lowers[0]) or doubts[1:2] == [False])
    for sentence, lower, is_doubtful in zip(paragraph, lowers, doubts, strict=True):
        has_form = not is_barred and _has_form_of_prose(sentence.text)
        sentence.is_prose = has_form and not is_doubtful
        sentence.is_doubtful = is_doubtful and (has_form or _COURTESY.is_in(lower))


def _sounds_like_aside(lower: str) -> bool:
    return _is_legal(lower) or _ASIDE.is_in(lower) or _COURTESY.is_in(lower)


def _is_legal(lower: str) -> bool:
    count = len(set(_LEGAL.findall(f" {lower}")))
    return bool(count > 2 or (count and _ITSELF.search(lower))) and not _REPORTED.search(lower)


def _has_form_of_prose(sentence: str) -> bool:
    has_address = "@" in sentence or "://" in sentence or "www." in sentence
    words = (_ADDRESS.sub("", sentence) if has_address else sentence).split()
    size, with_signs = len("".join(words)), "".join(filterfalse(str.isalpha, words))
    letters = size - len(with_signs) + sum(map(str.isalpha, with_signs))
    if len(words) > MOST_WORDS or letters < _LEAST_LETTERS * size:
        return False
    is_ended = has_stop(sentence)
    if len(words) < (_FEWEST_WORDS if is_ended else _FEWEST_UNENDED):
        is_unspaced = not sentence.isascii() and sentence.upper() == sentence.lower()
        return is_unspaced and is_ended and size >= _FEWEST_UNSPACED
    if sentence.isupper():
        is_title = not is_ended
    else:
        is_title = len([x for x in words if x[0].isupper()]) > _MOST_CAPITALISED * len(words)
    is_markup = sentence[0] in "#>|" or sentence[-1] in "{};" or _MARKUP.search(sentence)
    is_labelled = _LABEL.match(sentence) or _BYLINE.match(sentence)
    return not (is_title or is_markup or is_labelled)


def _marks_of_body(sentences: Sequence[Sentence]) -> set[Mark | None]:
    """The marks of the running text. Tables count too if they hold more prose than the rest."""
    sizes = Counter[Mark | None]()
    for x in sentences:
        is_short_reply = x.mark is None and not x.is_doubtful and has_stop(x.text) and " " in x.text
        if x.is_prose or is_short_reply:
            sizes[x.mark] += len(x.text)
    marks = {next((mark for mark in (None, *_STAND_INS) if sizes[mark]), None)}
    if sizes["table cell"] > sizes[None]:
        marks.add("table cell")
    return marks


def _without_headings(prose: list[Sentence], every: list[Sentence]) -> list[Sentence]:
    """A short line that has no final stop is a heading, unless most of the text is like that."""
    ended = [
        x for x in prose if x.mark or has_stop(x.text) or x.text.count(" ") >= _LONGEST_HEADING
    ]
    if 2 * sum(len(x.text) for x in ended) < sum(len(x.text) for x in prose):
        return prose
    # Above the first sentence, what a heading ends before any stop is a block of names.
    first = next((x.start for x in ended if has_stop(x.text)), 0)
    names = {x for x, below in pairwise(every) if below.mark == "heading" and x.start < first}
    return [x for x in ended if x not in names]
