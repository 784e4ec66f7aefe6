"""Trying the ways to summarize a corpus: to choose a model's defaults, and to advise on its use."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, Lengths
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.data.encoding import article_fingerprint
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.metrics import Settings, SystemScores, score
from fairseq_cbsum.metrics.significance import Estimate, mean_interval, with_interval
from fairseq_cbsum.metrics.tokens import ngrams, tokens
from fairseq_cbsum.summarize import Options, lead_sentences
from fairseq_cbsum.summarize.summarizer import summarize_texts
from fairseq_cbsum.text import printable
from fairseq_cbsum.text.sentences import find_sentences
from fairseq_cbsum.text.tables import Table

Splits = Mapping[str, Sequence[Pair]]

_MEASURES = ("rouge1_f", "rouge2_f", "rougeL_f")
# The system that needs least comes first.
_SYSTEMS = {
    "lead": "the opening sentences",
    "unadapted": "the unadapted model",
    "adapted": "the adapted model",
}
# Means that differ by less are printed as a difference of 0.0.
_LEAST_GAIN = 0.05
_MOST_ALIKE, _MOST_UNGROUNDED = 0.3, 0.1


@dataclass(frozen=True)
class Trial:
    """What a system made of some ``pairs``: ``summaries`` with one sentence a line.

    ``mode`` tells the reader how they were made, and ``command`` makes them for a file.
    """

    pairs: Sequence[Pair]
    summaries: list[str]
    mode: str = ""
    command: Sequence[str] = ()

    @cached_property
    def scores(self) -> SystemScores:
        references = [pair.summaries for pair in self.pairs]
        return score(self.summaries, references, Settings(reference_lists="references"))

    @cached_property
    def mean(self) -> Estimate:
        """The mean F1 of ROUGE-1, ROUGE-2 and ROUGE-L, with its 95% interval."""
        found = mean_interval(np.mean([self.scores.per_example[x] for x in _MEASURES], axis=0))
        return Estimate(*np.clip(found, 0, 100).tolist())

    def is_above(self, other: "Trial") -> bool:
        """Whether its interval lies wholly above the other's."""
        return self.mean.low > other.mean.high and self.mean.value - other.mean.value >= _LEAST_GAIN

    @cached_property
    def alike(self) -> float:
        """The share of the runs of four words that a tenth of the summaries have, and 3 or more."""
        words = [[x for x in tokens(summary) if x[0].isalnum()] for summary in self.summaries]
        counts = Counter(phrase for own in words for phrase in set(ngrams(own, 4)) or [tuple(own)])
        return sum(n for n in counts.values() if n >= max(3, len(words) / 10)) / counts.total()

    @cached_property
    def ungrounded(self) -> float:
        """The share of content words that the passage most like their sentence does not have."""
        total = grounded = 0
        for summary, pair in zip(self.summaries, self.pairs, strict=True):
            article = _content_words(pair.article)
            for sentence in map(_content_words, summary.split("\n")):
                counts, size = Counter(sentence), 2 * len(sentence)
                passages = (
                    set(article[i : i + size]) for i, x in enumerate(article) if x in counts
                )
                grounded += max((sum(counts[x] for x in words) for words in passages), default=0)
                total += len(sentence)
        return (total - grounded) / max(1, total)

    def faults(self) -> list[str]:
        """What ROUGE rewards although nobody wants it, as clauses about the summaries."""
        found = []
        if self.alike > _MOST_ALIKE:
            found.append(f"are much alike: {self.alike:.0%} of their phrases recur")
        if self.ungrounded > _MOST_UNGROUNDED:
            share = f"{self.ungrounded:.0%}"
            found.append(f"are ungrounded: {share} of their words are made up or spliced in")
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "command": self.command,
            "scores": self.scores.to_dict(),
            "mean": {name: round(x, 2) for name, x in self.mean._asdict().items()},
            "alike": round(self.alike, 4),
            "ungrounded": round(self.ungrounded, 4),
        }


