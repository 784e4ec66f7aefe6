"""The report: one offline page with scores, learning curves and examples."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.analysis.page import render_page, shown_examples
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import read_lines
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.metrics import Comparison, Seeds, Settings
from fairseq_cbsum.metrics.analyses import Abstraction, Repetition
from fairseq_cbsum.metrics.comparison import describe_chance
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, read_corpus, runs_by_system
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import DEFAULTS
from fairseq_cbsum.text.sentences import rule_for_style
from fairseq_cbsum.train.stages import EPOCHS, TRAINING, parse_log

TITLE = "Summarization report"
EXAMPLES = 20
# The page holds attention in so many parts of 1.
ATTENTION_STEPS = 10_000
# Neighbours are averaged in a curve with more points.
CURVE_POINTS = 400

_CURVE_TITLES = {
    "loss": "loss",
    "nll_loss": "negative log-likelihood",
    "pointer_loss": "pointer decoder's loss",
    "closed_book_loss": "closed-book decoder's loss",
    "second_pointer_loss": "second pointer decoder's loss",
    "coverage_loss": "coverage loss",
    "p_gen": "mean p_gen",
    "greedy_reward": "reward of the greedy summary",
    "greedy_length": "length of the greedy summary",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
}


@dataclass(frozen=True)
class Report:
    """A page, and the comparisons in its tables.

    Attributes:
        html: The whole page, which loads nothing else.
        scores: ROUGE and the other metrics of the settings.
        repetition: What ``analyze_repetition`` gives.
        abstraction: What ``analyze_abstraction`` gives.
    """

    html: str = field(repr=False)
    scores: Comparison
    repetition: Comparison
    abstraction: Comparison

    def save(self, path: FilePath) -> None:
        """Write the page to ``path``, where it appears whole or not at all."""
        with atomic_file(path) as file:
            file.write(self.html)


def make_report(
    systems: Systems,
    articles: Source,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    models: Mapping[str, FilePath] | None = None,
    logs: Mapping[str, FilePath | Seeds] | None = None,
    examples: int | Sequence[str] = EXAMPLES,
    title: str = TITLE,
    device: str = "cpu",
    user_dir: FilePath | None = None,
) -> Report:
    """Make the page of ``cbsum report``, not yet saved.

    Args:
        systems: Each system's summaries by its name.
        articles: The test set's articles.
        references: Its references, if the file of the articles does not hold them.
        settings: The metrics and their settings.
        models: The model that wrote a system's summaries, by the system's name, to look inside it.
        logs: By name, logs of ``fairseq-train`` or folders of ``cbsum train`` to draw.
        examples: How many examples to draw at random, or the ids of those to show.
        title: The page's heading.
        device: Where the models run, such as "cpu" or "cuda:1".
        user_dir: A folder of Python code to import first, for models with parts of your own.
    """
    models = models or {}
    for name in models:
        if name not in systems:
            names = ", ".join(map(repr, systems))
            raise CbsumError(f"--model {name}: expected NAME=CHECKPOINT, with one of {names}")
    trainings = read_logs(logs) if logs else []
    references = articles if references is None else references
    corpus = read_corpus(systems, settings, articles, references)
    if isinstance(examples, int):
        positions = sorted(corpus.sample(examples, random.Random(settings.seed)))
    else:
        positions = _positions(corpus.ids, examples)
    shown = shown_examples(corpus, positions)
    # What the page has of each system, for each example.
    cards: dict[str, list[dict[str, Any]]] = {name: [{} for _ in shown] for name in systems}
    for name, path in models.items():
        from fairseq_cbsum.analysis.inspection import inspect
        from fairseq_cbsum.checkpoints.model import TrainedModel

        model = TrainedModel.load(path, device, user_dir=user_dir)
        pairs = [(example.article, example.summaries[name]) for example in shown]
        tokenised = rule_for_style(corpus.systems[name][0].summaries()) == "stops"
        cards[name] = inspect(model, pairs, tokenised, ATTENTION_STEPS)

    scores = evaluate(corpus.systems, corpus, settings.load_metrics())
    repetition = evaluate(corpus.systems, corpus, [Repetition()])
    abstraction = evaluate(corpus.systems, corpus, [Abstraction()])
    for name in systems:
        rouge = [x for key, x in scores.per_example(name).items() if re.fullmatch(r"rouge.", key)]
        for card, example, i in zip(cards[name], shown, positions, strict=True):
            card |= {"name": name, "text": example.summaries[name]}
            card["rouge"] = [round(values[i], 1) for values in rouge]
    data = {
        "note": f"{describe_chance(scores.resample_seeds)} {scores.pairs:,} examples. "
        f"Signature: {scores.signature}",
        "tables": [
            _table("Against the references", scores),
            _table("Repetition", repetition),
            _table("Abstraction", abstraction),
        ],
        "logs": [{"name": log.name, "notFinite": log.not_finite} for log in trainings],
        "charts": _charts(trainings),
        "attentionSteps": ATTENTION_STEPS,
        "examples": [
            {"id": x.id, "article": x.article, "references": x.references, "systems": its_cards}
            for x, *its_cards in zip(shown, *cards.values(), strict=True)
        ],
    }
    page = render_page("report", title, data, scripts=["charts", "examples"])
    return Report(page, scores, repetition, abstraction)


def _positions(ids: Sequence[str], wanted: Sequence[str]) -> list[int]:
    for name in wanted:
        if name not in ids:
            raise CbsumError(f"--ids: no example is {name!r}; the first one is {ids[0]!r}")
    return [ids.index(name) for name in dict.fromkeys(wanted)]


def _table(caption: str, comparison: Comparison) -> dict[str, Any]:
    """The figures of ``comparison``, as ``--json`` gives them, for the page's script to lay out."""
    rows: dict[str, list[Any]] = {system: [system] for system in comparison.results}
    for name, measure in comparison.measures.items():
        places = measure.places([x[name].score.value for x in comparison.results.values()])
        for system, results in comparison.results.items():
            style = {"decimals": places, "best": measure.best, "mark": results[name].mark}
            rows[system].append(results[name].to_dict(digits=12) | style)
    columns = [measure.title for measure in comparison.measures.values()]
    return {"caption": caption, "columns": columns, "rows": list(rows.values())}


