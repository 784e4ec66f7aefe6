"""A split of a data folder as JSON Lines, for the commands that need whole articles."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.symbols import CONTROL_SYMBOLS


def write_texts(data: str, split: str, path: Path) -> None:
    folder = DataFolder(data)
    articles, summaries = folder.open_split(split)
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
