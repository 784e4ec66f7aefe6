"""Models of ``transformers``: reading one with its tokenizer, and writing it back.

A checkpoint holds the model's settings and its tokenizer, so it needs no download. The BART of
``transformers`` and fairseq's differ only in their names, so that one can also be converted.
"""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from fairseq import options
from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf
from torch import Tensor

from fairseq_cbsum.checkpoints import SavedModel, checkpoint
from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.checkpoints.card import check_export_folder, model_card
from fairseq_cbsum.checkpoints.metadata import (
    CONFIG,
    GENERATION_CONFIG,
    HF_ARCHITECTURE,
    Pretrained,
)
from fairseq_cbsum.config import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_folder
from fairseq_cbsum.plugin.fairseq_models.hf_seq2seq import WEIGHTS_PREFIX, positions

_Metadata = formats.Metadata[formats.FairseqModelConfig]

# For a model whose files name no length.
_MAX_SOURCE_LENGTH, _MAX_LENGTH = 1024, 142
_USAGE = """Give this folder or its name on the hub as MODEL:

    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    inputs = tokenizer({!r} + article, truncation=True, return_tensors="pt")
    print(tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True))

With fairseq-cbsum, run `cbsum summarize --model MODEL article.txt`."""

_SIDES = ("encoder", "decoder")
# The flags of fairseq's BART, and the settings of `transformers` that give them.
_BART_LAYOUT = {
    "max_source_positions": "max_position_embeddings",
    "max_target_positions": "max_position_embeddings",
    "decoder_input_dim": "d_model",
    "decoder_output_dim": "d_model",
    **{f"{side}_embed_dim": "d_model" for side in _SIDES},
    **{f"{side}_ffn_embed_dim": f"{side}_ffn_dim" for side in _SIDES},
    **{f"{side}_{x}": f"{side}_{x}" for side in _SIDES for x in ("layers", "attention_heads")},
}
_BART_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_accurate", "relu": "relu"}
# BART's other weights differ only by the prefix "model.". One matrix has all of these names.
_SHARED = "model.shared.weight"
_EMBEDDINGS = (*(f"{x}.embed_tokens.weight" for x in _SIDES), "decoder.output_projection.weight")
# Only fairseq has these: its layout's version, and copies for a fused encoder that is never used.
_UNUSED = (".version", "_weight", "_bias")


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Gives the library, and names the model in its errors."""
    try:
        transformers = import_module("transformers")
    except ImportError:
        raise CbsumError(f"{name} needs another library; run `pip install transformers`") from None
    # fairseq's log would show each request to the hub.
    for library in ("httpx", "httpx2"):
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CbsumError(f"{name}: transformers cannot load it: {cause}") from None


def read_config(name: str) -> Any:
    """That of the model with this ``name`` on the hub, or in this folder."""
    path = os.path.expanduser(name)
    if path.startswith((".", os.sep)) and not os.path.isdir(path):
        raise CbsumError(f"{name}: no such folder")
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
    # The settings may name an attention on the hub, which would be run as code.
    config._attn_implementation = None
    if not config.is_encoder_decoder:
        raise CbsumError(f"{name} is of the type {config.model_type}, which is no encoder-decoder")
    return config


def read_metadata(name: str) -> _Metadata:
    """All of the model ``name`` but its weights."""
    config, path = read_config(name), os.path.expanduser(name)
    with _loading(name) as transformers, tempfile.TemporaryDirectory() as folder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(path, trust_remote_code=False)
        tokenizer.save_pretrained(folder)
        files = {x.name: x.read_bytes() for x in Path(folder).iterdir() if x.is_file()}
        # These are taken as they were written, since each version fills in other defaults.
        find, search = transformers.utils.cached_file, {}
        files[CONFIG] = Path(find(path, CONFIG)).read_bytes()
        settings = json.loads(files[CONFIG])
        with suppress(OSError):
            search = json.loads(Path(find(path, GENERATION_CONFIG)).read_bytes())
        # An older model has its search among its other settings.
        known = transformers.GenerationConfig().to_dict()
        search = {key: x for key, x in settings.items() if key in known} | search
    if len(tokenizer) < getattr(config, "decoder", config).vocab_size // 2:
        raise CbsumError(f"{name}: its tokenizer is missing")
    search |= (settings.get("task_specific_params") or {}).get("summarization", {})
    prefix = search.pop("prefix", None) or ""
    texts = {file: files.pop(file).decode() for file in list(files) if file.endswith(".json")}
    # transformers 4 fails on this name for a list, and its version 5 knows both.
    names = '"extra_special_tokens": [', '"additional_special_tokens": ['
    texts[formats.TOKENIZER_CONFIG] = texts[formats.TOKENIZER_CONFIG].replace(*names)
    texts[GENERATION_CONFIG] = json.dumps(search)
    pretrained = Pretrained(settings, texts, files, prefix)

    # Its lengths count control symbols, and a summary's also the decoder's first input.
    before, after = control_ids(tokenizer)
    source = tokenizer.model_max_length
    if source > positions(config, "encoder"):
        source = min(positions(config, "encoder"), _MAX_SOURCE_LENGTH)
    least = max(1, (search.get("min_length") or 0) - len(before) - 1)
    most = max(least, (search.get("max_length") or _MAX_LENGTH) - len(before) - 2)
    limits = source - len(before + after), max(most, _MAX_LENGTH - 2)
    model = formats.FairseqModelConfig(*limits, is_raw=True, pretrained=pretrained)
    if search.get("length_penalty") is not None:
        model.length_penalty = search["length_penalty"]
    return formats.Metadata(model, WordList([], []), lengths=formats.Lengths(least, most))


def control_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that ``tokenizer`` puts before a text, and those after it."""
    found = tokenizer("a", return_special_tokens_mask=True)
    is_control = found["special_tokens_mask"]
    start, end = is_control.index(0), len(is_control) - is_control[::-1].index(0)
    return found["input_ids"][:start], found["input_ids"][end:]


