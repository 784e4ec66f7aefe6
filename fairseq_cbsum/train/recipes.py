"""The recipes, and the stages that follow from a recipe and the user's flags."""

import argparse
import inspect
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from fairseq_cbsum import config, plugin
from fairseq_cbsum.checkpoints import metadata
from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, check_bounds, parse_share
from fairseq_cbsum.kernels import native
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin.checks import check_training, parse_training
from fairseq_cbsum.plugin.fairseq_models.pretrained import read_config
from fairseq_cbsum.train import BEST, LAST, STAGE_RESULTS, Flags, Stage, TrainingOptions
from fairseq_cbsum.train.user_code import UserCode

# These do not reach the RL stage, which a rate that suits cross-entropy would wreck.
_OPTIMIZER_FLAGS = (
    *("--optimizer", "--initial-accumulator", "--adam", "--momentum"),
    *("--lr", "--warmup", "--end-learning-rate", "--power", "--total-num-update"),
)
_FIRST_STAGE_FLAGS = ("--finetune-from-model", "--embed-path")
# The flags that trade exact arithmetic for speed, and the products that the CPU needs for each.
FAST_FLAGS = {"--cbsum-bf16": native.HALVES, "--skip-small-gradients": native.BYTES}


@dataclass
class Recipe:
    """The settings of a whole training."""

    batch: int  # the articles of an update, summed over all processes
    updates: tuple[int, int, int]  # of the cross-entropy, coverage and RL stages
    model: Flags  # for every stage
    optimizer: Flags  # for the cross-entropy and coverage stages
    rl: Flags
    decoding: Flags  # of fairseq-generate
    rl_start: str = LAST  # the checkpoint of the coverage stage that RL starts from
    fast: Flags = field(default_factory=Flags)  # for the cross-entropy and coverage stages
    # What it chose for this corpus and why, by the flag that overrides it.
    notes: dict[str, str] = field(default_factory=dict)


def paper(folder: DataFolder, batch: int | None) -> Recipe:
    """The paper's recipe, which is the same for any data."""
    return Recipe(
        batch=batch or 16,
        updates=(230_000, 3_000, 10_000),
        model=Flags.parse("--arch cbsum --clip-norm 2"),
        optimizer=Flags.parse("--optimizer cbsum_adagrad --lr 0.15"),
        rl=Flags.parse("--optimizer adam --lr 1e-6 --rl-lambda 0.9984"),
        decoding=Flags.parse("--beam 4 --min-len 35 --max-len-b 120"),
        rl_start=BEST,
    )