class Point(NamedTuple):
    """A measure's mean over the entries of a log from the update ``first`` to ``update``."""

    update: int
    value: float
    first: int


class Curve(NamedTuple):
    """One measure on one split. A new stretch starts where a run resumes an earlier checkpoint."""

    measure: str
    split: str
    stretches: list[list[Point]]


class Log(NamedTuple):
    """A training's curves, and how many of its figures were NaN or infinite and are left out."""

    name: str
    curves: list[Curve]
    not_finite: int


def read_logs(groups: Mapping[str, FilePath | Seeds]) -> list[Log]:
    """Read log files, or folders of ``cbsum train``, which have a log for each stage."""
    logs = []
    for name, runs in runs_by_system(groups).items():
        for number, path in enumerate(map(Path, map(str, runs)), 1):
            label = f"{name} {number}" if len(runs) > 1 else name
            files = [path]
            if path.is_dir():
                files = sorted([*path.glob("train.log"), *path.glob("*/train.log")])
            if not files:
                raise CbsumError(f"{path}: neither it nor a folder in it has a train.log")
            for file in files:
                logs.append(read_log(" ".join([label, *file.relative_to(path).parts[:-1]]), file))
    return logs


def read_log(name: str, path: str | Path) -> Log:
    """The curves in the log of ``fairseq-train`` at ``path``, under the label ``name``."""
    found: dict[tuple[str, str], list[list[Point]]] = {}
    not_finite = 0
    for split, update, figures in parse_log(line.text for line in read_lines(path)):
        if "pointer_loss" in figures:
            # It is the mix in training but the pointer's in validation, so no chart can hold both.
            figures.pop("loss", None)
        for measure in _CURVE_TITLES.keys() & figures.keys():
            if not math.isfinite(figures[measure]):
                not_finite += 1
                continue
            stretches = found.setdefault((measure, split), [])
            if not stretches or update < stretches[-1][-1].update:
                stretches.append([])
            stretches[-1].append(Point(update, figures[measure], update))
    if not found and not not_finite:
        raise CbsumError(f"{path}: has none of fairseq-train's lines of progress")
    curves = []
    for (measure, split), stretches in sorted(found.items()):
        # An epoch's mean only stands in where the log has nothing finer.
        if split != EPOCHS or (measure, TRAINING) not in found:
            shown = TRAINING if split == EPOCHS else split
            curves.append(Curve(measure, shown, [_thinned(points) for points in stretches]))
    return Log(name, curves, not_finite)


def _thinned(points: list[Point]) -> list[Point]:
    size = math.ceil(len(points) / CURVE_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [
        Point(group[-1].update, round(sum(x.value / len(group) for x in group), 4), group[0].update)
        for group in groups
    ]


def _charts(logs: Sequence[Log]) -> list[dict[str, Any]]:
    lines: dict[str, list[dict[str, Any]]] = {measure: [] for measure in _CURVE_TITLES}
    for index, log in enumerate(logs):
        for measure, split, stretches in log.curves:
            line = {"log": index, "split": split, "training": split == TRAINING}
            lines[measure] += [line | {"points": points} for points in stretches]
    return [{"title": _CURVE_TITLES[name], "lines": x} for name, x in lines.items() if x]
