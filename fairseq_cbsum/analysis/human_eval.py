"""A blind comparison of two systems: the raters' page, its key, and the tally of their answers."""

import hashlib
import json
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from fairseq_cbsum.analysis.page import render_page, shown_examples
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import parse_versioned, read_text
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.limits import MAX_PAGE_EXAMPLES, MAX_STUDY_FILE_CHARACTERS
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, read_corpus, runs_by_system
from fairseq_cbsum.metrics.settings import DEFAULTS, Settings
from fairseq_cbsum.metrics.significance import Agreement, agreement, sign_test
from fairseq_cbsum.metrics.tokens import tokens
from fairseq_cbsum.text.sentences import rule_for_style
from fairseq_cbsum.text.tables import Table

FORMAT_VERSION = 1
PAIRS = 100

_VOTE_FOR_A = {"a": 1, "b": -1, "tie": 0}


class _Header(msgspec.Struct):
    format: str
    format_version: int
    study: str  # a hash of the page's pairs


class KeyEntry(msgspec.Struct):
    """An example's id, and the name of the system whose summary of it is shown as A."""

    id: str
    a: str = msgspec.field(name="A")


class Key(_Header):
    """Which system is A in each of the page's ``pairs``."""

    systems: tuple[str, str]
    pairs: Annotated[list[KeyEntry], msgspec.Meta(max_length=MAX_PAGE_EXAMPLES)]

    def __post_init__(self) -> None:
        names = set(self.systems)
        if len(names) != 2 or any(pair.a not in names for pair in self.pairs):
            raise ValueError('"systems" must be two different names, and each "A" one of them')


class Answers(_Header):
    """What a rater downloads. ``formerly`` has the other names of earlier downloads."""

    rater: str
    answers: list[str | None]
    formerly: list[str] = []


_File = TypeVar("_File", Key, Answers)
_FORMATS = {Key: "cbsum-human-eval-key", Answers: "cbsum-human-eval-answers"}


@dataclass(frozen=True)
class Study:
    """A page for raters, and its key.

    Attributes:
        html: The whole page, which names no system.
        key: Which system is A in each of its ``pairs``.
    """

    html: str = field(repr=False)
    key: Key

    def save(self, page: FilePath, key: FilePath) -> None:
        """Write both files, or neither.

        Args:
            page: The file to send to each rater.
            key: The file to keep for ``tally_study``. Another study's key is never replaced.
        """
        if Path(key).resolve() == Path(page).resolve():
            raise CbsumError(f"--key and --output are both {page}")
        if Path(key).is_file() and not _holds_key(str(key), self.key):
            cure = "delete it, or choose another --output or --key"
            raise CbsumError(f"{key} exists, and answers to an earlier page may need it; {cure}")
        # The key is put in place first, so that there is never a page without one.
        with atomic_file(page) as page_file, atomic_file(key) as key_file:
            page_file.write(self.html)
            page_file.flush()
            print(json.dumps(msgspec.to_builtins(self.key), indent=1), file=key_file)


class Votes(NamedTuple):
    """``wins`` are the first system's and the second's, and ``p`` is the sign test's."""

    wins: tuple[int, int]
    ties: int
    unanswered: int
    p: float

    def to_dict(self, systems: Sequence[str]) -> dict[str, Any]:
        return self._asdict() | {"wins": dict(zip(systems, self.wins, strict=True))}


