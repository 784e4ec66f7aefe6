"""All that there is to know about a model but its weights, and the three formats that store it.

Every version of these formats is read here, without torch.
"""

import argparse
import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.config import LENGTH_FLAGS, WIDTHS, ModelConfig
from fairseq_cbsum.data.dictionary import WordList, names_a_path
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import parse_versioned, read_versioned
from fairseq_cbsum.limits import MAX_SENTENCES, MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS
from fairseq_cbsum.text.subwords import check_codes, check_codes_fit
from fairseq_cbsum.text.tokenizer import (
    TextSettings,
    language_code,
    pipeline_settings,
    settings_for,
)

# 2 adds the splice penalty. 3 adds checksums, an extension's classes, the selector, word counts
# and the defaults for whole sentences. 4 adds the text settings of Moses's own tokeniser.
EXPORT_VERSION = 4
# 2 adds the style and the summaries' lengths, and keeps the vocabulary and subwords as the task's
# state. 3 adds an extension's classes and options. 4 adds those text settings too.
CHECKPOINT_VERSION = 4
# 2 adds what the export of another task's model needs, `source_vocabulary` and `outside_codes`, and
# has `pretrained` in place of `bart`.
FAIRSEQ_VERSION = 2

# The link by which `cbsum train` names its result.
FINAL = "checkpoint_final.pt"
# The task for fairseq's own models, and the key of their metadata in its state.
FAIRSEQ_TASK = "cbsum_stock"
# The architecture that wraps a model of `transformers`.
HF_ARCHITECTURE = "hf_seq2seq"
# The export that comes with the package. fairseq would import a folder named "models".
NEWS_MODEL = Path(__file__).parents[1] / "news_model"

