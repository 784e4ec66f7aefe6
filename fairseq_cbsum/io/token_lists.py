"""Texts that are stored as lists of tokens, as PreSumm stores them."""

from typing import Any

_PRESUMM_FIELDS = ("src", "tgt")
_MARKS = frozenset(".,!?。，")


class Sentences(list[str]):
    """A list that is known to hold the sentences of one text."""


def joined_tokens(items: list[Any], name: str) -> list[Any] | str:
    """Join the tokens in the field ``name``. Any other list of ``items`` is returned as it is.

    A list of tokens gives one text, and a list of such lists its ``Sentences``. Tokens are known
    by their lack of spaces, and by a mark that stands alone or by PreSumm's names for the fields.
    """
    is_nested = all(isinstance(item, list) for item in items)
    sentences = items if is_nested else [items]
    has_mark = False
    for sentence in sentences:
        if not all(isinstance(token, str) and " " not in token for token in sentence):
            return items
        has_mark = has_mark or (len(sentence) > 1 and not _MARKS.isdisjoint(sentence))
    if not (has_mark or (items and is_nested and name.strip().lower() in _PRESUMM_FIELDS)):
        return items
    return Sentences(map(" ".join, items)) if is_nested else " ".join(items)
