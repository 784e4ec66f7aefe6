"""Workarounds for fairseq, each with its reason. Unless it says so, every version needs it."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
import os
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils, models, options, tasks, utils
from fairseq.data import data_utils
from fairseq.distributed import utils as distributed
from fairseq.file_io import PathManager
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.optim.amp_optimizer import AMPOptimizer
from omegaconf import MISSING, DictConfig
from torch import Tensor
from torch.multiprocessing.spawn import ProcessRaisedException

from fairseq_cbsum import cores
from fairseq_cbsum.checkpoints.checkpoint import plain_data_types
from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.io.files import read_lines
from fairseq_cbsum.kernels.native import scale_and_clip
from fairseq_cbsum.options import FlagParser

logger = logging.getLogger(__name__)


def on_import() -> None:
    """A program that merely imports this package, say for ``Summarizer``, is left as it is
    until fairseq opens a checkpoint."""
    for name in ("open", "get_local_path"):
        _wrap(PathManager, name, _install_for_checkpoints)
    command = os.path.basename(sys.argv[0]) if sys.argv else ""
    if command.startswith("fairseq-"):
        _shorten_user_errors(command)
        cores.reuse_freed_memory()
        cores.share()


def attach() -> None:
    """Patch fairseq if one of its commands runs, or if it has read a ``--user-dir``."""
    if "fairseq_cli" in sys.modules or getattr(utils.import_user_module, "memo", None):
        install()
    for name in ("fairseq_cli.interactive", "__main__"):
        command: Any = sys.modules.get(name)
        if getattr(getattr(command, "__spec__", None), "name", "") == "fairseq_cli.interactive":
            command.buffered_read = _read_whole_lines


@functools.cache
def install() -> None:
    """Patch fairseq. Whatever of this plugin runs inside it calls this first."""
    _allow_checkpoint_contents()
    _wrap(checkpoint_utils, "load_checkpoint", _start_training)
    _wrap(options, "parse_args_and_arch", _help_with_all_flags)
    _wrap(data_utils, "batch_by_size", _keep_last_batch)
    _wrap(tasks.FairseqTask, "get_batch_iterator", _take_shard)
    _wrap(tasks.translation.TranslationTask, "filter_indices_by_size", _truncate_inputs)
    _wrap(TransformerEncoderLayerBase, "__init__", _avoid_fused_encoder)
    _wrap(distributed, "_infer_torch_distributed_launch_init", _launch_without_gpus)
    _wrap(models, "DistributedFairseqModel", _expect_unused_copies)
    AMPOptimizer.step = _unscale_once
    NGramRepeatBlock.forward = _ban_repeats


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put ``wrapper`` in place of ``owner``'s function ``name``, which it is given first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def flag(help_text: str, default: Any = None) -> Any:
    """A dataclass field that fairseq turns into a flag with this ``help_text`` and ``default``."""
    if default not in (None, MISSING) and default is not False:
        help_text += f" (default: {default})"
    return dataclasses.field(default=default, metadata={"help": help_text})


def whole_config(part: Any) -> Any:
    """The whole command's config, or None. fairseq hands a component only its ``part``.

    It keeps the part's link to the whole for interpolation, but offers no call that follows it.
    """
    return part._get_parent() if isinstance(part, DictConfig) else None


def require_dataclass(flags: Any, kind: str, dataclass: str) -> None:
    """A subclass does not inherit its base's flags, and fairseq would go on without them."""
    if not isinstance(flags, DictConfig) and not dataclasses.is_dataclass(flags):
        raise CbsumError(f"register the {kind} {flags._name} with dataclass={dataclass}")


