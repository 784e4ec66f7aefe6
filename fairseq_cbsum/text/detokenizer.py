"""From a model's words to readable sentences.

What a summary copies is put together as its article has it: capitals, quotes and spaces. The
spaces in the rest are sacremoses's.
"""

import functools
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any

from fairseq_cbsum.text.sentences import FINAL_MARKS, FULL_STOP, split_sentences
from fairseq_cbsum.text.tokenizer import SPLIT_HYPHEN, UNSPACED, TextSettings, Token, unspell

# Quotes, brackets and clitics are shown to Moses as signs whose spacing it knows.
_OPENER, _CLOSER = "(", ")"
_PTB_QUOTES = {"``": ('"', _OPENER), "''": ('"', _CLOSER), "`": ("'", _OPENER)}
_CLOSING_QUOTES = {'"': '"', "“": "”"}
_LANGUAGES_THAT_CLOSE_HIGH = ("de", "cs", "sk", "sl", "bg", "lt", "et", "is", "ru", "uk")
_BEFORE_NAMES = ("the", "a", "an", "in", "on", "at", "but", "and", "for", "when", "as", "after")


class Detokenizer:
    """For the summaries of one article."""

    def __init__(self, settings: TextSettings, article: Sequence[Token], common: Container[str]):
        """``common`` words are no names, even if they only occur at a sentence's start."""
        self._settings, self._article, self._common = settings, article, common
        self._is_raw = not all(token.spaced for token in article)
        self._places: dict[str, list[int]] = {}
        self._starts: set[int] = set()
        at_start = True
        for place, token in enumerate(article):
            self._places.setdefault(token.word, []).append(place)
            before = article[place - 1].typed
            if at_start or (place and before != "(" and self._direction_at(place - 1) == _OPENER):
                self._starts.add(place)
            at_start = token.word in FINAL_MARKS or (at_start and not _has_letters(token.typed))

    def sentences(self, words: Sequence[str], is_cut_off: bool = False) -> list[str]:
        """``is_cut_off`` leaves out the last sentence, unless it is the only one."""
        places = self._align(words)
        follows = [False] + [a is not None and b == a + 1 for a, b in pairwise(places)]
        in_run = [a or b for a, b in zip(follows, [*follows[1:], False], strict=True)]
        texts = [self._text(*x) for x in zip(words, places, follows, in_run, strict=False)]
        # A quote that is not copied with a neighbour may be any of the article's.
        copied = [place if x else None for place, x in zip(places, in_run, strict=True)]
        shapes = self._shapes(words, texts, copied)
        spaced = _spaces(shapes, self._settings.lang)
        for index, (text, place) in enumerate(zip(texts, places, strict=True)):
            if place is not None and follows[index] and self._is_raw and text not in (".", ","):
                spaced[index] = self._article[place].spaced
            elif index:
                is_wide = _is_wide(text[0]) or _is_wide(texts[index - 1][-1])
                spaced[index] &= not is_wide and SPLIT_HYPHEN not in words[index - 1 : index + 1]
        lengths = [len(sentence) for sentence in split_sentences(shapes)]
        if is_cut_off and lengths[1:]:
            lengths.pop()
        sentences, start, quoted, end = [], 0, 0, sum(lengths)
        for length in lengths:
            part, start = slice(start, start + length), start + length
            sentences.append(self._sentence(texts[part], shapes[part], spaced[part]))
            # A quotation that the summary leaves early is closed where it is left.
            if texts[start - 1] == FULL_STOP and (start == end or not follows[start]):
                sentences[-1] += _missing_quotes(texts[quoted:start], shapes[quoted:start])
                quoted = start
        return sentences

    def _align(self, words: Sequence[str]) -> list[int | None]:
        """Each word's place in the article, from the longest runs that the two share."""
        places: list[int | None] = []
        while len(places) < len(words):
            start = len(places)
            runs = [(self._run(words, start, x), -x) for x in self._places.get(words[start], ())]
            length, place = max(runs, default=(0, 0))
            places += range(-place, length - place) if length else [None]
        return places

    def _run(self, words: Sequence[str], start: int, place: int) -> int:
        length, most = 0, min(len(words) - start, len(self._article) - place)
        while length < most and words[start + length] == self._article[place + length].word:
            length += 1
        return length

    def _text(self, word: str, place: int | None, follows: bool, in_run: bool) -> str:
        """The word as it is printed inside a sentence. One that ``follows`` goes on with a run."""
        style = self._settings.style
        text = word if place is None else self._article[place].typed
        if place is None or not self._is_raw:
            text = unspell(text, style)
            if style.startswith("ptb") and word in _PTB_QUOTES:
                return _PTB_QUOTES[word][0]
            if text == "i" and self._settings.lowercase and self._settings.lang == "en":
                return "I"
        if place is None:
            return text
        if not self._settings.lowercase or not _has_letters(word) or text.lower() != word.lower():
            return text
        if follows or (in_run and (place not in self._starts or not text.istitle())):
            return text
        inside = [self._article[x].typed for x in self._places[word] if x not in self._starts]
        after = self._article[place + 1].typed if place + 1 < len(self._article) else ""
        if inside:
            return Counter(inside).most_common(1)[0][0]
        is_name = word not in self._common or (after.istitle() and word not in _BEFORE_NAMES)
        return text if is_name or not text.istitle() or text == "I" else text.lower()

    def _direction_at(self, place: int) -> str | None:
        """Whether the article's token is a quote or bracket that opens, or one that closes."""
        token = self._article[place]
        if self._is_raw and token.typed in ('"', "'", *"“”‘’«»"):
            joins_next = place + 1 < len(self._article) and not self._article[place + 1].spaced
            if token.spaced == joins_next:
                return _OPENER if joins_next else _CLOSER
        return self._direction(token.word, token.typed)

    def _direction(self, word: str, text: str) -> str | None:
        if word in _PTB_QUOTES and self._settings.style.startswith("ptb"):
            return _PTB_QUOTES[word][1]
        if text in ("“", "‘") and self._settings.lang in _LANGUAGES_THAT_CLOSE_HIGH:
            return _CLOSER
        category = unicodedata.category(text) if len(text) == 1 else ""
        return {"Ps": _OPENER, "Pi": _OPENER, "Pe": _CLOSER, "Pf": _CLOSER}.get(category)

    def _shapes(
        self, words: Sequence[str], texts: Sequence[str], places: Sequence[int | None]
    ) -> list[str]:
        shapes: list[str] = []
        open_quotes: set[str] = set()
        for index, (word, text, place) in enumerate(zip(words, texts, places, strict=True)):
            shape = self._direction(word, text) if place is None else self._direction_at(place)
            if text in ('"', "'"):
                is_unpaired = text == "'" and texts[index:].count(text) % 2 == 1
                is_genitive = is_unpaired and index > 0 and texts[index - 1].endswith("s")
                shape = shape or (_CLOSER if text in open_quotes or is_genitive else _OPENER)
                open_quotes = open_quotes | {text} if shape == _OPENER else open_quotes - {text}
            elif word.lower() == "n't":
                shape = "'t"
            shapes.append(shape or ("..." if text == "…" else text.replace("’", "'")))
        return shapes

    def _sentence(self, texts: list[str], shapes: list[str], spaced: list[bool]) -> str:
        parts: list[str] = []
        last, is_first = "", self._settings.lowercase
        for text, shape, has_space in zip(texts, shapes, spaced, strict=True):
            # A full stop marks the end of every sentence, also after "?" or "U.S.".
            if text == FULL_STOP and last.endswith((".", "?", "!")):
                continue
            if text == FULL_STOP and parts[-1:] == [","]:
                del parts[-2:]
            if is_first and any(map(str.isalnum, text)):
                text, is_first = text[0].title() + text[1:] if text.islower() else text, False
            parts += [" " if has_space else "", text]
            last = last if shape == _CLOSER and text not in ")]" else shape
        return "".join(parts).strip()


