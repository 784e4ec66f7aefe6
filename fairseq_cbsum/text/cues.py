"""What a sentence's wording says of its worth out of context. The rules know only English.

A weight is added to the sentence's merit, which is on about the scale of a logit.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.text.prose import any_of, has_end, word_ends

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
_DANGLING = any_of(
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
_LEANING = any_of(
    rf"^\W*(?:{_CONNECTIVES})\b",
    r"^\W*(?:most|many|some|all|each|several|few) (?:of them|were|are|have|had|\w+ed)\b",
    r"^\W*(?:\w+ ){0,3}(?:second|moment|minute|hour|day|week|month|year)s? (?:later|earlier)\b",
    r"^\W*(?:one (?!of)\w+ (?:is|was)|even|not least|like(?:wise)?|soon after|since then)\b",
    r"^[^,]{0,60}\b(?:also|again|another|(?:him|them)(?!self))\b",
    r"^\W*the (?:others?|rest|same|first|second)\b|\bthe (?:two|three|four|pair)\b(?!-)",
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
_RETRACTING = any_of(
    rf"^\W*(?:{_BUT}|{_BACK}|none)\b\W*(?:\S+ ){{0,10}}{_UNDONE}\b",
    rf"^\W*{_BUT} ?,? (?:(?:{_BACK}|there)\S* (?:\w+ )?)?{_NOT}\b",
    rf"\b{_UNDONE} {_BACK} ?[.,]|\b(?:since|later|now) (?:been |was )?{_UNDONE}\b",
    rf"\b(?:is|are|was|were|been|proved|to be) (?:\w+ly )?{_FALSE} ?[.,:;]",
    rf"^\W*(?:\w+,? ){{0,2}}(?:{_UNDONE}|{_NOT})\W*\Z|^\W*(?:correction|fact|truth) ?[:—–-]",
)
# The author says what the document does or finds.
_STATEMENT = any_of(
    rf"^(?:\w+, )?in (?:this|the present|our) (?:{_KINDS})\b",
    rf"^(?:this|the present|our) (?:{_KINDS}) (?:is about|would|will (?:show|explain)|(?:describe|"
    "present|propose|explain|introduce|provide|document|show|cover|examine|argue|aim|outline)s)",
    r"\b(?:we|i) (?:\w+ )?(?:propose|present|introduce|show|conclude|recommend|announce)\b",
    r"\b(?:we|i) ?(?:are|am|['’]re|['’]m) (?:\w+ )?(?:to )?(?:announc|propos|introduc|releas|writ)",
    r"\b(?:purpose|goal|aim|objective) of (?:this|our|my)\b",
    r"^(?:tl;dr|summary|abstract|held|conclusions?|in (?:summary|conclusion|short))\b",
)
_DEFINITION = re.compile(r"^(?:\S+ ){1,4}(?:is an?|provides|(?:aims|intends|is designed) to) ")
_POINTS_ELSEWHERE = any_of(
    r"\b(?:the following|as follows|below|above|(?:figure|fig\.|table|section) \d)",
    r"https?://|www\.|\S@\w|^[(\[]|^\W*(?:let ?['’]s|note that|please note)\b|\w \[ ?\d+[ ,\]]",
)
_COURTESY = re.compile(r"^\W*(?:thanks|thank you|many thanks|i hope (?:you|this)|looking forward)")
_QUESTION = re.compile(r"""\?[\s"'”’]{0,9}\Z""")
_WEIGHTS = {
    _STATEMENT: 1.5,
    _DEFINITION: 0.6,
    _POINTS_ELSEWHERE: -1.5,
    _COURTESY: -3.0,
    _QUESTION: -0.7,
}
_UNENDED, _LOWER_CASE, _OPEN_QUOTE, _QUOTED = -2.5, -1.5, -3.0, -1.0
# Without the sentence before it, if it leans on that and if it does not.
_LEANS, _GAP = -2.5, -0.3
# Without the sentence that gives a surname's whole name, or that brings in the noun after a "the".
_UNINTRODUCED, _SUBJECT, _OBJECT, _MOST_MENTIONS = -2.0, -2.0, -0.2, 20
_USUAL_SHORTEST, _USUAL_LONGEST, _EACH_WORD_TOO_FEW, _EACH_WORD_TOO_MANY = 14, 50, -0.15, -0.04
_QUOTE = re.compile(r"""["“”]|``|''""")
_NAME = re.compile(r"""[A-Z][a-z]+(?:[ -](?:[A-Z]\. |["“][\w ]{1,20}["”] )?[A-Z][a-z]+)*""")
_WORD = re.compile("[a-z]{3,}")
# A "the" with a bare noun. One that goes on, as in "the mayor of York", explains itself.
_DEFINITE = re.compile(r"\b[Tt]he ([a-z]{3,})\b(?!-| (?:of|that|who|which|[A-Z]))")


class Need(NamedTuple):
    """A sentence has this ``weight`` more while the summary has none of the ``earlier`` ones."""

    earlier: tuple[int, ...]
    weight: float


def weight(sentence: str) -> float:
    """For the wording of ``sentence``, whatever else the summary holds."""
    lower = sentence.lower()
    found = sum(weight for pattern, weight in _WEIGHTS.items() if pattern.search(lower))
    found += 0 if has_end(sentence) else _UNENDED
    found += _LOWER_CASE if sentence[0].islower() and lower != sentence else 0
    found += _OPEN_QUOTE * (len(_QUOTE.findall(sentence)) % 2)
    found += _QUOTED if _QUOTE.match(sentence) else 0
    size = len(word_ends(sentence))
    found += _EACH_WORD_TOO_FEW * max(0, _USUAL_SHORTEST - size)
    return found + _EACH_WORD_TOO_MANY * max(0, size - _USUAL_LONGEST)


def retracts(sentence: str) -> bool:
    """Whether ``sentence`` says that the one before it is false, or holds no longer."""
    return bool(_RETRACTING.search(sentence.lower()))


def needs(sentences: Sequence[str]) -> list[list[Need]]:
    """What each of a document's ``sentences`` refers back to."""
    found: list[list[Need]] = []
    # The sentences that speak of a noun since it was last brought in, and those with a whole name.
    nouns: dict[str, list[int]] = {}
    names: dict[str, list[int]] = {}
    for index, sentence in enumerate(sentences):
        lower, own = sentence.lower(), list[Need]()
        if _DANGLING.search(lower):
            own.append(Need((index - 1,), -math.inf))
        else:
            own.append(Need((index - 1,), _LEANS if _LEANING.search(lower) else _GAP))
        definite = {match[1]: match.start() for match in _DEFINITE.finditer(sentence)}
        for noun, place in definite.items():
            if noun in nouns and f" {noun} " not in sentence[:place]:
                own.append(Need(tuple(nouns[noun]), _SUBJECT if place < 2 else _OBJECT))
        for word in set(_WORD.findall(lower)):
            earlier = nouns.get(word, []) if word in definite else []
            nouns[word] = [*earlier[:1], *earlier[1:][-_MOST_MENTIONS:], index]
        for name in dict.fromkeys(_NAME.findall(sentence)):
            if " " in name:
                names.setdefault(name.rpartition(" ")[2], []).append(index)
            elif (whole := names.setdefault(name, [])) and whole[-1] != index:
                own.append(Need(tuple(whole[:_MOST_MENTIONS]), _UNINTRODUCED))
        found.append(own if index else [])
    return found
