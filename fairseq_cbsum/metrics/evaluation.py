"""``evaluate``, which every command's scores come from, and ``score`` and ``compare`` on it."""

import csv
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError, check_choice, check_limit
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.limits import MAX_RESAMPLED_SCORES
from fairseq_cbsum.metrics import significance
from fairseq_cbsum.metrics.comparison import Comparison, compare_statistics
from fairseq_cbsum.metrics.corpus import Corpus, FilePath, Source, Systems, read_corpus
from fairseq_cbsum.metrics.metric import Measure, Metric, is_own
from fairseq_cbsum.metrics.programs import Engine, original_rouge
from fairseq_cbsum.metrics.rouge import RougeMetric
from fairseq_cbsum.metrics.settings import COMPARE_RESAMPLES, DEFAULTS, Settings
from fairseq_cbsum.metrics.significance import RESAMPLES, Array, Estimate, Statistics
from fairseq_cbsum.text import printable
from fairseq_cbsum.text.tables import Table

logger = logging.getLogger(__name__)


def evaluate(
    systems: Mapping[str, Sequence[Any]],
    corpus: Corpus,
    metrics: Sequence[Metric],
    in_parts: bool = False,
) -> Comparison:
    """Measure each system with each metric, and test it against the first system.

    Args:
        systems: Each system's runs, one for each seed: ``corpus.systems``, or models for metrics
            that look inside them. A run has a ``path``.
        corpus: The test set. Its settings give the number of resamples and the seed.
        metrics: What to measure.
        in_parts: Whether to give precision and recall beside F1.

    Returns:
        The scores, their intervals and the paired tests, with each example's own scores.

    Raises:
        CbsumError: If a metric cannot be computed for these texts.
    """
    resamples, seed = corpus.settings.resamples or RESAMPLES, corpus.settings.seed
    measures = {name: x for metric in metrics for name, x in metric.names(in_parts).items()}
    size, place = len(systems) * len(measures) * resamples, f"{len(systems)} systems"
    check_limit(place, size, MAX_RESAMPLED_SCORES, "resampled scores", "lower --resamples")
    statistics = {
        name: [_statistics(run, corpus, metrics, in_parts) for run in runs]
        for name, runs in systems.items()
    }
    single = [name for name, runs in systems.items() if len(runs) == 1]
    has_seeds = len(single) < len(systems)
    resampling = [f"resamples:{resamples}", f"seed:{seed}"]
    if has_seeds:
        resampling.insert(0, "resampled:examples+seeds")
    if has_seeds and single:
        logger.info(f"note: one run tells nothing of the seeds' variance: {', '.join(single)}")
    return Comparison(
        results=compare_statistics(statistics, measures, resamples, seed),
        titles={name: measure.title for name, measure in measures.items()},
        files={name: [str(run.path) for run in runs] for name, runs in systems.items()},
        pairs=len(next(iter(statistics.values()))[0].rows),
        resamples=resamples,
        signature=_signature(metrics, corpus, resampling),
        resample_seeds=has_seeds,
        lower_is_better=[x for x in measures if is_own(x) and measures[x].best == "lowest"],
        measures=measures,
        statistics=statistics,
    )


def _statistics(run: Any, corpus: Corpus, metrics: Sequence[Metric], in_parts: bool) -> Statistics:
    columns = []
    for metric in metrics:
        found = metric.statistics(run, corpus)
        only_f1 = metric.has_parts and not in_parts
        columns.append(Statistics(found.rows[:, 2::3]) if only_f1 else found)
    return significance.side_by_side(columns)


