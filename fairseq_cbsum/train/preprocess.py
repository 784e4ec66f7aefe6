"""Making a data folder from pairs: what ``cbsum preprocess`` does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_cbsum.checkpoints.export import is_export, read_description
from fairseq_cbsum.data.build import Built, FolderOptions, build_folder
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import FILES, DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import ReadOptions
from fairseq_cbsum.io.output import atomic_folder, check_destination, check_output_path
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.text.tokenizer import TextSettings, language_code, settings_for


def make_data_folder(
    destination: Path,
    splits: Mapping[str, Iterable[Pair]],
    options: FolderOptions,
    overwrite: bool = False,
    inputs: Sequence[str] = (),
    progress: Callable[[int], object] = lambda count: None,
) -> Built:
    """Write a data folder, whole or not at all.

    Args:
        destination: The folder to make.
        splits: The pairs of ``train``, ``train1``, ``valid`` and ``test``, or of some of them.
        options: How to turn them into ids.
        overwrite: Whether an earlier data folder may be replaced.
        inputs: The paths that the pairs and the vocabulary come from, which never are.
        progress: Is told of each further number of pairs.

    Returns:
        The dictionary, the text settings and a report for each split.

    Raises:
        CbsumError: If the pairs cannot be read, or the destination is not to be written.
    """
    if "train" not in splits and not (options.vocabulary and splits):
        raise CbsumError("give --train, or else --vocab with --valid or --test")
    if "train1" in splits and ("train" not in splits or options.shares):
        raise CbsumError("--train1 adds to the pairs of --train, and does not go with --split")
    if options.shares and "train" not in splits:
        raise CbsumError("--split divides the files of --train; give those")
    if twice := sorted((options.shares or {}).keys() & splits.keys() - {"train"}):
        raise CbsumError(f"--{twice[0]} is given, so its share in --split must be 0")
    if options.write_held_out and not options.shares:
        raise CbsumError("--write-held-out writes what --split holds out; give that too")
    if options.vocabulary and options.merges:
        raise CbsumError("--bpe would make a new vocabulary; --vocab brings its own subwords")
    check_destination(destination, "cbsum preprocess", FILES, overwrite)
    for name in FILES:
        if (destination / name).exists():
            check_output_path(destination / name, inputs)
    with atomic_folder(destination, FILES) as draft:
        return build_folder(draft, splits, options, progress)


def choose_vocabulary(
    path: str | None, lang: str | None, style: str | None, lowercase: bool, reading: ReadOptions
) -> tuple[WordList | None, TextSettings]:
    """Find the words that a new dictionary starts with, and the text settings that go with them.

    Args:
        path: An exported model, a data folder, a file of words and counts, or None.
        lang: The language that the user asked for, if any.
        style: The style of tokenising that they asked for, if any.
        lowercase: Whether they asked for lower case.
        reading: How to decode a file of words and counts.

    Returns:
        The words at ``path``, or None without one, and the settings.

    Raises:
        CbsumError: If ``path`` has no vocabulary, or was made with other settings.
    """
    given = {"lang": lang and language_code(lang), "style": style, "lowercase": lowercase}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value}
    if not path:
        return None, TextSettings(**chosen)
    words, stored = _read_vocabulary(Path(path), reading)
    settings = replace(settings_for(stored, words.words), pretokenized=False)
    for name, value in chosen.items() if stored else ():
        if value != (own := getattr(settings, name)):
            made = f"with --{name} {own}" if own else f"without --{name}"
            raise CbsumError(f"{path} was made {made}, and --vocab keeps that; leave out --{name}")
    return words, replace(settings, **chosen)


def _read_vocabulary(path: Path, reading: ReadOptions) -> tuple[WordList, TextSettings | None]:
    if is_export(path):
        description = read_description(path)
        return description.vocabulary.counted(), description.text
    if path.suffix == ".pt" or (path.is_dir() and any(path.glob("checkpoint*.pt"))):
        raise CbsumError(f"--vocab {path}: give that model's data folder, or its `cbsum export`")
    if path.is_dir():
        earlier = DataFolder(path)
        return earlier.marked_words(), earlier.text_settings
    return WordList.read_foreign(path, reading).counted(), None