def _install_for_checkpoints(opener: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    if str(path).endswith(".pt"):
        install()
    return opener(path, *args, **kwargs)


def _help_with_all_flags(
    parse: Any, parser: Any, input_args: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """fairseq answers ``--help`` before it has added the flags of the task, model and criterion."""
    words = sys.argv[1:] if input_args is None else input_args
    others = [word for word in words if word not in ("-h", "--help")]
    if len(others) < len(words):
        parser.error = FlagParser().error
        # An incomplete command gets the help too.
        with contextlib.suppress(CbsumError, RuntimeError):
            parse(parser, others, parse_known=True)
    return parse(parser, input_args, *args, **kwargs)


def _start_training(load: Any, flags: Any, trainer: Any, **kwargs: Any) -> Any:
    """fairseq has no hook for the start of a training that works with every task."""
    # It needs the criteria, which need this module.
    from fairseq_cbsum.plugin.start import start_training

    if torch.cuda.is_available() and not trainer.cuda:
        _wrap(utils, "clip_grad_norm_", _clip_on_the_cpu)
    read = checkpoint_utils.load_checkpoint_to_cpu

    def read_and_complete(*args: Any, **kwargs: Any) -> Any:
        state = read(*args, **kwargs)
        # A criterion with weights needs this entry, which older versions of fairseq leave out.
        state.setdefault("criterion", None)
        # The average is meant to start from the weights, but the trainer deletes those first.
        if trainer.cfg.ema.store_ema:
            state["extra_state"].setdefault("ema", dict(state["model"]))
        return state

    checkpoint_utils.load_checkpoint_to_cpu = read_and_complete
    try:
        return start_training(load, flags, trainer, **kwargs)
    finally:
        checkpoint_utils.load_checkpoint_to_cpu = read


def _keep_last_batch(cut: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq 0.12.3 drops a last batch that is no multiple of ``--required-batch-size-multiple``,
    also when it validates or decodes."""
    if not isinstance(indices, np.ndarray):
        indices = np.fromiter(indices, dtype=np.int64)
    batches = list(cut(indices, *args, **kwargs)) if len(indices) else []
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else batches


def _take_shard(batch: Any, task: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq-generate accepts ``--num-shards``, but shards by the distributed rank.

    The examples are dealt out here, and not the batches, since it fails on a shard without one.
    """
    config = whole_config(getattr(task, "cfg", None))
    flags = getattr(config, "dataset", None) or getattr(task, "args", None)
    count, shard = getattr(flags, "num_shards", 1), getattr(flags, "shard_id", 0)
    # fairseq-eval-lm does pass the flags on.
    if (count, shard) != (1, 0) and kwargs.get("num_shards", 1) == 1:
        if all(dataset is not split for split in task.datasets.values()):
            raise CbsumError("--num-shards is for fairseq-generate; split the input instead")
        check_bounds("--num-shards", count, 1, len(dataset))
        check_bounds("--shard-id", shard, 0, count - 1)
        indices = type(dataset).ordered_indices(dataset)
        dataset.ordered_indices = indices[indices % count == shard].copy
    return batch(task, dataset, *args, **kwargs)


def _truncate_inputs(
    keep: Any, task: Any, indices: Any, dataset: Any, limits: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """``--truncate-source`` cuts a data folder's splits, but not fairseq-interactive's lines."""
    lines = getattr(dataset, "src", None)
    if limits and isinstance(lines, list) and task.cfg.truncate_source:
        first, limit = getattr(task, "lines_read", 0), limits[0] - 1
        task.lines_read = first + len(lines)
        for index, ids in enumerate(lines):
            if len(ids) - 1 > limit:
                logger.warning(
                    f"input {first + index} is truncated from {len(ids) - 1:,} tokens to "
                    f"{limit:,} and an end symbol, which is --max-source-positions"
                )
                lines[index] = torch.cat([ids[:limit], ids[-1:]])
                dataset.src_sizes[index] = limit + 1
    return keep(task, indices, dataset, limits, *args, **kwargs)


def _ban_repeats(self, tokens: Tensor, lprobs: Tensor, bsz: int, beam_size: int, step: int):  # type: ignore[no-untyped-def]
    """Without its CUDA extension, ``NGramRepeatBlock`` looks at the padding, and bans nothing.
    With it, it counts ``<s>`` as a word, which is never printed."""
    size = self.no_repeat_ngram_size
    if step >= size:
        written = tokens[:, 1 : step + 1]
        # Each <s> moves to the front, where it parts no two words. TorchScript cannot read `BOS`.
        written = written.gather(1, (written != 0).long().sort(dim=1, stable=True).indices)
        ngrams, last = written.unfold(1, size, 1), written[:, step + 1 - size :].unsqueeze(1)
        found = (ngrams[:, :, :-1] == last).all(dim=2).nonzero()
        banned = ngrams[:, :, -1][found[:, 0], found[:, 1]]
        lprobs[found[:, 0], banned] = lprobs.new_full([1], -math.inf)
    return lprobs


def _read_whole_lines(path: str, buffer_size: int) -> Iterator[list[str]]:
    """fairseq-interactive would start a new example at a carriage return inside a file's line."""
    # Typed lines have to be answered one by one, so standard input is not read ahead.
    lines = iter(sys.stdin) if path == "-" else (line.text for line in read_lines(path))
    for buffer in iter(lambda: list(islice(lines, buffer_size)), []):
        yield [line.removeprefix("\ufeff").strip() for line in buffer]


def suit_plain_fairseq(flags: dict[str, Any]) -> None:
    """Change a model's ``flags``, though no result, for a checkpoint that is read without us."""
    # Of the flags that do what `_avoid_fused_encoder` does, only this leaves the model as it is.
    if flags.get("activation_fn") == "relu" and flags.get("encoder_normalize_before") is False:
        flags["checkpoint_activations"] = True
    # BART's class loads only with its flags in a namespace, which the safe loader refuses. What
    # it computes is a Transformer with those flags.
    if models.ARCH_MODEL_REGISTRY.get(flags.get("_name")) is models.bart.BARTModel:
        flags["_name"] = flags["arch"] = "transformer"


def stop_renormalising(model: Any) -> None:
    """fairseq's pointer-generator limits its embeddings' norm to infinity. That changes no value,
    but counts as writing to them, so the backward pass would refuse a second use of them."""
    for side in (model.encoder, model.decoder):
        embedding: Any = getattr(side, "embed_tokens", None)
        if getattr(embedding, "max_norm", None) == math.inf:
            embedding.max_norm = None


def _avoid_fused_encoder(build: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
    """fairseq 0.12.2 decodes a post-norm ReLU Transformer with a private function of torch, whose
    arguments have changed since. A batch with padding fails: "Mask Type should be defined"."""
    build(layer, *args, **kwargs)
    layer.can_use_fastpath = False


def _expect_unused_copies(wrap: Any, cfg: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """For that fused encoder, fairseq 0.12.2's layers have copies of their weights, which get no
    gradient. torch's DistributedDataParallel stops at the second update unless it is told."""
    model._ddp_params_and_buffers_to_ignore = [
        name
        for prefix, layer in model.named_modules()
        if isinstance(layer, TransformerEncoderLayerBase)
        for name, _ in layer.named_parameters(prefix, recurse=False)
    ]
    return wrap(cfg, model, *args, **kwargs)


def _launch_without_gpus(infer: Any, config: Any) -> None:
    """Under torchrun, fairseq 0.12.3 divides the rank by the number of GPUs, also if that is 0."""
    try:
        infer(config)
    except ZeroDivisionError:
        config.distributed_no_spawn, config.device_id = True, 0


def _unscale_once(amp: Any) -> None:
    """With ``--amp``, clipping unscales the gradients for torch's optimizer. The step then names
    fairseq's wrapper of it, which the scaler takes for another, and so unscales them again."""
    amp.scaler.step(amp.optimizer)
    amp.scaler.update()


def _clip_on_the_cpu(clip: Any, params: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
    """fairseq puts the gradients' norm on a GPU if there is one, and so fails with ``--cpu``."""
    params = [params] if torch.is_tensor(params) else list(params)
    if all(x.is_cpu for x in params):
        return scale_and_clip(params, 1.0, max_norm)
    return clip(params, max_norm, *args, **kwargs)


def _allow_checkpoint_contents() -> None:
    """torch 2.6 and later load only listed types, and fairseq's checkpoints hold a few more.

    These are plain data: besides the checkpoint's own, the config and the markers for tensors
    that a resuming process sends to the others. The safe loader stays on.
    """
    nodes = [DictConfig, omegaconf.ListConfig, omegaconf.AnyNode]
    metadata = [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    others = [Any, int, list, dict, collections.defaultdict, distributed._TensorPlaceholder]
    torch.serialization.add_safe_globals([*plain_data_types(), *nodes, *metadata, *others])


def _shorten_user_errors(command: str) -> None:
    """fairseq's commands show every exception as a traceback. A ``CbsumError`` gets one line."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        # On several GPUs a worker's error arrives as the text of its traceback.
        _, is_ours, cause = str(error).strip().rpartition(f"\n{CbsumError.__module__}.CbsumError: ")
        if isinstance(error, CbsumError) or (is_ours and kind is ProcessRaisedException):
            print(f"{command}: error: {cause}", file=sys.stderr)
        # The trainer replaces whatever stops a checkpoint from loading. Its message names the file.
        elif kind is Exception and isinstance(error.__context__, CbsumError):
            failure = str(error).rpartition(";")[0] or error
            print(f"{command}: error: {failure}: {error.__context__}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook
