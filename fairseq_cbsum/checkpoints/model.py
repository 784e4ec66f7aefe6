"""A trained model with all that it needs, from a checkpoint, a training run or an export."""

import os
import pkgutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from fairseq_cbsum.checkpoints import checkpoint
from fairseq_cbsum.checkpoints.export import (
    FILES,
    NEWS_MODEL,
    WEIGHTS,
    is_export,
    read_description,
    read_weights_file,
    write_export,
)
from fairseq_cbsum.checkpoints.metadata import Batch, Description, Splitter, Vocabulary
from fairseq_cbsum.config import ModelConfig, flag_name
from fairseq_cbsum.data.dictionary import FILLER
from fairseq_cbsum.data.privacy import blank_private, without_paths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import (
    ClosedBookDecoder,
    ClosedBookSummarizer,
    Encoded,
    Encoder,
    PointerDecoder,
    Selector,
    Targets,
)
from fairseq_cbsum.nn.model import OPTIONAL_PARTS, SECOND_DECODERS
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.text.subwords import Subwords, codes_for

# A user's own classes. A model's file names them, but only the user's word imports their code.


STOCK_CLASSES = {
    "summarizer": ClosedBookSummarizer,
    "encoder": Encoder,
    "decoder": PointerDecoder,
    "closed_book": ClosedBookDecoder,
    "selector": Selector,
}


def import_user_dir(path: str | os.PathLike[str]) -> None:
    """Import the folder ``path`` as fairseq imports its ``--user-dir``."""
    folder = Path(os.path.abspath(path))
    if not folder.is_dir() and os.fspath(path) != "fairseq_cbsum":
        raise CbsumError(f"--user-dir {path}: no such folder")
    if folder.name not in sys.modules:
        sys.path.insert(0, str(folder.parent))
        import_module(folder.name)
        for kind in ("tasks", "models"):
            for module in pkgutil.iter_modules([str(folder / kind)]):
                import_module(f"{folder.name}.{kind}.{module.name}")


def class_names(summarizer: ClosedBookSummarizer) -> dict[str, str]:
    """``module:Class`` for the summarizer and each of its parts, unless it is the stock one."""
    parts = {name: getattr(summarizer, name, summarizer) for name in STOCK_CLASSES}
    return {
        name: f"{type(part).__module__}:{type(part).__qualname__}"
        for name, part in parts.items()
        if part is not None and type(part) is not STOCK_CLASSES[name]
    }


def find_classes(names: Mapping[str, str], place: object) -> dict[str, Any]:
    """The classes that ``names`` name, among the modules that are already imported."""
    classes = {}
    for part, name in names.items():
        module, _, path = name.partition(":")
        found: Any = sys.modules.get(module)
        if found is None:
            raise missing_module(place, f"its {part} is {path}", module)
        for attribute in path.split("."):
            found = getattr(found, "__dict__", {}).get(attribute)
        if not (isinstance(found, type) and issubclass(found, STOCK_CLASSES.get(part, ()))):
            raise CbsumError(f"{place}: the module {module} has no {part} class named {path}")
        classes[part] = found
    return classes


def missing_module(place: object, need: str, module: str) -> CbsumError:
    return CbsumError(
        f"{place} needs the module {module}, since {need}; if you trust that code, give its "
        f"folder as --user-dir, or in Python import {module} first"
    )


# Giving a model its weights, with a message for each way in which they can be wrong.


# For each size, a weight and a dimension that show it.
_SHOWN_BY = {
    "embed_dim": ("embedding.weight", 1),
    "encoder_dim": ("encoder.lstm.weight_hh_l0", 1),
    "decoder_dim": ("decoder.cell.weight_hh", 1),
    "attention_dim": ("decoder.W_s.weight", 0),
    "output_dim": ("decoder.vocabulary.weight", 1),
}
_SELECTOR_SHOWN_BY = {"selector_dim": ("selector.state.weight", 0)}


def read_export_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(read_weights_file(folder))
    except safetensors.SafetensorError as error:
        raise CbsumError(f"{folder / WEIGHTS}: cut short or damaged ({error})") from None