MANIFEST, VOCABULARY, WEIGHTS = "model.json", "vocabulary.txt", "model.safetensors"
BPE_CODES, CARD = "bpe.codes", "README.md"
FILES = (MANIFEST, VOCABULARY, WEIGHTS, BPE_CODES)
# The folder in an export with the `transformers` model that an extension builds on.
PRETRAINED = "./pretrained"
_PRETRAINED_FILES = (
    *("*config.json", "tokenizer.json", "*tokens*.json", "vocab.*", "merges.txt", "*.model"),
    *("model*.safetensors*", "pytorch_model*.bin*"),
)
# What is downloaded of such a model: no pickle and no code. A star would match folders too.
TRANSFORMERS_FILES = (
    *(WEIGHTS, f"{WEIGHTS}.index.json", "model-?????-of-?????.safetensors", "config.json"),
    *("generation_config.json", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("special_tokens_map.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model"),
    *("sentencepiece.bpe.model", "tokenizer.model", "source.spm", "target.spm"),
)

_REQUIRED = ("vocab_size", *LENGTH_FLAGS, *WIDTHS, "no_pointer", "coverage")
_ENCODER = ("layers", "frozen_encoder", "train_embedding", "word_counts")
# The settings that matter once a model is trained.
EXPORTED_SETTINGS = (*_REQUIRED, *_ENCODER, "selector", "selector_dim", "selector_positions")


class Lengths(NamedTuple):
    """The fewest and the most words that a summary gets unless the user says otherwise."""

    least: int
    most: int

    @classmethod
    def of(cls, sizes: NDArray[np.int64]) -> "Lengths":
        """For training summaries of ``sizes`` ids, each with its end symbol."""
        short, long = np.percentile(sizes - 1, [15, 98]).clip(max=MAX_SUMMARY_WORDS - 20)
        return cls(max(1, int(short)), int(long) + 20)


# For a model whose training summaries are not known.
_ANY_LENGTHS = Lengths(1, 200)


class Pretrained(msgspec.Struct):
    """A model of ``transformers`` without its weights.

    Attributes:
        config: The content of its ``config.json``.
        files: Its JSON files, which hold its settings and its tokenizer, by their names.
        binary_files: The tokenizer's other files.
        source_prefix: The text before each article.
        is_untied: Whether its output layer is not its embedding, which its config may not say.
        pairs: The size of each split of the data that it was last trained on here.
    """

    config: dict[str, Any]
    files: dict[str, str]
    binary_files: dict[str, bytes] = {}
    source_prefix: str = ""
    is_untied: bool = False
    pairs: dict[str, int] = {}


@dataclass(frozen=True)
class FairseqModelConfig:
    """What one of fairseq's own models needs beside the flags in its checkpoint.

    Attributes:
        max_source_positions: The most ids that it reads.
        max_target_positions: The most ids that it is taught to write.
        is_raw: Whether its text is only split at spaces, and not tokenised.
        markers: How many position markers of fairseq's pointer-generator follow the vocabulary.
        pretrained: That of ``transformers`` which it is. Its vocabulary is then empty.
        length_penalty: Its search's ``--lenpen``.
        source_vocabulary: The articles' dictionary, if it is not that of the summaries.
        outside_codes: The content of fairseq's ``--bpe-codes``, in an export.
    """

    max_source_positions: int
    max_target_positions: int
    is_raw: bool = False
    markers: int = 0
    pretrained: Pretrained | None = None
    length_penalty: float = 1.0
    source_vocabulary: WordList | None = None
    outside_codes: str = ""


_Config = TypeVar("_Config", ModelConfig, FairseqModelConfig)


@dataclass(frozen=True)
class Metadata(Generic[_Config]):
    """What a checkpoint or an export says about its model.

    Attributes:
        config: The sizes and switches of its architecture.
        vocabulary: The model's words, without those that it can only copy.
        text: How raw text becomes such words.
        lengths: Of a summary, unless the user asks for others.
        splice_penalty: The default of ``Summarizer.summarize``'s option.
        classes: ``module:Class`` for each part that is an extension's. They are never imported.
        whole_sentences: Whether a summary is whole sentences of the article, unless the user says.
        num_sentences: How many such a summary has, unless the user says.
        lead_bias: Whether it favours the opening sentences more than the model's scores do.
        dictionary: The dictionary's file of a checkpoint's data, as its training named it.
    """

    config: _Config
    vocabulary: WordList
    text: TextSettings = field(default_factory=lambda: TextSettings(pretokenized=True))
    lengths: Lengths = _ANY_LENGTHS
    splice_penalty: int = 0
    classes: Mapping[str, str] = field(default_factory=dict)
    whole_sentences: bool = False
    num_sentences: int = 3
    lead_bias: bool = False
    dictionary: Path | None = field(default=None, compare=False)


class _Manifest(msgspec.Struct):
    """An export's ``model.json``."""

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

    def check(self, name: str, content: bytes, file: Path) -> None:
        if self.format_version >= 3 and self.sha256.get(name) != _sha256(content):
            raise CbsumError(f"{file}: cut short, damaged or edited; it does not fit its checksum")


def is_export(path: str | Path) -> bool:
    return any(Path(path, name).is_file() for name in (MANIFEST, WEIGHTS))


def write_export(folder: Path, metadata: Metadata[ModelConfig], weights: bytes) -> None:
    """Fill the empty ``folder``."""
    config, words = metadata.config, metadata.vocabulary
    files = {WEIGHTS: weights}
    if metadata.text.bpe_codes:
        files[BPE_CODES] = metadata.text.bpe_codes.encode()
    manifest = _Manifest(
        EXPORT_VERSION,
        {name: getattr(config, name) for name in (*EXPORTED_SETTINGS, "options")},
        metadata.text.to_json(),
        words.fingerprint(config.vocab_size),
        *metadata.lengths,
        metadata.splice_penalty,
        metadata.whole_sentences,
        metadata.num_sentences,
        metadata.lead_bias,
        dict(metadata.classes),
        {name: _sha256(content) for name, content in files.items()},
    )
    manifest.sha256["settings"] = _sha256(manifest.settings())
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    files[VOCABULARY] = words.dump().encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)


def copy_pretrained(source: Path, export: Path) -> None:
    """Only the files that ``transformers`` reads, since a training may have left others there."""
    destination = export / PRETRAINED
    destination.mkdir()
    for pattern in _PRETRAINED_FILES:
        for file in source.glob(pattern):
            shutil.copyfile(file, destination / file.name)
    for file in destination.glob("*config.json"):
        file.write_text(settings_without_paths(file.read_text("utf-8")), "utf-8")


def settings_without_paths(content: str) -> str:
    """``transformers`` may note in a JSON file of settings where it read the model from."""

    def clean(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in settings.items() if not names_a_path(name)}

    kept = json.loads(content, object_hook=clean)
    return json.dumps(kept, indent=2) + "\n"


