"""What tokenizers and other toolkits leave in their summaries, and would be scored as words.

Each kind is undone. What cannot be undone without the tokenizer is refused.
"""

import ast
import html
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text import without_controls
from fairseq_cbsum.text.subwords import join_subwords

# PreSumm's, Pegasus's, UniLM's, ProphetNet's and Multi-News's. With an end tag, <q> is HTML.
_SEPARATOR = re.compile(r"<[qn]>|\[X_SEP\]|<S_SEP>|NEWLINE_CHAR|<br ?/?>", re.IGNORECASE)
_END_TAG = re.compile(r"</[qn]>", re.IGNORECASE)
_SPECIAL_TOKEN = re.compile(
    r"""</?s> | <[|｜][^\s<>]{1,40}[|｜]> | <(?:start|end)_of_turn> | <extra_id_\d+>
    | (?i:<(?:pad|cls|sep|mask|[bse]os)> | \[(?:pad|cls|sep|[bse]os|unused\d+)\])
    | \[(?:MASK|START|STOP)\] | (?<![^\s>])[a-z]{2}_XX\b""",
    re.VERBOSE,
)
# A chat model's prompt and its reasoning, which may be cut short.
_NO_ANSWER = re.compile(r"\A.*(?:</think(?:ing)?>|\[/INST\])|<think(?:ing)?>.*", re.DOTALL)
# Such as <start>, [END], __en__, >>de<< and eng_Latn. A few, such as <t>, have a meaning here.
_TAG = (
    r"((?!(?i:</?[qst]>|<unk>))</?[A-Za-z][\w-]*/?>|\[/?[A-Z][A-Z_\d]+\]|>>\w+<<"
    r"|\b_\w+_\b|\b[a-z]{2,3}_[A-Z][A-Za-z]{1,3}\b)"
)
_FIRST_TAG, _LAST_TAG = re.compile(rf"(?:<t>)?\s*{_TAG}"), re.compile(rf"{_TAG}\s*(?:</t>)?$")
_ID = r"\d+(?:\.0*|\.\d+e\+\d+)?"
_STRING = r"""b?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PRINTED = re.compile(
    rf"(?:tf\.Tensor\()?((?=b){_STRING}|\[{_STRING}(?:, {_STRING})*\])(?:, shape=.*\))?"
)
# Not in a path of Windows, nor where it starts a command of TeX.
_PRINTED_NEWLINE = re.compile(r"(?<!\b[A-Z]:)(?:\\r)?\\n(?!(?:u|abla|eq?|eg|otin|ewline)(?![a-z]))")
_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|nbsp|#\d{2,5}|#x[\da-fA-F]{2,4});")
_BPE = re.compile(r"(?<=[^\s@])@@(?: |$)", re.MULTILINE)
_BYTE_TOKENS = re.compile(r"(?:<0x[\dA-F]{2}>)+")
_WORD_PIECE = re.compile(r"(?<=\S) ##(?=\w)")
_JOINED = "joined subwords into words"

# GPT-2's BPE writes a printable byte as itself, and numbers the other bytes from U+0100.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}

_UNDECODED = {
    "the ids of tokens; decode them, as fairseq-generate --bpe gpt2 does for BART": re.compile(
        rf"(?:\w+\()?[\[\s]*{_ID}(?:[,\s]+(?:-?{_ID}|<<?unk>>?)){{2,}}(?:\]+(?:[,)].*)?)?",
        re.DOTALL,
    ),
    "Python's printed bytes or objects; write the text itself": re.compile(
        r"""(?:b['"]|\[?\{'\w+': ).*""", re.DOTALL
    ),
    "lines that start with an id or a score and a tab; give the table a header": re.compile(
        r"\S*\d\t.*"
    ),
}
_BRACKETS = dict(zip("()[]{}", ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"), strict=True))
_SPELLED_BRACKET = re.compile("|".join(_BRACKETS.values()), re.IGNORECASE)


class Markup(NamedTuple):
    """One kind of markup. Only a text with one of the ``signs`` can hold it."""

    note: str
    signs: Sequence[str]
    remove: Callable[[str], str]


def _as_tagged(sentences: Sequence[str]) -> str:
    return " ".join(f"<t> {sentence} </t>" for sentence in sentences)


def _without_printing(text: str) -> str:
    """The text that Python has printed as ``b'...'``, or as a list of tokens or sentences."""
    match = _PRINTED.fullmatch(text)
    if not match:
        return text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(match[1])
        parts = value if isinstance(value, list) else [value]
        return " ".join(part.decode() if isinstance(part, bytes) else part for part in parts)
    except (SyntaxError, ValueError):
        return text


def _separators_as_tags(text: str) -> str:
    if _END_TAG.search(text) or not _SEPARATOR.search(text):
        return text
    return _as_tagged(_SEPARATOR.split(text))


def _without_special_tokens(text: str) -> str:
    """They stand round a summary, or between its sentences."""
    text = text.replace("[UNK]", "<unk>")
    if not _SPECIAL_TOKEN.search(text):
        return text
    parts = [part for part in map(str.strip, _SPECIAL_TOKEN.split(text)) if part]
    return _as_tagged(parts) if len(parts) > 1 else "".join(parts)


def _without_sentencepiece(text: str) -> str:
    # Some toolkits leave out the mark of a text's first word.
    if text.startswith("▁") or 4 * text.count("▁") > text.count(" "):
        return join_subwords(text, "sentencepiece")
    return text


def _without_byte_pieces(text: str) -> str:
    pieces = text.replace(" ", "")
    # In Maltese, Ġ is a letter that starts a few words.
    if 4 * text.count("Ġ", 1) <= text.count(" ") or not _BYTE_OF.keys() >= set(pieces):
        return text
    return bytes(map(_BYTE_OF.__getitem__, pieces)).decode(errors="replace")


def _byte_tokens_as_text(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("<0x", "").replace(">", "")).decode(errors="replace")


def _without_escapes(text: str) -> str:
    return _ESCAPE.sub(lambda match: html.unescape(match[0]), text.replace(" @-@ ", "-"))


_PRINTING = [
    Markup("left out a terminal's colour codes", ["\x1b"], without_controls),
    Markup("undid Python's b'...' or ['...']", ["b'", 'b"', "['", '["'], _without_printing),
    Markup("took \\n as a newline", ["\\n"], partial(_PRINTED_NEWLINE.sub, "\n")),
]
_SUBWORDS = [
    Markup(_JOINED, ["@@"], partial(_BPE.sub, "")),
    Markup(_JOINED, ["▁"], _without_sentencepiece),
    Markup(_JOINED, ["<0x"], partial(_BYTE_TOKENS.sub, _byte_tokens_as_text)),
    Markup(_JOINED, ["Ġ"], _without_byte_pieces),
    Markup(_JOINED, ["##"], partial(_WORD_PIECE.sub, "")),
    Markup(_JOINED, ["</w>"], lambda text: text.replace(" ", "").replace("</w>", " ")),
]
_TOKENS = [
    Markup("left out a chat model's prompt or reasoning", "<[", partial(_NO_ANSWER.sub, "")),
    Markup("left out special tokens such as </s> and [PAD]", "<[_", _without_special_tokens),
    Markup("took marks such as <q> and <n> as sentence ends", "<_", _separators_as_tags),
]
_ESCAPES = Markup("undid Moses's or HTML's escapes, such as &apos;", "&@", _without_escapes)
_OF_SUMMARIES, _OF_ARTICLES = [*_PRINTING, *_SUBWORDS, *_TOKENS, _ESCAPES], [*_SUBWORDS, _ESCAPES]


def without_markup(texts: Sequence[str], are_summaries: bool = True) -> tuple[list[str], list[str]]:
    """The ``texts`` as plain text, and a note on each kind of markup that they had."""
    plain, whole = list(texts), "\n".join(texts)
    notes: list[str] = []
    for markup in _OF_SUMMARIES if are_summaries else _OF_ARTICLES:
        # One character is found fastest, and most files lack it. Undoing markup can uncover more.
        signs = [sign for sign in markup.signs if notes or all(x in whole for x in sign)]
        for i in {i for sign in signs for i, text in enumerate(plain) if sign in text}:
            text = markup.remove(plain[i])
            if text != plain[i]:
                plain[i] = text.strip()
                notes.append(markup.note)
    return plain, list(dict.fromkeys(notes))


def check_decoded(texts: Sequence[str], place: str) -> None:
    """Refuse the ``texts`` of ``place`` if most of them are not yet plain text."""
    texts = [text for text in texts if text]
    for problem, pattern in _UNDECODED.items():
        found = list(filter(pattern.fullmatch, texts))
        if 2 * len(found) > len(texts):
            raise CbsumError(f"{place}: texts such as {found[0][:40]!r} are {problem}")


def stray_tag(references: Sequence[str], texts: Sequence[str], eos: str | None) -> str | None:
    """A tag other than ``eos`` that most ``texts`` start or end with, and no reference has."""
    texts = [text for text in texts if text]
    # Words and full stops end most texts, and need no search.
    ends = (text[-40:] for text in texts if text[-1] in ">]_" or "_" in text[-5:])
    for matches in map(_FIRST_TAG.match, texts), map(_LAST_TAG.search, ends):
        for tag, count in Counter(match[1] for match in matches if match).most_common(1):
            if 2 * count > len(texts) and tag != eos and not any(tag in x for x in references):
                return tag
    return None


def with_brackets_of(references: Sequence[str], texts: list[str]) -> list[str]:
    """``texts`` with "(" or the Penn Treebank's -lrb-, if the ``references`` have the other.

    ROUGE counts -lrb- as a word, and ignores "(".
    """
    wanted, found = _bracket_style(references), _bracket_style(texts)
    if (wanted, found) == ("-lrb-", "("):
        spelled = str.maketrans({sign: f" {word} " for sign, word in _BRACKETS.items()})
        return [text.translate(spelled).strip() for text in texts]
    if (wanted, found) == ("(", "-lrb-"):
        signs = {word: sign for sign, word in _BRACKETS.items()}
        return [_SPELLED_BRACKET.sub(lambda match: signs[match[0].lower()], x) for x in texts]
    return texts


def _bracket_style(texts: Sequence[str]) -> str | None:
    if any("-lrb-" in text or "-LRB-" in text for text in texts):
        return "-lrb-"
    return "(" if any("(" in text for text in texts) else None
