"""Faults of a plan are refused at once, and not after the days that earlier jobs may take."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_cbsum.analysis.squad import read_squad
from fairseq_cbsum.checkpoints.export import read_description
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.experiment.evaluation import analysis_flags
from fairseq_cbsum.experiment.jobs import Job, Layout, Run
from fairseq_cbsum.experiment.parts import TestSet
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.experiment.summarize_flags import check_summarize_flags, unused
from fairseq_cbsum.io.lines import Notes
from fairseq_cbsum.io.pairing import Texts, pair_up
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.corpus import read_corpus
from fairseq_cbsum.metrics.evaluation import check_metrics

# A model's vocabulary is not known before its training, but no recipe chooses a smaller one.
_LEAST_VOCABULARY = 50


def check_plan(layout: Layout, jobs: Sequence[Job], import_code: bool) -> None:
    """Check the test sets of a plan, and the flags and the needs of its unfinished jobs.

    Args:
        layout: The plan and its files.
        jobs: The jobs that are about to run.
        import_code: Whether the plan's code may be imported. If not, the flags that depend on
            that code are not checked.
    """
    plan = layout.plan
    for name, test in plan.tests.items():
        with at_place(f"{plan.path}: tests.{name}"):
            for kind in test.analyses:
                analysis_flags(kind, test)
            _check_files(plan, test)
    unfinished = [missing for job in jobs for missing in layout.missing(job)]
    trains = any(run.system.makes_model for run, _ in unfinished)
    for name, test in {test.name: test for _, test in unfinished if test}.items():
        with at_place(f"{plan.path}: tests.{name}"):
            check_metrics(test.settings, import_code=import_code)
            if import_code and trains:
                test.metric_code.try_functions("metric")
    if not import_code:
        with at_place(plan.path):
            layout.code([job for job in jobs if layout.missing(job)]).require_modules()
    # A trained system's seeds have the same flags, but existing models are all different.
    for run in {(x.system.name, x.system.models and x.seed): x for x, _ in unfinished}.values():
        system = run.system
        if system.has_model and (import_code or not system.rl_code.names):
            tests = plan.tests.values()
            known = [x for x in tests if import_code or not system.decoding_code(x).names]
            _check_decoding(layout, run, known)


def _check_decoding(layout: Layout, run: Run, tests: Sequence[TestSet]) -> None:
    from fairseq_cbsum.experiment.decoding import task_flags
    from fairseq_cbsum.train.check import check_decoding

    path, system = layout.plan.path, run.system
    with at_place(place := f"{path}: systems.{system.name}"):
        if system.models:
            _check_model(layout.checkpoint(run), tests if system.summarize is None else ())
        if system.update:
            _check_update(layout, run, system.update)
        flags = task_flags(layout, run) if system.summarize is None else {}
    for test in tests:
        with at_place(f"{place}.decode" if system.decode else f"{path}: tests.{test.name}"):
            if system.summarize is None:
                check_decoding(test.data, flags | system.decoding(test))
            else:
                check_summarize_flags(system.decoding(test))


def _check_update(layout: Layout, run: Run, update: int) -> None:
    from fairseq_cbsum.train.run import Training

    stages = Training(layout.training_options(run)).stages
    stage = next(x for x in stages if x.name == run.system.stage)
    interval = int(stage.flags["--save-interval-updates"][0])
    if not interval or update % interval:
        raise CbsumError(f"update is {update}, but --save-interval-updates is {interval}")


def _check_model(model: Path, tests: Sequence[TestSet]) -> None:
    """Refuse a ``model`` that cannot be read, or that lacks the vocabulary of the ``tests``."""
    from fairseq_cbsum.checkpoints.checkpoint import Metadata, is_ours, load_safely

    if model.is_dir():
        read_description(model)
    elif is_ours(state := load_safely(str(model))):
        flags = state["cfg"]["model"]
        size, wanted = flags["vocab_size"], Metadata.of(flags, str(model)).fingerprint
        for test in tests:
            words = WordList.read(DataFolder(test.data).dictionary)
            if words.size() < size or words.fingerprint(size) != wanted:
                raise CbsumError(
                    f"{model} has another vocabulary than {test.data}; with "
                    '`summarize = ""` it reads the articles as text'
                )


def plan_warnings(plan: Plan) -> list[str]:
    """The ``decode`` flags of the ``plan`` that one of its systems is decoded without."""
    warnings = []
    for name, system in plan.systems.items():
        flags = (flag for test in plan.tests.values() for flag in unused(test.decode))
        if system.summarize is not None and (left := ", ".join(dict.fromkeys(flags))):
            warnings.append(f"{name} is decoded by cbsum summarize, and so without {left}.")
    return warnings


def _has_ids(file: Texts) -> bool:
    """Ids that only count the examples say no more than their order does."""
    if not file.ids or file.format == "fairseq":
        return False
    ids = [str(name) for name in file.ids]
    return all(ids != [str(n) for n in range(first, first + len(ids))] for first in (0, 1))


def _read_files(plan: Plan, test: TestSet) -> tuple[Texts | None, list[Texts]]:
    settings = replace(test.settings, ignore_empty_reference=False)
    paths = (path for x in plan.systems.values() for path in (x.files or {}).get(test.name, ()))
    files = [read_corpus({path: path}, settings).runs[0] for path in paths]
    if not test.references:
        return None, files
    return read_corpus(None, settings, references=test.references).references, files


def _check_files(plan: Plan, test: TestSet) -> None:
    folder = DataFolder(test.data)
    articles, summaries = folder.open_split(test.split)
    if summaries is None:
        raise CbsumError(f"the {test.split} split of {test.data} has no summaries")
    if test.data != plan.data and _first_words(folder) != _first_words(DataFolder(plan.data)):
        raise CbsumError(
            f"{test.data} has another vocabulary than the training data; "
            f"make it with `cbsum preprocess --vocab {plan.data}`"
        )
    references, files = _read_files(plan, test)
    raw = read_corpus(None, Settings(), articles=test.articles).articles if test.articles else None
    for file in filter(None, (references, raw, *files)):
        # Blank lines may end a text file.
        if len(file.examples) < len(articles) or any(map(any, file.examples[len(articles) :])):
            raise CbsumError(
                f"the {test.split} split of {test.data} has {len(articles):,} summaries and "
                f"{file.path} has {len(file.examples):,}"
            )
    for file in filter(_has_ids, files):
        if not (references and references.ids):
            raise CbsumError(
                f"{file.path} has ids, but the references have none to pair them with; set "
                "`references` to a file with the ids, or remove them if the order is the split's"
            )
    if references:
        pair_up([references], files, Notes())
    for squad in test.saliency.get("--squad", ()):
        read_squad(squad)


def _first_words(folder: DataFolder) -> list[str]:
    return WordList.read(folder.dictionary).first(_LEAST_VOCABULARY).words
