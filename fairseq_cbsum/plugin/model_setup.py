"""Binds a model to its data: the settings that a checkpoint stores, and that loading it checks."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_cbsum.data.exported import Description, Lengths, is_export
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import checkpoints, model_flags
from fairseq_cbsum.plugin.checkpoints import DataStamp, Luggage
from fairseq_cbsum.plugin.criterion import loss_settings
from fairseq_cbsum.text.settings import TextSettings, settings_for

logger = logging.getLogger(__name__)


class ModelSetup:
    """``flags`` are those of the model that was built last, and None before that."""

    def __init__(self, task_flags: Any, dictionary: Path, text: TextSettings | None) -> None:
        self._task_flags, self._dictionary = task_flags, dictionary
        self.words = WordList.read(dictionary)
        self.text = text
        self.flags: Any = None
        self.luggage = Luggage()
        # The exported model that training starts from, if it does.
        self.export: Path | None = None

    def check_checkpoint(self, path: str) -> dict[str, Any]:
        """The model's flags in the checkpoint, which has to fit the dictionary."""
        saved: dict[str, Any] = checkpoints.read_checkpoint(path)["cfg"]["model"]
        checkpoints.check_vocabulary(saved, path, self.words, self._dictionary)
        return saved

    def for_training(self, flags: Any, config: Any, lengths: Lengths | None) -> bool:
        """Complete ``flags`` in place, for its checkpoints. True if the weights will be new."""
        self._take_task_sizes(flags, model_flags.TASK_SIZES)
        start, keeps_optimizer = checkpoints.starting_checkpoint(config.checkpoint)
        saved = None
        if (origin := config.checkpoint.finetune_from_model) and is_export(origin):
            saved = self._follow_export(Path(origin), flags)
            # fairseq would take the folder for a checkpoint that is not there yet.
            config.checkpoint.finetune_from_model = None
            self.export = Path(origin) if start == origin else None
        # Only the first process is sure to see the file; it sends it to the others.
        is_seen = not config.distributed_training.distributed_rank or os.path.isfile(start or "")
        if start and is_seen and not self.export:
            saved = self.check_checkpoint(start)

        codes = self.text.bpe_codes if self.text else ""
        has_subwords = codes or config.bpe or self.words.subword_scheme()
        if flags.vocab_size is None and has_subwords:
            flags.vocab_size = saved["vocab_size"] if saved else self.words.size()
            model_flags.complete(flags)
        else:
            model_flags.complete(flags)
            if not saved or saved["vocab_size"] != flags.vocab_size:
                flags.vocab_size = min(flags.vocab_size, self.words.training_size())
        flags.has_closed_book = loss_settings(config.criterion).gamma > 0
        fingerprint = self.words.fingerprint(flags.vocab_size)
        flags.data_stamp = DataStamp(fingerprint, str(self._dictionary), self.text, lengths).dump()
        self.luggage = Luggage(self.words.first(flags.vocab_size).dump(), codes)
        if start and saved:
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
        stamp = DataStamp.load(flags, "the checkpoint", self.luggage.bpe_codes)
        words = self.words.first(size).words
        text, data = (x and settings_for(x, words) for x in (stamp.text, self.text))
        if text and data and text.lowercase != data.lowercase:
            logger.warning("only one of the checkpoint and the data was made with --lowercase")
        self.text = text or data
        for name in ("vocab_size", "no_pointer", "max_source_positions") if self.flags else ():
            if self.flags[name] != flags[name]:
                raise CbsumError(
                    f"the models of an ensemble need the same {model_flags.flag_name(name)}, "
                    f"but have {self.flags[name]} and {flags[name]}"
                )
        self.flags = flags

    def _follow_export(self, folder: Path, flags: Any) -> dict[str, Any]:
        """Give the flags that were left out the export's values, and return all of those."""
        description = Description.read(folder)
        size = description.shape.vocab_size
        if self.words.first(size).words != description.vocabulary.words:
            raise CbsumError(
                f"{self._dictionary} does not start with the vocabulary of {folder}; "
                f"make the data folder with `cbsum preprocess --vocab {folder}`"
            )
        saved = asdict(description.shape)
        for name, value in saved.items():
            flags[name] = flags[name] or value
        return saved

    def _take_task_sizes(self, flags: Any, names: tuple[str, ...]) -> None:
        for name in names:
            if (value := self._task_flags[name]) is not None:
                model_flags.check_size(name, value)
                flags[name] = value
