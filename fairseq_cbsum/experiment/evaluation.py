"""Scores, analyses and the report for the summaries of a test set."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis import make_report
from fairseq_cbsum.analysis.flags import Analysis, add_analysis_flags, analyze
from fairseq_cbsum.errors import CbsumError, FlagParser
from fairseq_cbsum.experiment.jobs import Layout, Run, runs_of
from fairseq_cbsum.experiment.parts import TestSet
from fairseq_cbsum.experiment.records import check_replaceable
from fairseq_cbsum.metrics import Seeds, Settings, score
from fairseq_cbsum.metrics.corpus import read_corpus
from fairseq_cbsum.metrics.evaluation import own_metrics
from fairseq_cbsum.metrics.tokens import REPETITION_TITLES, repetition_statistics
from fairseq_cbsum.train.flags import first_value, flag_words
from fairseq_cbsum.train.launch import Announce

# The files of the test set that each analysis reads.
_BOTH = ("articles", "references")
_INPUTS = {"memory": _BOTH, "saliency": ("references",), "repetition": (), "abstraction": _BOTH}


def evaluate(layout: Layout, run: Run, test: TestSet, announce: Announce) -> dict[str, Any]:
    """Score and analyse the summaries of ``run`` for ``test``, whose files are in ``layout``.

    Returns:
        The parts of its record. ``announce`` is given the command that equals each step.
    """
    summaries, words = str(layout.summaries(run, test)), flag_words(test.score)
    articles = layout.texts(test)
    references = test.references or articles
    functions = own_metrics(test.settings)
    if any(function.takes_article for function in functions.values()):
        words += ["--articles", articles]
    announce(["cbsum", "score", summaries, references, *words, "--json"])
    scores = score(summaries, references, test.settings, articles=articles)
    outputs = {"score": (printed := scores.to_dict())}
    figures, per_example = {}, {}
    for metric in test.settings.metrics:
        for name in test.settings.measures(metric):
            figures[name] = printed[name]["f"] if metric == "rouge" else printed[name]
            if metric == "rouge":
                per_example[name] = [round(x, 2) for x in scores.per_example[f"{name}_f"].tolist()]
            elif metric in functions:
                per_example[name] = [float(f"{x:.6g}") for x in scores.per_example[name]]
    for kind in test.analyses:
        if kind == "memory" and not run.system.has_model:
            continue
        path = str(layout.checkpoint(run)) if kind == "memory" else summaries
        inputs = {name: articles if name == "articles" else references for name in _INPUTS[kind]}
        files = flag_words({f"--{name}": [file] for name, file in inputs.items()})
        announce(["cbsum", "analyze", kind, path, *files, *test.analysis_words(kind), "--json"])
        flags = analysis_flags(kind, test, **inputs)
        flags.user_dir = _user_dir(layout, run)
        outputs[kind] = analyze(kind, {path: Seeds(path)}, flags).to_dict()
        (found,) = outputs[kind]["systems"]
        figures |= {name: x["score"] for name, x in found.items() if isinstance(x, dict)}
        if kind == "repetition":
            (texts,) = read_corpus({path: path}, Settings.from_flags(flags)).runs
            shares = repetition_statistics(texts.summaries()).rows
            per_example |= dict(zip(REPETITION_TITLES, shares.round(2).T.tolist(), strict=True))
    lower = [name for name, function in functions.items() if function.lower_is_better]
    return {
        "figures": figures,
        "lower_is_better": lower,
        "outputs": outputs,
        "per_example": per_example,
    }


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
            if system.has_model and (checkpoint := layout.checkpoint(runs[0])).exists():
                if system.train:
                    logs[name] = checkpoint.parent
                code = _user_dir(layout, runs[0])
                if (import_code or not code) and _can_inspect(checkpoint, code):
                    models[name] = checkpoint
    if not systems:
        return None
    # The other metrics may be slow, and are already in the tables.
    settings = replace(test.settings, metrics=("rouge",))
    title, files = f"{layout.plan.title}: {test.name}", (layout.texts(test), test.references)
    report = make_report(systems, *files, settings, models=models, logs=logs, title=title)
    page = layout.work / "reports" / f"{layout.plan.name}-{test.name}.html"
    check_replaceable(page, "This page needs JavaScript. It loads nothing from the network.")
    page.parent.mkdir(parents=True, exist_ok=True)
    report.save(page)
    return page


def _user_dir(layout: Layout, run: Run) -> str | None:
    flags = run.system.decode | (run.system.summarize or {})
    if run.system.train:
        options = layout.training_options(run)
        flags = options.rl_flags | options.flags
    return first_value(flags, "--user-dir")


def _can_inspect(model: Path, user_dir: str | None) -> bool:
    """Whether the ``model`` is ours, and can read text. Its ``user_dir`` is imported."""
    from fairseq_cbsum.checkpoints.checkpoint import describe, read_checkpoint
    from fairseq_cbsum.checkpoints.model import import_user_dir

    if user_dir:
        import_user_dir(user_dir)
    try:
        return model.is_dir() or bool(describe(read_checkpoint(str(model)), model))
    except CbsumError:
        return False
