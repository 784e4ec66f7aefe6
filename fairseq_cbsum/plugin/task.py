"""``--task cbsum``, and its base, which reads a data folder for any model."""

import argparse
import filecmp
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Optional

import torch
from fairseq import utils
from fairseq.data import ConcatDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from omegaconf import MISSING
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import DataStamp, Lengths
from fairseq_cbsum.checkpoints.model import class_names
from fairseq_cbsum.config import LENGTH_FLAGS, ModelConfig
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.nn.targets import SentenceEnds
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import checks, compat, start
from fairseq_cbsum.plugin import dataset as data
from fairseq_cbsum.plugin.compat import flag
from fairseq_cbsum.plugin.criteria import watch_logs
from fairseq_cbsum.plugin.dataset import IdTexts, MaxLengths, OpenDictionary, SummaryDataset
from fairseq_cbsum.plugin.generator import Generator, validation_search
from fairseq_cbsum.plugin.model import GPU_HELP, check_code, complete, model_config
from fairseq_cbsum.plugin.scoring import Evaluator, ValidationFlags, task_evaluator
from fairseq_cbsum.text.tokenizer import settings_for

logger = logging.getLogger(__name__)

# These are flags of the task as well as of the model, so that fairseq-generate has them.
_SIZES = ("vocab_size", *LENGTH_FLAGS)


@dataclass
class FolderFlags(FairseqDataclass):
    data: str = flag("the data folder; several, joined by colons, take turns by epoch", MISSING)
    source_lang: Optional[str] = flag("the articles' suffix, if the folder has several pairs")
    target_lang: Optional[str] = flag("the summaries' suffix, if the folder has several pairs")
    upsample_primary: int = flag("how often an epoch has the split train, beside train1 once", 1)
    extra_updates: int = flag("stop this many updates after those of --restore-file", 0)
    vocab_size: Optional[int] = flag("know the dictionary's first N entries (default: by --arch)")
    max_source_positions: Optional[int] = flag("truncate articles to N (default: by --arch)")
    max_target_positions: Optional[int] = flag("train on a summary's first N (default: 100)")
    truncate_source: bool = flag("changes nothing: long articles are always truncated", False)


