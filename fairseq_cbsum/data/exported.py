"""An exported model's folder, and all in it but the weights."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data import manifest
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.settings import TextSettings

FORMAT_VERSION = 2
MAX_SPLICE_PENALTY = 100
MANIFEST, VOCABULARY, WEIGHTS = "model.json", "vocabulary.txt", "model.safetensors"
FILES = (MANIFEST, VOCABULARY, WEIGHTS, manifest.BPE_CODES)
# The export that comes with the package. fairseq would import a folder named "models".
NEWS_MODEL = Path(__file__).parents[1] / "news_model"


class Lengths(NamedTuple):
    """The fewest and the most words that a summary gets unless the user says otherwise."""

    least: int
    most: int

    @classmethod
    def of(cls, sizes: NDArray[np.int64]) -> "Lengths":
        """For training summaries of ``sizes`` ids, each with its end symbol."""
        short, long = np.percentile(sizes - 1, [15, 98])
        return cls(max(1, int(short)), int(long) + 20)


@dataclass(frozen=True)
class Shape:
    """The flags of ``fairseq-train`` that a model's weights are bound to, and its cuts."""

    vocab_size: int
    max_source_positions: int
    max_target_positions: int
    embed_dim: int
    encoder_dim: int
    decoder_dim: int
    attention_dim: int
    output_dim: int
    no_pointer: bool
    coverage: bool
    layers: int = 1
    frozen_encoder: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not field.type or (field.type is int and value < 1):
                raise ValueError(f"{field.name} cannot be {value!r}")


@dataclass(frozen=True)
class Description:
    """All that summarizing needs besides the weights. ``vocabulary`` has the model's words only."""

    shape: Shape
    vocabulary: WordList
    text: TextSettings
    lengths: Lengths
    splice_penalty: int = 0

    def write(self, folder: Path) -> None:
        self.vocabulary.write(folder / VOCABULARY)
        manifest.write(
            folder / MANIFEST,
            FORMAT_VERSION,
            self.text,
            model=asdict(self.shape),
            vocabulary_fingerprint=self.vocabulary.fingerprint(self.shape.vocab_size),
            min_len=self.lengths.least,
            max_len=self.lengths.most,
            splice_penalty=self.splice_penalty,
        )

    @classmethod
    def read(cls, folder: Path) -> "Description":
        with manifest.read(folder / MANIFEST, FORMAT_VERSION, "export again") as (stored, text):
            shape, fingerprint = Shape(**stored["model"]), stored["vocabulary_fingerprint"]
            lengths = Lengths(int(stored["min_len"]), int(stored["max_len"]))
            splice_penalty = stored.get("splice_penalty", 0)
            if type(splice_penalty) is not int or not 0 <= splice_penalty <= MAX_SPLICE_PENALTY:
                raise ValueError(f"splice_penalty cannot be {splice_penalty!r}")
        words = WordList.read(folder / VOCABULARY)
        if words.size() != shape.vocab_size or words.fingerprint(words.size()) != fingerprint:
            raise CbsumError(
                f"{folder / VOCABULARY}: not the vocabulary that the model was made with"
            )
        return cls(shape, words, text, lengths, splice_penalty)


def is_export(path: str | Path) -> bool:
    return any(Path(path, name).is_file() for name in (MANIFEST, WEIGHTS))
