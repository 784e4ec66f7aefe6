"""The two recipes: the paper's, and a small one that fits itself to the corpus."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.checkpoints.export import is_export, read_description
from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.config import WIDTHS, flag_name
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.symbols import CONTROL_SYMBOLS
from fairseq_cbsum.train.flags import Flags


class Updates(NamedTuple):
    """The number of updates in each stage."""

    xe: int
    coverage: int
    rl: int


@dataclass(frozen=True)
class Recipe:
    """The settings of a whole training.

    Attributes:
        batch: The articles of an update, summed over all processes.
        model: Flags for every stage.
        optimizer: Flags for the cross-entropy and coverage stages.
        rl: Flags for the RL stage.
        decoding: Flags of ``fairseq-generate`` that suit the model.
        rl_starts_from_best: Whether RL takes the coverage stage's best checkpoint or its last.
        notes: What the recipe chose for this corpus and why, by the flag that overrides it.
    """

    batch: int
    updates: Updates
    model: str
    optimizer: str
    rl: str
    decoding: str
    rl_starts_from_best: bool = False
    notes: dict[str, str] = field(default_factory=dict)


def paper(folder: DataFolder, batch: int | None) -> Recipe:
    """The paper's recipe for any data ``folder``, with another ``batch`` if one is given."""
    return Recipe(
        batch=batch or 16,
        updates=Updates(xe=230_000, coverage=3_000, rl=10_000),
        model="--arch cbsum --clip-norm 2",
        optimizer="--optimizer cbsum_adagrad --lr 0.15",
        rl="--optimizer adam --lr 1e-6 --rl-lambda 0.9984",
        decoding="--beam 4 --min-len 35 --max-len-b 120",
        rl_starts_from_best=True,
    )


def small(folder: DataFolder, batch: int | None) -> Recipe:
    """A recipe for a CPU, sized by the data in ``folder``, with another ``batch`` if given."""
    articles, summaries = folder.open_split("train")
    if summaries is None or not len(summaries):
        raise CbsumError(f"{folder.path}: the train split has no summaries")
    batch = batch or 32
    source = max(1, min(200, math.ceil(np.percentile(articles.sizes - 1, 95))))
    target = min(200, math.ceil(np.percentile(summaries.sizes, 98)))
    lengths = Lengths.of(summaries.sizes)
    pairs = folder.count_pairs("train")
    epoch = pairs / batch
    total = round(max(400, min(10 * epoch, 3_000), 2.5 * epoch))
    long_articles, long_summaries = articles.sizes - 1 > source, summaries.sizes > target
    notes = {
        "--max-source-positions": f"articles are truncated to {source} words; "
        f"{long_articles.mean():.0%} are longer",
        "--max-target-positions": f"summaries are truncated to {target} words; "
        f"{long_summaries.mean():.0%} are longer",
    }
    if long_summaries.mean() > 0.5:
        notes["--max-target-positions"] += (
            ", so the model will hardly learn to stop; if you have the time, raise "
            "--max-target-positions and --max-source-positions"
        )
    model = f"--arch cbsum_small --max-source-positions {source} --max-target-positions {target}"
    words = WordList.read(folder.dictionary)
    if words.subword_scheme():
        vocabulary = f"has the {words.public_size():,} subwords that two training articles have"
    else:
        # Rare words have to stay outside it, or the model would never learn to copy.
        frequent = len(CONTROL_SYMBOLS) + sum(count >= 10 for count in words.counts)
        size = min(10_000, max(frequent, 50), words.training_size())
        model += f" --vocab-size {size}"
        vocabulary = f"has {size:,} words: those seen 10 times, but at most 10,000"
    notes["--vocab-size"] = f"the vocabulary {vocabulary}"
    notes["--batch-size"] = f"an epoch of {pairs:,} pairs takes {math.ceil(epoch):,} updates"
    return Recipe(
        batch=batch,
        updates=Updates(xe=total - total // 4, coverage=total // 4, rl=total // 5),
        model=f"{model} --clip-norm 2",
        optimizer="--optimizer adam --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 50",
        rl="--optimizer adam --lr 5e-4 --lr-scheduler polynomial_decay --warmup-updates 20 "
        "--rl-lambda 0.98 --rl-length greedy --rl-samples 4 --rl-baseline samples "
        "--rl-top-k 8 --rl-temperature 0.35",
        decoding=f"--beam 4 --min-len {lengths.least} --max-len-b {lengths.most} "
        "--no-repeat-ngram-size 3 --unkpen inf",
        notes=notes,
    )


def export_flags(path: str | None) -> Flags:
    """The sizes that every stage has to have if the first starts from an export at ``path``."""
    if not path or not is_export(path):
        return {}
    config = read_description(Path(path)).config
    sizes = {flag_name(x): [str(getattr(config, x))] for x in ("vocab_size", *WIDTHS, "layers")}
    return sizes | ({"--no-pointer": []} if config.no_pointer else {})


RECIPES: dict[str, Callable[[DataFolder, int | None], Recipe]] = {"paper": paper, "small": small}
