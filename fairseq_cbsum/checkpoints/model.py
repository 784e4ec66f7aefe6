"""A trained model of our own architecture: building it, running it, and exporting it."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum import checkpoints, nn
from fairseq_cbsum.checkpoints import FilePath, Generation, SavedModel, Splitter, Words, checkpoint
from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.checkpoints.card import check_export_folder, model_card
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, PRETRAINED, Metadata
from fairseq_cbsum.config import CONTROL_SYMBOLS, EOS, PAD, ModelConfig
from fairseq_cbsum.data.dictionary import FILLER, without_paths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_folder
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Targets
from fairseq_cbsum.nn.model import OPTIONAL_PARTS, SECOND_DECODERS
from fairseq_cbsum.nn.search import SearchSettings, beam_search, largest_batch, score
from fairseq_cbsum.nn.targets import SentenceEnds
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.text.subwords import Subwords

_DEFAULT_CLASSES = {
    "summarizer": ClosedBookSummarizer,
    "encoder": nn.Encoder,
    "decoder": nn.PointerDecoder,
    "closed_book": nn.ClosedBookDecoder,
    "selector": nn.Selector,
}
# For each size, a weight and a dimension that show it.
_SHOWN_BY = {
    "embed_dim": ("embedding.weight", 1),
    "encoder_dim": ("encoder.lstm.weight_hh_l0", 1),
    "decoder_dim": ("decoder.cell.weight_hh", 1),
    "attention_dim": ("decoder.W_s.weight", 0),
    "output_dim": ("decoder.vocabulary.weight", 1),
    "selector_dim": ("selector.state.weight", 0),
}
# The logit of a word that is never generated. It fits into 16 bits.
_NEVER = -1000.0
NOT_PRETRAINED = "did not come from transformers, so it cannot be written for that library"


class Batch(NamedTuple):
    """Texts as ids.

    Attributes:
        ids: [B, L], padded on the right. An empty text is the end symbol alone.
        dictionary: The spelling of each id: the vocabulary, then the new words of these texts.
    """

    ids: Tensor
    dictionary: list[str]


class Inspection(NamedTuple):
    """What a model does while it reads an article of S words and a summary of T.

    Attributes:
        article: The S words that it read. They are subwords if the model has such.
        summary: The summary's T words, of which the last is ``</s>``.
        pointer_log_probs: [T], log P_attn of each. An unknown word counts as ``<unk>`` unless it
            can be copied.
        closed_book_log_probs: [T], log P_cbdec of each, or None without that decoder.
        p_gen: [T].
        attention: [T, S]. It has a gradient, but none can be taken for it.
        coverage: [T, S], the sum of the attention before each step.
        encoder_states: [S, 2 * encoder_dim], the h_i.
        h: [decoder_dim], the hidden state from which both decoders start.
        c: [decoder_dim], their first cell state.
    """

    article: list[str]
    summary: list[str]
    pointer_log_probs: Tensor
    closed_book_log_probs: Tensor | None
    p_gen: Tensor
    attention: Tensor
    coverage: Tensor
    encoder_states: Tensor
    h: Tensor
    c: Tensor


class TrainedModel(checkpoints.Model):
    """A trained model for research. Make one with ``load``.

    Attributes:
        network: The torch module, in 32 bits and in ``eval`` mode. Call its ``requires_grad_()``
            to get gradients from ``inspect``.
        description: Its settings and vocabulary, which are also its ``metadata``.
        path: The checkpoint or folder that it was read from.
    """

    network: ClosedBookSummarizer
    metadata: Metadata[ModelConfig]

    def __init__(
        self, network: ClosedBookSummarizer, description: Metadata[ModelConfig], path: Path
    ) -> None:
        self.network, self.path = network, path
        self.metadata = self.description = description
        self.vocabulary = checkpoints.Vocabulary(description.vocabulary)
        self.subwords = Subwords(description.text.bpe_codes)

    @classmethod
    def load(
        cls,
        path: FilePath = NEWS_MODEL,
        device: str | torch.device | None = "cpu",
        *,
        user_dir: FilePath | None = None,
        ema: bool = False,
        second_decoder: bool = True,
    ) -> "TrainedModel":
        """Load an exported model, a checkpoint, or the ``--save-dir`` of a finished training.

        Args:
            path: By default the small model of English news that comes with the package.
                The ``str`` ``owner/name`` is a model on the hub, unless it is a local path.
            device: Such as ``"cpu"`` or ``"cuda:1"``. None takes a GPU if there is one.
            user_dir: A folder of Python code to import first, for a model with parts of your own.
            ema: Take the averaged weights that ``--store-ema`` keeps in a checkpoint.
            second_decoder: Keep the closed-book decoder if there is one. Exports have none.

        Raises:
            CbsumError: If the model is missing or damaged, or needs code that is not imported.
        """
        checkpoints.import_user_dir(user_dir)
        return cls.read(checkpoints.find_model(path, ema), device, second_decoder)

    @classmethod
    def read(
        cls, saved: SavedModel, device: checkpoints.Device, second_decoder: bool
    ) -> "TrainedModel":
        path, state = saved
        if state is None:
            metadata, weights = formats.export_metadata(path), read_export_weights(path)
        else:
            weights = checkpoint.summarizer_weights(state, path)
            metadata = formats.checkpoint_metadata(state, path)
        metadata.config = replace(metadata.config, cbsum_bf16=False, selector_only=False)
        if not second_decoder:
            metadata.config = replace(metadata.config, has_closed_book=False)
            metadata.classes.pop("closed_book", None)
        return cls(_build(metadata, weights, path).to(choose_device(device)), metadata, path)

    def rebuilt(
        self, metadata: Metadata[ModelConfig], weights: Mapping[str, Tensor] | None = None
    ) -> "TrainedModel":
        """A copy on the same device, with other ``metadata`` and perhaps other ``weights``."""
        network = _build(metadata, weights or self.network.state_dict(), self.path)
        return TrainedModel(network.to(self.network.embedding.weight.device), metadata, self.path)

    def inspect(self, article: str, summary: str, *, tokenised: bool = False) -> Inspection:
        """Teacher-force both decoders through a summary, and return what they computed.

        Args:
            article: Raw text. It is truncated as in training.
            summary: Raw text.
            tokenised: The summary is already in the model's words, as fairseq prints them.
        """
        splitter = self.splitter()
        words = splitter.article(article, self.metadata.config.max_source_positions).words
        return self.inspect_words(words, splitter.summary(summary, tokenised))

    def inspect_words(self, article: Sequence[str], summary: Sequence[str]) -> Inspection:
        """Like ``inspect``, for an ``article`` and a ``summary`` that are split into words."""
        (source, target), dictionary = self.batch([article, summary])
        encoded = self.network.encoder(source[None, : max(1, len(article))], None, dictionary)
        # The decoders read these very tensors, so that a gradient can be taken for them.
        states, h, c = (x[0] for x in encoded[2:])
        encoded = encoded._replace(states=states[None], h=h[None], c=c[None])
        targets = Targets.of(torch.cat([target[: len(summary)], target.new_tensor([EOS])])[None])
        pointer, second = self.network.decoder.score(encoded, targets), self.network.closed_book
        attention = pointer.steps.attention[:, : len(article)]
        return Inspection(
            list(article),
            [*summary, CONTROL_SYMBOLS[EOS]],
            pointer.log_probs,
            second.score(encoded, targets).log_probs if second else None,
            pointer.p_gen,
            attention,
            torch.nn.functional.pad(attention.cumsum(dim=0), (0, 0, 1, -1)),
            states if article else states[:0],
            h,
            c,
        )

    def encode(self, articles: str | Iterable[str]) -> Encoded:
        """Run the encoder over one or more raw ``articles``, each truncated as in training."""
        articles = [articles] if isinstance(articles, str) else list(articles)
        if not articles:
            raise CbsumError("articles must hold at least one text")
        splitter, limit = self.splitter(), self.metadata.config.max_source_positions
        ids, dictionary = self.batch(splitter.article(text, limit).words for text in articles)
        encoded: Encoded = self.network.encoder(ids, None, dictionary)
        return encoded

    def splitter(self) -> Splitter:
        """A new splitter of raw text into this model's words."""
        return Splitter(self.metadata.text, self.subwords)

    def batch(self, texts: Iterable[Sequence[str]]) -> Batch:
        """The ids of ``texts``, which are split into words, on the model's device."""
        symbols, known = self.vocabulary.symbols, self.vocabulary.ids
        # A new word gets an extended-vocabulary id for this batch alone, so that it can be copied.
        new: dict[str, int] = {}
        rows = []
        for words in texts:
            row = [known.get(x) or new.setdefault(x, len(symbols) + len(new)) for x in words]
            rows.append(torch.from_numpy(np.array(row or [EOS])))
        ids = pad_sequence(rows, batch_first=True, padding_value=PAD)
        return Batch(ids.to(self.network.embedding.weight.device), [*symbols, *new])

    def count_unknown(self, words: Words) -> int:
        return len(words) - sum(map(self.vocabulary.ids.__contains__, words))

    def largest_batch(self, settings: SearchSettings, limit: int) -> int:
        return largest_batch(self.network.decoder, settings, limit)

    @torch.no_grad()
    def generate(
        self,
        articles: Sequence[Words],
        settings: SearchSettings,
        limit: int,
        copy_threshold: int = 0,
    ) -> list[Generation]:
        ids, dictionary = self.batch(articles)
        encoder, selector = self.network.encoder, self.network.selector
        encoded = encoder(ids, None, dictionary)
        if copy_threshold and selector:
            ends = SentenceEnds.of(self.vocabulary.ids)
            numbers = np.stack([ends.number(row) for row in ids.cpu().numpy()])
            sentence = torch.from_numpy(numbers).to(ids.device).masked_fill(ids == PAD, 0)
            percent = 100 * selector.score(encoder, ids, sentence, dictionary).words.sigmoid()
            encoded = encoded._replace(words=ids.masked_fill(percent < copy_threshold, PAD))
        summaries = []
        for best, *_ in beam_search([self.network.decoder], [encoded], settings):
            pieces = [dictionary[index] for index in best.words[:-1].tolist()]
            reached_limit = len(pieces) == settings.max_len_b
            summaries.append(Generation(self.subwords.join(pieces), reached_limit))
        return summaries

    @torch.no_grad()
    def coverage(
        self, articles: Sequence[Words], settings: SearchSettings, limit: int
    ) -> list[NDArray[np.float32]]:
        ids, dictionary = self.batch(articles)
        decoders, encoded = [self.network.decoder], [self.network.encoder(ids, None, dictionary)]
        summaries = [best.words for best, *_ in beam_search(decoders, encoded, settings)]
        targets = Targets.of(pad_sequence(summaries, True, PAD).to(ids.device))
        attentions = [scored.attention for scored in score(decoders, encoded, targets, 0)]
        return [x.sum(dim=0).clamp(max=1).numpy() for x in attentions if x is not None]

    @torch.no_grad()
    def encoder_state(self, texts: Sequence[Words], state: str) -> Tensor:
        ids, dictionary = self.batch(texts)
        read = self.network.encoder if state == "bridge" else self.network.encoder.read
        found = read(ids, (ids != PAD).sum(dim=1), dictionary)
        return found.c if state == "cell" else torch.cat([found.h, found.c], dim=1)

    @classmethod
    def export(
        cls, saved: SavedModel, destination: FilePath, options: checkpoints.ExportOptions
    ) -> int:
        path, state = saved
        if options.transformers:
            raise CbsumError(f"{path} {NOT_PRETRAINED}")
        if options.bpe_codes and state:
            # As if the training had named them, since a model of subwords is not read without.
            bpe = {"_name": "subword_nmt", "bpe_codes": options.bpe_codes}
            saved = SavedModel(path, state | {"cfg": state["cfg"] | {"bpe": bpe}})
        model = cls.read(saved, "cpu", second_decoder=False)
        if options.bpe_codes:
            text = formats.pipeline_settings(model.metadata, options.bpe_codes, options.lang)
            model = cls(model.network, replace(model.metadata, text=text), path)
        card, names = model_card(saved, model.metadata), (*formats.FILES, Path(PRETRAINED).name)
        check_export_folder(Path(destination), "cbsum export", names, options.overwrite, card)
        with atomic_folder(destination, names) as folder:
            model.write(folder, half=options.half)
            (folder / formats.CARD).write_bytes(card.encode())
            return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    def write(self, folder: Path, *, half: bool = False) -> None:
        """Export into the empty ``folder``, without the second decoder, paths and private words.

        With ``half`` the weights are stored in 16 bits. They are loaded in 32 all the same.
        """
        model, weights = shareable(self), {}
        for name, weight in model.network.state_dict().items():
            if name.partition(".")[0] in SECOND_DECODERS:
                continue
            dtype = torch.half if half and weight.is_floating_point() else weight.dtype
            weights[name] = weight.to("cpu", dtype, copy=True)
            if half and not weights[name].isfinite().all():
                raise CbsumError(f"{self.path}: the weight {name} is too large for 16 bits")
        classes = {k: x for k, x in class_names(self.network).items() if k not in SECOND_DECODERS}
        config = replace(model.metadata.config, options=_exported_options(model, folder))
        metadata = replace(model.metadata, config=config, classes=classes)
        # `save_file` would make a file that only its owner can read, and hide a full disk's error.
        formats.write_export(folder, metadata, safetensors.torch.save(weights))


