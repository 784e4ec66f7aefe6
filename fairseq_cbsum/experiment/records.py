"""One run's results on disk. They hold figures and commands, and no text of the corpus."""

import contextlib
import functools
import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_cbsum import __version__
from fairseq_cbsum.analysis.json_file import member, read_json
from fairseq_cbsum.data.manifest import check_version
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file

FORMAT_VERSION = 1
_MAX_CHARACTERS = 100_000_000
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\deE.,\s]+\]")

Record = dict[str, Any]


def read_record(path: Path, key: str) -> Record | None:
    """The record, if there is one of the settings and data that ``key`` stands for."""
    if not path.exists():
        return None
    try:
        record = read_json(str(path), _MAX_CHARACTERS)
        version = member(record, "format_version", int, str(path))
        member(record, "figures", dict, str(path))
    except CbsumError as error:
        raise CbsumError(f"{error}; delete the file to make it again") from None
    check_version(version, FORMAT_VERSION, str(path))
    return record if record.get("key") == key else None


def write_record(path: Path, key: str, commands: Sequence[str], rest: Mapping[str, Any]) -> None:
    head = {"format_version": FORMAT_VERSION, "key": key, **provenance(), "commands": commands}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        print(dump({**head, **rest}), file=file)


def dump(value: Any) -> str:
    """Indented JSON, with each list of numbers on one line."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    return _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text)


@functools.cache
def provenance() -> dict[str, str | None]:
    """This package's version, and its commit if it runs from a checkout."""
    root, commit = Path(__file__).parents[2], None
    if (root / ".git").exists():
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with contextlib.suppress(FileNotFoundError):
            commit = subprocess.run(describe, cwd=root, capture_output=True, text=True).stdout
    return {"cbsum": __version__, "commit": (commit or "").strip() or None}
