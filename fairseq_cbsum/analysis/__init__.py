"""The paper's analyses, the blind comparison by raters, and the report.

An analysis takes systems and texts as ``fairseq_cbsum.metrics.compare`` does, and tests each system
against the first. Bad input raises ``CbsumError``. Importing this loads no torch.
"""

import argparse
import hashlib
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fairseq_cbsum.analysis.human_eval import Study, Tally, make_study, tally_study
from fairseq_cbsum.analysis.report import Report, make_report
from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.files import Line, ReadOptions, read_lines
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.limits import MAX_MEMORY_PAIRS, MAX_QUESTION_LINES
from fairseq_cbsum.metrics import Comparison, Seeds, Settings
from fairseq_cbsum.metrics.analyses import Abstraction, Memory, Repetition, Saliency
from fairseq_cbsum.metrics.corpus import (
    FilePath,
    Source,
    Systems,
    pair_up,
    read_corpus,
    runs_by_system,
)
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import DEFAULTS, add_reading_flags, add_resampling_flags
from fairseq_cbsum.metrics.significance import Array
from fairseq_cbsum.options import add_options, check_options, option

if TYPE_CHECKING:
    from fairseq_cbsum.checkpoints import Model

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

logger = logging.getLogger(__name__)

State = Literal["lstm", "cell", "bridge"]
Analysis = Literal["memory", "saliency", "repetition", "abstraction"]
# The fields of `AnalysisOptions` that an analysis takes. The other analyses take none.
OPTIONS = {"memory": ("state", "device", "user_dir"), "saliency": ("questions", "squad", "urls")}
_BATCH_SIZE = 32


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
        "count the answers to the .question files here; repeatable", action="append", metavar="DIR"
    )
    squad: str | None = option("count keywords, with a tagger trained on it", metavar="FILE")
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
    check_options(AnalysisOptions(state))
    corpus = read_corpus(None, settings, articles, articles if references is None else references)
    assert corpus.articles is not None
    assert corpus.references is not None
    path = corpus.articles.path
    texts = zip(corpus.articles.untagged(), corpus.references.summaries(), strict=True)
    pairs = [(article, summary) for article, summary in texts if article and summary]
    if not 2 <= len(pairs) <= MAX_MEMORY_PAIRS:
        allowed = f"the test takes from 2 to {MAX_MEMORY_PAIRS:,}"
        raise CbsumError(f"{path}: has {len(pairs):,} articles with a reference, but {allowed}")
    if len(pairs) < len(corpus.ids):
        logger.warning(f"left out {len(corpus.ids) - len(pairs)} examples with an empty side")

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
    systems = {name: [load(x, device, user_dir=user_dir) for x in files[name]] for name in files}
    return replace(evaluate(systems, corpus, [Memory(encode, len(pairs), state)]), files=files)


def final_states(model: "Model", texts: Sequence[Sequence[str]], state: State) -> Array:
    """[texts, width], the encoder's ``state`` after each of the ``texts``, which are words."""
    order = np.argsort([len(words) for words in texts], kind="stable")
    batches = []
    for start in range(0, len(order), _BATCH_SIZE):
        batch = [texts[index] for index in order[start : start + _BATCH_SIZE]]
        batches.append(model.encoder_state(batch, state).detach().cpu().double().numpy())
    return np.concatenate(batches)[order.argsort()]


