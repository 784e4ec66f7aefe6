"""``--task cbsum``."""

import argparse
import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Optional

from fairseq import utils
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from omegaconf import MISSING
from torch import Tensor

from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import checkpoints, model_flags
from fairseq_cbsum.plugin.compat import whole_config
from fairseq_cbsum.plugin.criterion import loss_settings
from fairseq_cbsum.plugin.data_report import report_cuts, report_unknown
from fairseq_cbsum.plugin.dataset import Chained, Cuts, SummaryDataset, TextList
from fairseq_cbsum.plugin.dictionary import InputTokenizer, OpenDictionary
from fairseq_cbsum.plugin.generator import Generator
from fairseq_cbsum.plugin.model_flags import TASK_SIZE_HELP, TASK_SIZES, flag
from fairseq_cbsum.plugin.pretrained import load_embeddings
from fairseq_cbsum.plugin.training_flags import check_training

logger = logging.getLogger(__name__)


@dataclass
class TaskFlags(FairseqDataclass):
    data: str = flag("the data folder; several, joined by colons, take turns by epoch", MISSING)
    source_lang: Optional[str] = flag("the articles' suffix, if the folder has several pairs")
    target_lang: Optional[str] = flag("the summaries' suffix, if the folder has several pairs")
    vocab_size: Optional[int] = flag(TASK_SIZE_HELP["vocab_size"])
    max_source_positions: Optional[int] = flag(TASK_SIZE_HELP["max_source_positions"])
    max_target_positions: Optional[int] = flag(TASK_SIZE_HELP["max_target_positions"])


