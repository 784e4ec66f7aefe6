"""Where the sentences of a user's text end, whether it is tokenised, tagged or plain prose."""

import re
from collections.abc import Iterable
from typing import Literal

from fairseq_cbsum.text.sentences import split_prose, split_sentences

Rule = Literal["lines", "stops", "prose"]

_TAG = re.compile(r"</?[ts]>", re.IGNORECASE)
_LONE_STOP = re.compile(r"(?<!\S)[.。।۔։።](?!\S)")
_ATTACHED_STOP = re.compile(r"""(?<=[^\s.!?])(?:[.!?]["”’')]*(?!\S)|[。！？।۔։።؟])""")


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
