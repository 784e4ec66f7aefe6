"""What adapting came to on the held-out pairs: scores, examples, warnings and advice."""

import shlex
import textwrap
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from fairseq_cbsum.adapt.corpus import Splits
from fairseq_cbsum.adapt.faults import Faults
from fairseq_cbsum.adapt.systems import MEASURES, Trial
from fairseq_cbsum.checkpoints.export import NEWS_MODEL
from fairseq_cbsum.data.encoding import article_fingerprint
from fairseq_cbsum.data.lead import lead_sentences
from fairseq_cbsum.metrics.significance import with_interval
from fairseq_cbsum.text.characters import printable
from fairseq_cbsum.text.tables import terminal_table

_TITLES = {
    "adapted": "the adapted model",
    "unadapted": "the unadapted model",
    "lead": "the opening sentences",
}
_EXAMPLES, _SHOWN, _WIDTH = 3, 400, 100
# The baseline may find more sentences in a summary than the model does.
_SPARE_SENTENCES = 3


@dataclass(frozen=True)
class Outcome:
    """The comparison on the test pairs.

    Attributes:
        trials: For "adapted", "unadapted" and "lead", each mode. The first is the default.
        splits: The pairs.
        save_dir: The adapted model.
        base: The unadapted model.
    """

    trials: dict[str, list[Trial]]
    splits: Splits
    save_dir: Path
    base: Path

    def best(self) -> list[str]:
        """The systems whose interval is below no other's. The one that needs least comes first."""
        defaults = {name: each[0] for name, each in self.trials.items()}
        return [
            name
            for name in ("lead", "unadapted", "adapted")
            if not any(other.is_above(defaults[name]) for other in defaults.values())
        ]

    def same_as_lead(self) -> int:
        """How many of the new model's summaries are just the first sentences of their articles."""
        summaries = self.trials["adapted"][0].summaries
        most = max(summary.count("\n") + 1 for summary in summaries) + _SPARE_SENTENCES
        count = 0
        for summary, lead in zip(summaries, lead_sentences(self.splits.test, most), strict=True):
            count += article_fingerprint(summary) in map(article_fingerprint, accumulate(lead))
        return count

    def command(self, name: str, trial: Trial) -> list[str]:
        """The words that make the summaries of ``trial`` for a file that follows them."""
        options = trial.system.options
        if name == "lead":
            return ["cbsum", "baseline", "lead", "-n", str(options.num_sentences)]
        model = self.save_dir if name == "adapted" else self.base
        words = ["cbsum", "summarize", *(["--model", str(model)] if model != NEWS_MODEL else [])]
        mode = "--whole-sentences" if options.whole_sentences else "--no-whole-sentences"
        return words + [mode] * (trial is not self.trials[name][0])

    def advice(self) -> str:
        """Which system to use, and why."""
        first, *tied = self.best()
        use = f"Use {_TITLES[first]}{'' if first == 'adapted' else ', not the new model'}"
        command = shlex.join(self.command(first, self.trials[first][0]))
        if tied:
            others = " and ".join(_TITLES[name] for name in tied)
            reason = (
                f"it is a tie with {others}, as far as these pairs can tell, and this needs less"
            )
        else:
            reason = "the others' intervals of mean ROUGE are lower"
        return (
            f"{use} ({command} FILE): {reason}. The new model's summary equals the opening "
            f"sentences for {self.same_as_lead():,} of {len(self.splits.test):,} articles."
        )

    def warnings(self) -> list[str]:
        return [
            f"with {_mode(trial)}, the adapted model's summaries {clause}; "
            + ("read them before you rely on them" if number == 0 else "that is not its default")
            for number, trial in enumerate(self.trials["adapted"])
            for clause in self._faults(trial).warnings()
        ]

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum adapt --json`` prints."""
        return {
            "systems": {name: each[0].scores.to_dict() for name, each in self.trials.items()},
            "recommended": self.best()[0],
            "tied": self.best()[1:],
            "same_as_lead": self.same_as_lead(),
            "advice": self.advice(),
            "warnings": self.warnings(),
            "modes": {
                name: [
                    {
                        "mode": _mode(trial),
                        "command": self.command(name, trial),
                        "scores": trial.scores.to_dict(),
                        "mean": {x: round(y, 2) for x, y in trial.interval._asdict().items()},
                        **{x: round(y, 4) for x, y in self._faults(trial)._asdict().items()},
                    }
                    for trial in each
                ]
                for name, each in self.trials.items()
            },
            "pairs": {split: len(pairs) for split, pairs in self.splits._asdict().items()},
            "examples": self._examples(),
        }

    def to_text(self) -> str:
        """What ``cbsum adapt`` prints."""
        blocks = []
        for example in self._examples():
            blocks.append("\n".join(map(_labelled, example, example.values())))
        header = f"{len(self.splits.test):,} held-out pairs"
        rows = [[header, "", "ROUGE-1", "ROUGE-2", "ROUGE-L", "mean (95% interval)"]]
        for name, each in self.trials.items():
            for trial in each:
                mode = _mode(trial) + " *" * (len(each) > 1 and trial is each[0])
                values = [f"{trial.scores.scores[x].value:.2f}" for x in MEASURES]
                rows.append([name, mode, *values, with_interval(trial.interval)])
        table = f"{terminal_table(rows, 2)}\n* the model's default mode"
        return "\n\n".join([*blocks, table, printable(self.advice())])

    def _examples(self) -> list[dict[str, str]]:
        """The first test pairs, whose order is as good as random."""
        return [
            {"article": pair.article, "reference": pair.summaries[0]}
            | {name: each[0].summaries[index] for name, each in self.trials.items()}
            for index, pair in enumerate(self.splits.test[:_EXAMPLES])
        ]

    def _faults(self, trial: Trial) -> Faults:
        return Faults.of(trial.summaries, self.splits.test)


def _mode(trial: Trial) -> str:
    if trial.system.model is None:
        return f"the first {trial.system.options.num_sentences}"
    return "whole sentences" if trial.system.options.whole_sentences else "the pointer"


def _labelled(label: str, text: str) -> str:
    start = f"{label + ':':<11}"
    line = printable(" ".join(text.split())) or "(empty)"
    line = line if len(line) <= _SHOWN else f"{line[:_SHOWN]}..."
    return textwrap.fill(line, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
