"""The versioned JSON file that describes a data folder or an exported model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.settings import TextSettings
from fairseq_cbsum.text.subwords import check_codes

BPE_CODES = "bpe.codes"


def write(path: Path, version: int, settings: TextSettings, **fields: Any) -> None:
    """The subwords' codes go into a file beside ``path``, which subword-nmt can read."""
    manifest = {"format_version": version, **fields, "text": settings.to_json()}
    path.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    if settings.bpe_codes:
        path.with_name(BPE_CODES).write_bytes(settings.bpe_codes.encode())


@contextmanager
def read(path: Path, newest: int, cure: str) -> Iterator[tuple[dict[str, Any], TextSettings]]:
    """The fields and the settings. A field that the block misses or cannot use is reported."""
    try:
        manifest = json.loads(path.read_bytes())
        check_version(manifest["format_version"], newest, str(path))
        codes = ""
        if manifest["text"].get("bpe"):
            file = path.with_name(BPE_CODES)
            codes = check_codes(file.read_bytes().decode("utf-8-sig"), str(file))
        yield manifest, TextSettings.from_json(manifest["text"], codes)
    except OSError as error:
        raise CbsumError(f"{error.filename}: {error.strerror}; {cure}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CbsumError(f"{path}: damaged ({cause}); {cure}") from None


def check_version(version: int, newest: int, place: str) -> None:
    if version > newest:
        raise CbsumError(
            f"{place}: format version {version} needs a newer fairseq-cbsum; "
            f"this one reads up to {newest}"
        )
