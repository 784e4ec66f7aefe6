"""A data folder of ``cbsum preprocess`` or ``fairseq-preprocess``, and the files in it."""

import filecmp
import functools
import hashlib
import itertools
import re
import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.dictionary import Occurrences, WordList, read_exactly
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import read_versioned
from fairseq_cbsum.text.subwords import check_codes
from fairseq_cbsum.text.tokenizer import TextSettings

SPLITS = ("train", "valid", "test")
# fairseq trains on both of these shards, and --upsample-primary weighs the first.
TRAINING = ("train", "train1")
HELD_OUT = ("valid", "test")
SIDES = ("article", "summary")


def stem(split: str, side: str, pair: str = "-".join(SIDES)) -> str:
    """The name, without ``.bin`` or ``.idx``, of the files with one ``side`` of a ``split``."""
    return f"{split}.{pair}.{side}"


# Version 2 adds the style of tokenising and subwords to the text settings. In version 3 the
# dictionary has its private words last, with a count of 0. Version 4 adds `exact_moses` and
# `split_hyphens` to the text settings.
FORMAT_VERSION = 4
MANIFEST, BPE_CODES = "cbsum.json", "bpe.codes"
_CURE = 'copy or make the folder again, or remove "checksums" there if you changed it on purpose'
_DICTIONARIES = [f"dict.{side}.txt" for side in SIDES]
_STEMS = [stem(split, side) for split in TRAINING + HELD_OUT for side in SIDES]
_CHECKED = [BPE_CODES, *_DICTIONARIES, *(f"{x}.{kind}" for x in _STEMS for kind in ("bin", "idx"))]
FILES = [MANIFEST, *_CHECKED, *(f"held-out.{split}.jsonl" for split in HELD_OUT)]
_SOURCE_INDEX = re.compile(r".+\.(.+)-(.+)\.\1\.idx")

ID_TYPE = np.dtype("<i4")
# Magic, version, code of the ids' type, number of texts. Then their sizes and their byte offsets.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
# Each block has a checksum of its own, so that no file has to be read whole.
_BLOCK_BYTES = 1 << 20
# This takes a few hundredths of a second. The rest of a file is checked as it is read.
_BYTES_CHECKED_AT_ONCE = 64 << 20


class _Manifest(msgspec.Struct):
    """Older folders have no ``checksums``, and older releases pass over them."""

    format_version: int
    text: dict[str, bool | str]
    checksums: dict[str, list[int]] = {}


