"""What summarizing needs from one of fairseq's checkpoints."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_cbsum.data.exported import Description, Lengths, Shape
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.streams import DAMAGE
from fairseq_cbsum.plugin.checkpoints import DataStamp, Luggage, check_vocabulary, read_checkpoint
from fairseq_cbsum.plugin.model_flags import PLAIN
from fairseq_cbsum.recipes.run import FINAL
from fairseq_cbsum.text.settings import settings_for
from fairseq_cbsum.text.subwords import check_codes

_PREFERRED = (FINAL, "checkpoint_best.pt", "checkpoint_last.pt")


def find_checkpoint(path: Path) -> Path:
    """``path`` itself, or the checkpoint that a run with this ``--save-dir`` ended with."""
    if not path.is_dir():
        return path
    for name in _PREFERRED:
        if (path / name).is_file():
            return path / name
    if stages := sorted(path.glob("*/checkpoint_last.pt"), key=lambda file: file.stat().st_mtime):
        raise CbsumError(
            f"{path}: its training has not finished; give a stage's, such as {stages[-1]}"
        )
    raise CbsumError(f"{path}: holds neither a checkpoint nor an exported model")


def unpack_checkpoint(path: Path) -> tuple[Description, dict[str, Tensor]]:
    state = read_checkpoint(str(path))
    check_sums(path)
    flags, luggage = PLAIN | state["cfg"]["model"], Luggage.load(state.get("task_state"))
    stamp = DataStamp.load(flags, str(path), luggage.bpe_codes)
    shape = Shape(**{field.name: flags[field.name] for field in dataclasses.fields(Shape)})
    if luggage.vocabulary:
        dictionary, words = path, WordList.parse(luggage.vocabulary, path)
    else:
        dictionary = _find_dictionary(path, Path(stamp.dictionary))
        words = WordList.read(dictionary)
    check_vocabulary(flags, str(path), words, dictionary)
    words = words.first(shape.vocab_size)

    text = settings_for(stamp.text, words.words)
    if words.subword_scheme() and not text.bpe_codes:
        text = dataclasses.replace(text, bpe_codes=_outside_codes(path, state["cfg"].get("bpe")))
    lengths = stamp.lengths or _lengths_beside(dictionary, shape)
    weights = {name.removeprefix("summarizer."): value for name, value in state["model"].items()}
    return Description(shape, words, text, lengths), weights


def check_sums(path: Path) -> None:
    """A checkpoint is a zip archive, whose checksums torch writes but never reads."""
    if not zipfile.is_zipfile(path):
        return  # torch's older format has none.
    try:
        with zipfile.ZipFile(path) as archive:
            has_sums = any(member.CRC for member in archive.infolist())
            broken = archive.testzip() if has_sums else None
    except DAMAGE as error:
        raise CbsumError(f"{path}: cut short or damaged ({error})") from None
    if broken:
        raise CbsumError(f"{path}: damaged in its part {broken}")


def _find_dictionary(checkpoint: Path, named: Path) -> Path:
    """A checkpoint of format 1 has only the path of its dictionary."""
    above = (folder / named for folder in checkpoint.resolve().parents)
    for candidate in (checkpoint.with_name(named.name), named, *above):
        if candidate.is_file():
            return candidate
    raise CbsumError(f"{checkpoint} needs its dictionary {named}; copy that file beside it")


def _lengths_beside(dictionary: Path, shape: Shape) -> Lengths:
    try:
        summaries = DataFolder(dictionary.parent).open_split("train").summaries
    except CbsumError:
        summaries = None
    return Lengths.of(summaries.sizes) if summaries else Lengths(1, shape.max_target_positions)


def _outside_codes(checkpoint: Path, bpe: Any) -> str:
    """The codes of a model whose corpus was split into subwords by another tool."""
    file = Path((bpe or {}).get("bpe_codes") or "")
    if not file.is_file() or bpe.get("_name") != "subword_nmt":
        raise CbsumError(
            f"{checkpoint}: its corpus was split into subwords by another tool, whose codes it "
            "lacks; use fairseq-interactive with --bpe, or train on `cbsum preprocess --bpe`"
        )
    return check_codes(file.read_text(encoding="utf-8-sig", errors="replace"), str(file))
