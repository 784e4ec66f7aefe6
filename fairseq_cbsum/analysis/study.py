"""A blind comparison of two systems: the raters' page, and the key that stays with its maker."""

import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairseq_cbsum.analysis.corpus import Corpus
from fairseq_cbsum.analysis.json_file import member, read_json
from fairseq_cbsum.analysis.page import render_page
from fairseq_cbsum.data.manifest import check_version
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.boundaries import rule_for_style

FORMAT_VERSION = 1
_MAX_FILE_CHARACTERS = 5_000_000


class KeyEntry(NamedTuple):
    """An example's id, and the name of the system whose summary of it is shown as A."""

    id: str
    a: str


@dataclass(frozen=True)
class Key:
    """``study`` is a hash of what the page shows. ``pairs`` are in the page's order."""

    study: str
    systems: list[str]
    pairs: list[KeyEntry]

    def dump(self) -> str:
        head = {**_header("key"), "study": self.study, "systems": self.systems}
        pairs = [{"id": name, "A": system} for name, system in self.pairs]
        return json.dumps({**head, "pairs": pairs}, indent=1) + "\n"

    @classmethod
    def read(cls, path: str) -> "Key":
        root = read_study_file(path, "key")
        systems = [str(name) for name in member(root, "systems", list, path)]
        if len(systems) != 2 or systems[0] == systems[1]:
            raise CbsumError(f'{path}: "systems" must be two different names')
        pairs = []
        for number, pair in enumerate(member(root, "pairs", list, path), 1):
            place = f"{path}, pair {number}"
            pairs.append(KeyEntry(member(pair, "id", str, place), member(pair, "A", str, place)))
            if pairs[-1].a not in systems:
                raise CbsumError(f'{place}: {pairs[-1].a!r} is not one of "systems"')
        return cls(member(root, "study", str, path), systems, pairs)


def make_study(corpus: Corpus, names: Sequence[str], count: int, seed: int) -> tuple[str, Key]:
    """The page and its key. Each system is A in half of the pairs, so a taste for A cancels out."""
    rng = random.Random(seed)
    positions = corpus.sample(count, rng)
    first_odd = int(rng.random() < 0.5)
    shown_first = sorted(
        ((i + first_odd) % 2 for i in range(len(positions))), key=lambda _: rng.random()
    )
    articles, references = corpus.articles_to_show(positions), corpus.references()
    summaries = [corpus.summaries(0), corpus.summaries(1)]
    pairs = [
        {
            "article": article,
            "references": references[position],
            "A": summaries[first][position],
            "B": summaries[1 - first][position],
        }
        for article, position, first in zip(articles, positions, shown_first, strict=True)
    ]
    study = hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:16]
    data = {"header": {**_header("answers"), "study": study}, "pairs": pairs}
    sides = zip(positions, shown_first, strict=True)
    key = Key(study, list(names), [KeyEntry(corpus.ids[i], names[first]) for i, first in sides])
    return render_page("rating", "Which summary is better?", data), key


def giveaways(corpus: Corpus) -> Iterator[str]:
    """Differences of form by which a rater could tell the two systems apart."""
    first, second = corpus.system_files
    for trait, has in (
        ("lower-cased", lambda file: 2 * sum(map(str.islower, file.texts())) > len(corpus.ids)),
        ("tokenised", lambda file: rule_for_style(file.texts()) == "stops"),
    ):
        if has(first) != has(second):
            yield f"only one of {first.path} and {second.path} is {trait}, which raters will see"


def read_study_file(path: str, kind: str) -> dict[str, Any]:
    """A "key" or an "answers" file, of a version that this one understands."""
    root = read_json(path, _MAX_FILE_CHARACTERS)
    if not isinstance(root, dict) or root.get("format") != _header(kind)["format"]:
        origin = "that `cbsum human-eval make` wrote" if kind == "key" else "of a rater's page"
        raise CbsumError(f"{path}: not the {kind} file {origin}")
    check_version(member(root, "format_version", int, path), FORMAT_VERSION, path)
    return root


def _header(kind: str) -> dict[str, Any]:
    return {"format": f"cbsum-human-eval-{kind}", "format_version": FORMAT_VERSION}
