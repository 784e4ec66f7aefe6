"""A stock model with its vocabulary and its way of splitting text, from any task's checkpoint."""

import argparse
import math
import re
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data import encoders
from fairseq.data.data_utils import infer_language_pair
from fairseq.models.lstm import LSTMModel
from torch import Tensor

from fairseq_cbsum.checkpoints import checkpoint
from fairseq_cbsum.checkpoints.metadata import Article, Description, Lengths, Splitter, Vocabulary
from fairseq_cbsum.config import ModelConfig, flag_name
from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.dataset import MaxLengths
from fairseq_cbsum.plugin.generator import fairseq_beam_search
from fairseq_cbsum.plugin.scoring import data_folder, decoder_of
from fairseq_cbsum.plugin.stock.encoders import family_of, is_stock
from fairseq_cbsum.plugin.stock.lexicon import Lexicon, Words, is_numbers
from fairseq_cbsum.plugin.stock.metadata import StockMetadata
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, PAD
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import TextSettings, settings_for

# These take text that is tokenised. The other kinds of BPE take it as it was typed.
_OF_WORDS = ("subword_nmt", "fastbpe")
_UNKNOWN_LENGTHS, _POSITIONS = Lengths(1, 200), 1024
# The flags of fairseq's kinds of BPE that name a file, and that file's usual name.
BPE_FILES = {
    "bpe_codes": "bpecodes",
    "bpe_merges": "merges.txt",
    "bpe_vocab": "vocab.json",
    "bpe_vocab_file": "vocab.txt",
    "gpt2_encoder_json": "encoder.json",
    "gpt2_vocab_bpe": "vocab.bpe",
    "sentencepiece_model": "sentencepiece.bpe.model",
    "sentencepiece_model_path": "sentencepiece.bpe.model",
}


class StockModel:
    """It has those attributes of ``TrainedModel`` that summarizing and the memory test need.

    Attributes:
        is_raw: Whether it reads and writes text as it is typed, and not tokenised.
    """

    def __init__(self, state: Mapping[str, Any], path: Path, device: torch.device) -> None:
        compat.install()
        self.path, self._device, self._lock = path, device, threading.Lock()
        flags = _section(state, "model")
        _prepare(flags, path)
        metadata = StockMetadata.of(state.get("task_state"), path) or from_data_folder(state, path)
        self.lexicon = metadata.lexicon()
        self._flags, self._length_penalty = flags, metadata.length_penalty
        self.network = _build(flags, self.lexicon, state, path).to(device)
        _ban_fillers(self.network, self.lexicon)
        self.room = MaxLengths(*(x - 2 for x in self.network.max_positions()))

        words = WordList(self.lexicon.source_dictionary.symbols[len(CONTROL_SYMBOLS) :], [])
        text = metadata.text_settings() or TextSettings(pretokenized=True)
        tokenizer = _encoder(state, "tokenizer", path)
        bpe = None if text.bpe_codes else _encoder(state, "bpe", path, metadata.outside_codes)
        is_split = metadata.vocabulary and (words.subword_scheme() or is_numbers(words))
        if is_split and not (text.bpe_codes or bpe):
            raise CbsumError(
                f"{path}: its corpus was split into subwords by a tool that it does not name; "
                "train with fairseq's --bpe, or use fairseq-interactive with that flag"
            )
        takes_raw = tokenizer or (bpe and _section(state, "bpe")._name not in _OF_WORDS)
        self.is_raw = bool(takes_raw or not metadata.text)
        if bpe and self.is_raw:
            # The case of its subwords, which may be numbers, says nothing about that of its text.
            text = replace(text, lowercase=False)
        self.subwords = StockSubwords(text.bpe_codes, tokenizer, bpe)
        self.vocabulary = Vocabulary(words)
        if metadata.bart:
            self.vocabulary.ids = _EveryWord()
        limit = min(metadata.limits.source, self.room.source)
        config = ModelConfig(words.size(), max_source_positions=limit, no_pointer=True)
        self.description = Description(config, words, text, metadata.lengths or _UNKNOWN_LENGTHS)

    def splitter(self) -> "StockSplitter":
        return StockSplitter(self)

    def count(self, pieces: Words) -> int:
        """The number of ids that the model reads for these ``pieces``."""
        return len(self.lexicon.article_ids(pieces))

    def search(
        self, articles: Sequence[Words], limit: int, flags: Mapping[str, Any]
    ) -> list[list[str]]:
        """Each article's summary in pieces. ``flags`` are those of ``fairseq-generate``."""
        batch = self._batch(articles, limit)
        prefix = batch["net_input"]["src_tokens"][:, : len(self.lexicon.prefix)]
        flags = {**flags, "lenpen": self._length_penalty}
        # fairseq's search keeps the beam's width in the model.
        with self._lock:
            found = fairseq_beam_search(self.lexicon, self.network, batch, flags, prefix)
        by_place = dict(zip(batch["order"], found, strict=True))
        return [self.lexicon.words(by_place[i], article) for i, article in enumerate(articles)]

    @torch.no_grad()
    def memory(self, texts: Sequence[Words], state: str) -> Tensor:
        """[B, width], the one vector of each text that the closed-book decoder would see.

        That is the ``state`` "lstm" of the memory test. An LSTM also has a "cell", its second half.
        """
        if state == "bridge" or (state == "cell" and not isinstance(self.network, LSTMModel)):
            raise CbsumError(
                f"{self.path}: a {self._flags._name} has no {state}; leave out --state"
            )
        batch = self._batch(texts, self.description.config.max_source_positions)
        inputs = batch["net_input"]
        encoded = self.network.encoder(**inputs)
        vectors = family_of(self._flags).memory(encoded, inputs["src_tokens"] != PAD)
        if state == "cell":
            vectors = vectors.chunk(2, dim=1)[1]
        return vectors.cpu()[torch.tensor(batch["order"]).argsort()]

    def _batch(self, texts: Sequence[Words], limit: int) -> dict[str, Any]:
        return self.lexicon.batch(texts, None, self.room._replace(source=limit), self._device)


