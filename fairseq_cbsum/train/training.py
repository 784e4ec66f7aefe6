"""A whole training: its stages are checked, and then run, each from where it was stopped."""

import argparse
import filecmp
import inspect
import logging
import os
import shlex
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import filelock
import torch
from fairseq import utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from fairseq_cbsum import plugin
from fairseq_cbsum.checkpoints import metadata
from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely
from fairseq_cbsum.checkpoints.metadata import FINAL
from fairseq_cbsum.config import WIDTHS, pretrained_rates
from fairseq_cbsum.data.folder import DataFolder, training_fingerprint
from fairseq_cbsum.errors import CbsumError, check_bounds, parse_share
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin.checks import check_training, parse_training
from fairseq_cbsum.plugin.fairseq_models.pretrained import read_config
from fairseq_cbsum.train.recipes import (
    COVERAGE_WEIGHT,
    RECIPES,
    STAGE_RESULTS,
    TIME_LIMIT,
    Flags,
    Recipe,
    Stage,
    TrainingOptions,
    first_value,
    flag_words,
    for_fairseq_model,
    parse_flags,
    plan_stages,
)
from fairseq_cbsum.train.stages import (
    CODE,
    DATA,
    CheckpointInfo,
    StageFolder,
    fairseq_command,
    for_shell,
    foreign_file_error,
    run_fairseq,
)
from fairseq_cbsum.train.user_code import UserCode

logger = logging.getLogger(__name__)

_SOURCE, _TARGET = ("--source-lang", "-s"), ("--target-lang", "-t")
# With these the user asks fairseq to end a stage before its last update.
_EARLY_ENDS = {"--patience", "--max-epoch", "--stop-min-lr"}
# Below this, launching kernels sets a GPU's time, and a smaller share of the batch is no faster.
_LEAST_GPU_BATCH = 16
_ENOUGH_PAIRS = 5_000


