"""A test set and systems' summaries of it. Every analysis reads its texts through here."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Lists
from fairseq_cbsum.io.pairing import example_ids, pair_up
from fairseq_cbsum.io.streams import STANDARD_INPUT
from fairseq_cbsum.io.summaries import Summaries, read_summaries
from fairseq_cbsum.metrics.evaluation import split_examples
from fairseq_cbsum.metrics.input_checks import check_file
from fairseq_cbsum.text.boundaries import find_sentences, is_tagged

MAX_SHOWN_CHARACTERS = 500_000


class Fields(NamedTuple):
    """Where a record keeps each text, if not under one of the usual names."""

    article: str | None = None
    reference: str | None = None
    hypothesis: str | None = None
    reference_lists: Lists | None = None


@dataclass(frozen=True)
class Corpus:
    """Files with the same example at the same position. Those that were not asked for are None."""

    ids: list[str]
    article_file: Summaries | None
    reference_file: Summaries | None
    system_files: list[Summaries]

    def articles(self) -> list[str]:
        assert self.article_file is not None
        return [
            "\n".join(find_sentences(text, "lines")) if is_tagged(text) else text
            for text in self.article_file.texts()
        ]

    def articles_to_show(self, positions: Sequence[int]) -> list[str]:
        """Those at ``positions``, if a page can hold them."""
        assert self.article_file is not None
        articles = self.articles()
        for position in positions:
            if (size := len(articles[position])) > MAX_SHOWN_CHARACTERS:
                raise CbsumError(
                    f"{self.article_file.path}, example {self.ids[position]}: {size:,} characters "
                    f"are over the limit of {MAX_SHOWN_CHARACTERS:,} for an article on a page"
                )
        return [articles[position] for position in positions]

    def references(self) -> list[list[str]]:
        """Each example's references, with one sentence a line."""
        assert self.reference_file is not None
        return split_examples(self.reference_file, "auto")

    def summaries(self, system: int) -> list[str]:
        """One sentence a line, where ``cbsum score`` finds them."""
        return [text for (text,) in split_examples(self.system_files[system], "auto")]

    def sample(self, count: int, rng: random.Random) -> list[int]:
        """Up to ``count`` positions in random order. A larger count starts with the same ones."""
        # Python promises the same numbers in every version for `random()` alone.
        return sorted(range(len(self.ids)), key=lambda _: rng.random())[:count]

    def warnings(self) -> Iterator[str]:
        for file in self.system_files:
            yield from check_file(file, unicode=True, auto_sentences=False)


def read_corpus(
    systems: Sequence[str],
    fields: Fields,
    articles: str | None = None,
    references: str | None = None,
) -> Corpus:
    """Read the files and pair them up. ``references`` may be the file with the articles."""
    article_file = reference_file = None
    if articles is not None:
        article_file = read_summaries(articles, "article", fields.article)
        if article_file.format == "fairseq":
            raise CbsumError(
                f"{articles}: fairseq's output has no whole articles; give the test set's own file"
            )
        one_text_each = article_file.format in ("text", "folder") or articles == STANDARD_INPUT
        if references == articles and one_text_each:
            raise CbsumError(f"{articles} gives the articles alone; name a file with --references")
    if references is not None:
        reference_file = read_summaries(
            references, "reference", fields.reference, fields.reference_lists
        )
    system_files = [read_summaries(path, "hypothesis", fields.hypothesis) for path in systems]

    files = [file for file in (reference_file, article_file, *system_files) if file is not None]
    # A file with ids leads, so that all others that have ids are matched by them.
    leader = next((file for file in files if file.ids and file.format != "fairseq"), files[0])
    paired = pair_up(leader, files)[1:]
    rest = iter(paired)
    reference_file, article_file = reference_file and next(rest), article_file and next(rest)
    return Corpus(example_ids(paired), article_file, reference_file, list(rest))
