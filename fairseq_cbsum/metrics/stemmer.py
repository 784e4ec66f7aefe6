"""The stemming of ROUGE-1.5.5: WordNet's irregular forms, then a variant of Porter (1980).

No library has this variant. Its fourth step can strip up to three suffixes in turn, where
Porter's strips one, so "accidental" becomes "accid" and not "accident".
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from fairseq_cbsum.metrics.installed import rouge_home


class _Step(NamedTuple):
    """The longest suffix that a word has is replaced, if what comes before it is long enough."""

    suffixes: tuple[str, ...]
    replacements: dict[str, str]
    min_measure: int


def _step(rules: str, min_measure: int) -> _Step:
    """Parse ``suffix>replacement`` rules. A suffix alone is dropped."""
    replacements = dict(rule.partition(">")[::2] for rule in rules.split())
    return _Step(tuple(sorted(replacements, key=len, reverse=True)), replacements, min_measure)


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


@cache
def wordnet_exceptions() -> Mapping[str, str]:
    """Irregular forms and their base forms, such as "went" and "go".

    A few forms are listed twice. This order of the lists gives the published scores.
    """
    folder = rouge_home() / "data" / "WordNet-2.0-Exceptions"
    exceptions = {}
    for part_of_speech in ("adj", "adv", "noun", "verb"):
        for line in (folder / f"{part_of_speech}.exc").read_text("ascii").splitlines():
            form, base = line.split()[:2]
            exceptions[form] = base
    return exceptions


def porter(word: str) -> str:
    """The stem of a lower-case ASCII word. Digits count as consonants."""
    word = _strip_inflection(word)
    for suffixes, replacements, min_measure in _STEPS:
        if word.endswith(suffixes):
            suffix = next(filter(word.endswith, suffixes))
            if _measure(stem := word.removesuffix(suffix)) >= min_measure:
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