def decoder_start(config: Any, tokenizer: Any) -> int:
    """mBART names no first input for its decoder, and takes the language that follows a text."""
    start = getattr(config, "decoder_start_token_id", None)
    return int(control_ids(tokenizer)[1][-1] if start is None else start)


def _contents(pretrained: Pretrained) -> dict[str, bytes]:
    """Its files. A stranger's checkpoint could name any place for them."""
    files = pretrained.binary_files | {name: x.encode() for name, x in pretrained.files.items()}
    return {Path(name).name: x for name, x in files.items() if not name.endswith(".py")}


def open_pretrained(pretrained: Pretrained) -> tuple[Any, Any]:
    """The config and the tokenizer that a checkpoint holds."""
    with _loading("the checkpoint") as transformers, tempfile.TemporaryDirectory() as folder:
        for name, content in _contents(pretrained).items():
            Path(folder, name).write_bytes(content)
        config = read_config(folder)
        # A "</s>" that is typed in a text is just text.
        return config, transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, split_special_tokens=True
        )


def read_network(name: str, config: Any, pretrained: Pretrained) -> Any:
    """The model ``name`` in 32 bits. What only its weights show is noted in ``pretrained``."""
    with _loading(name) as transformers:
        network, found = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            os.path.expanduser(name),
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if found["missing_keys"]:
        raise CbsumError(f"{name} lacks the weight {min(found['missing_keys'])}")
    embedding = network.get_decoder().get_input_embeddings()
    pretrained.is_untied = network.get_output_embeddings().weight is not embedding.weight
    return network


def new_network(config: Any, pretrained: Pretrained) -> Any:
    """A model whose weights are yet to be loaded."""
    with _loading("the checkpoint") as transformers:
        network = transformers.AutoModelForSeq2SeqLM.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
    # transformers 5 ties T5's output layer to its embedding, until it sees weights that differ.
    if pretrained.is_untied:
        output = network.get_output_embeddings()
        output.weight = torch.nn.Parameter(output.weight.detach().clone())
    return network


def hf_checkpoint(name: str) -> checkpoint.Checkpoint:
    """The model ``name``, as the checkpoint of a training that has made no update."""
    metadata, network = _read_model(name)
    return _checkpoint(HF_ARCHITECTURE, network.state_dict(prefix=WEIGHTS_PREFIX), metadata)


def import_bart(name: str, destination: str, overwrite: bool) -> int:
    """Write the BART with this ``name`` on the hub, or in this folder, as fairseq's BART."""
    checkpoint.check_checkpoint_path(destination, name, overwrite)
    config, cure = read_config(name), f"train it with --arch {HF_ARCHITECTURE} --pretrained {name}"
    if config.model_type != "bart":
        kind = config.model_type
        raise CbsumError(f"{name} is of the type {kind}, but only BART is imported; {cure}")
    metadata, network = _read_model(name)
    assert metadata.config.pretrained
    problem = _bart_misfit(network, open_pretrained(metadata.config.pretrained)[1])
    if problem:
        raise CbsumError(f"{name} does not fit fairseq's BART: {problem}; {cure}")
    weights = {x: y for x, y in network.model.state_dict().items() if x.startswith(_SIDES)}
    weights |= dict.fromkeys(_EMBEDDINGS, network.model.shared.weight.detach())
    # Without a version, fairseq takes the weights for those of its oldest layout.
    weights |= {f"{side}.version": torch.tensor([3.0]) for side in _SIDES}
    state = _checkpoint("bart_large", weights, metadata)
    take_bart_layout(state["cfg"]["model"], config.to_dict())
    return checkpoint.write_checkpoint(state, destination)


def take_bart_layout(flags: Any, config: Mapping[str, Any]) -> None:
    """Give a BART's ``flags`` in fairseq the sizes that it has in the ``config``."""
    if not flags.arch.startswith("bart"):
        raise CbsumError(f"the checkpoint is a BART's; give --arch bart_large, not {flags.arch}")
    for name, setting in _BART_LAYOUT.items():
        setattr(flags, name, config[setting])
    flags.no_scale_embedding = not config["scale_embedding"]
    flags.activation_fn = _BART_ACTIVATIONS[config["activation_function"]]


