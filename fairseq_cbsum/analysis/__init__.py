"""The paper's analyses, the blind comparison by raters, and the report.

An analysis takes systems and texts as ``fairseq_cbsum.metrics.compare`` does, and tests each system
against the first. Bad input raises ``CbsumError``. Importing this loads no torch.
"""

import argparse
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from fairseq_cbsum.analysis.human_eval import Study, Tally, make_study, tally_study
from fairseq_cbsum.analysis.report import Report, make_report
from fairseq_cbsum.analysis.saliency import analyze_saliency
from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.limits import MAX_MEMORY_PAIRS
from fairseq_cbsum.metrics.analyses import Abstraction, Memory, Repetition
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import (
    FilePath,
    Seeds,
    Source,
    Systems,
    read_corpus,
    runs_by_system,
)
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import (
    DEFAULTS,
    Settings,
    add_reading_flags,
    add_resampling_flags,
)
from fairseq_cbsum.metrics.significance import Array
from fairseq_cbsum.options import add_options, option

# The memory test: is an encoder's final state for an article like that for its reference?


if TYPE_CHECKING:
    from fairseq_cbsum.checkpoints import Model

logger = logging.getLogger(__name__)

State = Literal["lstm", "cell", "bridge"]

_BATCH_SIZE = 32


def analyze_memory(
    models: Mapping[str, FilePath | Seeds],
    articles: Source,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    state: State = "lstm",
    device: str = "cpu",
    user_dir: FilePath | None = None,
) -> Comparison:
    """Measure how alike an encoder finds an article and its reference: ``cbsum analyze memory``.

    Args:
        models: Each system's checkpoint or exported model by its name, or ``Seeds`` of them.
        articles: The test set's articles: a file, a list, or a dictionary by id.
        references: Its references, if the file of the articles does not hold them.
        settings: The resampling, and the fields to read.
        state: "lstm" is the LSTM's last h and c, "cell" its c alone as in the paper, and "bridge"
            the decoders' first state. Of a Transformer, "lstm" is the mean of its encoder's output.
        device: Where the models run, such as "cpu" or "cuda:1".
        user_dir: A folder of Python code to import first, for models with parts of your own.
    """
    check_choice("state", state, get_args(State))
    corpus = read_corpus(None, settings, articles, articles if references is None else references)
    assert corpus.articles is not None
    assert corpus.references is not None
    path = corpus.articles.path
    texts = zip(corpus.articles.untagged(), corpus.references.summaries(), strict=True)
    pairs = [(article, summary) for article, summary in texts if article and summary]
    if not 2 <= len(pairs) <= MAX_MEMORY_PAIRS:
        raise CbsumError(
            f"{path}: has {len(pairs):,} articles with a reference, "
            f"but the test takes from 2 to {MAX_MEMORY_PAIRS:,}"
        )
    if left_out := len(corpus.ids) - len(pairs):
        logger.warning(f"{left_out} examples have no article or no reference, and are left out")

    def encode(model: "Model") -> tuple[Array, Array]:
        splitter, limit = model.splitter(), model.metadata.config.max_source_positions
        sources = [splitter.article(article, limit).words[:limit] for article, _ in pairs]
        targets = [splitter.summary(summary)[:limit] for _, summary in pairs]
        unknown = sum(map(model.count_unknown, sources)) / max(1, sum(map(len, sources)))
        if unknown > SUSPICIOUS_UNKNOWN:
            logger.warning(f"{model.path} does not know {unknown:.0%} of the words of {path}")
        return final_states(model, sources, state), final_states(model, targets, state)

    from fairseq_cbsum.checkpoints import load

    files = {name: [str(run) for run in runs] for name, runs in runs_by_system(models).items()}
    systems = {
        name: [load(file, device, user_dir=user_dir) for file in runs]
        for name, runs in files.items()
    }
    return replace(evaluate(systems, corpus, [Memory(encode, len(pairs), state)]), files=files)


def final_states(model: "Model", texts: Sequence[Sequence[str]], state: State) -> Array:
    """[texts, width], the encoder's ``state`` after each of the ``texts``, which are words."""
    order = np.argsort([len(words) for words in texts], kind="stable")
    batches = []
    for start in range(0, len(order), _BATCH_SIZE):
        batch = [texts[index] for index in order[start : start + _BATCH_SIZE]]
        batches.append(model.encoder_state(batch, state).detach().cpu().double().numpy())
    return np.concatenate(batches)[order.argsort()]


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
