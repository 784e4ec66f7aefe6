"""A test set and systems' summaries of it. Every score and analysis reads through here."""

import logging
import os
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Literal, TypeAlias

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Role
from fairseq_cbsum.io.lines import STANDARD_INPUT, Notes, ReadOptions
from fairseq_cbsum.io.pairing import Texts, example_ids
from fairseq_cbsum.io.pairing import pair_up as _pair_up
from fairseq_cbsum.io.summaries import check_not_gold, read_summaries, texts_in_memory
from fairseq_cbsum.metrics.words import mask_unknown
from fairseq_cbsum.text.markup import check_decoded, with_brackets_of, without_markup
from fairseq_cbsum.text.sentences import Rule, is_tagged

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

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
    settings: "Settings"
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

    def pairs(
        self, run: Texts, rule: Literal["lines", "files2rouge"] | None = None
    ) -> tuple[list[str], list[list[str]]]:
        """The summaries of ``run`` and each one's references, with one sentence a line.

        Sentences end where the settings say, unless there is another ``rule``.
        """
        assert self.references is not None
        summaries = self._sentences(self._comparable[run], rule)
        references = self._sentences(self._comparable[self.references], rule)
        return [summary for (summary,) in summaries], references

    def sentence_rules(self) -> str:
        """Where the summaries' and the references' sentences end, such as "stops/lines"."""

        def name(file: Texts) -> str:
            rule = self.settings.preset or self._rule(file)
            return file.sentence_rules() if rule == "auto" else rule

        references, *runs = map(name, self._comparable.values())
        return f"{','.join(dict.fromkeys(runs))}/{references}"

    def signature(self) -> list[str]:
        """What a comparison with the references depends on, whatever the metric."""
        assert self.references is not None
        ignored = {
            "reference": self.settings.ignore_empty_reference,
            "summary": self.settings.ignore_empty_summary,
        }
        sides = "+".join(side for side, is_ignored in ignored.items() if is_ignored)
        parts = [f"ignore-empty:{sides}"] if sides else []
        if self.masks_unknown:
            parts.append("unk:no-match")
        counts = [len(texts) for texts in self.references.examples]
        fewest, most = min(counts), max(counts)
        return [*parts, f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}"]

    @cached_property
    def masks_unknown(self) -> bool:
        """Whether ``<unk>`` stands for a word that fairseq does not know, and matches nothing."""
        assert self.references is not None
        has_unknown = any("<unk>" in text for text in self.references.texts())
        from_fairseq = any(file.format == "fairseq" for file in self.files)
        return from_fairseq or (has_unknown and not self.settings.preset)

    @cached_property
    def _comparable(self) -> dict[Texts, Texts]:
        """The references and then each run, with their brackets spelled alike and <unk> masked."""
        assert self.references is not None
        references, eos = list(self.references.texts()), self.settings.eos
        if not any(references):
            raise CbsumError(f"{self.references.path}: all of its references are blank")
        files = {}
        for file in (self.references, *self.runs):
            texts = list(file.texts())
            if not self.settings.preset:
                texts = with_brackets_of(references, texts)
            if self.masks_unknown:
                texts = [mask_unknown(text, reference=file is self.references) for text in texts]
            files[file] = file.with_texts(texts)
        if eos and not self.settings.preset:
            all_texts = (text for file in files for text in file.texts())
            if not any(eos in text.split() or is_tagged(text) for text in all_texts):
                raise CbsumError(f"--eos {eos}: no summary or reference has this token")
        return files

    def _rule(self, file: Texts) -> Rule | Literal["auto", "eos"]:
        eos = self.settings.eos
        if eos and not self.settings.preset and any(eos in text.split() for text in file.texts()):
            return "eos"
        return self.settings.sentences or "auto"

    def _sentences(
        self, file: Texts, given: Literal["lines", "files2rouge"] | None
    ) -> list[list[str]]:
        rule, eos = given or self._rule(file), self.settings.eos
        if rule == "files2rouge":
            return [[files2rouge_sentences(x, eos) for x in texts] for texts in file.examples]
        if rule == "eos":
            token = re.compile(rf" ?(?<!\S){re.escape(eos or '')}(?!\S) ?")
            examples = file.in_sentences("lines")
            return [[token.sub("\n", text).strip() for text in texts] for texts in examples]
        return file.in_sentences(rule)


def files2rouge_sentences(text: str, eos: str | None = None) -> str:
    """The sentences that files2rouge passes to the script, one a line.

    The tool breaks after every space-and-``eos``. It then wraps each sentence in HTML without
    escaping it, and the script reads a sentence only as far as the first "<".
    """
    end = f" {eos or '.'}"
    sentences = re.sub("[\r\n]", " ", text).strip().replace(end, f"{end}\n").split("\n")
    return "\n".join(sentence.partition("<")[0] for sentence in sentences)


def pair_up(test_set: Sequence[Texts], systems: Sequence[Texts]) -> list[Texts]:
    """The files of ``test_set`` and ``systems``, with the same example at the same position."""
    return _pair_up(test_set, systems, Notes())


def read_corpus(
    systems: Systems | None,
    settings: "Settings",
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
        paired = _pair_up(test_set, [*chain(*groups.values())], options.notes)
    ids, kept = example_ids(paired), []
    if settings.ignore_empty_reference or settings.ignore_empty_summary:
        needed = paired[:1] if reference_file and settings.ignore_empty_reference else []
        needed += paired[len(test_set) :] if settings.ignore_empty_summary else []
        kept = _not_blank(needed, len(ids))
        ids, paired = [ids[i] for i in kept], [file.select(kept) for file in paired]
    rest = iter(paired)
    reference_file, article_file = reference_file and next(rest), article_file and next(rest)
    groups = {name: [next(rest) for _ in runs] for name, runs in groups.items()}
    corpus = Corpus(ids, article_file, reference_file, groups, settings, kept)
    if reference_file:
        for run in corpus.runs:
            check_not_gold(run, reference_file)
    for file in filter(None, (*corpus.runs, reference_file)):
        if empty := file.count_empty():
            total = sum(map(len, file.examples))
            logger.warning(f"{file.path}: {empty} of {total} texts have no words, and are counted")
    return corpus


@contextmanager
def logged_notes(settings: "Settings") -> Iterator[ReadOptions]:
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


def _read(
    source: Source, role: Role, name: str, settings: "Settings", options: ReadOptions
) -> Texts:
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
