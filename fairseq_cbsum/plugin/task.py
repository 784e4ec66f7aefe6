"""``--task cbsum``."""

import argparse
import filecmp
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Optional

from fairseq import utils
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from omegaconf import MISSING
from torch import Tensor

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model.description import Lengths
from fairseq_cbsum.nn import backend
from fairseq_cbsum.nn.oracle import SentenceEnds
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.architectures import GPU_HELP, setting_flag
from fairseq_cbsum.plugin.criterion import CbsumCrossEntropy, log_means
from fairseq_cbsum.plugin.dataset import (
    Chained,
    MaxLengths,
    SelectorDataset,
    SummaryDataset,
    TextList,
)
from fairseq_cbsum.plugin.dictionary import InputTokenizer, OpenDictionary
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.generator import Generator
from fairseq_cbsum.plugin.model import check_code
from fairseq_cbsum.plugin.model_setup import ModelSetup
from fairseq_cbsum.plugin.rouge import MEASURES, Evaluator, subword_joiner, validation_generator
from fairseq_cbsum.plugin.split_report import report_truncation, report_unknown
from fairseq_cbsum.plugin.training_flags import check_architecture, check_training, warn_of_start
from fairseq_cbsum.symbols import PAD


@dataclass
class TaskFlags(FairseqDataclass):
    """The flags of ``--task cbsum``. Subclass it to add your own."""

    data: str = flag("the data folder; several, joined by colons, take turns by epoch", MISSING)
    source_lang: Optional[str] = flag("the articles' suffix, if the folder has several pairs")
    target_lang: Optional[str] = flag("the summaries' suffix, if the folder has several pairs")
    vocab_size: Optional[int] = setting_flag("vocab_size")
    max_source_positions: Optional[int] = setting_flag("max_source_positions")
    max_target_positions: Optional[int] = setting_flag("max_target_positions")
    truncate_source: bool = flag("changes nothing: long articles are always truncated", False)
    cbsum_cuda_graphs: bool = flag(GPU_HELP, False)
    skip_small_gradients: bool = flag(
        "on a CPU, only sample the gradients of unlikely words", False
    )
    exact_search: bool = flag("on a CPU, do not screen a large vocabulary in 8 bits", False)
    eval_rouge: bool = flag("decode the validation split, and log rouge1, rouge2 and rougeL", False)
    eval_rouge_args: str = flag('decoding options for --eval-rouge, such as {"beam": 1}', "{}")


