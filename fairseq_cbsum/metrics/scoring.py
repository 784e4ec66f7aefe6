"""``score`` and ``compare``: the scores of one system, and of several side by side."""

import csv
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.io.pairing import Texts
from fairseq_cbsum.metrics import files2rouge
from fairseq_cbsum.metrics._former_comparison import Comparison, compare_by, decimals, is_own
from fairseq_cbsum.metrics._former_evaluation import Evaluation
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems
from fairseq_cbsum.metrics.perl_rouge import check_lengths, run_script
from fairseq_cbsum.metrics.settings import DEFAULTS, RESAMPLES, Settings, measure_titles
from fairseq_cbsum.metrics.significance import (
    Array,
    Estimate,
    Statistics,
    bootstrap,
    estimates,
    side_by_side,
    with_interval,
)
from fairseq_cbsum.text.characters import printable

Engine = Literal["builtin", "perl", "files2rouge"]

COMPARE_RESAMPLES = 10_000
_ROUGE_PART = re.compile(r"^(rouge\w)_([prf])$")


@dataclass(frozen=True)
class SystemScores:
    """One system's scores, from 0 to 100, under names such as "rouge1_f", "rougeL_r" and "meteor".

    A metric of your own is under its "module:function", and keeps its scale.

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
            value, *interval = (round(number, 8 if is_own(name) else 4) for number in estimate)
            if part := _ROUGE_PART.fullmatch(name):
                scores.setdefault(part[1], {})[part[2]] = value
                intervals.setdefault(part[1], {})[part[2]] = interval
            else:
                scores[name], intervals[name] = value, interval
        counts = {"pairs": len(self.ids), "empty": self.empty}
        return {**scores, "intervals": intervals, "signature": self.signature, **counts}

    def to_table(self) -> str:
        """The text that ``cbsum score`` prints."""
        cells = {
            name: with_interval(x, "", decimals(name, [x.value])) for name, x in self.scores.items()
        }
        rows = [["", "F1", "precision", "recall"] if "rouge1_f" in cells else ["", "score", "", ""]]
        for measure, title in measure_titles(
            [_ROUGE_PART.sub(r"\1", name) for name in cells]
        ).items():
            if measure in cells:
                rows.append([title, cells[measure], "", ""])
            else:
                rows.append([title, *(cells[f"{measure}_{part}"] for part in "fpr")])
        # Loading tabulate takes a tenth of a small test set's time.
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
        places = [6 if is_own(name) else 3 for name in columns]
        with atomic_file(Path(path)) as stream:
            if suffix in (".jsonl", ".json"):
                for name, *row in rows:
                    numbers = dict(zip(columns, map(round, row, places), strict=True))
                    print(json.dumps({"id": name, **numbers}), file=stream)
                return
            delimiter = "," if suffix == ".csv" else "\t"
            writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
            writer.writerow(["id", *columns])
            for name, *row in rows:
                # A spreadsheet would run a cell that starts like a formula.
                guard = "'" if name.lstrip().startswith(("=", "+", "-", "@")) else ""
                writer.writerow([guard + printable(name), *map("{:.{}f}".format, row, places)])


def score(
    hypotheses: Source,
    references: Source,
    settings: Settings = DEFAULTS,
    *,
    engine: Engine = "builtin",
    articles: Source | None = None,
) -> SystemScores:
    """Score one system, as ``cbsum score`` does. Warnings about the input go to ``logging``.

    Args:
        hypotheses: The path of a file or folder, a list of summaries, or a dictionary of them by
            id. A single string is always a path.
        references: The same. An example's item may be a list of several references.
        settings: The metrics and their settings.
        engine: The program that computes ROUGE: "builtin", "perl" or "files2rouge".
        articles: The articles, for a metric of your own that takes them.

    Returns:
        The corpus scores with their intervals, and each example's scores.

    Raises:
        CbsumError: If the texts cannot be read or paired, or an outside program is missing.
    """
    check_choice("engine", engine, get_args(Engine))
    if engine != "builtin" and settings.unicode:
        raise CbsumError(f"--engine {engine} has no Unicode mode; leave out one of the two")
    if engine == "files2rouge":
        settings = replace(settings, preset="files2rouge")
        if settings.max_words or settings.max_bytes or settings.stemmer == "wordnet":
            raise CbsumError("--engine files2rouge has no length limit or WordNet; use --preset")
    evaluation = Evaluation.read({"hypotheses": hypotheses}, references, articles, settings)
    if engine != "builtin":
        evaluation.require_ascii(f"--engine {engine}")
    (run,), resamples = evaluation.runs, settings.resamples or RESAMPLES

    scores: dict[str, Estimate] = {}
    per_example: dict[str, Array] = {}
    notes: dict[str, object] = {}
    for metric in settings.metrics:
        columns = settings.measures(metric)
        if metric == "rouge":
            columns = [f"{measure}_{part}" for measure in columns for part in "prf"]
            averages, statistics = _rouge(evaluation, run, engine, resamples)
            notes.update(engine=engine, mean="resampled" if averages else "plain")
        else:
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
    return SystemScores(scores, per_example, evaluation.corpus.ids, run.count_empty(), signature)


def compare(
    systems: Systems,
    references: Source,
    settings: Settings = DEFAULTS,
    *,
    articles: Source | None = None,
) -> Comparison:
    """Test whether systems differ from a baseline by more than chance, as ``cbsum compare`` does.

    Args:
        systems: Each system's summaries by its name, in any form that ``score`` takes, or
            ``Seeds`` of them. The first is the baseline.
        references: As for ``score``.
        settings: The metrics, their settings and the number of resamples.
        articles: As for ``score``.

    Returns:
        Each system's F1 of each ROUGE and its other scores, with their gains over the baseline.

    Raises:
        CbsumError: If the texts cannot be read or paired.
    """
    evaluation = Evaluation.read(systems, references, articles, settings)
    return compare_scores(evaluation, settings.resamples or COMPARE_RESAMPLES)


def compare_scores(evaluation: Evaluation, resamples: int) -> Comparison:
    """The same for texts that are already read."""
    settings = evaluation.settings
    metrics, seed = settings.metrics, settings.seed

    def statistics(run: Texts) -> Statistics:
        parts = {metric: evaluation.statistics(run, metric) for metric in metrics}
        if "rouge" in parts:
            parts["rouge"] = Statistics(parts["rouge"].rows[:, 2::3])
        return side_by_side(list(parts.values()))

    titles = measure_titles([name for metric in metrics for name in settings.measures(metric)])
    signature = evaluation.signature(f"resamples:{resamples}", f"seed:{seed}")
    comparison = compare_by(statistics, evaluation.systems, titles, resamples, seed, signature)
    lower = [name for name, function in evaluation.functions.items() if function.lower_is_better]
    return replace(comparison, lower_is_better=lower)


def _rouge(
    evaluation: Evaluation, run: Texts, engine: Engine, resamples: int
) -> tuple[list[Estimate], Statistics | None]:
    """The averages that an original program prints, if one is meant, and each example's scores."""
    for file in (run, evaluation.references) if engine != "builtin" else ():
        check_lengths(file.path, file.texts())
    settings, lines = evaluation.settings, evaluation.corpus.positions or range(len(run.examples))
    max_ngram = settings.max_ngram or 2
    if engine == "files2rouge":
        texts, stemming = (run.texts(), evaluation.references.texts()), settings.stemmer != "none"
        return files2rouge.run_tool(
            *texts, lines, eos=settings.eos, max_ngram=max_ngram, stemming=stemming
        ), None
    if engine == "perl":
        averages, rows = run_script(
            evaluation.rouge, *evaluation.rouge_input(run), resamples, max_ngram
        )
    else:
        averages, rows = [], evaluation.statistics(run, "rouge").rows
    if settings.preset:
        averages = files2rouge.tool_averages(rows, lines)
    return averages, Statistics(rows)
