"""Faults of a test set's files that would otherwise show only after a training."""

from fairseq_cbsum.analysis.corpus import Fields
from fairseq_cbsum.analysis.squad import read_squad
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.plan import Plan, TestSet
from fairseq_cbsum.io.summaries import read_summaries

# A model's vocabulary is not known before its training, but no recipe chooses a smaller one.
_LEAST_VOCABULARY = 50


def check_test_files(plan: Plan, test: TestSet, fields: Fields) -> None:
    folder = DataFolder(test.data)
    articles, summaries = folder.open_split(test.split)
    if summaries is None:
        raise CbsumError(f"the {test.split} split of {test.data} has no summaries")
    if test.data != plan.data and _first_words(folder) != _first_words(DataFolder(plan.data)):
        raise CbsumError(
            f"{test.data} has another vocabulary than the training data; "
            f"make it with `cbsum preprocess --vocab {plan.data}`"
        )
    paths = (x.files.get(test.name) for x in plan.systems.values() if x.files)
    files = [read_summaries(path, "hypothesis", fields.hypothesis) for path in paths if path]
    if path := test.references:
        files.append(read_summaries(path, "reference", fields.reference, fields.reference_lists))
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
