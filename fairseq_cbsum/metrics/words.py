"""From a text to the words that ROUGE compares."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

from fairseq_cbsum.metrics.stemmer import porter, wordnet_exceptions

Stemmer = Literal["wordnet", "porter", "none"]
_Key = TypeVar("_Key")

_KEPT = (string.ascii_letters + string.digits + "\n").encode()
_ASCII_WORDS = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()
_SCRIPTS_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
# Words that are frequent in English, and rare in languages with other letters than a to z.
_ENGLISH_WORD = re.compile(
    r"\b(?:the|of|and|to|for|on|at|by|as|is|are|were|has|have|had|with|from|that|this|it|its|his"
    r"|her|she|they|their|we|you|who|which|not|but|been|can|about|after|into|over|out|up|than|new"
    r"|first|two|said|says|won|(?<=['’])s|[a-z]{3,}ed)\b"
)
# Up to these shares, words with other letters and texts in another script are stray ones.
_STRAY_WORDS, _STRAY_TEXTS = 0.01, 0.001


class Language(NamedTuple):
    """What ROUGE has to know of the references: whether to stem, and whether a to z will do."""

    is_english: bool
    needs_unicode: bool


class _Memo(dict[_Key, str]):
    """A cache whose hits run no Python code. It starts afresh when full, to bound its memory."""

    LIMIT = 100_000

    def __init__(self, function: Callable[[_Key], str]) -> None:
        self._function = function

    def __missing__(self, key: _Key) -> str:
        if len(self) >= self.LIMIT:
            self.clear()
        self[key] = value = self._function(key)
        return value


def _porter_stem(word: str) -> str:
    return porter(word) if len(word) > 3 and word.isascii() else word


def _wordnet_stem(word: str) -> str:
    return (len(word) > 3 and wordnet_exceptions().get(word)) or _porter_stem(word)


def _unicode_character(code: int) -> str:
    character = chr(code)
    name = unicodedata.name(character, "")
    category = unicodedata.category(character)
    # Joiners and soft hyphens stand inside a word, and only shape it.
    if category == "Cf" and name != "ZERO WIDTH SPACE":
        return ""
    # Variation selectors are marks by category, but only choose how an emoji is drawn.
    if category[0] not in "LMN" or name.startswith("VARIATION"):
        return "\n" if character == "\n" else " "
    return f" {character} " if name.startswith(_SCRIPTS_WITHOUT_SPACES) else character.casefold()


_STEMS = {"wordnet": _Memo(_wordnet_stem), "porter": _Memo(_porter_stem)}
_UNICODE_WORDS = _Memo(_unicode_character)


def spaced_words(text: str, unicode: bool) -> str:
    """Lower-case the text, and turn all but its letters, digits and newlines into spaces."""
    if unicode:
        return unicodedata.normalize("NFKC", text).translate(_UNICODE_WORDS)
    return text.encode("ascii", "replace").translate(_ASCII_WORDS).decode()


def language_of(references: Sequence[str]) -> Language:
    """The one rule by which every command chooses ROUGE's alphabet and stemmer.

    References count as English unless over 1% of their words have other letters than a to z,
    and such words outnumber the commonest English ones. English needs Unicode too if some of
    the references are in another script, since those could not be scored at all.
    """
    other_words = other_texts = 0
    for text in references:
        if not text.isascii():
            words = spaced_words(text, unicode=True).split()
            others = [word for word in words if not word.isascii()]
            other_words += len(others)
            lost = [word for word in others if not spaced_words(word, unicode=False).strip()]
            other_texts += 2 * len(lost) > len(words)
    is_english = other_words <= _STRAY_WORDS * sum(text.count(" ") + 1 for text in references)
    if not is_english:
        english = (_ENGLISH_WORD.findall(text.lower()) for text in references)
        is_english = other_words <= sum(map(len, english))
    return Language(is_english, not is_english or other_texts > _STRAY_TEXTS * len(references))


def stems(words: Iterable[str], stemmer: Stemmer) -> Iterable[str]:
    return words if stemmer == "none" else map(_STEMS[stemmer].__getitem__, words)


def mask_unknown(text: str, *, reference: bool) -> str:
    """Turn fairseq's ``<unk>`` and ``<<unk>>`` into a word that the other side never has.

    The stand-ins are letters and digits, so that outside programs keep them whole, and are as
    long as what they replace, so that a byte limit cuts at the same place.
    """
    stand_in = "0q0r0" if reference else "0q0h0"
    return text.replace("<<unk>>", f"{stand_in}q0").replace("<unk>", stand_in)


def first_words(text: str, limit: int) -> str:
    """The script's ``-l``. White space parts words here, so punctuation may count as one."""
    kept = []
    for line in _byte_lines(text):
        words = line.split()
        if words and line[:1].isspace():
            # Perl's split gives an empty first field, and the script counts it.
            words.insert(0, b"")
        kept.append(b" ".join(words[:limit]))
        limit -= len(words)
        if limit <= 0:
            break
    return b"\n".join(kept).decode()


def first_bytes(text: str, limit: int, *, running_total: bool = True) -> str:
    """The script's ``-b``. Line ends are not counted.

    For the sentences that ROUGE-L aligns the script keeps no ``running_total``: it stops at
    the first sentence that reaches the limit alone.
    """
    kept = []
    for line in _byte_lines(text):
        kept.append(line[:limit])
        if len(line) >= limit:
            break
        if running_total:
            limit -= len(line)
    return b"\n".join(kept).decode(errors="ignore")


def _byte_lines(text: str) -> list[bytes]:
    return text.encode(errors="replace").split(b"\n")
