"""The data of the HTML report: tables of scores, learning curves and examples."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fairseq_cbsum.analysis import curves
from fairseq_cbsum.analysis.corpus import Corpus
from fairseq_cbsum.analysis.page import render_page
from fairseq_cbsum.metrics.comparison import Result
from fairseq_cbsum.metrics.evaluation import Evaluation
from fairseq_cbsum.text.boundaries import rule_for_style

if TYPE_CHECKING:
    from fairseq_cbsum.analysis.inspection import Inspection
    from fairseq_cbsum.analysis.models import TrainedModel

# A page holds attention in these parts of 1, and leaves out what rounds to none.
_ATTENTION_STEPS = 10_000
_LEAST_ATTENTION = 2


class Table(NamedTuple):
    """``results`` by system and measure, and the measures' ``titles``."""

    caption: str
    titles: Mapping[str, str]
    results: Mapping[str, Mapping[str, Result]]


class Shown(NamedTuple):
    """A system among the examples: its file's position in the corpus, and its model if given."""

    name: str
    run: int
    model: "TrainedModel | None"


def render_report(
    title: str,
    note: str,
    tables: Sequence[Table],
    logs: Sequence[curves.Log],
    examples: Sequence[Mapping[str, Any]],
) -> str:
    data = {
        "note": note,
        "tables": [_table(table) for table in tables],
        "logs": [log.name for log in logs],
        "charts": [chart for measure in curves.TITLES if (chart := _chart(measure, logs))],
        "attentionSteps": _ATTENTION_STEPS,
        "examples": examples,
    }
    return render_page("report", title, data, scripts=["charts", "examples"])


def describe_examples(
    corpus: Corpus, evaluation: Evaluation, systems: Sequence[Shown], positions: Sequence[int]
) -> list[dict[str, Any]]:
    articles, references = corpus.articles_to_show(positions), corpus.references()
    examples: list[dict[str, Any]] = [
        {"id": corpus.ids[i], "article": article, "references": references[i], "systems": []}
        for i, article in zip(positions, articles, strict=True)
    ]
    for name, run, model in systems:
        summaries, scored = corpus.summaries(run), evaluation.rouge_input(run)
        tokenised = rule_for_style(summaries) == "stops"
        for example, i in zip(examples, positions, strict=True):
            scores = evaluation.settings.rouge.score(scored[0][i], scored[1][i])
            rouge = [round(100 * score.f, 1) for score in scores]
            shown = {"name": name, "text": summaries[i], "rouge": rouge}
            if model is not None:
                from fairseq_cbsum.analysis.inspection import inspect

                shown |= _inside(inspect(model, example["article"], summaries[i], tokenised))
            example["systems"].append(shown)
    return examples


def _table(table: Table) -> dict[str, Any]:
    def cell(result: Result) -> dict[str, Any]:
        gain = result.difference
        test = gain and {"gain": gain.estimate.value, "p": gain.p_randomization}
        return {"score": result.score, "sd": result.deviation, "test": test}

    measures = list(next(iter(table.results.values())))
    return {
        "caption": table.caption,
        "columns": [table.titles[measure] for measure in measures],
        "rows": [[name, *map(cell, found.values())] for name, found in table.results.items()],
    }


def _chart(measure: str, logs: Sequence[curves.Log]) -> dict[str, Any] | None:
    lines = [
        {"log": index, "split": split, "training": split == curves.TRAINING, "points": points}
        for index, log in enumerate(logs)
        for name, split, stretches in log.curves
        for points in stretches
        if name == measure
    ]
    return {"title": curves.TITLES[measure], "lines": lines} if lines else None


def _inside(found: "Inspection") -> dict[str, Any]:
    steps = []
    rows = (found.attention * _ATTENTION_STEPS).round().long().tolist()
    for p_gen, p, row in zip(found.p_gen.tolist(), found.probability.tolist(), rows, strict=True):
        weights = [[position, a] for position, a in enumerate(row) if a >= _LEAST_ATTENTION]
        steps.append({"pGen": round(p_gen, 3), "p": round(p, 3), "attention": weights})
    read = found.attention.size(1)
    recalled = None if found.recalled is None else "\n".join(map(" ".join, found.recalled))
    return {
        "read": found.article[:read],
        "unread": " ".join(found.article[read:]),
        "sentences": found.summary,
        "steps": steps,
        "recalled": recalled,
    }
