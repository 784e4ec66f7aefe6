"""The steps of ``cbsum adapt``."""

from pathlib import Path

from fairseq_cbsum.adapt.corpus import Splits
from fairseq_cbsum.adapt.faults import Faults
from fairseq_cbsum.adapt.fine_tuning import Notify, fine_tune
from fairseq_cbsum.adapt.outcome import Outcome
from fairseq_cbsum.adapt.resizing import examples, new_words, resized
from fairseq_cbsum.adapt.systems import (
    Evaluator,
    in_both_modes,
    of_each_length,
    of_each_search,
    with_defaults,
)
from fairseq_cbsum.checkpoints.export import FILES
from fairseq_cbsum.checkpoints.model import TrainedModel, shareable
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_folder


def adapt(
    base: TrainedModel, splits: Splits, save_dir: Path, seed: int, gamma: float, notify: Notify
) -> Outcome:
    """Fine-tune a copy of ``base``, export it, and compare it with what needs no training.

    Every length, and the mode, is chosen on the validation pairs. The test pairs only judge.
    """
    # The folder comes first, so that one that cannot be written costs no training.
    with atomic_folder(save_dir, FILES) as folder:
        fit, test = Evaluator(splits.valid), Evaluator(splits.test)
        model = _adapted(shareable(base), splits, fit, seed, gamma, notify)
        notify("comparing on the test pairs")
        lead = fit.best(of_each_length(None, splits.train)).system
        systems = {
            "adapted": in_both_modes(model),
            "unadapted": in_both_modes(base),
            "lead": [lead],
        }
        trials = {name: [*map(test.run, each)] for name, each in systems.items()}
        model.write(folder)
    return Outcome(trials, splits, save_dir, base.path)


def _adapted(
    base: TrainedModel, splits: Splits, fit: Evaluator, seed: int, gamma: float, notify: Notify
) -> TrainedModel:
    train, valid = examples(base, splits.train), examples(base, splits.valid)
    if not (train and valid):
        raise CbsumError("the articles or the summaries have no words")
    model = resized(base, train, new_words(base, splits.train))
    fine_tune(model, train, valid, seed, gamma, notify)

    notify("fitting the lengths")
    pointer = fit.best(of_each_search(model, [len(x.summary) for x in train]))
    whole = fit.best(of_each_length(model, splits.train))
    # The pointer can misquote, so whole sentences have the benefit of the doubt.
    is_sound = not Faults.of(pointer.summaries, splits.valid).warnings()
    return with_defaults(
        pointer.system.model or model,
        whole_sentences=not (is_sound and pointer.is_above(whole)),
        num_sentences=whole.system.options.num_sentences,
    )
