"""A text's sentences, which of them are prose, and what their wording says of their worth.

The rules of form hold for any language. Those that name words know only English.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse, pairwise
from typing import NamedTuple

import regex

from fairseq_cbsum.text.sentences import (
    UNREADABLE,
    Mark,
    Paragraph,
    has_stop,
    joined,
    paragraph_spans,
    sentence_spans,
)

# Plain text, or what a reader has made of a document.
Text = str | Sequence[Paragraph]
# A paragraph's start, end and mark.
_Place = tuple[int, int, Mark | None]


def _any_of(*patterns: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), flags)


class _Cue:
    r"""Patterns, of which those that start with ``\b`` are not tried at every character."""

    def __init__(self, *patterns: str) -> None:
        self._start = _any_of("(?!)", *(x for x in patterns if x.startswith("^")))
        self._inside = [re.compile(x) for x in patterns if not x.startswith(("^", r"\b"))]
        if words := "|".join(x.removeprefix(r"\b") for x in patterns if x.startswith(r"\b")):
            self._inside.append(re.compile(rf"\W(?:{words})"))

    def search(self, text: str) -> bool:
        return bool(self._start.match(text)) or any(x.search(f" {text}") for x in self._inside)


_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff][^\w\s]*|[^\s\u3040-\u30ff\u3400-\u9fff]{1,200}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LIST_MARK = re.compile(r"(?:[*•◦▪‣·]|[-+](?! \d)|\d{1,2}[.)]|\((?:\d{1,2}|[a-z]|[ivx]+)\))\s+")
_BULLET = re.compile("[-*•] ")
_AGENCY = r"AP|AFP|UPI|dpa|(?i:Reuters|Bloomberg|Xinhua|Associated Press|Business Wire|CNN\w*)"
_CITY = re.compile(
    "ATLANTA|BEIJING|BERLIN|BOSTON|BRUSSELS|CAIRO|CHICAGO|GENEVA|HONG KONG|HOUSTON|JERUSALEM|KYIV|"
    "LONDON|LOS ANGELES|MADRID|MIAMI|MOSCOW|NEW DELHI|NEW YORK|PARIS|ROME|SAN FRANCISCO|SEATTLE|"
    "SEOUL|SINGAPORE|SYDNEY|TOKYO|TORONTO|WASHINGTON"
)
_PLACE, _DASH = r"(?!The )(?:[A-Z][\w.,'’-]* +(?:\d\d? )?){0,5}", r"(?: ?(?:--+|—) ?| [–-] )"
_OPENING = r"""(?=[A-Z\d"“'‘])"""
# Labels that say how to take what follows them.
_DISOWNING = "myth|false|fake|hoax|fiction|rumou?r|misconception|satire|debunked|retracted"
_VERDICT = re.compile(
    rf"\b(?:{_DISOWNING}|true|fact|claim|misleading|unconfirmed|correct\w+|update|opinion|warning)\b",
    re.IGNORECASE,
)
_DISOWNED = re.compile(rf"(?:the )?(?:{_DISOWNING})(?: claim| no\.)?[\W\d]*", re.IGNORECASE)
_DATELINE = _any_of(
    # "Paris, France (AP) --", "(Reuters) The", "London (WIRED)The", "SALEM, Ore., May 2 --"
    rf"{_PLACE}\((?:{_AGENCY})\){_DASH}{_OPENING}|\( cnn \) (?:-- )?",
    rf"(?:\((?:{_AGENCY})\)|{_PLACE}\((?:CNN|Reuters)\)) +{_OPENING}",
    rf"""{_PLACE}\([A-Z][\w ]{{2,30}}\)(?=["“]?[A-Z\d])""",
    r"(?P<name>[A-Z][A-Z.'’ ]{1,30}[A-Z])(?P<region>,(?: (?!\w+day)[A-Z][A-Za-z.]+){1,2})?"
    rf"(?:, [\w.]+ \d\d?(?:, \d{{4}})?)?(?: \([\w ]+\))?{_DASH}{_OPENING}",
)
_MARKUP = regex.compile(r"```|^[#>|]|^\[.{1,40}\]:|</\w+>|[{};]\Z| \| |\.{5}|(?:\. ){5}|[-=_*]{5}")
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|\S@\w\S*")
_LABEL = _any_of(
    r"(?:fig(?:ure|\.)?|table|chart|exhibit|listing|plate) ?[\divx][\w.-]{0,5}? ?[:.—–-](?!\d)",
    r"(?:photo(?:graph)?|image|picture|video|caption|credit|source|above|below|left|right)s? ?:",
    r"(?:(?:editor ?['’]s )?note|read(?: more)?|related(?: \w+)?|see also|watch|more|opinion) ?:",
    r"(?:disclaimer|disclosure|(?:legal|copyright) notice|acknowledge?ment)s? ?(?::|\Z)|©",
    flags=re.IGNORECASE,
)
# A disclaimer speaks of its own document, or heaps up a lawyer's words.
_ITSELF = re.compile(
    r"\bthis (?:report|document|publication|material|e-?mail|message)\b(?! finds| shows)"
)
_LEGAL = re.compile(
    r"\W(liab|warrant[yi]|responsib|reproduc|copied|permission|consent|constitute|relied|reliance|"
    r"necessarily|endorse|impl[yi]|confidential|recipient|sender|in error|prohibited|solely|"
    r"any (?:loss|form|damage)|no part|written approval|before printing)"
)
# It only addresses the reader.
_COURTESY = _any_of(
    r"^(?:please )?(?:subscribe |sign up|follow (?:us|me|@)|share this|contact us|click here)",
    r"^\W*(?:(?:many )?thanks(?! to)|thank you|i hope (?:you|this)\b.{0,30}\bwell\W*\Z|fyi\W*\Z)",
    r"^\W*(?:(?:please )?let (?:me|us) know if|looking forward to|(?:please )?see below)",
    r"^\W*(?:adding|looping in|copying)(?: \w+){1,3}(?: (?:the|this) thread)?\W*\Z",
)
_REPORTED = re.compile(r"\b(?:said|says|told|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b")
# The wording of a caption, and then of a notice.
_ASIDE = _Cue(
    r"\bpictured\b|(?:file|undated|handout) (?:photo|picture|image)|getty images\b",
    r"\bphoto(?:graph)?(?: by|:| courtesy)|s(?:een|hown) (?:here|above)\b",
    r"\( ?(?:far |top |bottom |second |from )*(?:left|right|cent(?:re|er)|above|below|inset) ?\)",
    r", (?:far )?(?:left|right|cent(?:re|er)) ?,|\( ?(?:\w+ )?photo ?[/:]|©",
    r"^(?:by|posted (?:by|on|in)|written by|published|(?:last )?updated|filed under) ?[:.]",
    r"^(?:posted|published|printed|prepared|(?:last )?(?:updated|edited|modified)|retrieved|"
    r"archived) (?:on|by|at|in|for|from|\d)",
    r"^for (?:more|further|additional)? ?(?:information|details|news|questions)\b",
    r"^copyright\b|^(?:please )?see ",
    r"\b(?:click|tap) (?:here|on)|scroll down|(?:we use|site uses) cookies|unsubscribe",
    r"\bsent from my|all rights reserved|contributed to this (?:report|story|article)",
    r"\b(?:opinions|views|conclusions) expressed|intended recipient|reference herein",
    r"\b(?:is|are) (?:licen[cs]ed|distributed|released|available) under\b.{0,60}\blicen[cs]e",
    r"\b(?:re)?distribute\b.{0,60}\bunder the terms|express(?:ed)? or implied|for public release",
    r"\bforward-looking statements|(?:accept|assume|make|give)s? no (?:liabil|warrant|represent)",
    r"\bfor (?:general )?information(?:al)? (?:purposes )?only|past performance is|trademarks of",
    r"\bpermission is (?:hereby )?granted|received this \S+ in error",
    r"\bis registered in \w+ (?:and \w+ )?(?:under|with|no|number)",
    r"not be (?:held )?(?:liable|responsible) for any",
    rf"{_ITSELF.pattern}.{{0,30}}\b(?:is|are|was|been|also) (?:prepared|provided|available)\b",
)
_SIGN_OFF = re.compile(
    r"(?i:(?:\w+ ){0,2}(?:regards|wishes|sincerely|faithfully)|best|cheers)(?:,(?: [A-Z]\w*){0,3})?"
)
_AFTER_SIGNATURE = re.compile(r"(?i)forward|^(?:from:|p\.?s\b|dear |hi )")
_BYLINE = re.compile(r"(?:By|BY)(?: [A-Z][\w.'’-]*){2,6}(?:,| and |\.?\Z)")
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

# What a sentence's wording says of its worth out of context. Weights are on the scale of logits.
_KINDS = (
    "paper|article|post|blog post|report|study|work|document|proposal|rfc|pep|memo|guide|handbook|"
    "manual|tutorial|chapter|book|essay|review|survey|release|specification|standard|policy|notice|"
    "rule|letter|testimony|statement|project|package|library|module|tool|proposed [a-z]+"
)
_TIMES = "year|month|week|weekend|morning|afternoon|evening|season|spring|summer|fall|autumn|winter"
_THIS = (
    rf"(?:this(?! (?:{_KINDS}|{_TIMES})\b)|these(?! days)|those(?! who| with| in| of)"
    "|such(?! as| that))"
)
_PRONOUN = "(?:he|she|they|him|his|her|them|their)"
_START = r"^\W*(?:(?:and|but|so|yet|now|then|however|instead|also|still) ?,? )?"
_FRONTED = (
    "in|on|at|by|for|with|after|before|when|while|as|since|during|although|though|if|once|despite|"
    r"according|from|last|earlier|later|now|today|\w+ing|\w+ed|\w+ly"
)
# The sentence means nothing, or something else, without the one before it.
_DANGLING = _Cue(
    rf"{_START}(?:{_PRONOUN}|it|its|that|{_THIS}|the latter|both|neither)\b",
    rf"{_START}(?:{_FRONTED})\b[^,]{{0,80}}, (?:he|she|they|his|her|their|{_THIS})\b",
    rf"{_START}(?:{_FRONTED})\b(?: \S+){{0,2}} (?:{_PRONOUN}|{_THIS})\b",
    r"""[,"”'’] ?(?:he|she|they) (?:\w+ed|said|says|told|wrote|adds)\b""",
    r"\b(?:do|does|did|done|doing) (?:so|the same|just that)\b(?! (?:much|many|well))",
    r"^\W*(?:(?:yes|no|there) ?,|one (?:which|that|who)\b)",
    r"^\W*(?!an? |the )(?:\w+ ){2,3}him\b",
)
_CONNECTIVES = (
    "and|but|or|so|yet|then|however|instead|also|still|thus|therefore|hence|meanwhile|moreover|"
    "furthermore|besides|additionally|similarly|likewise|nevertheless|nonetheless|otherwise|indeed|"
    "rather|elsewhere|eventually|finally|(?:first|second|third|next)(?=ly| ?,)|here|another|"
    "others?|specifically|consequently|accordingly|(?:un)?fortunately|technically|actually|"
    "for (?:example|instance)|(?:in|by) (?:addition|contrast|fact|particular|other words|turn)|"
    "in (?:any|either|both) cases?|as a result|on the other hand|at first|if (?:so|not)"
)
# It leans on the one before it.
_LEANING = _Cue(
    rf"^\W*(?:{_CONNECTIVES})\b",
    r"^\W*(?:most|many|some|all|each|several|few) (?:of them|were|are|have|had|\w+ed)\b",
    r"^\W*(?:\w+ ){0,3}(?:second|moment|minute|hour|day|week|month|year)s? (?:later|earlier)\b",
    r"^\W*(?:one (?!of)\w+ (?:is|was)|even|not least|like(?:wise)?|soon after|since then)\b",
    r"^[^,]{0,60}\b(?:also|again|another|(?:him|them)(?!self))\b",
    r"^\W*the (?:others?|rest|same|first|second)\b",
    r"\bthe (?:two|three|four|pair)\b(?!-)",
    rf"^(?:\S+ ){{0,12}}(?:{_THIS}|(?:on|in|at|of|for|from|to) that) ",
)
_FALSE = r"(?:wrong|false|untrue|incorrect|inaccurate|mistaken|baseless|unfounded|a hoax|a myth)"
_UNDONE = (
    rf"(?:{_FALSE}|mistake|error|misprint|fake|a lie|called (?:\w+ )?off|cancell?ed|postponed|"
    "withdr[ae]wn|withdrew|retracted|scrapped|abandoned|dropped|shelved|overturned|reversed|"
    r"quashed|revoked|rescinded|den(?:ied|ies|y)|debunked|disproved|refuted|fell through|no longer|"
    r"changed \w+ minds?|(?:not|never|n['’]t) (?:true|so|correct|the case|happen\w*|\w+ ahead))"
)
_BACK = r"(?:it|that|this|these|they|the (?:\w+ )?(?:claim|report|rumou?r|story|plan|decision)s?)"
_BUT, _NOT = "(?:but|however|yet|in (?:fact|reality)|actually)", r"(?:not?|never|\w*n['’]t)"
# It takes back the one before it: it points there, and denies or undoes.
_RETRACTING = _Cue(
    rf"^\W*(?:{_BUT}|{_BACK}|none)\b\W*(?:\S+ ){{0,10}}{_UNDONE}\b",
    rf"^\W*{_BUT} ?,? (?:(?:{_BACK}|there)\S* (?:\w+ )?)?{_NOT}\b",
    rf"\b{_UNDONE} {_BACK} ?[.,]|\b(?:since|later|now) (?:been |was )?{_UNDONE}\b",
    rf"\b(?:is|are|was|were|been|proved|to be) (?:\w+ly )?{_FALSE} ?[.,:;]",
    rf"^\W*(?:\w+,? ){{0,2}}(?:{_UNDONE}|{_NOT})\W*\Z",
    r"^\W*(?:correction|updated?|fact|truth) ?[:—–-]",
)
# The author says what the document does or finds.
_STATEMENT = _Cue(
    rf"^(?:\w+, )?in (?:this|the present|our) (?:{_KINDS})\b",
    rf"^(?:this|the present|our) (?:{_KINDS}) (?:is about|would|will (?:show|explain)|(?:describe|"
    "present|propose|explain|introduce|provide|document|show|cover|examine|argue|aim|outline)s)",
    r"\b(?:we|i) (?:\w+ )?(?:propose|present|introduce|show|conclude|recommend|announce)\b",
    r"\b(?:we|i) ?(?:are|am|['’]re|['’]m) (?:\w+ )?(?:to )?(?:announc|propos|introduc|releas|writ)",
    r"\b(?:purpose|goal|aim|objective) of (?:this|our|my)\b",
    r"^(?:tl;dr|summary|abstract|held|conclusions?|in (?:summary|conclusion|short))\b",
)
_DEFINITION = _Cue(r"^(?:\S+ ){1,4}(?:is an?|provides|(?:aims|intends|is designed) to) ")
_POINTS_ELSEWHERE = _Cue(
    r"\b(?:the following|as follows|below|above|(?:figure|fig\.|table|section) \d)",
    r"^[(\[]|^\W*(?:let ?['’]s|note that|please note)\b",
    r"https?://|www\.|@(?<=\S@)\w|\[(?<=\w \[) ?\d+[ ,\]]",
)
_QUESTION = _Cue(r"""\?[\s"'”’]{0,9}\Z""")
_WEIGHTS = {_STATEMENT: 1.5, _DEFINITION: 0.6, _POINTS_ELSEWHERE: -1.5, _QUESTION: -0.7}
_UNENDED, _LOWER_CASE, _OPEN_QUOTE, _QUOTED = -2.5, -1.5, -3.0, -1.0
# Without the sentence before it, if it leans on that and if it does not.
_LEANS, _GAP = -2.5, -0.3
# Without the sentence that gives a surname's whole name, or that brings in the noun after a "the".
_UNINTRODUCED, _SUBJECT, _OBJECT, _MOST_MENTIONS = -2.0, -2.0, -0.2, 20
_USUAL_SHORTEST, _USUAL_LONGEST, _EACH_WORD_TOO_FEW, _EACH_WORD_TOO_MANY = 14, 50, -0.15, -0.04
_QUOTE = re.compile(r"""["“”]|``|''""")
_NAME = re.compile(r"""[A-Z][a-z]+(?:[ -](?:[A-Z]\. |["“][\w ]{1,20}["”] )?[A-Z][a-z]+)*""")
_NOUN = re.compile("[a-z]{3,}")
# A "the" with a bare noun. One that goes on, as in "the mayor of York", explains itself.
_DEFINITE = re.compile(r"[Tt](?<!\w.)he ([a-z]{3,})\b(?!-| (?:of|that|who|which|[A-Z]))")


class Sentence(NamedTuple):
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


class Need(NamedTuple):
    """A sentence has this ``weight`` more while the summary has none of the ``earlier`` ones."""

    earlier: tuple[int, ...]
    weight: float


def read_sentences(text: Text, lang: str = "en", is_tokenized: bool = False) -> list[Sentence]:
    """The headings and the running text. If none of it is prose, all that can be read counts."""
    every = list(_sentences(text, lang, is_tokenized))
    sizes = Counter[Mark | None]()
    for sentence in every:
        is_reply = sentence.mark is None and has_stop(sentence.text) and " " in sentence.text
        if sentence.is_prose or (is_reply and not sentence.is_doubtful):
            sizes[sentence.mark] += len(sentence.text)
    body = {next((mark for mark in (None, *_STAND_INS) if sizes[mark]), None)}
    if sizes["table cell"] > sizes[None]:
        body.add("table cell")
    kept = [x for x in every if x.mark in body or x.mark == "heading"] or every
    prose = [x for x in kept if x.is_prose and x.mark in body]
    # A short line that has no final stop is a heading, unless most of the text is like that.
    ended = [
        x for x in prose if x.mark or has_stop(x.text) or x.text.count(" ") >= _LONGEST_HEADING
    ]
    if 2 * sum(len(x.text) for x in ended) >= sum(len(x.text) for x in prose):
        # Above the first sentence, what a heading ends before any stop is a block of names.
        first = next((x.start for x in ended if has_stop(x.text)), 0)
        front = {x for x, below in pairwise(kept) if below.mark == "heading" and x.start < first}
        prose = [x for x in ended if x not in front]
    # What stands above a byline at the top is a title and its subtitle.
    top = [x for x in kept[:TITLE_LINES] if _BYLINE.match(x.text) and not has_stop(x.text)]
    byline = top[0].start if top else 0
    lines = [x for x in kept if x.mark in body]
    telling = [x for x in lines if not x.is_doubtful and x.text.count(" ") > 1]
    wanted = set([x for x in prose if x.start >= byline] or telling or lines or kept)
    return [
        x._replace(
            is_prose=x in wanted and UNREADABLE not in x.text,
            is_doubtful=x.is_doubtful and x not in wanted and x.mark in body,
        )
        for x in kept
    ]


def as_string(text: Text) -> str:
    return text if isinstance(text, str) else joined(text)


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


def cue_weight(sentence: str) -> float:
    """For the wording of ``sentence``, whatever else the summary holds."""
    lower = sentence.lower()
    found = sum(weight for pattern, weight in _WEIGHTS.items() if pattern.search(lower))
    found += 0 if has_stop(sentence) else _UNENDED
    found += _LOWER_CASE if sentence[0].islower() and lower != sentence else 0
    found += _OPEN_QUOTE * (len(_QUOTE.findall(sentence)) % 2)
    found += _QUOTED if _QUOTE.match(sentence) else 0
    size = count_words(sentence)
    found += _EACH_WORD_TOO_FEW * max(0, _USUAL_SHORTEST - size)
    return found + _EACH_WORD_TOO_MANY * max(0, size - _USUAL_LONGEST)


def retracts(sentence: str) -> bool:
    """Whether ``sentence`` says that the one before it is false, or holds no longer."""
    return _RETRACTING.search(sentence.lower())


def gap_weight(sentence: str) -> float:
    """For a summary that has ``sentence`` without the one before it."""
    if _DANGLING.search(sentence.lower()):
        return -math.inf
    return _LEANS if _LEANING.search(sentence.lower()) else _GAP


def needs_of(sentences: Sequence[str]) -> Iterator[list[Need]]:
    """The nouns and names that each of a document's ``sentences`` refers back to."""
    # The sentences that speak of a noun since it was last brought in, and those with a whole name.
    nouns: dict[str, list[int]] = {}
    names: dict[str, list[int]] = {}
    for index, sentence in enumerate(sentences):
        own = list[Need]()
        definite = {match[1]: match.start() for match in _DEFINITE.finditer(sentence)}
        for noun, place in definite.items():
            if noun in nouns and f" {noun} " not in sentence[:place]:
                own.append(Need(tuple(nouns[noun]), _SUBJECT if place < 2 else _OBJECT))
        for word in set(_NOUN.findall(sentence.lower())):
            earlier = nouns.get(word, []) if word in definite else []
            nouns[word] = [*earlier[:1], *earlier[1:][-_MOST_MENTIONS:], index]
        for name in dict.fromkeys(_NAME.findall(sentence)):
            if " " in name:
                names.setdefault(name.rpartition(" ")[2], []).append(index)
            elif (whole := names.setdefault(name, [])) and whole[-1] != index:
                own.append(Need(tuple(whole[:_MOST_MENTIONS]), _UNINTRODUCED))
        yield own


def _sounds_like_aside(lower: str) -> bool:
    return _is_legal(lower) or _ASIDE.search(lower) or bool(_COURTESY.search(lower))


def _is_legal(lower: str) -> bool:
    count = len(set(_LEGAL.findall(f" {lower}")))
    return bool(count > 2 or (count and _ITSELF.search(lower))) and not _REPORTED.search(lower)


def _has_form_of_prose(sentence: str) -> bool:
    has_address = "@" in sentence or "://" in sentence or "www." in sentence
    words = (_ADDRESS.sub("", sentence) if has_address else sentence).split()
    size, mixed = len("".join(words)), "".join(filterfalse(str.isalpha, words))
    letters = size - len(mixed) + sum(map(str.isalpha, mixed))
    if len(words) > MOST_WORDS or letters < _LEAST_LETTERS * size:
        return False
    if len(words) < (_FEWEST_WORDS if has_stop(sentence) else _FEWEST_UNENDED):
        is_unspaced = not sentence.isascii() and sentence.upper() == sentence.lower()
        return is_unspaced and has_stop(sentence) and size >= _FEWEST_UNSPACED
    capitalised = len([word for word in words if word[0].isupper()])
    return not (
        (capitalised > _MOST_CAPITALISED * len(words) and not sentence.isupper())
        or (sentence.isupper() and not has_stop(sentence))
        or _MARKUP.search(sentence)
        or _LABEL.match(sentence)
        or _BYLINE.match(sentence)
    )


def _sentences(source: Text, lang: str, is_tokenized: bool) -> Iterator[Sentence]:
    """All sentences. They leave out only white space, the marks of lists and a dateline."""
    original = as_string(source)
    text = _SURROGATE.sub(UNREADABLE, original)
    paragraphs = _with_short_lists(text, _places(source))
    is_list = sum(bool(_LIST_MARK.match(text, start)) for start, *_ in paragraphs) > 1
    has_begun, above, in_signature = False, "", 0
    for start, end, mark in paragraphs:
        # The few lines below "Best regards" are a signature.
        if has_begun and _SIGN_OFF.fullmatch(above):
            in_signature = _SIGNATURE_LINES
        if in_signature and not _AFTER_SIGNATURE.search(text[start:end]):
            mark, in_signature = mark or "small print", in_signature - 1
        else:
            in_signature = 0
        bullet = _LIST_MARK.match(text, start, end)
        if is_list and bullet:
            start = bullet.end()
        if not has_begun and mark is None:
            start = _after_dateline(text, start, end)
        within = sentence_spans(text[start:end], lang, is_tokenized)
        spans = [(start + a, start + b) for a, b in within]
        lines = [on_one_line(original[a:b]) for a, b in spans]
        # A label, on its line or above it, holds for a whole paragraph.
        is_short = len(lines) <= _LONGEST_ASIDE
        is_labelled = is_short and (_LABEL.match(" ".join(lines)) or _LABEL.fullmatch(above))
        is_barred = is_labelled or _DISOWNED.fullmatch(above)
        doubts = _doubts([line.lower() for line in lines], is_opening=not has_begun)
        for span, line, is_doubtful in zip(spans, lines, doubts, strict=True):
            has_form = not is_barred and _has_form_of_prose(line)
            is_wanted = has_form and not is_doubtful
            has_begun = has_begun or (is_wanted and mark is None and has_stop(line))
            is_doubtful = is_doubtful and (has_form or bool(_COURTESY.search(line.lower())))
            yield Sentence(*span, line, mark, is_wanted, is_doubtful)
        above = text[start:end]


def _doubts(lines: list[str], is_opening: bool) -> list[bool]:
    """Which of a paragraph's sentences, in lower case, sound like captions or notices."""
    is_notice = 1 < len(lines) <= _LONGEST_ASIDE and _is_legal(" ".join(lines))
    doubts = [is_notice or _sounds_like_aside(line) for line in lines]
    # A lead reports, or opens a paragraph of plain prose, which a caption or a notice does not.
    if is_opening and lines and not _COURTESY.search(lines[0]):
        is_lead = _REPORTED.search(lines[0]) or doubts[1:2] == [False]
        doubts[0] = doubts[0] and not is_lead
    return doubts


def _places(text: Text) -> Iterator[_Place]:
    if isinstance(text, str):
        yield from ((start, end, None) for start, end in paragraph_spans(text))
        return
    start = 0
    for paragraph in text:
        yield start, start + len(paragraph.text), paragraph.mark
        start += len(paragraph.text) + len("\n\n")


def _with_short_lists(text: str, places: Iterator[_Place]) -> list[_Place]:
    """Items that are no sentences finish the sentence that leads to them with a colon."""
    found: list[_Place] = []
    items = _LONGEST_LIST
    for start, end, mark in places:
        is_item = _BULLET.match(text, start) and not has_stop(text[start:end])
        if is_item and items < _LONGEST_LIST and found[-1][2] == mark:
            found[-1], items = (found[-1][0], end, mark), items + 1
        else:
            found.append((start, end, mark))
            items = 0 if text.endswith(":", start, end) else _LONGEST_LIST
    return found


def _after_dateline(text: str, start: int, end: int) -> int:
    """Capitals before a dash may be a label, such as "MYTH", so something must show a place."""
    match = _DATELINE.match(text, start, end)
    if match and _VERDICT.search(match[0]):
        return start
    if match and match["name"] and not (match["region"] or _CITY.fullmatch(match["name"])):
        is_wire_story = "--" in match[0] and re.search(rf"\b(?:{_AGENCY})\b", text[:start][-200:])
        if not (is_wire_story or f" in {match['name'].title()}" in text[start : start + 5_000]):
            return start
    return match.end() if match and match.end() < end else start
