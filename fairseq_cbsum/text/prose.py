"""Telling a document's prose from its headings, captions, bylines, code and other furniture.

The rules of form hold for any language. Those that name words know only English.
"""

import re

from fairseq_cbsum.text.sentences import FULL_STOPS


def any_of(*patterns: str, flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), flags)


_AGENCY, _OPENING = r"\( ?[\w.&]+(?: [\w.]+){0,2} ?\)", r"""(?=[A-Z\d"“'‘])"""
_DATELINE = any_of(
    # "Paris, France (AP) --", "London (CNN)The", "(Reuters) The", "OLYMPIA, Wash. --"
    rf"(?:[^\s()]+ +){{0,5}}{_AGENCY} ?(?:--+|[—–-](?=\s))\s*",
    rf"(?:[A-Z][\w.,'-]* +){{0,4}}{_AGENCY}{_OPENING}",
    rf"{_AGENCY}\s+{_OPENING}|\( cnn \) ",
    rf"[A-Z][A-Z.'’ ]{{2,30}}(?:,(?: [A-Z\d][\w.]*){{1,3}}){{0,2}} ?(?:--+|[—–]|- )\s*{_OPENING}",
)
_FOOTNOTES = r"(?:(?<=[a-z][.])\d{1,2}|(?:\[[^\[\]]{1,20}\])*)"
_END = re.compile(rf"""[{"".join(FULL_STOPS)}!?…؟][\s"'`”’»)\]」』）*_]*{_FOOTNOTES}\Z""")
_MARKUP = any_of(r"```|^[#>|]|^\[.{1,40}\]:|</\w+>|[{};]\Z| \| |\.{5}|(?:\. ){5}|[-=_*]{5}")
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|\S@\w\S*")
_LABEL = any_of(
    r"(?:fig(?:ure|\.)?|table|chart|exhibit|listing|plate) ?[\divx][\w.-]{0,5}? ?[:.—–-](?!\d)",
    r"(?:photo(?:graph)?|image|picture|video|caption|credit|source|above|below|left|right)s? ?:",
    r"(?:(?:editor ?['’]s )?note|disclaimer|disclosure|correction) ?:",
    r"(?:read(?: more)?|related(?: \w+)?|see also|watch|more|opinion) ?:",
    flags=re.IGNORECASE,
)
_CAPTION = any_of(
    r"\bpictured\b|\b(?:file|undated|handout) (?:photo|picture|image)|\bgetty images\b",
    r"\( ?(?:far |top |bottom |second |from )*(?:left|right|cent(?:re|er)|above|below|inset) ?\)",
    r", (?:far )?(?:left|right|cent(?:re|er)) ?,|\b(?:seen|shown) (?:here|above)\b",
    r"\bphoto(?:graph)?(?: by|:| courtesy)|\( ?(?:\w+ )?photo ?[/:]",
)
_BOILERPLATE = any_of(
    r"^(?:by|posted (?:by|on|in)|written by|published|(?:last )?updated|filed under) ?[:.]",
    r"^(?:posted|published|(?:last )?(?:updated|edited|modified)|retrieved|archived) "
    r"(?:on|by|at|in|from|\d)",
    r"©|^copyright\b|\ball rights reserved|\bcontributed to this (?:report|story|article)",
    r"\b(?:click|tap) (?:here|on)|\bscroll down\b|\b(?:we use|site uses) cookies|^sent from my\b",
    r"^(?:please )?(?:subscribe|sign up|follow (?:us|me|@)|share this|contact us|see )|unsubscribe",
    r"^for (?:more|further|additional)? ?(?:information|details|news|questions)\b",
    r"\b(?:opinions|views) expressed\b|\bintended recipient\b",
    r"\b(?:is|are) (?:licen[cs]ed|distributed|released|available) under\b.{0,60}\blicen[cs]e",
    r"\bpermission is (?:hereby )?granted\b|\b(?:re)?distribute\b.{0,60}\bunder the terms\b",
)
_BYLINE = re.compile(r"(?:By|BY)(?: [A-Z][\w.'’-]*){2,6}(?:,| and |\.?\Z)")
_FEWEST_WORDS, _FEWEST_UNSPACED, _FEWEST_UNENDED = 4, 8, 8
_LEAST_LETTERS, _MOST_CAPITALISED = 0.6, 0.75


def dateline_length(sentence: str) -> int:
    """The length of the dateline that ``sentence`` starts with, or 0."""
    match = _DATELINE.match(sentence)
    return match.end() if match and match.end() < len(sentence) else 0


def has_end(sentence: str) -> bool:
    """Whether ``sentence`` ends with its punctuation, but for quotes and marks of footnotes."""
    return bool(_END.search(sentence[-60:]))


def is_aside(text: str) -> bool:
    """Whether ``text`` starts with the label of a caption, a notice or a link."""
    return bool(_LABEL.match(text))


def is_byline(line: str) -> bool:
    """Whether ``line`` is "By" and a name."""
    return bool(_BYLINE.match(line))


def is_prose(sentence: str) -> bool:
    """Whether ``sentence``, which is on one line, could stand in a summary."""
    words = (
        _ADDRESS.sub("", sentence).split()
        if "@" in sentence or "/" in sentence
        else sentence.split()
    )
    size = sum(map(len, words))
    if sum(map(str.isalpha, "".join(words))) < _LEAST_LETTERS * size:
        return False
    if len(words) < (_FEWEST_WORDS if has_end(sentence) else _FEWEST_UNENDED):
        is_unspaced = not sentence.isascii() and sentence.upper() == sentence.lower()
        return is_unspaced and has_end(sentence) and size >= _FEWEST_UNSPACED
    lower, capitalised = sentence.lower(), sum(word[0].isupper() for word in words)
    return not (
        (capitalised > _MOST_CAPITALISED * len(words) and not sentence.isupper())
        or (sentence.isupper() and not has_end(sentence))
        or _MARKUP.search(sentence)
        or is_aside(sentence)
        or is_byline(sentence)
        or _CAPTION.search(lower)
        or _BOILERPLATE.search(lower)
    )
