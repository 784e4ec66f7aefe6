"""The summarizer as a fairseq model, with its flags and its named architectures."""

import argparse
import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, Optional

from fairseq import hub_utils, models
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from fairseq_cbsum.checkpoints import import_user_dir
from fairseq_cbsum.checkpoints.checkpoint import Checkpoint, read_checkpoint
from fairseq_cbsum.checkpoints.metadata import DataStamp
from fairseq_cbsum.checkpoints.model import find_classes, missing_module, with_optional_parts_of
from fairseq_cbsum.config import SETTINGS, WIDTHS, ModelConfig
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoder, PointerDecoder
from fairseq_cbsum.nn.extended_vocabulary import target_ids
from fairseq_cbsum.nn.model import OPTIONAL_PARTS
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.compat import flag
from fairseq_cbsum.plugin.generator import SummaryHub

logger = logging.getLogger(__name__)

GPU_HELP = "on a GPU, use the fused Triton kernels and CUDA graphs"
PARTS = ("encoder", "decoder", "closed_book", "selector")
# Each architecture's values for flags that are left out, and its classes for the PARTS.
ARCHITECTURES: dict[str, dict[str, Any]] = {"cbsum": {}}


def _declare(setting: dataclasses.Field[Any]) -> tuple[str, Any, Any]:
    """The flag of a field of ``ModelConfig``. None means that it was left out."""
    help_text = setting.metadata["help"]
    if setting.type is bool:
        return setting.name, bool, flag(help_text or argparse.SUPPRESS, False)
    help_text += f" (default: by --arch; {setting.default} for cbsum)"
    return setting.name, Optional[setting.type], flag(help_text)


_TEXT = Optional[str]
ModelFlags: Any = dataclasses.make_dataclass(
    "ModelFlags",
    [
        *map(_declare, SETTINGS.values()),
        ("embed_path", _TEXT, flag("start the embedding from this GloVe or word2vec text")),
        ("fixed_encoder", _TEXT, flag("take the encoder from this checkpoint, and freeze it")),
        ("cbsum_cuda_graphs", bool, flag(GPU_HELP, False)),
        ("discard", _TEXT, flag("parts of the starting model to drop, such as coverage,selector")),
        ("options_left_out", _TEXT, flag(argparse.SUPPRESS)),
        ("data_stamp", _TEXT, flag(argparse.SUPPRESS)),
    ],
    bases=(FairseqDataclass,),
)
"""The model's flags. Those that a subclass adds go to ``ModelConfig.options``."""
ModelFlags.__module__ = __name__


