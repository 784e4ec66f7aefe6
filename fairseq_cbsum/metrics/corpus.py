"""A test set and systems' summaries of it. Every score and analysis reads through here."""

import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Role
from fairseq_cbsum.io.pairing import example_ids, pair_up
from fairseq_cbsum.io.streams import STANDARD_INPUT
from fairseq_cbsum.io.summaries import Texts, read_summaries, texts_in_memory
from fairseq_cbsum.metrics.settings import Settings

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
    """Texts with the same example at the same position. Those not asked for are None."""

    ids: list[str]
    articles: Texts | None
    references: Texts | None
    systems: dict[str, list[Texts]]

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
    groups = {
        name: [_read(run, "hypothesis", name, settings) for run in runs]
        for name, runs in ({} if systems is None else runs_by_system(systems)).items()
    }
    article_file = reference_file = None
    if articles is not None:
        article_file = _read(articles, "article", "articles", settings)
        path = article_file.path
        if article_file.format == "fairseq":
            raise CbsumError(
                f"{path}: fairseq's output has no whole articles; give the test set's own file"
            )
        is_both = references is articles or (isinstance(references, str) and references == path)
        if is_both and (article_file.format != "records" or path == STANDARD_INPUT):
            raise CbsumError(f"{path} gives the articles alone; name a file with --references")
    if references is not None:
        reference_file = _read(references, "reference", "references", settings)

    files = Corpus([], article_file, reference_file, groups).files
    paired = pair_up(files)
    rest = iter(paired)
    reference_file, article_file = reference_file and next(rest), article_file and next(rest)
    groups = {name: [next(rest) for _ in runs] for name, runs in groups.items()}
    return Corpus(example_ids(paired), article_file, reference_file, groups)


def runs_by_system(systems: Systems) -> dict[str, Sequence[Source]]:
    """Each system's runs, whether it has one or several."""
    if not isinstance(systems, Mapping) or not systems:
        raise CbsumError('expected the systems by name, such as {"ours": "ours.txt"}')
    return {name: x.runs if isinstance(x, Seeds) else [x] for name, x in systems.items()}


def _read(source: Source, role: Role, name: str, settings: Settings) -> Texts:
    if not isinstance(source, str | os.PathLike):
        return texts_in_memory(source, role, f"<{name}>", settings.reference_lists)
    field = getattr(settings, f"{role}_field")
    return read_summaries(os.fspath(source), role, field, settings.reference_lists)
