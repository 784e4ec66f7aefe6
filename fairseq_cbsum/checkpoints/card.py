"""An export's model card: a ``README.md`` with the front matter that the Hugging Face hub reads."""

import contextlib
import hashlib
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_cbsum.checkpoints import SavedModel
from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.checkpoints.metadata import CARD, Metadata, flags_of
from fairseq_cbsum.config import LENGTH_FLAGS
from fairseq_cbsum.data.dictionary import read_exactly
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import check_destination
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.text import printable

USAGE = """Install fairseq-cbsum, and give this folder or its name on the hub as MODEL:

    cbsum summarize --model MODEL article.txt

In Python, `fairseq_cbsum.Summarizer.from_pretrained(MODEL).summarize(text)` does the same."""

_HEAD = """---
library_name: {}
pipeline_tag: summarization
tags: [summarization, fairseq-cbsum]
---

# A summarizer trained with fairseq-cbsum
"""
_UNKNOWN = "Not known."
_STAGES = ("xe", "coverage", "rl")
# These hold no path. A card shows no other flag.
_FLAGS = """vocab_size max_source_positions max_target_positions source_prefix coverage no_pointer
selector gamma gamma_decay coverage_weight label_smoothing closed_book_lr_factor rl_lambda
rl_reward rl_samples rl_baseline rl_length rl_top_k rl_temperature dropout lr warmup_updates
weight_decay clip_norm batch_size max_tokens update_freq distributed_world_size max_epoch
max_update seed"""
_PARTS = {"model": "arch", **{x: x for x in ("task", "criterion", "optimizer", "lr_scheduler")}}
_LOGGED_SCORE = re.compile(r'"valid_(loss|rouge\w+|greedy_reward)": "(-?\d+\.?\d*)"')
# What git and `hf download` keep in a copy of a repository.
_OF_A_CLONE = (".git", ".gitattributes", ".gitignore", ".cache")


def model_card(
    saved: SavedModel, metadata: Metadata[Any], usage: str = USAGE, library: str = "fairseq-cbsum"
) -> str:
    """The card of a model. ``usage`` says in Markdown how to load it with the ``library``."""
    path, state = saved
    if path.is_dir():
        old = read_exactly(path / CARD) if (path / CARD).is_file() else ""
        # Another's card of a pretrained model does not say how to use this export.
        keeps = old and (usage == USAGE or "<!-- cbsum " in old)
        return old if keeps else card_text({}, _UNKNOWN, _UNKNOWN, usage, library)
    pretrained, sizes = getattr(metadata.config, "pretrained", None), {}
    # Such a model has no words by which its data folder could be told from another.
    if pretrained:
        sizes = pretrained.pairs
    else:
        data = formats.find_data(metadata.task_flags, path, metadata.vocabulary.words)
        with contextlib.suppress(CbsumError):
            sizes = data.count_splits() if data else {}
    path = path.resolve()
    return card_text(sizes, _recipe(state, path), _scores(state, path), usage, library)


def card_text(
    sizes: Mapping[str, int],
    recipe: str,
    scores: str,
    usage: str = USAGE,
    library: str = "fairseq-cbsum",
) -> str:
    """A card for data with these ``sizes`` of its splits. The sections are Markdown."""
    data = "\n".join(f"- {split}: {size:,} pairs" for split, size in sizes.items()) or _UNKNOWN
    sections = {"Use": usage, "Data": data, "Recipe": recipe, "Scores": scores}
    parts = [_HEAD.format(library), *(f"## {name}\n\n{x}\n" for name, x in sections.items())]
    return _with_checksum("\n".join(parts))


def check_export_folder(
    folder: Path, command: str, files: Sequence[str], overwrite: bool, card: str = ""
) -> None:
    """``check_destination`` for ``files`` and a new ``card``. A clone's own files stay."""
    old = read_exactly(folder / CARD) if (folder / CARD).is_file() else card
    if old not in (card, _with_checksum(old.rpartition("\n<!--")[0])):
        raise CbsumError(f"{folder / CARD} was written or edited by hand; move it away first")
    check_destination(folder, command, [*files, CARD], overwrite, keeps=_OF_A_CLONE)


