"""``--task cbsum_stock``: a stock model on a data folder of ``cbsum preprocess``.

Unlike fairseq's translation task, it limits the vocabulary, truncates both sides, scores against
whole references, and keeps in a checkpoint all that is needed to summarize raw text.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from fairseq.tasks import register_task
from torch import Tensor

from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely
from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.checks import check_architecture
from fairseq_cbsum.plugin.dataset import Ids, MaxLengths, Sample, SummaryDataset
from fairseq_cbsum.plugin.start import starting_checkpoint
from fairseq_cbsum.plugin.stock import bart
from fairseq_cbsum.plugin.stock.lexicon import Lexicon, is_numbers
from fairseq_cbsum.plugin.stock.metadata import TASK, StockMetadata, without_markers
from fairseq_cbsum.plugin.task import FolderFlags, FolderTask
from fairseq_cbsum.symbols import BOS, EOS, PAD
from fairseq_cbsum.text.tokenizer import looks_tokenized, settings_for

_LIMITS = MaxLengths(400, 100)
# The positions that fairseq's models have by default, and those that control symbols take.
_POSITIONS, _CONTROLS = 1024, 2
_SAMPLE = 200


@register_task(TASK, dataclass=FolderFlags)
class CbsumStockTask(FolderTask):
    """Each step translates its batch into the model's own ids. Build the model before the data."""

    lexicon: Lexicon
    _metadata: StockMetadata

    def __init__(self, cfg: FolderFlags, **_: Any) -> None:
        # fairseq 0.12.3 passes `from_checkpoint`, which `build_model` is told as well.
        super().__init__(cfg)
        self._saved: StockMetadata | None = None

    @property
    def max_lengths(self) -> MaxLengths:
        return self._metadata.limits

    def state_dict(self) -> dict[str, str]:
        return self._metadata.task_state()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._saved = StockMetadata.of(state_dict, "the checkpoint")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        check_architecture(TASK, cfg._name)
        saved = self._saved if from_checkpoint else self._metadata_of_start()
        folder = self._folders[0]
        text = folder.text_settings
        if saved and text and not _has_merges(text.bpe_codes, saved.bpe_codes):
            cure = "with --vocab and its data folder" if saved.bpe_codes else "without --bpe"
            raise CbsumError(
                f"{folder.path} is not split into subwords as the checkpoint expects; "
                f"run `cbsum preprocess` {cure}"
            )
        metadata = self._with_flags(saved or self._new_metadata(cfg, from_checkpoint))
        first = getattr(self, "_metadata", metadata)
        if (first.vocabulary, first.markers) != (metadata.vocabulary, metadata.markers):
            raise CbsumError("the models of an ensemble need the same vocabulary")
        self._metadata, self.lexicon = metadata, metadata.lexicon()
        if not from_checkpoint:
            self._prepare_training(cfg)
        self._text = text and metadata.text_settings()
        model = self.lexicon.build_model(cfg, from_checkpoint)
        room = (most - _CONTROLS for most in model.max_positions())
        metadata.limits = MaxLengths(*map(min, metadata.limits, room))
        return model

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        return self.lexicon.build_generator(models, args, **options)

    def train_step(self, sample: Sample, *arguments: Any, **options: Any) -> Any:
        return super().train_step(self._for_model(sample), *arguments, **options)

    def valid_step(self, sample: Sample, *arguments: Any, **options: Any) -> Any:
        return super().valid_step(self._for_model(sample), *arguments, **options)

    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: Sample,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[Any]:
        """Hypotheses come back as ids of the whole dictionary, which fairseq prints as words."""
        if constraints is not None:
            raise CbsumError(f"--constraints does not work with --task {TASK}")
        batch, prefix = self._for_model(sample), self.lexicon.prefix
        source = batch["net_input"]["src_tokens"]
        if prefix_tokens is not None:
            prefix_tokens = batch["target"][:, : len(prefix) + prefix_tokens.size(1)]
        elif prefix:
            prefix_tokens = source[:, : len(prefix)]
        found = super().inference_step(generator, models, batch, prefix_tokens)
        for hypotheses, article in zip(found, batch["articles"], strict=True):
            for hypothesis in hypotheses:
                words = self.lexicon.words(hypothesis["tokens"].tolist(), article)
                hypothesis["tokens"] = self._dictionary.encode_line(" ".join(words))
        by_place = dict(zip(batch["order"], found, strict=True))
        return [by_place[place] for place in range(len(found))]

    def filter_indices_by_size(
        self, indices: Any, dataset: SummaryDataset, max_positions: Any = None, *_: Any
    ) -> Any:
        """The model's own limits, which come as a pair, are already kept."""
        most = self._config and self._config.dataset.max_tokens
        return super().filter_indices_by_size(indices, dataset, most)

    def _for_model(self, sample: Sample) -> dict[str, Any]:
        """``sample`` in the model's ids, with the words of its ``articles`` and ``references``."""
        source, target = sample["net_input"]["src_tokens"], sample.get("target")
        articles = self._spell(source)
        references = None if target is None else self._spell(target)
        batch = self.lexicon.batch(articles, references, self.max_lengths, source.device)
        batch["articles"] = [articles[place] for place in batch["order"]]
        batch["references"] = references and [references[place] for place in batch["order"]]
        return batch

    def _spell(self, ids: Tensor) -> list[list[str]]:
        symbols = self._dictionary.symbols
        return [[symbols[i] for i in row if i not in (BOS, PAD, EOS)] for row in ids.tolist()]

    def _source_length(self, article: Ids) -> int:
        return len(self.lexicon.article_ids([self._dictionary[index] for index in article]))

    def _known_words(self, dictionary_size: int) -> int:
        return dictionary_size if self._metadata.bart else len(self.lexicon.source_dictionary)

    def _metadata_of_start(self) -> StockMetadata | None:
        """A training keeps the vocabulary of the checkpoint that it starts from."""
        path, _ = starting_checkpoint(self._config.checkpoint)
        if not path:
            return None
        if is_ours(state := load_safely(path)):
            raise CbsumError(f"{path} is a checkpoint of a cbsum architecture, not a stock one")
        saved = StockMetadata.of(state.get("task_state"), path)
        if saved and saved.vocabulary and (asked := self.cfg.vocab_size):
            size = saved.words().size()
            public = without_markers(self._folders[0].marked_words()).only_public()
            if not min(asked, public.size()) <= size <= asked:
                raise CbsumError(f"--vocab-size is {asked}, but that of {path} is {size}")
        return saved

    def _new_metadata(self, flags: Any, from_checkpoint: bool) -> StockMetadata:
        """For new weights, or those that another task trained with the whole dictionary."""
        limits = _LIMITS
        markers = getattr(flags, "source_position_markers", None) or 0
        if from_checkpoint:
            words = self._words.first(self._words.size() - markers)
            limits = MaxLengths(flags.max_source_positions, flags.max_target_positions)
        else:
            words = without_markers(self._folders[0].marked_words())
            if not starting_checkpoint(self._config.checkpoint)[0]:
                words = words.only_public()
            if _can_copy(flags) and getattr(flags, "source_position_markers", None) is None:
                markers = self.cfg.max_source_positions or limits.source
        vocabulary = words.first(self.cfg.vocab_size or words.size()).dump()
        return StockMetadata(limits, vocabulary=vocabulary, markers=markers)

    def _with_flags(self, metadata: StockMetadata) -> StockMetadata:
        source = self.cfg.max_source_positions or metadata.limits.source
        target = self.cfg.max_target_positions or metadata.limits.target
        return msgspec.structs.replace(metadata, limits=MaxLengths(source, target))

    def _prepare_training(self, flags: Any) -> None:
        """Fit the metadata to the data, and the model's ``flags``, in place, to the metadata."""
        metadata, folder = self._metadata, self._folders[0]
        takes_typed_text = metadata.text is None
        text = settings_for(folder.text_settings, self._words.words)
        metadata.text, metadata.bpe_codes = text.to_json(), text.bpe_codes
        metadata.lengths = self._training_lengths()
        flags.max_source_positions, flags.max_target_positions = (
            max(_POSITIONS, limit + _CONTROLS) for limit in metadata.limits
        )
        if _can_copy(flags):
            flags.source_position_markers = metadata.markers
            # An output layer of its own would have rows for the markers, and fail an assertion.
            flags.share_decoder_input_output_embed = True
        if metadata.bart:
            bart.take_layout(flags, metadata.bart.config)
            self._prepare_bart(takes_typed_text)

    def _prepare_bart(self, takes_typed_text: bool) -> None:
        """BART reads the folder's words as they are, and its lengths count its own subwords."""
        metadata, folder = self._metadata, self._folders[0]
        if self._words.subword_scheme() or is_numbers(self._words):
            raise CbsumError(f"{folder.path} holds subwords, but BART needs text in whole words")
        articles, summaries = folder.open_split(self._config.dataset.train_subset)
        some = range(0, len(articles), -(-len(articles) // _SAMPLE) or 1)
        lines = (self._dictionary.string(articles[index].tolist()) for index in some)
        if 2 * sum(map(looks_tokenized, lines)) <= len(some):
            metadata.text = None
        elif takes_typed_text and folder.text_settings and not folder.text_settings.pretokenized:
            raise CbsumError(
                f"{folder.path} is tokenised, but BART needs text as it was typed; run "
                "`cbsum preprocess` with --pretokenized"
            )
        if summaries:
            texts = (self._dictionary.string(summaries[index].tolist()) for index in some)
            sizes = [len(self.lexicon.article_ids([text])) + 1 for text in texts]
            metadata.lengths = Lengths.of(np.array(sizes))


def _has_merges(codes: str, of_model: str) -> bool:
    """An export lacks its folder's private merges, so a folder's ``codes`` may have more."""
    return bool(codes) == bool(of_model) and {*of_model.splitlines()} <= {*codes.splitlines()}


def _can_copy(flags: Any) -> bool:
    """Whether a model's ``flags`` are those of fairseq's pointer-generator, or of a subclass."""
    return hasattr(flags, "force_generation")
