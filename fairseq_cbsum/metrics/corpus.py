"""A test set and systems' summaries of it, paired up. Every score and analysis reads this way."""

import logging
import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from typing import TYPE_CHECKING, Literal, TypeAlias

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Role, is_answer_like
from fairseq_cbsum.io.files import STANDARD_INPUT
from fairseq_cbsum.io.summaries import Texts, read_summaries, texts_in_memory
from fairseq_cbsum.metrics.tokens import Language, language_of, mask_unknown
from fairseq_cbsum.text.detokenizer import Detokenizer
from fairseq_cbsum.text.markup import check_decoded, stray_tag, with_brackets_of, without_markup
from fairseq_cbsum.text.sentences import Rule, is_tagged, rule_for_style
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer, looks_tokenized

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

logger = logging.getLogger(__name__)

_SMALL_NUMBER = re.compile(r"-?\d{0,5}(\.\d*)?")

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

        def name(file: Texts) -> str:
            rule = self.settings.preset or self._rule(file)
            return file.sentence_rules() if rule == "auto" else rule

        references, *runs = map(name, self.comparable.values())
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
            if not self.settings.preset:
                texts = with_brackets_of(references, texts)
                while tag := stray_tag(references, texts, eos):
                    logger.info(f"note: {file.path}: left out {tag}, which no reference has")
                    texts = [text.replace(tag, " ").strip() for text in texts]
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
        words = [word for word, _ in Counter(" ".join(file.untagged()).split()).most_common()]
        settings = TextSettings(pretokenized=True, lang=self.settings.lang or "en").like(words)
        articles = self.articles.untagged() if self.articles else [""] * len(self.ids)
        common = {x for text in articles for x in re.findall(r"\w+", text) if x.islower()}
        tokenizer, texts = Tokenizer(settings), []
        for article, example in zip(articles, file.in_sentences("lines"), strict=True):
            sentences = Detokenizer(settings, list(tokenizer.tokens(article)), common).sentences
            for text in example:
                lines = filter(None, map(str.split, text.split("\n")))
                texts.append("\n".join(chain.from_iterable(map(sentences, lines))))
        return file.with_texts(texts)

    def raw_signature(self) -> str:
        """What ``raw`` makes of the summaries and the references, such as "text:raw/raw"."""
        references, *runs = map(self._raw_form, self.comparable)
        return f"text:{','.join(dict.fromkeys(runs))}/{references}"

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
    """Read the texts and pair them up. ``references`` may be the file of the articles."""
    sources = {} if systems is None else runs_by_system(systems)
    is_one_file = references is articles or (isinstance(articles, str) and references == articles)
    given = [articles, None if is_one_file else references, *chain(*sources.values())]
    if sum(isinstance(source, str) and source == STANDARD_INPUT for source in given) > 1:
        raise CbsumError("standard input can be read only once")

    groups = {
        name: [_read(run, "hypothesis", name, settings) for run in runs]
        for name, runs in sources.items()
    }
    test_set = {}
    if articles is not None:
        test_set["articles"] = _read(articles, "article", "articles", settings)
        _check_articles(test_set["articles"], is_one_file)
    if references is not None:
        test_set = {"references": _read(references, "reference", "references", settings)} | test_set
    paired = pair_up(list(test_set.values()), list(chain(*groups.values())))

    not_blank = paired[:1] if references is not None and settings.ignore_empty_reference else []
    if settings.ignore_empty_summary:
        not_blank += paired[len(test_set) :]
    ids = _example_ids(paired)
    positions = _not_blank(not_blank, len(ids))
    if len(positions) < len(ids):
        ids, paired = [ids[i] for i in positions], [file.select(positions) for file in paired]
    rest = iter(paired)
    test_set = {name: next(rest) for name in test_set}
    groups = {name: [next(rest) for _ in runs] for name, runs in groups.items()}
    corpus = Corpus(
        ids, test_set.get("articles"), test_set.get("references"), groups, settings, positions
    )
    _check_summaries(corpus)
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


def _check_summaries(corpus: Corpus) -> None:
    """Refuse a run that repeats the references while another field may hold its summaries."""
    for run in corpus.runs:
        # What the references' file has too is part of the test set, unless its name says otherwise.
        known = corpus.references.columns if corpus.references else {}
        spare = [x for x in run.spare if x not in known or is_answer_like(x)]
        rivals = list(dict.fromkeys([*run.rivals, *spare]))
        if len(rivals) > 1 and corpus.references:
            pairs = zip(run.examples, corpus.references.examples, strict=True)
            copies = sum(_letters(ours) in map(_letters, theirs) for (ours,), theirs in pairs)
            if 2 * copies > len(run.examples):
                taken, *others = (f'"{name}"' for name in rivals[:6])
                raise CbsumError(
                    f"{run.path}: {taken} holds the references of {corpus.references.path}; "
                    "--hypothesis-field names the field with the system's summaries, such as "
                    + " or ".join(others)
                )
    for file in filter(None, (*corpus.runs, corpus.references)):
        if empty := file.count_empty():
            total = sum(map(len, file.examples))
            logger.warning(f"{file.path}: {empty} of {total} texts have no words, and are counted")


