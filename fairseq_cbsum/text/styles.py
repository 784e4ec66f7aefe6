"""Where a stretch of text without spaces is cut into tokens, and how these are spelled.

Cutting never changes a character, so that a summary can be put together as its article was typed.
"""

import functools
from collections.abc import Sequence
from typing import Any

import regex

from fairseq_cbsum.text.sentences import is_abbreviation

_UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
)
# Japanese has a mark for long vowels that belongs to no one script.
UNSPACED = regex.compile(rf"([{_UNSPACED}ー][{_UNSPACED}ー\p{{M}}]*)")
# Bounded runs of those scripts, and what stands between them.
RUNS = regex.compile(rf"[{_UNSPACED}ー][{_UNSPACED}ー\p{{M}}]{{0,999}}|[^{_UNSPACED}ー]+")
CHARACTER = regex.compile(r"\X")

_INNER_APOSTROPHE = regex.compile(r"(?<=[\p{L}\d.])’(?=\p{L})")
# Persian, Mongolian and the scripts of India have invisible joiners inside their words.
_IN_WORD = regex.compile(r"(?<=[\p{L}\p{M}\u200c\u200d\u2060\u180e])[\p{L}\p{M}\u2060\u180e]")
_CLITIC = r"'(?:s|m|d|re|ve|ll)(?!-?\w)"
_PTB_TOKEN = regex.compile(
    rf"""
    https?://[^"”<>]*[\w/] | \w[\w.+-]*@[\w-]+(?:\.[\w-]+)+
    | (?i:-[lr][rsc]b-) | `` | '' | -{{2,}} | \.{{2,}} | [?!]+ | \*+
    | (?i:{_CLITIC} | '(?:em|cause|til|\d0s)\b(?!') | 'n')
    | (?:[#@](?=\p{{L}}) | £(?=\d) | [A-Z]{{1,2}}\$ | \.(?=\d))? \w+
      (?: (?:[-/] | \.-? | (?<=\d)[,:](?=\d) | (?<=\b[A-Za-z]{{1,2}}|[A-Z])&(?=[A-Za-z]\b|[A-Z])
            | (?!(?i:{_CLITIC}))' ) \w+ )*
    | \X
    """,
    regex.VERBOSE,
)
_PTB_TWO_WORDS = regex.compile(r"(.+)(n't)|(can)(not)|(gon|wan)(na)|(got)(ta)", regex.IGNORECASE)
_PTB_ABBREVIATION = regex.compile(
    r"inc|corp|co|ltd|bros|jr|sr|etc|vs?|st|mt|ft|ave|blvd|dept|sens|reps|cmdr|spc|pfc|cpl|"
    r"jan|feb|aug|sept?|oct|nov|dec|calif|fla|mrs?|ms|dr|sen|rep|gov|gen|lt|col|sgt|capt|rev|prof",
    regex.IGNORECASE,
)
_PTB = {"“": "``", "„": "``", "«": "``", "”": "''", "»": "''", "’": "'", "‘": "'", "`": "'"}
_PTB |= {"—": "--", "–": "--", "―": "--", "---": "--", "…": "...", "....": "..."}
_BRACKETS = ("-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-")
_ENTITIES = ("&amp;", "&#124;", "&lt;", "&gt;", "&apos;", "&quot;", "&#91;", "&#93;")
_PTB_ESCAPES = dict(zip("()[]{}", _BRACKETS, strict=True))
_MOSES_ESCAPES = dict(zip("&|<>'\"[]", _ENTITIES, strict=True))
_MOSES_ESCAPED = regex.compile("|".join(_ENTITIES))
_UNESCAPED = {
    escape.lower(): sign for sign, escape in [*_PTB_ESCAPES.items(), *_MOSES_ESCAPES.items()]
}


def is_plain_word(chunk: str) -> bool:
    """Whether no style would cut ``chunk``, which is much quicker to see than to cut it."""
    return chunk.isalnum() and not _PTB_TWO_WORDS.fullmatch(chunk)