class Training:
    """A recipe, fitted to the data and to this machine.

    Making one writes nothing, but imports the code that the flags name.

    Args:
        options: The recipe, the data, the destination and the user's flags.

    Raises:
        CbsumError: If the data lacks a split, or a stage would fail for one of the flags.
    """

    def __init__(self, options: TrainingOptions) -> None:
        self._options, self._save_dir, given = options, Path(options.save_dir), options.flags
        sides = first_value(given, *_SOURCE), first_value(given, *_TARGET)
        self._data = DataFolder(utils.split_paths(options.data)[0], *sides)
        for split in ("train", "valid"):
            subsets = first_value(given, f"--{split}-subset") or split
            self._data.require_split(subsets.partition(",")[0])
        self._recipe = _choose_recipe(options, self._data)
        self._gpus = 0 if "--cpu" in given else torch.cuda.device_count()
        self._processes = _count_processes(self._recipe.batch, self._gpus, options)
        self._of_export = {k: x for k, x in _export_sizes(options.start).items() if k not in given}
        self._folders = {name: StageFolder(self._save_dir / name) for name in options.stages}
        planned = plan_stages(self._recipe, options)
        self._code = {stage.name: UserCode.of(stage.flags).fingerprint() for stage in planned}
        # A model that is fine-tuned keeps its coverage from the first stage on.
        scaled = [stage.name for stage in planned if options.start or "--coverage" in stage.flags]
        # Version 0.1 did not scale the coverage loss, and a training ends as it began.
        began_unscaled = scaled and self._folders[scaled[0]].began_without(COVERAGE_WEIGHT)
        if began_unscaled or options.is_fairseq_model:
            scaled = []
        self.stages = {x.name: _checked(x, planned[0], options, x.name in scaled) for x in planned}

    def log_notes(self) -> None:
        """Tell the user the settings that the recipe chose."""
        options, replaced = self._options, self._options.flags | self._of_export
        notes = [note for flag, note in self._recipe.notes.items() if flag not in replaced]
        if self._of_export:
            notes.append(f"the vocabulary and the layers' sizes are those of {options.start}")
        if "coverage" in self.stages and COVERAGE_WEIGHT not in replaced:
            weight = first_value(self.stages["coverage"].flags, COVERAGE_WEIGHT) or 1
            notes.append(f"the coverage loss has weight {weight}")
        if self._processes < self._gpus and not options.processes:
            notes.append(
                f"using {self._processes} of {self._gpus} GPUs: each needs an equal share of the "
                f"batch, and one of under {_LEAST_GPU_BATCH} articles is no faster; "
                "see --batch-size and --processes"
            )
        updates = ", ".join(f"{name} {stage.updates:,}" for name, stage in self.stages.items())
        for note in [*notes, f"updates with a batch of {self._recipe.batch}: {updates}"]:
            logger.info("[recipe] %s", note)
        pairs = self._data.count_pairs(first_value(options.flags, "--train-subset") or "train")
        if pairs < _ENOUGH_PAIRS and not (options.start or "--pretrained" in options.flags):
            logger.info(
                f"note: from {pairs:,} pairs a new model seldom learns to write readably, whatever "
                "its ROUGE; for English, try `cbsum adapt FILE --save-dir DIR` on the pairs' file"
            )

    def log_next_steps(self) -> None:
        """Tell the user how to use the trained model."""
        model, task = str(self._save_dir / FINAL), self.task_flags(self._options.stages[-1])
        code = flag_words({k: x for k, x in task.items() if k == "--user-dir"})
        logger.info("[done] to summarize your own text:")
        logger.info(shlex.join(["cbsum", "summarize", "--model", model, *code, "FILE"]))
        if self._data.has_split("test"):
            flags = task | {k: x for k, x in self._options.flags.items() if k in _SOURCE + _TARGET}
            flags |= {"--path": [model]} | self._recipe.decoding | {"--scoring": ["rouge"]}
            logger.info("[done] to decode and score the test split:")
            logger.info(shlex.join(fairseq_command("generate", self._options.data, flags)))

    def task_flags(self, stage: str) -> Flags:
        """The flags of ``stage`` that name and set up its task, which decoding needs too."""
        flags = self.stages[stage].flags
        theirs = TASK_DATACLASS_REGISTRY.get(flags["--task"][0], plugin.TaskFlags)
        own = theirs.__dataclass_fields__.keys() - plugin.TaskFlags.__dataclass_fields__.keys()
        names = {"--user-dir", "--task", *map(flag_name, own)}
        return {name: values for name, values in flags.items() if name in names}

    def commands(self) -> list[list[str]]:
        """The commands of a shell that do what ``run`` would do now.

        Raises:
            CbsumError: If ``run`` would refuse the destination, or the clock decides what runs.
        """
        if any(TIME_LIMIT in stage.flags for stage in self.stages.values()):
            raise CbsumError(
                f"--dry-run does not go with {TIME_LIMIT}, since a shell would start the next "
                "stage from one that was stopped"
            )
        commands = []
        for stage in self._unfinished():
            newest, behind = self._folders[stage.name].newest()
            if newest:
                commands += [["cp", str(newest.path), str(path)] for path in behind]
            if not newest or newest.updates < self._last_update(stage):
                commands.append(for_shell(self._command(stage, resumes=bool(newest))))
        result = STAGE_RESULTS[self._options.stages[-1]]
        return [*commands, ["ln", "-sf", result, str(self._save_dir / FINAL)]]

    def run(self, on_command: Callable[[list[str]], object] = lambda command: None) -> bool:
        """Bring each stage to its end, and link ``FINAL`` to the last one's result.

        Args:
            on_command: Is given each command before it starts.

        Returns:
            Whether the training is finished. It is not if ``--stop-time-hours`` stopped it.

        Raises:
            CbsumError: If a stage fails, or the destination holds other work or is in use.
        """
        began, final = time.monotonic(), self._save_dir / FINAL
        with _locked(self._save_dir):
            unfinished = self._unfinished()
            for name, stage in self.stages.items():
                if stage in unfinished:
                    final.unlink(missing_ok=True)
                    # Each call makes some progress, however short its time.
                    hours = 0.0 if stage is unfinished[0] else (time.monotonic() - began) / 3600
                    if not self._train(stage, hours, on_command):
                        logger.info("[%s] stopped by %s; run it again to go on", name, TIME_LIMIT)
                        return False
                else:
                    logger.info("[%s] is finished", name)
                if not (self._save_dir / STAGE_RESULTS[name]).is_file():
                    raise CbsumError(f"{self._save_dir} lacks {STAGE_RESULTS[name]}")
                # Version 0.1 noted no code. From here on, an edit is noticed.
                if stage in unfinished or self._folders[name].began_without(CODE):
                    self._folders[name].write_record(self._settings(stage), finished=True)
            self._check_final()
            final.unlink(missing_ok=True)
            final.symlink_to(STAGE_RESULTS[self._options.stages[-1]])
        return True

    def _unfinished(self) -> list[Stage]:
        """The stages that have work left. A destination with other work is refused."""
        self._check_final()
        unfinished, halfway = [], None
        for name, stage in self.stages.items():
            folder = self._folders[name]
            is_finished = folder.is_finished_with(self._settings(stage))
            if halfway and folder.checkpoints():
                raise CbsumError(
                    f"{folder.path} started from the {halfway} stage before that had ended; "
                    "delete that folder and those of later stages"
                )
            if not is_finished:
                unfinished.append(stage)
                newest, _ = folder.newest()
                if newest and newest.updates < self._last_update(stage):
                    halfway = name
        return unfinished

    def _check_final(self) -> None:
        """Refuse to replace anything but a link to a stage's result, or a copy of one."""
        final, results = self._save_dir / FINAL, STAGE_RESULTS.values()
        if not os.path.lexists(final) or (final.is_symlink() and os.readlink(final) in results):
            return
        paths = (self._save_dir / result for result in results if final.is_file())
        if not any(path.is_file() and filecmp.cmp(final, path, shallow=False) for path in paths):
            raise foreign_file_error(final)

    def _train(
        self, stage: Stage, hours_used: float, on_command: Callable[[list[str]], object]
    ) -> bool:
        """Go on with ``stage``, and return whether it has ended before the time was up."""
        folder = self._folders[stage.name]
        if UserCode.of(stage.flags).fingerprint() != self._code[stage.name]:
            raise CbsumError(f"--user-dir or --rl-reward was edited before the {stage.name} stage")
        limit = float(first_value(stage.flags, TIME_LIMIT) or 0)
        if 0 < limit <= hours_used:
            return False
        folder.write_record(self._settings(stage), finished=False)
        newest, last_update = folder.recover(), self._last_update(stage)
        # fairseq would add an update to a run that has had them all.
        if newest and newest.updates >= last_update:
            return True
        if limit > 0:
            # fairseq counts the time of all earlier runs and stages too.
            limit += (newest.hours if newest else self._hours_before(stage)) - hours_used
        command = self._command(stage, resumes=bool(newest), time_limit=limit)
        on_command(for_shell(command))
        run_fairseq(command, stage.name, folder.log, last_update)
        # fairseq's exit status is 0 whatever ended the training.
        newest = folder.recover()
        if newest and newest.updates < last_update and 0 < limit < newest.hours:
            return False
        if not newest or (newest.updates < last_update and _EARLY_ENDS.isdisjoint(command)):
            raise CbsumError(
                f"the {stage.name} stage ended without saving update {last_update:,} "
                f"(its log is {folder.log})"
            )
        return True

    def _last_update(self, stage: Stage) -> int:
        """fairseq's count at the end of ``stage``. The stages before it have ended."""
        if stage.start and stage.keeps_optimizer:
            return CheckpointInfo.read(self._save_dir / stage.start).updates + stage.updates
        return stage.updates

    def _hours_before(self, stage: Stage) -> float:
        start = self._save_dir / stage.start if stage.start else Path(self._options.start or "")
        return CheckpointInfo.read(start).hours if start.is_file() else 0.0

    def _settings(self, stage: Stage) -> Flags:
        return stage.flags | {
            "--batch-size": [str(self._recipe.batch)],
            "--updates": [str(stage.updates), str(stage.later_updates)],
            DATA: [self._data_fingerprint],
            CODE: [self._code[stage.name]],
        }

    @cached_property
    def _data_fingerprint(self) -> str:
        return training_fingerprint(utils.split_paths(self._options.data))

    def _command(self, stage: Stage, resumes: bool, time_limit: float = 0) -> list[str]:
        count, parts, launcher = self._processes, self._options.update_freq, ""
        batch = self._recipe.batch // (count * parts)
        sharing = f"--batch-size {batch} --distributed-world-size {count}"
        if parts > 1:
            sharing += f" --update-freq {parts}"
        if count > 1 and not self._gpus:
            launcher = f"torchrun --standalone --nproc-per-node={count} --no-python"
            sharing += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
        flags = parse_flags(sharing) | stage.flags | self._of_export

        last_update = self._last_update(stage) if resumes else stage.updates
        if stage.keeps_optimizer:
            # The epochs of the first stage would leave this one none.
            flags.pop("--max-epoch", None)
            if not resumes:
                # The task lowers the limit by as much as the best checkpoint lies before the last.
                last_update += self.stages["xe"].updates
                flags["--extra-updates"] = [str(stage.updates)]
        if time_limit > 0:
            flags[TIME_LIMIT] = [str(time_limit)]
        flags["--max-update"] = [str(last_update)]
        if flags.get("--lr-scheduler") == ["polynomial_decay"]:
            flags.setdefault("--total-num-update", [str(last_update + stage.later_updates)])

        if "--tensorboard-logdir" in flags:
            flags["--tensorboard-logdir"] = [
                os.path.join(*flags["--tensorboard-logdir"], stage.name)
            ]
        flags["--save-dir"] = [str(self._save_dir / stage.name)]
        if resumes:
            flags.pop("--finetune-from-model", None)
        elif stage.start and stage.keeps_optimizer:
            # Resetting the meters also forgets the earlier stage's best loss.
            flags |= {"--restore-file": [str(self._save_dir / stage.start)], "--reset-meters": []}
        elif stage.start:
            flags["--finetune-from-model"] = [str(self._save_dir / stage.start)]
        return [*launcher.split(), *fairseq_command("train", self._options.data, flags)]