def _letters(text: str) -> str:
    """What stays the same if ``text`` is tokenised or lower-cased."""
    return re.sub(r"[\W_]+", "", text).lower()


def pair_up(test_set: Sequence[Texts], systems: Sequence[Texts]) -> list[Texts]:
    """The files of ``test_set`` and ``systems``, with the same example at the same position.

    Each file is put in the order of the first earlier one with which it shares ids or other unique
    values, whatever their field is called. If there is none, it is taken to be in order. fairseq's
    ids are positions in its data folder, so they are only ever compared with fairseq's.

    Raises:
        CbsumError: If the files differ in their ids or lengths.
    """
    files = [*test_set, *systems]
    size = max(map(_size, files))
    paired: list[Texts] = []
    for file in files:
        if file.format == "fairseq" and any(other.format != "fairseq" for other in files):
            _check_no_gaps(file)
        for number, earlier in enumerate(paired):
            positions = _positions_by_id(earlier, file, number < len(test_set), bool(test_set))
            positions = _positions_by_column(earlier, file, positions, number < len(test_set))
            if positions:
                if positions != sorted(positions):
                    logger.info(f"note: {file.path}: put in the order of {earlier.path}, by id")
                    file = file.select(positions)
                break
        else:
            if test_set and file in systems:
                _check_not_shuffled(file, paired[0])
            if paired and file.ids and file.format != "fairseq":
                lack = f"{paired[0].path} does not have its ids"
                logger.info(f"note: {file.path}: paired by position, since {lack}")
        # A blank last line is an empty summary only if another file has an example there.
        paired.append(file.select(range(size)) if len(file.examples) > size else file)
        if len(paired[-1].examples) != len(paired[0].examples):
            counts = _counts(paired[-1], paired[0])
            raise CbsumError(f"{counts}; they must have one each per example")
    return paired


def _positions_by_id(
    first: Texts, file: Texts, is_test_set: bool, has_test_set: bool
) -> list[int] | None:
    """Where ``file`` has each example of ``first``, or None if they share no ids."""
    both_have_ids = (
        first.ids and file.ids and (first.format == "fairseq") == (file.format == "fairseq")
    )
    is_numbered = first.numbered or file.numbered
    names = None if both_have_ids and not is_numbered else _shared_field(first, file, is_test_set)
    if names:
        first, file = _with_ids(first, names[0]), _with_ids(file, names[1])
    elif not both_have_ids:
        return None
    assert first.ids is not None
    assert file.ids is not None
    wanted, found = _positions(first.ids), _positions(file.ids)
    if found.keys() != wanted.keys():
        # A file's name pads its number with zeros, and a spreadsheet drops them.
        short = [_positions([*map(_unpadded, ids)]) for ids in (first.ids, file.ids)]
        if [*map(len, short)] == [len(wanted), len(found)]:
            wanted, found = short
    if found.keys() == wanted.keys():
        return [found[name] for name in wanted]
    # Beside a test set without ids, each system may have ids of its own making.
    may_differ = not names and (is_numbered or (has_test_set and not is_test_set))
    if may_differ and found.keys().isdisjoint(wanted):
        return None
    strays = {
        file.path: [file.ids[i] for name, i in found.items() if name not in wanted],
        first.path: [first.ids[i] for name, i in wanted.items() if name not in found],
    }
    only = (f"{len(x):,} only in {path}, such as {x[0]!r}" for path, x in strays.items() if x)
    raise CbsumError(f"{_counts(file, first)}, and the ids differ: {'; '.join(only)}")


def _shared_field(first: Texts, file: Texts, is_test_set: bool) -> tuple[str, str] | None:
    """The names in the two files of the field that best tells their examples apart, if any does."""
    ranks = {}
    for (name, ours), (other, theirs) in product(first.id_fields.items(), file.id_fields.items()):
        wanted, found = ({_unpadded(x) for x in ids if x} for ids in (ours, theirs))
        is_unique = len(wanted) == len(ours) or len(found) == len(theirs)
        is_same_name = name.strip().lower() == other.strip().lower()
        if is_same_name:
            # Two systems may each have ids of their own, as for their requests to a model.
            serves = is_unique and (is_test_set or bool(wanted & found))
        else:
            serves = is_unique and 2 * len(wanted & found) >= len(wanted) and not _counts_up(theirs)
        is_row_number = _counts_up(ours) and _counts_up(theirs)
        # Equal row numbers tell nothing, and another file may have real ids.
        if serves and not (is_row_number and wanted == found):
            ranks[name, other] = (not is_row_number, len(wanted & found), is_same_name)
    return max(ranks, key=ranks.__getitem__, default=None)


