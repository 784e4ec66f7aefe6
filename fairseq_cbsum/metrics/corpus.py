"""A test set with systems' summaries of it, and the forms in which metrics read those texts."""

import logging
import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal, TypeAlias

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Role, is_answer_like
from fairseq_cbsum.io.files import STANDARD_INPUT
from fairseq_cbsum.io.summaries import Texts, read_summaries, texts_in_memory
from fairseq_cbsum.metrics.pairing import example_ids
from fairseq_cbsum.metrics.pairing import pair_up as pair_up
from fairseq_cbsum.metrics.tokens import Language, language_of, mask_unknown
from fairseq_cbsum.text import markup
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.sentences import Rule, is_tagged, rule_for_style
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer, looks_tokenized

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
        positions: The examples' places in their files, since the settings may leave some out.
    """

    ids: list[str]
    articles: Texts | None
    references: Texts | None
    systems: dict[str, list[Texts]]
    settings: "Settings"
    positions: Sequence[int]

    @property
    def runs(self) -> list[Texts]:
        """Each seed of each system."""
        return [run for runs in self.systems.values() for run in runs]

    @property
    def files(self) -> list[Texts]:
        """The test set and the runs."""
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
        summaries = self._sentences(self.comparable[run], rule)
        references = self._sentences(self.comparable[self.references], rule)
        return [summary for (summary,) in summaries], references

    def sentence_rules(self) -> str:
        """Where the summaries' and the references' sentences end, such as "stops/lines"."""
        rules = []
        for file in self.comparable.values():
            rule = self.settings.preset or self._rule(file)
            rules.append(file.sentence_rules() if rule == "auto" else rule)
        return _by_side(*rules)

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
    def language(self) -> Language:
        """That of the references."""
        assert self.references is not None
        return language_of(list(self.references.texts()))

    @cached_property
    def masks_unknown(self) -> bool:
        """Whether ``<unk>`` stands for a word that fairseq does not know, and matches nothing."""
        assert self.references is not None
        has_unknown = any("<unk>" in text for text in self.references.texts())
        from_fairseq = any(file.format == "fairseq" for file in self.files)
        return from_fairseq or (has_unknown and not self.settings.preset)

    @cached_property
    def comparable(self) -> dict[Texts, Texts]:
        """The references and then each run, with their brackets spelled alike and <unk> masked."""
        assert self.references is not None
        references, eos = list(self.references.texts()), self.settings.eos
        if not any(references):
            raise CbsumError(f"{self.references.path}: all of its references are blank")
        files = {}
        for file in (self.references, *self.runs):
            texts = list(file.texts())
            if not self.settings.preset and file is not self.references:
                texts = markup.with_brackets_of(references, texts)
                tag = markup.stray_tag(references, texts, eos)
                while tag:
                    logger.info(f"note: {file.path}: left out {tag}, which no reference has")
                    texts = [text.replace(tag, " ").strip() for text in texts]
                    tag = markup.stray_tag(references, texts, eos)
            if self.masks_unknown:
                texts = [mask_unknown(text, reference=file is self.references) for text in texts]
            files[file] = file if texts == list(file.texts()) else file.with_texts(texts)
        if eos and not self.settings.preset:
            all_texts = (text for file in files for text in file.texts())
            if not any(eos in text.split() or is_tagged(text) for text in all_texts):
                raise CbsumError(f"--eos {eos}: no summary or reference has this token")
        return files

    def raw(self, file: Texts) -> Texts:
        """``file`` for a pretrained model: as it is, or detokenised and cased as the articles."""
        if not self._raw_form(file).startswith("detokenised"):
            return file.with_texts(file.untagged())
        # The file's commonest words show which tokenizer made it.
        words = [word for word, _ in Counter(" ".join(file.untagged()).split()).most_common()]
        settings = TextSettings(pretokenized=True, lang=self.settings.lang or "en").like(words)
        articles = self.articles.untagged() if self.articles else [""] * len(self.ids)
        common = {x for text in articles for x in re.findall(r"\w+", text) if x.islower()}
        tokenizer, texts = Tokenizer(settings), []
        for article, example in zip(articles, file.in_sentences("lines"), strict=True):
            detokenizer = Detokenizer(settings, list(tokenizer.tokens(article)), common)
            for text in example:
                lines = [line.split() for line in text.split("\n") if line.strip()]
                texts.append("\n".join(chain.from_iterable(map(detokenizer.sentences, lines))))
        return file.with_texts(texts)

    def raw_signature(self) -> str:
        """What ``raw`` makes of the summaries and the references, such as "text:raw/raw"."""
        return f"text:{_by_side(*map(self._raw_form, self.comparable))}"

    @cached_property
    def detokenizes(self) -> bool:
        """By default, whether a file is fairseq's output, or only some files are tokenised."""
        styles = {looks_tokenized(" ".join(file.untagged())) for file in self.comparable}
        is_needed = len(styles) > 1 or any(file.format == "fairseq" for file in self.files)
        return is_needed if self.settings.detokenize is None else self.settings.detokenize

    def _raw_form(self, file: Texts) -> str:
        text = " ".join(file.untagged())
        # Titles in lower case have too little punctuation to look tokenised.
        is_bare = text.islower() and rule_for_style([text]) == "stops"
        if not (self.detokenizes and (is_bare or looks_tokenized(text))):
            return "tokenised" if looks_tokenized(text) else "raw"
        has_case = self.articles and any(x != x.lower() for x in self.articles.texts())
        return "detokenised" if has_case or not text.islower() else "detokenised-uncased"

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


