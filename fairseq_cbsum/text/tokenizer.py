"""From text to the words that a model reads."""

import functools
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from fairseq_cbsum.text import styles
from fairseq_cbsum.text.characters import normalized, without_controls
from fairseq_cbsum.text.sentences import FULL_STOP, is_ended, join_sentences, split_prose
from fairseq_cbsum.text.settings import TextSettings

# Longer stretches without a space are data or addresses, on which tokenisers take quadratic time.
_LONGEST_CHUNK = 300
# The rest of a longer word is dropped, since a summary could copy megabytes of it.
_LONGEST_WORD = 1_000
_CHUNKS_REMEMBERED = 50_000
_SAMPLE_CHARACTERS = 2_000

_LONE_MARK = re.compile(r" [.,!?。，](?!\S)")
_ATTACHED_STOP = re.compile(r"(?<![\w.])[^\W\d]{4,}\.(?!\S)|[^\s\x00-\x7f]。")
_ATTACHED_MARK = re.compile(r"""[^\W\d][,;!?)"”，](?!\S)|(?<!\S)[("“][^\W\d]|[^\W\d]，""")
_ATTACHED_END = re.compile(r"""(?<![\w.])\w+[.!?]["'”’)]*$""", re.MULTILINE)
# Any script's end of a sentence or clause, and the quotes and brackets that may close it.
_PUNCTUATED = regex.compile(r"""(?r)[\p{Terminal_Punctuation}…][\p{Pe}\p{Pf}\p{Pi}"'\s]*\Z""")


class Token(NamedTuple):
    """A model's ``word``, how it was ``typed``, and whether a space came before it."""

    word: str
    typed: str
    spaced: bool


def looks_tokenized(text: str) -> bool:
    """Whether the text has punctuation, and nearly all of that stands alone."""
    sample = text[:_SAMPLE_CHARACTERS]
    attached = len(_ATTACHED_MARK.findall(sample)) + len(_ATTACHED_STOP.findall(sample))
    return len(_LONE_MARK.findall(sample)) > 4 * attached


def _is_raw(summary: str, article: str) -> bool:
    if _ATTACHED_END.search(summary) and not _LONE_MARK.search(summary):
        return True
    return not looks_tokenized(article or summary)


class Tokenizer:
    """Gives whole words; ``Subwords`` splits them further. No text becomes ``&amp;`` unasked.

    It remembers the words that it has cut, so it is for one thread and one body of text.
    """

    def __init__(self, settings: TextSettings, pretokenized: bool | None = None) -> None:
        """``pretokenized`` is about the texts to come. By default a text is taken as it is only if
        it looks tokenised and the model's corpus was."""
        self.settings, self._pretokenized = settings, pretokenized
        self._chunk = functools.lru_cache(_CHUNKS_REMEMBERED)(functools.partial(_cut, settings))

    def is_tokenized(self, text: str) -> bool:
        """Whether ``text`` is only to be split at its spaces."""
        if self._pretokenized is None:
            return self.settings.pretokenized and looks_tokenized(text)
        return self._pretokenized

    def words(self, text: str) -> list[str]:
        """The words of ``text``, as the model's corpus spells them."""
        if self.is_tokenized(text):
            return (_cleaned(text).lower() if self.settings.lowercase else _cleaned(text)).split()
        return [token[0] for tokens in self._chunks(text) for token in tokens]

    def tokens(self, text: str) -> Iterator[Token]:
        """``words``, as they were typed. Only as much of the text is cut as is asked for."""
        if self.is_tokenized(text):
            for typed in (word[:_LONGEST_WORD] for word in _cleaned(text).split()):
                yield Token(typed.lower() if self.settings.lowercase else typed, typed, True)
        else:
            for tokens in self._chunks(text):
                yield from tokens

    def summary_words(self, text: str, article: str = "") -> list[str]:
        """The words of a summary, in which a line break ends a sentence.

        In raw text that becomes a full stop only where the line has no final punctuation. Text that
        is only split at its spaces may be raw too, which its ``article`` helps to tell.
        """
        stop = "。" if self.settings.lang in ("zh", "ja") else FULL_STOP
        lines = [line for line in _cleaned(text).split("\n") if line.strip()]
        is_split = self.is_tokenized(text)
        if is_split and len(lines) > 1 and not _is_raw(text, article):
            return join_sentences(map(self.words, lines), stop)
        words: list[str] = []
        for number, line in enumerate(lines, 1):
            words += self.words(line)
            if words and number < len(lines) and not _PUNCTUATED.search(line):
                words[-1:] = [words[-1] + stop] if is_split else [words[-1], stop]
        return words

    def _chunks(self, text: str) -> Iterator[tuple[Token, ...]]:
        """The tokens of each stretch between spaces."""
        lines = _cleaned(text).strip().split("\n")
        mends = self.settings.style.startswith("ptb")
        for line, next_line in zip(lines, [*lines[1:], "end"], strict=True):
            for sentence in split_prose(line, self.settings.lang):
                chunks = sentence.split()
                if ". " in sentence or len(sentence) > _LONGEST_WORD:
                    yield from self._chunks_in_context(chunks)
                else:
                    yield from map(self._chunk, chunks)
            # See et al. gave titles and captions a full stop, so models of their text expect it.
            if mends and line.strip() and not next_line.strip() and not is_ended(line):
                yield (Token(FULL_STOP, FULL_STOP, False),)

    def _chunks_in_context(self, chunks: list[str]) -> Iterator[tuple[Token, ...]]:
        """Whether a full stop belongs to its word depends on how the next word starts."""
        for chunk, after in pairwise([*chunks, "A"]):
            if len(chunk) > _LONGEST_WORD:
                yield from _cut_in_runs(self.settings, chunk)
            elif chunk[-1] == "." and (after[0].islower() or after[0].isdigit()):
                yield self._chunk(chunk, "a" if after[0].islower() else "1")
            else:
                yield self._chunk(chunk)


def _cut_in_runs(settings: TextSettings, chunk: str) -> Iterator[tuple[Token, ...]]:
    """A line without spaces is cut only as far as it is read."""
    for run in styles.RUNS.finditer(chunk):
        first, *rest = _cut(settings, run[0][:_LONGEST_WORD])
        yield (first._replace(spaced=not run.start()), *rest)


def _cut(settings: TextSettings, chunk: str, following: str = "A") -> tuple[Token, ...]:
    typed: list[str] = []
    for index, part in enumerate(styles.UNSPACED.split(chunk)):
        if index % 2:
            typed += [part] if settings.bpe_codes else styles.CHARACTER.findall(part)
        elif len(part) > _LONGEST_CHUNK or styles.is_plain_word(part):
            typed.append(part)
        elif part:
            typed += styles.cut(part, following, settings.style, settings.lang)
    words = styles.spell(typed, settings.style)
    return tuple(
        Token(word.lower() if settings.lowercase else word, token, not index)
        for index, (word, token) in enumerate(zip(words, typed, strict=True))
    )


def _cleaned(text: str) -> str:
    return normalized(without_controls(text))
