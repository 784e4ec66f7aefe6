"""Workarounds for fairseq, each with its reason. Unless it says so, every version needs it."""

import collections
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import fairseq
import torch
from fairseq import checkpoint_utils, models, utils
from fairseq.distributed import utils as distributed
from fairseq.distributed.utils import _TensorPlaceholder
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.bart import BARTModel
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.optim.amp_optimizer import AMPOptimizer
from omegaconf import AnyNode, DictConfig, ListConfig
from omegaconf.base import ContainerMetadata, Metadata
from torch.multiprocessing.spawn import ProcessRaisedException

from fairseq_cbsum import cores
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model.checkpoint import plain_data_types
from fairseq_cbsum.ops.allocator import reuse_freed_memory
from fairseq_cbsum.ops.clipping import scale_and_clip


def on_import() -> None:
    """A program that merely imports this package, say for ``Summarizer``, is left as it is."""
    if "fairseq_cli" in sys.modules or getattr(utils.import_user_module, "memo", None):
        install()
    command = os.path.basename(sys.argv[0]) if sys.argv else ""
    if command.startswith("fairseq-"):
        _shorten_user_errors(command)
        reuse_freed_memory()
        cores.share()


@functools.cache
def install() -> None:
    """Patch fairseq. Whatever of this plugin runs inside it calls this first."""
    _allow_checkpoint_contents()
    _accept_bare_user_dir()
    _wrap(TransformerEncoderLayerBase, "__init__", _avoid_fused_encoder)
    _wrap(distributed, "_infer_torch_distributed_launch_init", _launch_without_gpus)
    _wrap(models, "DistributedFairseqModel", _expect_unused_copies)
    _wrap(utils, "clip_grad_norm_", _clip_on_the_cpu)
    AMPOptimizer.step = _unscale_once


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put ``wrapper`` in place of ``owner``'s function ``name``, which it is given first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


def whole_config(part: Any) -> Any:
    """The whole command's config to read, or None. fairseq hands a component only its ``part``.

    It keeps the part's link to the whole for interpolation, but offers no call that follows it.
    """
    return part._get_parent() if isinstance(part, DictConfig) else None


def require_dataclass(flags: Any, kind: str, dataclass: str) -> None:
    """A subclass does not inherit its base's flags, and fairseq would go on without them."""
    if not isinstance(flags, DictConfig) and not dataclasses.is_dataclass(flags):
        raise CbsumError(f"register the {kind} {flags._name} with dataclass={dataclass}")


def with_last_batch(batches: Sequence[Any], indices: Any) -> list[Any]:
    """``batches`` cut from ``indices``, and what they leave. fairseq 0.12.3 drops a last batch that
    is no multiple of ``--required-batch-size-multiple``, also when it validates or decodes."""
    rest = indices[sum(map(len, batches)) :]
    return [*batches, rest] if len(rest) else list(batches)


@functools.cache
def accept_checkpoints_without_criterion() -> None:
    """A criterion with weights is handed a checkpoint's ``criterion`` entry, and the run fails if
    there is none. Older versions of fairseq leave it out if their criterion has no weights."""
    _amend_checkpoints(lambda state: state.setdefault("criterion", None))


@functools.cache
def accept_checkpoints_without_ema() -> None:
    """With ``--store-ema`` the average is meant to start from a checkpoint's weights if it has no
    average of its own, but the trainer has deleted those by then."""
    _amend_checkpoints(lambda state: state["extra_state"].setdefault("ema", dict(state["model"])))


def _amend_checkpoints(amend: Callable[[dict[str, Any]], object]) -> None:
    def amended(load: Any, *arguments: Any, **options: Any) -> Any:
        amend(state := load(*arguments, **options))
        return state

    _wrap(checkpoint_utils, "load_checkpoint_to_cpu", amended)


def suit_plain_fairseq(flags: dict[str, Any]) -> None:
    """Change a model's ``flags``, though no result, for a checkpoint that is read without us."""
    # Of the flags that do what `_avoid_fused_encoder` does, only this leaves the model as it is.
    if flags.get("activation_fn") == "relu" and flags.get("encoder_normalize_before") is False:
        flags["checkpoint_activations"] = True
    # BART's class loads only with its flags in a namespace, which the safe loader refuses. What
    # it computes is a Transformer with those flags.
    if ARCH_MODEL_REGISTRY.get(flags.get("_name")) is BARTModel:
        flags["_name"] = flags["arch"] = "transformer"


def _avoid_fused_encoder(build: Any, layer: Any, *arguments: Any, **options: Any) -> None:
    """fairseq 0.12.2 decodes a post-norm ReLU Transformer with a private function of torch, whose
    arguments have changed since. A batch with padding fails: "Mask Type should be defined"."""
    build(layer, *arguments, **options)
    layer.can_use_fastpath = False


def _expect_unused_copies(wrap: Any, args: Any, model: Any, *arguments: Any, **options: Any) -> Any:
    """For that fused encoder, fairseq 0.12.2's layers have copies of their weights, which get no
    gradient. torch's DistributedDataParallel stops at the second update unless it is told."""
    model._ddp_params_and_buffers_to_ignore = [
        name
        for prefix, layer in model.named_modules()
        if isinstance(layer, TransformerEncoderLayerBase)
        for name, _ in layer.named_parameters(prefix, recurse=False)
    ]
    return wrap(args, model, *arguments, **options)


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


def _clip_on_the_cpu(clip: Any, params: Any, max_norm: float, *others: Any, **options: Any) -> Any:
    """fairseq puts the gradients' norm on a GPU if there is one, and so fails with ``--cpu``."""
    params = [params] if torch.is_tensor(params) else list(params)
    if torch.cuda.is_available() and all(x.is_cpu for x in params):
        return scale_and_clip(params, 1.0, max_norm)
    return clip(params, max_norm, *others, **options)


def _allow_checkpoint_contents() -> None:
    """torch 2.6 and later load only listed types, and fairseq's checkpoints hold a few more.

    These are plain data: besides the checkpoint's own, the config and the markers for tensors
    that a resuming process sends to the others. The safe loader stays on.
    """
    config = [DictConfig, ListConfig, AnyNode, ContainerMetadata, Metadata, _TensorPlaceholder]
    config += [Any, int, list, dict, collections.defaultdict]
    torch.serialization.add_safe_globals([*plain_data_types(), *config])


def _accept_bare_user_dir() -> None:
    """fairseq finds ``fairseq_cbsum`` as ``fairseq/../fairseq_cbsum``, and calls it "not globally
    unique" if it was imported before under its plain path. So that spelling is marked as done."""
    done: set[str] = getattr(utils.import_user_module, "memo", set())
    done.add(os.path.join(os.path.dirname(fairseq.__file__), "..", "fairseq_cbsum"))
    utils.import_user_module.memo = done


def _shorten_user_errors(command: str) -> None:
    """fairseq's commands show every exception as a traceback. A ``CbsumError`` gets one line."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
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
