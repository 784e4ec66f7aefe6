"""Standard input as one article a line, of which none is read before it is asked for."""

import io
import itertools
import re
import sys
from collections.abc import Iterator

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Field, article_text, record_id
from fairseq_cbsum.io.jsonl import parse_records
from fairseq_cbsum.io.lines import Line, too_large
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.text.characters import normalized

_PLACE = "standard input"
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_UNDECODED = re.compile("[\0\udc80-\udcff]")


def read_piped_lines(options: ReadOptions) -> Iterator[Pair | CbsumError]:
    """For each line its article, or what is wrong with it. A line may be a JSON object."""
    limit = options.max_record_size
    stream = io.TextIOWrapper(
        sys.stdin.buffer, options.encoding or "utf-8", "surrogateescape", "\n"
    )
    try:
        for number in itertools.count(1):
            if not (text := stream.readline(limit + 3)):
                return
            rest = text
            while len(rest) == limit + 3 and not rest.endswith("\n"):
                rest = stream.readline(limit + 3)
            try:
                yield _pair(Line(number, text.removeprefix("\ufeff").rstrip("\r\n")), options)
            except CbsumError as error:
                yield error
    except UnicodeError:
        raise CbsumError(f"{_PLACE}: the text is not {options.encoding}") from None
    finally:
        stream.detach()


def _pair(line: Line, options: ReadOptions) -> Pair:
    place = f"{_PLACE}, line {line.number}"
    if len(line.text) > options.max_record_size:
        raise too_large(place, options.max_record_size)
    if _UNDECODED.search(line.text):
        encoding = options.encoding or "UTF-8"
        raise CbsumError(f"{place}: the text is not {encoding}; name its encoding with --encoding")
    if not _JSON_OBJECT.match(line.text):
        return Pair(normalized(line.text), (), layout="plain")
    (record,) = parse_records(_PLACE, [line])
    if record.error:
        raise record.error
    key = Field("article", options.article_field).require(record)
    return Pair(article_text(record, key), (), record_id(record))
