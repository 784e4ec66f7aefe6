"""What adapting came to on the held-out pairs: scores, examples, warnings and advice."""

import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_cbsum.adaptation.corpus import Splits
from fairseq_cbsum.adaptation.faults import Faults
from fairseq_cbsum.adaptation.systems import MEASURES, Trial
from fairseq_cbsum.model.exported import NEWS_MODEL
from fairseq_cbsum.text.tables import terminal_table
from fairseq_cbsum.text.terminal import printable

_TITLES = {
    "adapted": "the adapted model",
    "unadapted": "the unadapted model",
    "lead": "the opening sentences",
}
_EXAMPLES, _SHOWN, _WIDTH = 3, 400, 100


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

    def ranking(self) -> list[str]:
        """The best first. Of equals, that is the one that needs less."""
        return sorted(self.trials, key=lambda name: self.trials[name][0].mean)[::-1]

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
        """One sentence that says which system to use."""
        first, second = self.ranking()[:2]
        best, other = self.trials[first][0], self.trials[second][0]
        doubt = "" if best.surely_beats(other) else ", which may be chance with so few pairs"
        return (
            f"Use {_TITLES[first]}{'' if first == 'adapted' else ', not the new model'} "
            f"({shlex.join(self.command(first, best))} FILE): its mean ROUGE is "
            f"{best.mean - other.mean:.1f} above that of {_TITLES[second]}{doubt}."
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
            "recommended": self.ranking()[0],
            "advice": self.advice(),
            "warnings": self.warnings(),
            "modes": {
                name: [
                    {
                        "mode": _mode(trial),
                        "command": self.command(name, trial),
                        "scores": trial.scores.to_dict(),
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
        rows = [[header, "", "ROUGE-1", "ROUGE-2", "ROUGE-L", "mean"]]
        for name, each in self.trials.items():
            for trial in each:
                mode = _mode(trial) + " *" * (len(each) > 1 and trial is each[0])
                values = [*(trial.scores.scores[x].value for x in MEASURES), trial.mean]
                rows.append([name, mode, *(f"{value:.2f}" for value in values)])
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