def _by_side(references: str, *runs: str) -> str:
    """For a signature: each value that a run has, and after a slash that of the references."""
    return f"{','.join(dict.fromkeys(runs))}/{references}"


def files2rouge_sentences(text: str, eos: str | None = None) -> str:
    """The sentences that files2rouge passes to the script, one a line.

    The tool breaks after every space-and-``eos``. It then wraps each sentence in HTML without
    escaping it, and the script reads a sentence only as far as the first "<".
    """
    end = f" {eos or '.'}"
    sentences = re.sub("[\r\n]", " ", text).strip().replace(end, f"{end}\n").split("\n")
    return "\n".join(sentence.partition("<")[0] for sentence in sentences)


def read_corpus(
    systems: Systems | None,
    settings: "Settings",
    articles: Source | None = None,
    references: Source | None = None,
) -> Corpus:
    """Read the texts, and pair them up. ``references`` may be the file of the articles."""
    sources = {} if systems is None else runs_by_system(systems)
    is_one_file = references is articles or (isinstance(articles, str) and references == articles)
    given = [articles, None if is_one_file else references, *chain(*sources.values())]
    if sum(isinstance(source, str) and source == STANDARD_INPUT for source in given) > 1:
        raise CbsumError("standard input can be read only once")

    groups = {
        name: [_read(run, "hypothesis", name, settings) for run in runs]
        for name, runs in sources.items()
    }
    runs = list(chain(*groups.values()))
    article_file = reference_file = None
    if articles is not None:
        article_file = _read(articles, "article", "articles", settings)
        _check_articles(article_file, is_one_file)
    if references is not None:
        reference_file = _read(references, "reference", "references", settings)
    test_set = [file for file in (reference_file, article_file) if file]
    paired = dict(zip([*test_set, *runs], pair_up(test_set, runs), strict=True))
    ids = example_ids(list(paired.values()))

    must_be_filled = [reference_file] if reference_file and settings.ignore_empty_reference else []
    if settings.ignore_empty_summary:
        must_be_filled += runs
    positions = _not_blank([paired[file] for file in must_be_filled], len(ids))
    if len(positions) < len(ids):
        paired = {given: file.select(positions) for given, file in paired.items()}
    corpus = Corpus(
        ids=[ids[i] for i in positions],
        articles=article_file and paired[article_file],
        references=reference_file and paired[reference_file],
        systems={name: [paired[run] for run in group] for name, group in groups.items()},
        settings=settings,
        positions=positions,
    )
    for run in corpus.runs:
        _check_not_the_references(run, corpus.references)
    for file in filter(None, (*corpus.runs, corpus.references)):
        empty, total = file.count_empty(), sum(map(len, file.examples))
        if empty:
            logger.warning(f"{file.path}: {empty} of {total} texts have no words, and are counted")
    return corpus