def shareable(model: TrainedModel) -> TrainedModel:
    """``model`` without private words, which it then reads as unknown and only copies."""
    metadata = formats.without_private_words(model.metadata, model.path)
    if metadata == model.metadata:
        return model
    shared = model.rebuilt(metadata)
    fillers = [i for i, word in enumerate(shared.vocabulary.symbols) if FILLER.fullmatch(word)]
    shared.network.decoder.vocabulary.bias[fillers] = _NEVER
    return shared


def _exported_options(model: TrainedModel, export: Path) -> dict[str, Any]:
    """An extension's options without paths. What the model needs stays if it only looks like one,
    as a name on a hub does, and is copied into the ``export`` if it is a pretrained model."""
    options = dict(model.metadata.config.options)
    for name, cleaned in without_paths(options, model.path).items():
        value = options[name]
        if cleaned == value or _computes_alike(model, name, cleaned):
            options[name] = cleaned
        elif Path(str(value), "config.json").is_file() and PRETRAINED not in options.values():
            _copy_pretrained(Path(value), export / PRETRAINED)
            options[name] = PRETRAINED
        elif os.path.exists(str(value)):
            raise CbsumError(
                f"{model.path}: an export holds no path, but this model needs {flag_name(name)} "
                f"{value}; train it with a name on a hub, or with a folder's bare name"
            )
    return options