def _content_words(text: str) -> list[str]:
    """Numbers, and the first four letters of words. Shorter English words are mostly grammar."""
    words = (x for x in tokens(text) if x[0].isalnum())
    return [x[:4] for x in words if len(x) >= 4 or not x.isascii() or x[0].isdigit()]


def with_best_defaults(model: TrainedModel, splits: Splits, sizes: Sequence[int]) -> TrainedModel:
    """``model`` with the mode and lengths that score best on the validation pairs.

    ``sizes`` are the numbers of words of the training summaries.
    """
    valid, usual = splits["valid"], model.metadata.lengths
    searches = []
    for penalty in (0,) if model.metadata.config.no_pointer else (0, 2, 5):
        for lengths in sorted({usual, Lengths(min(usual.most, int(median(sizes))), usual.most)}):
            metadata = replace(model.metadata, splice_penalty=penalty, lengths=lengths)
            searches.append(TrainedModel(model.network, metadata, model.path))
    pointer = {search: _run(search, valid, whole=False) for search in searches}
    whole = {n: _run(model, valid, whole=True, count=n) for n in _sentence_counts(splits)}
    search = max(pointer, key=lambda search: pointer[search].mean.value)
    count = max(whole, key=lambda n: whole[n].mean.value)
    # The pointer can misquote, so whole sentences have the benefit of the doubt.
    pointer_wins = pointer[search].is_above(whole[count]) and not pointer[search].faults()
    metadata = replace(search.metadata, whole_sentences=not pointer_wins, num_sentences=count)
    return TrainedModel(model.network, metadata, model.path)


def compare_on_test(
    model: TrainedModel, save_dir: Path, base: TrainedModel, splits: Splits
) -> "Adaptation":
    """Try the adapted ``model``, which goes to ``save_dir``, and what needs no training."""
    trials = {}
    for name, system, path in (("adapted", model, save_dir), ("unadapted", base, base.path)):
        command = ["cbsum", "summarize", *([] if path == NEWS_MODEL else ["--model", str(path)])]
        is_whole = system.metadata.whole_sentences
        flag = "--no-whole-sentences" if is_whole else "--whole-sentences"
        trials[name] = [
            replace(_run(system, splits["test"], is_whole), command=command),
            replace(_run(system, splits["test"], not is_whole), command=[*command, flag]),
        ]
    count = max(_sentence_counts(splits), key=lambda n: _lead(splits["valid"], n).mean.value)
    return Adaptation(trials | {"lead": [_lead(splits["test"], count)]}, splits)


def _run(
    model: TrainedModel, pairs: Sequence[Pair], whole: bool, count: int | None = None
) -> Trial:
    options = Options(whole_sentences=whole, num_sentences=count)
    found = summarize_texts(model, (pair.article for pair in pairs), options)
    summaries = ["\n".join(summary.sentences) for summary in found]
    return Trial(pairs, summaries, "whole sentences" if whole else "the pointer")


def _lead(pairs: Sequence[Pair], count: int) -> Trial:
    summaries = ["\n".join(sentences) for sentences in lead_sentences(pairs, count)]
    command = ["cbsum", "baseline", "lead", "-n", str(count)]
    return Trial(pairs, summaries, f"the first {count}", command)