def runs_by_system(systems: Systems) -> dict[str, Sequence[Source]]:
    """Each system's runs, whether it has one or several."""
    if not isinstance(systems, Mapping) or not systems:
        raise CbsumError('expected the systems by name, such as {"ours": "ours.txt"}')
    return {name: x.runs if isinstance(x, Seeds) else [x] for name, x in systems.items()}


def _read(source: Source, role: Role, name: str, settings: "Settings") -> Texts:
    """The texts of ``source``, without the markup of other toolkits."""
    lists = settings.reference_lists
    if isinstance(source, str | os.PathLike):
        field = getattr(settings, f"{role}_field")
        file = read_summaries(os.fspath(source), role, field, lists, settings.read_options())
    else:
        file = texts_in_memory(source, role, f"<{name}>", lists)
    given = list(file.texts())
    texts, notes = markup.without_markup(given, are_summaries=role != "article")
    if role != "article":
        markup.check_decoded(texts, file.path)
    if settings.preset:
        # The preset gives the tool's numbers, and the tool takes every text as it is.
        cut = sum("<" in text for text in given)
        if cut:
            logger.warning(f'{file.path}: files2rouge ignores a sentence from "<" on ({cut} texts)')
        marked = sum(x != plain and "<" not in x for x, plain in zip(given, texts, strict=True))
        if 4 * marked > len(given) and role != "article" and not settings.eos:
            raise CbsumError(
                f"{file.path}: files2rouge would score its markup as words; decode the texts, or "
                "use the default ROUGE, which undoes it"
            )
        return file
    for note in notes:
        logger.info(f"note: {file.path}: {note}")
    return file.with_texts(texts) if notes else file


def _not_blank(files: Sequence[Texts], size: int) -> list[int]:
    kept = list(range(size))
    for file in files:
        left = [i for i in kept if any(map(str.strip, file.examples[i]))]
        if not left:
            raise CbsumError(f"{file.path}: no example is left once those with blank texts are out")
        if len(left) < len(kept):
            logger.info(f"note: {file.path}: left out {len(kept) - len(left):,} blank examples")
        kept = left
    return kept


def _check_articles(file: Texts, with_references: bool) -> None:
    if file.format == "fairseq":
        raise CbsumError(
            f"{file.path}: fairseq's output has no whole articles; give the test set's own file"
        )
    if with_references and (file.format != "records" or file.path == STANDARD_INPUT):
        raise CbsumError(f"{file.path} gives the articles alone; name a file with --references")


def _check_not_the_references(run: Texts, references: Texts | None) -> None:
    """Refuse a ``run`` that repeats the references while another field may hold its summaries."""
    if references is None:
        return
    # What the references' file has too is part of the test set, unless its name says otherwise.
    spare = [x for x in run.spare if x not in references.columns or is_answer_like(x)]
    fields = [f'"{name}"' for name in dict.fromkeys([*run.rivals, *spare])]
    pairs = zip(run.examples, references.examples, strict=True)
    copies = (_letters(ours) in map(_letters, theirs) for (ours,), theirs in pairs)
    if len(fields) > 1 and 2 * sum(copies) > len(run.examples):
        raise CbsumError(
            f"{run.path}: {fields[0]} holds the references of {references.path}; --hypothesis-field"
            f" names the field with the system's summaries, such as {' or '.join(fields[1:6])}"
        )


def _letters(text: str) -> str:
    """What stays the same if ``text`` is tokenised or lower-cased."""
    return re.sub(r"[\W_]+", "", text).lower()
