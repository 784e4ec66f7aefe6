"""What other toolkits leave in their summaries, and would be scored as words."""

import html
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.subwords import join_subwords

# PreSumm's, Pegasus's, UniLM's, ProphetNet's and Multi-News's. With an end tag, <q> is HTML.
_SEPARATOR = re.compile(r"<[qn]>|\[X_SEP\]|<S_SEP>|NEWLINE_CHAR", re.IGNORECASE)
_END_TAG = re.compile(r"</[qn]>", re.IGNORECASE)
_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>")
_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#39|#x27|#91|#93|#124);")
_LEFT_UNESCAPED = re.compile(r"""["']|<(?!/?[a-z]>|<?unk>)""", re.IGNORECASE)
_BPE = re.compile(r"(?<=[^\s@])@@(?: |$)", re.MULTILINE)
_WORD_PIECE = re.compile(r"(?<=\w) ##(?=\w)")
_JOINED = "joined subwords into words; --post-process does so as fairseq decodes"


class Markup(NamedTuple):
    """One kind of markup. Only a text with one of the characters in ``signs`` can hold it."""

    note: str
    signs: str
    remove: Callable[[str], str]


def _separators_as_tags(text: str) -> str:
    if _END_TAG.search(text) or not _SEPARATOR.search(text):
        return text
    # Tags hold for their own text, where a newline would change the rule for the whole file.
    return " ".join(f"<t> {sentence} </t>" for sentence in _SEPARATOR.split(text))


def _without_special_tokens(text: str) -> str:
    """Hugging Face's tokenizers put these round a whole summary, and not round its sentences."""
    parts = [part for part in map(str.strip, _SPECIAL_TOKEN.split(text)) if part]
    is_sentence_tag = text.startswith("<s> ") and "<pad>" not in text
    return "".join(parts) if len(parts) < 2 and not is_sentence_tag else text


def _without_sentencepiece(text: str) -> str:
    # Some toolkits leave out the mark of a text's first word.
    words = text.split()
    is_split = 4 * sum(word.startswith("▁") for word in words) >= len(words)
    return join_subwords(text, "sentencepiece") if is_split else text


def _without_escapes(text: str) -> str:
    return _ESCAPE.sub(lambda match: html.unescape(match[0]), text.replace(" @-@ ", "-"))


_OF_SUMMARIES = [
    Markup("left out a terminal's colour codes", "\x1b", without_controls),
    Markup("left out <s>, </s> and <pad>", "<", _without_special_tokens),
    Markup("took marks such as <q> and <n> as sentence ends", "<_", _separators_as_tags),
]
_SUBWORDS = [
    Markup(_JOINED, "@", partial(_BPE.sub, "")),
    Markup(_JOINED, "▁", _without_sentencepiece),
    Markup(_JOINED, "#", partial(_WORD_PIECE.sub, "")),
]
_ESCAPES = Markup("undid Moses's escapes, such as &apos;", "&@", _without_escapes)


def without_markup(texts: Sequence[str], are_summaries: bool) -> tuple[list[str], list[str]]:
    """The ``texts`` of one file as plain text, and a note on each kind of markup that they had."""
    plain, notes = list(texts), []
    for markup in [*_OF_SUMMARIES * are_summaries, *_SUBWORDS, _ESCAPES]:
        places = {i for sign in markup.signs for i, text in enumerate(plain) if sign in text}
        if markup is _ESCAPES and places and not _are_escaped(plain):
            continue
        changes = {i: text for i in places if (text := markup.remove(plain[i])) != plain[i]}
        for i, text in changes.items():
            plain[i] = text.strip()
        notes += [markup.note] * bool(changes)
    return plain, notes


def count_escaped(texts: Sequence[str]) -> int:
    """How many of ``texts`` hold an escape such as ``&quot;``."""
    return sum("&" in text and bool(_ESCAPE.search(text)) for text in texts)


def _are_escaped(texts: Sequence[str]) -> bool:
    """Moses escapes every quote and angle bracket. Among bare ones, ``&amp;`` is just text."""
    escaped = count_escaped(texts) + sum(" @-@ " in text for text in texts)
    return escaped > 0 and escaped > sum(bool(_LEFT_UNESCAPED.search(text)) for text in texts)
