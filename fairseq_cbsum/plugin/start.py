"""Where a training starts: which checkpoint it takes, what it inherits, and what it may overwrite.

fairseq starts from random weights whenever it finds no checkpoint, and saves over whatever is in
``--save-dir``. Under any task, ``start_training`` stands in for its ``load_checkpoint``.
Before that, our own model takes its first weights from a ``StartingModel``, a fixed encoder or a
file of embeddings.
"""

import logging
import math
import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.file_io import PathManager

from fairseq_cbsum.checkpoints import Vocabulary, checkpoint, metadata
from fairseq_cbsum.checkpoints import model as stored
from fairseq_cbsum.checkpoints.metadata import DataStamp, is_export
from fairseq_cbsum.config import WIDTHS, ModelConfig
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import read_manifest
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.io.files import read_lines
from fairseq_cbsum.nn import ClosedBookSummarizer
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import checks
from fairseq_cbsum.plugin.criteria import Criterion
from fairseq_cbsum.plugin.model import ARCHITECTURES, PARTS, CbsumModel, own_options
from fairseq_cbsum.plugin.optimizer import fuse_adam

logger = logging.getLogger(__name__)

# The switches that stand for trained weights.
_SWITCHES = ("coverage", "selector", "word_counts", "closed_book_bridge", "share_output_layer")
# The bridge belongs to the encoder, so a fixed encoder binds the decoder's width too.
_OF_ENCODER = ("vocab_size", "embed_dim", "encoder_dim", "decoder_dim", "layers", "word_counts")
# These change what a Transformer computes but no weight's shape, so fairseq would load it anyway.
_HEADS = ("encoder_attention_heads", "decoder_attention_heads")
_SHAPELESS_FLAGS = (*_HEADS, "activation_fn", "no_scale_embedding")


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
    if path and os.path.isfile(os.path.join(path, "config.json")):
        raise CbsumError(f"{path} is a model of transformers; give it as --pretrained")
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


def starting_gamma(options: Any) -> str:
    """That of the checkpoint that training starts from, if it has one, and otherwise 0."""
    path, _ = starting_checkpoint(options)
    saved = _read(path) if path else {}
    flags = metadata.flags_of(saved, "criterion") if saved else {}
    # Another criterion's gamma may mean anything.
    return str(flags["gamma"]) if "closed_book_dim" in flags else "0"


def start_training(load: Any, options: Any, trainer: Any, **kwargs: Any) -> Any:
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
    # hydra, which alone adds this section, cannot show that the metric was left out.
    is_default = "job_logging_cfg" in config and options.best_checkpoint_metric == "loss"
    if is_default and isinstance(criterion, Criterion):
        options.best_checkpoint_metric = ""
    resumes = _resumes(path, files)
    if path:
        _follow(path, trainer, resumes, keeps_optimizer)
    flags = checks.flags_of(config)
    checks.check_training(flags, keeps_optimizer)
    metric, maximize = checks.best_metric(flags)
    options.best_checkpoint_metric, options.maximize_best_checkpoint_metric = metric, maximize

    extra_state, batches = load(options, trainer, **kwargs)
    if isinstance(trainer.get_model(), CbsumModel) and flags.optimizer == "adam":
        fuse_adam(trainer.optimizer)
    if not resumes:
        # Another run's best score could keep this one from ever having a checkpoint_best.pt.
        vars(checkpoint_utils.save_checkpoint).pop("best", None)
    if isinstance(criterion, Criterion) and criterion.cfg.rl_lambda is not None:
        if not path:
            logger.warning(
                "reinforcement learning starts from random weights, where it learns next to "
                "nothing; give a cross-entropy checkpoint with --finetune-from-model"
            )
        elif criterion.rl_lambda and not hasattr(checkpoint_utils.save_checkpoint, "best"):
            _save_start_as_best(trainer, batches, _own_checkpoint(files, "best"))
    return extra_state, batches


def _follow(path: str, trainer: Any, resumes: bool, keeps_optimizer: bool) -> None:
    """Refuse flags that contradict the checkpoint at ``path``, and keep those that it needs."""
    saved, config, options = _read(path), trainer.cfg, trainer.cfg.checkpoint
    if not saved:
        return
    then = saved["cfg"]
    _check_same(path, checks.as_dict(then["model"]), checks.as_dict(config.model), _SHAPELESS_FLAGS)
    if saved.get("criterion") and not utils.has_parameters(trainer.get_criterion()):
        logger.warning(
            f"{path} has weights in its criterion, such as a closed-book decoder, which this "
            "run drops; --criterion closed_book with a --gamma above 0 keeps that decoder"
        )
    # fairseq ignores this flag once there is a last checkpoint.
    asked = options.finetune_from_model
    if resumes and asked and not _is_same(asked, then["checkpoint"].get("finetune_from_model")):
        raise CbsumError(
            f"{path} is of a run without --finetune-from-model {asked}; to fine-tune that model "
            "give another --save-dir, and to resume this run leave the flag out"
        )
    if not keeps_optimizer:
        return
    ema = then.get("ema") or {}
    if ema.get("store_ema") and not config.ema.store_ema:
        logger.info("the checkpoint has averaged weights, so --store-ema stays on")
        for name in ema.keys() & set(config.ema):
            config.ema[name] = ema[name]
    _add_updates(saved["optimizer_history"][-1]["num_updates"], config)
    if resumes and not options.reset_meters and "best" in saved["extra_state"]:
        _keep_best_metric(then["checkpoint"], options)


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


