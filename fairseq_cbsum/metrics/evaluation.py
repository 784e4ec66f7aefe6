"""Systems' summaries and their references, paired and ready for any metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.pairing import example_ids, pair_up
from fairseq_cbsum.io.summaries import Summaries
from fairseq_cbsum.metrics import files2rouge, input_checks
from fairseq_cbsum.metrics.meteor import meteor_statistics
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.words import mask_unknown
from fairseq_cbsum.text.boundaries import Rule, choose_rule, find_sentences, is_tagged

MEASURES = {"rouge": RougeScores._fields, "meteor": ("meteor",), "meteor-exact": ("meteor_exact",)}
Sentences = Rule | Literal["auto", "files2rouge"]


@dataclass(frozen=True)
class Settings:
    """What to measure, and how. ``metrics`` are keys of ``MEASURES``."""

    metrics: tuple[str, ...] = ("rouge",)
    rouge: Rouge = field(default_factory=Rouge)
    sentences: Sentences = "auto"


class Evaluation:
    """Pairs the files up, or refuses them. A system is then named by its position."""

    def __init__(
        self, references: Summaries, systems: Sequence[Summaries], settings: Settings
    ) -> None:
        files = pair_up(references, systems)
        if any(file.format == "fairseq" for file in files):
            # Masking here makes the rule hold for the outside programs too.
            settings = replace(settings, rouge=replace(settings.rouge, match_unknown=False))
            files = [_masked(file, reference=file is files[0]) for file in files]
        self.settings = settings
        self.ids = example_ids(files)
        self.references, *self.systems = files
        self._most_references = max(map(len, self.references.examples))
        if settings.sentences == "files2rouge" and self._most_references > 1:
            raise CbsumError(
                f"{references.path}: has up to {self._most_references} references an example, "
                "but files2rouge takes one"
            )

    def warnings(self) -> Iterator[str]:
        settings = self.settings
        for file in (*self.systems, self.references):
            yield from input_checks.check_file(
                file,
                unicode=settings.rouge.unicode or "rouge" not in settings.metrics,
                auto_sentences=settings.sentences == "auto" and "rouge" in settings.metrics,
            )
            if settings.sentences == "files2rouge":
                yield from input_checks.check_files2rouge_input(file)
        if settings.sentences != "files2rouge":
            yield from input_checks.check_unknown_words(self.references, self.systems)

    def signature(self, *extras: str) -> str:
        """The settings, what was found in the files, and ``extras``."""
        parts = []
        if "rouge" in self.settings.metrics:
            systems = ",".join(dict.fromkeys(map(self._rule_name, self.systems)))
            rules = f"{systems}/{self._rule_name(self.references)}"
            parts += [self.settings.rouge.signature, f"sentences:{rules}"]
        parts += [f"{name}:1.5-en-norm" for name in self.settings.metrics if name != "rouge"]
        if "rouge" not in self.settings.metrics and not self.settings.rouge.match_unknown:
            parts.append("unk:no-match")
        fewest, most = min(map(len, self.references.examples)), self._most_references
        parts.append(f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}")
        return "|".join([*parts, *extras, f"cbsum:{__version__}"])

    def rouge_input(self, system: int) -> tuple[list[str], list[list[str]]]:
        """The system's summaries and their references, one sentence a line."""
        return self._input(system, self.settings.sentences)

    def statistics(self, system: int, metric: str) -> Statistics:
        """ROUGE's measures are P, R and F of ROUGE-1, -2 and -L. All run from 0 to 100."""
        if metric != "rouge":
            return meteor_statistics(*self._input(system, "lines"), exact=metric == "meteor-exact")
        scores = self.settings.rouge.score_many(*self.rouge_input(system))
        return Statistics(100 * np.array([(*one, *two, *lcs) for one, two, lcs in scores]))

    def _input(self, system: int, sentences: Sentences) -> tuple[list[str], list[list[str]]]:
        summaries = [text for (text,) in split_examples(self.systems[system], sentences)]
        return summaries, split_examples(self.references, sentences)

    def _rule_name(self, file: Summaries) -> str:
        if self.settings.sentences != "auto":
            return self.settings.sentences
        names = {is_tagged(text) for text in file.texts() if text}
        return "tags" if names == {True} else "tags+" * (True in names) + choose_rule(file)


def split_examples(file: Summaries, sentences: Sentences) -> list[list[str]]:
    """Each example's texts, with one sentence a line."""
    if sentences == "files2rouge":
        return [list(map(files2rouge.tool_sentences, texts)) for texts in file.examples]
    rule = choose_rule(file) if sentences == "auto" else sentences
    rule_if_tagged: Rule = "lines" if sentences == "auto" else rule
    return [
        [
            "\n".join(find_sentences(text, rule_if_tagged if is_tagged(text) else rule))
            for text in texts
        ]
        for texts in file.examples
    ]


def _masked(file: Summaries, *, reference: bool) -> Summaries:
    examples = [[mask_unknown(text, reference=reference) for text in one] for one in file.examples]
    return replace(file, examples=examples)