def build(
    description: Description, weights: Mapping[str, Tensor], place: Path
) -> ClosedBookSummarizer:
    """The model that ``description`` describes. Wrong sizes are refused before they take memory."""
    classes = find_classes(description.classes, place)
    shown_by = _SHOWN_BY | (_SELECTOR_SHOWN_BY if description.config.selector else {})
    for size, (name, dimension) in () if classes else shown_by.items():
        wanted = getattr(description.config, size)
        if name not in weights or weights[name].shape[dimension : dimension + 1] != (wanted,):
            raise CbsumError(f"{place}: the weight {name} does not fit its {size} of {wanted}")
    # The first weights are drawn at random, which the caller's seed should not notice.
    with torch.random.fork_rng(devices=[]):
        model: ClosedBookSummarizer = classes.pop("summarizer", ClosedBookSummarizer)(
            description.config, **classes
        )
    unwanted = tuple(f"{name}." for name in SECOND_DECODERS if getattr(model, name) is None)
    load_weights(model, {x: y for x, y in weights.items() if not x.startswith(unwanted)}, place)
    return model


def load_weights(model: nn.Module, given: Mapping[str, Tensor], place: Path) -> None:
    own = model.state_dict()
    for name in sorted(own.keys() | given.keys()):
        if name not in own or name not in given or own[name].shape != given[name].shape:
            raise CbsumError(f"{place}: the weight {name} does not fit the model's settings")
        if not given[name].isfinite().all():
            raise CbsumError(f"{place}: the weight {name} is not finite; did training diverge?")
    model.load_state_dict(given)


