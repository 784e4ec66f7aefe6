"""What this plugin's tasks share: reading a data folder, and batching its pairs."""

import argparse
import filecmp
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Optional

from fairseq import utils
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask
from omegaconf import MISSING
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.dataset import (
    Chained,
    Ids,
    MaxLengths,
    SummaryDataset,
    TextList,
    Texts,
    report_truncation,
)
from fairseq_cbsum.plugin.dictionary import OpenDictionary
from fairseq_cbsum.plugin.flags import flag

logger = logging.getLogger(__name__)

_STYLE_SAMPLE = 200


@dataclass
class FolderFlags(FairseqDataclass):
    data: str = flag("the data folder; several, joined by colons, take turns by epoch", MISSING)
    source_lang: Optional[str] = flag("the articles' suffix, if the folder has several pairs")
    target_lang: Optional[str] = flag("the summaries' suffix, if the folder has several pairs")
    upsample_primary: int = flag("how often an epoch has the split train, beside train1 once", 1)
    extra_updates: int = flag("stop this many updates after those of --restore-file", 0)


class FolderTask(FairseqTask):
    """Its batches hold the ids of the folder's whole dictionary, whatever the model knows."""

    def __init__(self, cfg: FolderFlags) -> None:
        super().__init__(cfg)
        compat.install()
        check_bounds("--upsample-primary", cfg.upsample_primary, 1, 1000)
        check_bounds("--extra-updates", cfg.extra_updates, 0)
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

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        # `--tokenizer moses` shares these two flags, and fails on a default of None.
        for side, short in (("source", "-s"), ("target", "-t")):
            help_text = FolderFlags.__dataclass_fields__[f"{side}_lang"].metadata["help"]
            parser.add_argument(f"--{side}-lang", short, default=argparse.SUPPRESS, help=help_text)
        super().add_args(parser)

    @property
    def source_dictionary(self) -> OpenDictionary:
        return self._dictionary

    @property
    def target_dictionary(self) -> OpenDictionary:
        return self._dictionary

    @property
    def max_lengths(self) -> MaxLengths:
        """The most words that the model reads, and that it is taught to write."""
        raise NotImplementedError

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
            Chained([shard.articles for shard in shards]),
            Chained(summaries) if len(summaries) == len(shards) else None,
            training,
        )
        name = os.path.join(folder.path, split)
        if not len(dataset.used):
            raise CbsumError(f"{name}: the split is empty")
        if dataset.summaries is None and (purpose := self._purpose_of_summaries()):
            raise CbsumError(f"{name} has no summaries, which {purpose} needs")
        report_truncation(name, dataset)
        self._report_unknown(name, dataset, self._words.size())
        self.datasets[split] = dataset

    def build_dataset_for_inference(
        self, src_tokens: Sequence[Tensor], src_lengths: Any, **_: Any
    ) -> SummaryDataset:
        dataset = SummaryDataset(TextList(src_tokens), None, self.max_lengths, training=False)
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
            self._report_unknown("input", dataset, len(self._dictionary))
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

    def _dataset(self, articles: Texts, summaries: Texts | None, training: bool) -> SummaryDataset:
        return SummaryDataset(articles, summaries, self.max_lengths, training)

    def _source_length(self, article: Ids) -> int:
        """The tokens that the model would read of the whole ``article``."""
        return len(article)

    def _report_unknown(self, name: str, dataset: SummaryDataset, dictionary_size: int) -> None:
        raise NotImplementedError

    def _training_lengths(self) -> Lengths | None:
        summaries = self._folders[0].open_split(self._config.dataset.train_subset).summaries
        return Lengths.of(summaries.sizes) if summaries else None

    def _some_summaries(self) -> list[str]:
        """They are of the first split loaded, so every process and batch finds the same style."""
        summaries = next(iter(self.datasets.values())).summaries
        some = range(min(len(summaries.sizes), _STYLE_SAMPLE))
        return [self._dictionary.string(summaries[index].tolist()) for index in some]

    def _purpose_of_summaries(self) -> str | None:
        config = self._config
        if config is None:
            return None
        if not config.common_eval.path:
            return "training"
        if config.generation.score_reference:
            return "--score-reference"
        return "--prefix-size" if config.generation.prefix_size else None
