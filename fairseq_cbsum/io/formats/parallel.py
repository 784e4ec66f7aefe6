"""Two text files with one example a line, such as ``train.source`` and ``train.target``."""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import COMPRESSION_SUFFIXES, File, without_compression_suffix
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import read_lines

_TARGETS = {
    "source": ("target",),
    "src": ("tgt", "trg"),
    "article": ("summary",),
    "articles": ("summaries",),
    "document": ("summary",),
}
_SOURCE = re.compile(rf"(?<![a-z0-9])({'|'.join(_TARGETS)})(?![a-z0-9])", re.IGNORECASE)
# `article.txt` is a likely name for one whole article, which `train.src` is not.
_SURELY_LINES = re.compile(r"\.(source|src)(\.txt)?$|^src[-_.]", re.IGNORECASE)


def is_source_name(name: str) -> bool:
    """Whether a file of this ``name`` surely has one article a line."""
    return bool(_SURELY_LINES.search(name))


def find_target(source: Path, given: Collection[str] = ()) -> Path | None:
    """The file of summaries beside ``source``. If there are several, one has to be ``given``."""
    if not source.is_file():
        return None
    name = without_compression_suffix(source.name)
    found = [
        target
        for match in _SOURCE.finditer(name)
        for word in _TARGETS[match[1].lower()]
        for ending in itertools.product(("", ".tagged"), ("", *COMPRESSION_SUFFIXES))
        if os.path.isfile(target := source.with_name(_swap(match, word) + "".join(ending)))
    ]
    if len(found) > 1:
        chosen = [target for target in found if target in map(Path, given)]
        if len(chosen) != 1:
            raise CbsumError(
                f"{source}: its summaries may be in {found[0].name} or in {found[1].name}; "
                "give one of them after it"
            )
        found = chosen
    return found[0] if found else None


def read_parallel(source: File, target: Path) -> Iterator[Record]:
    """Blank lines at the end of both files are no records."""
    both = itertools.zip_longest(source.lines(), read_lines(target, source.options))
    articles = summaries = done = 0
    uneven = False
    for number, (article, summary) in enumerate(both, 1):
        articles, summaries = articles + bool(article), summaries + bool(summary)
        if not any(line and line.text.strip() for line in (article, summary)):
            continue
        if not (article and summary):
            uneven = True
            continue
        for blank in range(done + 1, number):
            yield Record(f"{source.place}, line {blank}", {"article": "", "summary": ""})
        fields = {"article": article.text, "summary": summary.text}
        yield Record(f"{source.place}, line {number}", fields)
        done = number
    if uneven:
        raise CbsumError(
            f"{source.place} has {articles} lines and {target} has {summaries}; "
            "they must have one line each per example"
        )


def _swap(match: re.Match[str], word: str) -> str:
    word = word.upper() if match[1].isupper() else word.title() if match[1].istitle() else word
    return match.string[: match.start()] + word + match.string[match.end() :]