def _positions_by_column(
    first: Texts, file: Texts, by_id: list[int] | None, is_test_set: bool
) -> list[int] | None:
    """The pairing that the files' shared unique values show, or else ``by_id``."""
    size = len(first.examples)
    if len(file.examples) != size:
        return by_id
    # Two systems' labels, such as why each stopped, may differ in a tiny file by chance.
    fewest = max(0.9 * size, 2 if is_test_set else 3)
    sets = ({name: {*x} - {""} for name, x in one.columns.items()} for one in (first, file))
    unique = ([(name, x) for name, x in one.items() if len(x) >= fewest] for one in sets)
    ranked: dict[tuple[bool, bool], list[tuple[str, str, set[str]]]] = {}
    for (name, wanted), (other, found) in product(*unique):
        shared, is_same_name = wanted & found, name.strip().lower() == other.strip().lower()
        # Counts and scores have some values in common by chance.
        are_numbers = all(map(_SMALL_NUMBER.fullmatch, shared))
        if (is_same_name and wanted == found) if are_numbers else 2 * len(shared) >= size:
            rows = _counts_up(first.columns[name]) + _counts_up(file.columns[other])
            if not rows or (rows == 1 and not by_id):
                ranked.setdefault((not rows, is_same_name), []).append((name, other, shared))
    if not ranked:
        return by_id
    best = ranked[max(ranked)]
    pairings = [by_id or list(range(size))]
    for name, other, shared in best:
        if len(shared) == size:
            places = _positions(file.columns[other])
            pairings.append([places[value] for value in first.columns[name]])
    for positions in pairings:
        if all(
            value == file.columns[other][i] or value not in shared
            for name, other, shared in best
            for value, i in zip(first.columns[name], positions, strict=True)
        ):
            return positions
    names = " and ".join(f'"{other}"' for _, other, _ in best)
    raise CbsumError(
        f"{file.path}: is in another order than {first.path}, and cannot be paired by {names}, "
        "whose values repeat or disagree; give both files the same ids, or the same order"
    )


def _check_not_shuffled(file: Texts, first: Texts) -> None:
    """Refuse to pair by position a file whose rows are numbered in another order."""
    for name, ids in file.id_fields.items():
        in_order = sorted(map(str, ids), key=lambda x: (len(x), x))
        if _counts_up(in_order) and not _counts_up(ids):
            raise CbsumError(
                f'{file.path}: its "{name}" is out of order, and {first.path} has no such ids; '
                "sort the records by it, or remove it if both files are in the same order"
            )


def _counts_up(ids: Sequence[str | None]) -> bool:
    """Whether ``ids`` may be only the numbers of a table's rows."""
    return any(all(x == str(i) for i, x in enumerate(ids, start)) for start in (0, 1))


def _with_ids(file: Texts, name: str) -> Texts:
    ids: dict[str, None] = {}
    for number, value in enumerate(file.id_fields[name], 1):
        if not value or value in ids:
            problem = f'the "{name}" {value!r} of an earlier one' if value else f'no "{name}"'
            raise CbsumError(f"{file.path}: record {number} has {problem}, so it cannot be paired")
        ids[value] = None
    return replace(file, ids=list(ids))


def _example_ids(files: Sequence[Texts]) -> list[str]:
    """Names for paired examples: their own ids, else fairseq's, else line numbers from 1."""
    for file in sorted(files, key=lambda file: (file.format == "fairseq", file.numbered)):
        if file.ids:
            return file.ids
    for ids in files[0].id_fields.values():
        if len({x for x in ids if x}) == len(ids):
            return list(map(str, ids))
    return [str(number + 1) for number in range(len(files[0].examples))]


def _size(file: Texts) -> int:
    """The number of examples, not counting blank lines that end a text file."""
    size = len(file.examples)
    while file.format == "text" and size > 1 and file.examples[size - 1] == [""]:
        size -= 1
    return size


def _positions(ids: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(ids)}


def _unpadded(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name


def _check_no_gaps(file: Texts) -> None:
    for position, name in enumerate(file.ids or ()):
        if name != str(position):
            raise CbsumError(
                f"{file.path}: has {len(file.examples):,} examples but no example {position}, "
                "so it cannot be matched by position; is it one shard, or were inputs skipped?"
            )


def _counts(file: Texts, other: Texts) -> str:
    return (
        f"{file.path} has {len(file.examples)} summaries and {other.path} has {len(other.examples)}"
    )
