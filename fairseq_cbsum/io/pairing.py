"""Which summary belongs to which reference."""

from collections.abc import Sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.summaries import Texts


def pair_up(files: Sequence[Texts]) -> list[Texts]:
    """The ``files``, with the same example at the same position.

    Files that both have ids are matched by id, and others by position. fairseq's ids are
    positions in its data folder, so they are only ever compared with fairseq's.
    """
    # A file with ids leads, so that all others that have ids are matched by them.
    references = next((file for file in files if file.ids and file.format != "fairseq"), files[0])
    size = max(map(_size, files))
    trimmed = _without_blank_end(references, size)
    paired = []
    for system in files:
        if _have_comparable_ids(system, references):
            paired.append(_in_order_of(references, system))
            continue
        paired.append(_without_blank_end(system, size))
        if len(paired[-1].examples) != len(trimmed.examples):
            raise CbsumError(f"{_counts(paired[-1], trimmed)}; they must have one each per example")
        _check_no_gaps(system)
        _check_no_gaps(references)
    return paired


def example_ids(files: Sequence[Texts]) -> list[str]:
    """Names for paired examples: their own ids, else fairseq's, else line numbers from 1."""
    for file in sorted(files, key=lambda file: file.format == "fairseq"):
        if file.ids:
            return file.ids
    return [str(number + 1) for number in range(len(files[0].examples))]


def _size(file: Texts) -> int:
    """The number of examples, not counting blank lines that end a text file."""
    size = len(file.examples)
    while file.format == "text" and size > 1 and file.examples[size - 1] == [""]:
        size -= 1
    return size


def _without_blank_end(file: Texts, size: int) -> Texts:
    """A blank last line is an empty summary only if another file has an example there."""
    return file.select(range(size)) if len(file.examples) > size else file


def _have_comparable_ids(first: Texts, second: Texts) -> bool:
    same_kind = (first.format == "fairseq") == (second.format == "fairseq")
    return bool(first.ids and second.ids and same_kind)


def _in_order_of(references: Texts, system: Texts) -> Texts:
    positions = {name: position for position, name in enumerate(system.ids or ())}
    wanted = dict.fromkeys(references.ids or ())
    if positions.keys() != wanted.keys():
        strays = [
            f"{len(names):,} only in {file.path}, such as {names[0]!r}"
            for file, names in (
                (system, [name for name in positions if name not in wanted]),
                (references, [name for name in wanted if name not in positions]),
            )
            if names
        ]
        raise CbsumError(f"{_counts(system, references)}, and the ids differ: {'; '.join(strays)}")
    return system.select(positions[name] for name in wanted)


def _check_no_gaps(file: Texts) -> None:
    if file.format != "fairseq":
        return
    for position, name in enumerate(file.ids or ()):
        if name != str(position):
            raise CbsumError(
                f"{file.path}: has {len(file.examples):,} examples but no example {position}, "
                "so it cannot be matched by position; is it one shard, or were inputs skipped?"
            )


def _counts(system: Texts, references: Texts) -> str:
    return (
        f"{system.path} has {len(system.examples)} summaries and "
        f"{references.path} has {len(references.examples)}"
    )