def export_metadata(folder: Path) -> Metadata[ModelConfig]:
    file, codes = folder / MANIFEST, ""
    manifest = read_versioned(file, _Manifest, EXPORT_VERSION)
    if manifest.text.get("bpe"):
        codes = _read_codes(folder / BPE_CODES)
        manifest.check(BPE_CODES, codes.encode(), folder / BPE_CODES)
    try:
        for name in _REQUIRED:
            if name not in manifest.model:
                raise CbsumError(f"it lacks {name}")
        config = msgspec.convert(manifest.model | {"has_closed_book": False}, ModelConfig)
        text = TextSettings.from_json(manifest.text, codes)
    except (CbsumError, ValueError, TypeError) as error:
        raise CbsumError(f"{file}: damaged ({error})") from None
    manifest.check("settings", manifest.settings(), file)
    words, size = WordList.read(folder / VOCABULARY), config.vocab_size
    if words.size() != size or words.fingerprint(size) != manifest.vocabulary_fingerprint:
        raise CbsumError(f"{folder / VOCABULARY}: not the vocabulary that {file} was made with")
    pretrained = str(folder.absolute() / PRETRAINED)
    options = {name: pretrained if x == PRETRAINED else x for name, x in config.options.items()}
    return Metadata(
        replace(config, options=options),
        words,
        text,
        Lengths(manifest.min_len, manifest.max_len),
        manifest.splice_penalty,
        manifest.classes,
        manifest.whole_sentences,
        manifest.num_sentences,
        manifest.lead_bias,
    )


def read_weights_file(folder: Path) -> bytes:
    """The content of an export's weights, which has to fit its checksum."""
    file = folder / WEIGHTS
    with file_errors(file):
        content = file.read_bytes()
    read_versioned(folder / MANIFEST, _Manifest, EXPORT_VERSION).check(WEIGHTS, content, file)
    return content


class DataStamp(msgspec.Struct):
    """Our checkpoints' flag ``data_stamp``: fairseq restores no settings but the model's flags.

    The vocabulary and the subwords' codes are the task's state instead, since flags are logged.
    """

    fingerprint: str
    dictionary: str
    text: dict[str, Any] | None
    lengths: Lengths | None = None
    classes: dict[str, str] = {}
    options: dict[str, Any] = {}
    format_version: int = CHECKPOINT_VERSION

    def dump(self) -> str:
        # OmegaConf would read "${" in a path as a reference.
        return msgspec.json.encode(self).decode().replace("$", "\\u0024")

    @classmethod
    def of(cls, flags: Mapping[str, Any], checkpoint: str) -> "DataStamp":
        return parse_versioned(flags["data_stamp"], cls, CHECKPOINT_VERSION, checkpoint)

    def text_settings(self, task_state: Mapping[str, str]) -> TextSettings | None:
        codes = task_state.get("bpe_codes", "")
        return TextSettings.from_json(self.text, codes) if self.text else None

    def check_dictionary(self, checkpoint: str, size: int, words: WordList, file: Path) -> None:
        """Refuse a dictionary that does not start with the checkpoint's ``size`` words."""
        if words.size() < size or words.fingerprint(size) != self.fingerprint:
            raise CbsumError(
                f"{checkpoint} was trained with the dictionary {self.dictionary}, and the first "
                f"{size:,} entries of {file} are not the same. Use the training data's folder, "
                "or make this one with `cbsum preprocess --vocab THAT_FOLDER`"
            )


def checkpoint_metadata(checkpoint: Mapping[str, Any], path: Path) -> Metadata[ModelConfig]:
    """That of a ``checkpoint`` of one of our architectures."""
    flags, task_state = checkpoint["cfg"]["model"], checkpoint.get("task_state") or {}
    stamp = DataStamp.of(flags, str(path))
    config, named = ModelConfig.from_flags(flags, options=stamp.options), Path(stamp.dictionary)
    if task_state.get("vocabulary"):
        dictionary, words = path, WordList.parse(task_state["vocabulary"], path)
    else:
        dictionary = _find_dictionary(path, named)
        words = WordList.read(dictionary)
    stamp.check_dictionary(str(path), config.vocab_size, words, dictionary)
    words = words.first(config.vocab_size)

    text = settings_for(stamp.text_settings(task_state), words.words)
    if words.subword_scheme() and not text.bpe_codes:
        bpe = checkpoint["cfg"].get("bpe") or {}
        if bpe.get("_name") != "subword_nmt" or not Path(bpe["bpe_codes"] or "").is_file():
            raise CbsumError(
                f"{path}: its corpus was split into subwords by another tool, whose codes it "
                "lacks; give those of subword-nmt to `cbsum export --bpe-codes FILE`"
            )
        text = replace(text, bpe_codes=_read_codes(Path(bpe["bpe_codes"])))
    lengths = stamp.lengths or _lengths_beside(dictionary, config)
    return Metadata(config, words, text, lengths, classes=stamp.classes, dictionary=named)


def with_outside_codes(
    metadata: Metadata[_Config], words: WordList, file: str, lang: str
) -> Metadata[_Config]:
    """``metadata`` for a corpus with these ``words``, which the codes in ``file`` split."""
    if not metadata.text.pretokenized:
        raise CbsumError("--bpe-codes: `cbsum preprocess` split this model's words; leave it out")
    codes, counts = _read_codes(Path(file)), words.counted().counts
    check_codes_fit(codes, dict(zip(words.words, counts, strict=True)), file)
    return replace(metadata, text=pipeline_settings(words.words, codes, language_code(lang)))