class StockSubwords(Subwords):
    """Our own ``codes``, or else fairseq's ``--tokenizer`` and ``--bpe`` if training named them."""

    def __init__(self, codes: str, tokenizer: Any, bpe: Any) -> None:
        super().__init__(codes)
        self._outer, self._inner = tokenizer, bpe

    def pieces(self, words: Words) -> list[str]:
        """fairseq's steps take a whole line, so they follow ``split``, which takes a word."""
        line = " ".join(words)
        for step in filter(None, (self._outer, self._inner)):
            line = step.encode(line)
        return line.split()

    def join(self, pieces: Iterable[str]) -> list[str]:
        line = " ".join(super().join(pieces))
        line = decoder_of(self._inner)(line) if self._inner else line
        return str(self._outer.decode(line) if self._outer else line).split()


class StockSplitter(Splitter):
    """Our own splitting, or none for a model of raw text, and then the model's."""

    def __init__(self, model: StockModel) -> None:
        super().__init__(model.description.text, model.subwords)
        self._count, self._pieces, self._is_raw = model.count, model.subwords.pieces, model.is_raw
        if model.is_raw:
            self._tokenizer = self._as_raw = self._as_it_is

    def article(self, text: str, limit: int | None = None) -> Article:
        tokens, words, is_truncated = super().article(text, limit)
        pieces = self._pieces(words)
        is_long = limit is not None and self._count(pieces) > limit
        return Article(tokens, pieces[:limit], is_truncated or is_long)

    def is_tokenized(self, text: str) -> bool:
        return not self._is_raw and super().is_tokenized(text)

    def words(self, text: str, is_tokenized: bool) -> list[str]:
        return self._pieces(super().words(text, is_tokenized))

    def summary(self, text: str, tokenised: bool = False) -> list[str]:
        return self._pieces(super().summary(text, tokenised))


class _EveryWord(dict[str, int]):
    """The vocabulary of a model that splits any word into subwords that it knows."""

    def __contains__(self, word: object) -> bool:
        return True


def _section(state: Mapping[str, Any], name: str) -> Any:
    """A part of the training's flags. An old checkpoint has them all in one namespace."""
    if state.get("args"):
        flags = vars(state["args"])
        chosen = flags.get("arch" if name == "model" else name)
        return argparse.Namespace(**flags | {"_name": chosen})
    flags = state["cfg"].get(name) or {}
    flags = vars(flags) if isinstance(flags, argparse.Namespace) else flags
    return argparse.Namespace(**{"_name": None} | flags)


def _prepare(flags: argparse.Namespace, path: Path) -> None:
    if not is_stock(str(flags._name)):
        raise CbsumError(
            f"{path}: its architecture is {flags._name}, which is not a cbsum, transformer*, bart* "
            "or lstm* one; if it is a subclass of yours, give its folder as --user-dir"
        )
    for name, value in vars(flags).items():
        if name.endswith("_cutoff") and value and not re.fullmatch(r"[\d, \[\]]+", str(value)):
            raise CbsumError(f"{path}: its {name} is not numbers, and fairseq would run it as code")
    # These files only gave the first weights.
    flags.encoder_embed_path = flags.decoder_embed_path = None


