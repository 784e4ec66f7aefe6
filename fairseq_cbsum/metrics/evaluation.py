"""A corpus made ready for ROUGE and METEOR."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.texts import Texts
from fairseq_cbsum.metrics import files2rouge, input_checks
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.meteor import meteor_statistics
from fairseq_cbsum.metrics.settings import Settings
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.words import mask_unknown
from fairseq_cbsum.text.boundaries import Rule, is_tagged

logger = logging.getLogger(__name__)

Sentences = Rule | Literal["auto", "files2rouge"]


class Evaluation:
    """Scores the runs in ``systems``. It warns of texts that will not be scored as meant."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        assert corpus.references is not None
        self.references, self.systems = corpus.references, corpus.systems
        self.settings, self.rouge = settings, settings.rouge()
        self._sentences: Sentences = settings.preset or settings.sentences or "auto"
        if any(file.format == "fairseq" for file in corpus.files):
            # Masking here makes the rule hold for the outside programs too.
            self.rouge = replace(self.rouge, match_unknown=False)
            self.references = _masked(self.references, reference=True)
            self.systems = {
                name: [_masked(run, reference=False) for run in runs]
                for name, runs in self.systems.items()
            }
        self.runs = [run for runs in self.systems.values() for run in runs]
        self._most_references = max(map(len, self.references.examples))
        if settings.preset and self._most_references > 1:
            raise CbsumError(
                f"{self.references.path}: has up to {self._most_references} references an "
                "example, but files2rouge takes one"
            )
        for warning in dict.fromkeys(self._warnings(corpus)):
            logger.warning(warning)

    def signature(self, *extras: str) -> str:
        """The settings, what was found in the files, and ``extras``."""
        parts, metrics = [], self.settings.metrics
        if "rouge" in metrics:
            systems = ",".join(dict.fromkeys(map(self._rule_name, self.runs)))
            rules = f"{systems}/{self._rule_name(self.references)}"
            parts += [self.rouge.signature, f"sentences:{rules}"]
        parts += [f"{name}:1.5-en-norm" for name in metrics if name != "rouge"]
        if "rouge" not in metrics and not self.rouge.match_unknown:
            parts.append("unk:no-match")
        fewest, most = min(map(len, self.references.examples)), self._most_references
        parts.append(f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}")
        return "|".join([*parts, *extras, f"cbsum:{__version__}"])

    def rouge_input(self, run: Texts) -> tuple[list[str], list[list[str]]]:
        """The run's summaries and their references, one sentence a line."""
        return [text for (text,) in self._split(run)], self._split(self.references)

    def statistics(self, run: Texts, metric: str) -> Statistics:
        """ROUGE's measures are P, R and F of ROUGE-1, -2 and -L. All run from 0 to 100."""
        if metric != "rouge":
            summaries = [text for (text,) in run.in_sentences("lines")]
            references = self.references.in_sentences("lines")
            return meteor_statistics(summaries, references, exact=metric == "meteor-exact")
        scores = self.rouge.score_many(*self.rouge_input(run))
        return Statistics(100 * np.array([(*one, *two, *lcs) for one, two, lcs in scores]))

    def _warnings(self, corpus: Corpus) -> Iterator[str]:
        has_rouge = "rouge" in self.settings.metrics
        for file in filter(None, (*corpus.runs, corpus.references)):
            yield from input_checks.check_file(
                file,
                unicode=self.rouge.unicode or not has_rouge,
                auto_sentences=self._sentences == "auto" and has_rouge,
            )
        yield from input_checks.check_brackets(self.references, self.runs)
        if self.settings.preset:
            for file in (*self.runs, self.references):
                yield from input_checks.check_files2rouge_input(file)
        else:
            yield from input_checks.check_unknown_words(self.references, self.runs)

    def _split(self, file: Texts) -> list[list[str]]:
        if self._sentences == "files2rouge":
            return [list(map(files2rouge.tool_sentences, texts)) for texts in file.examples]
        return file.in_sentences(self._sentences)

    def _rule_name(self, file: Texts) -> str:
        if self._sentences != "auto":
            return self._sentences
        names = {is_tagged(text) for text in file.texts() if text}
        return "tags" if names == {True} else "tags+" * (True in names) + file.sentence_rule


def _masked(file: Texts, *, reference: bool) -> Texts:
    return file.with_texts(mask_unknown(text, reference=reference) for text in file.texts())
