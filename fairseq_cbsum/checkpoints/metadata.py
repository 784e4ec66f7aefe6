"""All that there is to know about a model but its weights, and the three formats that store it.

Every version of these formats is read here, without torch.
"""

import argparse
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.config import LENGTH_FLAGS, WIDTHS, ModelConfig
from fairseq_cbsum.data.dictionary import WordList, blank_private, names_a_path, read_exactly
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import parse_versioned, read_versioned
from fairseq_cbsum.limits import MAX_SENTENCES, MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS
from fairseq_cbsum.text import subwords, tokenizer
from fairseq_cbsum.text.tokenizer import TextSettings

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
CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
# The files of such a model, without pickles and code. On the hub a star would match folders too.
TRANSFORMERS_FILES = (
    *(WEIGHTS, f"{WEIGHTS}.index.json", "model-?????-of-?????.safetensors", CONFIG, "spiece.model"),
    *(GENERATION_CONFIG, TOKENIZER_CONFIG, "tokenizer.json", "added_tokens.json", "merges.txt"),
    *("special_tokens_map.json", "vocab.json", "vocab.txt", "sentencepiece.bpe.model"),
    *("tokenizer.model", "source.spm", "target.spm"),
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

    def __post_init__(self) -> None:
        for name in self.files.keys() & {CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG}:
            self.files[name] = settings_without_paths(self.files[name])
        self.config = json.loads(settings_without_paths(json.dumps(self.config)))


def settings_without_paths(content: str) -> str:
    """``transformers`` may note in a JSON file of settings where it read the model from."""

    def clean(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in settings.items() if not names_a_path(name)}

    return json.dumps(json.loads(content, object_hook=clean), indent=2) + "\n"


@dataclass
class FairseqModelConfig:
    """What one of fairseq's own models needs beside the flags in its checkpoint.

    Attributes:
        max_source_positions: The most ids that it reads.
        max_target_positions: The most ids that it is taught to write.
        is_raw: Whether its text is only split at spaces, and not tokenised.
        markers: How many position markers of fairseq's pointer-generator follow the vocabulary.
        pretrained: That of ``transformers`` which it is. Its vocabulary is then empty.
        length_penalty: Its search's ``--lenpen``.
    """

    max_source_positions: int
    max_target_positions: int
    is_raw: bool = False
    markers: int = 0
    pretrained: Pretrained | None = None
    length_penalty: float = 1.0


_Config = TypeVar("_Config", ModelConfig, FairseqModelConfig)


@dataclass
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
        source_vocabulary: The articles' words, if they are not those of the summaries.
        outside_codes: The content of fairseq's ``--bpe-codes``, in the export of one of its models.
        task_flags: Those of a checkpoint's training, which name its data.
    """

    config: _Config
    vocabulary: WordList
    text: TextSettings = field(default_factory=lambda: TextSettings(pretokenized=True))
    lengths: Lengths = _ANY_LENGTHS
    splice_penalty: int = 0
    classes: dict[str, str] = field(default_factory=dict)
    whole_sentences: bool = False
    num_sentences: int = 3
    lead_bias: bool = False
    source_vocabulary: WordList | None = None
    outside_codes: str = ""
    task_flags: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


# The fields of `Metadata` that a manifest stores as they are.
_MANIFEST_FIELDS = ("splice_penalty", "whole_sentences", "num_sentences", "lead_bias", "classes")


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
        sha256={name: _sha256(content) for name, content in files.items()},
        **{name: getattr(metadata, name) for name in _MANIFEST_FIELDS},
    )
    manifest.sha256["settings"] = _sha256(manifest.settings())
    files[MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    files[VOCABULARY] = words.dump().encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)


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
    lengths = Lengths(manifest.min_len, manifest.max_len)
    others = {name: getattr(manifest, name) for name in _MANIFEST_FIELDS}
    return Metadata(replace(config, options=options), words, text, lengths, **others)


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


def checkpoint_metadata(state: Mapping[str, Any], path: Path) -> Metadata[ModelConfig]:
    """That of the checkpoint at ``path``, of one of our architectures."""
    flags, task = flags_of(state, "model"), flags_of(state, "task")
    stamp, task_state = DataStamp.of(flags, str(path)), state.get("task_state") or {}
    config = ModelConfig.from_flags(flags, options=stamp.options)
    lengths = stamp.lengths or Lengths(1, config.max_target_positions)
    if task_state.get("vocabulary"):
        dictionary, words = path, WordList.parse(task_state["vocabulary"], path)
    else:
        # Version 1 leaves the vocabulary and the summaries' lengths in the data folder.
        data = find_data(task, path)
        if data is None:
            cure = "copy that file beside it"
            raise CbsumError(f"{path} needs its dictionary {stamp.dictionary}; {cure}")
        dictionary, words = data.dictionary, WordList.read(data.dictionary)
        with suppress(CbsumError):
            summaries = data.open_split("train").summaries
            lengths = Lengths.of(summaries.sizes) if summaries else lengths
    stamp.check_dictionary(str(path), config.vocab_size, words, dictionary)
    words = words.first(config.vocab_size)

    text = tokenizer.settings_for(stamp.text_settings(task_state), words.words)
    if words.subword_scheme() and not text.bpe_codes:
        text = replace(text, bpe_codes=training_codes(state, path))
        if not text.bpe_codes:
            raise CbsumError(
                f"{path}: its corpus was split into subwords by another tool, whose codes it "
                "lacks; give those of subword-nmt to `cbsum export --bpe-codes FILE`"
            )
    return Metadata(config, words, text, lengths, classes=stamp.classes, task_flags=task)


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
    content = task_state[FAIRSEQ_TASK]
    saved = parse_versioned(content, _FairseqTaskState, FAIRSEQ_VERSION, str(place))
    pretrained = saved.pretrained or saved.bart
    config = FairseqModelConfig(
        *saved.limits, not saved.text, saved.markers, pretrained, saved.length_penalty
    )
    metadata = Metadata(config, WordList([], []), outside_codes=saved.outside_codes)
    if saved.vocabulary:
        metadata.vocabulary = WordList.parse(saved.vocabulary, Path(place))
    if saved.source_vocabulary:
        metadata.source_vocabulary = WordList.parse(saved.source_vocabulary, Path(place))
    if saved.text:
        metadata.text = TextSettings.from_json(saved.text, saved.bpe_codes)
    metadata.lengths = saved.lengths or _ANY_LENGTHS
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
        metadata.source_vocabulary.dump() if metadata.source_vocabulary else "",
        metadata.outside_codes,
    )
    return {FAIRSEQ_TASK: msgspec.json.encode(saved).decode()}


def pipeline_settings(metadata: Metadata[_Config], file: str, lang: str) -> TextSettings:
    """The text settings of a model whose corpus Moses and the codes in ``file`` split."""
    if not metadata.text.pretokenized:
        raise CbsumError("--bpe-codes: `cbsum preprocess` split this model's words; leave it out")
    codes, words = _read_codes(Path(file)), metadata.source_vocabulary or metadata.vocabulary
    counts = dict(zip(words.words, words.counted().counts, strict=True))
    subwords.check_codes_fit(codes, counts, file)
    return tokenizer.pipeline_settings(words.words, codes, tokenizer.language_code(lang))


def without_private_words(metadata: Metadata[_Config], path: Path) -> Metadata[_Config]:
    """That of the model at ``path`` with a filler for each private word, and without its merges.

    The training data, if it is still there, shows more such words than their counts do.
    """
    target, source = metadata.vocabulary, metadata.source_vocabulary
    data = find_data(metadata.task_flags, path, (source or target).words)
    public: set[str] = set()

    def blanked(words: WordList, side: str | None) -> WordList:
        marked = data.marked_words(side) if data else words
        if marked.first(words.size()).words != words.words:
            marked = words
        public.update(marked.only_public().words)
        return blank_private(words, marked)

    shared = replace(metadata, vocabulary=blanked(target, data.target if data and source else None))
    shared.source_vocabulary = source and blanked(source, None)
    shared.text = replace(shared.text, bpe_codes=subwords.codes_for(shared.text.bpe_codes, public))
    shared.outside_codes = subwords.codes_for(shared.outside_codes, public)
    return shared


def count_updates(state: Mapping[str, Any]) -> int:
    return int(state["optimizer_history"][-1]["num_updates"])


def flags_of(state: Mapping[str, Any], part: str) -> dict[str, Any]:
    """A checkpoint's flags for one ``part`` of fairseq, with the kind of that part as "_name"."""
    # Before fairseq 0.10, all flags were one namespace.
    if state.get("args"):
        flags = vars(state["args"])
        return {**flags, "_name": flags.get("arch" if part == "model" else part)}
    flags = state["cfg"].get(part) or {}
    return {"_name": None, **(vars(flags) if isinstance(flags, argparse.Namespace) else flags)}


def find_data(task: Mapping[str, Any], path: Path, words: Sequence[str] = ()) -> DataFolder | None:
    """The data folder that the ``task``'s flags of the checkpoint at ``path`` name, or else its
    dictionaries beside the checkpoint. The articles' dictionary has to start with the ``words``."""
    if not task:
        return None
    named = _places((task.get("data") or "").split(os.pathsep)[0], path)
    # Without words, the named folder could not be told from another corpus of that name.
    for place in [*named, path.parent] if words else [path.parent, *named]:
        with suppress(CbsumError):
            sides = task.get("source_lang"), task.get("target_lang")
            data = DataFolder(place, *sides, joined=False, complete=False)
            if WordList.read(data.dictionary).words[: len(words)] == list(words):
                return data
    return None


def training_codes(state: Mapping[str, Any], path: Path) -> str:
    """Those of ``--bpe subword_nmt``, if the training had that flag and they are still there."""
    bpe = flags_of(state, "bpe")
    if bpe["_name"] == "subword_nmt":
        for file in _places(bpe["bpe_codes"] or "", path):
            if file.is_file():
                return _read_codes(file)
    return ""


def _places(name: str, checkpoint: Path) -> list[Path]:
    """Where a path of a training may lead: it was started here, or above its ``checkpoint``."""
    return [start / name for start in (Path(), *checkpoint.resolve().parents)]


def _read_codes(file: Path) -> str:
    return subwords.check_codes(read_exactly(file), str(file))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
