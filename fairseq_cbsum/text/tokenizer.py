"""From text to the words that a model reads."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fairseq_cbsum.text.sentences import join_sentences


@dataclass(frozen=True)
class TextSettings:
    """How a corpus was turned into words. Data folders and checkpoints carry these."""

    pretokenized: bool = False
    lowercase: bool = False
    lang: str = "en"


class Tokenizer:
    def __init__(self, settings: TextSettings) -> None:
        self.settings = settings

    def words(self, text: str) -> list[str]:
        """The words of ``text``. None is escaped: ``AT&T`` never becomes ``&amp;``."""
        text = unicodedata.normalize("NFC", text)
        if not self.settings.pretokenized:
            # Line by line, since Moses splits off a full stop for certain only at the end.
            lines = (line for line in text.split("\n") if line.strip())
            text = " ".join(self._moses.tokenize(x, escape=False, return_str=True) for x in lines)
        return (text.lower() if self.settings.lowercase else text).split()

    def summary_words(self, text: str) -> list[str]:
        """The words of a summary with one sentence a line, with each boundary marked."""
        return join_sentences(self.words(line) for line in text.split("\n"))

    @cached_property
    def _moses(self) -> Any:
        from sacremoses import MosesTokenizer

        return MosesTokenizer(self.settings.lang)
