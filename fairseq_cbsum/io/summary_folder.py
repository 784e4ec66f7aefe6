"""Folders with one file a summary and one sentence a line, as pyrouge takes them."""

import re
from pathlib import Path

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import LEFT_BY_THE_DESKTOP
from fairseq_cbsum.io.generate_output import is_generate_output
from fairseq_cbsum.io.lines import read_text
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.order import by_number

_REFERENCE_LETTER = re.compile(r"(?<=[._-])[A-Z]([._-]|$)")
_LAST_NUMBER = re.compile(r"(\d+)(?=\D*$)")
_HTML_SENTENCE = re.compile(r'<a [^>]*name="\d+">\[\d+\]</a>\s+<a href="#\d+" id=\d+>(.*)</a>')


def files_by_id(folder: str) -> dict[str, list[Path]]:
    """The folder's files under their ids, in numerical order.

    If the names differ only in their last number, and in a capital letter that tells several
    references apart (``text.A.007.txt``), that number is the id. If not, the id is the name
    without that letter and the extension.
    """
    with file_errors(folder):
        files = sorted(
            file for file in Path(folder).iterdir() if not LEFT_BY_THE_DESKTOP.fullmatch(file.name)
        )
    stems = [file.name if file.suffix[1:].isdigit() else file.stem for file in files]
    ids = [_REFERENCE_LETTER.sub("", stem).rstrip("._-") for stem in stems]
    if len({_LAST_NUMBER.sub("#", name) for name in ids}) == 1:
        ids = [number[1] if (number := _LAST_NUMBER.search(name)) else name for name in ids]

    groups: dict[str, list[Path]] = {}
    for name, file in zip(ids, files, strict=True):
        groups.setdefault(name, []).append(file)
    return {name: groups[name] for name in by_number(list(groups))}


def read_summary_file(file: Path, options: ReadOptions) -> str:
    """The file's sentences, one a line, also if pyrouge has converted it to HTML."""
    lines = read_text(file, options.max_record_size, options).split("\n")
    if any(map(is_generate_output, lines)):
        raise CbsumError(f"{file}: is the output of fairseq; give this file, and not its folder")
    converted = [match[1] for line in lines if (match := _HTML_SENTENCE.match(line))]
    return "\n".join(converted or lines)
