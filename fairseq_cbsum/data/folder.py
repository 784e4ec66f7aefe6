"""A data folder of ``cbsum preprocess`` or ``fairseq-preprocess``, and the files in it."""

import filecmp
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
from numpy.typing import ArrayLike, NDArray

from fairseq_cbsum.data.dictionary import Occurrences, WordList, read_exactly
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import read_versioned
from fairseq_cbsum.text.subwords import check_codes
from fairseq_cbsum.text.tokenizer import Style, TextSettings

SPLITS = ("train", "valid", "test")
# fairseq trains on both of these shards, and --upsample-primary weighs the first.
TRAINING = ("train", "train1")
HELD_OUT = SPLITS[1:]
ALL_SPLITS = (*TRAINING, *HELD_OUT)

# Version 2 adds the style of tokenising and subwords to the text settings. In version 3 the
# dictionary has its private words last, with a count of 0. Version 4 adds `exact_moses` and
# `split_hyphens` to the text settings.
FORMAT_VERSION = 4
MANIFEST = "cbsum.json"
SOURCE, TARGET = "article", "summary"
BPE_CODES = "bpe.codes"
FILES = (
    MANIFEST,
    BPE_CODES,
    *(f"dict.{side}.txt" for side in (SOURCE, TARGET)),
    *(f"held-out.{split}.jsonl" for split in SPLITS[1:]),
    *(
        f"{split}.{SOURCE}-{TARGET}.{side}.{kind}"
        for split in ALL_SPLITS
        for side in (SOURCE, TARGET)
        for kind in ("bin", "idx")
    ),
)

ID_TYPE = np.dtype("<i4")
# Each block has a checksum of its own, so that no file has to be read whole.
_BLOCK_BYTES = 1 << 20