@register_task("cbsum", dataclass=TaskFlags)
class CbsumTask(FairseqTask):
    """The vocabulary's size and the cuts are the model's, so they are known once one is built."""

    def __init__(self, cfg: TaskFlags) -> None:
        super().__init__(cfg)
        self._config = whole_config(cfg)
        sides = cfg.source_lang, cfg.target_lang
        self._folders = [DataFolder(path, *sides) for path in utils.split_paths(cfg.data)]
        self._dictionary_path = self._folders[0].dictionary
        self.words = WordList.read(self._dictionary_path)
        for folder in self._folders[1:]:
            if WordList.read(folder.dictionary).words != self.words.words:
                raise CbsumError(f"{folder.dictionary} differs from {self._dictionary_path}")
        self._dictionary = OpenDictionary(self.words)
        self._text_settings = self._folders[0].text_settings
        self._model_flags: Any = None
        if self._config is not None and self._config.common_eval.path:
            Generator(self._config.generation)
            for path in utils.split_paths(self._config.common_eval.path):
                suffix = self._config.checkpoint.checkpoint_suffix
                self._check_checkpoint(path.replace(".pt", f"{suffix}.pt"))

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        # `--tokenizer moses` shares these two flags, and fails on a default of None.
        for side, short in (("source", "-s"), ("target", "-t")):
            help_text = TaskFlags.__dataclass_fields__[f"{side}_lang"].metadata["help"]
            parser.add_argument(f"--{side}-lang", short, default=argparse.SUPPRESS, help=help_text)
        super().add_args(parser)

    @property
    def source_dictionary(self) -> OpenDictionary:
        return self._dictionary

    @property
    def target_dictionary(self) -> OpenDictionary:
        return self._dictionary

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if cfg._name not in model_flags.ARCHITECTURES:
            names = " or ".join(model_flags.ARCHITECTURES)
            raise CbsumError(f"--task cbsum needs --arch {names}, not {cfg._name}")
        if from_checkpoint:
            self._adopt(cfg)
            return super().build_model(cfg, from_checkpoint)
        is_new = self._prepare_training(cfg)
        model = super().build_model(cfg)
        if cfg.embed_path and is_new:
            weight = model.summarizer.embedding.weight
            load_embeddings(cfg.embed_path, self._dictionary.indices, weight)
        return model

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: Any) -> None:
        training = self._config is not None and split == self._config.dataset.train_subset
        # Only fairseq-train combines shards; decoding the training split keeps every pair.
        training = training and combine
        folder = self._folders[(epoch - 1) % len(self._folders) if training else 0]
        numbered = (f"{split}{number}" for number in itertools.count(1)) if combine else ()
        names = [split, *itertools.takewhile(folder.has_split, numbered)]
        shards = [folder.open_split(name) for name in names]
        summaries = [shard.summaries for shard in shards if shard.summaries is not None]
        dataset = SummaryDataset(
            Chained([shard.articles for shard in shards]),
            Chained(summaries) if len(summaries) == len(shards) else None,
            self.cuts,
            training,
        )
        name = os.path.join(folder.path, split)
        if not len(dataset.used):
            raise CbsumError(f"{name}: the split is empty")
        if dataset.summaries is None and (purpose := self._purpose_of_summaries()):
            raise CbsumError(f"{name} has no summaries, which {purpose} needs")
        report_cuts(name, dataset)
        report_unknown(name, dataset, self._model_flags.vocab_size, self.words.size())
        self.datasets[split] = dataset

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Any, **_: Any
    ) -> SummaryDataset:
        dataset = SummaryDataset(TextList(src_tokens), None, self.cuts, training=False)
        if len(dataset):
            report_unknown("input", dataset, self._model_flags.vocab_size, len(self._dictionary))
        return dataset

    def filter_indices_by_size(
        self, indices: Any, dataset: SummaryDataset, max_positions: Any = None, *_: Any
    ) -> Any:
        """Long texts are cut, never dropped. The only limit that arrives here is --max-tokens."""
        if max_positions is not None and (longest := dataset.sizes.max()) > max_positions:
            raise CbsumError(
                f"--max-tokens {max_positions} cannot hold one example of {longest} words; "
                "raise it, or lower --max-source-positions and --max-target-positions"
            )
        return indices

    def build_generator(self, models: Any, args: Any, **options: Any) -> Generator:
        if options.get("prefix_allowed_tokens_fn") or options.get("seq_gen_cls"):
            raise CbsumError("prefix_allowed_tokens_fn and seq_gen_cls do not work with cbsum")
        return Generator(args)

    def build_tokenizer(self, args: Any) -> Any:
        chosen = super().build_tokenizer(args)
        if chosen is None and self._text_settings is not None:
            return InputTokenizer(self._text_settings)
        return chosen

    @property
    def cuts(self) -> Cuts:
        if self._model_flags is None:
            raise CbsumError("build or load the model before its data: the cuts come from it")
        return Cuts(self._model_flags.max_source_positions, self._model_flags.max_target_positions)

    def _purpose_of_summaries(self) -> str | None:
        config = self._config
        if config is None:
            return None
        if not config.common_eval.path:
            return "training"
        if config.generation.score_reference:
            return "--score-reference"
        return "--prefix-size" if config.generation.prefix_size else None

    def _check_checkpoint(self, path: str) -> dict[str, Any]:
        saved = checkpoints.read_model_flags(path)
        checkpoints.check_vocabulary(saved, path, self.words, self._dictionary_path)
        return saved

    def _prepare_training(self, flags: Any) -> bool:
        """Complete the model's flags in place, for its checkpoints. True if its weights are new."""
        config = whole_config(flags)
        check_training(config)
        self._folders[0].require_split(config.dataset.train_subset)
        for name in TASK_SIZES:
            if self.cfg[name] is not None:
                flags[name] = self.cfg[name]
        if flags.vocab_size is None and (config.bpe or self.words.subword_scheme()):
            flags.vocab_size = self.words.size()
        else:
            model_flags.complete(flags)
            flags.vocab_size = min(flags.vocab_size, self.words.training_size())
        model_flags.complete(flags)
        flags.has_closed_book = loss_settings(config.criterion).gamma > 0
        fingerprint = self.words.fingerprint(flags.vocab_size)
        dictionary = str(self._dictionary_path)
        flags.data_stamp = checkpoints.DataStamp(
            fingerprint, dictionary, self._text_settings
        ).dump()
        start, keeps_optimizer = checkpoints.starting_checkpoint(config.checkpoint)
        # Only the first process is sure to see the file; it sends it to the others.
        if start and (not config.distributed_training.distributed_rank or os.path.isfile(start)):
            saved = self._check_checkpoint(start)
            checkpoints.check_continuation(saved, start, flags, keeps_optimizer)
        logger.info(f"vocabulary: {flags.vocab_size:,} of {self.words.size():,} dictionary entries")
        self._model_flags = flags
        return start is None

    def _adopt(self, flags: Any) -> None:
        """Take the settings of a checkpoint that is being loaded. Flags may change its cuts."""
        checkpoints.check_vocabulary(flags, "the checkpoint", self.words, self._dictionary_path)
        asked = self.cfg.vocab_size
        if asked is not None and min(asked, self.words.training_size()) != flags.vocab_size:
            raise CbsumError(f"--vocab-size is {asked}, but the checkpoint's is {flags.vocab_size}")
        for name in ("max_source_positions", "max_target_positions"):
            if self.cfg[name] is not None:
                model_flags.check_size(name, self.cfg[name])
                flags[name] = self.cfg[name]
        text = checkpoints.DataStamp.load(flags, "the checkpoint").text
        if text and self._text_settings and text.lowercase != self._text_settings.lowercase:
            logger.warning("only one of the checkpoint and the data was made with --lowercase")
        self._text_settings = text or self._text_settings
        first = self._model_flags
        for name in ("vocab_size", "no_pointer", "max_source_positions") if first else ():
            if first[name] != flags[name]:
                raise CbsumError(
                    f"the models of an ensemble need the same {model_flags.flag_name(name)}, "
                    f"but have {first[name]} and {flags[name]}"
                )
        self._model_flags = flags
