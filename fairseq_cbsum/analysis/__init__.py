"""The paper's analyses, the blind comparison by raters, and the report.

An analysis takes systems and texts as ``fairseq_cbsum.metrics.compare`` does, and tests each system
against the first. Bad input raises ``CbsumError``. Importing this loads no torch.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fairseq_cbsum.analysis.human_eval import Study, Tally, make_study, tally_study
from fairseq_cbsum.analysis.memory import State, analyze_memory
from fairseq_cbsum.analysis.report import Report, make_report
from fairseq_cbsum.analysis.saliency import analyze_saliency
from fairseq_cbsum.metrics.analyses import Abstraction, Repetition
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import Source, Systems, read_corpus
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import (
    DEFAULTS,
    Settings,
    add_reading_flags,
    add_resampling_flags,
)
from fairseq_cbsum.options import add_options, option

__all__ = [
    "Report",
    "Study",
    "Tally",
    "analyze_abstraction",
    "analyze_memory",
    "analyze_repetition",
    "analyze_saliency",
    "make_report",
    "make_study",
    "tally_study",
]

Analysis = Literal["memory", "saliency", "repetition", "abstraction"]
# The fields of `AnalysisOptions` that an analysis takes. The other analyses take none.
OPTIONS = {"memory": ("state", "device", "user_dir"), "saliency": ("questions", "squad", "urls")}


@dataclass(frozen=True)
class AnalysisOptions:
    """What ``cbsum analyze`` and a plan give to an analysis, beside its texts and ``Settings``."""

    state: State = option(
        "the LSTM's last state or a Transformer's mean output (default: lstm), the cell state "
        "alone as in the paper, or the bridge's output, which is the decoders' first state",
        "lstm",
    )
    device: str = option("where the models run, such as cuda:1 (default: cpu)", "cpu")
    user_dir: str | None = option("your own code, for a model with parts from it", metavar="DIR")
    questions: Sequence[str] | None = option(
        "count the answers to the .question files here; repeatable",
        action="append",
        metavar="FOLDER",
    )
    squad: str | None = option(
        "count keywords, with a tagger trained on SQuAD 1.1 or 2.0", metavar="FILE"
    )
    urls: str | None = option("the examples' URLs in order, if their ids lack them", metavar="FILE")


def add_analysis_flags(parser: argparse.ArgumentParser, kind: Analysis) -> None:
    """Add to ``parser`` the flags of ``AnalysisOptions`` and ``Settings`` that ``kind`` takes."""
    if kind in OPTIONS:
        add_options(parser, AnalysisOptions, only=OPTIONS[kind])
    add_resampling_flags(parser)
    add_reading_flags(parser)


def analyze(
    kind: Analysis,
    systems: Any,
    articles: Source,
    references: Source | None,
    settings: Settings,
    options: AnalysisOptions,
) -> Comparison:
    """Do the analysis ``kind`` of summaries or models. It reads only the texts that it needs."""
    own = {name: getattr(options, name) for name in OPTIONS.get(kind, ())}
    match kind:
        case "memory":
            return analyze_memory(systems, articles, references, settings, **own)
        case "saliency":
            return analyze_saliency(systems, references, settings, **own)
        case "repetition":
            return analyze_repetition(systems, settings)
        case "abstraction":
            return analyze_abstraction(systems, articles, settings, references=references)


def analyze_repetition(systems: Systems, settings: Settings = DEFAULTS) -> Comparison:
    """Count repeated 3-, 4- and 5-grams and sentences, as ``cbsum analyze repetition`` does.

    Args:
        systems: Each system's summaries by its name.
        settings: The resampling, and the fields to read.
    """
    corpus = read_corpus(systems, settings)
    return evaluate(corpus.systems, corpus, [Repetition()])


def analyze_abstraction(
    systems: Systems,
    articles: Source,
    settings: Settings = DEFAULTS,
    *,
    references: Source | None = None,
) -> Comparison:
    """Count novel n-grams and extracted fragments, as ``cbsum analyze abstraction`` does.

    Args:
        systems: Each system's summaries by its name.
        articles: The test set's articles: a file, a list, or a dictionary by id.
        settings: The resampling, and the fields to read.
        references: The references in the articles' order. Their ids tell which summary belongs to
            which article, if the articles have none.
    """
    corpus = read_corpus(systems, settings, articles, references)
    return evaluate(corpus.systems, corpus, [Abstraction()])