def _copy_pretrained(source: Path, destination: Path) -> None:
    """Only the files that ``transformers`` reads, since a training may have left others there."""
    destination.mkdir()
    others = "pytorch_model*.bin*", "*.model", "vocab.*", "*config.json"
    for pattern in (*formats.TRANSFORMERS_FILES, *others):
        for file in source.glob(pattern):
            shutil.copyfile(file, destination / file.name)
    for file in destination.glob("*config.json"):
        file.write_text(formats.settings_without_paths(file.read_text("utf-8")), "utf-8")


def _computes_alike(model: TrainedModel, option: str, value: Any) -> bool:
    old, words = model.metadata, model.metadata.vocabulary.words[:20]
    config = replace(old.config, options={**old.config.options, option: value})
    try:
        pair = model, model.rebuilt(replace(old, config=config))
        first, second = (each.inspect_words(words, words).pointer_log_probs for each in pair)
    # An extension's code can raise anything.
    except Exception:
        return False
    return torch.allclose(first, second, atol=1e-5)


def class_names(summarizer: ClosedBookSummarizer) -> dict[str, str]:
    """``module:Class`` for the summarizer and each of its parts, unless it is the default one."""
    parts = {name: getattr(summarizer, name, summarizer) for name in _DEFAULT_CLASSES}
    return {
        name: f"{type(part).__module__}:{type(part).__qualname__}"
        for name, part in parts.items()
        if part is not None and type(part) is not _DEFAULT_CLASSES[name]
    }


