"""A test set and systems' summaries of it. Every score and analysis reads through here."""

import logging
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeAlias

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Role
from fairseq_cbsum.io.lines import STANDARD_INPUT, ReadOptions
from fairseq_cbsum.io.pairing import Texts, example_ids, pair_up
from fairseq_cbsum.io.summaries import check_not_gold, read_summaries, texts_in_memory
from fairseq_cbsum.metrics.settings import Settings
from fairseq_cbsum.text.markup import check_decoded, without_markup

logger = logging.getLogger(__name__)

FilePath: TypeAlias = str | os.PathLike[str]
# A file or folder, a list of texts, or texts by their ids. A list of references may stand for one.
Source: TypeAlias = FilePath | Iterable[str | Sequence[str]] | Mapping[str, str | Sequence[str]]


class Seeds:
    """One system's runs with different seeds, whose results are averaged.

    Args:
        runs: Each run's summaries, or each run's model where models are compared.
    """

    def __init__(self, *runs: Source) -> None:
        if not runs:
            raise CbsumError("Seeds needs at least one run")
        self.runs = runs


# The first system is the baseline.
Systems: TypeAlias = Mapping[str, Source | Seeds]


@dataclass(frozen=True)
class Corpus:
    """Texts with the same example at the same position. Those not asked for are None.

    Attributes:
        kept: The examples' positions in their files, if the settings leave out blank texts.
    """

    ids: list[str]
    articles: Texts | None
    references: Texts | None
    systems: dict[str, list[Texts]]
    kept: Sequence[int] = ()

    @property
    def runs(self) -> list[Texts]:
        return [run for runs in self.systems.values() for run in runs]

    @property
    def files(self) -> list[Texts]:
        return [file for file in (self.references, self.articles, *self.runs) if file]

    def sample(self, count: int, rng: random.Random) -> list[int]:
        """Up to ``count`` positions in random order. A larger count starts with the same ones."""
        # Python promises the same numbers in every version for `random()` alone.
        return sorted(range(len(self.ids)), key=lambda _: rng.random())[:count]


def read_corpus(
    systems: Systems | None,
    settings: Settings,
    articles: Source | None = None,
    references: Source | None = None,
) -> Corpus:
    """Read the texts and pair them up. ``references`` may be the file of the articles."""
    sources = {} if systems is None else runs_by_system(systems)
    is_one_file = references is articles or (isinstance(articles, str) and references == articles)
    given = [articles, None if is_one_file else references, *chain(*sources.values())]
    if sum(isinstance(source, str) and source == STANDARD_INPUT for source in given) > 1:
        raise CbsumError("standard input can be read only once")

    with logged_notes(settings) as options:
        read = partial(_read, settings=settings, options=options)
        groups = {
            name: [read(x, "hypothesis", name) for x in runs] for name, runs in sources.items()
        }
        article_file = None if articles is None else read(articles, "article", "articles")
        if article_file:
            _check_articles(article_file, is_one_file)
        reference_file = None if references is None else read(references, "reference", "references")
        test_set = [file for file in (reference_file, article_file) if file]
        paired = pair_up(test_set, [*chain(*groups.values())], options.notes)
    ids, kept = example_ids(paired), []
    if settings.ignore_empty_reference or settings.ignore_empty_summary:
        needed = paired[:1] if reference_file and settings.ignore_empty_reference else []
        needed += paired[len(test_set) :] if settings.ignore_empty_summary else []
        kept = _not_blank(needed, len(ids))
        ids, paired = [ids[i] for i in kept], [file.select(kept) for file in paired]
    rest = iter(paired)
    reference_file, article_file = reference_file and next(rest), article_file and next(rest)
    groups = {name: [next(rest) for _ in runs] for name, runs in groups.items()}
    corpus = Corpus(ids, article_file, reference_file, groups, kept)
    if reference_file:
        for run in corpus.runs:
            check_not_gold(run, reference_file)
    for file in filter(None, (*corpus.runs, reference_file)):
        if empty := file.count_empty():
            total = sum(map(len, file.examples))
            logger.warning(f"{file.path}: {empty} of {total} texts have no words, and are counted")
    return corpus


@contextmanager
def logged_notes(settings: Settings) -> Iterator[ReadOptions]:
    """Options for reading. When the block ends, their notes are logged at the level INFO."""
    options = settings.read_options()
    try:
        yield options
    finally:
        for note in options.notes:
            logger.info(note)


def runs_by_system(systems: Systems) -> dict[str, Sequence[Source]]:
    """Each system's runs, whether it has one or several."""
    if not isinstance(systems, Mapping) or not systems:
        raise CbsumError('expected the systems by name, such as {"ours": "ours.txt"}')
    return {name: x.runs if isinstance(x, Seeds) else [x] for name, x in systems.items()}


def _read(source: Source, role: Role, name: str, settings: Settings, options: ReadOptions) -> Texts:
    lists = settings.reference_lists
    if isinstance(source, str | os.PathLike):
        field = getattr(settings, f"{role}_field")
        file = read_summaries(os.fspath(source), role, field, lists, options)
    else:
        file = texts_in_memory(source, role, f"<{name}>", lists, options)
    given = list(file.texts())
    texts, notes = without_markup(given, are_summaries=role != "article")
    if role != "article":
        check_decoded(texts, file.path)
    if settings.preset:
        # The preset gives the tool's numbers, and the tool takes every text as it is.
        if cut := sum("<" in text for text in given):
            logger.warning(f'{file.path}: files2rouge ignores a sentence from "<" on ({cut} texts)')
        marked = sum(x != plain and "<" not in x for x, plain in zip(given, texts, strict=True))
        if 4 * marked > len(given) and role != "article" and not settings.eos:
            raise CbsumError(
                f"{file.path}: files2rouge would score its markup as words; decode the texts, or "
                "use the default ROUGE, which undoes it"
            )
        return file
    for note in notes:
        options.notes.add(note, file.path)
    return file.with_texts(texts) if notes else file


def _not_blank(files: Sequence[Texts], size: int) -> list[int]:
    kept = list(range(size))
    for file in files:
        left = [i for i in kept if any(map(str.strip, file.examples[i]))]
        if not left:
            raise CbsumError(f"{file.path}: no example is left once those with blank texts are out")
        if len(left) < len(kept):
            logger.info(f"{file.path}: left out {len(kept) - len(left):,} examples that are blank")
        kept = left
    return kept


def _check_articles(file: Texts, with_references: bool) -> None:
    if file.format == "fairseq":
        raise CbsumError(
            f"{file.path}: fairseq's output has no whole articles; give the test set's own file"
        )
    if with_references and (file.format != "records" or file.path == STANDARD_INPUT):
        raise CbsumError(f"{file.path} gives the articles alone; name a file with --references")
