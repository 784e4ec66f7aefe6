"""Faults of a plan are refused at once, and not after the days that earlier jobs may take."""

from collections.abc import Sequence

from fairseq_cbsum.analysis.squad import read_squad
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.evaluation import analysis_flags
from fairseq_cbsum.experiment.jobs import Job, Layout
from fairseq_cbsum.experiment.plan import Plan, TestSet
from fairseq_cbsum.io.options import Notes
from fairseq_cbsum.io.pairing import pair_up
from fairseq_cbsum.io.texts import Texts
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.corpus import read_corpus
from fairseq_cbsum.recipes.flags import at_place, flag_words

# A model's vocabulary is not known before its training, but no recipe chooses a smaller one.
_LEAST_VOCABULARY = 50


def check_plan(layout: Layout, jobs: Sequence[Job], import_code: bool) -> None:
    """Check the test sets of a plan, and the flags of its unfinished jobs.

    Args:
        layout: The plan and its files.
        jobs: The jobs that are about to run.
        import_code: Whether the plan's code may be imported. If not, the flags that depend on
            that code are not checked.
    """
    from fairseq_cbsum.recipes.check import check_decoding
    from fairseq_cbsum.recipes.run import Training

    plan = layout.plan
    for name, test in plan.tests.items():
        with at_place(f"{plan.path}: tests.{name}"):
            for kind in test.analyses:
                analysis_flags(kind, test)
            _check_files(plan, test)
    unfinished = {run.system.name: run for job in jobs for run, _ in layout.missing(job)}
    for name, run in unfinished.items():
        if not run.system.train or (run.system.imports and not import_code):
            continue
        with at_place(f"{plan.path}: systems.{name}"):
            flags = Training(layout.training_options(run)).decoding_flags(run.system.stage)
        for test in plan.tests.values():
            if import_code or not test.imports:
                with at_place(f"{plan.path}: tests.{test.name}"):
                    check_decoding(test.data, flags | test.decode)


def unmatched_ids(plan: Plan) -> list[str]:
    """A warning for each of the ``plan``'s files of summaries whose ids match nothing."""
    warnings = []
    for test in plan.tests.values():
        references, files = _read_files(plan, test)
        for file in files:
            if _has_ids(file) and not (references and _has_ids(references)):
                warnings.append(
                    f"The ids in {file.path} are not used, since the references of {test.name} "
                    "have none: its summaries are taken to be in the order of the split. To match "
                    f"them by id, set `references` in [tests.{test.name}] to a file with the ids."
                )
    return warnings


def _has_ids(file: Texts) -> bool:
    return bool(file.ids) and file.format != "fairseq"


def _read_files(plan: Plan, test: TestSet) -> tuple[Texts | None, list[Texts]]:
    settings = Settings.from_flags(flag_words(test.score))
    paths = (system.files.get(test.name) for system in plan.systems.values() if system.files)
    files = [read_corpus({path: path}, settings).runs[0] for path in paths if path]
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
    for file in filter(None, (references, *files)):
        # Blank lines may end a text file.
        if len(file.examples) < len(articles) or any(map(any, file.examples[len(articles) :])):
            raise CbsumError(
                f"the {test.split} split of {test.data} has {len(articles):,} summaries and "
                f"{file.path} has {len(file.examples):,}"
            )
    if references:
        pair_up([references], files, Notes())
    for squad in test.saliency.get("--squad", ()):
        read_squad(squad)


def _first_words(folder: DataFolder) -> list[str]:
    return WordList.read(folder.dictionary).first(_LEAST_VOCABULARY).words
