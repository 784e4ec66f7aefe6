"""An exported model's folder. Reading its description needs no torch."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from fairseq_cbsum.checkpoints.metadata import (
    MAX_SENTENCES,
    MAX_SPLICE_PENALTY,
    MAX_SUMMARY_WORDS,
    Description,
    Lengths,
)
from fairseq_cbsum.config import WIDTHS, ModelConfig
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.records import read_versioned
from fairseq_cbsum.text.subwords import check_codes
from fairseq_cbsum.text.tokenizer import TextSettings

# Version 2 adds the splice penalty. Version 3 adds checksums, an extension's classes, the selector,
# word counts and the defaults for whole sentences.
FORMAT_VERSION = 3
MANIFEST, VOCABULARY, WEIGHTS = "model.json", "vocabulary.txt", "model.safetensors"
BPE_CODES = "bpe.codes"
FILES = (MANIFEST, VOCABULARY, WEIGHTS, BPE_CODES)
# The export that comes with the package. fairseq would import a folder named "models".
NEWS_MODEL = Path(__file__).parents[1] / "news_model"

_LENGTHS = ("max_source_positions", "max_target_positions")
_REQUIRED = ("vocab_size", *_LENGTHS, *WIDTHS, "no_pointer", "coverage")
# The settings that matter once a model is trained.
_SELECTOR = ("selector", "selector_dim", "selector_positions")
_ENCODER = ("frozen_encoder", "train_embedding", "word_counts")
EXPORTED_SETTINGS = (*_REQUIRED, "layers", *_ENCODER, *_SELECTOR)


class _Manifest(msgspec.Struct):
    format_version: int
    model: dict[str, Any]
    text: dict[str, Any]
    vocabulary_fingerprint: str
    min_len: Annotated[int, msgspec.Meta(ge=0, le=MAX_SUMMARY_WORDS)]
    max_len: Annotated[int, msgspec.Meta(ge=1, le=MAX_SUMMARY_WORDS)]
    splice_penalty: Annotated[int, msgspec.Meta(ge=0, le=MAX_SPLICE_PENALTY)] = 0
    whole_sentences: bool = False
    num_sentences: Annotated[int, msgspec.Meta(ge=1, le=MAX_SENTENCES)] = 3
    lead_bias: bool = False
    classes: dict[str, str] = {}
    sha256: dict[str, str] = {}

    def settings(self) -> bytes:
        """What the weights are bound to. A user may edit the rest, which are only defaults."""
        bound = self.model, self.text, self.classes, self.vocabulary_fingerprint
        return msgspec.json.encode(bound, order="sorted")

    def check(self, name: str, content: bytes, file: Path) -> bytes:
        if self.format_version >= 3 and self.sha256.get(name) != _sha256(content):
            raise CbsumError(f"{file}: cut short, damaged or edited; it does not fit its checksum")
        return content


def is_export(path: str | Path) -> bool:
    return any(Path(path, name).is_file() for name in (MANIFEST, WEIGHTS))


def write_export(folder: Path, description: Description, weights: bytes) -> None:
    """Fill the empty ``folder``."""
    config, words = description.config, description.vocabulary
    files = {WEIGHTS: weights, BPE_CODES: description.text.bpe_codes.encode()}
    manifest = _Manifest(
        FORMAT_VERSION,
        {name: getattr(config, name) for name in (*EXPORTED_SETTINGS, "options")},
        description.text.to_json(),
        words.fingerprint(config.vocab_size),
        *description.lengths,
        description.splice_penalty,
        description.whole_sentences,
        description.num_sentences,
        description.lead_bias,
        dict(description.classes),
    )
    manifest.sha256 = {name: _sha256(x) for name, x in files.items() if x}
    manifest.sha256["settings"] = _sha256(manifest.settings())
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    for name, content in (files | {VOCABULARY: words.dump().encode()}).items():
        if content:
            (folder / name).write_bytes(content)


def read_description(folder: Path) -> Description:
    file = folder / MANIFEST
    manifest, codes = read_versioned(file, _Manifest, FORMAT_VERSION), ""
    if manifest.text.get("bpe"):
        content = _read(folder / BPE_CODES).decode("utf-8-sig", "replace")
        codes = check_codes(content, str(folder / BPE_CODES))
        manifest.check(BPE_CODES, codes.encode(), folder / BPE_CODES)
    try:
        if missing := [name for name in _REQUIRED if name not in manifest.model]:
            raise CbsumError(f"it lacks {missing[0]}")
        config = msgspec.convert(manifest.model | {"has_closed_book": False}, ModelConfig)
        text = TextSettings.from_json(manifest.text, codes)
    except (CbsumError, ValueError, TypeError) as error:
        raise CbsumError(f"{file}: damaged ({error})") from None
    manifest.check("settings", manifest.settings(), file)
    words, size = WordList.read(folder / VOCABULARY), config.vocab_size
    if words.size() != size or words.fingerprint(size) != manifest.vocabulary_fingerprint:
        raise CbsumError(f"{folder / VOCABULARY}: not the vocabulary that {file} was made with")
    lengths = Lengths(manifest.min_len, manifest.max_len)
    return Description(
        config,
        words,
        text,
        lengths,
        manifest.splice_penalty,
        manifest.classes,
        manifest.whole_sentences,
        manifest.num_sentences,
        manifest.lead_bias,
    )


def read_weights_file(folder: Path) -> bytes:
    manifest = read_versioned(folder / MANIFEST, _Manifest, FORMAT_VERSION)
    return manifest.check(WEIGHTS, _read(folder / WEIGHTS), folder / WEIGHTS)


def _read(file: Path) -> bytes:
    with file_errors(file):
        return file.read_bytes()


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
