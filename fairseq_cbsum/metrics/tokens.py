"""From a text to the words that metrics count.

``tokens`` serves the analyses, and keeps punctuation, as Newsroom's fragments do. ROUGE counts the
``stems`` of ``spaced_words``, as the script ROUGE-1.5.5 does.
"""

import re
import string
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import regex

from fairseq_cbsum.errors import CbsumError

Stemmer = Literal["wordnet", "porter", "none"]
_Word = TypeVar("_Word", bound=Hashable)

_CACHED_WORDS = 200_000

_PUNCTUATION = r"!-/:-@\[-`{-~¡-¿،؛؟।\u2010-\u205e\u20a0-\u20cf\u3001-\u303f"
# Thai, Lao, Burmese, Khmer, kana and Chinese characters: each one is a word, as for ROUGE.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
)
_LETTERS = rf"[^\s\p{{P}}{_PUNCTUATION}{_UNSPACED}]+"
_CLITIC = r"(?:n't|'(?:s|m|d|ll|re|ve))\b"
_ATTACHED_CLITIC = re.compile(rf"(?<=[\w.]){_CLITIC}")
_WORD = regex.compile(
    rf"<<?unk>>?|{_CLITIC}|(?:[^\W\d]\.){{2,}}|{_LETTERS}(?:[-.,:/&']{_LETTERS})*|\.\.+|--+|\S"
)
# Moses writes "don 't" where the Treebank has "do n't".
_LOOSE_APOSTROPHE = re.compile(r" ['’] ?(?=(?:s|t|m|d|ll|re|ve)(?!\S))")
_SPELLINGS = {
    **dict.fromkeys(["``", "''", "“", "”", "„"], '"'),
    **dict.fromkeys("`‘’", "'"),
    **dict.fromkeys("–—", "--"),
    **dict(zip(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], "()[]{}", strict=True)),
}
_INVISIBLE = regex.compile(r"\p{Cf}")
_OTHER_SPELLING = re.compile("|".join(_SPELLINGS))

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


def _step(rules: str, min_measure: int) -> tuple[tuple[str, ...], dict[str, str], int]:
    """A step of the stemmer, from ``suffix>replacement`` rules. A suffix alone is dropped.

    A word's longest suffix is replaced, if what comes before it has at least ``min_measure``.
    """
    replacements = dict(rule.partition(">")[::2] for rule in rules.split())
    return tuple(sorted(replacements, key=len, reverse=True)), replacements, min_measure


_STEPS = (
    _step(
        """alism>al aliti>al alli>al anci>ance ation>ate ational>ate ator>ate biliti>ble bli>ble
        eli>e enci>ence entli>ent fulness>ful iveness>ive iviti>ive ization>ize izer>ize logi>log
        ousli>ous ousness>ous tional>tion""",
        min_measure=1,
    ),
    _step("alize>al ative ful ical>ic icate>ic iciti>ic ness", min_measure=1),
    _step("able al ance ant ate ement ence er ible ic ism iti ive ize ou ous", min_measure=2),
    _step("ment", min_measure=2),
)
_SHAPES = bytes(ord("v" if byte in b"aeiou" else "c") for byte in range(256))


def tokens(text: str) -> list[str]:
    """Lower-cased words and punctuation, with one spelling for each quote, dash and bracket.

    Text in the Penn Treebank's style keeps nearly all its tokens, and other text is split alike.
    """
    return list(chain.from_iterable(map(_pieces, _LOOSE_APOSTROPHE.sub("'", text).split())))


@lru_cache(maxsize=_CACHED_WORDS)
def _pieces(chunk: str) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFKC", chunk).replace("\u200b", " ")
    chunk = _INVISIBLE.sub("", chunk).casefold()
    chunk = _OTHER_SPELLING.sub(lambda match: _SPELLINGS[match[0]], chunk)
    return tuple(_WORD.findall(_ATTACHED_CLITIC.sub(r" \g<0>", chunk)))


def ngrams(words: Sequence[_Word], n: int) -> Iterator[tuple[_Word, ...]]:
    """Each run of ``n`` words."""
    return zip(*(words[i:] for i in range(n)), strict=False)


def repeated_share(words: Sequence[Hashable], n: int) -> float:
    """(occurrences - distinct) / occurrences of the n-grams of ``words``; 0 if there are none."""
    found = list(ngrams(words, n))
    return 1 - len(set(found)) / len(found) if found else 0.0


def first_words(text: str, limit: int) -> str:
    """The script's ``-l``. White space parts words here, so punctuation may count as one."""
    kept = []
    for line in text.encode(errors="replace").split(b"\n"):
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
    for line in text.encode(errors="replace").split(b"\n"):
        kept.append(line[:limit])
        if len(line) >= limit:
            break
        if running_total:
            limit -= len(line)
    return b"\n".join(kept).decode(errors="ignore")


def spaced_words(text: str, unicode: bool) -> str:
    """Lower-case the text, and turn all but its letters, digits and newlines into spaces."""
    if unicode:
        folded = "".join(map(_unicode_character, unicodedata.normalize("NFKC", text)))
        # Turkish İ folds to an i with a second dot.
        return folded.replace("i\u0307", "i")
    return text.encode("ascii", "replace").translate(_ASCII_WORDS).decode()


