"""What ``--task cbsum_stock`` keeps in a checkpoint, so that it is of use without its data."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.privacy import names_a_path
from fairseq_cbsum.io.records import parse_versioned
from fairseq_cbsum.plugin.dataset import MaxLengths
from fairseq_cbsum.plugin.stock.lexicon import MARKER, BartLexicon, Lexicon, WordLexicon
from fairseq_cbsum.text.tokenizer import TextSettings

TASK = "cbsum_stock"
# Version 2 adds what the export of another task needs: `source_vocabulary` and `outside_codes`.
FORMAT_VERSION = 2


class Bart(msgspec.Struct):
    """A model's configuration in ``transformers``, and the content of its other small files."""

    config: dict[str, Any]
    files: dict[str, str]

    def without_paths(self) -> "Bart":
        """``transformers`` may note in its settings where it read the model from."""

        def cleaned(settings: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in settings.items() if not names_a_path(name)}

        files = dict(self.files)
        for name in files.keys() - {"tokenizer.json"}:
            files[name] = json.dumps(cleaned(json.loads(files[name])), indent=2) + "\n"
        return Bart(cleaned(self.config), files)


class StockMetadata(msgspec.Struct):
    """It has either a ``vocabulary``, as a dictionary's file, or the tokenizer of a ``bart``.

    Attributes:
        limits: The most ids that the model reads, and that it is taught to write.
        lengths: Those of a summary, in ids, unless the user asks for others.
        text: How raw text becomes words. Without it, text is only split at its spaces.
        source_vocabulary: The articles' dictionary, if it is not that of the summaries.
        outside_codes: The content of fairseq's ``--bpe-codes``, in an export.
    """

    limits: MaxLengths
    lengths: Lengths | None = None
    vocabulary: str = ""
    markers: int = 0
    bart: Bart | None = None
    text: dict[str, Any] | None = None
    bpe_codes: str = ""
    length_penalty: float = 1.0
    source_vocabulary: str = ""
    outside_codes: str = ""
    format_version: int = FORMAT_VERSION

    @classmethod
    def of(cls, task_state: Mapping[str, str] | None, place: object) -> "StockMetadata | None":
        """None for a checkpoint of another task."""
        stored = (task_state or {}).get(TASK)
        return parse_versioned(stored, cls, FORMAT_VERSION, str(place)) if stored else None

    def task_state(self) -> dict[str, str]:
        return {TASK: msgspec.json.encode(self).decode()}

    def words(self) -> WordList:
        return WordList.parse(self.vocabulary, Path("the checkpoint's vocabulary"))

    def source_words(self) -> WordList | None:
        content = self.source_vocabulary
        return WordList.parse(content, Path("the checkpoint's vocabulary")) if content else None

    def lexicon(self) -> Lexicon:
        if self.bart:
            return BartLexicon(self.bart.files["tokenizer.json"], self.bart.config["vocab_size"])
        return WordLexicon(self.words(), self.markers, self.source_words())

    def text_settings(self) -> TextSettings | None:
        return TextSettings.from_json(self.text, self.bpe_codes) if self.text else None


def without_markers(words: WordList) -> WordList:
    """A dictionary that was prepared for fairseq's pointer-generator ends with them."""
    first = MARKER.format(0)
    end = words.words.index(first) if first in words.words else len(words.words)
    return WordList(words.words[:end], words.counts[:end])