class FolderTask(FairseqTask):
    """The base of our tasks. Batches hold the whole dictionary's ids, whatever the model knows."""

    def __init__(self, cfg: FolderFlags) -> None:
        super().__init__(cfg)
        compat.install()
        checks.check_sizes(cfg)
        self._inputs = 0
        self._config = compat.whole_config(cfg)
        sides = cfg.source_lang, cfg.target_lang
        self._folders = [DataFolder(path, *sides) for path in utils.split_paths(cfg.data)]
        first = self._folders[0].dictionary
        for folder in self._folders[1:]:
            if not filecmp.cmp(folder.dictionary, first, shallow=False):
                raise CbsumError(f"{folder.dictionary} differs from {first}")
        self._words = WordList.read(first)
        self._dictionary = OpenDictionary(self._words)
        self._text = self._folders[0].text_settings

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        # `--tokenizer moses` shares these two flags, and fails on a default of None.
        for side, short in (("source", "-s"), ("target", "-t")):
            help_text = FolderFlags.__dataclass_fields__[f"{side}_lang"].metadata["help"]
            parser.add_argument(f"--{side}-lang", short, default=argparse.SUPPRESS, help=help_text)
        super().add_args(parser)

    @cached_property
    def source_dictionary(self) -> OpenDictionary:
        return self._dictionary

    @cached_property
    def target_dictionary(self) -> OpenDictionary:
        return self._dictionary

    @property
    def max_lengths(self) -> MaxLengths:
        """The most words that the model reads, and that it is taught to write."""
        raise NotImplementedError

    @cached_property
    def evaluator(self) -> Evaluator:
        """What validation and rewards score with."""
        return task_evaluator(self)

    def build_tokenizer(self, args: Any) -> Any:
        chosen = super().build_tokenizer(args)
        if chosen is None and self._text is not None:
            # fairseq's own --bpe comes after the tokenizer, and must not split words again.
            has_bpe = self._config and self._config.bpe
            return data.InputTokenizer(self._text, subwords=not has_bpe)
        return chosen

    def load_dataset(self, split: str, combine: bool = False, epoch: int = 1, **_: Any) -> None:
        training = self._config is not None and split == self._config.dataset.train_subset
        # Only fairseq-train combines shards; decoding the training split keeps every pair.
        training = training and combine
        folder = self._folders[(epoch - 1) % len(self._folders) if training else 0]
        shards = [*map(folder.open_split, folder.shards(split) if combine else [split])]
        if training and self.cfg.upsample_primary > 1:
            if len(shards) == 1:
                raise CbsumError(
                    f"--upsample-primary weighs {split} against {split}1, which {folder.path} "
                    "lacks; `cbsum preprocess` makes it with --train1"
                )
            shards[:1] *= self.cfg.upsample_primary
        summaries = [shard.summaries for shard in shards if shard.summaries is not None]
        dataset = self._dataset(
            ConcatDataset([shard.articles for shard in shards]),
            ConcatDataset(summaries) if len(summaries) == len(shards) else None,
            training,
        )
        name = os.path.join(folder.path, split)
        if not len(dataset.used):
            raise CbsumError(f"{name}: the split is empty")
        if dataset.summaries is None and self._needs_summaries():
            purposes = "training, --score-reference and --prefix-size"
            raise CbsumError(f"{name} has no summaries, which {purposes} need")
        data.report_truncation(name, dataset, self._text_lengths(dataset))
        size = self._words.size()
        data.report_unknown(name, dataset, self._known_words(size), size)
        self.datasets[split] = dataset

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Any, **_: Any
    ) -> SummaryDataset:
        dataset = SummaryDataset(data.TextList(src_tokens), None, self.max_lengths, training=False)
        limit = self.max_lengths.source
        for index in range(len(dataset)):
            length = self._source_length(dataset.articles[index][:-1])
            if length > limit:
                logger.warning(
                    f"input {self._inputs + index} is truncated from {length:,} tokens to "
                    f"{limit:,}, the model's --max-source-positions"
                )
        self._inputs += len(dataset)
        if len(dataset):
            size = len(self._dictionary)
            data.report_unknown("input", dataset, self._known_words(size), size)
        return dataset

    def get_batch_iterator(self, dataset: SummaryDataset, *args: Any, **kwargs: Any) -> Any:
        """The seed alone decides the batches. fairseq 0.12.3 would add the epoch that a run starts
        in, so that a resumed run would get other batches than an unbroken one."""
        dataset.seed = kwargs.get("seed", 1)
        return super().get_batch_iterator(dataset, *args, **kwargs)

    def filter_indices_by_size(
        self, indices: Any, dataset: SummaryDataset, max_positions: Any = None, *_: Any
    ) -> Any:
        """Long texts are truncated, never dropped. The only limit here is --max-tokens."""
        longest = dataset.sizes.max()
        if max_positions is not None and longest > max_positions:
            raise CbsumError(
                f"--max-tokens {max_positions} cannot hold one example of {longest} words; "
                "raise it, or lower --max-source-positions and --max-target-positions"
            )
        return indices

    def _dataset(
        self, articles: IdTexts, summaries: IdTexts | None, training: bool
    ) -> SummaryDataset:
        return SummaryDataset(articles, summaries, self.max_lengths, training)

    def _source_length(self, article: data.Ids) -> int:
        """The tokens that the model would read of the whole ``article``."""
        return len(article)

    def _text_lengths(self, dataset: SummaryDataset) -> data.TextLengths:
        summaries = None if dataset.summaries is None else dataset.summaries.sizes - 1
        return data.TextLengths(dataset.articles.sizes - 1, summaries, "words")

    def _known_words(self, dictionary_size: int) -> int:
        """How many of the dictionary's first entries the model knows."""
        raise NotImplementedError

    def _training_lengths(self) -> Lengths | None:
        summaries = self._folders[0].open_split(self._config.dataset.train_subset).summaries
        return Lengths.of(summaries.sizes) if summaries else None

    def _needs_summaries(self) -> bool:
        if self._config is None:
            return False
        flags, is_training = self._config.generation, not self._config.common_eval.path
        return bool(is_training or flags.score_reference or flags.prefix_size)


