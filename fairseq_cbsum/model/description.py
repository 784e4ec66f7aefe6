"""All that there is to know about a model, but for its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.text.settings import TextSettings

MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS, MAX_SENTENCES = 100, 10_000, 1_000


class Lengths(NamedTuple):
    """The fewest and the most words that a summary gets unless the user says otherwise."""

    least: int
    most: int

    @classmethod
    def of(cls, sizes: NDArray[np.int64]) -> "Lengths":
        """For training summaries of ``sizes`` ids, each with its end symbol."""
        short, long = np.percentile(sizes - 1, [15, 98]).clip(max=MAX_SUMMARY_WORDS - 20)
        return cls(max(1, int(short)), int(long) + 20)


@dataclass(frozen=True)
class Description:
    """What a checkpoint or an export says about its model.

    Attributes:
        config: The sizes and switches.
        vocabulary: The model's words, without those that it can only copy.
        text: How raw text becomes such words.
        lengths: Of a summary, unless the user asks for others.
        splice_penalty: The default of ``Summarizer.summarize``'s option.
        classes: ``module:Class`` for each part that is an extension's. They are never imported.
        whole_sentences: Whether a summary is whole sentences of the article, unless the user says.
        num_sentences: How many such a summary has, unless the user says.
        lead_bias: Whether it favours the opening sentences more than the model's scores do.
        dictionary: The dictionary's file of a checkpoint's data, as its training named it.
    """

    config: ModelConfig
    vocabulary: WordList
    text: TextSettings
    lengths: Lengths
    splice_penalty: int = 0
    classes: Mapping[str, str] = field(default_factory=dict)
    whole_sentences: bool = False
    num_sentences: int = 3
    lead_bias: bool = False
    dictionary: Path | None = field(default=None, compare=False)
