"""The words that the analyses count, alike for raw and for tokenised text.

Unlike ROUGE's words they include punctuation, as those of Newsroom's fragments do. Text in the
Penn Treebank's style keeps nearly all its tokens, and other text is split to match it.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import TypeVar

import regex

_Word = TypeVar("_Word", bound=Hashable)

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


def tokens(text: str) -> list[str]:
    """Lower-cased words and punctuation, with one spelling for each quote, dash and bracket."""
    return list(chain.from_iterable(map(_pieces, _LOOSE_APOSTROPHE.sub("'", text).split())))


def ngrams(words: Sequence[_Word], n: int) -> Iterator[tuple[_Word, ...]]:
    return zip(*(words[i:] for i in range(n)), strict=False)


@lru_cache(maxsize=200_000)
def _pieces(chunk: str) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFKC", chunk).replace("\u200b", " ")
    chunk = _INVISIBLE.sub("", chunk).casefold()
    chunk = _OTHER_SPELLING.sub(lambda match: _SPELLINGS[match[0]], chunk)
    return tuple(_WORD.findall(_ATTACHED_CLITIC.sub(r" \g<0>", chunk)))