def _find_dictionary(checkpoint: Path, named: Path) -> Path:
    """A checkpoint of version 1 has only the path of its dictionary."""
    above = (folder / named for folder in checkpoint.resolve().parents)
    for candidate in (checkpoint.with_name(named.name), named, *above):
        if candidate.is_file():
            return candidate
    raise CbsumError(f"{checkpoint} needs its dictionary {named}; copy that file beside it")


def _lengths_beside(dictionary: Path, config: ModelConfig) -> Lengths:
    try:
        summaries = DataFolder(dictionary.parent).open_split("train").summaries
    except CbsumError:
        summaries = None
    return Lengths.of(summaries.sizes) if summaries else Lengths(1, config.max_target_positions)


class _FairseqTaskState(msgspec.Struct):
    """What a checkpoint of one of fairseq's own models holds, as JSON, in its task's state."""

    limits: tuple[int, int]
    lengths: Lengths | None = None
    vocabulary: str = ""
    markers: int = 0
    pretrained: Pretrained | None = None
    text: dict[str, Any] | None = None
    bpe_codes: str = ""
    length_penalty: float = 1.0
    source_vocabulary: str = ""
    outside_codes: str = ""
    bart: Pretrained | None = None
    format_version: int = FAIRSEQ_VERSION


def fairseq_metadata(
    task_state: Mapping[str, str] | None, place: str | Path
) -> Metadata[FairseqModelConfig] | None:
    """That of one of fairseq's own models. A checkpoint of one of fairseq's tasks has none."""
    if not task_state or FAIRSEQ_TASK not in task_state:
        return None
    saved = parse_versioned(
        task_state[FAIRSEQ_TASK], _FairseqTaskState, FAIRSEQ_VERSION, str(place)
    )
    words, source = (
        WordList.parse(content, Path(place)) if content else None
        for content in (saved.vocabulary, saved.source_vocabulary)
    )
    config = FairseqModelConfig(
        *saved.limits,
        is_raw=not saved.text,
        markers=saved.markers,
        pretrained=saved.pretrained or saved.bart,
        length_penalty=saved.length_penalty,
        source_vocabulary=source,
        outside_codes=saved.outside_codes,
    )
    metadata = Metadata(config, words or WordList([], []), lengths=saved.lengths or _ANY_LENGTHS)
    if saved.text:
        return replace(metadata, text=TextSettings.from_json(saved.text, saved.bpe_codes))
    return metadata


def fairseq_task_state(metadata: Metadata[FairseqModelConfig]) -> dict[str, str]:
    """What ``fairseq_metadata`` reads."""
    config = metadata.config
    saved = _FairseqTaskState(
        (config.max_source_positions, config.max_target_positions),
        metadata.lengths,
        metadata.vocabulary.dump(),
        config.markers,
        config.pretrained,
        None if config.is_raw else metadata.text.to_json(),
        metadata.text.bpe_codes,
        config.length_penalty,
        config.source_vocabulary.dump() if config.source_vocabulary else "",
        config.outside_codes,
    )
    return {FAIRSEQ_TASK: msgspec.json.encode(saved).decode()}


def count_updates(state: Mapping[str, Any]) -> int:
    return int(state["optimizer_history"][-1]["num_updates"])


def flags_by_part(state: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The training's flags, for each part of fairseq that has any."""
    parts = state["cfg"].items()
    plain = {k: vars(x) if isinstance(x, argparse.Namespace) else x for k, x in parts}
    return {name: flags for name, flags in plain.items() if isinstance(flags, dict)}


def find_data_folder(state: Mapping[str, Any], path: Path) -> Path | None:
    """The folder that the checkpoint at ``path`` names, if it is still there and has its words."""
    named, task_state = flags_by_part(state)["task"].get("data"), state.get("task_state") or {}
    metadata = fairseq_metadata(task_state, path)
    vocabulary = metadata.vocabulary.dump() if metadata else task_state.get("vocabulary", "")
    words = [line.partition(" ")[0] for line in vocabulary.splitlines()]
    for above in (*path.resolve().parents, Path()) if named else ():
        for file in (above / str(named)).glob("dict.*.txt"):
            if WordList.read(file).words[: len(words)] == words:
                return file.parent
    return None


def _read_codes(file: Path) -> str:
    with file_errors(file):
        return check_codes(file.read_bytes().decode("utf-8-sig", "replace"), str(file))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
