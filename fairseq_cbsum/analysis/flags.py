"""An analysis as flags, which ``cbsum analyze`` and a plan both give."""

import argparse
from typing import Literal, get_args

from fairseq_cbsum.analysis import measures
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import Seeds
from fairseq_cbsum.metrics.settings import Settings, add_reading_flags, add_resampling_flags

Analysis = Literal["memory", "saliency", "repetition", "abstraction"]


def add_analysis_flags(parser: argparse.ArgumentParser, kind: Analysis) -> None:
    """Add to ``parser`` the flags that say how to do the analysis ``kind``."""
    add_resampling_flags(parser)
    add_reading_flags(parser)
    add = parser.add_argument
    if kind == "memory":
        add(
            "--state",
            choices=get_args(measures.State),
            default="lstm",
            help="the LSTM's last state or a Transformer's mean output (default), the cell state "
            "alone as in the paper, or the decoders' first state",
        )
    if kind == "saliency":
        add("--references", metavar="FILE", help="the references, and the examples' ids")
        add("--squad", metavar="FILE", help="train the tagger of the references' keywords on this")
        add("--questions", metavar="FOLDER", action="append", help="of .question files; repeatable")
        add("--urls", metavar="FILE", help="the examples' URLs in order, if their ids lack them")


def analyze(kind: Analysis, systems: dict[str, Seeds], flags: argparse.Namespace) -> Comparison:
    """Do the analysis ``kind`` of ``systems``, with the parsed ``flags`` of ``cbsum analyze``."""
    settings = Settings.from_flags(flags)
    match kind:
        case "memory":
            texts = flags.articles, flags.references
            options = {"state": flags.state, "device": flags.device, "user_dir": flags.user_dir}
            return measures.analyze_memory(systems, *texts, settings, **options)
        case "saliency":
            files = {"questions": flags.questions, "squad": flags.squad, "urls": flags.urls}
            return measures.analyze_saliency(systems, flags.references, settings, **files)
        case "repetition":
            return measures.analyze_repetition(systems, settings)
        case "abstraction":
            articles, references = flags.articles, flags.references
            return measures.analyze_abstraction(systems, articles, settings, references=references)
