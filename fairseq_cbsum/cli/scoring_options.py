"""The flags that the commands which score summaries share."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import get_args

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Lists
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.evaluation import MEASURES, Evaluation, Settings
from fairseq_cbsum.metrics.rouge import MultiReference, Rouge
from fairseq_cbsum.metrics.significance import Estimate
from fairseq_cbsum.metrics.words import Stemmer
from fairseq_cbsum.text.boundaries import Rule

MAX_RESAMPLES = 1_000_000
TITLES = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "meteor": "METEOR",
    "meteor_exact": "METEOR exact",
}
_ROUGE_FLAGS = ("stemmer", "unicode", "multi_reference", "max_words", "max_bytes")


def add_scoring_options(parser: argparse.ArgumentParser, resamples: int) -> None:
    add = parser.add_argument
    add(
        "--metrics",
        type=_metrics,
        default=("rouge",),
        metavar="LIST",
        help=f"any of {', '.join(MEASURES)}, with commas (default: rouge)",
    )
    add_resampling_options(parser, resamples)

    rouge = parser.add_argument_group("ROUGE", "The defaults give the published figures.")
    add = rouge.add_argument
    add("--preset", choices=["files2rouge"], help="take that tool's settings in place of these")
    add(
        "--sentences",
        choices=["auto", *get_args(Rule)],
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
    add("--max-words", type=whole_number(1), metavar="N", help="cut every text after N words")
    add("--max-bytes", type=whole_number(1), metavar="N", help="cut every text after N bytes")
    add_field_options(parser)


def add_resampling_options(parser: argparse.ArgumentParser, resamples: int) -> None:
    add = parser.add_argument
    add(
        "--resamples",
        type=whole_number(100, MAX_RESAMPLES),
        default=resamples,
        metavar="N",
        help="resamples of the test set (default: %(default)s)",
    )
    add(
        "--seed", type=whole_number(0), default=1, metavar="N", help="for random draws (default: 1)"
    )


def add_field_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("JSON Lines").add_argument
    add("--hypothesis-field", metavar="NAME", help="the field with a system's summary")
    add("--reference-field", metavar="NAME", help="the field with the reference")
    add("--reference-lists", choices=get_args(Lists), help="what a list in that field holds")


def load_evaluation(args: argparse.Namespace, paths: Sequence[str]) -> Evaluation:
    """Check the settings, read and pair the files, and print any warnings."""
    settings = scoring_settings(args)
    systems = [read_summaries(path, "hypothesis", args.hypothesis_field) for path in paths]
    references = read_summaries(
        args.references, "reference", args.reference_field, args.reference_lists
    )
    evaluation = Evaluation(references, systems, settings)
    for warning in dict.fromkeys(evaluation.warnings()):
        warn(args, warning)
    return evaluation


def warn(args: argparse.Namespace, message: str) -> None:
    print(f"cbsum {args.command}: warning: {message}", file=sys.stderr)


def with_interval(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.2f}" for number in estimate)
    return f"{value} ({low}, {high})"


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        digits = text.replace("_", "")
        if digits.isdecimal() and least <= int(digits) <= (most or int(digits)):
            return int(digits)
        span = f"from {least} to {most}" if most else f"of at least {least}"
        raise argparse.ArgumentTypeError(f"must be a whole number {span}, but is {text!r}")

    return parse


def _metrics(text: str) -> tuple[str, ...]:
    names = {name.strip().lower() for name in text.split(",")}
    if strays := names - MEASURES.keys():
        raise argparse.ArgumentTypeError(f"{min(strays)!r} is not one of {', '.join(MEASURES)}")
    return tuple(name for name in MEASURES if name in names)


def scoring_settings(args: argparse.Namespace) -> Settings:
    given = {name: value for name in (*_ROUGE_FLAGS, "sentences") if (value := getattr(args, name))}
    if given and (args.preset or "rouge" not in args.metrics):
        flag = next(iter(given)).replace("_", "-")
        reason = "files2rouge's settings are fixed" if args.preset else "--metrics has no rouge"
        raise CbsumError(f"--{flag} is a setting of ROUGE, but {reason}")
    if args.preset:
        return Settings(args.metrics, Rouge(stemmer=files2rouge.STEMMER), "files2rouge")
    sentences = given.pop("sentences", "auto")
    return Settings(args.metrics, Rouge(**given), sentences)
