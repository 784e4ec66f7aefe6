"""How texts are read, scored and resampled, as Python arguments and as flags."""

import argparse
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

from fairseq_cbsum.errors import CbsumError, FlagParser, check_bounds, check_choice
from fairseq_cbsum.io.lines import Lists, ReadOptions, add_text_flags, whole_number
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.functions import NAME
from fairseq_cbsum.metrics.rouge import MultiReference, Rouge
from fairseq_cbsum.metrics.words import Stemmer
from fairseq_cbsum.text.sentences import Rule

METRICS = ("rouge", "meteor", "meteor-exact")
MAX_NGRAM = 9
TITLES = {
    **{f"rouge{n}": f"ROUGE-{n}" for n in (*range(1, MAX_NGRAM + 1), "L")},
    "meteor": "METEOR",
    "meteor_exact": "METEOR exact",
}
RESAMPLES = 1000
MIN_RESAMPLES, MAX_RESAMPLES = 100, 1_000_000

_OF_ROUGE = ("stemmer", "unicode", "multi_reference", "max_words", "max_bytes")
_NOT_IN_FILES2ROUGE = ("unicode", "multi_reference", "sentences")
_CHOICES = {
    "preset": ("files2rouge",),
    "sentences": ("auto", *get_args(Rule)),
    "reference_lists": get_args(Lists),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of ``cbsum score``, under the same names. None stands for the default.

    The analyses use only the settings for resampling and for reading.

    Args:
        metrics: Any of "rouge", "meteor" and "meteor-exact", and of your own "module:function".
        preset: "files2rouge" reads, stems and averages as that tool does.
        sentences: Where sentences end: "auto", "lines", "stops" or "prose".
        eos: The token that ends a sentence, in place of those rules.
        max_ngram: The largest N of ROUGE-N, from 1 to 9. The default is 2.
        ignore_empty_reference: Leave out the examples whose reference is blank.
        ignore_empty_summary: Leave out the examples for which any system's summary is blank.
        stemmer: As in ``Rouge``.
        unicode: As in ``Rouge``.
        multi_reference: As in ``Rouge``.
        max_words: As in ``Rouge``.
        max_bytes: As in ``Rouge``.
        resamples: How often the test set is resampled: 1,000 times, or 10,000 in ``compare``.
        resample_seeds: Has no effect: intervals and tests always count a system's ``Seeds``.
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
    eos: str | None = None
    max_ngram: int | None = None
    ignore_empty_reference: bool = False
    ignore_empty_summary: bool = False
    stemmer: Stemmer | None = None
    unicode: bool | None = None
    multi_reference: MultiReference | None = None
    max_words: int | None = None
    max_bytes: int | None = None
    resamples: int | None = None
    resample_seeds: bool = True
    seed: int = 1
    article_field: str | None = None
    hypothesis_field: str | None = None
    reference_field: str | None = None
    reference_lists: Lists | None = None
    encoding: str | None = None
    delimiter: str | None = None

    def __post_init__(self) -> None:
        names = self.metrics.split(",") if isinstance(self.metrics, str) else self.metrics
        wanted = [name.strip() if ":" in name else name.strip().lower() for name in names] or [""]
        own = dict.fromkeys(filter(NAME.fullmatch, wanted))
        if unknown := set(wanted) - {*METRICS, *own}:
            raise CbsumError(
                f"--metrics: {min(unknown)!r} is not one of {', '.join(METRICS)}, "
                "nor of the form module:function"
            )
        object.__setattr__(self, "metrics", (*(name for name in METRICS if name in wanted), *own))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)
        check_bounds("resamples", self.resamples, MIN_RESAMPLES, MAX_RESAMPLES)
        check_bounds("seed", self.seed, 0)
        self._check_rouge()
        # These check their own settings.
        self.rouge()
        self.read_options()

    def _check_rouge(self) -> None:
        check_bounds("max_ngram", self.max_ngram, 1, MAX_NGRAM)
        if self.eos is not None and not (self.eos.isprintable() and self.eos.split() == [self.eos]):
            raise CbsumError(f"--eos must be one token without spaces, but is {self.eos!r}")
        if self.eos and self.sentences:
            raise CbsumError("give --eos or --sentences, not both")
        for name in (*_OF_ROUGE, "sentences", "eos", "max_ngram"):
            flag = f"--{name.replace('_', '-')}"
            if vars(self)[name] and "rouge" not in self.metrics:
                raise CbsumError(f"{flag} is a setting of ROUGE, but --metrics has no rouge")
            if vars(self)[name] and self.preset and name in _NOT_IN_FILES2ROUGE:
                raise CbsumError(f"{flag} is a setting of ROUGE that files2rouge does not have")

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
        given = {name: x for name in _OF_ROUGE if (x := getattr(self, name)) is not None}
        if self.preset:
            given.setdefault("stemmer", files2rouge.STEMMER)
        return Rouge(**given)

    def measures(self, metric: str) -> list[str]:
        """The names of the scores that ``metric``, which is one of ``metrics``, gives."""
        if metric == "rouge":
            return [f"rouge{n}" for n in (*range(1, (self.max_ngram or 2) + 1), "L")]
        return [metric.replace("-", "_")]


def measure_titles(measures: Collection[str]) -> dict[str, str]:
    """The headings of those ``measures`` that are scores. A user's is the function's name."""
    own = {name: name.partition(":")[2] for name in measures if NAME.fullmatch(name)}
    if len(set(own.values())) < len(own):
        own = {name: name for name in own}
    return {name: title for name, title in TITLES.items() if name in measures} | own


def add_scoring_flags(parser: argparse.ArgumentParser, resamples: int = RESAMPLES) -> None:
    """Add the flags for the metrics, for resampling and for reading."""
    parser.add_argument(
        "--metrics",
        default="rouge",
        metavar="LIST",
        help=f"any of {', '.join(METRICS)} and your own module:function, with commas "
        "(default: rouge)",
    )
    for side in ("reference", "summary"):
        about = f"leave out each example with a blank {side}, which would score 0"
        parser.add_argument(f"--ignore-empty-{side}", action="store_true", help=about)
    add_resampling_flags(parser, resamples)

    rouge = parser.add_argument_group("ROUGE", "The defaults give the published figures.")
    add = rouge.add_argument
    add("--preset", choices=_CHOICES["preset"], help="read, stem and average as that tool does")
    add(
        "--sentences",
        choices=_CHOICES["sentences"],
        help="where sentences end: at newlines only, also after a full stop that stands alone, "
        "or also as in untokenised prose (default: auto, chosen for each file)",
    )
    add("--eos", metavar="TOKEN", help="ends a sentence, in place of --sentences")
    add(
        "--max-ngram",
        type=whole_number(1, MAX_NGRAM),
        metavar="N",
        help="give ROUGE-1 to ROUGE-N (default: 2)",
    )
    add(
        "--stemmer",
        choices=get_args(Stemmer),
        help="wordnet looks up irregular forms before it applies Porter's stemmer (default: "
        "wordnet for English references, else none)",
    )
    add(
        "--unicode",
        action=argparse.BooleanOptionalAction,
        help="keep the letters of every script, or only a-z (default: by the references)",
    )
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
    """Add the flags for resampling. Their help names ``resamples`` as the default."""
    add = parser.add_argument
    add(
        "--resamples",
        type=whole_number(MIN_RESAMPLES, MAX_RESAMPLES),
        metavar="N",
        help=f"resamples of the test set (default: {resamples})",
    )
    add("--resample-seeds", action="store_true", default=True, help="(always on)")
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