def _with_checksum(text: str) -> str:
    """By this a later export knows whether the user has edited the card."""
    return f"{text}\n<!-- cbsum {hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def _recipe(state: Mapping[str, Any], path: Path) -> str:
    from fairseq_cbsum.checkpoints.checkpoint import load_safely

    if "optimizer_name" not in state["optimizer_history"][-1]:
        return "The weights were imported, and not trained further."
    runs = [state]
    if path.with_name("stage.json").is_file() and path.parent.name in _STAGES:
        stages = _STAGES[: _STAGES.index(path.parent.name)]
        earlier = (path.parents[1] / stage / "checkpoint_last.pt" for stage in stages)
        runs[:0] = [load_safely(str(file)) for file in earlier if file.is_file()]
    updates = state["extra_state"].get("averaged") or [formats.count_updates(state)]
    origin = f"the average of {len(updates)} checkpoints" if len(updates) > 1 else "those"
    lines = [f"The weights are {origin} of the last run's update {', '.join(map(str, updates))}."]
    if updates == [0]:
        lines = ["The last run never beat the weights that it started from, so these are those."]
    if state["extra_state"].get("is_ema"):
        lines.append("They are the moving average that `--store-ema` keeps.")
    if flags_of(runs[0], "checkpoint").get("finetune_from_model"):
        lines.append("Training started from an earlier model.")
    lines.append("These are the main flags of each run of `fairseq-train`, in order:")
    # An indented line is code, so no flag's value can become a link or a tag.
    return "\n\n    ".join([" ".join(lines), *map(_main_flags, runs)])


def _main_flags(state: Mapping[str, Any]) -> str:
    words = []
    for part, name in _PARTS.items():
        words += [flag_name(name), str(flags_of(state, part)["_name"])]
    flags: dict[str, Any] = {}
    # A part without a dataclass has a copy of all flags. The other parts decode or evaluate.
    for part in (*_PARTS, "common", "distributed_training", "dataset", "optimization"):
        flags |= {name: x for name, x in flags_of(state, part).items() if x is not None}
    # The model completes the sizes that the task was not given.
    metadata = formats.fairseq_metadata(state.get("task_state"), "the checkpoint")
    config = vars(metadata.config) if metadata else flags_of(state, "model")
    flags |= {name: config[name] for name in ("vocab_size", *LENGTH_FLAGS) if config.get(name)}
    if metadata and metadata.config.pretrained:
        flags["source_prefix"] = metadata.config.pretrained.source_prefix
    if flags.get("pretrained") and _is_of_the_hub(flags["pretrained"]):
        words += ["--pretrained", flags["pretrained"]]
    for name in _FLAGS.split():
        value = flags.get(name) if flags.get("rl_lambda") or not name.startswith("rl_") else None
        if value is True:
            words.append(flag_name(name))
        elif value is not False and value not in (None, ""):
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            words += [flag_name(name), text]
    return printable(shlex.join(words))


def _is_of_the_hub(name: str) -> bool:
    """Only the hub's cache can tell ``owner/name`` from the path of a folder that has gone."""
    with contextlib.suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    return False


def _scores(state: Mapping[str, Any], path: Path) -> str:
    """A checkpoint has the figure by which the best is chosen, and its log may have more."""
    figure, split = state["extra_state"].get("val_loss"), flags_of(state, "dataset")["valid_subset"]
    if figure is None or not split.startswith(("valid", "dev")):
        return _UNKNOWN
    name = re.sub(r"\W", "_", flags_of(state, "checkpoint")["best_checkpoint_metric"])
    scores, log = {}, path.with_name("train.log")
    for line in log.read_text("utf-8", "replace").splitlines() if log.is_file() else ():
        is_then = f'"valid_num_updates": "{formats.count_updates(state)}"' in line
        if is_then and f'"valid_{name}": "{figure}"' in line:
            scores = dict(_LOGGED_SCORE.findall(line))
    rows = [f"- validation `{x}`: {value}" for x, value in (scores | {name: figure}).items()]
    return "\n".join(["Training measured these on validation data, and not on test data.\n", *rows])