def _sentence_counts(splits: Splits) -> list[int]:
    """About as many sentences as the training summaries have, and fewer and more."""
    usual = round(median(len(find_sentences(x.summaries[0], "prose")) for x in splits["train"]))
    counts = {1, usual // 2, *range(usual, usual + 4), 3 * usual // 2, 2 * usual, 3 * usual}
    return sorted(counts - {0})


@dataclass(frozen=True)
class Adaptation:
    """The ``trials`` of each system on the test pairs. Its default mode comes first."""

    trials: dict[str, list[Trial]]
    splits: Splits

    def best(self) -> list[str]:
        """The systems whose interval is below no other's. The one that needs least comes first."""
        defaults = {name: self.trials[name][0] for name in _SYSTEMS}
        return [x for x in defaults if not any(y.is_above(defaults[x]) for y in defaults.values())]

    @cached_property
    def same_as_lead(self) -> int:
        """How many of the new model's summaries are just the first sentences of their articles."""
        summaries = self.trials["adapted"][0].summaries
        # The baseline may find more sentences in a summary than the model does.
        most = max(len(summary.split("\n")) for summary in summaries) + 3
        count = 0
        for summary, lead in zip(summaries, lead_sentences(self.splits["test"], most), strict=True):
            count += article_fingerprint(summary) in map(article_fingerprint, accumulate(lead))
        return count

    def advice(self) -> str:
        """Which system to use and why, or which ones tie."""
        commands = {name: shlex.join(modes[0].command) for name, modes in self.trials.items()}
        best = [f"{_SYSTEMS[name]} ({commands[name]} FILE)" for name in self.best()]
        if len(best) > 1:
            verdict = f"It is a tie between {' and '.join(best)}: these pairs show no difference"
        else:
            verdict = f"Use {best[0]}: the others' intervals of mean ROUGE are lower"
        return (
            f"{verdict}. The new model's summary equals the opening sentences for "
            f"{self.same_as_lead:,} of {len(self.splits['test']):,} articles."
        )

    def warnings(self) -> list[str]:
        """The faults of the adapted model, in either mode."""
        remarks = "read them before you rely on them", "that is not its default"
        return [
            f"with {trial.mode}, the adapted model's summaries {fault}; {remark}"
            for trial, remark in zip(self.trials["adapted"], remarks, strict=True)
            for fault in trial.faults()
        ]

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum adapt --json`` prints."""
        return {
            "systems": {name: modes[0].scores.to_dict() for name, modes in self.trials.items()},
            "recommended": self.best()[0],
            "tied": self.best()[1:],
            "same_as_lead": self.same_as_lead,
            "advice": self.advice(),
            "warnings": self.warnings(),
            "modes": {name: [x.to_dict() for x in modes] for name, modes in self.trials.items()},
            "pairs": {split: len(pairs) for split, pairs in self.splits.items()},
            "examples": self._examples(),
        }

    def to_text(self) -> str:
        """What ``cbsum adapt`` prints."""
        blocks = ["\n".join(_labelled(*x) for x in texts.items()) for texts in self._examples()]
        return "\n\n".join([*blocks, self.table(), printable(self.advice())])

    def table(self) -> str:
        """Each system's scores in each of its modes, as plain text."""
        header = f"{len(self.splits['test']):,} held-out pairs"
        rows = [[header, "", "ROUGE-1", "ROUGE-2", "ROUGE-L", "mean (95% interval)"]]
        for name, modes in self.trials.items():
            for trial in modes:
                mode = f"{trial.mode} *" if trial is modes[0] and name != "lead" else trial.mode
                values = [f"{trial.scores.scores[x].value:.2f}" for x in _MEASURES]
                rows.append([name, mode, *values, with_interval(trial.mean)])
        return Table(rows, labels=2, notes=["* the model's default mode"]).render()

    def _examples(self) -> list[dict[str, str]]:
        """The first three test pairs, whose order is as good as random."""
        return [
            {"article": pair.article, "reference": pair.summaries[0]}
            | {name: modes[0].summaries[index] for name, modes in self.trials.items()}
            for index, pair in enumerate(self.splits["test"][:3])
        ]


def _labelled(label: str, text: str) -> str:
    line = printable(" ".join(text.split())) or "(empty)"
    if len(line) > 400:
        line = f"{line[:400]}..."
    return textwrap.fill(f"{label}:".ljust(11) + line, 100, subsequent_indent=" " * 11)
