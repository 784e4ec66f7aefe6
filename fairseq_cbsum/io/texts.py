"""The summaries or articles of one file, as the scores and analyses take them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Literal

from fairseq_cbsum.text.boundaries import Rule, find_sentences, is_tagged, rule_for_style


@dataclass(frozen=True)
class Texts:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
        numbered: Whether the ids are only the numbers in the names of files of one record each.
        other_ids: For records without ids, their fields with names such as ``doc_id``.
    """

    path: str
    format: Literal["text", "records", "duc", "fairseq", "folder", "memory"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False
    numbered: bool = False
    other_ids: Mapping[str, list[str | None]] = field(default_factory=dict)

    def texts(self) -> Iterator[str]:
        """All examples' texts in a row."""
        return chain.from_iterable(self.examples)

    def with_texts(self, texts: Iterable[str]) -> "Texts":
        """The same examples, with ``texts`` in place of those that ``texts()`` gives."""
        rest = iter(texts)
        return replace(self, examples=[list(islice(rest, len(one))) for one in self.examples])

    def select(self, positions: Iterable[int]) -> "Texts":
        """The examples at ``positions``, in that order."""
        positions = list(positions)
        ids = self.ids and [self.ids[position] for position in positions]
        return replace(self, examples=[self.examples[position] for position in positions], ids=ids)

    @cached_property
    def sentence_rule(self) -> Rule:
        """Trust a file that marks its boundaries, and find them in one that cannot or does not."""
        if self.listed or any("\n" in text for text in self.texts()):
            return "lines"
        rule = rule_for_style(self.texts())
        # Finding sentences in prose is a guess, which a format that can hold newlines is spared.
        return "lines" if rule == "prose" and self.format in ("records", "folder") else rule

    def in_sentences(self, rule: Rule | Literal["auto"] = "auto") -> list[list[str]]:
        """Each example's texts, with one sentence a line."""
        plain: Rule = self.sentence_rule if rule == "auto" else rule
        tagged: Rule = "lines" if rule == "auto" else rule

        def split(text: str) -> str:
            if is_tagged(text):
                return "\n".join(find_sentences(text, tagged))
            return text if plain == "lines" else "\n".join(find_sentences(text, plain))

        return [list(map(split, texts)) for texts in self.examples]

    def summaries(self) -> list[str]:
        """Each example's first text, with one sentence a line."""
        return [texts[0] for texts in self.in_sentences()]

    def untagged(self) -> list[str]:
        """Each text as it is, but with newlines for its sentence tags."""
        return ["\n".join(find_sentences(x, "lines")) if is_tagged(x) else x for x in self.texts()]