def _signature(metrics: Sequence[Metric], corpus: Corpus, method: Sequence[str]) -> str:
    parts = [part for metric in metrics for part in metric.signature(corpus)]
    parts += [corpus.raw_signature() for metric in metrics if metric.needs_raw_text]
    if any(metric.needs_references for metric in metrics):
        parts += corpus.signature()
    return "|".join(dict.fromkeys([*parts, *method, f"cbsum:{__version__}"]))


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
        measures: How tables show each measure.
    """

    scores: dict[str, Estimate]
    per_example: dict[str, Array] = field(repr=False)
    ids: list[str] = field(repr=False)
    empty: int
    signature: str
    measures: Mapping[str, Measure] = field(default_factory=dict, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that ``cbsum score --json`` prints."""
        scores: dict[str, Any] = {}
        intervals: dict[str, Any] = {}
        for name, estimate in self.scores.items():
            value, *interval = (round(number, 8 if is_own(name) else 4) for number in estimate)
            measure, _, part = name.rpartition("_")
            if name in self.measures:
                scores[name], intervals[name] = value, interval
            else:
                scores.setdefault(measure, {})[part] = value
                intervals.setdefault(measure, {})[part] = interval
        counts = {"pairs": len(self.ids), "empty": self.empty}
        return {**scores, "intervals": intervals, "signature": self.signature, **counts}

    def to_table(self) -> str:
        """The text that ``cbsum score`` prints."""
        has_parts = self.scores.keys() != self.measures.keys()
        header = ["", "F1", "precision", "recall"] if has_parts else ["", "score"]
        rows = [header]
        for name, measure in self.measures.items():
            names = [name] if name in self.scores else [f"{name}_{part}" for part in "fpr"]
            row = [measure.title]
            for found in map(self.scores.__getitem__, names):
                row.append(significance.with_interval(found, "", measure.places([found.value])))
            rows.append(row + [""] * (len(header) - len(row)))
        counts = f"pairs: {len(self.ids)}, empty summaries: {self.empty}; 95% intervals in brackets"
        return Table(rows, notes=[counts], signature=self.signature).render()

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
        articles: The articles, for a metric that takes them or restores capitals from them.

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
    metrics = settings.load_metrics()
    corpus = _read({"hypotheses": hypotheses}, references, articles, settings, metrics)
    (run,) = corpus.runs
    method: list[str] = []
    scores: dict[str, Estimate] = {}
    per_example: dict[str, Array] = {}
    remaining = metrics
    if isinstance(metrics[0], RougeMetric):
        # The original programs print the mean of their own resamples, and the preset does too.
        is_original = engine != "builtin" or settings.preset
        method += [f"engine:{engine}", "mean:resampled" if is_original else "mean:plain"]
        if is_original:
            scores, per_example = original_rouge(engine, metrics[0], run, corpus)
            remaining = metrics[1:]
    if remaining or not settings.preset:
        method.append(f"resamples:{settings.resamples or RESAMPLES}")
    if remaining:
        comparison = evaluate(corpus.systems, corpus, remaining, in_parts=True)
        scores |= {name: result.score for name, result in comparison.results["hypotheses"].items()}
        per_example |= comparison.per_example("hypotheses")
        method.append(f"seed:{settings.seed}")
    signature = _signature(metrics, corpus, method)
    measures = {name: x for metric in metrics for name, x in metric.measures.items()}
    return SystemScores(scores, per_example, corpus.ids, run.count_empty(), signature, measures)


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
    settings = replace(settings, resamples=settings.resamples or COMPARE_RESAMPLES)
    metrics = settings.load_metrics()
    corpus = _read(systems, references, articles, settings, metrics)
    return evaluate(corpus.systems, corpus, metrics)


def _read(
    systems: Systems,
    references: Source,
    articles: Source | None,
    settings: Settings,
    metrics: Sequence[Metric],
) -> Corpus:
    """The articles are read only if a metric takes them, or reads raw text."""
    readers = [name for metric in metrics if metric.needs_articles for name in metric.measures]
    if readers and articles is None:
        raise CbsumError(f"the metric {readers[0]} takes the article; give --articles FILE")
    is_raw = any(metric.needs_raw_text for metric in metrics)
    is_file = isinstance(references, str | Path) and Path(references).is_file()
    if is_raw and is_file and articles is None:
        # Capitals come from the articles, which the references' file may have too.
        with suppress(CbsumError):
            found = read_corpus(None, settings, references, references).files
            articles = references if found[0].examples != found[1].examples else None
    return read_corpus(systems, settings, articles if readers or is_raw else None, references)