def _bart_misfit(network: Any, tokenizer: Any) -> str | None:
    config, controls = network.config, tokenizer.convert_tokens_to_ids(list(CONTROL_SYMBOLS))
    if controls != list(range(len(CONTROL_SYMBOLS))) or config.decoder_start_token_id != EOS:
        return "its control symbols have other ids"
    if config.activation_function not in _BART_ACTIVATIONS:
        return f"its activation is {config.activation_function}"
    is_tied = network.lm_head.weight.equal(network.model.shared.weight)
    if network.final_logits_bias.any() or not is_tied:
        return "its output layer has a bias, or is not its embedding"
    return None


def _read_model(name: str) -> tuple[_Metadata, Any]:
    metadata = read_metadata(name)
    assert metadata.config.pretrained
    return metadata, read_network(name, read_config(name), metadata.config.pretrained)


def _checkpoint(arch: str, weights: Any, metadata: _Metadata) -> checkpoint.Checkpoint:
    words = ["data", "--task", formats.FAIRSEQ_TASK, "--arch", arch]
    flags = options.parse_args_and_arch(options.get_training_parser(), words)
    flags._name = arch
    # hydra would take seconds to compose the same.
    defaults = OmegaConf.structured(FairseqConfig)
    cfg = OmegaConf.to_container(defaults, resolve=True, enum_to_str=True)
    cfg["model"], cfg["criterion"] = flags, {"_name": flags.criterion}
    cfg["task"] = {"_name": flags.task, "data": flags.data}
    return {
        "args": None,
        "cfg": cfg,
        "model": weights,
        "criterion": None,
        "optimizer_history": [{"num_updates": 0, "lr_scheduler_state": {}}],
        "task_state": formats.fairseq_task_state(metadata),
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def export_pretrained(
    network: Any, metadata: _Metadata, saved: SavedModel, destination: Path, overwrite: bool
) -> int:
    """Write the ``network`` of the ``saved`` model for ``transformers``, and return the size."""
    pretrained = metadata.config.pretrained
    assert pretrained
    if destination.resolve() == saved.path.resolve():
        raise CbsumError(f"cannot write {destination}: it is also an input")
    card = model_card(saved, metadata, _USAGE.format(pretrained.source_prefix), "transformers")
    files = _contents(pretrained) | _trained_settings(pretrained, metadata)
    files[formats.CARD] = card.encode()
    # Only its card tells an earlier export from any other model of transformers.
    names = [formats.CARD, formats.WEIGHTS, *files]
    check_export_folder(destination, "cbsum export --transformers", names, overwrite, card)
    # `save_file` would make a file that only its owner can read, and hide a full disk's error.
    files[formats.WEIGHTS] = safetensors.torch.save(_their_weights(network), {"format": "pt"})
    with atomic_folder(destination, names) as folder:
        return sum((folder / name).write_bytes(content) for name, content in files.items())


def _their_weights(network: Any) -> dict[str, Tensor]:
    """By their names in ``transformers``. One that has several is given by the first."""
    if hasattr(network.decoder, "network"):
        first: dict[int, tuple[str, Tensor]] = {}
        for name, weight in network.decoder.network.state_dict().items():
            first.setdefault(weight.data_ptr(), (name, weight))
        return dict(first.values())
    weights = network.state_dict()
    names = [name for name in weights if name not in _EMBEDDINGS and not name.endswith(_UNUSED)]
    return {_SHARED: weights[_EMBEDDINGS[0]]} | {f"model.{name}": weights[name] for name in names}


def _trained_settings(pretrained: Pretrained, metadata: _Metadata) -> dict[str, bytes]:
    """Its files of settings, with the limits and the search that ``cbsum summarize`` has."""
    config, tokenizer = open_pretrained(pretrained)
    before, after = control_ids(tokenizer)
    search = {
        "min_length": metadata.lengths.least + len(before) + 1,
        "max_length": min(metadata.lengths.most + len(before) + 2, positions(config, "decoder")),
        "length_penalty": metadata.config.length_penalty,
        "num_beams": 4,
        "no_repeat_ngram_size": 3,
    }
    if before:
        search["forced_bos_token_id"] = before[0]
    start = {"decoder_start_token_id": decoder_start(config, tokenizer)}
    # The summarization pipeline goes by these, and nothing else has a place for the prefix.
    tasks = {"summarization": search | {"prefix": pretrained.source_prefix}}
    source = metadata.config.max_source_positions + len(before + after)
    changes: dict[str, dict[str, Any]] = {
        GENERATION_CONFIG: search | start | {"_from_model_config": False},
        formats.TOKENIZER_CONFIG: {"model_max_length": source},
        CONFIG: {"task_specific_params": tasks, "dtype": "float32"} | start,
    }
    outdated, files = {*search, "max_new_tokens", "min_new_tokens", "torch_dtype"}, {}
    for name, change in changes.items():
        old = json.loads(pretrained.files[name])
        kept = {key: x for key, x in old.items() if key not in outdated}
        files[name] = f"{json.dumps(kept | change, indent=2)}\n".encode()
    return files
