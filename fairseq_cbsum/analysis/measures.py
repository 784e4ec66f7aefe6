"""The paper's evidence of what an encoder remembers, for several systems side by side."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from fairseq_cbsum import __version__
from fairseq_cbsum.analysis.cloze import read_answers
from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError, at_place, check_choice
from fairseq_cbsum.io.pairing import Texts, pair_up
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.metrics import memory, saliency
from fairseq_cbsum.metrics.comparison import Comparison, Run, compare_by
from fairseq_cbsum.metrics.corpus import (
    Corpus,
    FilePath,
    Seeds,
    Source,
    Systems,
    logged_notes,
    read_corpus,
    runs_by_system,
)
from fairseq_cbsum.metrics.settings import DEFAULTS, RESAMPLES, Settings
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.tokens import (
    ABSTRACTION_TITLES,
    REPETITION_TITLES,
    abstraction_statistics,
    repetition_statistics,
)

logger = logging.getLogger(__name__)

State = Literal["lstm", "cell", "bridge"]

# The line-up compares every article with every summary.
MAX_MEMORY_PAIRS = 200_000


def analyze_repetition(systems: Systems, settings: Settings = DEFAULTS) -> Comparison:
    """Count repeated 3-, 4- and 5-grams and sentences, as ``cbsum analyze repetition`` does.

    Args:
        systems: As for ``fairseq_cbsum.metrics.compare``.
        settings: The resampling, and the fields to read.

    Returns:
        Each system's shares, from 0 to 100, tested against the first system's.

    Raises:
        CbsumError: If the texts cannot be read or paired.
    """
    return compare_repetition(read_corpus(systems, settings), settings)


def analyze_abstraction(
    systems: Systems,
    articles: Source,
    settings: Settings = DEFAULTS,
    *,
    references: Source | None = None,
) -> Comparison:
    """Count novel n-grams and extracted fragments, as ``cbsum analyze abstraction`` does.

    Args:
        systems: As for ``fairseq_cbsum.metrics.compare``.
        articles: The test set's articles: a file, a list, or a dictionary by id.
        settings: The resampling, and the fields to read.
        references: The references in the articles' order. Their ids tell which summary belongs to
            which article, if the articles have none.

    Returns:
        Each system's measures, tested against the first system's.

    Raises:
        CbsumError: If the texts cannot be read or paired.
    """
    return compare_abstraction(read_corpus(systems, settings, articles, references), settings)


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
        systems: As for ``fairseq_cbsum.metrics.compare``.
        references: The references, whose keywords are sought, and the examples' ids.
        settings: The resampling, and the fields to read.
        questions: Folders of Hermann et al.'s ``.question`` files, for the cloze answers.
        squad: A file in SQuAD's format, on which the tagger of keywords is trained.
        urls: A file with the examples' URLs in order, if their ids do not give them.

    Returns:
        Each system's shares and mean length, tested against the first system's.

    Raises:
        CbsumError: If neither ``questions`` nor ``squad`` is given, or a file cannot be read.
    """
    if not questions and not squad:
        raise CbsumError("give --questions for cloze answers, --squad for keywords, or both")
    if squad and references is None:
        raise CbsumError("--squad needs --references, in which the tagger marks the keywords")
    if urls and not questions:
        raise CbsumError("--urls needs --questions")
    corpus = read_corpus(systems, settings, references=references)
    wanted: dict[str, list[list[str]]] = {}
    details: dict[str, Any] = {}
    notes, signature = [], ["analysis:saliency"]
    if questions:
        folders = [questions] if isinstance(questions, str | os.PathLike) else questions
        with logged_notes(settings) as options:
            stories = corpus.ids
            if urls:
                listed = read_summaries(os.fspath(urls), "hypothesis", options=options)
                stories = list(pair_up([], [*corpus.files, listed], options.notes)[-1].texts())
            answers = wanted["cloze_answers"] = read_answers([*map(str, folders)], stories, options)
        count, examples = sum(map(len, answers)), sum(map(bool, answers))
        details["questions"] = {"count": count, "examples": examples}
        notes.append(f"cloze questions: {count}, about {examples} of {len(answers)} examples")
    if squad and corpus.references:
        from fairseq_cbsum.analysis.tagger import THRESHOLD, train_tagger

        with logged_notes(settings) as options:
            tagger, held_out = train_tagger(os.fspath(squad), options)
        wanted["keywords"] = tagger.keywords(map("\n".join, corpus.references.in_sentences()))
        if not (count := sum(map(len, wanted["keywords"]))):
            raise CbsumError(f"{squad}: its tagger marks no word of {corpus.references.path}")
        details["tagger"] = {name: round(value, 4) for name, value in held_out._asdict().items()}
        details["tagger"]["keywords"] = count
        signature += [f"tagger:logistic-{held_out.training_paragraphs}", f"threshold:{THRESHOLD}"]
        notes.append(
            f"tagger: marks {count} keywords; on {held_out.paragraphs} held-out paragraphs its "
            f"precision is {held_out.precision:.1f}% (by chance {held_out.chance:.1f}%) and its "
            f"recall {held_out.recall:.1f}%"
        )

    def measure(run: Texts) -> Statistics:
        return saliency.saliency_statistics(run.summaries(), list(wanted.values()))

    titles = {name: saliency.TITLES[name] for name in (*wanted, "words")}
    comparison = _compare(measure, corpus.systems, titles, settings, *signature)
    return replace(comparison, details=details, notes=notes)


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
        models: Each system's checkpoint or exported model by its name, or ``Seeds`` of them. The
            first is the baseline.
        articles: The test set's articles: a file, a list, or a dictionary by id.
        references: Its references, if the file of the articles does not hold them.
        settings: The resampling, and the fields to read.
        state: "lstm" is the LSTM's last h and c, "cell" its c alone as in the paper, and "bridge"
            the decoders' first state. Of a Transformer, "lstm" is the mean of its encoder's output.
        device: Where the models run, such as "cpu" or "cuda:1".
        user_dir: A folder of Python code to import first, for models with parts of your own.

    Returns:
        Each system's cosines and their controls, from 0 to 100, tested against the first system's.

    Raises:
        CbsumError: If a model or the texts cannot be read, or there are too few or too many pairs.
    """
    check_choice("state", state, get_args(State))
    corpus = read_corpus(None, settings, articles, articles if references is None else references)
    assert corpus.articles is not None
    assert corpus.references is not None
    path = corpus.articles.path
    texts = zip(corpus.articles.untagged(), corpus.references.summaries(), strict=True)
    pairs = [pair for pair in texts if all(pair)]
    if not 2 <= len(pairs) <= MAX_MEMORY_PAIRS:
        raise CbsumError(
            f"{path}: has {len(pairs):,} articles with a reference, "
            f"but the test takes from 2 to {MAX_MEMORY_PAIRS:,}"
        )
    if left_out := len(corpus.ids) - len(pairs):
        logger.warning(f"{left_out} examples have no article or no reference, and are left out")

    from fairseq_cbsum.analysis.encoder_states import final_states
    from fairseq_cbsum.summarize.loading import AnyModel, load_model

    def measure(model: AnyModel) -> Statistics:
        read = partial(final_states, model, state=state)
        splitter, limit = model.splitter(), model.description.config.max_source_positions
        of_articles = read([splitter.article(text, limit).words for text, _ in pairs])
        of_summaries = read([splitter.summary(text) for _, text in pairs])
        if (share := of_articles.unknown_share) > SUSPICIOUS_UNKNOWN:
            logger.warning(f"{model.path} does not know {share:.0%} of the words of {path}")
        return memory.memory_statistics(of_articles.vectors, of_summaries.vectors)

    load = partial(load_model, device=device, user_dir=user_dir)
    files = paths_by_system(models)
    loaded = {name: [*map(load, paths)] for name, paths in files.items()}
    titles = memory.memory_titles(len(pairs))
    comparison = _compare(measure, loaded, titles, settings, "analysis:memory", f"state:{state}")
    return replace(comparison, files=files)


def compare_repetition(corpus: Corpus, settings: Settings) -> Comparison:
    """``analyze_repetition`` for texts that are already read."""

    def measure(run: Texts) -> Statistics:
        return repetition_statistics(run.summaries())

    return _compare(measure, corpus.systems, REPETITION_TITLES, settings, "analysis:repetition")


def compare_abstraction(corpus: Corpus, settings: Settings) -> Comparison:
    """``analyze_abstraction`` for texts that are already read."""
    assert corpus.articles is not None
    articles = corpus.articles.untagged()

    def measure(run: Texts) -> Statistics:
        with at_place(run.path):
            return abstraction_statistics(articles, run.summaries())

    return _compare(measure, corpus.systems, ABSTRACTION_TITLES, settings, "analysis:abstraction")


def paths_by_system(systems: Mapping[str, FilePath | Seeds]) -> dict[str, list[str]]:
    """The path of each run's model or log."""
    return {name: [*map(str, runs)] for name, runs in runs_by_system(systems).items()}


def _compare(
    measure: Callable[[Run], Statistics],
    systems: Mapping[str, Sequence[Run]],
    titles: Mapping[str, str],
    settings: Settings,
    *signature: str,
) -> Comparison:
    resamples, seed = settings.resamples or RESAMPLES, settings.seed
    parts = [*signature, f"resamples:{resamples}", f"seed:{seed}", f"cbsum:{__version__}"]
    text = "|".join(parts)
    return compare_by(measure, systems, titles, resamples, seed, text)
