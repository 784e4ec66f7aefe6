"""``--task cbsum``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Optional

from fairseq import utils
from fairseq.tasks import register_task

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import backend
from fairseq_cbsum.nn.targets import SentenceEnds
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.architectures import GPU_HELP, setting_flag
from fairseq_cbsum.plugin.criterion import CbsumCrossEntropy
from fairseq_cbsum.plugin.dataset import (
    MaxLengths,
    SelectorDataset,
    SummaryDataset,
    Texts,
    report_unknown,
)
from fairseq_cbsum.plugin.dictionary import InputTokenizer
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.folder_task import FolderFlags, FolderTask
from fairseq_cbsum.plugin.generator import Generator
from fairseq_cbsum.plugin.model import check_code
from fairseq_cbsum.plugin.model_setup import ModelSetup
from fairseq_cbsum.plugin.reinforcement import log_means
from fairseq_cbsum.plugin.scoring import (
    EVAL_ARGS_HELP,
    EVAL_HELP,
    MEASURES,
    Evaluator,
    subword_joiner,
    validation_search,
)
from fairseq_cbsum.plugin.training_flags import (
    check_architecture,
    check_device,
    check_flags,
    command_flags,
)
from fairseq_cbsum.plugin.training_start import starting_checkpoint
from fairseq_cbsum.symbols import PAD


@dataclass
class TaskFlags(FolderFlags):
    """The flags of ``--task cbsum``. Subclass it to add your own."""

    vocab_size: Optional[int] = setting_flag("vocab_size")
    max_source_positions: Optional[int] = setting_flag("max_source_positions")
    max_target_positions: Optional[int] = setting_flag("max_target_positions")
    truncate_source: bool = flag("changes nothing: long articles are always truncated", False)
    cbsum_cuda_graphs: bool = flag(GPU_HELP, False)
    skip_small_gradients: bool = flag(
        "on a CPU, only sample the gradients of unlikely words", False
    )
    exact_search: bool = flag("on a CPU, do not screen a large vocabulary in 8 bits", False)
    eval_rouge: bool = flag(EVAL_HELP, False)
    eval_rouge_args: str = flag(EVAL_ARGS_HELP, "{}")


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
        first = self._folders[0]
        self._setup = ModelSetup(cfg, first.dictionary, self._words, first.text_settings)
        self._rouge_generator = Generator(validation_search(cfg.eval_rouge_args), cfg.exact_search)
        if self._config is not None and self._config.common_eval.path:
            Generator(self._config.generation)
            for path in utils.split_paths(self._config.common_eval.path):
                suffix = self._config.checkpoint.checkpoint_suffix
                file = path.replace(".pt", f"{suffix}.pt")
                check_code(self._setup.check_checkpoint(file), file)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        check_architecture(cfg)
        # A checkpoint's own flag does not count, since it may be decoded on another machine.
        if self.cfg.cbsum_cuda_graphs or (not from_checkpoint and cfg.cbsum_cuda_graphs):
            backend.switch.is_wanted = True
        if from_checkpoint:
            self._setup.from_checkpoint(cfg)
            return super().build_model(cfg, from_checkpoint)
        run = compat.whole_config(cfg)
        flags = command_flags(run)
        check_flags(flags, keeps_optimizer=starting_checkpoint(run.checkpoint)[1])
        check_device(flags)
        words, lengths = self._folders[0].marked_words(), self._training_lengths()
        return self._setup.for_training(cfg, run, words, lengths, super().build_model)

    def state_dict(self) -> dict[str, str]:
        return dict(self._setup.state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._setup.state = state_dict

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

    def train_step(
        self,
        sample: Mapping[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        if isinstance(criterion, CbsumCrossEntropy):
            criterion.set_num_updates(update_num)
        with backend.approximately(self.cfg.skip_small_gradients):
            return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)

    def valid_step(self, sample: Mapping[str, Any], model: Any, criterion: Any) -> Any:
        loss, size, log = super().valid_step(sample, model, criterion)
        if self.cfg.eval_rouge:
            found = self._rouge_generator.generate([model], sample)
            string = partial(self._dictionary.string, extra_symbols_to_ignore={PAD})
            summaries = [string(hypotheses[0]["tokens"]) for hypotheses in found]
            log |= self.evaluator.sums(summaries, [*map(string, sample["target"])])
        return loss, size, log

    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        if isinstance(criterion, CbsumCrossEntropy):
            criterion.check(logging_outputs)
        super().reduce_metrics(logging_outputs, criterion)
        log_means(logging_outputs, MEASURES, "nsentences")

    @cached_property
    def evaluator(self) -> Evaluator:
        """What validation and rewards score with."""
        bpe = self.build_bpe(self._config.bpe) if self._config is not None else None
        join = bpe.decode if bpe else subword_joiner(self._setup.words, self._setup.text)
        return Evaluator(join, self._some_summaries())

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

    def _dataset(self, articles: Texts, summaries: Texts | None, training: bool) -> SummaryDataset:
        if not (config := self._model_config).selector:
            return super()._dataset(articles, summaries, training)
        ends = SentenceEnds.of(self._dictionary.indices)
        parts = articles, summaries, self.max_lengths, training
        return SelectorDataset(*parts, config=config, ends=ends)

    def _report_unknown(self, name: str, dataset: SummaryDataset, dictionary_size: int) -> None:
        report_unknown(name, dataset, self._model_config.vocab_size, dictionary_size)