class IndexedTexts:
    """fairseq's memory-mapped ``.bin`` and ``.idx`` pair: texts as ids, with their end symbols.

    fairseq's own reader reads the whole file at start-up, and its writer needs torch.
    """

    def __init__(self, prefix: Path, checksums: Mapping[str, list[int]]) -> None:
        """``checksums`` are those of the folder's files by their names, if it has any."""
        self.prefix, self._checksums = prefix, checksums
        index_file, self._file = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
        _check_file(index_file, checksums)
        with file_errors(prefix):
            index, stored = index_file.read_bytes(), self._file.stat().st_size
        magic, version, code, count = _HEADER.unpack_from(index.ljust(_HEADER.size))
        if magic != _MAGIC or version != 1 or code not in _TYPES:
            cure = "run fairseq-preprocess with its default, --dataset-impl mmap"
            raise CbsumError(f"{index_file}: not a memory-mapped index; {cure}")
        if len(index) != _HEADER.size + 12 * count:
            raise CbsumError(f"{index_file}: cut short or damaged; preprocess again")
        id_type = np.dtype(_TYPES[code])
        self.sizes = np.frombuffer(index, "<i4", count, _HEADER.size).astype(np.int64)
        self._starts = np.cumsum(self.sizes) - self.sizes
        offsets = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
        if (self.sizes < 0).any() or (offsets != self._starts * id_type.itemsize).any():
            raise CbsumError(f"{index_file}: damaged; preprocess again")
        if stored != self.sizes.sum() * id_type.itemsize:
            raise CbsumError(f"{self._file}: cut short or damaged; preprocess again")
        self._ids = np.memmap(self._file, id_type, "r") if stored else np.empty(0, id_type)
        self._unchecked = dict(enumerate(checksums.get(self._file.name, ())))
        self._check(0, min(stored, _BYTES_CHECKED_AT_ONCE))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> NDArray[np.int64]:
        start = int(self._starts[index])
        end = start + int(self.sizes[index])
        self._check(start * self._ids.itemsize, end * self._ids.itemsize)
        return np.array(self._ids[start:end], dtype=np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker process maps the file again instead of receiving a copy."""
        return IndexedTexts, (self.prefix, self._checksums)

    def _check(self, start: int, end: int) -> None:
        """Check each block with any of the bytes from ``start`` to ``end``, the first time."""
        for number in range(start // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1):
            expected = self._unchecked.get(number)
            if expected is not None:
                block = self._ids.view("u1")[number * _BLOCK_BYTES : (number + 1) * _BLOCK_BYTES]
                if zlib.crc32(block.data) != expected:
                    raise _damaged(self._file)
                self._unchecked.pop(number, None)


def dictionary_path(folder: Path, side: str) -> Path:
    """The dictionary in ``folder`` of the language ``side``."""
    return folder / f"dict.{side}.txt"


def write_index(prefix: Path, sizes: NDArray[np.int64]) -> None:
    """Write the index of a ``.bin`` file that holds texts of ``sizes`` ids of ``ID_TYPE``."""
    offsets = (np.cumsum(sizes) - sizes) * ID_TYPE.itemsize
    body = sizes.astype("<i4").tobytes() + offsets.astype("<i8").tobytes()
    Path(f"{prefix}.idx").write_bytes(_HEADER.pack(_MAGIC, 1, 4, len(sizes)) + body)


def write_settings(folder: Path, dictionary: WordList, text: TextSettings) -> None:
    """Complete ``folder`` with its ``dictionary``, its settings of ``text``, and its checksums."""
    for name in _DICTIONARIES:
        (folder / name).write_bytes(dictionary.dump().encode())
    if text.bpe_codes:
        (folder / BPE_CODES).write_bytes(text.bpe_codes.encode())
    files = filter(Path.exists, map(folder.joinpath, sorted(_CHECKED)))
    checksums = {file.name: _checksums_of(file) for file in files}
    manifest = {"format_version": FORMAT_VERSION, "text": text.to_json(), "checksums": checksums}
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def read_manifest(folder: Path, complete: bool = True) -> _Manifest | None:
    """None for a folder of ``fairseq-preprocess``. A ``complete`` one needs every listed file."""
    if not (folder / MANIFEST).exists():
        return None
    manifest = read_versioned(folder / MANIFEST, _Manifest, FORMAT_VERSION)
    missing = [name for name in manifest.checksums if not (folder / name).is_file()]
    if missing and complete:
        raise CbsumError(f"{folder} lacks {', '.join(missing)}, which {MANIFEST} lists; {_CURE}")
    return manifest


def _checksums_of(path: Path) -> list[int]:
    with file_errors(path), open(path, "rb") as file:
        return [zlib.crc32(block) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]


def _check_file(path: Path, checksums: Mapping[str, list[int]]) -> None:
    if path.name in checksums and _checksums_of(path) != checksums[path.name]:
        raise _damaged(path)


def _damaged(path: Path) -> CbsumError:
    return CbsumError(f"{path}: damaged, since its checksum is not the one in {MANIFEST}; {_CURE}")


class Split(NamedTuple):
    """A split's texts as ids. A test split may have no summaries."""

    articles: IndexedTexts
    summaries: IndexedTexts | None


class DataFolder:
    """``source`` and ``target`` are fairseq's language names; by default the files give them.

    Unless ``joined``, each side may have a dictionary of its own, as in fairseq's own tasks.
    Unless ``complete``, it may have lost its splits.
    """

    def __init__(
        self,
        path: str | Path,
        source: str | None = None,
        target: str | None = None,
        joined: bool = True,
        complete: bool = True,
    ) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise CbsumError(f"{path}: no such folder; make it with `cbsum preprocess`")
        manifest = read_manifest(self.path, complete)
        self._version = manifest.format_version if manifest else 0
        self._checksums = manifest.checksums if manifest else {}
        for name in (BPE_CODES, *_DICTIONARIES):
            _check_file(self.path / name, self._checksums)
        self.text_settings = self._text_settings(manifest.text) if manifest else None
        self.source, self.target = self._sides(source, target)
        self.dictionary, other = (dictionary_path(self.path, x) for x in (self.source, self.target))
        if not self.dictionary.is_file():
            raise CbsumError(f"{self.dictionary}: no such file")
        self._is_joined = not other.is_file() or filecmp.cmp(self.dictionary, other, shallow=False)
        if joined and not self._is_joined:
            raise CbsumError(
                f"{self.dictionary} and {other} differ, but copying needs one dictionary for both "
                "sides; run fairseq-preprocess again with --joined-dictionary"
            )

    def marked_words(self, side: str | None = None) -> WordList:
        """The dictionary of the language ``side``, with a count of 0 for each private word.

        Before version 3, and after ``fairseq-preprocess``, this reads the whole training split.
        """
        side = side or self.source
        words = WordList.read(dictionary_path(self.path, side))
        if self._version >= 3 or not self.has_split("train") or words.counted() != words:
            return words.counted()
        found = Occurrences(words.size())
        for articles, summaries in map(self.open_split, self.shards("train")):
            for name, texts in (self.source, articles), (self.target, summaries):
                if texts and (self._is_joined or name == side):
                    _add_occurrences(found, articles, texts)
        counts, first = np.array(words.counts), words.size() - len(words.words)
        # A word that was counted more often than these texts have it is another corpus's.
        is_private = ~found.is_public[first:] & (counts <= found.counts[first:])
        return WordList(words.words, np.where(is_private, 0, counts).tolist())

    def has_split(self, split: str) -> bool:
        """Whether the folder has the articles of ``split``."""
        return self._find(split, self.source) is not None

    def shards(self, split: str) -> list[str]:
        """The names of ``split`` and of the numbered splits that fairseq combines with it."""
        numbered = (f"{split}{number}" for number in itertools.count(1))
        return [split, *itertools.takewhile(self.has_split, numbered)]

    def count_splits(self) -> dict[str, int]:
        """The pairs of each split that it has."""
        return {split: self.count_pairs(split) for split in SPLITS if self.has_split(split)}

    def count_pairs(self, split: str) -> int:
        """The size of ``split`` with all of its shards."""
        return sum(len(self.open_split(name).articles) for name in self.shards(split))

    def require_split(self, split: str) -> Path:
        """The prefix of the split's articles."""
        prefix = self._find(split, self.source)
        if prefix:
            return prefix
        present = sorted({file.name.partition(".")[0] for file in self.path.glob("*.idx")})
        problem = f'{self.path} has no split "{split}" (it has: {", ".join(present) or "none"})'
        cure = f"; `cbsum preprocess` makes it with --{split} or --split" if split in SPLITS else ""
        raise CbsumError(problem + cure)

    def open_split(self, split: str) -> Split:
        """The texts of ``split``. A missing or damaged file raises ``CbsumError``."""
        articles = IndexedTexts(self.require_split(split), self._checksums)
        prefix = self._find(split, self.target)
        summaries = IndexedTexts(prefix, self._checksums) if prefix else None
        if summaries is not None and len(summaries) != len(articles):
            counts = f"{len(articles):,} texts, but {summaries.prefix}.idx has {len(summaries):,}"
            raise CbsumError(f"{articles.prefix}.idx has {counts}")
        return Split(articles, summaries)

    def _find(self, split: str, side: str) -> Path | None:
        source, target = self.source, self.target
        for pair in (f"{source}-{target}", f"{target}-{source}", f"{source}-None"):
            prefix = self.path / stem(split, side, pair)
            if Path(f"{prefix}.idx").is_file():
                return prefix
        return None

    def _text_settings(self, stored: Mapping[str, bool | str]) -> TextSettings:
        file = self.path / BPE_CODES
        codes = check_codes(read_exactly(file), str(file)) if stored.get("bpe") else ""
        try:
            return msgspec.convert({**stored, "bpe_codes": codes}, TextSettings)
        except msgspec.ValidationError as error:
            raise CbsumError(f"{self.path / MANIFEST}: damaged ({error})") from None

    def _sides(self, source: str | None, target: str | None) -> tuple[str, str]:
        if source and target:
            return source, target
        matches = (_SOURCE_INDEX.fullmatch(file.name) for file in self.path.iterdir())
        pairs = {(match[1], match[2]) for match in matches if match}
        # "None" is the target language of `fairseq-preprocess --only-source`.
        pairs = {pair for pair in pairs if pair[1] != "None"} or pairs
        if not pairs:
            # Dictionaries alone are enough for fairseq-interactive.
            names = [x.stem.removeprefix("dict.") for x in sorted(self.path.glob("dict.*.txt"))]
            if not names:
                raise CbsumError(f"{self.path} holds no dictionary; run `cbsum preprocess` first")
            return source or names[0], target or names[-1]
        if source or target:
            pairs |= {(second, first) for first, second in pairs}
        fitting = [pair for pair in pairs if pair == (source or pair[0], target or pair[1])]
        if len(fitting) != 1:
            held = ", ".join(map("-".join, sorted(pairs)))
            raise CbsumError(f"{self.path} holds {held}; give --source-lang and --target-lang")
        return fitting[0]


def _add_occurrences(found: Occurrences, articles: IndexedTexts, texts: IndexedTexts) -> None:
    for rows in np.array_split(np.arange(len(texts)), len(texts) // 1000 + 1):
        hashes = np.array([hash(articles[row].tobytes()) for row in rows]).view(np.uint64)
        ids = np.concatenate([texts[row] for row in rows])
        is_listed = ids < len(found.counts)
        found.add(ids[is_listed], np.repeat(hashes, texts.sizes[rows])[is_listed])


def fingerprint(paths: Iterable[Path]) -> str:
    """A hash of files, and of all under folders, that stays the same when they are moved."""
    digest = hashlib.sha256()
    for path in paths:
        with file_errors(path):
            for name in filter(Path.is_file, sorted(path.rglob("*"))) if path.is_dir() else [path]:
                if name != path:
                    digest.update(b"%a %d " % (str(name.relative_to(path)), name.stat().st_size))
                with open(name, "rb") as file:
                    for block in iter(functools.partial(file.read, _BLOCK_BYTES), b""):
                        digest.update(block)
    return digest.hexdigest()


def training_fingerprint(folders: Iterable[str]) -> str:
    """A hash of the data folders' dictionaries, and of every split but the test split."""
    return fingerprint(
        path
        for folder in map(Path, folders)
        for pattern in ("dict.*.txt", "*.idx", "*.bin")
        for path in sorted({*folder.glob(pattern)} - {*folder.glob("test.*")})
    )