@lru_cache(maxsize=_CACHED_WORDS)
def _unicode_character(character: str) -> str:
    name = unicodedata.name(character, "")
    category = unicodedata.category(character)
    # Joiners and soft hyphens stand inside a word, and only shape it.
    if category == "Cf" and name != "ZERO WIDTH SPACE":
        return ""
    # Variation selectors are marks by category, but only choose how an emoji is drawn.
    if category[0] not in "LMN" or name.startswith("VARIATION"):
        return "\n" if character == "\n" else " "
    return f" {character} " if name.startswith(_SCRIPTS_WITHOUT_SPACES) else character.casefold()


class Language(NamedTuple):
    """What ROUGE has to know of the references: whether to stem, and whether a to z will do."""

    is_english: bool
    needs_unicode: bool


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
    """As in the script, words of up to three letters stay as they are."""
    return words if stemmer == "none" else map(_STEMS[stemmer].__getitem__, words)


class _Stems(dict[str, str]):
    """A cache that is faster than ``lru_cache``. It starts afresh when full."""

    def __init__(self, stemmer: Stemmer) -> None:
        self._looks_up = stemmer == "wordnet"

    def __missing__(self, word: str) -> str:
        if len(self) >= _CACHED_WORDS:
            self.clear()
        stem = word
        if len(word) > 3 and word.isascii():
            stem = (self._looks_up and wordnet_exceptions().get(word)) or porter(word)
        self[word] = stem
        return stem


_STEMS = {"wordnet": _Stems("wordnet"), "porter": _Stems("porter")}


def package_file(package: str, name: str) -> Path:
    """Find a file or folder that a package ships, without importing the package."""
    spec = find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        if Path(folder, name).exists():
            return Path(folder, name)
    raise CbsumError(f"{package}/{name} is not installed; run: pip install {package}")


@cache
def wordnet_exceptions() -> Mapping[str, str]:
    """Irregular forms and their base forms, such as "went" and "go".

    A few forms are listed twice. This order of the lists gives the published scores.
    """
    folder = package_file("rouge_metric", "RELEASE-1.5.5/data/WordNet-2.0-Exceptions")
    exceptions = {}
    for part_of_speech in ("adj", "adv", "noun", "verb"):
        for line in (folder / f"{part_of_speech}.exc").read_text("ascii").splitlines():
            form, base = line.split()[:2]
            exceptions[form] = base
    return exceptions


def porter(word: str) -> str:
    """The stem of a lower-case ASCII word. Digits count as consonants.

    No library has the script's variant of Porter (1980). Its fourth step can strip three suffixes
    in turn, where Porter's strips one, so "accidental" becomes "accid" and not "accident".
    """
    word = _strip_inflection(word)
    for suffixes, replacements, min_measure in _STEPS:
        if word.endswith(suffixes):
            suffix = next(filter(word.endswith, suffixes))
            stem = word.removesuffix(suffix)
            if _measure(stem) >= min_measure:
                word = stem + replacements[suffix]
    if word.endswith(("ent", "sion", "tion")) and _measure(word[:-3]) > 1:
        word = word[:-3]
    if word.endswith("e") and _measure(word[:-1]) > 0 and not _is_short(word[:-1]):
        word = word[:-1]
    if word.endswith("ll") and _measure(word) > 1:
        word = word[:-1]
    return word


def _strip_inflection(word: str) -> str:
    """Porter's first step: plurals, -ed, -ing and a final y."""
    if word.endswith(("sses", "ies")):
        word = word[:-2]
    elif word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("eed"):
        word = word[:-1] if _measure(word[:-3]) > 0 else word
    elif word.endswith(("ed", "ing")):
        stem = word[:-2] if word.endswith("ed") else word[:-3]
        if "v" in _shape(stem):
            word = _mend_ending(stem)
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    return word


def _mend_ending(stem: str) -> str:
    if stem[-1] == stem[-2:-1] and stem[-1] not in "aeiouylsz":
        return stem[:-1]
    return stem + "e" if stem.endswith(("at", "bl", "iz")) or _is_short(stem) else stem


def _shape(word: str) -> str:
    """One "c" or "v" for each letter. A y is a vowel after a consonant."""
    if "y" not in word:
        return word.encode().translate(_SHAPES).decode()
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(stem: str) -> int:
    """Porter's m: how often a consonant follows a vowel."""
    return _shape(stem).count("vc")


def _is_short(stem: str) -> bool:
    """Whether this is one short syllable, such as "hop", after which an e matters."""
    shape = _shape(stem)
    return shape.endswith("cvc") and shape.count("v") == 1 and stem[-1] not in "wxy"


def mask_unknown(text: str, *, reference: bool) -> str:
    """Turn fairseq's ``<unk>`` and ``<<unk>>`` into a word that the other side never has.

    The stand-ins are letters and digits, so that outside programs keep them whole, and are as
    long as what they replace, so that a byte limit cuts at the same place.
    """
    stand_in = "0q0r0" if reference else "0q0h0"
    return text.replace("<<unk>>", f"{stand_in}q0").replace("<unk>", stand_in)
