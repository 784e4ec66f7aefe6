"""Binds a model to its data: the settings that a checkpoint stores, and that loading it checks."""

import logging
import os
from pathlib import Path
from typing import Any

from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import checkpoints, model_flags
from fairseq_cbsum.plugin.checkpoints import DataStamp
from fairseq_cbsum.plugin.criterion import loss_settings
from fairseq_cbsum.text.tokenizer import TextSettings

logger = logging.getLogger(__name__)


class ModelSetup:
    """``flags`` are those of the model that was built last, and None before that."""

    def __init__(self, task_flags: Any, dictionary: Path, text: TextSettings | None) -> None:
        self._task_flags, self._dictionary = task_flags, dictionary
        self.words = WordList.read(dictionary)
        self.text = text
        self.flags: Any = None

    def check_checkpoint(self, path: str) -> dict[str, Any]:
        """The model's flags in the checkpoint, which has to fit the dictionary."""
        saved: dict[str, Any] = checkpoints.read_checkpoint(path)["cfg"]["model"]
        checkpoints.check_vocabulary(saved, path, self.words, self._dictionary)
        return saved

    def for_training(self, flags: Any, config: Any) -> bool:
        """Complete ``flags`` in place, for its checkpoints. True if the weights will be new."""
        self._take_task_sizes(flags, model_flags.TASK_SIZES)
        uses_whole = flags.vocab_size is None and (config.bpe or self.words.subword_scheme())
        model_flags.complete(flags)
        largest = min(flags.vocab_size, self.words.training_size())
        flags.vocab_size = self.words.size() if uses_whole else largest
        flags.has_closed_book = loss_settings(config.criterion).gamma > 0
        fingerprint = self.words.fingerprint(flags.vocab_size)
        flags.data_stamp = DataStamp(fingerprint, str(self._dictionary), self.text).dump()
        start, keeps_optimizer = checkpoints.starting_checkpoint(config.checkpoint)
        # Only the first process is sure to see the file; it sends it to the others.
        if start and (not config.distributed_training.distributed_rank or os.path.isfile(start)):
            saved = self.check_checkpoint(start)
            checkpoints.check_continuation(saved, start, flags, keeps_optimizer)
        logger.info(f"vocabulary: {flags.vocab_size:,} of {self.words.size():,} dictionary entries")
        self.flags = flags
        return start is None

    def from_checkpoint(self, flags: Any) -> None:
        """Take the settings of a checkpoint that is being loaded. The task may change its cuts."""
        checkpoints.check_vocabulary(flags, "the checkpoint", self.words, self._dictionary)
        asked, size = self._task_flags.vocab_size, flags.vocab_size
        if asked is not None and size not in (asked, min(asked, self.words.training_size())):
            raise CbsumError(f"--vocab-size is {asked}, but the checkpoint's is {size}")
        self._take_task_sizes(flags, ("max_source_positions", "max_target_positions"))
        text = DataStamp.load(flags, "the checkpoint").text
        if text and self.text and text.lowercase != self.text.lowercase:
            logger.warning("only one of the checkpoint and the data was made with --lowercase")
        self.text = text or self.text
        for name in ("vocab_size", "no_pointer", "max_source_positions") if self.flags else ():
            if self.flags[name] != flags[name]:
                raise CbsumError(
                    f"the models of an ensemble need the same {model_flags.flag_name(name)}, "
                    f"but have {self.flags[name]} and {flags[name]}"
                )
        self.flags = flags

    def _take_task_sizes(self, flags: Any, names: tuple[str, ...]) -> None:
        for name in names:
            if (value := self._task_flags[name]) is not None:
                model_flags.check_size(name, value)
                flags[name] = value
