"""The model's flags, the named architectures, and the way from both to a ``ModelConfig``."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import (
    ARCH_CONFIG_REGISTRY,
    ARCH_MODEL_NAME_REGISTRY,
    MODEL_DATACLASS_REGISTRY,
    register_model_architecture,
)

from fairseq_cbsum.config import SETTINGS, ModelConfig
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.plugin.flags import flag

# The settings that are flags of the task too, so that fairseq-generate has them.
TASK_SIZES = ("vocab_size", "max_source_positions", "max_target_positions")
GPU_HELP = "on a GPU, use the fused Triton kernels and CUDA graphs"
PARTS = ("encoder", "decoder", "closed_book", "selector")
# Each architecture's values for flags that are left out, and its classes for the PARTS.
ARCHITECTURES: dict[str, dict[str, Any]] = {"cbsum": {}}


def setting_flag(name: str) -> Any:
    """The flag of a field of ``ModelConfig``. None means that it was left out."""
    setting = SETTINGS[name]
    default = False if setting.type is bool else None
    return flag(setting.metadata["help"] or argparse.SUPPRESS, default)


_TEXT = Optional[str]
ModelFlags: Any = dataclasses.make_dataclass(
    "ModelFlags",
    [
        *(
            (name, x.type if x.type is bool else Optional[x.type], setting_flag(name))
            for name, x in SETTINGS.items()
        ),
        ("embed_path", _TEXT, flag("pretrained embeddings, as GloVe or word2vec text")),
        ("fixed_encoder", _TEXT, flag("take the encoder from this checkpoint, and freeze it")),
        ("cbsum_cuda_graphs", bool, flag(GPU_HELP, False)),
        ("discard", _TEXT, flag("parts of the starting model to drop, such as coverage,selector")),
        ("options_left_out", _TEXT, flag(argparse.SUPPRESS)),
        ("data_stamp", _TEXT, flag(argparse.SUPPRESS)),
    ],
    bases=(FairseqDataclass,),
)
ModelFlags.__module__ = __name__
ModelFlags.__doc__ = "The model's flags. Those that a subclass adds go to ``ModelConfig.options``."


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
            ``decoder``, ``closed_book`` and ``selector``. ``selector=True`` adds the stock one.

    Raises:
        CbsumError: If ``base`` or a keyword is not known.
    """
    check_choice("base", base, ARCHITECTURES)
    model = model or ARCH_MODEL_NAME_REGISTRY[base]
    known: Mapping[str, Any] = getattr(
        MODEL_DATACLASS_REGISTRY.get(model), "__dataclass_fields__", {}
    )
    if unknown := sorted(changes.keys() - {*known, *PARTS}):
        raise CbsumError(f"{unknown[0]} is neither a flag of {model} nor {' or '.join(PARTS)}")

    @register_model_architecture(model, name)
    def add_own_defaults(flags: argparse.Namespace) -> None:
        """``complete`` fills in the settings, also under hydra, which never calls this."""
        # Only here can a flag that was left out be told from one that was given its default.
        options = known.keys() - ModelFlags.__dataclass_fields__.keys()
        flags.options_left_out = " ".join(sorted(options - vars(flags).keys()))
        for option in ARCHITECTURES[name].keys() - {*SETTINGS, *PARTS}:
            vars(flags).setdefault(option, ARCHITECTURES[name][option])

    ARCHITECTURES[name] = ARCHITECTURES[base] | changes


def register_stock_architectures() -> None:
    small = _widths(64, 128, 64, 64)
    small.update(vocab_size=10_000, max_source_positions=200, dropout=0.1, weight_init="scaled")
    register_architecture("cbsum_small", **small)
    medium = _widths(128, 256, 128, 128)
    medium.update(vocab_size=16_000, max_source_positions=400)
    register_architecture("cbsum_medium", "cbsum_small", **medium)
    # Both are widened until they have as many parameters without a closed-book decoder as the plain
    # model has with it. The wide one is the paper's pg-big; the big one keeps its embedding.
    big = {"cbsum": _widths(128, 444, 888, 444), "cbsum_small": _widths(64, 236, 118, 118)}
    wide = {"cbsum": _widths(195, 390, 780, 390), "cbsum_small": _widths(101, 202, 101, 101)}
    for base in ("cbsum", "cbsum_small"):
        register_architecture(f"{base}_big", base, **big[base])
        register_architecture(f"{base}_wide", base, **wide[base])
        register_architecture(f"{base}_2layer", base, layers=2)
        register_architecture(f"{base}_ptrdec", base, second_decoder="pointer")


def _widths(embedding: int, lstms: int, attention: int, output: int) -> dict[str, Any]:
    outer = {"embed_dim": embedding, "attention_dim": attention, "output_dim": output}
    return outer | {"encoder_dim": lstms, "decoder_dim": lstms}


def complete(flags: Any) -> None:
    """Give the flags that were left out their architecture's values, for checkpoints to hold."""
    given = argparse.Namespace(**{name: x for name, x in flags.items() if x is not None})
    # On the command line the task's flags hide from fairseq's kind of architecture function that
    # they were left out, and under hydra it never runs.
    ARCH_CONFIG_REGISTRY[flags._name](given)
    for name, setting in SETTINGS.items():
        own = ARCHITECTURES.get(flags._name, {}).get(name)
        if setting.type is bool:
            flags[name] = bool(flags[name] or own)
        elif flags[name] is None:
            flags[name] = getattr(given, name, setting.default if own is None else own)
    flags.frozen_encoder = flags.frozen_encoder or bool(flags.fixed_encoder)


def model_config(flags: Mapping[str, Any]) -> ModelConfig:
    options = {name: flags[name] for name in flags if name not in ModelFlags.__dataclass_fields__}
    return ModelConfig.from_flags(flags, options=options)
