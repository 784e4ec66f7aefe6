"""Between the BART of ``transformers`` and fairseq's, which differ only in their names."""

import json
import os
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_folder, check_destination
from fairseq_cbsum.plugin.dataset import MaxLengths
from fairseq_cbsum.plugin.stock.files import write_checkpoint
from fairseq_cbsum.plugin.stock.lexicon import missing_transformers
from fairseq_cbsum.plugin.stock.metadata import TASK, Bart, StockMetadata
from fairseq_cbsum.symbols import BOS, CONTROL_SYMBOLS, EOS

_WEIGHTS = "model.safetensors"
_SETTINGS = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
_FILES = (*_SETTINGS, _WEIGHTS)

_SIDES = ("encoder", "decoder")
# fairseq's flags, and the settings of `transformers` that give them.
_LAYOUT = {
    "max_source_positions": "max_position_embeddings",
    "max_target_positions": "max_position_embeddings",
    "decoder_input_dim": "d_model",
    "decoder_output_dim": "d_model",
    **{f"{side}_embed_dim": "d_model" for side in _SIDES},
    **{f"{side}_ffn_embed_dim": f"{side}_ffn_dim" for side in _SIDES},
    **{f"{side}_{x}": f"{side}_{x}" for side in _SIDES for x in ("layers", "attention_heads")},
}
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_accurate", "relu": "relu"}
# The other weights differ only by the prefix "model.". One matrix has all of these names.
_SHARED = "model.shared.weight"
_EMBEDDINGS = (*(f"{x}.embed_tokens.weight" for x in _SIDES), "decoder.output_projection.weight")
# Only fairseq has these: its layout's version, and copies for a fused encoder that is never used.
_UNUSED = (".version", "_weight", "_bias")
# For a model whose `generation_config.json` names no length.
_MAX_LENGTH = 142


def take_layout(flags: Any, config: Mapping[str, Any]) -> None:
    """Give a BART's ``flags`` in fairseq the sizes that it has in the ``config``."""
    if not flags.arch.startswith("bart"):
        raise CbsumError(f"the checkpoint is a BART's; give --arch bart_large, not {flags.arch}")
    for name, setting in _LAYOUT.items():
        setattr(flags, name, config[setting])
    flags.no_scale_embedding = not config["scale_embedding"]
    flags.activation_fn = _ACTIVATIONS[config["activation_function"]]


def import_bart(name: str, destination: str, overwrite: bool) -> int:
    """Write the BART with this ``name`` on the hub, or in this folder, as a checkpoint."""
    return write_checkpoint(lambda: _checkpoint(name), destination, name, overwrite)


def _checkpoint(name: str) -> dict[str, Any]:
    model, tokenizer = _load(name)
    config, search = model.config.to_dict(), model.generation_config
    with tempfile.TemporaryDirectory() as folder:
        for part in (model.config, search, tokenizer):
            part.save_pretrained(folder)
        files = {file: Path(folder, file).read_text(encoding="utf-8") for file in _SETTINGS}
    # Its lengths count the two symbols with which a summary starts, or an article starts and ends.
    room, longest = config["max_position_embeddings"] - 2, (search.max_length or _MAX_LENGTH) - 2
    metadata = StockMetadata(
        MaxLengths(room, min(room, longest)),
        Lengths(max(1, (search.min_length or 0) - 2), longest),
        bart=Bart(json.loads(files["config.json"]), files),
        length_penalty=1.0 if search.length_penalty is None else search.length_penalty,
    )
    words = ["data", "--task", TASK, "--arch", "bart_large"]
    flags = options.parse_args_and_arch(options.get_training_parser(), words)
    cfg = OmegaConf.to_container(convert_namespace_to_omegaconf(flags), enum_to_str=True)
    take_layout(cfg["model"], config)
    return {
        "args": None,
        "cfg": cfg,
        "model": _to_fairseq(model.model.state_dict()),
        "criterion": None,
        "optimizer_history": [{"num_updates": 0, "lr_scheduler_state": {}}],
        "task_state": metadata.task_state(),
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def export_bart(state: Mapping[str, Any], source: Path, destination: Path, overwrite: bool) -> int:
    """Write the checkpoint ``state`` as a folder for ``transformers``, and return its size."""
    metadata, weights = StockMetadata.of(state.get("task_state"), source), state["model"]
    if not (metadata and metadata.bart):
        raise CbsumError(
            f"{source}: only a model that `cbsum import-bart` made, or --task {TASK} trained from "
            "one, can be written for transformers"
        )
    check_destination(destination, "cbsum export --transformers", _FILES, overwrite)
    renamed = {_SHARED: weights[_EMBEDDINGS[0]]} | {
        f"model.{name}": weight
        for name, weight in weights.items()
        if name not in _EMBEDDINGS and not name.endswith(_UNUSED)
    }
    with atomic_folder(destination, _FILES) as folder:
        # `save_file` would make a file that only its owner can read, and hide a full disk's error.
        (folder / _WEIGHTS).write_bytes(safetensors.torch.save(renamed, {"format": "pt"}))
        for name, content in metadata.bart.without_paths().files.items():
            if name in _SETTINGS:
                (folder / name).write_text(content, encoding="utf-8")
        return sum(file.stat().st_size for file in folder.iterdir())


def _to_fairseq(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    shared = weights[_SHARED.removeprefix("model.")]
    renamed = {name: weight for name, weight in weights.items() if name.startswith(_SIDES)}
    # Without a version, fairseq takes the weights for those of its oldest layout.
    versions = {f"{side}.version": torch.tensor([3.0]) for side in _SIDES}
    return renamed | dict.fromkeys(_EMBEDDINGS, shared) | versions


def _load(name: str) -> tuple[Any, Any]:
    try:
        transformers = import_module("transformers")
    except ImportError:
        raise missing_transformers() from None
    name = os.path.expanduser(name)
    try:
        kind = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        if kind != "bart":
            raise CbsumError(f"{name} is a model of the type {kind}, but only BART is imported")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, found = transformers.BartForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CbsumError(f"{name}: transformers cannot load it: {cause}") from None
    config, controls = model.config, tokenizer.convert_tokens_to_ids(list(CONTROL_SYMBOLS))
    problems = {
        f"it lacks the weight {min(found['missing_keys'], default='')}": found["missing_keys"],
        "its tokenizer is missing": len(tokenizer) < config.vocab_size // 2,
        "its control symbols have other ids": (
            controls != [*range(BOS, len(CONTROL_SYMBOLS))] or config.decoder_start_token_id != EOS
        ),
        f"its activation is {config.activation_function}": (
            config.activation_function not in _ACTIVATIONS
        ),
        "its output layer has a bias, or is not its embedding": (
            model.final_logits_bias.any()
            or not model.lm_head.weight.equal(model.model.shared.weight)
        ),
    }
    for problem, holds in problems.items():
        if holds:
            raise CbsumError(f"{name} does not fit fairseq's BART: {problem}")
    return model, tokenizer
