"""What every kind of model can do, and the one way from a path to a model or to its export."""

import functools
import logging
import os
import pkgutil
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.config import CONTROL_SYMBOLS
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.options import option
from fairseq_cbsum.text.subwords import JOINER, Subwords
from fairseq_cbsum.text.tokenizer import TextSettings, Token, Tokenizer

if TYPE_CHECKING:
    import torch

    from fairseq_cbsum.nn.search import SearchSettings

FilePath = str | os.PathLike[str]
Device: TypeAlias = "str | torch.device | None"
# A text in a model's own words, which may be subwords.
Words = Sequence[str]

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.pt)", re.ASCII)


class Article(NamedTuple):
    """``words`` are the model's, so perhaps subwords. ``tokens`` have their typed spellings."""

    tokens: list[Token]
    words: list[str]
    is_truncated: bool


class Splitter:
    """Splits raw text as the training data was split. It caches words, so make one for each job."""

    def __init__(self, settings: TextSettings, subwords: Subwords) -> None:
        self.settings, self._tokenizer = settings, Tokenizer(settings)
        self._as_it_is, self._as_raw = Tokenizer(settings, True), Tokenizer(settings, False)
        self._split = functools.lru_cache(10_000)(subwords.split)

    def article(self, text: str, limit: int | None = None) -> Article:
        """Only as much of ``text`` is read as gives ``limit`` words."""
        tokens, words = [], []
        for token in self._tokenizer.tokens(text):
            tokens.append(token)
            words += self._split(token.word)
            if limit and len(words) > limit:
                return Article(tokens, words[:limit], True)
        return Article(tokens, words, False)

    def is_tokenized(self, text: str) -> bool:
        """Whether ``text`` is only to be split at its spaces."""
        return self._tokenizer.is_tokenized(text)

    def words(self, text: str, is_tokenized: bool) -> list[str]:
        """The model's words for a part of a text that ``is_tokenized`` or not."""
        words = (self._as_it_is if is_tokenized else self._as_raw).words(text)
        if not self.settings.bpe_codes:
            return words
        return [piece for word in words for piece in self._split(word)]

    def summary(self, text: str, tokenised: bool = False) -> list[str]:
        """A summary that is ``tokenised``, as fairseq prints it, is taken word for word."""
        words = self._as_it_is.words(text) if tokenised else self._tokenizer.summary_words(text)
        if tokenised and f"{JOINER} " in text:
            return words
        return [piece for word in words for piece in self._split(word)]


class Vocabulary:
    """The ``symbols`` of a model's ids, and the ``ids`` of its words."""

    def __init__(self, words: WordList) -> None:
        self.symbols = [*CONTROL_SYMBOLS, *words.words]
        self.ids = {word: index for index, word in enumerate(words.words, len(CONTROL_SYMBOLS))}


class Generation(NamedTuple):
    """A summary in whole ``words``, and whether the search ended it at its limit of length."""

    words: list[str]
    reached_limit: bool


class SavedModel(NamedTuple):
    """A checkpoint's file with its content, or an export's folder with None."""

    path: Path
    checkpoint: Any


@dataclass(frozen=True)
class ExportOptions:
    """How ``export_model`` and ``cbsum export`` write a model."""

    overwrite: bool = option("replace an earlier export", False)
    ema: bool = option("take the averaged weights that --store-ema keeps", False)
    half: bool = option("store a pointer-generator's weights in 16 bits, at half the size", False)
    transformers: bool = option("write a pretrained model back as a folder for transformers", False)
    bpe_codes: str | None = option(
        "the codes of a corpus that Moses and subword-nmt made, to split raw text as they did",
        metavar="FILE",
    )
    lang: str = option("with --bpe-codes, the language that Moses was given (default: en)", "en")


class Export(NamedTuple):
    """The checkpoint or folder that was read, and how many bytes were written."""

    source: Path
    size: int


