"""The sizes and switches of a model. Flags, checkpoints and exports are all made from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError, check_bounds, check_choice
from fairseq_cbsum.options import flag_name

# The control symbols, at the ids that every fairseq dictionary gives them.
BOS, PAD, EOS, UNK = range(4)
CONTROL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")

WIDTHS = ("embed_dim", "encoder_dim", "decoder_dim", "attention_dim", "output_dim")
LENGTH_FLAGS = ("max_source_positions", "max_target_positions")
# A vocabulary has the four control symbols and at least one word.
RANGES = dict.fromkeys(WIDTHS, (1, 16_384)) | {
    "vocab_size": (5, 10_000_000),
    "max_source_positions": (1, 100_000),
    "max_target_positions": (1, 10_000),
    "layers": (1, 64),
    "selector_dim": (1, 16_384),
    "selector_positions": (1, 10_000),
    "selector_noise": (0, 1),
}
_CHOICES = {
    "weight_init": ("paper", "scaled", "tiny"),
    "second_decoder": ("closed-book", "pointer"),
}


def _setting(default: Any, help_text: str | None = None) -> Any:
    """Without a help text it is no flag for users: training derives it from other flags."""
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class ModelConfig:
    """Each field is the flag of ``fairseq-train`` with the same name. The defaults are the paper's.

    Attributes:
        has_closed_book: Whether there is a second decoder, which is so when gamma is above 0.
        frozen_encoder: Whether the encoder is not trained, as with ``--fixed-encoder``.
        options: The values of the flags that an extension adds, by name.

    Raises:
        CbsumError: If a value is out of range.
    """

    vocab_size: int = _setting(50_000, "the vocabulary is the dictionary's first N entries")
    max_source_positions: int = _setting(400, "truncate articles to this many words")
    max_target_positions: int = _setting(100, "truncate summaries to this many words for the loss")
    embed_dim: int = _setting(128, "width of the shared embedding")
    encoder_dim: int = _setting(256, "width of each direction of the encoder's LSTM")
    decoder_dim: int = _setting(256, "width of both decoders' LSTMs")
    attention_dim: int = _setting(512, "width of the attention's hidden layer")
    output_dim: int = _setting(256, "width of the layer before the pointer decoder's softmax")
    layers: int = _setting(1, "LSTM layers in the encoder and in the pointer decoder")
    dropout: float = _setting(0.0, "dropout on the embeddings")
    weight_init: str = _setting("paper", "initialization: paper, scaled or tiny")
    coverage: bool = _setting(
        False, "let attention see its coverage, and add the coverage loss; it may be added later"
    )
    no_pointer: bool = _setting(False, "switch copying off: a plain attention decoder")
    second_decoder: str = _setting("closed-book", "what --gamma weighs: closed-book or pointer")
    train_embedding: bool = _setting(False, "with --fixed-encoder: train a new shared embedding")
    cbsum_bf16: bool = _setting(False, "compute matrix products in bfloat16")
    has_closed_book: bool = _setting(True)
    frozen_encoder: bool = _setting(False)
    options: Mapping[str, Any] = field(default_factory=dict)
    selector: bool = _setting(False, "add a selector, which scores sentences and words")
    selector_dim: int = _setting(64, "width of the selector's layers")
    selector_positions: int = _setting(
        600, "the selector is trained on this many words of an article, and reads so many at once"
    )
    selector_noise: float = _setting(
        0.0, "share of the selector's articles that start with another one's last sentences"
    )
    selector_only: bool = _setting(
        False, "train only the selector of --finetune-from-model, and validate by its loss"
    )
    closed_book_bridge: bool = _setting(False, "give the closed-book decoder a bridge of its own")
    share_output_layer: bool = _setting(False, "let both decoders share the last output layer")
    word_counts: bool = _setting(
        False,
        "tell the encoder how often the article has each word and bigram; it may be added later",
    )

    def __post_init__(self) -> None:
        for name, bounds in RANGES.items():
            check_bounds(flag_name(name), getattr(self, name), *bounds)
        if not 0 <= self.dropout < 1:
            raise CbsumError(f"--dropout must be at least 0 and below 1, but is {self.dropout}")
        if (self.selector_only or self.selector_noise) and not self.selector:
            raise CbsumError("--selector-only and --selector-noise need --selector")
        for name, choices in _CHOICES.items():
            check_choice(flag_name(name), getattr(self, name), choices)
        for name in ("closed_book_bridge", "share_output_layer"):
            if getattr(self, name) and self.second_decoder == "pointer":
                raise CbsumError(f"{flag_name(name)} does not go with --second-decoder pointer")
        if self.train_embedding and not self.frozen_encoder:
            raise CbsumError("--train-embedding needs --fixed-encoder")

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], **changes: Any) -> "ModelConfig":
        """Take each field from ``changes``, else from ``flags`` unless None, else its default."""
        given = {name: flags[name] for name in SETTINGS if flags.get(name, None) is not None}
        return cls(**given | changes)


SETTINGS = {setting.name: setting for setting in fields(ModelConfig) if setting.metadata}


class PretrainedRates(NamedTuple):
    """Adam's rates for pretrained weights. A new closed-book decoder would hardly learn at those,
    so its own are ``closed_book_factor`` times as high."""

    xe: float
    rl: float
    closed_book_factor: int


def pretrained_rates(model_type: str) -> PretrainedRates:
    """The usual ones for a ``model_type`` of ``transformers``. T5's weights are larger."""
    if "t5" in model_type:
        return PretrainedRates(3e-4, 5e-5, 6)
    return PretrainedRates(3e-5, 5e-6, 64)
