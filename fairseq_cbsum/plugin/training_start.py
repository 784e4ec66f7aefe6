"""The start of a training under any task: which checkpoint it takes, and what it may overwrite.

fairseq starts from random weights whenever it finds no checkpoint, and saves over whatever is in
``--save-dir``. ``start_training`` stands in for its ``checkpoint_utils.load_checkpoint``.
"""

import logging
import math
import os
import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, utils
from fairseq.file_io import PathManager

from fairseq_cbsum.checkpoints.checkpoint import load_safely
from fairseq_cbsum.checkpoints.export import is_export
from fairseq_cbsum.config import flag_name
from fairseq_cbsum.data.folder import read_manifest
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.reinforcement import Reinforcement
from fairseq_cbsum.plugin.training_flags import best_metric, check_flags, command_flags

logger = logging.getLogger(__name__)

# These change what a Transformer computes but no weight's shape, so fairseq would load it anyway.
_SHAPELESS_FLAGS = (
    "encoder_attention_heads",
    "decoder_attention_heads",
    "activation_fn",
    "no_scale_embedding",
)


def starting_checkpoint(options: Any) -> tuple[str | None, bool]:
    """The checkpoint or export that training starts from, and whether its optimizer is kept.

    The choice is fairseq's, from its ``options`` for checkpoints.

    Raises:
        CbsumError: If that file is missing, or the run would overwrite another one's checkpoints.
    """
    last = _own_checkpoint(options, "last")
    path, keeps_optimizer = options.finetune_from_model, False
    if options.restore_file != "checkpoint_last.pt":
        if path:
            raise CbsumError("give --finetune-from-model or --restore-file, not both")
        path = options.restore_file.replace(".pt", f"{options.checkpoint_suffix}.pt")
        keeps_optimizer = not options.reset_optimizer
        # A job that is requeued names its own last checkpoint before that exists.
        if _is_same(path, last) and not os.path.lexists(path):
            path, keeps_optimizer = None, False
    elif PathManager.exists(last) or options.continue_once:
        path = last if PathManager.exists(last) else options.continue_once
        keeps_optimizer = not options.reset_optimizer

    if path and not PathManager.exists(path):
        raise CbsumError(f"{path}: no such checkpoint")
    is_usable_export = path and path == options.finetune_from_model and is_export(path)
    if path and os.path.isdir(path) and not is_usable_export:
        raise CbsumError(f"{path}: a folder, not a checkpoint")
    trained = _trained_checkpoints(options)
    if trained and not _resumes(path, options):
        start = f"starts from {path or 'new weights'}"
        raise CbsumError(
            f"{options.save_dir} holds trained checkpoints, which a run that {start} would "
            f"overwrite; give another --save-dir, or go on with --restore-file {trained[-1]}"
        )
    return path, keeps_optimizer


def start_training(load: Any, options: Any, trainer: Any, **others: Any) -> Any:
    """Check the run against its starting checkpoint, and let fairseq ``load`` that."""
    config, criterion = trainer.cfg, trainer.get_criterion()
    # With sharded weights, each process has files of its own.
    files = Namespace(**{**options, "checkpoint_suffix": trainer.checkpoint_suffix})
    path, keeps_optimizer = starting_checkpoint(files)
    if path and os.path.isdir(path) and not isinstance(trainer.get_model(), CbsumModel):
        raise CbsumError(f"{path}: is an export of a cbsum architecture, and needs --task cbsum")
    for folder in utils.split_paths(getattr(config.task, "data", None) or ""):
        # fairseq's own tasks would go on without a shard that is missing.
        read_manifest(Path(folder))
    saved, resumes = _read(path), _resumes(path, files)
    # hydra, which alone adds this section, cannot show that the metric was left out.
    is_default = "job_logging_cfg" in config and options.best_checkpoint_metric == "loss"
    if is_default and isinstance(criterion, Reinforcement):
        options.best_checkpoint_metric = ""
    if saved:
        _check_same_model(_section(saved, "model"), config.model, str(path))
    if saved and resumes:
        _check_origin(_section(saved, "checkpoint"), options, str(path))
    if saved and keeps_optimizer:
        _keep_average(_section(saved, "ema"), config.ema)
        _add_updates(saved["optimizer_history"][-1]["num_updates"], config)
        if resumes and not options.reset_meters and "best" in saved["extra_state"]:
            _keep_best_metric(_section(saved, "checkpoint"), options)
    flags = command_flags(config)
    check_flags(flags, keeps_optimizer)
    options.best_checkpoint_metric, options.maximize_best_checkpoint_metric = best_metric(flags)

    extra_state, batches = load(options, trainer, **others)
    if not resumes:
        # Another run's best score could keep this one from ever having a checkpoint_best.pt.
        vars(checkpoint_utils.save_checkpoint).pop("best", None)
    if isinstance(criterion, Reinforcement) and criterion.rl_lambda is not None:
        if not path:
            logger.warning(
                "reinforcement learning starts from random weights, where it learns next to "
                "nothing; give a cross-entropy checkpoint with --finetune-from-model"
            )
        elif criterion.share and not hasattr(checkpoint_utils.save_checkpoint, "best"):
            _save_start_as_best(trainer, batches, _own_checkpoint(files, "best"))
    return extra_state, batches