def cut(chunk: str, following: str, style: str, lang: str) -> list[str]:
    """``following`` stands for the next word: ``a``, ``A`` or ``1``. It decides on a full stop."""
    plain = _INNER_APOSTROPHE.sub("'", chunk)
    pieces = (_ptb_pieces if style.startswith("ptb") else _moses_pieces)(plain, following, lang)
    if style == "ptb-escaped":
        pieces = [part for piece in pieces for part in regex.split("(^£)", piece) if part]
    # Moses parts accents from their letters, emoji from their joiners, and scripts it lacks.
    borders = {match.end() for match in CHARACTER.finditer(chunk)}
    tokens, start, end = [], 0, 0
    for piece in pieces:
        end += len(piece)
        if end in borders and (
            chunk[end - 1 : end + 1].isascii() or not _IN_WORD.match(chunk, end)
        ):
            tokens.append(chunk[start:end])
            start = end
    if tokens[-1:] == ["."] and len(tokens) > 1 and is_abbreviation(tokens[-2], lang):
        tokens[-2:] = [tokens[-2] + "."]
    return tokens


def spell(tokens: Sequence[str], style: str) -> list[str]:
    """The words of ``style`` for the tokens of one stretch of text."""
    words = [token.replace("’", "'") if len(token) > 1 else token for token in tokens]
    if style == "moses":
        return words
    if style == "moses-escaped":
        return [word.translate(str.maketrans(_MOSES_ESCAPES)) for word in words]
    spelled = []
    for index, word in enumerate(words):
        if word == '"':
            spelled.append("``" if opens_quotation(tokens, index) else "''")
        elif style == "ptb":
            spelled.append(_PTB.get(word, word))
        elif word in ("‘", "`") or (word == "'" and opens_quotation(tokens, index)):
            spelled.append("`")
        else:
            spelled.append("#" if word == "£" else _PTB_ESCAPES.get(word) or _PTB.get(word, word))
    return spelled


def unspell(word: str, style: str) -> str:
    """What a word of ``style`` stands for. Quotes keep their direction."""
    if style == "moses-escaped":
        return str(_MOSES_ESCAPED.sub(lambda match: _UNESCAPED[match[0]], word))
    if style == "ptb-escaped" and word.upper() in _BRACKETS:
        return _UNESCAPED[word.lower()]
    return word


def opens_quotation(tokens: Sequence[str], index: int) -> bool:
    """Whether the straight quote at ``index`` of one stretch's tokens is an opening one."""
    before, after = tokens[:index], tokens[index + 1 :]
    if not after:
        return False
    return not before or (after[0][0].isalnum() and not before[-1][-1].isalnum())


def _moses_pieces(chunk: str, following: str, lang: str) -> list[str]:
    pieces: list[str] = _moses(lang).tokenize(f"A {chunk} {following}", escape=False)[1:-1]
    # Moses takes a few rare words for its own placeholders.
    if "".join(pieces) != chunk:
        return [chunk]
    return pieces


def _ptb_pieces(chunk: str, following: str, lang: str) -> list[str]:
    """sacremoses has a Penn Treebank mode, but that fails on every input."""
    pieces: list[str] = []
    for match in _PTB_TOKEN.finditer(chunk):
        piece = match[0]
        if piece == "." and pieces and _keeps_full_stop(pieces[-1], following, lang):
            pieces[-1] += piece
        elif two := _PTB_TWO_WORDS.fullmatch(piece):
            pieces += filter(None, two.groups())
        else:
            pieces.append(piece)
    return pieces


def _keeps_full_stop(word: str, following: str, lang: str) -> bool:
    if not word[-1].isalpha() or word[0] == "'":
        return False
    if "." in word:
        return bool(regex.fullmatch(r"\p{L}{1,2}(\.\p{L})+", word))
    # Moses's own rule, which also keeps any stop before a lower-case word, is not the Treebank's.
    following = "1" if following == "1" else "A"
    is_known = _moses_pieces(f"{word}.", following, lang) == [f"{word}."]
    return is_known or bool(lang == "en" and _PTB_ABBREVIATION.fullmatch(word))


@functools.cache
def _moses(lang: str) -> Any:
    from sacremoses import MosesTokenizer

    # Moses gets no Chinese or Japanese from here, and would take their punctuation for letters.
    tokenizer = MosesTokenizer("en" if lang in ("zh", "ja", "cjk") else lang)
    # It asks this of single characters, and builds a set of all lower-case ones each time.
    tokenizer.islower = functools.cache(tokenizer.islower)
    return tokenizer
