"""See et al.'s ``.bin``: for each record an 8-byte length, then a serialised ``tf.Example``.

Reading one takes little of the protocol buffers' wire format, since every message on the way
holds only fields of bytes::

    Example {1: Features {1: entry {1: name, 2: Feature {1: BytesList {1: text}}}}}
"""

import itertools
from collections.abc import Iterator

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.io.streams import DAMAGE, damaged

_LENGTH_BYTES = 8
_OF_BYTES = 2


def looks_like_bin(head: bytes) -> bool:
    """Whether a file that starts with ``head`` holds such records."""
    return head[4:9] == b"\0\0\0\0\n"


def read_bin(file: File) -> Iterator[Record]:
    """The records of ``file``, with a field for each feature that holds text."""
    offset = 0
    for number in itertools.count(1):
        place = f"{file.place}, record {number} at byte {offset}"
        try:
            if not (header := file.stream.read(_LENGTH_BYTES)):
                return
            length = int.from_bytes(header, "little")
            if len(header) < _LENGTH_BYTES or length >> 32:
                raise ValueError("no record's length is here")
            if length > file.limit:
                raise too_large(place, file.limit)
            content = file.stream.read(length)
            if len(content) < length:
                raise EOFError(f"{len(content):,} of the record's {length:,} bytes are there")
            fields = _parse_example(content)
        except UnicodeDecodeError:
            raise CbsumError(f"{place}: the text is not UTF-8") from None
        except (*DAMAGE, ValueError) as error:
            raise damaged(place, error) from error
        yield Record(place, fields)
        offset += _LENGTH_BYTES + length


def _parse_example(example: bytes) -> dict[str, str]:
    """The features that hold text."""
    fields = {}
    for entry in _at(example, 1, 1):
        name = b"".join(_at(entry, 1)).decode()
        if _at(entry, 2, 1):
            fields[name] = b"\n".join(_at(entry, 2, 1, 1)).decode()
    return fields


def _at(message: bytes, *numbers: int) -> list[bytes]:
    """The contents of the nested fields with these ``numbers``."""
    found = [message]
    for wanted in numbers:
        found = [value for part in found for number, value in _fields(part) if number == wanted]
    return found


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        length, position = _varint(message, position)
        if key & 7 != _OF_BYTES or position + length > len(message):
            raise ValueError("not a tf.Example")
        yield key >> 3, message[position : position + length]
        position += length


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("not a tf.Example")