def _check_same(
    path: object, saved: Mapping[str, Any], flags: Mapping[str, Any], names: Sequence[str]
) -> None:
    for name in names:
        then, now = saved.get(name), flags.get(name)
        if None not in (then, now) and str(then) != str(now):
            raise CbsumError(
                f"{path} has {flag_name(name)} {then}, but this run has {now}; give the flags "
                "that it was trained with"
            )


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


def _read(path: str) -> Mapping[str, Any]:
    """Empty if there are no flags to compare. What is wrong with a file is said when it loads."""
    try:
        state = checkpoint.load_safely(path)
    except CbsumError:
        return {}
    return state if isinstance(state, dict) and state.get("cfg") else {}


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
    if len(found) == 1 and _read(str(found[0])).get("extra_state", {}).get("is_start"):
        return []
    return sorted(found, key=lambda file: (file.lstat().st_mtime, file.name))


def _resumes(path: str | None, options: Any) -> bool:
    """Whether the run goes on from a checkpoint in its own ``--save-dir``."""
    if not path or not _is_same(os.path.dirname(path), options.save_dir):
        return False
    is_fine_tuned = path == options.finetune_from_model and path != _own_checkpoint(options, "last")
    return os.path.basename(path).startswith("checkpoint") and not is_fine_tuned


def _is_same(first: str, second: str | None) -> bool:
    return second is not None and os.path.realpath(first) == os.path.realpath(second)


class StartingModel(NamedTuple):
    """The checkpoint or export that a training of our model starts from."""

    path: str
    keeps_optimizer: bool
    config: ModelConfig
    classes: Mapping[str, str]
    architecture: str | None = None

    @classmethod
    def find(
        cls, options: Any, flags: Any, words: WordList, dictionary: Path
    ) -> "StartingModel | None":
        """The one that the ``options`` for checkpoints name. It has to fit the dictionary.

        The model's ``flags`` that were left out get its values, so that nothing trained is lost.
        """
        path, keeps_optimizer = starting_checkpoint(options)
        if not path:
            return None
        origin, discarded = options.finetune_from_model, _discarded_parts(flags)
        # An export gives the sizes too, also when a run that started from it resumes.
        if origin and is_export(origin):
            export = metadata.export_metadata(Path(origin))
            if words.first(export.config.vocab_size).words != export.vocabulary.words:
                raise CbsumError(
                    f"{dictionary} does not start with the vocabulary of {origin}; "
                    f"make the data folder with `cbsum preprocess --vocab {origin}`"
                )
            # A run that resumes may be without the export's selector.
            for name in set(metadata.EXPORTED_SETTINGS) - {"selector", *discarded}:
                flags[name] = flags[name] or getattr(export.config, name)
        if is_export(path):
            start = cls(path, False, export.config, export.classes)
        else:
            saved = read_fitting(path, words, dictionary)["cfg"]["model"]
            stamp = DataStamp.of(saved, path)
            config = ModelConfig.from_flags(saved, options=stamp.options)
            start = cls(path, keeps_optimizer, config, stamp.classes, saved["_name"])
        for name, value in start._inherited(flags).items():
            if flags[name] != value and name not in discarded:
                logger.info(f"{flag_name(name)} is {value}, as in {path}")
                flags[name] = value
        return start

    def _inherited(self, flags: Any) -> dict[str, Any]:
        saved = self.config
        names = [name for name in _SWITCHES if getattr(saved, name)]
        if saved.selector:
            names += [x for x in ("selector_dim", "selector_positions") if flags[x] is None]
        if saved.second_decoder == "pointer" and flags.second_decoder is None:
            names.append("second_decoder")
        values = {name: getattr(saved, name) for name in names}
        # To name another architecture is to ask for its values.
        asked = ARCHITECTURES.get(flags._name, {}) if flags._name != self.architecture else {}
        for name in (flags.options_left_out or "").split():
            if name in saved.options and name not in asked:
                values[name] = saved.options[name]
        return values

    def check(self, config: ModelConfig) -> None:
        """Refuse to go on training the checkpoint as another model than it is."""
        saved, path = self.config, self.path
        if saved.frozen_encoder != config.frozen_encoder:
            has, cure = ("a", "give") if saved.frozen_encoder else ("no", "leave out")
            raise CbsumError(f"{path} has {has} fixed encoder; {cure} --fixed-encoder")
        names = ["vocab_size", *WIDTHS, "no_pointer", "layers", "train_embedding"]
        if self.keeps_optimizer:
            names += ["selector", "selector_only", "word_counts"]
        if self.keeps_optimizer and config.has_closed_book:
            names += ["second_decoder", "closed_book_bridge", "share_output_layer"]
        if saved.selector and config.selector:
            names.append("selector_dim")
        _check_same(path, vars(saved), vars(config), names)
        if self.keeps_optimizer and saved.has_closed_book != config.has_closed_book:
            raise CbsumError(
                f"{path} has {'a' if saved.has_closed_book else 'no'} closed-book decoder, so "
                "its optimizer's state does not fit this --gamma; start from it with "
                "--finetune-from-model and another --save-dir"
            )
        for name, then in saved.options.items():
            now = config.options.get(name, then)
            if now != then:
                logger.info(f"{path} has {flag_name(name)} {then}, but this run has {now}")

    def load(self, summarizer: ClosedBookSummarizer, flags: Any) -> None:
        """Load an export's weights. fairseq loads a checkpoint's, and finds none in a folder."""
        own, discarded = stored.class_names(summarizer), _discarded_parts(flags)
        for part in PARTS:
            is_lost = part in self.classes and part not in own and part not in discarded
            if is_lost and getattr(summarizer, part) is not None:
                raise CbsumError(
                    f"{self.path} was trained with the {part} {self.classes[part]}, which this "
                    f"--arch lacks; give its --arch, or --discard {part.replace('_', '-')}"
                )
        if is_export(self.path):
            folder = Path(self.path)
            weights = stored.with_optional_parts_of(summarizer, stored.read_export_weights(folder))
            stored.load_weights(summarizer, weights, folder)
            logger.info(f"starting from the weights in {self.path}, in place of a checkpoint")