def small(folder: DataFolder, batch: int | None) -> Recipe:
    """A recipe for a CPU, sized by the data."""
    articles, summaries = folder.open_split("train")
    if summaries is None or not len(summaries):
        raise CbsumError(f"{folder.path}: the train split has no summaries")
    source = max(1, min(200, math.ceil(np.percentile(articles.sizes - 1, 95))))
    target = min(200, math.ceil(np.percentile(summaries.sizes, 98)))
    long_articles, long_summaries = articles.sizes - 1 > source, summaries.sizes > target
    notes = {
        "--max-source-positions": f"articles are truncated to {source} words; "
        f"{long_articles.mean():.0%} are longer",
        "--max-target-positions": f"summaries are truncated to {target} words; "
        f"{long_summaries.mean():.0%} are longer",
    }
    if long_summaries.mean() > 0.5:
        notes["--max-target-positions"] += (
            ", so the model will hardly learn to stop; if you have the time, raise "
            "--max-target-positions and --max-source-positions"
        )
    model = f"--arch cbsum_small --max-source-positions {source} --max-target-positions {target}"

    words = WordList.read(folder.dictionary)
    if words.subword_scheme():
        vocabulary = f"has the {words.public_size():,} subwords that two training articles have"
    else:
        # Rare words have to stay outside it, or the model would never learn to copy.
        frequent = len(config.CONTROL_SYMBOLS) + sum(count >= 10 for count in words.counts)
        size = min(10_000, max(frequent, 50), words.training_size())
        model += f" --vocab-size {size}"
        vocabulary = f"has {size:,} words: those seen 10 times, but at most 10,000"
    notes["--vocab-size"] = f"the vocabulary {vocabulary}"

    batch, pairs = batch or 32, folder.count_pairs("train")
    epoch = pairs / batch
    total = round(max(400, min(10 * epoch, 3_000), 2.5 * epoch))
    notes["--batch-size"] = f"an epoch of {pairs:,} pairs takes {math.ceil(epoch):,} updates"
    lengths = metadata.Lengths.of(summaries.sizes)
    estimator = (
        "--rl-lambda 0.98 --rl-length greedy --rl-samples 4 --rl-baseline samples "
        "--rl-top-k 8 --rl-temperature 0.35"
    )
    return Recipe(
        batch=batch,
        updates=(total - total // 4, total // 4, total // 5),
        model=Flags.parse(f"{model} --clip-norm 2"),
        optimizer=_adam("3e-3", warmup=50),
        rl=_adam("5e-4", warmup=20) | Flags.parse(estimator),
        decoding=Flags.parse(
            f"--beam 4 --min-len {lengths.least} --max-len-b {lengths.most} "
            "--no-repeat-ngram-size 3 --unkpen inf"
        ),
        notes=notes,
    )


RECIPES = {"paper": paper, "small": small}


def _adam(rate: str, warmup: int) -> Flags:
    schedule = f"--lr-scheduler polynomial_decay --warmup-updates {warmup}"
    return Flags.parse(f"--optimizer adam --lr {rate} {schedule}")


def fast_flags(options: TrainingOptions) -> Flags:
    """Those of the ``FAST_FLAGS`` that a new training with these ``options`` takes on this CPU."""
    if options.recipe != "small" or options.is_fairseq_model:
        return Flags()
    flags = Flags({name: [] for name, kind in FAST_FLAGS.items() if native.multiplies(kind)})
    # A user's own layers may not be written for mixed precision.
    return flags.without("--cbsum-bf16") if "--user-dir" in options.flags else flags


def choose_recipe(options: TrainingOptions, folder: DataFolder) -> Recipe:
    """The recipe that the ``options`` name, fitted to their data and their architecture."""
    recipe, start = RECIPES[options.recipe](folder, options.batch_size), options.start
    # In a plan, an earlier job may have yet to make it.
    state = load_safely(start) if start and os.path.isfile(start) else None
    if options.is_fairseq_model:
        _fit_to_fairseq_model(recipe, folder, options, state)
    elif "--pretrained" in options.flags and "--user-dir" not in options.flags:
        raise CbsumError(f"--pretrained needs --arch {metadata.HF_ARCHITECTURE}")
    elif isinstance(state, dict) and not is_ours(state):
        architecture = getattr((state.get("cfg") or {}).get("model"), "arch", "with its own")
        raise CbsumError(f"{start} is not of a cbsum architecture; give --arch {architecture}")
    return recipe


def _fit_to_fairseq_model(
    recipe: Recipe, folder: DataFolder, options: TrainingOptions, start: Any
) -> None:
    """Such a model keeps the recipe's batch, lengths and updates, and gets rates of its own."""
    task = Flags.parse(f"--task {metadata.FAIRSEQ_TASK} --criterion closed_book")
    parsed, _ = parse_training([options.data, *(task | options.flags).words()])
    task_state = start.get("task_state") if isinstance(start, dict) else None
    saved = metadata.fairseq_metadata(task_state, str(options.start))
    pretrained_type = None
    if saved and saved.config.pretrained:
        pretrained_type = saved.config.pretrained.config["model_type"]
    elif parsed.arch == metadata.HF_ARCHITECTURE:
        pretrained_type = read_config(parsed.pretrained).model_type if parsed.pretrained else ""

    recipe.model["--label-smoothing"], dropped = ["0.1"], ["--arch"]
    if pretrained_type is None:
        check_bounds("--encoder-embed-dim", parsed.encoder_embed_dim, 1)
        # Adam's rate for new weights falls with the root of their width.
        rate = 3e-3 * math.sqrt(64 / parsed.encoder_embed_dim)
        rl_rate = rate / 6
        words = WordList.read(folder.dictionary)
        recipe.model.setdefault("--vocab-size", [str(min(50_000, words.training_size()))])
        if options.start or "--bpe" in options.flags or words.subword_scheme():
            dropped.append("--vocab-size")
    else:
        rate, rl_rate, factor = config.pretrained_rates(pretrained_type)
        recipe.model["--closed-book-lr-factor"] = [str(factor)]
        # The recipe counts words, where this model reads subwords.
        dropped += ["--vocab-size", "--max-source-positions", "--max-target-positions"]
        dropped += ["--min-len", "--max-len-b"]
    if options.recipe == "small" and options.flags.value("--arch") == metadata.HF_ARCHITECTURE:
        # Pretrained weights need few epochs, and each of their updates is slow on a CPU.
        total = max(20, math.ceil(3 * folder.count_pairs("train") / recipe.batch))
        recipe.updates = total, 0, total // 5

    xe, coverage, rl = options.updates or recipe.updates
    recipe.optimizer = _adam(f"{rate:.2g}", warmup=min(4_000, (xe + coverage) // 10))
    recipe.rl = _adam(f"{rl_rate:.2g}", warmup=min(4_000, rl // 10)) | recipe.rl.only("--rl-")
    recipe.notes["--lr"] = f"the learning rate rises to {rate:.2g}, and then falls to 0"
    recipe.notes["--gamma"] = "without --gamma, a new model gets no closed-book decoder"
    for name in dropped:
        for settings in (recipe.model, recipe.decoding, recipe.notes):
            settings.pop(name, None)


def export_sizes(path: str | None) -> Flags:
    """The sizes that every stage has to have if the first starts from an export at ``path``."""
    if not path or not Path(path, metadata.MANIFEST).is_file():
        return Flags()
    saved = metadata.export_metadata(Path(path)).config
    names = ("vocab_size", *config.WIDTHS, "layers")
    sizes = Flags({flag_name(name): [str(getattr(saved, name))] for name in names})
    if saved.no_pointer:
        sizes["--no-pointer"] = []
    return sizes


def plan_stages(recipe: Recipe, options: TrainingOptions, scales_coverage: bool) -> list[Stage]:
    """The stages of ``recipe``, as changed by the ``options``, and checked by fairseq's parser."""
    task, by_xe, by_rl = "cbsum", "cbsum_xe", "cbsum_rl"
    if options.is_fairseq_model:
        task, by_xe, by_rl = metadata.FAIRSEQ_TASK, "closed_book", "closed_book_rl"

    def defaults(criterion: str, optimizer: Flags, updates: int) -> Flags:
        routine = Flags.parse(
            f"--save-interval-updates {min(2_000, max(1, updates // 5))} "
            f"--log-interval {min(100, max(1, updates // 20))} --log-format json --num-workers 0 "
            "--keep-interval-updates 2 --no-epoch-checkpoints --required-batch-size-multiple 1"
        )
        return recipe.model | {"--task": [task], "--criterion": [criterion]} | optimizer | routine

    given = options.flags
    common = given.without(*_OPTIMIZER_FLAGS, *_FIRST_STAGE_FLAGS, "--rl-")
    before_rl = recipe.fast | common | given.only(*_OPTIMIZER_FLAGS)
    xe, coverage, rl = options.updates or recipe.updates
    switch = Flags.parse("--coverage")
    if "coverage" not in options.stages:
        # Its updates go to the first stage, so that systems with and without coverage compare.
        xe, coverage, switch = xe + coverage, 0, Flags()

    flags = defaults(by_xe, recipe.optimizer, xe) | before_rl | given.only(*_FIRST_STAGE_FLAGS)
    stages, rl_start = [Stage("xe", flags, xe, later_updates=coverage)], STAGE_RESULTS["xe"]
    if "coverage" in options.stages:
        flags = defaults(by_xe, recipe.optimizer, coverage) | switch | before_rl
        stages.append(Stage("coverage", flags, coverage, STAGE_RESULTS["xe"]))
        rl_start = f"coverage/{recipe.rl_start}"
    if "rl" in options.stages:
        # A user's own criterion stays, and reinforces since it is given --rl-lambda.
        if common.value("--criterion") == by_xe:
            del common["--criterion"]
        flags = defaults(by_rl, recipe.rl | {"--best-checkpoint-metric": ["greedy_reward"]}, rl)
        flags = flags | switch | common | given.only("--rl-") | options.rl_flags
        if not "".join(flags["--best-checkpoint-metric"]).endswith(("loss", "ppl", "repetition")):
            flags["--maximize-best-checkpoint-metric"] = []
        stages.append(Stage("rl", flags, rl, rl_start))
    return [_checked(stage, stages[0], options, scales_coverage) for stage in stages]


def _checked(stage: Stage, first: Stage, options: TrainingOptions, scales_coverage: bool) -> Stage:
    """Refuse now a flag with which ``stage`` would fail, and add what depends on parsed values."""
    is_rl, flags = stage.name == "rl", Flags(stage.flags)
    parsed, unknown = parse_training([options.data, *flags.words()])
    if is_rl and unknown:
        # RL does without the flags that only the earlier stages' criterion or optimizer has.
        for name in (first.flags.keys() - options.rl_flags.keys()) & set(unknown):
            flags.pop(name, None)
        parsed, unknown = parse_training([options.data, *flags.words()])
    if unknown:
        raise CbsumError(f"fairseq-train has no flag {unknown[0]} in the {stage.name} stage")
    if "rl_lambda" not in parsed or (parsed.rl_lambda is not None) != is_rl:
        raise CbsumError(
            f"--criterion {parsed.criterion} does not suit the {stage.name} stage, which needs one "
            'of this plugin or a subclass; give one for RL alone as --rl-args="--criterion NAME"'
        )
    if is_rl:
        _check_own_loss(first.flags["--criterion"][0], parsed.criterion)
    check_training(parsed, stage.keeps_optimizer)
    UserCode.of(flags).try_functions("reward")
    # A model that is fine-tuned keeps its coverage from the first stage on.
    if scales_coverage and (options.start or "--coverage" in flags):
        before = first.updates if stage.keeps_optimizer else 0
        flags = _coverage_weight(parsed, before + stage.updates / 2) | flags

    task = TASK_DATACLASS_REGISTRY.get(parsed.task, plugin.TaskFlags)
    added = task.__dataclass_fields__.keys() - plugin.TaskFlags.__dataclass_fields__.keys()
    of_task = {"--user-dir", "--task", *map(flag_name, added)}
    task_flags = Flags({name: flags[name] for name in flags if name in of_task})
    return stage._replace(flags=flags, task_flags=task_flags)


def _check_own_loss(first: str, of_rl: str) -> None:
    """Refuse a user's criterion for RL that lacks the loss of their ``first`` criterion."""
    loss, reinforced = CRITERION_REGISTRY[first], CRITERION_REGISTRY[of_rl]
    # Whoever names one of ours for RL asks for just that.
    if reinforced.__module__.startswith("fairseq_cbsum."):
        return
    lost = [vars(base) for base in loss.__mro__ if base not in reinforced.__mro__]
    if any(inspect.isroutine(member) for members in lost for member in members.values()):
        raise CbsumError(
            f"--criterion {of_rl} would drop the loss of {first} in the rl stage; "
            f"make {reinforced.__name__} a subclass of {loss.__name__}"
        )


def _coverage_weight(parsed: argparse.Namespace, update: float) -> Flags:
    """1 - gamma, as for the pointer's loss. A gamma that decays has its value at ``update``."""
    gamma = parse_share("--gamma", parsed.gamma)
    if parsed.gamma_decay:
        gamma *= max(0, 1 - update / parsed.gamma_decay)
    if not gamma:
        return Flags()
    return Flags.parse(f"--coverage-weight {parsed.coverage_weight * (1 - gamma):g}")
