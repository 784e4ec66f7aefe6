"""fairseq's dictionary file, and what a model may pass on of its data.

A word is public if at least two different training articles have it, in themselves or in their
summaries. Any other word is private: it may be a name or a password, and the pointer copies it.
A dictionary marks a private word with a count of 0. Paths are private too.
"""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.config import CONTROL_SYMBOLS
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import ReadOptions, read_lines
from fairseq_cbsum.text.tokenizer import TextSettings

logger = logging.getLogger(__name__)

# With this flag fairseq gives a word an id of its own even if an earlier one is spelled alike.
_OWN_ID = " #fairseq:overwrite"
# A dictionary is one of subwords if more than this share of its entries carry a joining mark.
_SUBWORD_SHARE = 0.1
# fairseq's spelling of an id that stands for no word.
FILLER = re.compile(r"madeupword\d+")
# A word that was counted less often is in one article at most.
LEAST_PUBLIC_COUNT = 2
# Running text has under 10% of its words outside a vocabulary of 10,000.
SUSPICIOUS_UNKNOWN = 0.3
_PATH_FLAG = re.compile(r"(path|file|dir|directory|folder|root|(?:^|_)(?:data|log|codes))s?$")
# A letter and a separator, or a file's extension. A fraction such as 2/3 is no path.
_PATH_VALUE = re.compile(r"^(?=.*[^\W\d]).*[/\\]|^~|\.[^\W\d]\w*$", re.DOTALL)


def read_exactly(path: Path) -> str:
    """The UTF-8 file at ``path``. Ids rest on its spelling, which ``read_lines`` may normalise."""
    try:
        with file_errors(path):
            return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CbsumError(f"{path}, byte {error.start}: must be UTF-8") from None


@dataclass(frozen=True)
class WordList:
    """The ``word count`` lines after the control symbols. Word i has id i + 4."""

    words: list[str]
    counts: list[int]

    @classmethod
    def read(cls, path: Path) -> "WordList":
        """The dictionary in the file at ``path``."""
        return cls.parse(read_exactly(path), path)

    @classmethod
    def read_foreign(cls, path: Path, options: ReadOptions) -> "WordList":
        """Another tool's list of words and counts, such as See et al.'s ``vocab``."""
        try:
            content = re.sub(r"\r\n?", "\n", read_exactly(path))
            found = cls.parse(content, path)
        except CbsumError:
            # That one has a count for the empty word, and any may have been through an editor.
            lines = (line.text.strip().replace("\t", " ") for line in read_lines(path, options))
            content = "\n".join(lines)
            found = cls.parse(content, path, lenient=True)
        marked = Counter(re.findall(rf"(?m)^(.+) \d+{_OWN_ID}\s*$", content))
        for word, count in Counter(found.words).items():
            if count > 1 + marked[word]:
                raise CbsumError(f"{path}: lists the word {word!r} twice")
        return found

    @classmethod
    def parse(cls, content: str, path: Path, lenient: bool = False) -> "WordList":
        """With ``lenient``, lines without a word are passed over."""
        words, counts = [], []
        for number, line in enumerate(content.rstrip().split("\n"), 1):
            word, _, count = line.rstrip().removesuffix(_OWN_ID).rpartition(" ")
            if lenient and not word and (not count or count.isdecimal()):
                continue
            if not word or not count.isdecimal() or len(count) > 18:
                raise CbsumError(f'{path}, line {number}: expected "word count", not {line[:40]!r}')
            words.append(word.rstrip(" ") if lenient else word)
            counts.append(int(count))
        if not words:
            raise CbsumError(f"{path}: holds no word")
        return cls(words, counts)

    def dump(self) -> str:
        """The content of the dictionary's file."""
        seen, lines = set(CONTROL_SYMBOLS), []
        for word, count in zip(self.words, self.counts, strict=True):
            lines.append(f"{word} {count}{_OWN_ID if word in seen else ''}\n")
            seen.add(word)
        return "".join(lines)

    def first(self, size: int) -> "WordList":
        """The words of the first ``size`` ids."""
        end = size - len(CONTROL_SYMBOLS)
        return WordList(self.words[:end], self.counts[:end])

    def size(self) -> int:
        """The number of ids, with the control symbols."""
        return len(CONTROL_SYMBOLS) + len(self.words)

    def training_size(self) -> int:
        """The number of ids up to the last word seen in training: the largest useful vocabulary."""
        unseen = next((i for i, count in enumerate(reversed(self.counts)) if count), 0)
        return self.size() - unseen

    def counted(self) -> "WordList":
        """A list with 0 or 1 throughout, such as SentencePiece's, has no counts and is public."""
        if set(self.counts) in ({0}, {1}):
            return WordList(self.words, [LEAST_PUBLIC_COUNT] * len(self.words))
        return self

    def is_public(self) -> list[bool]:
        """Whether each word may be passed on with a model, as far as the counts tell."""
        counts = self.counted().counts if any(self.counts) else self.counts
        return [count >= LEAST_PUBLIC_COUNT for count in counts]

    def public_size(self) -> int:
        """The number of ids up to the last public word. A vocabulary has at least one word."""
        last = max((i for i, is_public in enumerate(self.is_public()) if is_public), default=0)
        return len(CONTROL_SYMBOLS) + last + 1

    def only_public(self) -> "WordList":
        """Without the private words, so that the others get new ids. It is never empty."""
        is_public = self.is_public()
        if not any(is_public):
            return WordList(["madeupword0000"], [LEAST_PUBLIC_COUNT])
        return WordList([*compress(self.words, is_public)], [*compress(self.counts, is_public)])

    def fingerprint(self, size: int) -> str:
        """A hash of the first ``size`` ids' words. The words after them do not bind a model."""
        return hashlib.sha256("\n".join(self.first(size).words).encode()).hexdigest()[:16]

    def subword_scheme(self, text: TextSettings | None = None) -> str | None:
        """fairseq's ``--post-process`` name for the subwords that ``text`` or the words show."""
        enough = _SUBWORD_SHARE * len(self.words)
        if (text and text.bpe_codes) or sum(word.endswith("@@") for word in self.words) > enough:
            return "subword_nmt"
        if sum(word.startswith("▁") for word in self.words) > enough:
            return "sentencepiece"
        return None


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
    blanked, left_out = WordList(list(words.words), list(words.counts)), 0
    is_public = (dictionary or words).is_public()
    for index, word in enumerate(words.words):
        if not is_public[index]:
            blanked.words[index], blanked.counts[index] = f"madeupword{index:04}", 0
            left_out += not FILLER.fullmatch(word)
    if left_out:
        logger.warning(f"left out {left_out:,} words that fewer than two training articles have")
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
