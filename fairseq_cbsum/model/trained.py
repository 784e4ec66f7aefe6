"""A trained model with all that it needs, from a checkpoint, a training run or an export."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from fairseq_cbsum.config import ModelConfig, flag_name
from fairseq_cbsum.data.privacy import blank_private, without_paths
from fairseq_cbsum.data.vocabulary import FILLER
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model import checkpoint, exported
from fairseq_cbsum.model.description import Description
from fairseq_cbsum.model.extensions import class_names, import_user_dir
from fairseq_cbsum.model.text import Batch, Splitter, Vocabulary
from fairseq_cbsum.model.weights import build, read_export_weights
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Targets
from fairseq_cbsum.nn.model import SECOND_DECODERS
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.text.subwords import Subwords, codes_for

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
        path: FilePath = exported.NEWS_MODEL,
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
        if source.name in exported.FILES:
            source = source.parent
        if not exported.is_export(source):
            source = checkpoint.find_checkpoint(source)
            state = checkpoint.read_checkpoint(str(source))
            checkpoint.check_sums(source)
            description = checkpoint.describe(state, source)
            weights = checkpoint.summarizer_weights(state, source, ema)
        elif ema:
            raise CbsumError(f"{source}: an export has no averaged weights; give its checkpoint")
        else:
            description, weights = exported.read_description(source), read_export_weights(source)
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
        exported.write_export(folder, replace(model.description, classes=classes), content)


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
