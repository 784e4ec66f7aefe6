"""How texts are read, scored and resampled, as Python arguments and as flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

from fairseq_cbsum.errors import CbsumError, FlagParser
from fairseq_cbsum.io.options import Lists, ReadOptions, add_text_flags
from fairseq_cbsum.io.options import whole_number as whole_number
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.rouge import MultiReference, Rouge, RougeScores
from fairseq_cbsum.metrics.words import Stemmer
from fairseq_cbsum.text.boundaries import Rule

MEASURES = {"rouge": RougeScores._fields, "meteor": ("meteor",), "meteor-exact": ("meteor_exact",)}
RESAMPLES = 1000
MIN_RESAMPLES, MAX_RESAMPLES = 100, 1_000_000

_OF_ROUGE = ("stemmer", "unicode", "multi_reference", "max_words", "max_bytes")
_CHOICES = {
    "preset": ("files2rouge",),
    "sentences": ("auto", *get_args(Rule)),
    "reference_lists": get_args(Lists),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of ``cbsum score``, under the same names. None stands for the default.

    The analyses use only ``resamples``, ``seed`` and the settings for reading.

    Args:
        metrics: Any of "rouge", "meteor" and "meteor-exact".
        preset: "files2rouge" takes that tool's settings of ROUGE.
        sentences: Where sentences end: "auto", "lines", "stops" or "prose".
        stemmer: As in ``Rouge``.
        unicode: As in ``Rouge``.
        multi_reference: As in ``Rouge``.
        max_words: As in ``Rouge``.
        max_bytes: As in ``Rouge``.
        resamples: How often the test set is resampled: 1,000 times, or 10,000 in ``compare``.
        seed: The seed of all random draws.
        article_field: The field or column with the article.
        hypothesis_field: The field or column with a system's summary.
        reference_field: The field or column with the reference.
        reference_lists: Whether a list there holds "references" or "sentences".
        encoding: The encoding of files that are not UTF-8, such as "cp1250".
        delimiter: The character between the cells of a table.

    Raises:
        CbsumError: If a value is unknown, or contradicts another.
    """

    metrics: Sequence[str] = ("rouge",)
    preset: Literal["files2rouge"] | None = None
    sentences: Rule | Literal["auto"] | None = None
    stemmer: Stemmer | None = None
    unicode: bool = False
    multi_reference: MultiReference | None = None
    max_words: int | None = None
    max_bytes: int | None = None
    resamples: int | None = None
    seed: int = 1
    article_field: str | None = None
    hypothesis_field: str | None = None
    reference_field: str | None = None
    reference_lists: Lists | None = None
    encoding: str | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        names = self.metrics.split(",") if isinstance(self.metrics, str) else self.metrics
        wanted = {name.strip().lower() for name in names} or {""}
        if unknown := wanted - MEASURES.keys():
            raise CbsumError(f"--metrics: {min(unknown)!r} is not one of {', '.join(MEASURES)}")
        object.__setattr__(self, "metrics", tuple(name for name in MEASURES if name in wanted))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise CbsumError(f"{name} must be one of {choices}, but is {value!r}")
        if self.resamples is not None and not MIN_RESAMPLES <= self.resamples <= MAX_RESAMPLES:
            span = f"from {MIN_RESAMPLES} to {MAX_RESAMPLES}"
            raise CbsumError(f"resamples must be {span}, but is {self.resamples}")
        if self.seed < 0:
            raise CbsumError(f"seed must be at least 0, but is {self.seed}")
        given = [name.replace("_", "-") for name in (*_OF_ROUGE, "sentences") if vars(self)[name]]
        if given and (self.preset or "rouge" not in self.metrics):
            reason = "files2rouge's settings are fixed" if self.preset else "--metrics has no rouge"
            raise CbsumError(f"--{given[0]} is a setting of ROUGE, but {reason}")
        # These check their own settings.
        self.rouge()
        self.read_options()

    @classmethod
    def from_flags(cls, flags: Sequence[str] | argparse.Namespace) -> "Settings":
        """The settings that a command line stands for.

        Args:
            flags: Words such as ``["--stemmer", "none"]``, or what argparse has made of them.

        Raises:
            CbsumError: If a flag or a value is wrong.
        """
        if not isinstance(flags, argparse.Namespace):
            parser = FlagParser()
            add_scoring_flags(parser)
            flags = parser.parse_args(flags)
        names = vars(flags).keys() & {field.name for field in fields(cls)}
        return cls(**{name: getattr(flags, name) for name in names})

    def read_options(self) -> ReadOptions:
        """The options for reading files with these settings, with no notes yet."""
        return ReadOptions(encoding=self.encoding, delimiter=self.delimiter)

    def rouge(self) -> Rouge:
        """The scorer with these settings."""
        if self.preset:
            return Rouge(stemmer=files2rouge.STEMMER)
        return Rouge(**{name: x for name in _OF_ROUGE if (x := getattr(self, name)) is not None})


def add_scoring_flags(parser: argparse.ArgumentParser, resamples: int = RESAMPLES) -> None:
    """Add the flags for the metrics, for resampling and for reading."""
    parser.add_argument(
        "--metrics",
        default="rouge",
        metavar="LIST",
        help=f"any of {', '.join(MEASURES)}, with commas (default: rouge)",
    )
    add_resampling_flags(parser, resamples)

    rouge = parser.add_argument_group("ROUGE", "The defaults give the published figures.")
    add = rouge.add_argument
    add("--preset", choices=_CHOICES["preset"], help="take that tool's settings in place of these")
    add(
        "--sentences",
        choices=_CHOICES["sentences"],
        help="where sentences end: at newlines only, also after a full stop that stands alone, "
        "or also as in untokenised prose (default: auto, chosen for each file)",
    )
    add(
        "--stemmer",
        choices=get_args(Stemmer),
        help="wordnet (default) looks up irregular forms before it applies Porter's stemmer",
    )
    add("--unicode", action="store_true", help="keep the letters of every script, not only a-z")
    add(
        "--multi-reference",
        choices=get_args(MultiReference),
        help="pool several references (default: average), or take the one with the best recall",
    )
    add = rouge.add_mutually_exclusive_group().add_argument
    add("--max-words", type=whole_number(1), metavar="N", help="truncate every text to N words")
    add("--max-bytes", type=whole_number(1), metavar="N", help="truncate every text to N bytes")
    add_reading_flags(parser)


def add_resampling_flags(parser: argparse.ArgumentParser, resamples: int = RESAMPLES) -> None:
    """Add ``--resamples``, whose help names ``resamples`` as the default, and ``--seed``."""
    add = parser.add_argument
    add(
        "--resamples",
        type=whole_number(MIN_RESAMPLES, MAX_RESAMPLES),
        metavar="N",
        help=f"resamples of the test set (default: {resamples})",
    )
    add(
        "--seed", type=whole_number(0), default=1, metavar="N", help="for random draws (default: 1)"
    )


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read the files."""
    add = parser.add_argument_group("reading", "The format is found from the file.").add_argument
    add("--hypothesis-field", metavar="NAME", help="the field with a system's summary")
    add("--reference-field", metavar="NAME", help="the field with the reference")
    add("--reference-lists", choices=get_args(Lists), help="what a list in that field holds")
    add_text_flags(add)


DEFAULTS = Settings()