def _locked(folder: Path) -> AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise CbsumError(f"{folder} is in use by a training that is still running") from None
    except OSError:
        # Some network file systems have no locks.
        return nullcontext()


def _choose_recipe(options: TrainingOptions, data: DataFolder) -> Recipe:
    recipe, start = RECIPES[options.recipe](data, options.batch_size), options.start
    # In a plan, an earlier job may have yet to make it.
    state = load_safely(start) if start and os.path.isfile(start) else None
    if not options.is_fairseq_model:
        if "--pretrained" in options.flags and "--user-dir" not in options.flags:
            raise CbsumError(f"--pretrained needs --arch {metadata.HF_ARCHITECTURE}")
        if isinstance(state, dict) and not is_ours(state):
            architecture = getattr((state.get("cfg") or {}).get("model"), "arch", "with its own")
            raise CbsumError(f"{start} is not of a cbsum architecture; give --arch {architecture}")
        return recipe
    flags = {"--task": [metadata.FAIRSEQ_TASK], "--criterion": ["closed_book"]} | options.flags
    parsed, _ = parse_training([options.data, *flag_words(flags)])
    task_state = state.get("task_state") if isinstance(state, dict) else None
    saved = metadata.fairseq_metadata(task_state, str(start))
    if saved and saved.config.pretrained:
        model_type = saved.config.pretrained.config["model_type"]
    elif parsed.arch != metadata.HF_ARCHITECTURE:
        check_bounds("--encoder-embed-dim", parsed.encoder_embed_dim, 1)
        return for_fairseq_model(recipe, data, options, parsed.encoder_embed_dim)
    elif parsed.pretrained:
        model_type = read_config(parsed.pretrained).model_type
    else:
        model_type = ""
    return for_fairseq_model(recipe, data, options, pretrained_rates(model_type))