class Model(ABC):
    """A trained model of any kind. A new kind is a subclass, and a line in ``_implementation``.

    Attributes:
        network: The torch module, in ``eval`` mode.
        metadata: Its settings and vocabulary.
        path: The checkpoint or folder that it was read from.
        is_raw: Whether it reads and writes text as it is typed, and not tokenised.
    """

    network: Any
    metadata: formats.Metadata[Any]
    path: Path
    is_raw = False

    @classmethod
    @abstractmethod
    def read(cls, saved: SavedModel, device: Device, second_decoder: bool) -> "Model":
        """Build the ``saved`` model. The other arguments are those of ``load``."""

    @classmethod
    @abstractmethod
    def export(cls, saved: SavedModel, destination: FilePath, options: ExportOptions) -> int:
        """Write what summarizing needs and nothing private, and return the size in bytes."""

    @abstractmethod
    def splitter(self) -> Splitter:
        """A new splitter of raw text into this model's words."""

    @abstractmethod
    def count_unknown(self, words: Words) -> int:
        """How many of the ``words`` it reads as ``<unk>``."""

    @abstractmethod
    def largest_batch(self, settings: "SearchSettings", limit: int) -> int:
        """How many articles of ``limit`` tokens it searches at once. It may refuse the settings."""

    @abstractmethod
    def generate(
        self,
        articles: Sequence[Words],
        settings: "SearchSettings",
        limit: int,
        copy_threshold: int = 0,
    ) -> list[Generation]:
        """The best summary of each article in one batch, from its first ``limit`` tokens.

        A model with a selector copies no word that scores below ``copy_threshold`` percent.
        """

    @abstractmethod
    def coverage(
        self, articles: Sequence[Words], settings: "SearchSettings", limit: int
    ) -> list[NDArray[np.float32]]:
        """For each word of each article, from 0 to 1, how much the best summary draws on it."""

    @abstractmethod
    def encoder_state(self, texts: Sequence[Words], state: str) -> "torch.Tensor":
        """[B, width], the one vector that the encoder is left with after each text.

        The ``state`` is "lstm" for its last h and c (a Transformer's mean output), "cell" for c
        alone, or "bridge" for the state from which our decoders start.
        """


def load(
    path: FilePath,
    device: Device = "cpu",
    *,
    user_dir: FilePath | None = None,
    ema: bool = False,
    second_decoder: bool = False,
) -> Model:
    """Load a model of any kind. The arguments are those of ``TrainedModel.load``."""
    saved = find_model(path, ema)
    return _implementation(saved, user_dir).read(saved, device, second_decoder)


def export_model(
    path: FilePath | Sequence[FilePath],
    destination: FilePath,
    *,
    overwrite: bool = False,
    ema: bool = False,
    user_dir: FilePath | None = None,
    transformers: bool = False,
    half: bool = False,
    bpe_codes: FilePath | None = None,
    lang: str = "en",
) -> Export:
    """Write a model without its second decoder and its optimizer's state: ``cbsum export``.

    Args:
        path: A checkpoint, the ``--save-dir`` of a training, or an earlier export. The weights of
            a list of one training's checkpoints are averaged.
        destination: The folder to make, or the file for one of fairseq's own architectures.
        overwrite: Replace an earlier export.
        ema: Take the averaged weights that ``--store-ema`` keeps.
        user_dir: A folder of Python code to import first, for a model with parts of your own.
        transformers: Write a model that came from ``transformers`` back as a folder for that.
        half: Store the weights of a pointer-generator in 16 bits, which halves their size.
        bpe_codes: The file of codes, for a corpus that Moses and subword-nmt made.
        lang: With ``bpe_codes``, the language that Moses was given.

    Raises:
        CbsumError: If the model cannot be read, or the destination holds something else.
    """
    from fairseq_cbsum.checkpoints import checkpoint

    paths = [path] if isinstance(path, str | os.PathLike) else path
    if not paths:
        raise CbsumError("path must name at least one checkpoint")
    if lang != "en" and bpe_codes is None:
        raise CbsumError("--lang is only for --bpe-codes")
    if bpe_codes is not None and not os.path.isfile(bpe_codes):
        raise CbsumError(f"--bpe-codes {bpe_codes}: no such file")
    codes = None if bpe_codes is None else os.fspath(bpe_codes)
    sources = [find_model(each, ema) for each in paths]
    if os.path.isfile(destination):
        checkpoint.check_replaceable(os.fspath(destination), sources, codes)
    saved = checkpoint.average(sources) if len(sources) > 1 else sources[0]
    options = ExportOptions(overwrite, ema, half, transformers, codes, lang)
    return Export(saved.path, _implementation(saved, user_dir).export(saved, destination, options))