@register_model("cbsum", dataclass=ModelFlags)
class CbsumModel(BaseFairseqModel):
    """``--arch cbsum`` and its kin. Register a subclass with ``dataclass=ModelFlags``.

    Attributes:
        summarizer: The model itself, in plain torch.
    """

    def __init__(self, summarizer: ClosedBookSummarizer) -> None:
        super().__init__()
        self.summarizer, self.num_updates = summarizer, 0

    @classmethod
    def build_model(cls, flags: Any, task: Any) -> "CbsumModel":
        """Called by fairseq with the model's ``flags``, which the ``task`` has completed."""
        if not hasattr(type(task), "max_lengths"):
            raise CbsumError(f"a model of --arch {flags._name} needs --task cbsum")
        architecture = ARCHITECTURES.get(flags._name, {})
        parts = {name: architecture[name] for name in PARTS if callable(architecture.get(name))}
        model = cls(cls.build_summarizer(model_config(flags), **parts))
        model.encoder.dictionary = task.source_dictionary.symbols
        return model

    @classmethod
    def build_summarizer(cls, config: ModelConfig, **parts: Any) -> ClosedBookSummarizer:
        """Make the torch module from ``config`` and the classes of its ``parts``."""
        return ClosedBookSummarizer(config, **parts)

    @classmethod
    def from_pretrained(
        cls,
        model_name_or_path: str | os.PathLike[str],
        checkpoint_file: str = "checkpoint_best.pt",
        data_name_or_path: str | os.PathLike[str] = ".",
        **overrides: Any,
    ) -> SummaryHub:
        """Load fairseq's hub interface, whose ``translate`` summarizes and whose ``score`` scores.

        Args:
            model_name_or_path: The folder with the checkpoint.
            checkpoint_file: Its name there, or several joined by colons for an ensemble.
            data_name_or_path: The folder with the dictionary. As in fairseq, a path that starts
                with a dot is taken from the checkpoint's folder.
            **overrides: fairseq's flags, such as ``user_dir`` or ``batch_size``.
        """
        compat.install()
        user_dir = overrides.pop("user_dir", None)
        if user_dir:
            import_user_dir(user_dir)
        folder, data = os.fspath(model_name_or_path), os.fspath(data_name_or_path)
        if os.path.isdir(folder):
            for name in checkpoint_file.split(os.pathsep):
                path = os.path.join(folder, name)
                check_code(read_checkpoint(path), path)
        for path in (folder, os.path.join(folder, data) if data.startswith(".") else data):
            if "://" not in path and not os.path.exists(path):
                raise CbsumError(f"{path}: no such folder")
        loaded = hub_utils.from_pretrained(folder, checkpoint_file, data, **overrides)
        return SummaryHub(loaded["args"], loaded["task"], loaded["models"])

    @property
    def encoder(self) -> Encoder:
        """The summarizer's encoder."""
        return self.summarizer.encoder

    @property
    def decoder(self) -> PointerDecoder:
        """The summarizer's pointer decoder."""
        return self.summarizer.decoder

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
        objective: Callable[..., Any] | None = None,
    ) -> Any:
        """Encode a batch, and return what ``PointerDecoder.forward`` gives.

        Args:
            src_tokens: [B, S].
            src_lengths: [B].
            prev_output_tokens: [B, T].
            objective: Return ``objective(summarizer, encoded)`` instead. A criterion's work has to
                pass through here for the sake of distributed training.
        """
        encoded = self.encoder(src_tokens, src_lengths)
        if objective is not None:
            return objective(self.summarizer, encoded)
        return self.decoder(prev_output_tokens, encoded)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        """[B, T, V + S], P_attn from ``net_output``, or its ``log_probs``. ``sample`` is unused."""
        found: Tensor = net_output[0]
        return found if log_probs else found.exp()

    def get_targets(self, sample: Mapping[str, Any], net_output: Any) -> Tensor:
        """[B, T], the places of the ``sample``'s summary words in ``net_output``, or PAD."""
        size = self.summarizer.config.vocab_size
        return target_ids(net_output[1]["source"], sample["truncated_target"], size)

    def set_num_updates(self, num_updates: int) -> None:
        """fairseq tells only the model, so the criterion reads the number here."""
        super().set_num_updates(num_updates)
        self.num_updates = num_updates

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """A run's optional parts need not be those of its checkpoint."""
        fitted = with_optional_parts_of(self.summarizer, state_dict, "summarizer.")
        new = [key for key, x in fitted.items() if x is not state_dict.get(key)]
        for part, title in OPTIONAL_PARTS.items():
            if any(f".{part}." in key for key in new):
                logger.info(f"the checkpoint lacks this {title}, so it starts from new weights")
        state_dict.clear()
        state_dict.update(fitted)

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.summarizer.closed_book = self.summarizer.second_pointer = None
        super().prepare_for_inference_(cfg)


def check_code(state: Checkpoint, path: str) -> None:
    """Refuse a checkpoint that fairseq can build only with a ``--user-dir`` that it lacks."""
    flags, user_dir = state["cfg"]["model"], state["cfg"]["common"].get("user_dir") or "?"
    find_classes(DataStamp.of(flags, path).classes, path)
    if flags["_name"] not in models.ARCH_MODEL_REGISTRY:
        module = os.path.basename(user_dir.rstrip("/"))
        raise missing_module(path, f"its architecture is {flags['_name']}", module)


