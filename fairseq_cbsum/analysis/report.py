"""``make_report``: one offline page with scores, learning curves and examples."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis import curves
from fairseq_cbsum.analysis.measures import compare_abstraction, compare_repetition, paths_by_system
from fairseq_cbsum.analysis.page import ATTENTION_STEPS, articles_to_show, render_page
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.metrics.comparison import (
    Comparison,
    Result,
    decimals,
    describe_chance,
    significance_mark,
)
from fairseq_cbsum.metrics.corpus import Corpus, FilePath, Seeds, Source, Systems, read_corpus
from fairseq_cbsum.metrics.evaluation import Evaluation
from fairseq_cbsum.metrics.scoring import compare_scores
from fairseq_cbsum.metrics.settings import DEFAULTS, RESAMPLES, Settings
from fairseq_cbsum.text.sentences import rule_for_style

TITLE = "Summarization report"
EXAMPLES = 20


@dataclass(frozen=True)
class Report:
    """A page, and the comparisons in its tables.

    Attributes:
        html: The whole page, which loads nothing else.
        scores: ROUGE and METEOR.
        repetition: What ``analyze_repetition`` gives.
        abstraction: What ``analyze_abstraction`` gives.
    """

    html: str = field(repr=False)
    scores: Comparison
    repetition: Comparison
    abstraction: Comparison

    def save(self, path: FilePath) -> None:
        """Write the page.

        Args:
            path: The file, which appears whole or not at all.
        """
        with atomic_file(Path(path)) as file:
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
    """Make the page of ``cbsum report``.

    Args:
        systems: As for ``fairseq_cbsum.metrics.compare``.
        articles: The test set's articles.
        references: Its references, if the file of the articles does not hold them.
        settings: The metrics and their settings.
        models: The model that wrote a system's summaries, by the system's name, to look inside it.
        logs: By name, logs of ``fairseq-train`` or folders of ``cbsum train`` to draw.
        examples: How many examples to draw at random, or the ids of those to show.
        title: The page's heading.
        device: Where the models run, such as "cpu" or "cuda:1".
        user_dir: A folder of Python code to import first, for models with parts of your own.

    Returns:
        The page, not yet saved.

    Raises:
        CbsumError: If a file cannot be read, or the texts cannot be paired.
    """
    models = models or {}
    if strays := [name for name in models if name not in systems]:
        names = ", ".join(map(repr, systems))
        raise CbsumError(f"--model {strays[0]}: expected NAME=CHECKPOINT, with one of {names}")
    trainings = curves.read_logs(paths_by_system(logs) if logs else {})
    references = articles if references is None else references
    corpus = read_corpus(systems, settings, articles, references)
    evaluation = Evaluation(corpus, settings)
    shown = _examples(corpus, evaluation, _positions(corpus, examples, settings.seed))
    for name, path in models.items():
        from fairseq_cbsum.analysis.inspection import inspect
        from fairseq_cbsum.checkpoints.model import TrainedModel

        model = TrainedModel.load(path, device, user_dir=user_dir)
        tokenised = rule_for_style(corpus.systems[name][0].summaries()) == "stops"
        summaries = [example["systems"][list(systems).index(name)] for example in shown]
        texts = [x["article"] for x in shown], [x["text"] for x in summaries]
        for summary, found in zip(summaries, inspect(model, *texts, tokenised), strict=True):
            summary.update(found)
    scores = compare_scores(evaluation, settings.resamples or RESAMPLES)
    repetition = compare_repetition(corpus, settings)
    abstraction = compare_abstraction(corpus, settings)
    higher_is_better = {name: name not in scores.lower_is_better for name in scores.titles}
    data = {
        "note": f"{describe_chance(scores.resample_seeds)} {scores.pairs:,} examples. "
        f"Signature: {scores.signature}",
        "tables": [
            _table("Against the references", scores, higher_is_better),
            _table("Repetition", repetition, dict.fromkeys(repetition.titles, False)),
            _table("Abstraction", abstraction, {}),
        ],
        "logs": [{"name": log.name, "notFinite": log.not_finite} for log in trainings],
        "charts": [chart for measure in curves.TITLES if (chart := _chart(measure, trainings))],
        "attentionSteps": ATTENTION_STEPS,
        "examples": shown,
    }
    page = render_page("report", title, data, scripts=["charts", "examples"])
    return Report(page, scores, repetition, abstraction)


def _positions(corpus: Corpus, examples: int | Sequence[str], seed: int) -> list[int]:
    if isinstance(examples, int):
        return sorted(corpus.sample(examples, random.Random(seed)))
    known = {name: position for position, name in enumerate(corpus.ids)}
    for name in examples:
        if name not in known:
            raise CbsumError(f"--ids: no example is {name!r}; the first one is {corpus.ids[0]!r}")
    return [known[name] for name in dict.fromkeys(examples)]


def _examples(corpus: Corpus, evaluation: Evaluation, positions: list[int]) -> list[dict[str, Any]]:
    assert corpus.references is not None
    articles, references = articles_to_show(corpus, positions), corpus.references.in_sentences()
    examples: list[dict[str, Any]] = [
        {"id": corpus.ids[i], "article": article, "references": references[i], "systems": []}
        for i, article in zip(positions, articles, strict=True)
    ]
    for name, (run, *_) in corpus.systems.items():
        summaries, scored = run.summaries(), evaluation.rouge_input(evaluation.systems[name][0])
        for example, i in zip(examples, positions, strict=True):
            scores = evaluation.rouge.score(scored[0][i], scored[1][i])
            rouge = [round(100 * score.f, 1) for score in scores]
            example["systems"].append({"name": name, "text": summaries[i], "rouge": rouge})
    return examples


def _table(
    caption: str, comparison: Comparison, higher_is_better: Mapping[str, bool]
) -> dict[str, Any]:
    """A measure that is not in ``higher_is_better`` has no better end."""

    def cell(measure: str, result: Result) -> dict[str, Any]:
        test = None
        if result.difference:
            gain, _, p = result.difference
            test = {"gain": gain.value, "p": p, "mark": significance_mark(p)}
            test["verdict"] = _verdict(gain.value > 0, higher_is_better.get(measure))
        places = decimals(measure, (found[measure].score.value for found in results.values()))
        return {"score": result.score, "sd": result.deviation, "test": test, "decimals": places}

    results = comparison.results
    return {
        "caption": caption,
        "columns": list(comparison.titles.values()),
        "rows": [[name, *starmap(cell, found.items())] for name, found in results.items()],
    }


def _verdict(is_higher: bool, higher_is_better: bool | None) -> str:
    if higher_is_better is None:
        return "higher" if is_higher else "lower"
    return "better" if is_higher == higher_is_better else "worse"


def _chart(measure: str, logs: Sequence[curves.Log]) -> dict[str, Any] | None:
    lines = [
        {"log": index, "split": split, "training": split == curves.TRAINING, "points": points}
        for index, log in enumerate(logs)
        for name, split, stretches in log.curves
        for points in stretches
        if name == measure
    ]
    return {"title": curves.TITLES[measure], "lines": lines} if lines else None
