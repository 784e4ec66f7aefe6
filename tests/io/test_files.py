import bz2
import gzip
import lzma
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum
from fairseq_cbsum import CbsumError
from fairseq_cbsum.io.files import ReadOptions, read_lines

LINES = ["Café “Noir” – open", "", "AT&T <b> costs €5"]
PRINTABLE = st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n\ufeff")


def texts(path, **options):
    return [line.text for line in read_lines(path, ReadOptions(**options))]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_settles_the_encoding(tmp_path, encoding, end):
    (tmp_path / "f").write_bytes(("\ufeff" + end.join(LINES)).encode(encoding))
    assert texts(tmp_path / "f") == texts(tmp_path / "f", encoding="cp1250") == LINES


@pytest.mark.parametrize("library", [gzip, lzma, bz2])
def test_compression_is_found_from_the_content_and_a_cut_is_named(tmp_path, library):
    packed = library.compress("\n".join(LINES).encode())
    (tmp_path / "f.txt").write_bytes(packed)
    assert texts(tmp_path / "f.txt") == LINES
    (tmp_path / "f.txt").write_bytes(packed[:-9])
    with pytest.raises(CbsumError, match=r"f\.txt.*cut short"):
        texts(tmp_path / "f.txt")


@given(st.lists(st.text(PRINTABLE | st.sampled_from("\u2028\x85\f\u0301"))))
def test_every_line_comes_back_as_one_line_in_nfc(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes("".join(f"x{line}\n" for line in written).encode())
    assert texts(path) == [unicodedata.normalize("NFC", f"x{line}") for line in written]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("Это русский текст".encode("cp1251"), "UTF-8"), (b"a\0b", "NUL"), (b"x" * 99, "limit")],
)
def test_a_line_that_is_no_text_is_named(tmp_path, content, cause):
    (tmp_path / "f").write_bytes(b"fine\n" + content)
    with pytest.raises(CbsumError, match=f"f, line 2: .*{cause}"):
        texts(tmp_path / "f", max_record_size=50)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Żółw śpi."),
        ("windows-1254", "Ağaç yeşil."),
        ("mac_roman", "Un été gâché."),
        ("cp850", "Señor Müller."),
        ("gb18030", "今天下雨。"),
        ("utf-16-be", "It rained."),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_another_encoding_is_refused_until_it_is_given(tmp_path, encoding, text, name):
    (tmp_path / name).write_bytes(f"text\n{text}".encode(encoding))
    command = f"baseline lead {tmp_path}/{name}"
    assert re.search(r"line [12]: .*--encoding", cbsum(command).refusal())
    assert text in cbsum(f"{command} --encoding {encoding}").succeeded().out


def test_the_line_is_named_however_late_it_comes(tmp_path):
    (tmp_path / "f").write_bytes(("é\n" * 40_000).encode() + "It’s".encode("cp1252"))
    with pytest.raises(CbsumError, match="line 40001: the text is not UTF-8"):
        texts(tmp_path / "f")


@pytest.mark.parametrize("flag", ["--encoding klingon", "--encoding idna", "--delimiter ';;'"])
def test_a_flag_that_can_read_no_file_is_refused(flag):
    assert flag.split()[0] in cbsum(f"baseline lead {__file__} {flag}").refusal()
