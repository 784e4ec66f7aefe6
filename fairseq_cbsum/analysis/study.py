"""A blind comparison of two systems: the raters' page, and the key that stays with its maker."""

import hashlib
import json
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from fairseq_cbsum.analysis.page import MAX_EXAMPLES, articles_to_show, render_page
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import read_text
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.io.pairing import Texts
from fairseq_cbsum.io.records import parse_versioned
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, read_corpus, runs_by_system
from fairseq_cbsum.metrics.settings import DEFAULTS, Settings
from fairseq_cbsum.metrics.tokens import tokens
from fairseq_cbsum.text.sentences import rule_for_style

FORMAT_VERSION = 1
PAIRS = 100
_MAX_FILE_CHARACTERS = 5_000_000


class _Header(msgspec.Struct):
    """``study`` is a hash of the page's pairs."""

    format: str
    format_version: int
    study: str


class KeyEntry(msgspec.Struct):
    """An example's id, and the name of the system whose summary of it is shown as A."""

    id: str
    a: str = msgspec.field(name="A")


class Key(_Header):
    """``pairs`` are in the page's order."""

    systems: tuple[str, str]
    pairs: Annotated[list[KeyEntry], msgspec.Meta(max_length=MAX_EXAMPLES)]

    def __post_init__(self) -> None:
        if len(set(self.systems)) != 2:
            raise ValueError('"systems" must be two different names')
        if strays := [pair.a for pair in self.pairs if pair.a not in self.systems]:
            raise ValueError(f'{strays[0]!r} is not one of "systems"')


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
            key: The file to keep for ``tally_study``.

        Raises:
            CbsumError: If ``key`` exists and is not this study's.
        """
        if Path(key).resolve() == Path(page).resolve():
            raise CbsumError(f"--key and --output are both {page}")
        if Path(key).is_file() and not self._is_saved_in(str(key)):
            raise CbsumError(
                f"{key} exists, and answers to an earlier page may need it; "
                "delete it, or choose another --output or --key"
            )
        # The key is put in place first, so that there is never a page without one.
        with atomic_file(Path(page)) as page_file, atomic_file(Path(key)) as key_file:
            page_file.write(self.html)
            page_file.flush()
            print(json.dumps(msgspec.to_builtins(self.key), indent=1), file=key_file)

    def _is_saved_in(self, path: str) -> bool:
        with suppress(CbsumError):
            return read_study_file(path, Key) == self.key
        return False


def make_study(
    systems: Systems,
    articles: Source,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    examples: int = PAIRS,
) -> Study:
    """Make the page of ``cbsum human-eval make``.

    Each system is A in half of the pairs, so that a rater's taste for A cancels out.

    Args:
        systems: Two systems' summaries by their names.
        articles: The test set's articles.
        references: Its references, if the file of the articles does not hold them.
        settings: The seed of the draw, and the fields to read.
        examples: How many pairs to draw.

    Returns:
        The page and its key, not yet saved.

    Raises:
        CbsumError: If there are not two systems, or the texts cannot be read or paired.
    """
    if (runs := [*map(len, runs_by_system(systems).values())]) != [1, 1]:
        raise CbsumError(f"raters compare two systems' files, but {sum(runs)} are given")
    corpus = read_corpus(
        systems, settings, articles, articles if references is None else references
    )
    assert corpus.references is not None
    rng = random.Random(settings.seed)
    positions = corpus.sample(examples, rng)
    first_odd = int(rng.random() < 0.5)
    shown_first = sorted(
        ((i + first_odd) % 2 for i in range(len(positions))), key=lambda _: rng.random()
    )
    shown, gold = articles_to_show(corpus, positions), corpus.references.in_sentences()
    summaries = [run.summaries() for run in corpus.runs]
    pairs: list[dict[str, Any]] = [
        {
            "article": article,
            "references": gold[position],
            "A": summaries[first][position],
            "B": summaries[1 - first][position],
        }
        for article, position, first in zip(shown, positions, shown_first, strict=True)
    ]
    study = hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]
    header = msgspec.to_builtins(_Header(_FORMATS[Answers], FORMAT_VERSION, study))
    form = _common_form(*corpus.runs)
    pairs = [pair | {side: form(pair[side]) for side in "AB"} for pair in pairs]
    data = {"header": header, "pairs": pairs}
    page = render_page("rating", "Which summary is better?", data, scripts=["sheets"])
    one, other = systems
    sides = zip(positions, shown_first, strict=True)
    entries = [KeyEntry(corpus.ids[i], other if first else one) for i, first in sides]
    return Study(page, Key(_FORMATS[Key], FORMAT_VERSION, study, (one, other), entries))


def read_study_file(path: str, schema: type[_File]) -> _File:
    """A key or a rater's answers, of a version that this one understands."""
    text = read_text(path, _MAX_FILE_CHARACTERS)
    if parse_versioned(text, _Header, FORMAT_VERSION, path).format != _FORMATS[schema]:
        raise CbsumError(f"{path}: not the {schema.__name__.lower()} file of `cbsum human-eval`")
    return parse_versioned(text, schema, FORMAT_VERSION, path)


def _common_form(first: Texts, second: Texts) -> Callable[[str], str]:
    """How to show a summary, so that neither case nor tokenisation gives its system away."""

    def is_lower_cased(file: Texts) -> bool:
        return 2 * sum(map(str.islower, file.texts())) > len(file.examples)

    def tokenised(summary: str) -> str:
        return "\n".join(" ".join(tokens(line)) for line in summary.split("\n"))

    if rule_for_style(first.texts()) != rule_for_style(second.texts()):
        return tokenised
    return str.lower if is_lower_cased(first) != is_lower_cased(second) else str