def find_classes(names: Mapping[str, str], place: object) -> dict[str, Any]:
    """The classes that ``names`` name, among the modules that the user has imported."""
    classes = {}
    for part, name in names.items():
        module, _, path = name.partition(":")
        found: Any = sys.modules.get(module)
        if found is None:
            raise missing_module(place, f"its {part} is {path}", module)
        for attribute in path.split("."):
            found = getattr(found, "__dict__", {}).get(attribute)
        if not (isinstance(found, type) and issubclass(found, _DEFAULT_CLASSES.get(part, ()))):
            raise CbsumError(f"{place}: the module {module} has no {part} class named {path}")
        classes[part] = found
    return classes


def missing_module(place: object, need: str, module: str) -> CbsumError:
    return CbsumError(
        f"{place} needs the module {module}, since {need}; if you trust that code, give its "
        f"folder as --user-dir, or in Python import {module} first"
    )


def read_export_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(formats.read_weights_file(folder))
    except safetensors.SafetensorError as error:
        raise CbsumError(f"{folder / formats.WEIGHTS}: cut short or damaged ({error})") from None


def _build(
    metadata: Metadata[ModelConfig], weights: Mapping[str, Tensor], place: Path
) -> ClosedBookSummarizer:
    """The network with these ``weights``. Wrong sizes are refused before they take memory."""
    config, classes = metadata.config, find_classes(metadata.classes, place)
    for size, (name, dimension) in _SHOWN_BY.items():
        if classes or (size == "selector_dim" and not config.selector):
            continue
        wanted = getattr(config, size)
        if name not in weights or weights[name].shape[dimension : dimension + 1] != (wanted,):
            raise CbsumError(f"{place}: the weight {name} does not fit its {size} of {wanted}")
    kind = classes.pop("summarizer", ClosedBookSummarizer)
    # Initialization draws random numbers, which the caller's seed should not notice.
    with torch.random.fork_rng(devices=[]):
        model: ClosedBookSummarizer = kind(config, **classes)
    unwanted = tuple(f"{name}." for name in SECOND_DECODERS if getattr(model, name) is None)
    load_weights(model, {x: y for x, y in weights.items() if not x.startswith(unwanted)}, place)
    return model.eval().requires_grad_(False)