@register_task("cbsum", dataclass=TaskFlags)
class CbsumTask(FairseqTask):
    """``--task cbsum``. Register a subclass with ``dataclass=TaskFlags``.

    The vocabulary's size and the maximum lengths are the model's, so build that before the data.

    Args:
        cfg: The task's flags.
    """

    def __init__(self, cfg: TaskFlags, **_: Any) -> None:
        # fairseq 0.12.3 passes `from_checkpoint`, which `build_model` is told as well.
        super().__init__(cfg)
        compat.install()
        compat.require_dataclass(cfg, "task", "TaskFlags")
        self._config = compat.whole_config(cfg)
        sides = cfg.source_lang, cfg.target_lang
        self._folders = [DataFolder(path, *sides) for path in utils.split_paths(cfg.data)]
        first = self._folders[0]
        self._setup = ModelSetup(cfg, first.dictionary, first.text_settings)
        for folder in self._folders[1:]:
            if not filecmp.cmp(folder.dictionary, first.dictionary, shallow=False):
                raise CbsumError(f"{folder.dictionary} differs from {first.dictionary}")
        self._dictionary = OpenDictionary(self._setup.words)
        self._rouge_generator = validation_generator(cfg.eval_rouge_args)
        if self._config is not None and self._config.common_eval.path:
            Generator(self._config.generation)
            for path in utils.split_paths(self._config.common_eval.path):
                suffix = self._config.checkpoint.checkpoint_suffix
                file = path.replace(".pt", f"{suffix}.pt")
                check_code(self._setup.check_checkpoint(file), file)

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
        check_architecture(cfg)
        # A checkpoint's own flag does not count, since it may be decoded on another machine.
        if self.cfg.cbsum_cuda_graphs or (not from_checkpoint and cfg.cbsum_cuda_graphs):
            backend.switch.is_wanted = True
        if from_checkpoint:
            self._setup.from_checkpoint(cfg)
            return super().build_model(cfg, from_checkpoint)
        run = compat.whole_config(cfg)
        check_training(run)
        if run.ema.store_ema:
            compat.accept_checkpoints_without_ema()
        summaries = self._folders[0].open_split(run.dataset.train_subset).summaries
        lengths = Lengths.of(summaries.sizes) if summaries else None
        model = self._setup.for_training(cfg, run, lengths, super().build_model)
        warn_of_start(run, self._setup.has_new_weights)
        return model

    def state_dict(self) -> dict[str, str]:
        return dict(self._setup.state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._setup.state = state_dict

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: Any) -> None:
        training = self._config is not None and split == self._config.dataset.train_subset
        # Only fairseq-train combines shards; decoding the training split keeps every pair.
        training = training and combine
        folder = self._folders[(epoch - 1) % len(self._folders) if training else 0]
        numbered = (f"{split}{number}" for number in itertools.count(1)) if combine else ()
        names = [split, *itertools.takewhile(folder.has_split, numbered)]
        shards = [folder.open_split(name) for name in names]
        summaries = [shard.summaries for shard in shards if shard.summaries is not None]
        kind: Any = SummaryDataset
        if self._model_config.selector:
            ends = SentenceEnds.of(self._dictionary.indices)
            kind = partial(SelectorDataset, config=self._model_config, ends=ends)
        dataset = kind(
            Chained([shard.articles for shard in shards]),
            Chained(summaries) if len(summaries) == len(shards) else None,
            self.max_lengths,
            training,
        )
        name = os.path.join(folder.path, split)
        if not len(dataset.used):
            raise CbsumError(f"{name}: the split is empty")
        if dataset.summaries is None and (purpose := self._purpose_of_summaries()):
            raise CbsumError(f"{name} has no summaries, which {purpose} needs")
        report_truncation(name, dataset)
        report_unknown(name, dataset, self._model_config.vocab_size, self._setup.words.size())
        self.datasets[split] = dataset

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Any, **_: Any
    ) -> SummaryDataset:
        dataset = SummaryDataset(TextList(src_tokens), None, self.max_lengths, training=False)
        if len(dataset):
            report_unknown("input", dataset, self._model_config.vocab_size, len(self._dictionary))
        return dataset

    def get_batch_iterator(self, dataset: SummaryDataset, *arguments: Any, **options: Any) -> Any:
        """The seed alone decides the batches. fairseq 0.12.3 would add the epoch that a run starts
        in, so that a resumed run would get other batches than an unbroken one."""
        dataset.seed = options.get("seed", 1)
        return super().get_batch_iterator(dataset, *arguments, **options)

    def filter_indices_by_size(
        self, indices: Any, dataset: SummaryDataset, max_positions: Any = None, *_: Any
    ) -> Any:
        """Long texts are truncated, never dropped. The only limit here is --max-tokens."""
        if max_positions is not None and (longest := dataset.sizes.max()) > max_positions:
            raise CbsumError(
                f"--max-tokens {max_positions} cannot hold one example of {longest} words; "
                "raise it, or lower --max-source-positions and --max-target-positions"
            )
        return indices

    def build_generator(self, models: Any, args: Any, **options: Any) -> Generator:
        if options.get("prefix_allowed_tokens_fn") or options.get("seq_gen_cls"):
            raise CbsumError("prefix_allowed_tokens_fn and seq_gen_cls do not work with cbsum")
        return Generator(args, self.cfg.exact_search)

    def build_tokenizer(self, args: Any) -> Any:
        chosen = super().build_tokenizer(args)
        if chosen is None and self._setup.text is not None:
            # fairseq's own --bpe comes after the tokenizer, and must not split words again.
            has_own_bpe = self._config is not None and self._config.bpe
            return InputTokenizer(self._setup.text, subwords=not has_own_bpe)
        return chosen

    def train_step(self, *arguments: Any, **options: Any) -> Any:
        with backend.approximately(self.cfg.skip_small_gradients):
            return super().train_step(*arguments, **options)

    def valid_step(self, sample: Mapping[str, Any], model: Any, criterion: Any) -> Any:
        loss, size, log = super().valid_step(sample, model, criterion)
        if self.cfg.eval_rouge:
            found = self._rouge_generator.generate([model], sample)
            string = partial(self._dictionary.string, extra_symbols_to_ignore={PAD})
            summaries = [string(hypotheses[0]["tokens"]) for hypotheses in found]
            scores = self.evaluator.score(summaries, [*map(string, sample["target"])])
            log |= {name: 100 * sum(getattr(s, name).f for s in scores) for name in MEASURES}
        return loss, size, log

    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        if isinstance(criterion, CbsumCrossEntropy):
            criterion.check(logging_outputs)
        super().reduce_metrics(logging_outputs, criterion)
        log_means(logging_outputs, MEASURES, "nsentences")

    @cached_property
    def evaluator(self) -> Evaluator:
        """Its style is that of the first split loaded, so every process and batch has the same."""
        summaries = next(iter(self.datasets.values())).summaries
        some = [summaries[index].tolist() for index in range(min(len(summaries.sizes), 200))]
        bpe = self.build_bpe(self._config.bpe) if self._config is not None else None
        join = bpe.decode if bpe else subword_joiner(self._setup.words, self._setup.text)
        return Evaluator(join, map(self._dictionary.string, some), self._setup.text)

    @property
    def max_lengths(self) -> MaxLengths:
        """The most words that the model reads, and that it is taught to write."""
        config = self._model_config
        return MaxLengths(config.max_source_positions, config.max_target_positions)

    @property
    def _model_config(self) -> ModelConfig:
        if self._setup.config is None:
            raise CbsumError("build or load the model before its data: the lengths come from it")
        return self._setup.config

    def _purpose_of_summaries(self) -> str | None:
        config = self._config
        if config is None:
            return None
        if not config.common_eval.path:
            return "training"
        if config.generation.score_reference:
            return "--score-reference"
        return "--prefix-size" if config.generation.prefix_size else None
