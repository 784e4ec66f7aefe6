"""The stemming of ROUGE-1.5.5: WordNet's irregular forms, then a variant of Porter (1980).

No library has this variant. Its fourth step can strip up to three suffixes in turn, where
Porter's strips one, so "accidental" becomes "accid" and not "accident".
"""

from collections.abc import Mapping
from functools import cache

from fairseq_cbsum.metrics.installed import rouge_home


def _rules(text: str) -> dict[str, str]:
    """Parse ``suffix>replacement`` rules. The longest suffix comes first, as it has priority."""
    rules = [rule.partition(">") for rule in text.split()]
    return {old: new for old, _, new in sorted(rules, key=lambda rule: -len(rule[0]))}


_STEP_2 = _rules(
    """alism>al aliti>al alli>al anci>ance ation>ate ational>ate ator>ate biliti>ble bli>ble eli>e
    enci>ence entli>ent fulness>ful iveness>ive iviti>ive ization>ize izer>ize logi>log ousli>ous
    ousness>ous tional>tion"""
)
_STEP_3 = _rules("alize>al ative ful ical>ic icate>ic iciti>ic ness")
_STEP_4 = _rules("able al ance ant ate ement ence er ible ic ism iti ive ize ou ous")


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
    word = _replace_suffix(word, _STEP_2, min_measure=1)
    word = _replace_suffix(word, _STEP_3, min_measure=1)
    word = _replace_suffix(word, _STEP_4, min_measure=2)
    word = _replace_suffix(word, {"ment": ""}, min_measure=2)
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
        word = _replace_suffix(word, {"eed": "ee"}, min_measure=1)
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


def _replace_suffix(word: str, rules: Mapping[str, str], min_measure: int) -> str:
    if not word.endswith(tuple(rules)):
        return word
    suffix = next(filter(word.endswith, rules))
    stem = word.removesuffix(suffix)
    return stem + rules[suffix] if _measure(stem) >= min_measure else word


def _shape(word: str) -> str:
    """One "c" or "v" for each letter. A y is a vowel after a consonant."""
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
