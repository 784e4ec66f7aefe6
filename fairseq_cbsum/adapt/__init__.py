"""``cbsum adapt``: from a few hundred pairs to a model, and advice on whether to use it."""

import logging
import textwrap
from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fairseq_cbsum.checkpoints.card import card_text, check_export_folder
from fairseq_cbsum.checkpoints.metadata import CARD, FILES, NEWS_MODEL
from fairseq_cbsum.data.encoding import article_fingerprint, divide
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.output import atomic_folder
from fairseq_cbsum.io.pairs import Pair, read_pairs
from fairseq_cbsum.limits import MAX_ADAPT_PAIRS
from fairseq_cbsum.options import ModelOptions, option

if TYPE_CHECKING:
    from fairseq_cbsum.adapt.comparison import Adaptation

logger = logging.getLogger(__name__)

_ABOUT_NEWS_MODEL = "the package's model, which learned from unlicensed CNN and Daily Mail articles"
_FEWEST_ARTICLES = 20
# Each of the two held-out splits gets this share of the articles, up to this many.
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 300


@dataclass(frozen=True)
class AdaptOptions(ModelOptions):
    """The flags of ``cbsum adapt``, with the model to start from."""

    save_dir: str = option("the folder for the new model", MISSING, metavar="DIR")
    overwrite: bool = option("replace an earlier model in that folder", False)
    seed: int = option("of the batches and the dropout (default: 1)", 1, bounds=(0, 2**63))
    gamma: str = option("a new closed-book decoder's share of the loss, as 2/3 (default: 0)", "0")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_share("--gamma", self.gamma)
        if not self.save_dir:
            raise CbsumError("--save-dir is empty")


def adapt(
    files: Sequence[str], options: AdaptOptions, reading: ReadOptions | None = None
) -> "Adaptation":
    """Fine-tune a model on the pairs in ``files``, export it, and compare it with the alternatives.

    Every length, and the mode, is chosen on the validation pairs. The test pairs only judge.
    """
    save_dir = Path(options.save_dir)
    check_export_folder(save_dir, "cbsum adapt", FILES, options.overwrite)
    splits = read_splits(files, reading or ReadOptions())
    sizes = {split: len(pairs) for split, pairs in splits.items()}
    logger.info("%(train)d pairs to train on, %(valid)d to validate and %(test)d to test", sizes)

    # Importing torch takes seconds, which a mistake in the flags or the files should not cost.
    from fairseq_cbsum import cores
    from fairseq_cbsum.adapt.comparison import compare_on_test, with_best_defaults
    from fairseq_cbsum.adapt.fine_tuning import examples, fine_tune, new_words, resized
    from fairseq_cbsum.checkpoints.model import TrainedModel, shareable

    cores.share()
    path = options.model or NEWS_MODEL
    base = TrainedModel.load(path, options.device, user_dir=options.user_dir, second_decoder=False)
    # The folder comes first, so that one that cannot be written costs no training.
    with atomic_folder(save_dir, FILES) as folder:
        model = shareable(base)
        train, valid = examples(model, splits["train"]), examples(model, splits["valid"])
        if not (train and valid):
            raise CbsumError(f"{', '.join(files)}: the articles or the summaries have no words")
        model = resized(model, train, new_words(model, splits["train"]))
        fine_tune(model, train, valid, options.seed, parse_share("--gamma", options.gamma))
        logger.info("fitting the lengths")
        model = with_best_defaults(model, splits, [len(example.summary) for example in train])
        logger.info("comparing on the test pairs")
        adaptation = compare_on_test(model, save_dir, base, splits)
        model.write(folder)
        command = f"cbsum adapt --seed {options.seed} --gamma {options.gamma.strip()}"
        start = _ABOUT_NEWS_MODEL if base.path == NEWS_MODEL else "an earlier model"
        scores = f"These are F1 on the test pairs.\n\n{textwrap.indent(adaptation.table(), '    ')}"
        card = card_text(sizes, f"`{command}` fine-tuned {start}.", scores)
        (folder / CARD).write_bytes(card.encode())
    for warning in adaptation.warnings():
        logger.warning(warning)
    return adaptation


def read_splits(paths: Sequence[str], options: ReadOptions) -> dict[str, list[Pair]]:
    """The pairs of "train", "valid" and "test". All that share an article are in one of them."""
    place = ", ".join(paths)
    every = list(islice(read_pairs(paths, "required", options), MAX_ADAPT_PAIRS + 1))
    if len(every) > MAX_ADAPT_PAIRS:
        cure = "for so many, use cbsum preprocess and cbsum train"
        raise CbsumError(f"{place}: over the limit of {MAX_ADAPT_PAIRS:,} pairs; {cure}")
    pairs = [pair for pair in every if pair.article and pair.summaries]
    if len(pairs) < len(every):
        logger.info(f"note: left out {len(every) - len(pairs):,} pairs with an empty side")
    # The order of the records then changes nothing.
    pairs.sort(key=lambda pair: (article_fingerprint(pair.article), pair.article, pair.summaries))
    fingerprints = np.frombuffer(b"".join(article_fingerprint(x.article) for x in pairs), "<u8")
    count = len(np.unique(fingerprints))
    if count < _FEWEST_ARTICLES:
        need = f"adapting needs {_FEWEST_ARTICLES}, and works best with a few hundred"
        raise CbsumError(f"{place}: has {count} different articles with a summary; {need}")
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / count)
    members = divide(fingerprints, {"valid": share, "test": share})
    return {split: list(compress(pairs, is_member)) for split, is_member in members.items()}