def register_architecture(
    name: str, base: str = "cbsum", model: str | None = None, **changes: Any
) -> None:
    """Make ``--arch NAME`` known to fairseq.

    Args:
        name: The new name.
        base: The architecture that it is like, such as ``cbsum_small``.
        model: The name under which its subclass of ``CbsumModel`` is registered. By default
            it is the model of ``base``.
        **changes: Defaults for the model's flags, and classes of your own as ``encoder``,
            ``decoder``, ``closed_book`` and ``selector``. ``selector=True`` adds the default one.

    Raises:
        CbsumError: If ``base`` or a keyword is not known.
    """
    check_choice("base", base, ARCHITECTURES)
    model = model or models.ARCH_MODEL_NAME_REGISTRY[base]
    known = models.MODEL_DATACLASS_REGISTRY.get(model, ModelFlags).__dataclass_fields__.keys()
    unknown = sorted(changes.keys() - {*known, *PARTS})
    if unknown:
        raise CbsumError(f"{unknown[0]} is neither a flag of {model} nor {' or '.join(PARTS)}")

    @models.register_model_architecture(model, name)
    def add_own_defaults(flags: argparse.Namespace) -> None:
        """``complete`` fills in the settings, also under hydra, which never calls this."""
        # Only here can a flag that was left out be told from one that was given its default.
        options = known - ModelFlags.__dataclass_fields__.keys()
        flags.options_left_out = " ".join(sorted(options - vars(flags).keys()))
        for option in ARCHITECTURES[name].keys() - {*SETTINGS, *PARTS}:
            vars(flags).setdefault(option, ARCHITECTURES[name][option])

    ARCHITECTURES[name] = ARCHITECTURES[base] | changes


def _widths(embedding: int, lstms: int, attention: int, output: int) -> dict[str, Any]:
    return dict(zip(WIDTHS, (embedding, lstms, lstms, attention, output), strict=True))


_SMALL: dict[str, Any] = {"vocab_size": 10_000, "max_source_positions": 200, "dropout": 0.1}
_MEDIUM: dict[str, Any] = {"vocab_size": 16_000, "max_source_positions": 400}
register_architecture("cbsum_small", weight_init="scaled", **_SMALL, **_widths(64, 128, 64, 64))
register_architecture("cbsum_medium", "cbsum_small", **_MEDIUM, **_widths(128, 256, 128, 128))
# These are widened until they have as many parameters without a closed-book decoder as their base
# has with it. The wide one is the paper's pg-big, and the big one keeps its embedding.
register_architecture("cbsum_big", **_widths(128, 444, 888, 444))
register_architecture("cbsum_wide", **_widths(195, 390, 780, 390))
register_architecture("cbsum_small_big", "cbsum_small", **_widths(64, 236, 118, 118))
register_architecture("cbsum_small_wide", "cbsum_small", **_widths(101, 202, 101, 101))
for _base in ("cbsum", "cbsum_small"):
    register_architecture(f"{_base}_2layer", _base, layers=2)
    register_architecture(f"{_base}_ptrdec", _base, second_decoder="pointer")


def complete(flags: Any) -> None:
    """Give the flags that were left out their architecture's values, for checkpoints to hold."""
    given = argparse.Namespace(**{name: x for name, x in flags.items() if x is not None})
    # On the command line the task's flags hide from fairseq's kind of architecture function that
    # they were left out, and under hydra it never runs.
    models.ARCH_CONFIG_REGISTRY[flags._name](given)
    for name, setting in SETTINGS.items():
        own = ARCHITECTURES.get(flags._name, {}).get(name)
        if setting.type is bool:
            flags[name] = bool(flags[name] or own)
        elif flags[name] is None:
            flags[name] = getattr(given, name, setting.default if own is None else own)
    flags.frozen_encoder = flags.frozen_encoder or bool(flags.fixed_encoder)


def own_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the model's ``flags`` that an extension has added."""
    return {name: flags[name] for name in flags if name not in ModelFlags.__dataclass_fields__}


def model_config(flags: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig.from_flags(flags, options=own_options(flags))