def _save_start_as_best(trainer: Any, batches: Any, path: str) -> None:
    """Reinforcement learning can make a model worse, so its start is the score to beat."""
    # Importing this sets up the log, which a program that does not train should not notice.
    from fairseq_cli.train import validate  # type: ignore[import-untyped]

    config, options = trainer.cfg, trainer.cfg.checkpoint
    split = config.dataset.valid_subset.split(",")[0]
    if config.dataset.disable_validation or options.no_save or split not in trainer.task.datasets:
        return
    (score,) = validate(config, trainer, trainer.task, batches, [split])
    # fairseq replaces its best checkpoint on a tie.
    better = math.inf if options.maximize_best_checkpoint_metric else -math.inf
    best = checkpoint_utils.save_checkpoint.best = math.nextafter(score, better)
    # fairseq cannot give the state of an iterator that has not started.
    place = {"version": 2, "epoch": batches.epoch, "iterations_in_epoch": 0, "shuffle": True}
    extra_state = {"train_iterator": place, "val_loss": score, "best": best, "is_start": True}
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(path, extra_state)


def _check_same_model(saved: Mapping[str, Any], flags: Any, path: str) -> None:
    for name in _SHAPELESS_FLAGS:
        then, now = saved.get(name), getattr(flags, name, None)
        if None not in (then, now) and str(then) != str(now):
            raise CbsumError(
                f"{path} has {flag_name(name)} {then}, but this run has {now}; give the flags "
                "that it was trained with"
            )


def _check_origin(saved: Mapping[str, Any], options: Any, path: str) -> None:
    """fairseq ignores ``--finetune-from-model`` once there is a last checkpoint."""
    asked, origin = options.finetune_from_model, saved.get("finetune_from_model")
    if asked and not (origin and _is_same(asked, origin)):
        raise CbsumError(
            f"{path} is of a run without --finetune-from-model {asked}; to fine-tune that model "
            "give another --save-dir, and to resume this run leave the flag out"
        )


def _keep_average(saved: Mapping[str, Any], ema: Any) -> None:
    if saved.get("store_ema") and not ema.store_ema:
        logger.info("the checkpoint has averaged weights, so --store-ema stays on")
        for name in saved.keys() & set(ema):
            ema[name] = saved[name]


def _keep_best_metric(saved: Mapping[str, Any], options: Any) -> None:
    """fairseq would compare the scores of one metric with the best score of another."""
    metric, maximize = saved["best_checkpoint_metric"], saved["maximize_best_checkpoint_metric"]
    if not options.best_checkpoint_metric and not options.maximize_best_checkpoint_metric:
        options.best_checkpoint_metric, options.maximize_best_checkpoint_metric = metric, maximize
    asked = options.best_checkpoint_metric or metric, options.maximize_best_checkpoint_metric
    if asked != (metric, maximize):
        direction = "with" if maximize else "without"
        raise CbsumError(
            f"the best checkpoint in {options.save_dir} was chosen by --best-checkpoint-metric "
            f"{metric}, {direction} --maximize-best-checkpoint-metric; give the same, or "
            "--reset-meters to choose anew"
        )
    options.best_checkpoint_metric = metric


def _add_updates(done: int, config: Any) -> None:
    """With ``--extra-updates`` the run ends that many updates after its ``--restore-file``."""
    extra = getattr(config.task, "extra_updates", 0)
    if not extra or config.checkpoint.restore_file == "checkpoint_last.pt":
        return
    if getattr(config.lr_scheduler, "total_num_update", None) == config.optimization.max_update:
        config.lr_scheduler.total_num_update = done + extra
    config.optimization.max_update = done + extra


def _read(path: str | None) -> Mapping[str, Any] | None:
    """None if there are no flags to compare. What is wrong with a file is said when it loads."""
    try:
        state = load_safely(path) if path else None
    except CbsumError:
        return None
    return state if isinstance(state, dict) and state.get("cfg") else None


def _section(state: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = state["cfg"].get(name) or {}
    return vars(section) if isinstance(section, Namespace) else section


def _own_checkpoint(options: Any, name: str) -> str:
    return os.path.join(options.save_dir, f"checkpoint_{name}{options.checkpoint_suffix}.pt")


def _trained_checkpoints(options: Any) -> list[Path]:
    """Those in ``--save-dir`` that this run could save over, oldest first."""
    if options.no_save:
        return []
    suffix = re.escape(options.checkpoint_suffix)
    pattern = re.compile(rf"checkpoint(_best|_last|\d+|_\d+_\d+|\.best_.+){suffix}\.pt")
    found = [x for x in Path(options.save_dir).glob("*.pt") if pattern.fullmatch(x.name)]
    # All that RL leaves before its first save is a copy of its starting model.
    if len(found) == 1 and (_read(str(found[0])) or {}).get("extra_state", {}).get("is_start"):
        return []
    return sorted(found, key=lambda file: (file.lstat().st_mtime, file.name))


def _resumes(path: str | None, options: Any) -> bool:
    """Whether the run goes on from a checkpoint in its own ``--save-dir``."""
    if not path or not _is_same(os.path.dirname(path), options.save_dir):
        return False
    is_fine_tuned = path == options.finetune_from_model and path != _own_checkpoint(options, "last")
    return os.path.basename(path).startswith("checkpoint") and not is_fine_tuned


def _is_same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
