"""Scores, analyses and the report for the summaries of a test set."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis import make_report
from fairseq_cbsum.analysis.flags import Analysis, add_analysis_flags, analyze
from fairseq_cbsum.errors import FlagParser
from fairseq_cbsum.experiment.jobs import Layout, Run, runs_of
from fairseq_cbsum.experiment.plan import TestSet
from fairseq_cbsum.experiment.records import check_replaceable
from fairseq_cbsum.experiment.texts import write_texts
from fairseq_cbsum.metrics import RougeScores, Seeds, Settings, score
from fairseq_cbsum.recipes.flags import first_value, flag_words
from fairseq_cbsum.recipes.launch import Announce

# The files of the test set that each analysis reads.
_BOTH = ("articles", "references")
_INPUTS = {"memory": _BOTH, "saliency": ("references",), "repetition": (), "abstraction": _BOTH}


def evaluate(layout: Layout, run: Run, test: TestSet, announce: Announce) -> dict[str, Any]:
    """Score and analyse the summaries of ``run`` for ``test``, whose files are in ``layout``.

    Returns:
        The parts of its record. ``announce`` is given the command that equals each step.
    """
    summaries, words = str(layout.summaries(run, test)), flag_words(test.score)
    articles = texts_file(layout, test)
    references = test.references or articles
    announce(["cbsum", "score", summaries, references, *words, "--json"])
    scores = score(summaries, references, Settings.from_flags(words))
    outputs = {"score": scores.to_dict()}
    figures = {x: outputs["score"][x]["f"] for x in RougeScores._fields if x in outputs["score"]}
    per_example = {
        name: [round(x, 2) for x in scores.per_example[f"{name}_f"].tolist()] for name in figures
    }
    figures |= {x: value for x, value in outputs["score"].items() if x.startswith("meteor")}
    for kind in test.analyses:
        if kind == "memory" and not run.system.train:
            continue
        path = str(layout.checkpoint(run)) if kind == "memory" else summaries
        inputs = {name: articles if name == "articles" else references for name in _INPUTS[kind]}
        files = flag_words({f"--{name}": [file] for name, file in inputs.items()})
        announce(["cbsum", "analyze", kind, path, *files, *test.analysis_words(kind), "--json"])
        flags = analysis_flags(kind, test, **inputs)
        outputs[kind] = analyze(kind, {path: Seeds(path)}, flags).to_dict()
        (found,) = outputs[kind]["systems"]
        figures |= {name: x["score"] for name, x in found.items() if isinstance(x, dict)}
    return {"figures": figures, "outputs": outputs, "per_example": per_example}


def analysis_flags(kind: Analysis, test: TestSet, **inputs: str) -> argparse.Namespace:
    """The flags that ``test`` gives to the analysis ``kind``, parsed, and its ``inputs``."""
    add_analysis_flags(parser := FlagParser(), kind)
    parser.set_defaults(device="cpu", user_dir=None, **inputs)
    return parser.parse_args(test.analysis_words(kind))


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
    title, files = f"{layout.plan.title}: {test.name}", (texts_file(layout, test), test.references)
    report = make_report(systems, *files, settings, models=models, logs=logs, title=title)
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
