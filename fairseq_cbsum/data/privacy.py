"""What a model may pass on of its data.

A word is public if at least two different training articles have it, in themselves or in their
summaries. Any other word is private: it may be a name or a password, and the pointer copies it.
A dictionary marks a private word with a count of 0.
"""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.dictionary import FILLER, WordList, filler

logger = logging.getLogger(__name__)

_PATH_FLAG = re.compile(r"(path|file|dir|directory|folder|root|(?:^|_)(?:data|log|codes))s?$")
# A letter and a separator, or a file's extension. A fraction such as 2/3 is no path.
_PATH_VALUE = re.compile(r"^(?=.*[^\W\d]).*[/\\]|^~|\.[^\W\d]\w*$", re.DOTALL)


class Occurrences:
    """Where the ids from 0 to ``size`` occur.

    Attributes:
        counts: How often each does.
        article: The fingerprint of an article that has it.
        is_public: Whether another article has it too.
    """

    def __init__(self, size: int) -> None:
        self.counts = np.zeros(size, np.int64)
        self.article = np.zeros(size, np.uint64)
        self.is_public = np.zeros(size, bool)

    def add(self, ids: NDArray[Any], articles: NDArray[np.uint64]) -> None:
        """Count ``ids``, each of which stands in the article at its place in ``articles``."""
        is_new = self.counts[ids] == 0
        self.article[ids[is_new]] = articles[is_new]
        self.is_public[ids[self.article[ids] != articles]] = True
        self.counts += np.bincount(ids, minlength=len(self.counts))


def blank_private(words: WordList, dictionary: WordList | None) -> WordList:
    """A model's ``words`` with a filler for each private one, so that the others keep their ids.

    The marked ``dictionary`` of its data, which starts with them, may know more than their counts.
    """
    is_public = (dictionary or words).is_public()
    blanked = WordList(list(words.words), list(words.counts))
    for index in range(len(words.words)):
        if not is_public[index]:
            blanked.words[index], blanked.counts[index] = filler(index), 0
    pairs = zip(words.words, blanked.words, strict=True)
    if count := sum(old != new and not FILLER.fullmatch(old) for old, new in pairs):
        logger.warning(f"left out {count:,} words that fewer than two training articles have")
    return blanked


def without_paths(flags: Mapping[str, Any], checkpoint: Path) -> dict[str, Any]:
    """``flags`` with an empty text in place of each path. A user's own flags do not say which
    hold one, so that is read from a flag's name and value, and from the files that exist."""
    # A relative path starts wherever training did.
    folders = [Path(), *checkpoint.absolute().parents]

    def cleaned(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: cleaned(str(key), item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [cleaned(name, item) for item in value]
        if not isinstance(value, str):
            return value
        is_file = any(os.path.isfile(folder / value) for folder in folders)
        return "" if is_file or names_a_path(name) or _PATH_VALUE.search(value) else value

    return {name: cleaned(name, value) for name, value in flags.items()}


def names_a_path(flag: str) -> bool:
    """Whether the name of a ``flag``, such as ``log_file``, says that it holds a path."""
    return bool(_PATH_FLAG.search(flag))
