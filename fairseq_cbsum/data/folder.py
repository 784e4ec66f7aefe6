"""Finding one's way in a folder made by ``cbsum preprocess`` or ``fairseq-preprocess``."""

import filecmp
import re
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.data import manifest
from fairseq_cbsum.data.indexed import IndexedTexts, index_path
from fairseq_cbsum.data.splitting import SPLITS
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.settings import TextSettings

# Version 2 adds the style of tokenising and subwords to the text settings.
FORMAT_VERSION = 2
MANIFEST = "cbsum.json"
SOURCE, TARGET = "article", "summary"
FILES = (
    MANIFEST,
    manifest.BPE_CODES,
    "dict.*.txt",
    *(f"*.{SOURCE}-{TARGET}.*.{kind}" for kind in ("bin", "idx")),
)


class Split(NamedTuple):
    articles: IndexedTexts
    summaries: IndexedTexts | None


def dictionary_path(folder: Path, side: str) -> Path:
    return folder / f"dict.{side}.txt"


def split_prefix(folder: Path, split: str, side: str, pair: str = f"{SOURCE}-{TARGET}") -> Path:
    return folder / f"{split}.{pair}.{side}"


def write_manifest(folder: Path, settings: TextSettings) -> None:
    manifest.write(folder / MANIFEST, FORMAT_VERSION, settings)


class DataFolder:
    """``source`` and ``target`` are fairseq's language names; by default the files give them."""

    def __init__(self, path: str | Path, source: str | None = None, target: str | None = None):
        self.path = Path(path)
        if not self.path.is_dir():
            raise CbsumError(f"{path}: no such folder; make it with `cbsum preprocess`")
        self.text_settings = self._read_manifest()
        self.source, self.target = self._sides(source, target)
        self.dictionary = dictionary_path(self.path, self.source)
        other = dictionary_path(self.path, self.target)
        if not self.dictionary.is_file():
            raise CbsumError(f"{self.dictionary}: no such file")
        if other.is_file() and not filecmp.cmp(self.dictionary, other, shallow=False):
            raise CbsumError(
                f"{self.dictionary} and {other} differ, but copying needs one dictionary for both "
                "sides; run fairseq-preprocess again with --joined-dictionary"
            )

    def has_split(self, split: str) -> bool:
        return self._find(split, self.source) is not None

    def require_split(self, split: str) -> Path:
        """The prefix of the split's articles."""
        if prefix := self._find(split, self.source):
            return prefix
        present = sorted({file.name.partition(".")[0] for file in self.path.glob("*.idx")})
        problem = f'{self.path} has no split "{split}" (it has: {", ".join(present) or "none"})'
        cure = f"; `cbsum preprocess` makes it with --{split} or --split" if split in SPLITS else ""
        raise CbsumError(problem + cure)

    def open_split(self, split: str) -> Split:
        articles = IndexedTexts(self.require_split(split))
        prefix = self._find(split, self.target)
        summaries = IndexedTexts(prefix) if prefix else None
        if summaries is not None and len(summaries) != len(articles):
            raise CbsumError(
                f"{index_path(articles.prefix)} has {len(articles):,} texts, "
                f"but {index_path(summaries.prefix)} has {len(summaries):,}"
            )
        return Split(articles, summaries)

    def _find(self, split: str, side: str) -> Path | None:
        source, target = self.source, self.target
        for pair in (f"{source}-{target}", f"{target}-{source}", f"{source}-None"):
            prefix = split_prefix(self.path, split, side, pair)
            if index_path(prefix).is_file():
                return prefix
        return None

    def _read_manifest(self) -> TextSettings | None:
        path = self.path / MANIFEST
        if not path.exists():
            return None
        with manifest.read(path, FORMAT_VERSION, "preprocess again") as (_, settings):
            return settings

    def _sides(self, source: str | None, target: str | None) -> tuple[str, str]:
        if source and target:
            return source, target
        pairs = set()
        for file in self.path.glob("*.idx"):
            if match := re.fullmatch(r".+\.(?:(.+)-(.+)\.\1|(.+)-(.+)\.\4)\.idx", file.name):
                pairs.add((match[1] or match[3], match[2] or match[4]))
        pairs = {pair for pair in pairs if pair[1] != "None"} or pairs
        if not pairs:
            # Dictionaries alone are enough for fairseq-interactive.
            files = sorted(self.path.glob("dict.*.txt"))
            if names := [file.name[len("dict.") : -len(".txt")] for file in files]:
                return source or names[0], target or names[-1]
            raise CbsumError(
                f"{self.path} holds no dictionary and no data; "
                "make a data folder with `cbsum preprocess` or `fairseq-preprocess`"
            )
        if source or target:
            pairs |= {(second, first) for first, second in pairs}
        fitting = [p for p in sorted(pairs) if source in (None, p[0]) and target in (None, p[1])]
        if len(fitting) != 1:
            names = sorted("-".join(pair) for pair in pairs)
            raise CbsumError(
                f"{self.path} holds {', '.join(names)}; choose with --source-lang and --target-lang"
            )
        return fitting[0]