# Magic, version, code of the ids' type, number of texts. Then their sizes and their byte offsets.
_HEADER = struct.Struct("<9sQBQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
# This takes a few hundredths of a second. The rest of a file is checked as it is read.
_BYTES_CHECKED_AT_ONCE = 64 << 20


class _StoredText(msgspec.Struct, forbid_unknown_fields=True):
    bpe: bool = False
    pretokenized: bool = False
    lowercase: bool = False
    lang: str = "en"
    style: Style = "moses"
    exact_moses: bool = False
    split_hyphens: bool = False


class _Manifest(msgspec.Struct):
    """Older folders have no ``checksums``, and older releases pass over them."""

    format_version: int
    text: _StoredText
    checksums: dict[str, list[int]] = {}


class IndexedTexts:
    """fairseq's memory-mapped ``.bin`` and ``.idx`` pair: texts as ids, with their end symbols.

    fairseq's own reader reads the whole file at start-up, and its writer needs torch.
    """

    def __init__(self, prefix: Path, checksums: Mapping[str, list[int]]) -> None:
        """``checksums`` are those of the folder's files by their names, if it has any."""
        self.prefix, self._checksums = prefix, checksums
        _check_file(_index_path(prefix), checksums.get(_index_path(prefix).name))
        with file_errors(prefix):
            index, stored = _index_path(prefix).read_bytes(), data_path(prefix).stat().st_size
        magic, version, code, count = _HEADER.unpack_from(index.ljust(_HEADER.size))
        if magic != _MAGIC or version != 1 or code not in _TYPES:
            raise CbsumError(
                f"{_index_path(prefix)}: not a memory-mapped index; "
                "run fairseq-preprocess with its default, --dataset-impl mmap"
            )
        if len(index) != _HEADER.size + 12 * count:
            raise CbsumError(f"{_index_path(prefix)}: cut short or damaged; preprocess again")
        id_type = np.dtype(_TYPES[code])
        self.sizes = np.frombuffer(index, "<i4", count, _HEADER.size).astype(np.int64)
        self._starts = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
        offsets = (np.cumsum(self.sizes) - self.sizes) * id_type.itemsize
        if (self.sizes < 0).any() or (self._starts != offsets).any():
            raise CbsumError(f"{_index_path(prefix)}: damaged; preprocess again")
        self._starts = self._starts // id_type.itemsize
        expected = int(self.sizes.sum()) * id_type.itemsize
        if stored != expected:
            raise CbsumError(
                f"{data_path(prefix)}: has {stored:,} bytes, but its index needs {expected:,}; "
                "preprocess again"
            )
        self._ids = np.memmap(data_path(prefix), id_type, "r") if stored else np.empty(0, id_type)
        self._unchecked = dict(enumerate(checksums.get(data_path(prefix).name, ())))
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
                    raise _damaged(data_path(self.prefix))
                self._unchecked.pop(number, None)


class Split(NamedTuple):
    """A split's texts as ids. A test split may have no summaries."""

    articles: IndexedTexts
    summaries: IndexedTexts | None


def dictionary_path(folder: Path, side: str) -> Path:
    """The dictionary in ``folder`` of the language ``side``."""
    return folder / f"dict.{side}.txt"


def split_prefix(folder: Path, split: str, side: str, pair: str = f"{SOURCE}-{TARGET}") -> Path:
    """The path, without ``.bin`` or ``.idx``, of one ``side`` of a ``split`` in ``folder``."""
    return folder / f"{split}.{pair}.{side}"


def divide(
    fingerprints: NDArray[np.uint64], shares: Mapping[str, float]
) -> dict[str, NDArray[np.bool_]]:
    """Which pairs each split gets. Those with the same article stay together.

    The articles are dealt in the order of their fingerprints. That is as good as a shuffle, and
    does not depend on a seed or on the order of the records.
    """
    articles, rank = np.unique(fingerprints, return_inverse=True)
    held_out = {
        split: max(1, round(share * len(articles)))
        for split, share in shares.items()
        if split != "train"
    }
    if sum(held_out.values()) >= len(articles):
        raise CbsumError(
            f"--split: {len(articles)} different articles are too few for these shares"
        )
    members, start = {}, 0
    for split, size in held_out.items():
        members[split] = (start <= rank) & (rank < start + size)
        start += size
    return {"train": rank >= start, **members}


def _checksums_of(path: Path) -> list[int]:
    """The CRC-32 of each block of the file at ``path``."""
    with open(path, "rb") as file:
        return [zlib.crc32(block) for block in iter(lambda: file.read(_BLOCK_BYTES), b"")]


def _check_file(path: Path, expected: list[int] | None) -> None:
    """Refuse the file at ``path`` unless it has the ``expected`` checksums, if there are any."""
    with file_errors(path):
        if expected is not None and _checksums_of(path) != expected:
            raise _damaged(path)


def _damaged(path: Path) -> CbsumError:
    return CbsumError(
        f"{path}: damaged, since its checksum is not the one in cbsum.json; copy it again or "
        'preprocess again, or remove "checksums" there if you changed it on purpose'
    )


def data_path(prefix: Path) -> Path:
    """The file of ids that belongs to ``prefix``."""
    return prefix.with_name(prefix.name + ".bin")


def _index_path(prefix: Path) -> Path:
    """The file of sizes and offsets that belongs to ``prefix``."""
    return prefix.with_name(prefix.name + ".idx")


def write_index(prefix: Path, sizes: ArrayLike) -> None:
    """Write the index of a data file that holds texts of ``sizes`` ids of ``ID_TYPE``."""
    lengths = np.asarray(sizes, dtype="<i8")
    offsets = (np.cumsum(lengths) - lengths) * ID_TYPE.itemsize
    header = _HEADER.pack(_MAGIC, 1, 4, len(lengths))
    _index_path(prefix).write_bytes(header + lengths.astype("<i4").tobytes() + offsets.tobytes())


def write_manifest(folder: Path, settings: TextSettings) -> None:
    """Complete ``folder`` with the text ``settings`` and the checksums of what training reads."""
    if settings.bpe_codes:
        (folder / BPE_CODES).write_bytes(settings.bpe_codes.encode())
    files = sorted(file for file in folder.iterdir() if file.suffix != ".jsonl")
    checksums = {file.name: _checksums_of(file) for file in files}
    manifest = _Manifest(FORMAT_VERSION, _StoredText(**settings.to_json()), checksums)
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def read_manifest(folder: Path) -> _Manifest | None:
    """None for a folder of ``fairseq-preprocess``. One that lacks a listed file is refused."""
    if not (folder / MANIFEST).exists():
        return None
    manifest = read_versioned(folder / MANIFEST, _Manifest, FORMAT_VERSION)
    if missing := [name for name in manifest.checksums if not (folder / name).is_file()]:
        raise CbsumError(
            f"{folder} lacks {', '.join(missing)}, which {MANIFEST} lists; copy the folder again "
            'or preprocess again, or remove "checksums" there if you left files out on purpose'
        )
    return manifest


class DataFolder:
    """``source`` and ``target`` are fairseq's language names; by default the files give them.

    Unless ``joined``, each side may have a dictionary of its own, as in fairseq's own tasks.
    """

    def __init__(
        self,
        path: str | Path,
        source: str | None = None,
        target: str | None = None,
        joined: bool = True,
    ) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise CbsumError(f"{path}: no such folder; make it with `cbsum preprocess`")
        manifest = read_manifest(self.path)
        self._version = manifest.format_version if manifest else 0
        self._checksums = manifest.checksums if manifest else {}
        self.text_settings = self._text_settings(manifest.text) if manifest else None
        self.source, self.target = self._sides(source, target)
        self.dictionary = dictionary_path(self.path, self.source)
        other = dictionary_path(self.path, self.target)
        if not self.dictionary.is_file():
            raise CbsumError(f"{self.dictionary}: no such file")
        for file in filter(Path.is_file, (self.dictionary, other)):
            _check_file(file, self._checksums.get(file.name))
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
        if prefix := self._find(split, self.source):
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
            raise CbsumError(
                f"{_index_path(articles.prefix)} has {len(articles):,} texts, "
                f"but {_index_path(summaries.prefix)} has {len(summaries):,}"
            )
        return Split(articles, summaries)

    def _find(self, split: str, side: str) -> Path | None:
        source, target = self.source, self.target
        for pair in (f"{source}-{target}", f"{target}-{source}", f"{source}-None"):
            prefix = split_prefix(self.path, split, side, pair)
            if _index_path(prefix).is_file():
                return prefix
        return None

    def _text_settings(self, stored: _StoredText) -> TextSettings:
        codes = ""
        if stored.bpe:
            path = self.path / BPE_CODES
            _check_file(path, self._checksums.get(BPE_CODES))
            codes = check_codes(read_exactly(path), str(path))
        return TextSettings.from_json(msgspec.to_builtins(stored), codes)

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
                    while block := file.read(1 << 20):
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