def _export_sizes(path: str | None) -> Flags:
    """The sizes that every stage has to have if the first starts from an export at ``path``."""
    if not path or not Path(path, metadata.MANIFEST).is_file():
        return {}
    config = metadata.export_metadata(Path(path)).config
    sizes = {flag_name(x): [str(getattr(config, x))] for x in ("vocab_size", *WIDTHS, "layers")}
    return sizes | ({"--no-pointer": []} if config.no_pointer else {})


def _count_processes(batch: int, gpus: int, options: TrainingOptions) -> int:
    """Those that the ``options`` ask for, or else as many of the ``gpus`` as help."""
    parts = options.update_freq
    useful = range(min(gpus, batch // (parts * _LEAST_GPU_BATCH)), 0, -1)
    count = options.processes or next((n for n in useful if batch % (n * parts) == 0), 1)
    if gpus and count > gpus:
        raise CbsumError(f"--processes is {count}, but there are {gpus} GPUs")
    if batch % (count * parts):
        raise CbsumError(
            f"the batch of {batch} cannot be shared evenly by --processes {count} "
            f"with --update-freq {parts}"
        )
    return count


def _checked(stage: Stage, first: Stage, options: TrainingOptions, scales_coverage: bool) -> Stage:
    """Refuse now a flag with which ``stage`` would fail, and complete its flags."""
    is_rl, given = stage.name == "rl", stage.flags
    flags, unknown = parse_training([options.data, *flag_words(given)])
    if is_rl and unknown:
        # RL does without the flags that only the earlier stages' criterion or optimizer has.
        earlier = (first.flags.keys() - options.rl_flags.keys()) & set(unknown)
        given = {name: values for name, values in given.items() if name not in earlier}
        flags, unknown = parse_training([options.data, *flag_words(given)])
    if unknown:
        raise CbsumError(f"fairseq-train has no flag {unknown[0]} in the {stage.name} stage")
    if "rl_lambda" not in flags or (flags.rl_lambda is not None) != is_rl:
        raise CbsumError(
            f"--criterion {flags.criterion} does not suit the {stage.name} stage, which needs one "
            'of this plugin or a subclass; give one for RL alone as --rl-args="--criterion NAME"'
        )
    if is_rl:
        _check_own_loss(first.flags["--criterion"][0], flags.criterion)
    check_training(flags, stage.keeps_optimizer)
    UserCode.of(given).try_functions("reward")
    if scales_coverage:
        before = first.updates if stage.keeps_optimizer else 0
        given = _coverage_weight(flags, before + stage.updates / 2) | given
    return stage._replace(flags=given)


def _check_own_loss(first: str, of_rl: str) -> None:
    """Refuse a user's criterion for RL that lacks the loss of their ``first`` criterion.

    Whoever names one of ours for RL asks for just that.
    """
    loss, reinforced = CRITERION_REGISTRY[first], CRITERION_REGISTRY[of_rl]
    if reinforced.__module__.startswith("fairseq_cbsum."):
        return
    lost = [vars(base) for base in loss.__mro__ if base not in reinforced.__mro__]
    if any(inspect.isroutine(member) for members in lost for member in members.values()):
        raise CbsumError(
            f"--criterion {of_rl} would drop the loss of {first} in the rl stage; "
            f"make {reinforced.__name__} a subclass of {loss.__name__}"
        )


def _coverage_weight(flags: argparse.Namespace, update: float) -> Flags:
    """Coverage is weighed by 1 - gamma, as the pointer's loss is.

    A gamma that decays counts with its value at ``update``.
    """
    gamma = parse_share("--gamma", flags.gamma)
    if flags.gamma_decay:
        gamma *= max(0, 1 - update / flags.gamma_decay)
    return {COVERAGE_WEIGHT: [f"{flags.coverage_weight * (1 - gamma):g}"]} if gamma else {}