@dataclass(frozen=True)
class Tally:
    """The result of a blind comparison.

    Attributes:
        systems: The two systems' names.
        pairs: The number of pairs on the page.
        raters: Each rater's ``wins`` for the two systems, ``ties``, ``unanswered`` pairs, and the
            ``p`` of a two-sided sign test.
        overall: The same over all raters. Votes on one pair are not independent, so a pair counts
            once, for the system that has more of them.
        agreement: The raters' ``observed`` agreement and Krippendorff's ``alpha``, on the ``items``
            that have several answers.
    """

    systems: Sequence[str]
    pairs: int
    raters: dict[str, Votes]
    overall: Votes
    agreement: Agreement | None

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum human-eval tally --json`` prints."""
        return {
            "pairs": self.pairs,
            **self.overall.to_dict(self.systems),
            "raters": {name: votes.to_dict(self.systems) for name, votes in self.raters.items()},
            "agreement": self.agreement and self.agreement._asdict(),
        }

    def to_table(self) -> str:
        """The text that ``cbsum human-eval tally`` prints."""
        counts = list(self.raters.items())
        if len(counts) > 1:
            counts.append(("all, by votes", self.overall))
        rows = [["rater", *(f"{name} wins" for name in self.systems), "ties", "unanswered", "p"]]
        for name, (wins, ties, unanswered, p) in counts:
            shown = f"{p:.3f}" if p >= 0.001 else "<0.001"
            rows.append([name, *map(str, (*wins, ties, unanswered)), shown])
        lines = [Table(rows).render(), "", "p: two-sided sign test, without the ties"]
        if self.agreement:
            items, observed, alpha = self.agreement
            shown = "undefined, as all answers are the same" if alpha is None else f"{alpha:.3f}"
            lines.append(
                f"agreement on the {items} pairs with several answers: {observed:.1%}; "
                f"Krippendorff's alpha: {shown}"
            )
        return "\n".join(lines)


def make_study(
    systems: Systems,
    articles: Source,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    examples: int = PAIRS,
) -> Study:
    """Make the page of ``cbsum human-eval make`` and its key, not yet saved.

    Each system is A in half of the pairs, so that a rater's taste for A cancels out.

    Args:
        systems: Two systems' summaries by their names.
        articles: The test set's articles.
        references: Its references, if the file of the articles does not hold them.
        settings: The seed of the draw, and the fields to read.
        examples: How many pairs to draw.
    """
    runs = [len(runs) for runs in runs_by_system(systems).values()]
    if runs != [1, 1]:
        raise CbsumError(f"raters compare two systems' files, but {sum(runs)} are given")
    references = articles if references is None else references
    corpus = read_corpus(systems, settings, articles, references)
    rng = random.Random(settings.seed)
    positions = corpus.sample(examples, rng)
    one, other = systems
    orders, start = [(one, other), (other, one)], int(rng.random() < 0.5)
    sides = [orders[(start + i) % 2] for i in range(len(positions))]
    # Unlike `shuffle`, this gives the same order in every version of Python.
    sides.sort(key=lambda _: rng.random())

    pairs: list[dict[str, Any]] = []
    entries = []
    for example, (a, b) in zip(shown_examples(corpus, positions), sides, strict=True):
        texts = {"article": example.article, "references": example.references}
        pairs.append({**texts, "A": example.summaries[a], "B": example.summaries[b]})
        entries.append(KeyEntry(example.id, a))
    study = hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]
    disguise = _common_form(*(list(run.texts()) for run in corpus.runs))
    data = {
        "header": msgspec.to_builtins(_Header(_FORMATS[Answers], FORMAT_VERSION, study)),
        "pairs": [pair | {side: disguise(pair[side]) for side in "AB"} for pair in pairs],
    }
    page = render_page("rating", "Which summary is better?", data, scripts=["sheets"])
    return Study(page, Key(_FORMATS[Key], FORMAT_VERSION, study, (one, other), entries))


def _common_form(first: list[str], second: list[str]) -> Callable[[str], str]:
    """How to show a summary, so that neither case nor tokenisation gives its system away."""
    if rule_for_style(first) != rule_for_style(second):
        return lambda summary: "\n".join(" ".join(tokens(line)) for line in summary.split("\n"))
    one, other = (2 * sum(map(str.islower, texts)) > len(texts) for texts in (first, second))
    return str if one == other else str.lower


def tally_study(key: FilePath, answers: Sequence[FilePath]) -> Tally:
    """Count the raters' votes, as ``cbsum human-eval tally`` does.

    Args:
        key: The file of the study's key.
        answers: The file that each rater downloaded.

    Raises:
        CbsumError: If a file is damaged or answers another page, or two are from one rater.
    """
    study = _read(str(key), Key)
    raters: dict[str, dict[int, int]] = {}
    files: dict[str, str] = {}
    former_names = []
    for path in map(str, answers):
        found = _read(path, Answers)
        rater = found.rater.strip() or path
        raters[rater] = _unblind(found, study, path)
        if rater.casefold() in files:
            earlier = files[rater.casefold()]
            raise CbsumError(f"{earlier} and {path} are both from {rater!r}; give the later one")
        files[rater.casefold()] = path
        former_names += [(name, path) for name in found.formerly]
    for name, path in former_names:
        earlier = files.get(name.casefold(), path)
        if earlier != path:
            raise CbsumError(
                f"{earlier} and {path} are both from {name!r}, who then changed the name; give the "
                f'later one, or delete "formerly" in {path} if they are two people'
            )
    size = len(study.pairs)
    by_pair = [[votes[pair] for votes in raters.values() if pair in votes] for pair in range(size)]
    by_rater = {rater: _count(votes.values(), size) for rater, votes in raters.items()}
    overall = _count([sum(votes) for votes in by_pair if votes], size)
    return Tally(study.systems, size, by_rater, overall, agreement(by_pair))


def _unblind(found: Answers, key: Key, path: str) -> dict[int, int]:
    """The vote on each answered pair: 1 for the first system, -1 for the second, 0 for a tie."""
    if found.study != key.study:
        raise CbsumError(f"{path}: answers the page {found.study}, but the key is of {key.study}")
    if len(found.answers) != len(key.pairs):
        raise CbsumError(f"{path}: has {len(found.answers)} answers for {len(key.pairs)} pairs")
    votes = {}
    for position, answer in enumerate(found.answers):
        if answer is None:
            continue
        vote = _VOTE_FOR_A.get(answer.strip().lower())
        if vote is None:
            raise CbsumError(f'{path}, pair {position + 1}: expected "A", "B", "tie" or null')
        votes[position] = vote if key.pairs[position].a == key.systems[0] else -vote
    return votes


def _count(votes: Collection[int], pairs: int) -> Votes:
    wins = sum(vote > 0 for vote in votes), sum(vote < 0 for vote in votes)
    return Votes(wins, len(votes) - sum(wins), pairs - len(votes), sign_test(*wins))


def _read(path: str, schema: type[_File]) -> _File:
    text = read_text(path, MAX_STUDY_FILE_CHARACTERS)
    if parse_versioned(text, _Header, FORMAT_VERSION, path).format != _FORMATS[schema]:
        raise CbsumError(f"{path}: not the {schema.__name__.lower()} file of `cbsum human-eval`")
    return parse_versioned(text, schema, FORMAT_VERSION, path)


def _holds_key(path: str, key: Key) -> bool:
    try:
        return _read(path, Key) == key
    except CbsumError:
        return False
