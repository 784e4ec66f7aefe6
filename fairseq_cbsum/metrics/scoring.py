"""``score`` and ``compare``: ROUGE and METEOR of one system, and of several side by side."""

import csv
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.io.texts import Texts
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics.comparison import Comparison, compare_by
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, read_corpus
from fairseq_cbsum.metrics.evaluation import Evaluation
from fairseq_cbsum.metrics.input_checks import count_empty
from fairseq_cbsum.metrics.perl_rouge import check_lengths, run_script
from fairseq_cbsum.metrics.settings import DEFAULTS, MEASURES, RESAMPLES, Settings
from fairseq_cbsum.metrics.significance import (
    Array,
    Estimate,
    Statistics,
    bootstrap,
    estimates,
    side_by_side,
    with_interval,
)
from fairseq_cbsum.text.terminal import printable

Engine = Literal["builtin", "perl", "files2rouge"]

COMPARE_RESAMPLES = 10_000
TITLES = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "meteor": "METEOR",
    "meteor_exact": "METEOR exact",
}
_ROUGE_COLUMNS = [f"{measure}_{part}" for measure in MEASURES["rouge"] for part in "prf"]


@dataclass(frozen=True)
class SystemScores:
    """One system's scores, from 0 to 100, under names such as "rouge1_f", "rougeL_r" and "meteor".

    Attributes:
        scores: Each corpus score as its ``value``, with the ``low`` and ``high`` ends of its 95%
            interval.
        per_example: Each example's scores, in the order of ``ids``.
        ids: The examples' own ids, or their line numbers.
        empty: How many summaries have no words.
        signature: Every setting that can change a score, to quote beside it.
    """

    scores: dict[str, Estimate]
    per_example: dict[str, Array] = field(repr=False)
    ids: list[str] = field(repr=False)
    empty: int
    signature: str

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum score --json`` prints."""
        scores: dict[str, Any] = {}
        intervals: dict[str, Any] = {}
        for name, estimate in self.scores.items():
            value, *interval = (round(number, 4) for number in estimate)
            if name in TITLES:
                scores[name], intervals[name] = value, interval
            else:
                measure, part = name.split("_")
                scores.setdefault(measure, {})[part] = value
                intervals.setdefault(measure, {})[part] = interval
        counts = {"pairs": len(self.ids), "empty": self.empty}
        return {**scores, "intervals": intervals, "signature": self.signature, **counts}

    def to_table(self) -> str:
        """The text that ``cbsum score`` prints."""
        cells = {name: with_interval(estimate) for name, estimate in self.scores.items()}
        rows = [["", "F1", "precision", "recall"] if "rouge1_f" in cells else ["", "score", "", ""]]
        for measure, title in TITLES.items():
            if measure in cells:
                rows.append([title, cells[measure], "", ""])
            elif f"{measure}_f" in cells:
                rows.append([title, *(cells[f"{measure}_{part}"] for part in "fpr")])
        # These cells are all ASCII, and loading tabulate takes a tenth of a small test set's time.
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([x[0].ljust(first), *map(str.rjust, x[1:], others)]) for x in rows]
        counts = f"pairs: {len(self.ids)}, empty summaries: {self.empty}; 95% intervals in brackets"
        return "\n".join([*map(str.rstrip, lines), "", counts, f"signature: {self.signature}"])

    def save_per_example(self, path: FilePath) -> None:
        """Write one row for each example.

        Args:
            path: JSON Lines if it ends in ``.jsonl``, CSV for ``.csv``, else tab-separated.
        """
        suffix, columns = Path(path).suffix.lower(), list(self.per_example)
        rows = zip(self.ids, *(x.tolist() for x in self.per_example.values()), strict=True)
        with atomic_file(Path(path)) as stream:
            if suffix in (".jsonl", ".json"):
                for name, *row in rows:
                    numbers = dict(zip(columns, (round(x, 3) for x in row), strict=True))
                    print(json.dumps({"id": name, **numbers}), file=stream)
                return
            delimiter = "," if suffix == ".csv" else "\t"
            writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
            writer.writerow(["id", *columns])
            for name, *row in rows:
                # A spreadsheet would run a cell that starts like a formula.
                guard = "'" if name.lstrip().startswith(("=", "+", "-", "@")) else ""
                writer.writerow([guard + printable(name), *(f"{x:.3f}" for x in row)])


def score(
    hypotheses: Source,
    references: Source,
    settings: Settings = DEFAULTS,
    *,
    engine: Engine = "builtin",
) -> SystemScores:
    """Score one system, as ``cbsum score`` does. Warnings about the input go to ``logging``.

    Args:
        hypotheses: The path of a file or folder, a list of summaries, or a dictionary of them by
            id. A single string is always a path.
        references: The same. An example's item may be a list of several references.
        settings: The metrics and their settings.
        engine: The program that computes ROUGE: "builtin", "perl" or "files2rouge".

    Returns:
        The corpus scores with their intervals, and each example's scores.

    Raises:
        CbsumError: If the texts cannot be read or paired, or an outside program is missing.
    """
    if engine not in get_args(Engine):
        raise CbsumError(f"engine must be one of {get_args(Engine)}, but is {engine!r}")
    if engine != "builtin" and settings.unicode:
        raise CbsumError(f"--engine {engine} has no Unicode mode; leave out one of the two")
    if engine == "files2rouge":
        settings = replace(settings, preset="files2rouge")
    corpus = read_corpus({"hypotheses": hypotheses}, settings, references=references)
    evaluation = Evaluation(corpus, settings)
    (run,), resamples = evaluation.runs, settings.resamples or RESAMPLES

    scores: dict[str, Estimate] = {}
    per_example: dict[str, Array] = {}
    notes: dict[str, object] = {}
    for metric in settings.metrics:
        if metric == "rouge":
            columns = _ROUGE_COLUMNS
            averages, statistics = _rouge(evaluation, run, engine, resamples)
            notes.update(engine=engine, mean="resampled" if averages else "plain")
        else:
            columns = list(MEASURES[metric])
            averages, statistics = [], evaluation.statistics(run, metric)
        if statistics:
            per_example.update(zip(columns, statistics.to_scores(statistics.rows).T, strict=True))
            if not averages:
                resampled = bootstrap(statistics, resamples, settings.seed)
                averages = estimates(statistics.corpus_scores(), resampled)
                notes.update(resamples=resamples, seed=settings.seed)
            elif not settings.preset:
                notes.update(resamples=resamples)
        scores.update(zip(columns, averages, strict=True))
    signature = evaluation.signature(*(f"{name}:{value}" for name, value in notes.items()))
    return SystemScores(scores, per_example, corpus.ids, count_empty(run), signature)


def compare(systems: Systems, references: Source, settings: Settings = DEFAULTS) -> Comparison:
    """Test whether systems differ from a baseline by more than chance, as ``cbsum compare`` does.

    Args:
        systems: Each system's summaries by its name, in any form that ``score`` takes, or
            ``Seeds`` of them. The first is the baseline.
        references: As for ``score``.
        settings: The metrics, their settings and the number of resamples.

    Returns:
        Each system's F1 of each ROUGE and its METEOR, with their differences from the baseline's.

    Raises:
        CbsumError: If the texts cannot be read or paired.
    """
    evaluation = Evaluation(read_corpus(systems, settings, references=references), settings)
    return compare_scores(evaluation, settings.resamples or COMPARE_RESAMPLES)


def compare_scores(evaluation: Evaluation, resamples: int) -> Comparison:
    """The same for texts that are already read."""
    metrics, seed = evaluation.settings.metrics, evaluation.settings.seed

    def statistics(run: Texts) -> Statistics:
        parts = {metric: evaluation.statistics(run, metric) for metric in metrics}
        if "rouge" in parts:
            parts["rouge"] = Statistics(parts["rouge"].rows[:, 2::3])
        return side_by_side(list(parts.values()))

    titles = {name: TITLES[name] for metric in metrics for name in MEASURES[metric]}
    signature = evaluation.signature(f"resamples:{resamples}", f"seed:{seed}")
    return compare_by(statistics, evaluation.systems, titles, resamples, seed, signature)


def _rouge(
    evaluation: Evaluation, run: Texts, engine: Engine, resamples: int
) -> tuple[list[Estimate], Statistics | None]:
    """The averages that an original program prints, if one is meant, and each example's scores."""
    for file in (run, evaluation.references) if engine != "builtin" else ():
        check_lengths(file.path, file.texts())
    if engine == "files2rouge":
        return files2rouge.run_tool(list(run.texts()), list(evaluation.references.texts())), None
    if engine == "perl":
        averages, rows = run_script(evaluation.rouge, *evaluation.rouge_input(run), resamples)
    else:
        averages, rows = [], evaluation.statistics(run, "rouge").rows
    if evaluation.settings.preset:
        averages = files2rouge.tool_averages(rows)
    return averages, Statistics(rows)
