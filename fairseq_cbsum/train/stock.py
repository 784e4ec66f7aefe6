"""A recipe's changes for one of fairseq's own models, which takes its batch, data and updates."""

import math
import os
from dataclasses import replace

from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.stock.metadata import StockMetadata
from fairseq_cbsum.train.check import embedding_width
from fairseq_cbsum.train.flags import Flags, first_value, flag_words, parse_flags
from fairseq_cbsum.train.options import TrainingOptions
from fairseq_cbsum.train.recipe import Recipe

# Adam's rate for new weights of this width. It falls with the root of the width.
_RATE, _WIDTH = 3e-3, 64
# At a rate that suits pretrained weights, a new closed-book decoder would hardly learn.
_PRETRAINED_RATE, _NEW_DECODER_FASTER = 3e-5, 64
_RL_SLOWER = 6
_MOST_WARMUP = 4_000
_PAPER_VOCABULARY = 50_000


def for_stock_model(recipe: Recipe, folder: DataFolder, options: TrainingOptions) -> Recipe:
    """``recipe`` for the ``--arch`` of the ``options``, and the data in ``folder``."""
    start = first_value(options.flags, "--finetune-from-model")
    saved = StockMetadata.of(load_safely(start).get("task_state"), start) if start else None
    rate = _RATE * math.sqrt(_WIDTH / embedding_width(options.data, options.flags))
    model, notes = parse_flags(recipe.model), dict(recipe.notes)
    del model["--arch"]
    words = WordList.read(folder.dictionary)
    if start or "--bpe" in options.flags or words.subword_scheme():
        model.pop("--vocab-size", None)
        notes.pop("--vocab-size", None)
    else:
        model.setdefault("--vocab-size", [str(min(_PAPER_VOCABULARY, words.training_size()))])
    if saved and saved.bart:
        rate, model["--closed-book-lr-factor"] = _PRETRAINED_RATE, [str(_NEW_DECODER_FASTER)]
        # The recipe's lengths count words, where BART reads subwords.
        for name in ("--max-source-positions", "--max-target-positions"):
            model.pop(name, None)
            notes.pop(name, None)
    notes["--lr"] = f"the learning rate rises to {rate:.2g}, and then falls to 0"

    def adam(peak: float, updates: int) -> str:
        warmup = min(_MOST_WARMUP, updates // 10)
        schedule = f"--lr-scheduler polynomial_decay --warmup-updates {warmup}"
        return f"--optimizer adam --lr {peak:.2g} {schedule}"

    xe, coverage, rl = options.updates or recipe.updates
    estimator = {k: x for k, x in parse_flags(recipe.rl).items() if k.startswith("--rl-")}
    return replace(
        recipe,
        model=" ".join([*flag_words(model), "--label-smoothing 0.1"]),
        optimizer=adam(rate, xe + coverage),
        rl=" ".join([adam(rate / _RL_SLOWER, rl), *flag_words(estimator)]),
        notes=notes,
    )


def refuse_stock_start(given: Flags) -> None:
    """For a training of our own architecture with the ``given`` flags."""
    start = first_value(given, "--finetune-from-model")
    if start and os.path.isfile(start) and not is_ours(state := load_safely(start)):
        flags = isinstance(state, dict) and (state.get("cfg") or {}).get("model")
        if architecture := getattr(flags, "arch", None):
            raise CbsumError(f"{start} is not of a cbsum architecture; give --arch {architecture}")