def load_weights(model: torch.nn.Module, given: Mapping[str, Tensor], place: Path) -> None:
    own = model.state_dict()
    for name in sorted(own.keys() | given.keys()):
        if name not in own or name not in given or own[name].shape != given[name].shape:
            raise CbsumError(f"{place}: the weight {name} does not fit the model's settings")
    check_finite(given.items(), place)
    model.load_state_dict(given)


def check_finite(weights: Iterable[tuple[str, Tensor]], place: Path) -> None:
    for name, weight in weights:
        if not weight.isfinite().all():
            raise CbsumError(f"{place}: the weight {name} is not finite; did training diverge?")


def with_optional_parts_of(
    model: torch.nn.Module, weights: Mapping[str, Tensor], prefix: str = ""
) -> dict[str, Tensor]:
    """``weights`` with ``model``'s optional parts, unless both have the same.

    Names start with ``prefix``.
    """
    own, fitted = model.state_dict(prefix=prefix), dict(weights)
    for part in OPTIONAL_PARTS:
        ours, theirs = (
            {x for x in side if x.startswith(f"{prefix}{part}.")} for side in (own, weights)
        )
        if ours != theirs:
            fitted = {name: x for name, x in fitted.items() if name not in theirs}
            fitted |= {name: own[name] for name in ours}
    return fitted


def choose_device(name: checkpoints.Device) -> torch.device:
    """The device with this ``name``, or for None a GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1).to(name).cpu().to(name).device
    # torch reports a missing back end in each of these ways.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise CbsumError(f"cannot use the device {name}: {cause}") from None