@dataclass
class TaskFlags(ValidationFlags, FolderFlags):
    """The flags of ``--task cbsum``. Subclass it to add your own."""

    cbsum_cuda_graphs: bool = flag(GPU_HELP, False)
    skip_small_gradients: bool = flag("on a CPU, only sample unlikely words' gradients", False)
    exact_search: bool = flag("on a CPU, search a large vocabulary without a shortlist", False)


@register_task("cbsum", dataclass=TaskFlags)
class CbsumTask(FolderTask):
    """``--task cbsum``. Register a subclass with ``dataclass=TaskFlags``.

    The vocabulary's size and the maximum lengths are the model's, so build that before the data.

    Args:
        cfg: The task's flags.
    """

    def __init__(self, cfg: TaskFlags, **_: Any) -> None:
        # fairseq 0.12.3 passes `from_checkpoint`, which `build_model` is told as well.
        compat.require_dataclass(cfg, "task", "TaskFlags")
        super().__init__(cfg)
        self._model: ModelConfig | None = None
        self._state: Mapping[str, str] = {}
        self._dictionary_file = self._folders[0].dictionary
        self._rouge_generator = Generator(validation_search(cfg.eval_rouge_args), cfg.exact_search)
        watch_logs(self)
        # fairseq would fail on these without naming the flag or the file.
        if self._config is not None and self._config.common_eval.path:
            Generator(self._config.generation)
            for path in utils.split_paths(self._config.common_eval.path):
                file = path.replace(".pt", f"{self._config.checkpoint.checkpoint_suffix}.pt")
                check_code(start.read_fitting(file, self._words, self._dictionary_file), file)

    @property
    def max_lengths(self) -> MaxLengths:
        """The most words that the model reads, and that it is taught to write."""
        config = self._model_config
        return MaxLengths(config.max_source_positions, config.max_target_positions)

    def state_dict(self) -> dict[str, str]:
        return dict(self._state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._state = state_dict

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        checks.check_architecture("cbsum", cfg._name)
        compat.require_dataclass(cfg, "model", "ModelFlags")
        for name in LENGTH_FLAGS if from_checkpoint else _SIZES:
            cfg[name] = getattr(self.cfg, name) or cfg[name]
        on_cpu = bool(self._config and self._config.common.cpu)
        if from_checkpoint:
            # A CPU searches faster in 32 bits, and may have no instructions for bfloat16.
            cfg.cbsum_bf16 = cfg.cbsum_bf16 and torch.cuda.is_available() and not on_cpu
            self._follow_checkpoint(cfg)
            model = super().build_model(cfg, from_checkpoint)
        else:
            model = self._build_for_training(cfg)
        # A checkpoint's own flags do not count, since it may be decoded on another machine.
        training = not from_checkpoint
        triton = self.cfg.cbsum_cuda_graphs or (training and cfg.cbsum_cuda_graphs)
        model.summarizer.choose_kernels(
            training=training,
            triton=triton and not on_cpu,
            skip_small_gradients=training and self.cfg.skip_small_gradients,
        )
        return model

    def build_generator(self, models: Any, args: Any, **options: Any) -> Generator:
        if options.get("prefix_allowed_tokens_fn") or options.get("seq_gen_cls"):
            raise CbsumError("prefix_allowed_tokens_fn and seq_gen_cls do not work with cbsum")
        return Generator(args, self.cfg.exact_search)

    def valid_step(self, sample: data.Sample, model: Any, criterion: Any) -> Any:
        loss, size, log = super().valid_step(sample, model, criterion)
        if self.cfg.eval_rouge:
            found = self._rouge_generator.generate([model], sample)
            log |= self.evaluator.sums(self, sample, [x[0]["tokens"].tolist() for x in found])
        return loss, size, log

    def _build_for_training(self, flags: Any) -> Any:
        """The model's ``flags`` are completed in place, so that checkpoints hold them."""
        run = compat.whole_config(flags)
        command = checks.flags_of(run)
        origin = start.StartingModel.find(run.checkpoint, flags, self._words, self._dictionary_file)
        checks.check_training(command, keeps_optimizer=bool(origin and origin.keeps_optimizer))
        checks.check_device(command)
        words = self._choose_vocabulary(flags, origin, run.bpe)
        gamma = parse_share("--gamma", getattr(command, "gamma", 0))
        flags.has_closed_book = gamma > 0 and not flags.selector_only
        if flags.selector_only and not origin:
            raise CbsumError("--selector-only needs a trained model, as --finetune-from-model")
        config = self._model = model_config(flags)
        if origin:
            origin.check(config)
        logger.info(f"vocabulary: {words.size():,} of {self._words.size():,} dictionary entries")

        # This run's checkpoints hold the encoder, and must load without that file.
        fixed_encoder, flags.fixed_encoder = flags.fixed_encoder, None
        model = super().build_model(flags)
        summarizer, text = model.summarizer, self._text
        self._state = {"vocabulary": words.dump(), "bpe_codes": text.bpe_codes if text else ""}
        flags.data_stamp = DataStamp(
            fingerprint=words.fingerprint(config.vocab_size),
            dictionary=str(self._dictionary_file),
            text=text.to_json() if text else None,
            lengths=self._training_lengths(),
            classes=class_names(summarizer),
            options=dict(config.options),
        ).dump()

        if origin:
            origin.load(summarizer, flags)
            return model
        if fixed_encoder:
            start.take_fixed_encoder(summarizer, fixed_encoder, self._words, self._dictionary_file)
        if flags.embed_path:
            start.load_embeddings(flags.embed_path, words, summarizer.embedding.weight)
        return model

    def _choose_vocabulary(
        self, flags: Any, origin: start.StartingModel | None, bpe: Any
    ) -> WordList:
        """New weights get no private word. Of subwords they get all the others by default."""
        marked = self._folders[0].marked_words()
        is_whole = flags.vocab_size is None and (bpe or self._words.subword_scheme(self._text))
        complete(flags)
        asked = marked.size() if is_whole else flags.vocab_size
        flags.vocab_size = min(asked, marked.public_size())
        if origin and (is_whole or flags.vocab_size <= origin.config.vocab_size <= asked):
            flags.vocab_size = origin.config.vocab_size
        return marked.first(flags.vocab_size)

    def _follow_checkpoint(self, flags: Any) -> None:
        """Take the settings of the checkpoint whose model has these ``flags``."""
        stamp, size = DataStamp.of(flags, "the checkpoint"), flags.vocab_size
        stamp.check_dictionary("the checkpoint", size, self._words, self._dictionary_file)
        asked = self.cfg.vocab_size
        if asked is not None and not min(asked, self._words.only_public().size()) <= size <= asked:
            raise CbsumError(f"--vocab-size is {asked}, but the checkpoint's is {size}")
        words, stored = self._words.first(size).words, stamp.text_settings(self._state)
        of_model = stored and settings_for(stored, words)
        of_folder = self._text and settings_for(self._text, words)
        if of_model and of_folder and of_model.lowercase != of_folder.lowercase:
            raise CbsumError(
                f"only one of the checkpoint and {self._folders[0].path} was made with "
                "--lowercase; run `cbsum preprocess` as for the training data"
            )
        config = ModelConfig.from_flags(flags)
        for name in ("vocab_size", "no_pointer", "max_source_positions"):
            first, this = getattr(self._model or config, name), getattr(config, name)
            if first != this:
                raise CbsumError(
                    f"the models of an ensemble need the same {flag_name(name)}, "
                    f"but have {first} and {this}"
                )
        self._text, self._model = of_model or of_folder, config

    @property
    def _model_config(self) -> ModelConfig:
        if self._model is None:
            raise CbsumError("build or load the model before its data: the lengths come from it")
        return self._model

    def _dataset(
        self, articles: IdTexts, summaries: IdTexts | None, training: bool
    ) -> SummaryDataset:
        config = self._model_config
        if not config.selector:
            return super()._dataset(articles, summaries, training)
        ends = SentenceEnds.of(self._dictionary.indices)
        parts = articles, summaries, self.max_lengths, training
        return data.SelectorDataset(*parts, config=config, ends=ends)

    def _known_words(self, dictionary_size: int) -> int:
        return self._model_config.vocab_size
