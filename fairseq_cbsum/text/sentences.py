"""Sentence boundaries, in tokenised text and in prose.

In tokenised text a sentence ends with a full stop that stands alone, as in See et al.'s evaluation
and in files2rouge. So summaries need no boundary token, and fairseq's output suits any scorer.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import sentencex

FULL_STOP = "."
FULL_STOPS = frozenset({FULL_STOP, *"。！？।۔։።"})
_CLOSERS = frozenset({"''", "-rrb-", "-RRB-", *"”’»)]」』）"})
_WINDOW = 5_000
_ENDINGS = (*FULL_STOPS, *"!?…؟'\"`“”’»)」』）")
_LAST_WORD = re.compile(r"(?<![^\s(\"«„“.-])(\w+)\. ?\Z")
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


def split_prose(line: str, lang: str) -> Iterator[str]:
    """The sentences of untokenised text, with single spaces. Nothing else is lost."""
    is_cased = not line.islower()
    sentence: list[str] = []
    for piece in _segments(" ".join(line.split()), lang):
        # An unknown abbreviation is more likely than a sentence that starts in lower case.
        goes_on = is_cased and piece[0].islower()
        if (
            sentence
            and not _ends_with_abbreviation(sentence[-1], lang)
            and not goes_on
            and not piece.isspace()
            and not _is_in_word(sentence[-1][-1] + piece[0])
        ):
            yield "".join(sentence).strip()
            sentence = []
        sentence.append(piece)
    if sentence:
        yield "".join(sentence).strip()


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
    return line.rstrip().endswith(_ENDINGS)


def _segments(text: str, lang: str) -> Iterator[str]:
    """sentencex's sentences, a window at a time, since its time can be quadratic in the length."""
    start, carried = 0, ""
    while start < len(text):
        window = text[start : start + _WINDOW]
        try:
            pieces = [piece for piece in sentencex.segment(lang, window) if piece]
        except BaseException as error:
            # A panic of its Rust code is no `Exception`, and its class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            pieces = []
        if "".join(pieces) != window:
            pieces = [window]
        if start + len(window) < len(text):
            # The last sentence may go on in the next window.
            unfinished = pieces.pop()
            if not pieces:
                start, carried = start + len(unfinished), carried + unfinished
        for piece in pieces:
            yield carried + piece
            start, carried = start + len(piece), ""


def _ends_with_abbreviation(piece: str, lang: str) -> bool:
    match = lang != "en" and _LAST_WORD.search(piece, max(0, len(piece) - 12))
    return bool(match and is_abbreviation(match[1], lang))


def _is_in_word(pair: str) -> bool:
    """Whether a boundary between two characters would part a name, an address or a run of marks."""
    return pair.isascii() and " " not in pair
