"""Faults of a plan are refused at once, and not after the days that earlier jobs may take."""

from collections.abc import Sequence

from fairseq_cbsum.analysis.squad import read_squad
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.evaluation import analysis_flags
from fairseq_cbsum.experiment.jobs import Job, Layout
from fairseq_cbsum.experiment.plan import Plan, TestSet
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.corpus import read_corpus
from fairseq_cbsum.recipes.check import check_decoding
from fairseq_cbsum.recipes.flags import at_place, flag_words
from fairseq_cbsum.recipes.run import Training

# A model's vocabulary is not known before its training, but no recipe chooses a smaller one.
_LEAST_VOCABULARY = 50


def check_plan(layout: Layout, jobs: Sequence[Job]) -> None:
    """Check the test sets of the plan in ``layout``, and the trainings of unfinished ``jobs``."""
    plan = layout.plan
    for name, test in plan.tests.items():
        with at_place(f"{plan.path}: tests.{name}"):
            check_decoding(test.data, test.decode)
            for kind in test.analyses:
                analysis_flags(kind, test)
            _check_files(plan, test)
    runs = {job.runs[0].system.name: job.runs[0] for job in jobs if layout.missing(job)}
    for name, run in runs.items():
        if run.system.train:
            with at_place(f"{plan.path}: systems.{name}"):
                Training(layout.training_options(run)).check()


def _check_files(plan: Plan, test: TestSet) -> None:
    settings, folder = Settings.from_flags(flag_words(test.score)), DataFolder(test.data)
    articles, summaries = folder.open_split(test.split)
    if summaries is None:
        raise CbsumError(f"the {test.split} split of {test.data} has no summaries")
    if test.data != plan.data and _first_words(folder) != _first_words(DataFolder(plan.data)):
        raise CbsumError(
            f"{test.data} has another vocabulary than the training data; "
            f"make it with `cbsum preprocess --vocab {plan.data}`"
        )
    paths = (system.files.get(test.name) for system in plan.systems.values() if system.files)
    files = [read_corpus({path: path}, settings).runs[0] for path in paths if path]
    if test.references:
        files += read_corpus(None, settings, references=test.references).files
    for file in files:
        # Blank lines may end a text file.
        if len(file.examples) < len(articles) or any(map(any, file.examples[len(articles) :])):
            raise CbsumError(
                f"the {test.split} split of {test.data} has {len(articles):,} summaries and "
                f"{file.path} has {len(file.examples):,}"
            )
    for squad in test.saliency.get("--squad", ()):
        read_squad(squad)


def _first_words(folder: DataFolder) -> list[str]:
    return WordList.read(folder.dictionary).first(_LEAST_VOCABULARY).words