def with_optional_parts_of(
    model: nn.Module, weights: Mapping[str, Tensor], prefix: str = ""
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


FilePath = str | os.PathLike[str]
# The logit of a word that is never generated. It fits into 16 bits.
_NEVER = -1000.0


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


class TrainedModel:
    """A trained model for research. Make one with ``load``.

    Attributes:
        network: The torch module, in 32 bits and in ``eval`` mode. Call its ``requires_grad_()``
            to get gradients from ``inspect``.
        description: Its settings and vocabulary.
        path: The checkpoint or folder that it was read from.
    """

    def __init__(self, network: ClosedBookSummarizer, description: Description, path: Path) -> None:
        self.network, self.description, self.path = network, description, path
        self.vocabulary = Vocabulary(description.vocabulary)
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
            device: Such as ``"cpu"`` or ``"cuda:1"``. None takes a GPU if there is one.
            user_dir: A folder of Python code to import first, for a model with parts of your own.
            ema: Take the averaged weights that ``--store-ema`` keeps in a checkpoint.
            second_decoder: Keep the closed-book decoder if there is one. Exports have none.

        Raises:
            CbsumError: If the model is missing or damaged, or needs code that is not imported.
        """
        target, source = _choose_device(device), Path(path).expanduser()
        if user_dir is not None:
            import_user_dir(user_dir)
        if source.name in FILES:
            source = source.parent
        if not is_export(source):
            source = checkpoint.find_checkpoint(source)
            state = checkpoint.read_checkpoint(str(source))
            checkpoint.check_sums(source)
            description = checkpoint.describe(state, source)
            weights = checkpoint.summarizer_weights(state, source, ema)
        elif ema:
            raise CbsumError(f"{source}: an export has no averaged weights; give its checkpoint")
        else:
            description, weights = read_description(source), read_export_weights(source)
        config, classes = description.config, dict(description.classes)
        if not second_decoder:
            config = replace(config, has_closed_book=False)
            classes.pop("closed_book", None)
        config = replace(config, cbsum_bf16=False, selector_only=False)
        description = replace(description, config=config, classes=classes)
        network = build(description, weights, source)
        return cls(network.eval().requires_grad_(False).to(target), description, source)

    def inspect(self, article: str, summary: str, *, tokenised: bool = False) -> Inspection:
        """Teacher-force both decoders through a summary, and return what they computed.

        Args:
            article: Raw text. It is truncated as in training.
            summary: Raw text.
            tokenised: The summary is already in the model's words, as fairseq prints them.
        """
        splitter = self.splitter()
        words = splitter.article(article, self.description.config.max_source_positions).words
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
        splitter, limit = self.splitter(), self.description.config.max_source_positions
        ids, dictionary = self.batch(splitter.article(text, limit).words for text in articles)
        encoded: Encoded = self.network.encoder(ids, None, dictionary)
        return encoded

    def splitter(self) -> Splitter:
        """A new splitter of raw text into this model's words."""
        return Splitter(self.description.text, self.subwords)

    def batch(self, texts: Iterable[Sequence[str]]) -> Batch:
        """The ids of ``texts``, which are split into words, on the model's device."""
        ids, dictionary = self.vocabulary.batch(texts)
        return Batch(ids.to(self.network.embedding.weight.device), dictionary)

    def write(self, folder: Path, *, half: bool = False) -> None:
        """Export into the empty ``folder``, without the second decoder, paths and private words.

        With ``half`` the weights are stored in 16 bits. They are loaded in 32 all the same.
        """
        model = shareable(self)
        state = model.network.state_dict().items()
        weights = {
            name: x.to("cpu", torch.half if half and x.is_floating_point() else x.dtype, copy=True)
            for name, x in state
            if name.partition(".")[0] not in SECOND_DECODERS
        }
        for name, weight in weights.items():
            if half and not weight.isfinite().all():
                raise CbsumError(f"{self.path}: the weight {name} is too large for 16 bits")
        classes = {
            part: x for part, x in class_names(self.network).items() if part not in SECOND_DECODERS
        }
        # `save_file` would make a file that only its owner can read, and hide a full disk's error.
        content = safetensors.torch.save(weights)
        write_export(folder, replace(model.description, classes=classes), content)


def shareable(model: TrainedModel) -> TrainedModel:
    """``model`` without paths and private words, which it then reads as unknown and only copies."""
    old = model.description
    dictionary = checkpoint.marked_dictionary(model.path, old.dictionary, old.vocabulary)
    words = blank_private(old.vocabulary, dictionary)
    codes = codes_for(old.text.bpe_codes, (dictionary or words).only_public().words)
    config = replace(old.config, options=_options_without_paths(model))
    text = replace(old.text, bpe_codes=codes)
    description = replace(old, config=config, vocabulary=words, text=text)
    if description == old:
        return model
    shared = _rebuilt(model, description)
    fillers = [i for i, word in enumerate(shared.vocabulary.symbols) if FILLER.fullmatch(word)]
    shared.network.decoder.vocabulary.bias[fillers] = _NEVER
    return shared


def _options_without_paths(model: TrainedModel) -> dict[str, Any]:
    """What only looks like a path, such as a model's name on a hub, stays if the model needs it."""
    config = model.description.config
    options = dict(config.options)
    for name, cleaned in without_paths(config.options, model.path).items():
        if cleaned == options[name]:
            continue
        if _computes_alike(model, replace(config, options=options | {name: cleaned})):
            options[name] = cleaned
        elif os.path.exists(str(options[name])):
            raise CbsumError(
                f"{model.path}: an export holds no path, but this model needs {flag_name(name)} "
                f"{options[name]}; train it with a name on a hub, or with a folder's bare name"
            )
    return options


def _computes_alike(model: TrainedModel, config: ModelConfig) -> bool:
    words = model.description.vocabulary.words[:20]
    try:
        pair = model, _rebuilt(model, replace(model.description, config=config))
        first, second = (each.inspect_words(words, words).pointer_log_probs for each in pair)
    # An extension's code can raise anything.
    except Exception:
        return False
    return torch.allclose(first, second, atol=1e-5)


def _rebuilt(model: TrainedModel, description: Description) -> TrainedModel:
    network = build(description, model.network.state_dict(), model.path).requires_grad_(False)
    network = network.eval().to(model.network.embedding.weight.device)
    return TrainedModel(network, description, model.path)


def _choose_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1).to(name).cpu().to(name).device
    # torch reports a missing back end in each of these ways.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise CbsumError(f"cannot use the device {name}: {cause}") from None