def _discarded_parts(flags: Any) -> set[str]:
    """The parts that ``--discard`` names among the model's ``flags``."""
    names = flags.discard.split(",") if flags.discard else []
    parts = dict.fromkeys([*_SWITCHES, *PARTS, *own_options(flags)])
    for name in names:
        check_choice("--discard", name, [part.replace("_", "-") for part in parts])
    return {name.replace("-", "_") for name in names}


def read_fitting(path: str, words: WordList, dictionary: Path) -> checkpoint.Checkpoint:
    """Read a checkpoint of our model, which has to fit the ``words`` of the ``dictionary``."""
    state = checkpoint.read_checkpoint(path)
    flags = state["cfg"]["model"]
    DataStamp.of(flags, path).check_dictionary(path, flags["vocab_size"], words, dictionary)
    return state


def take_fixed_encoder(
    summarizer: ClosedBookSummarizer, path: str, words: WordList, dictionary: Path
) -> None:
    """Copy the encoder of the checkpoint ``path``, and its embedding unless ours is trained."""
    state = read_fitting(path, words, dictionary)
    saved = ModelConfig.from_flags(state["cfg"]["model"])
    _check_same(f"--fixed-encoder {path}", vars(saved), vars(summarizer.config), _OF_ENCODER)
    weights = checkpoint.summarizer_weights(state, Path(path))
    encoder = {x.removeprefix("encoder."): weights[x] for x in weights if x.startswith("encoder.")}
    stored.load_weights(summarizer.encoder, encoder, Path(path))
    if not summarizer.config.train_embedding:
        embedding = weights.get("frozen_embedding.weight", weights["embedding.weight"])
        summarizer.encoder.embedding.load_state_dict({"weight": embedding})
    logger.info(f"the encoder is that of {path}, frozen")


@torch.no_grad()
def load_embeddings(path: str, words: WordList, weight: torch.Tensor) -> None:
    """Copy the vocabulary's vectors from GloVe's or word2vec's text into ``weight`` [V, E]."""
    (vocab_size, width), ids = weight.shape, Vocabulary(words).ids
    found: set[int] = set()
    for number, text in read_lines(path):
        word, _, rest = text.strip(" \t").replace("\t", " ").partition(" ")
        index, is_header = ids.get(word, vocab_size), number == 1 and rest.isdecimal()
        if is_header or index >= vocab_size or index in found:
            continue
        fields = rest.split()
        # A few of GloVe's entries, such as ". . .", hold spaces; they are no word of ours.
        if len(fields) > width and not _is_number(fields[0]):
            continue
        place = f"{path}, line {number}"
        if len(fields) != width:
            raise CbsumError(f"{place}: {len(fields)} numbers, but --embed-dim is {width}")
        if not all(map(_is_number, fields)):
            raise CbsumError(f"{place}: the vector is not all finite numbers")
        weight[index] = torch.from_numpy(np.array(fields, dtype=np.float32))
        found.add(index)
    if not found:
        raise CbsumError(f"{path}: has none of the vocabulary's words")
    logger.info(f"{path}: vectors for {len(found):,} of the vocabulary's {vocab_size:,} words")


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