def find_dictionaries(state: Mapping[str, Any], path: Path) -> tuple[Path, Path]:
    """The files of the articles' and the summaries' dictionary, of the checkpoint at ``path``."""
    task = _section(state, "task")
    named = Path(utils.split_paths(getattr(task, "data", None) or ".")[0])
    # The folder may be named from wherever training was started.
    folders = path.parent, named, *(above / named for above in path.resolve().parents)
    folder = next((x for x in folders if any(x.glob("dict.*.txt"))), None)
    if folder is None:
        raise CbsumError(
            f"{path} needs the dictionaries of its data folder {named}; copy the files "
            "dict.*.txt beside it"
        )
    sides = [getattr(task, f"{side}_lang", None) for side in ("source", "target")]
    if not all(sides) and not all(sides := infer_language_pair(folder)):
        names = sorted(file.name[len("dict.") : -len(".txt")] for file in folder.glob("dict.*.txt"))
        sides = [names[0], names[-1]]
    return folder / f"dict.{sides[0]}.txt", folder / f"dict.{sides[1]}.txt"


def from_data_folder(state: Mapping[str, Any], path: Path) -> StockMetadata:
    """fairseq's own tasks leave their dictionaries in the data folder."""
    flags, files = _section(state, "model"), find_dictionaries(state, path)
    source, target = map(WordList.read, files)
    markers = getattr(flags, "source_position_markers", None) or 0
    task = vars(_section(state, "task")) | {"data": str(files[0].parent)}
    text = settings_for(
        getattr(data_folder(argparse.Namespace(**task)), "text_settings", None), source.words
    )
    source_limit, target_limit = (
        task.get(name) or getattr(flags, name, None) or _POSITIONS
        for name in ("max_source_positions", "max_target_positions")
    )
    return StockMetadata(
        MaxLengths(source_limit - 1, target_limit),
        vocabulary=target.first(target.size() - markers).dump(),
        source_vocabulary="" if source == target else source.dump(),
        markers=markers,
        text=text.to_json(),
        bpe_codes=text.bpe_codes,
    )


def _encoder(state: Mapping[str, Any], kind: str, path: Path, codes: str = "") -> Any:
    """The training's ``tokenizer`` or ``bpe``, or None.

    An export names no file. It has subword-nmt's ``codes``, and any other file lies beside it.
    """
    flags = _section(state, kind)
    setattr(flags, kind, flags._name)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        if codes:
            print(codes, end="", file=file, flush=True)
            flags.bpe_codes = file.name
        for name, file_name in BPE_FILES.items():
            if getattr(flags, name, None) == "":
                setattr(flags, name, str(beside := path.with_name(file_name)))
                if not beside.is_file():
                    raise CbsumError(f"{path} needs its {flag_name(name)}; copy that to {beside}")
        try:
            return getattr(encoders, f"build_{kind}")(flags)
        except (OSError, ImportError, ValueError) as error:
            raise CbsumError(f"{path}: cannot set up its --{kind} {flags._name}: {error}") from None


def _ban_fillers(network: Any, lexicon: Lexicon) -> None:
    """An id that stands for no word is never written. The others keep their probabilities."""
    symbols = lexicon.target_dictionary.symbols
    fillers = [index for index, word in enumerate(symbols) if FILLER.fullmatch(word)]
    normalized = network.get_normalized_probs

    def without_fillers(output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        found: Tensor = normalized(output, log_probs, sample)
        ids = torch.tensor(fillers, device=found.device)
        return found.index_fill(-1, ids, -math.inf if log_probs else 0)

    if fillers:
        network.get_normalized_probs = without_fillers


def _build(flags: Any, lexicon: Lexicon, state: Mapping[str, Any], path: Path) -> Any:
    # The first weights are drawn at random, which the caller's seed should not notice.
    with torch.random.fork_rng(devices=[]):
        network = lexicon.build_model(flags, from_checkpoint=True)
    try:
        network.load_state_dict(checkpoint.model_state(dict(state), path, ema=False))
    except (RuntimeError, KeyError) as error:
        cause = str(error).strip().split("\n")[-1].strip()[:200]
        raise CbsumError(
            f"{path}: its weights do not fit its dictionary and flags: {cause}"
        ) from None
    for name, weight in network.named_parameters():
        if not weight.isfinite().all():
            raise CbsumError(f"{path}: the weight {name} is not finite; did training diverge?")
    return network.eval().requires_grad_(False)
