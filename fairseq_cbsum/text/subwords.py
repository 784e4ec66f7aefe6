"""Byte-pair encoding with subword-nmt. Every piece but a word's last ends with ``@@``."""

import contextlib
import copy
import io
import itertools
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fairseq_cbsum.errors import CbsumError

JOINER = "@@"
_END = "</w>"
# subword-nmt takes quadratic time in a word's length.
_LONGEST_WORD = 100
_HEADERS = ("#version: 0.1", "#version: 0.2")


def learn_codes(counts: Mapping[str, int], merges: int) -> str:
    """At most ``merges`` merges for words with these ``counts``, as subword-nmt's file of codes."""
    from subword_nmt.learn_bpe import learn_bpe

    listed = [f"{word} {counts[word]}" for word in sorted(counts) if 1 < len(word) <= _LONGEST_WORD]
    codes = io.StringIO()
    # Its progress bar is for a terminal.
    with contextlib.redirect_stderr(sys.stderr if sys.stderr.isatty() else io.StringIO()):
        if listed:
            learn_bpe(listed, codes, merges, is_dict=True)
    if codes.getvalue().count("\n") < 2:
        raise CbsumError("--bpe: no word of two letters or more is in two training articles")
    return codes.getvalue()


def check_codes(codes: str, place: str) -> str:
    """``codes`` with LF as line ends. subword-nmt would end the process on a broken line."""
    lines = [line.rstrip("\r") for line in codes.rstrip("\r\n\t ").split("\n")]
    # Codes without a header are of version 0.1, where the end of a word is a symbol of its own.
    if lines[0].startswith("#version:") and (lines[0] not in _HEADERS or len(lines) < 2):
        raise CbsumError(f"{place}, line 1: not the codes of subword-nmt, version 0.1 or 0.2")
    for number, line in enumerate(lines, 1):
        if len(line.strip(" ").split(" ")) != 2:
            raise CbsumError(f"{place}, line {number}: expected two subwords, not {line[:40]!r}")
    return "\n".join(lines) + "\n"


def check_codes_fit(codes: str, counts: Mapping[str, int], place: str) -> None:
    """Refuse ``codes`` that did not split the corpus whose subwords have these ``counts``."""
    merges = [x.replace(" ", "") for x in codes.split("\n") if x and x not in _HEADERS]
    spelled = [x.removesuffix(_END) if x.endswith(_END) else x + JOINER for x in merges]
    made = set(spelled)
    if not codes.startswith(_HEADERS[1]):
        made.update(merges)
    # A marker such as <t> may have been kept whole, and a few words may have been added.
    longer = (x for x in counts if x.removesuffix(JOINER).isalpha() and x.removesuffix(JOINER)[1:])
    foreign = [x for x in longer if x not in made]
    problem = f"{place}: not the codes of this model's corpus, since"
    if len(foreign) > len(counts) / 1000:
        raise CbsumError(f"{problem} {len(foreign):,} entries such as {foreign[0]!r} have no merge")
    used = max((number for number, x in enumerate(spelled, 1) if counts.get(x)), default=0)
    # A vocabulary that was cut at some count also lacks the last merges, which are the rarest.
    rarest = min(filter(None, counts.values()), default=0)
    if not used or (used < 0.9 * len(merges) and counts[spelled[used - 1]] > 2 * rarest):
        raise CbsumError(
            f"{problem} its vocabulary has none of their merges after the first {used:,}"
        )


def codes_for(codes: str, subwords: Iterable[str]) -> str:
    """``codes`` without the merges that spell anything but a part of one of the ``subwords``.

    A word that ``codes`` split into these subwords alone is split as before.
    """
    if not codes:
        return ""
    parts: set[str] = set()
    for subword in subwords:
        text = subword.removesuffix(JOINER) if subword.endswith(JOINER) else f"{subword} "
        text = text[: _LONGEST_WORD + 1]
        parts.update(text[i:j] for i, j in itertools.combinations(range(len(text) + 1), 2))
    lines = codes.rstrip("\n").split("\n")
    header = lines[:1] if lines[0] in _HEADERS else []
    merges = [x for x in lines[len(header) :] if x.replace(" ", "").replace(_END, " ") in parts]
    # subword-nmt needs a merge, and this one never applies.
    return "\n".join([*header, *(merges or [f"{_END} {_END}"])]) + "\n"


@dataclass(frozen=True)
class Subwords:
    """Without codes it leaves every word whole. It keeps no word, and threads can share it."""

    codes: str = field(repr=False)

    @cached_property
    def _bpe(self) -> Any:
        from subword_nmt.apply_bpe import BPE

        return BPE(io.StringIO(self.codes))

    def split(self, word: str) -> list[str]:
        """The subwords of ``word``."""
        if not self.codes:
            return [word]
        # Its cache would grow with every new word.
        bpe = copy.copy(self._bpe)
        bpe.cache = {}
        pieces: list[str] = []
        for start in range(0, len(word), _LONGEST_WORD):
            if pieces:
                pieces[-1] += JOINER
            pieces += bpe.segment_tokens([word[start : start + _LONGEST_WORD]])
        if pieces[-1].endswith(JOINER):
            # This one was typed, and must not join the next word.
            pieces[-1:] = [pieces[-1][:-1] + JOINER, "@"]
        return pieces

    def join(self, pieces: Iterable[str]) -> list[str]:
        """The words that ``pieces`` spell."""
        if not self.codes:
            return list(pieces)
        return join_subwords(" ".join(pieces), "subword_nmt").split()


def join_subwords(line: str, scheme: str | None) -> str:
    """``line`` in whole words. ``scheme`` is ``subword_nmt``, ``sentencepiece`` or None."""
    if scheme == "sentencepiece":
        return line.replace(" ", "").replace("▁", " ").strip()
    return f"{line} ".replace(f"{JOINER} ", "").rstrip() if scheme else line