def find_model(path: FilePath, ema: bool = False) -> SavedModel:
    """What ``path`` names: an export or one of its files, a checkpoint, a ``--save-dir``, a folder
    of ``transformers``, or a model on the hub. With ``ema`` its weights are the moving average."""
    source = _download(str(path)) if _is_hub_id(path) else Path(path).expanduser()
    if source.name in formats.FILES:
        source = source.parent
    has_config = (source / "config.json").is_file() and not (source / formats.MANIFEST).exists()
    from fairseq_cbsum.checkpoints import checkpoint

    # A folder of `transformers` may also be the --save-dir of the training that started from it.
    if has_config and not any(source.glob("checkpoint*.pt")):
        state = import_fairseq_models("pretrained").hf_checkpoint(str(source))
    elif formats.is_export(source) and not has_config:
        state = None
    else:
        source = checkpoint.find_checkpoint(source)
        state = checkpoint.load_safely(str(source))
        checkpoint.check_sums(source)
    return SavedModel(source, checkpoint.with_moving_average(state, source) if ema else state)


def _is_hub_id(path: FilePath) -> bool:
    """Whether it is ``owner/name``. What may be a mistyped local path is sent to no server."""
    if not isinstance(path, str) or not _HUB_ID.fullmatch(path):
        return False
    owner, name = path.split("/")
    return not (os.path.lexists(owner) or name in formats.FILES or name.startswith("checkpoint_"))


def _download(name: str) -> Path:
    """The folder, in the hub's cache, with the files of an export or of a pretrained model."""
    problem = f"{name}: no such checkpoint or folder here, and"
    try:
        from huggingface_hub import errors, snapshot_download
    except ImportError:
        raise CbsumError(f"{problem} the hub needs `pip install huggingface_hub`") from None
    from tqdm import tqdm

    # The library's own progress bar would also go into a log, even with --quiet.
    class BarForTerminals(tqdm):
        def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "delay": 1, "leave": False})

    files = [*formats.FILES, formats.CARD, *formats.TRANSFORMERS_FILES]
    files += [f"pretrained/{file}" for file in formats.TRANSFORMERS_FILES]
    try:
        folder = Path(snapshot_download(name, allow_patterns=files, tqdm_class=BarForTerminals))
    except errors.GatedRepoError:
        cure = "accept its terms there, and run `hf auth login`"
        raise CbsumError(f"{name} is gated on the hub; {cure}") from None
    except errors.RepositoryNotFoundError:
        cure = "for a private one, run `hf auth login`"
        raise CbsumError(f"{problem} no such model on the hub; {cure}") from None
    # Its HTTP library, whose errors it passes on, differs between versions.
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CbsumError(f"{problem} it cannot be downloaded from the hub: {cause}") from None
    if not any(folder.glob("model*.safetensors")):
        cure = "if you trust its pickles, fetch it with `hf download --local-dir`"
        raise CbsumError(f"{name} has no model.safetensors on the hub; {cure}")
    return folder


def _implementation(saved: SavedModel, user_dir: FilePath | None) -> type[Model]:
    """Each is imported only for its own models, so that ours need no fairseq."""
    from fairseq_cbsum.checkpoints import checkpoint, model

    state = saved.checkpoint
    implementation: type[Model] = model.TrainedModel
    if state is not None and checkpoint.is_fairseqs(state) and not checkpoint.is_ours(state):
        implementation = import_fairseq_models("model").FairseqModel
    import_user_dir(user_dir)
    return implementation


def import_fairseq_models(name: str) -> Any:
    """A module of ``plugin.fairseq_models``. fairseq would make an idle root logger print INFO."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return import_module(f"fairseq_cbsum.plugin.fairseq_models.{name}")
    finally:
        logging.root.removeHandler(placeholder)


def import_user_dir(path: FilePath | None) -> None:
    """Import the folder ``path``, if there is one, as fairseq imports its ``--user-dir``."""
    if path is None:
        return
    folder = Path(os.path.abspath(path))
    if not folder.is_dir() and os.fspath(path) != "fairseq_cbsum":
        raise CbsumError(f"--user-dir {path}: no such folder")
    if folder.name not in sys.modules:
        sys.path.insert(0, str(folder.parent))
        import_module(folder.name)
        for kind in ("tasks", "models"):
            for module in pkgutil.iter_modules([str(folder / kind)]):
                import_module(f"{folder.name}.{kind}.{module.name}")
