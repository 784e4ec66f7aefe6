"""A split of a data folder as JSON Lines, for the commands that need whole articles."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.folder import DataFolder, Split
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.symbols import CONTROL_SYMBOLS
from fairseq_cbsum.text.atomic import atomic_file
from fairseq_cbsum.text.summaries import read_summaries


def _open(folder: DataFolder, split: str) -> Split:
    found = folder.open_split(split)
    if found.summaries is None:
        raise CbsumError(f"{folder.path}: the {split} split has no summaries to score against")
    return found


def check_texts(data: str, split: str, references: str | None) -> None:
    """Refuse a split without summaries, and ``references`` that are not one for each article."""
    count = len(_open(DataFolder(data), split).articles)
    if references:
        found = read_summaries(references, "reference")
        if len([x for x in found.examples if x != [""]]) > count or len(found.examples) < count:
            raise CbsumError(
                f"the {split} split of {data} has {count:,} summaries and {references} has "
                f"{len(found.examples):,}"
            )


def write_texts(data: str, split: str, path: Path) -> None:
    folder = DataFolder(data)
    articles, summaries = _open(folder, split)
    assert summaries is not None
    dictionary = WordList.read(folder.dictionary)
    words, scheme = [*CONTROL_SYMBOLS, *dictionary.words], dictionary.subword_scheme()
    if folder.text_settings and folder.text_settings.bpe_codes:
        scheme = "subword_nmt"

    def text(ids: NDArray[np.int64]) -> str:
        line = " ".join(words[i] for i in ids[:-1].tolist())
        if scheme == "sentencepiece":
            return line.replace(" ", "").replace("▁", " ").strip()
        return line.replace("@@ ", "") if scheme else line

    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        for index in range(len(articles)):
            record = {"article": text(articles[index]), "summary": text(summaries[index])}
            print(json.dumps(record, ensure_ascii=False), file=file)
