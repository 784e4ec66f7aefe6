"""Binds a model to its data: the settings that a checkpoint stores, and that loading it checks."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fairseq_cbsum.checkpoints.checkpoint import Checkpoint, Metadata, read_checkpoint
from fairseq_cbsum.checkpoints.export import EXPORTED_SETTINGS, is_export, read_description
from fairseq_cbsum.checkpoints.metadata import Description, Lengths
from fairseq_cbsum.checkpoints.model import class_names
from fairseq_cbsum.config import ModelConfig, flag_name
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.plugin.architectures import TASK_SIZES, complete, model_config
from fairseq_cbsum.plugin.continuation import Start, discarded_parts
from fairseq_cbsum.plugin.fixed_encoder import take_fixed_encoder
from fairseq_cbsum.plugin.pretrained import load_embeddings
from fairseq_cbsum.plugin.training_start import starting_checkpoint
from fairseq_cbsum.text.tokenizer import TextSettings, settings_for

logger = logging.getLogger(__name__)


class ModelSetup:
    """``config`` is that of the model that was built last, and ``state`` the task's for fairseq."""

    def __init__(
        self, task_flags: Any, dictionary: Path, words: WordList, text: TextSettings | None
    ) -> None:
        self._task_flags, self._dictionary = task_flags, dictionary
        self.words, self.text = words, text
        self.config: ModelConfig | None = None
        self.state: Mapping[str, str] = {}

    def check_checkpoint(self, path: str) -> Checkpoint:
        """Read the checkpoint, which has to fit the dictionary."""
        state = read_checkpoint(path)
        flags = state["cfg"]["model"]
        metadata = Metadata.of(flags, path)
        metadata.check_dictionary(path, flags["vocab_size"], self.words, self._dictionary)
        return state

    def for_training(
        self,
        flags: Any,
        run: Any,
        marked: WordList,
        lengths: Lengths | None,
        build: Callable[[Any], Any],
    ) -> Any:
        """Complete ``flags`` in place, so that checkpoints hold them, and ``build`` the model.

        ``run`` is the whole command's config, and ``marked`` the dictionary with a count of 0
        for each private word.
        """
        self._take_task_sizes(flags, TASK_SIZES)
        start = self._starting_point(flags, run)
        start.pass_on(flags)
        has_subwords = bool(run.bpe or self.words.subword_scheme(self.text))
        self._complete(flags, start.config, marked, has_subwords)
        gamma = parse_share("--gamma", getattr(run.criterion, "gamma", 0))
        flags.has_closed_book = gamma > 0 and not flags.selector_only
        if flags.selector_only and not start.path:
            raise CbsumError("--selector-only needs a trained model, as --finetune-from-model")
        config = self.config = model_config(flags)
        start.check(config)
        size, words = config.vocab_size, marked.first(config.vocab_size)
        logger.info(f"vocabulary: {size:,} of {self.words.size():,} dictionary entries")
        self.state = {
            "vocabulary": words.dump(),
            "bpe_codes": self.text.bpe_codes if self.text else "",
        }

        # This run's checkpoints hold the encoder, and must load without that file.
        fixed_encoder, flags.fixed_encoder = flags.fixed_encoder, None
        model = build(flags)
        text, classes = self.text.to_json() if self.text else None, class_names(model.summarizer)
        origin = words.fingerprint(size), str(self._dictionary)
        metadata = Metadata(*origin, text, lengths, classes, dict(config.options))
        flags.data_stamp = metadata.dump()

        start.apply(model.summarizer, discarded_parts(flags))
        if fixed_encoder and start.path:
            logger.info(
                f"the fixed encoder is the one in {start.path}; {fixed_encoder} is not read"
            )
        elif fixed_encoder:
            take_fixed_encoder(model.summarizer, fixed_encoder, metadata)
        if flags.embed_path and not start.path:
            load_embeddings(flags.embed_path, words, model.summarizer.embedding.weight)
        return model

    def from_checkpoint(self, flags: Any) -> None:
        """Take the settings of a checkpoint being loaded. The task may change its lengths."""
        metadata, size = Metadata.of(flags, "the checkpoint"), flags.vocab_size
        metadata.check_dictionary("the checkpoint", size, self.words, self._dictionary)
        asked = self._task_flags.vocab_size
        if asked is not None and not min(asked, self.words.only_public().size()) <= size <= asked:
            raise CbsumError(f"--vocab-size is {asked}, but the checkpoint's is {size}")
        self._take_task_sizes(flags, ("max_source_positions", "max_target_positions"))
        words, stored = self.words.first(size).words, metadata.text_settings(self.state)
        text, data = (x and settings_for(x, words) for x in (stored, self.text))
        if text and data and text.lowercase != data.lowercase:
            raise CbsumError(
                f"only one of the checkpoint and {self._dictionary.parent} was made with "
                "--lowercase; run `cbsum preprocess` as for the training data"
            )
        self.text, config = text or data, ModelConfig.from_flags(flags)
        for name in ("vocab_size", "no_pointer", "max_source_positions") if self.config else ():
            if (first := getattr(self.config, name)) != getattr(config, name):
                raise CbsumError(
                    f"the models of an ensemble need the same {flag_name(name)}, "
                    f"but have {first} and {getattr(config, name)}"
                )
        self.config = config

    def _complete(
        self, flags: Any, saved: ModelConfig | None, marked: WordList, has_subwords: bool
    ) -> None:
        """New weights get no private word. Of subwords they get all the others by default."""
        is_whole = flags.vocab_size is None and has_subwords
        complete(flags)
        asked = marked.size() if is_whole else flags.vocab_size
        flags.vocab_size = min(asked, marked.public_size())
        if saved and (is_whole or flags.vocab_size <= saved.vocab_size <= asked):
            flags.vocab_size = saved.vocab_size

    def _starting_point(self, flags: Any, run: Any) -> Start:
        path, keeps_optimizer = starting_checkpoint(run.checkpoint)
        origin = run.checkpoint.finetune_from_model
        if origin and is_export(origin):
            description = self._follow_export(Path(origin), flags)
            if path == origin:
                return Start(path, False, description.config, description.classes)
        if not path:
            return Start(path)
        saved = self.check_checkpoint(path)["cfg"]["model"]
        metadata = Metadata.of(saved, path)
        config = ModelConfig.from_flags(saved, options=metadata.options)
        return Start(path, keeps_optimizer, config, metadata.classes, saved["_name"])

    def _follow_export(self, folder: Path, flags: Any) -> Description:
        """Give the flags that were left out the export's values."""
        description = read_description(folder)
        if self.words.first(description.config.vocab_size).words != description.vocabulary.words:
            raise CbsumError(
                f"{self._dictionary} does not start with the vocabulary of {folder}; "
                f"make the data folder with `cbsum preprocess --vocab {folder}`"
            )
        # `Start.pass_on` hands on the selector, since a run that resumes may be without it.
        for name in set(EXPORTED_SETTINGS) - {"selector", *discarded_parts(flags)}:
            flags[name] = flags[name] or getattr(description.config, name)
        return description

    def _take_task_sizes(self, flags: Any, names: tuple[str, ...]) -> None:
        for name in names:
            if (value := self._task_flags[name]) is not None:
                flags[name] = value
