"""What a sentence's wording says of its worth, and of what it needs beside it in a summary.

The rules that name words know only English.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairseq_cbsum.text.sentences import has_stop


class Cue:
    """Phrases in lower case, at the start of any word or, after ``^``, of the sentence.

    Both kinds in one pattern would be tried at every character, which is several times as slow.
    """

    def __init__(self, *phrases: str) -> None:
        opening = "|".join(x for x in phrases if x.startswith("^"))
        inside = "|".join(x for x in phrases if not x.startswith("^"))
        self._opening = re.compile(opening or "(?!)")
        self._inside = re.compile(rf" \W?(?:{inside})") if inside else None

    def is_in(self, lower: str) -> bool:
        if self._opening.match(lower):
            return True
        return bool(self._inside and self._inside.search(f" {lower}".replace("—", " ")))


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
_DANGLING = Cue(
    rf"{_START}(?:{_PRONOUN}|it|its|that|{_THIS}|the latter|both|neither)\b",
    rf"{_START}(?:{_FRONTED})\b[^,]{{0,80}}, (?:he|she|they|his|her|their|{_THIS})\b",
    rf"{_START}(?:{_FRONTED})\b(?: \S+){{0,2}} (?:{_PRONOUN}|{_THIS})\b",
    r"""(?<=[,"”'’] )(?:he|she|they) (?:\w+ed|said|says|told|wrote|adds)\b""",
    r"(?:do|does|did|done|doing) (?:so|the same|just that)\b(?! (?:much|many|well))",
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
_LEANING = Cue(
    rf"^\W*(?:{_CONNECTIVES})\b",
    r"^\W*(?:most|many|some|all|each|several|few) (?:of them|were|are|have|had|\w+ed)\b",
    r"^\W*(?:\w+ ){0,3}(?:second|moment|minute|hour|day|week|month|year)s? (?:later|earlier)\b",
    r"^\W*(?:one (?!of)\w+ (?:is|was)|even|not least|like(?:wise)?|soon after|since then)\b",
    r"^[^,]{0,60}\b(?:also|again|another|(?:him|them)(?!self))\b",
    r"^\W*the (?:others?|rest|same|first|second)\b",
    r"the (?:two|three|four|pair)\b(?!-)",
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
_RETRACTING = Cue(
    rf"^\W*(?:{_BUT}|{_BACK}|none)\b\W*(?:\S+ ){{0,10}}{_UNDONE}\b",
    rf"^\W*{_BUT} ?,? (?:(?:{_BACK}|there)\S* (?:\w+ )?)?{_NOT}\b",
    rf"{_UNDONE} {_BACK} ?[.,]|(?:since|later|now) (?:been |was )?{_UNDONE}\b",
    rf"(?:is|are|was|were|been|proved|to be) (?:\w+ly )?{_FALSE} ?[.,:;]",
    rf"^\W*(?:\w+,? ){{0,2}}(?:{_UNDONE}|{_NOT})\W*\Z",
    r"^\W*(?:correction|updated?|fact|truth) ?[:—–-]",
)
# The author says what the document does or finds.
_STATEMENT = Cue(
    rf"^(?:\w+, )?in (?:this|the present|our) (?:{_KINDS})\b",
    rf"^(?:this|the present|our) (?:{_KINDS}) (?:is about|would|will (?:show|explain)|(?:describe|"
    "present|propose|explain|introduce|provide|document|show|cover|examine|argue|aim|outline)s)",
    r"(?:we|i) (?:\w+ )?(?:propose|present|introduce|show|conclude|recommend|announce)\b",
    r"(?:we|i) ?(?:are|am|['’]re|['’]m) (?:\w+ )?(?:to )?(?:announc|propos|introduc|releas|writ)",
    r"(?:purpose|goal|aim|objective) of (?:this|our|my)\b",
    r"^(?:tl;dr|summary|abstract|held|conclusions?|in (?:summary|conclusion|short))\b",
)
_DEFINITION = Cue(r"^(?:\S+ ){1,4}(?:is an?|provides|(?:aims|intends|is designed) to) ")
_POINTS_ELSEWHERE = Cue(
    r"the following|as follows|below|above|figure \d|fig\. \d|table \d|section \d",
    r"^[(\[]|^\W*(?:let ?['’]s|note that|please note)\b",
    r"https?://|www\.|(?<=\w \[) ?\d+[ ,\]]|[^ @]+@\w",
)
_WEIGHTS = {_STATEMENT: 1.5, _DEFINITION: 0.6, _POINTS_ELSEWHERE: -1.5}
_QUESTION, _UNENDED, _LOWER_CASE, _OPEN_QUOTE, _QUOTED = -0.7, -2.5, -1.5, -3.0, -1.0
# Without the sentence before it, if it leans on that and if it does not.
_LEANS, _GAP = -2.5, -0.3
# Without the sentence that gives a surname's whole name, or that brings in the noun after a "the".
_UNINTRODUCED, _SUBJECT, _OBJECT, _MOST_MENTIONS = -2.0, -2.0, -0.2, 20
_USUAL_SHORTEST, _USUAL_LONGEST, _EACH_WORD_TOO_FEW, _EACH_WORD_TOO_MANY = 14, 50, -0.15, -0.04
_QUOTES = ('"', "“", "”", "``", "''")
_NAME = re.compile(r"""[A-Z][a-z]+(?:[ -](?:[A-Z]\. |["“][\w ]{1,20}["”] )?[A-Z][a-z]+)*""")
_NOUN = re.compile("[a-z]{3,}")
# A "the" with a bare noun. One that goes on, as in "the mayor of York", explains itself.
_DEFINITE = re.compile(r"[Tt](?<!\w.)he ([a-z]{3,})\b(?!-| (?:of|that|who|which|[A-Z]))")


class Need(NamedTuple):
    """A sentence has this ``weight`` more while the summary has none of the ``earlier`` ones."""

    earlier: tuple[int, ...]
    weight: float


def cue_weight(sentence: str) -> float:
    """For the wording of ``sentence``, whatever else the summary holds."""
    lower = sentence.lower()
    weight = sum([weight for cue, weight in _WEIGHTS.items() if cue.is_in(lower)], 0.0)
    if sentence.rstrip(" \"'”’").endswith("?"):
        weight += _QUESTION
    if not has_stop(sentence):
        weight += _UNENDED
    if sentence[0].islower() and lower != sentence:
        weight += _LOWER_CASE
    if sum(map(sentence.count, _QUOTES)) % 2:
        weight += _OPEN_QUOTE
    if sentence.startswith(_QUOTES):
        weight += _QUOTED
    return weight


def length_weight(words: int) -> float:
    """For a sentence of so many ``words``."""
    if words < _USUAL_SHORTEST:
        return _EACH_WORD_TOO_FEW * (_USUAL_SHORTEST - words)
    return _EACH_WORD_TOO_MANY * max(0, words - _USUAL_LONGEST)


def retracts(sentence: str) -> bool:
    """Whether ``sentence`` says that the one before it is false, or holds no longer."""
    return _RETRACTING.is_in(sentence.lower())


def gap_weight(sentence: str) -> float:
    """For a summary that has ``sentence`` without the one before it."""
    if _DANGLING.is_in(sentence.lower()):
        return -math.inf
    return _LEANS if _LEANING.is_in(sentence.lower()) else _GAP


def needs_of(sentences: Sequence[str]) -> Iterator[list[Need]]:
    """The nouns and names that each of a document's ``sentences`` refers back to."""
    # The sentences that speak of a noun since it was last brought in, and those with a whole name.
    nouns: dict[str, tuple[int, ...]] = {}
    names: dict[str, list[int]] = {}
    for index, sentence in enumerate(sentences):
        needs = []
        mentions: dict[str, tuple[int, ...]] = {}
        for noun, place in {x[1]: x.start() for x in _DEFINITE.finditer(sentence)}.items():
            earlier = nouns.get(noun, ())
            mentions[noun] = (*earlier[:1], *earlier[1:][-_MOST_MENTIONS:], index)
            if earlier and f" {noun} " not in sentence[:place]:
                needs.append(Need(earlier, _SUBJECT if place < 2 else _OBJECT))
        nouns |= dict.fromkeys(_NOUN.findall(sentence.lower()), (index,)) | mentions
        for name in dict.fromkeys(_NAME.findall(sentence)):
            if " " in name:
                names.setdefault(name.rpartition(" ")[2], []).append(index)
            elif name in names and names[name][-1] != index:
                needs.append(Need(tuple(names[name][:_MOST_MENTIONS]), _UNINTRODUCED))
        yield needs
