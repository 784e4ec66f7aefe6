"""The summaries or articles of one file, as the scores and analyses take them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Literal

from fairseq_cbsum.text.boundaries import Rule, find_sentences, is_tagged, rule_for_style

_WORD_CHARACTER = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class Texts:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
        numbered: Whether the ids are only the numbers in the names of files of one record each.
        other_ids: The records' fields with names such as ``doc_id``.
        rivals: If the texts may be a copy of the references: their field, and then the other
            fields that may hold the system's summaries.
    """

    path: str
    format: Literal["text", "records", "fairseq", "folder", "memory"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False
    numbered: bool = False
    other_ids: Mapping[str, list[str | None]] = field(default_factory=dict)
    rivals: Sequence[str] = ()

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
        others = {name: [x[i] for i in positions] for name, x in self.other_ids.items()}
        examples = [self.examples[position] for position in positions]
        return replace(self, examples=examples, ids=ids, other_ids=others)

    def count_empty(self) -> int:
        """How many texts have no letter or digit."""
        return sum(not _WORD_CHARACTER.search(text) for text in self.untagged())

    def in_sentences(self, rule: Rule | Literal["auto"] = "auto") -> list[list[str]]:
        """Each example's texts, with one sentence a line."""

        def split(text: str) -> str:
            chosen = self._auto_rule(text) if rule == "auto" else rule
            if chosen == "lines" and not is_tagged(text):
                return text
            return "\n".join(find_sentences(text, chosen))

        return [list(map(split, texts)) for texts in self.examples]

    def sentence_rules(self) -> str:
        """How "auto" finds the sentences, for a signature: such as "prose" or "lines+stops"."""
        texts = [text for text in self.texts() if text]
        plain = [text for text in texts if not self._is_marked(text)]
        marked = (text for text in texts if self._is_marked(text))
        names = sorted({"tags" if is_tagged(text) else "lines" for text in marked}, reverse=True)
        if not names or any(len(find_sentences(text, self._style)) > 1 for text in plain):
            names.append(self._style)
        return "+".join(names)

    def _auto_rule(self, text: str) -> Rule:
        return "lines" if self._is_marked(text) else self._style

    def _is_marked(self, text: str) -> bool:
        """Whether ``text`` itself says where its sentences end. The format makes no difference."""
        return self._marks_all or is_tagged(text) or ("\n" in text and not self._has_paragraphs)

    @cached_property
    def _marks_all(self) -> bool:
        """A tokenised corpus with a sentence a line, such as CNN/Daily Mail, is taken as it is."""
        has_lines = ["\n" in text for text in self.texts()]
        return self.listed or (2 * sum(has_lines) > len(has_lines) and self._style == "stops")

    @cached_property
    def _style(self) -> Rule:
        return rule_for_style(text for text in self.texts() if not is_tagged(text))

    @cached_property
    def _has_paragraphs(self) -> bool:
        """Whether newlines part paragraphs, as in a chat model's answers, and not sentences."""
        lines = [line for text in self.texts() if "\n" in text for line in text.split("\n")]
        if self._style == "stops":
            return False
        return 4 * sum(len(find_sentences(line, "prose")) > 1 for line in lines) > len(lines)

    def summaries(self) -> list[str]:
        """Each example's first text, with one sentence a line."""
        return [texts[0] for texts in self.in_sentences()]

    def untagged(self) -> list[str]:
        """Each text as it is, but with newlines for its sentence tags."""
        return ["\n".join(find_sentences(x, "lines")) if is_tagged(x) else x for x in self.texts()]