def join_readable(sentences: Sequence[str], lang: str) -> str:
    """The ``sentences`` on one line, with spaces between them if their script has such."""
    return "".join(x if _is_wide(x[-1]) and lang != "th" else f"{x} " for x in sentences).rstrip()


def _missing_quotes(texts: Sequence[str], shapes: Sequence[str]) -> str:
    """The double quotes that would close those left open, innermost first."""
    opened: list[str] = []
    for text, shape in zip(texts, shapes, strict=True):
        closes_low = text == "“" and opened[-1:] == ["„"]
        if text == "„" or (text in _CLOSING_QUOTES and shape == _OPENER and not closes_low):
            opened.append(text)
        elif text in ('"', "“", "”"):
            del opened[-1:]
    # What closes a low quote depends on the language, so it is left as it is.
    return "".join(_CLOSING_QUOTES.get(text, "") for text in reversed(opened))


def _spaces(shapes: Sequence[str], lang: str) -> list[bool]:
    """Whether Moses puts a space before each token."""
    text = _moses(lang).detokenize(shapes, unescape=False)
    spaced, position = [], 0
    for shape in shapes:
        spaced.append(text.startswith(" ", position))
        position += spaced[-1]
        if not text.startswith(shape, position):
            # Moses took a token for its own mark of a split hyphen.
            return spaced + [True] * (len(shapes) - len(spaced))
        position += len(shape)
    return spaced


def _has_letters(text: str) -> bool:
    return text.lower() != text.upper()


def _is_wide(character: str) -> bool:
    """Whether the character is written without spaces around it."""
    is_punctuation = "\u3000" <= character <= "\u303f" or "\uff01" <= character <= "\uff65"
    return is_punctuation or bool(UNSPACED.match(character))


@functools.cache
def _moses(lang: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(lang)
