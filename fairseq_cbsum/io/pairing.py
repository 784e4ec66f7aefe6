"""Which summary belongs to which reference and article. Every command pairs through here."""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.options import Notes
from fairseq_cbsum.io.texts import Texts


def pair_up(test_set: Sequence[Texts], systems: Sequence[Texts], notes: Notes) -> list[Texts]:
    """The files of ``test_set`` and ``systems``, with the same example at the same position.

    The first file that has ids sets the order, and the others that have ids are matched with it
    by them. A file without ids is taken to be in that order. fairseq's ids are positions in its
    data folder, so they are only ever compared with fairseq's.

    Raises:
        CbsumError: If the files differ in their ids or lengths.
    """
    files = _with_other_ids([*test_set, *systems], notes)
    test_set = files[: len(test_set)]
    first = next((file for file in files if _has_names(file)), files[0])
    # Beside a test set without ids, each system may have ids of its own making.
    may_differ = bool(test_set) and _has_names(first) and not any(map(_has_names, test_set))
    size = max(map(_size, files))
    paired: list[Texts] = []
    for file in files:
        positions = _positions_by_id(first, file, may_differ)
        paired.append(file.select(positions) if positions else _without_blank_end(file, size))
        if len(paired[-1].examples) != len(paired[0].examples):
            counts = _counts(paired[-1], paired[0])
            raise CbsumError(f"{counts}; they must have one each per example")
        if may_differ and positions and positions != sorted(positions):
            notes.add(f"put in the order of {first.path}, by the ids", file.path)
        elif _has_names(file) and (may_differ or not positions):
            notes.add(f"paired by position, since {files[0].path} does not have its ids", file.path)
    from_fairseq = [file for file in files if file.format == "fairseq"]
    for file in from_fairseq if len(from_fairseq) < len(files) else ():
        _check_no_gaps(file)
    return paired


def example_ids(files: Sequence[Texts]) -> list[str]:
    """Names for paired examples: their own ids, else fairseq's, else line numbers from 1."""
    for file in sorted(files, key=lambda file: (file.format == "fairseq", file.numbered)):
        if file.ids:
            return file.ids
    return [str(number + 1) for number in range(len(files[0].examples))]


def _with_other_ids(files: list[Texts], notes: Notes) -> list[Texts]:
    """A field such as ``doc_id`` serves as the ids if files hold its values in different orders."""
    for name in dict.fromkeys(name for file in files for name in file.other_ids):
        first, *others = (file.other_ids[name] for file in files if name in file.other_ids)
        are_ids = None not in first and len(set(first)) == len(first)
        if are_ids and any(x != first and set(x) == set(first) for x in others):
            notes.add(f'the examples are paired by the field "{name}"', files[0].path)
            return [
                replace(file, ids=[*map(str, ids)]) if (ids := file.other_ids.get(name)) else file
                for file in files
            ]
    return files


def _has_names(file: Texts) -> bool:
    return bool(file.ids) and file.format != "fairseq"


def _size(file: Texts) -> int:
    """The number of examples, not counting blank lines that end a text file."""
    size = len(file.examples)
    while file.format == "text" and size > 1 and file.examples[size - 1] == [""]:
        size -= 1
    return size


def _without_blank_end(file: Texts, size: int) -> Texts:
    """A blank last line is an empty summary only if another file has an example there."""
    return file.select(range(size)) if len(file.examples) > size else file


def _positions_by_id(first: Texts, file: Texts, may_differ: bool) -> list[int] | None:
    """Where ``file`` has each example of ``first``, or None if the ids cannot tell."""
    if not first.ids or not file.ids or _has_names(first) != _has_names(file):
        return None
    positions, wanted = _positions(file.ids), _positions(first.ids)
    if positions.keys() != wanted.keys():
        # A file's name pads its number with zeros, and a spreadsheet drops them.
        short = [_positions([*map(_unpadded, ids)]) for ids in (file.ids, first.ids)]
        if [*map(len, short)] == [len(positions), len(wanted)]:
            positions, wanted = short
    if positions.keys() == wanted.keys():
        return [positions[name] for name in wanted]
    if may_differ or ((first.numbered or file.numbered) and positions.keys().isdisjoint(wanted)):
        return None
    strays = [
        f"{len(names):,} only in {path}, such as {names[0]!r}"
        for path, names in (
            (file.path, [file.ids[i] for name, i in positions.items() if name not in wanted]),
            (first.path, [first.ids[i] for name, i in wanted.items() if name not in positions]),
        )
        if names
    ]
    raise CbsumError(f"{_counts(file, first)}, and the ids differ: {'; '.join(strays)}")


def _positions(ids: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(ids)}


def _unpadded(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name


def _check_no_gaps(file: Texts) -> None:
    for position, name in enumerate(file.ids or ()):
        if name != str(position):
            raise CbsumError(
                f"{file.path}: has {len(file.examples):,} examples but no example {position}, "
                "so it cannot be matched by position; is it one shard, or were inputs skipped?"
            )


def _counts(file: Texts, other: Texts) -> str:
    return (
        f"{file.path} has {len(file.examples)} summaries and {other.path} has {len(other.examples)}"
    )
