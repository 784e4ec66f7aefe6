"""Scores, analyses and the report for the summaries of a test set."""

import argparse
from pathlib import Path
from typing import Any, get_args

from fairseq_cbsum import analysis
from fairseq_cbsum.analysis.measures import State, compare_abstraction, read_checked
from fairseq_cbsum.experiment.jobs import Layout, Run, runs_of
from fairseq_cbsum.experiment.plan import TestSet
from fairseq_cbsum.experiment.plan_file import Analysis
from fairseq_cbsum.experiment.records import check_replaceable
from fairseq_cbsum.experiment.texts import write_texts
from fairseq_cbsum.metrics import Comparison, RougeScores, Seeds, Settings, score
from fairseq_cbsum.metrics.settings import add_reading_flags, add_resampling_flags
from fairseq_cbsum.recipes.flags import FlagParser, first_value, flag_words
from fairseq_cbsum.recipes.launch import Announce


def evaluate(layout: Layout, run: Run, test: TestSet, announce: Announce) -> dict[str, Any]:
    """Score and analyse the summaries of ``run`` for ``test``, whose files are in ``layout``.

    Returns:
        The parts of its record. ``announce`` is given the command that equals each step.
    """
    summaries, words = str(layout.summaries(run, test)), flag_words(test.score)
    references = test.references or texts_file(layout, test)
    announce(["cbsum", "score", summaries, references, *words, "--json"])
    scores = score(summaries, references, Settings.from_flags(words))
    outputs = {"score": scores.to_dict()}
    figures = {x: outputs["score"][x]["f"] for x in RougeScores._fields if x in outputs["score"]}
    per_example = {
        name: [round(x, 2) for x in scores.per_example[f"{name}_f"].tolist()] for name in figures
    }
    figures |= {x: value for x, value in outputs["score"].items() if x.startswith("meteor")}
    for kind in test.analyses:
        if kind != "memory" or run.system.train:
            outputs[kind] = _analyze(kind, layout, run, test, announce).to_dict()
            (found,) = outputs[kind]["systems"]
            figures |= {name: x["score"] for name, x in found.items() if isinstance(x, dict)}
    return {"figures": figures, "outputs": outputs, "per_example": per_example}


def analysis_flags(kind: Analysis, test: TestSet) -> argparse.Namespace:
    """The flags that ``test`` gives to the analysis ``kind``, parsed."""
    add_resampling_flags(parser := FlagParser())
    add_reading_flags(parser)
    if kind == "saliency":
        parser.add_argument("--questions", action="append", default=[])
        for name in ("--squad", "--urls", "--references"):
            parser.add_argument(name)
    if kind == "memory":
        parser.add_argument("--state", choices=get_args(State), default="lstm")
    return parser.parse_args(test.analysis_words(kind))


def _analyze(
    kind: Analysis, layout: Layout, run: Run, test: TestSet, announce: Announce
) -> Comparison:
    flags, articles = analysis_flags(kind, test), texts_file(layout, test)
    path = str(layout.checkpoint(run) if kind == "memory" else layout.summaries(run, test))
    system, settings = {path: path}, Settings.from_flags(flags)
    references = test.references or articles

    def show(*files: str) -> None:
        announce(["cbsum", "analyze", kind, path, *files, *test.analysis_words(kind), "--json"])

    match kind:
        case "memory":
            show("--articles", articles, "--references", references)
            return analysis.analyze_memory(
                system, articles, references, settings, state=flags.state
            )
        case "saliency":
            show("--references", references)
            files = {"questions": flags.questions, "squad": flags.squad, "urls": flags.urls}
            references = flags.references or references
            return analysis.analyze_saliency(system, references, settings, **files)
        case "repetition":
            show()
            return analysis.analyze_repetition(system, settings)
        case "abstraction":
            show("--articles", articles)
            # The articles have no ids, so the references tell which summary is whose.
            corpus = read_checked(system, settings, articles, test.references)
            return compare_abstraction(corpus, settings)


def write_report(layout: Layout, test: TestSet, import_code: bool) -> Path | None:
    """Write the page of the systems in ``layout`` whose summaries for ``test`` are at hand.

    A model with a ``--user-dir`` is looked into only with ``import_code``.
    """
    systems, models, logs = {}, {}, {}
    for name, system in layout.plan.systems.items():
        runs = runs_of(system) if system.has_record(test) else []
        if runs := [run for run in runs if layout.summaries(run, test).exists()]:
            systems[name] = Seeds(*(layout.summaries(run, test) for run in runs))
            if system.train and (checkpoint := layout.checkpoint(runs[0])).exists():
                logs[name] = checkpoint.parent
                options = layout.training_options(runs[0])
                code = first_value(options.rl_flags | options.flags, "--user-dir")
                if code and import_code:
                    from fairseq_cbsum.model.extensions import import_user_dir

                    import_user_dir(code)
                if import_code or not code:
                    models[name] = checkpoint
    if not systems:
        return None
    # METEOR is slow, and already in the tables.
    settings = Settings.from_flags([*flag_words(test.score), "--metrics", "rouge"])
    report = analysis.make_report(
        systems,
        texts_file(layout, test),
        test.references,
        settings,
        models=models,
        logs=logs,
        title=f"{layout.plan.title}: {test.name}",
    )
    page = layout.work / "reports" / f"{layout.plan.name}-{test.name}.html"
    check_replaceable(page, "This page needs JavaScript. It loads nothing from the network.")
    page.parent.mkdir(parents=True, exist_ok=True)
    report.save(page)
    return page


def texts_file(layout: Layout, test: TestSet) -> str:
    """The file in ``layout`` with the articles and summaries of ``test``. It is made if missing."""
    if not (path := layout.texts(test)).exists():
        write_texts(test.data, test.split, path)
    return str(path)