def analyze_saliency(
    systems: Systems,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    questions: Sequence[FilePath] = (),
    squad: FilePath | None = None,
    urls: FilePath | None = None,
) -> Comparison:
    """Count the cloze answers and keywords in summaries, as ``cbsum analyze saliency`` does.

    Args:
        systems: Each system's summaries by its name.
        references: The references, whose keywords are sought, and the examples' ids.
        settings: The resampling, and the fields to read.
        questions: Folders of Hermann et al.'s ``.question`` files, for the cloze answers.
        squad: A file in SQuAD's format, on which the tagger of keywords is trained.
        urls: A file with the examples' URLs in order, if their ids do not give them.
    """
    if not questions and not squad:
        raise CbsumError("give --questions for cloze answers, --squad for keywords, or both")
    if squad and references is None:
        raise CbsumError("--squad needs --references, in which the tagger marks the keywords")
    if urls and not questions:
        raise CbsumError("--urls needs --questions")
    corpus, options = read_corpus(systems, settings, references=references), settings.read_options()
    wanted: dict[str, list[list[str]]] = {}
    details: dict[str, Any] = {}
    notes, signature = [], []
    if questions:
        stories = corpus.ids
        if urls:
            listed = read_summaries(os.fspath(urls), "hypothesis", options=options)
            stories = list(pair_up([], [*corpus.files, listed])[-1].texts())
        folders = [questions] if isinstance(questions, str | os.PathLike) else questions
        wanted["cloze_answers"] = answers = read_answers(folders, stories, options)
        count, examples = sum(map(len, answers)), sum(map(bool, answers))
        details["questions"] = {"count": count, "examples": examples}
        notes.append(f"cloze questions: {count}, about {examples} of {len(answers)} examples")
    if squad and corpus.references:
        from fairseq_cbsum.analysis.tagger import THRESHOLD, train_tagger

        tagger, held_out = train_tagger(os.fspath(squad), options)
        wanted["keywords"] = tagger.keywords(map("\n".join, corpus.references.in_sentences()))
        count = sum(map(len, wanted["keywords"]))
        if not count:
            raise CbsumError(f"{squad}: its tagger marks no word of {corpus.references.path}")
        details["tagger"] = {name: round(value, 4) for name, value in held_out._asdict().items()}
        details["tagger"]["keywords"] = count
        signature = [f"tagger:logistic-{held_out.training_paragraphs}", f"threshold:{THRESHOLD}"]
        notes.append(
            f"tagger: marks {count} keywords; on {held_out.paragraphs} held-out paragraphs its "
            f"precision is {held_out.precision:.1f}% (by chance {held_out.chance:.1f}%) and its "
            f"recall {held_out.recall:.1f}%"
        )
    comparison = evaluate(corpus.systems, corpus, [Saliency(wanted, signature)])
    return replace(comparison, details=details, notes=notes)


def read_answers(
    folders: Sequence[FilePath], stories: Sequence[str], options: ReadOptions | None = None
) -> list[list[str]]:
    """For each of ``stories``, which are URLs or their hashes, the answer to each question."""
    # Folders may overlap.
    files = {os.path.realpath(path): path for folder in folders for path in _question_files(folder)}
    answers: dict[str, list[str]] = {story_name(story): [] for story in stories}
    for path in files.values():
        lines = (Line(n, text.strip()) for n, text in read_lines(path, options) if text.strip())
        url = next(lines, None)
        if url is None:
            raise CbsumError(f"{path}: is empty")
        name = story_name(url.text)
        if name in answers:
            answers[name].append(_answer(path, list(islice(lines, MAX_QUESTION_LINES + 1))))
    if not any(answers.values()):
        raise CbsumError(
            f"none of the {len(files):,} questions is about any example, such as {stories[0]!r}; "
            "an example's id has to be its URL or that URL's SHA-1, or --urls has to list them"
        )
    return [answers[story_name(story)] for story in stories]


def story_name(text: str) -> str:
    """The SHA-1 of an article's URL, from that URL or from the name of its ``.story`` file."""
    match = re.fullmatch(r"([0-9a-f]{40})(\.story)?", text.strip().lower())
    return match[1] if match else hashlib.sha1(text.strip().encode()).hexdigest()


def _question_files(folder: FilePath) -> list[str]:
    def refuse(error: OSError) -> None:
        raise CbsumError(f"{error.filename}: {error.strerror}; give a folder of .question files")

    files = []
    for parent, _, names in os.walk(folder, onerror=refuse):
        files += [os.path.join(parent, x) for x in names if fnmatch(x.lower(), "[!.]*.question")]
    if not files:
        raise CbsumError(f"{folder}: holds no .question files")
    return sorted(files)


def _answer(path: str, lines: list[Line]) -> str:
    """After the URL come the article, the question, the answer and the entities' names."""
    check_limit(path, len(lines), MAX_QUESTION_LINES, "or more lines")
    rest = list(dropwhile(lambda line: "@placeholder" not in line.text, lines))
    if len(rest) < 2:
        raise CbsumError(f"{path}: has no question with @placeholder and an answer after it")
    _, (number, answer), *entities = rest
    if not re.fullmatch(r"@entity\d+", answer):
        raise CbsumError(f"{path}, line {number}: expected an answer such as @entity12")
    for line in entities:
        entity, _, name = line.text.partition(":")
        if entity.strip() == answer and name:
            return name.strip()
    raise CbsumError(f"{path}, line {number}: no line such as {answer}:Some Name names the answer")
