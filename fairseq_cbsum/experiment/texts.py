"""A split of a data folder as JSON Lines, for the steps that need whole articles."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.lead import lead_sentences
from fairseq_cbsum.experiment.records import write_lines
from fairseq_cbsum.io.lines import ReadOptions
from fairseq_cbsum.io.pairs import read_articles
from fairseq_cbsum.symbols import CONTROL_SYMBOLS
from fairseq_cbsum.text.characters import json_line
from fairseq_cbsum.text.subwords import join_subwords


def write_texts(data: str, split: str, path: Path) -> None:
    """Write the pairs of the ``split`` of the folder ``data`` to ``path``, in whole words."""
    folder = DataFolder(data)
    articles, summaries = folder.open_split(split)
    assert summaries is not None
    dictionary = WordList.read(folder.dictionary)
    words = [*CONTROL_SYMBOLS, *dictionary.words]
    scheme = dictionary.subword_scheme(folder.text_settings)

    def text(ids: NDArray[np.int64]) -> str:
        return join_subwords(" ".join(words[i] for i in ids[:-1].tolist()), scheme)

    numbers = range(len(articles))
    pairs = ({"article": text(articles[i]), "summary": text(summaries[i])} for i in numbers)
    write_lines(path, map(json_line, pairs))


def write_lead(texts: str, count: int, path: Path) -> None:
    """Write the first ``count`` sentences of each article in the file ``texts`` to ``path``."""
    leads = lead_sentences(read_articles(texts, ReadOptions()), count)
    write_lines(path, (json_line({"summary": "\n".join(lead)}) for lead in leads))
