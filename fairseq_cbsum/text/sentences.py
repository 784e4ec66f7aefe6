"""Where sentences end, in tokenised text and in prose. No other module defines that.

In tokenised text a sentence ends with a full stop that stands alone, as in See et al.'s evaluation
and in files2rouge. So summaries need no boundary token, and fairseq's output suits any scorer.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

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

_ENDINGS = (*FINAL_MARKS, *"؟'\"`“”’»)」』）")
_CITATION = re.compile(r"(?<=[.!?”\"])(?:\[[\d ,–-]{1,20}\]|[⁰¹²³⁴-⁹])+\Z")
_FOOTNOTES = r"(?:(?<=[a-z][.])\d{1,2}|[⁰¹²³⁴-⁹,˒⁻–]*|(?: ?\[[^\[\]]{1,20}\])*)"
_STOP = re.compile(rf"""[{"".join(FULL_STOPS)}!?…؟][\s"'`”’»)\]」』）*_]*{_FOOTNOTES}\Z""")
_PUNCTUATED = regex.compile(r"""(?r)[\p{Terminal_Punctuation}…][\p{Pe}\p{Pf}\p{Pi}"'\s]*\Z""")

_TOKENISED = re.compile(r"\S.*?(?: (?:[.。]+(?: ''| [)”’])*|[?!](?! ''| [)'”’]))(?!\S)|\Z)", re.S)
_TAG = re.compile(r"</?[ts]>", re.IGNORECASE)
# The stop comes first in these, since a pattern that starts with a look-behind is tried everywhere.
_LONE_STOP = re.compile(r"[.。।۔։።](?<!\S.)(?!\S)")
_ATTACHED_STOP = re.compile(r"""[.!?。！？।۔։።؟](?<=[^\s.!?].)(?:(?<![.!?])|["”’')]*(?!\S))""")

# sentencex's time can be quadratic, so it reads a long line in windows that overlap.
_WINDOW, _CONTEXT = 4_000, 100
# It pairs these wrongly, as in 12" or '87, and so gets spaces in their place.
_PAIRED = re.compile(r"""\[[\d ,–-]{1,20}\]|(?<!\w)['’]|['’](?!\w)|["“”„‘«»()\[\]⁰¹²³⁴-⁹]""")
# Where a sentence can end: its stop, and the closing quotes, brackets and citations after that.
_END = regex.compile(
    r"""[。！？]++[”’」』）]*|(?P<stop>[.!?…؟।۔։።;])"""
    r"""(?:(?:["'“”’»«)\]]|\[[\d ,–-]{1,20}\]|[⁰¹²³⁴-⁹]| »(?= )){0,9}(?= )"""
    # Scraped text lacks the space where a paragraph ended, as in "winter.The".
    r"""|(?<= (?:\p{L}\p{Ll}+|\d{4}).)”?(?=\p{Lu}\p{Ll}*(?:['’]\w+)?,? ))"""
)
_QUOTATION = re.compile(
    r"""(?<!\w)"(?=\S)[^"]*(?<=\S)"(?!\w)|“[^“”„]*”|„[^“”„]*[“”]|「[^「」]*」|\([^()]*\)"""
    r"""|(?<!\w)['‘](?=[A-Z])(?:[^'‘’]|(?<=\w)['’])*[.,!?]['’](?!\w)|«(?:[^«»]*[^«» ]| [^«»]*)»"""
)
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
        quoted = _QUOTATION.sub(lambda match: "\0" * (len(match[0]) - 1) + " ", text)
        for end in ends:
            last_word = _LAST_WORD.search(text[max(0, end - 12) : end])
            goes_on = (
                quoted[end - 1] == "\0"
                # An unknown abbreviation is more likely than a sentence that starts in lower case.
                or (is_cased and _LOWER_CASE.match(text, end))
                or (last_word and is_abbreviation(last_word[1], lang))
                or (lang in _INSIDE and _INSIDE[lang].match(text, end))
            )
            if not goes_on:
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
        for word in sentence.split():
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
    return end.endswith(_ENDINGS) or bool(_CITATION.search(end))


def has_stop(sentence: str) -> bool:
    """Stricter than ``is_ended``: a stop has to stand before the quotes and marks of footnotes."""
    return bool(_STOP.search(sentence[-60:]))


def is_punctuated(line: str) -> bool:
    """Whether ``line`` ends a sentence or a clause, in any script, and so needs no full stop."""
    return bool(_PUNCTUATED.search(line))


def _possible_ends(text: str, lang: str) -> Iterator[int]:
    """Where inside ``text`` sentencex, or a Chinese stop, ends a sentence."""
    stops: set[int] = set()
    read = 0
    for end in _END.finditer(text):
        stop = end.end("stop")
        if stop > read:
            start, read = max(0, stop - _CONTEXT), stop + _WINDOW
            window = _PAIRED.sub(lambda match: " " * len(match[0]), text[start : read + _CONTEXT])
            stops = {
                start + sentence["start_index"] + len(sentence["text"].rstrip())
                for sentence in sentencex.get_sentence_boundaries(lang, window)
            }
        if (stop in stops or not end["stop"]) and end.end() < len(text):
            yield end.end()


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
