import bz2
import gzip
import lzma
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum
from fairseq_cbsum import CbsumError
from fairseq_cbsum.io.lines import read_lines
from fairseq_cbsum.io.options import ReadOptions

LINES = ["Café “Noir” – open", "", "AT&T <b> costs €5"]
PRINTABLE = st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n\ufeff")


def texts(path, **options):
    return [line.text for line in read_lines(path, ReadOptions(**options))]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_any_encoding_and_line_end(tmp_path, encoding, end):
    (tmp_path / "f").write_bytes(end.join(LINES).encode(encoding))
    assert texts(tmp_path / "f") == LINES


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
    [("cp1250", "Żółw śpi."), ("cp1254", "Ağaç yeşil."), ("mac_roman", "Un été gâché.")],
)
def test_an_encoding_is_a_guess_until_it_is_given(tmp_path, encoding, text):
    (tmp_path / "a.csv").write_bytes(f"text\n{text}".encode(encoding))
    command = f"baseline lead {tmp_path}/a.csv"
    guessed = cbsum(command)
    assert "--encoding" in guessed.err
    assert "UTF-8" in guessed.err
    settled = cbsum(f"{command} --encoding {encoding}").succeeded()
    assert (text in settled.out, "--encoding" in settled.err) == (True, False)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_the_encoding_is_named_even_if_it_shows_late(tmp_path, encoding):
    written, options = ["plain"] * 20_000 + ["It’s"], ReadOptions()
    (tmp_path / "f").write_bytes("\n".join(written).encode(encoding))
    assert [line.text for line in read_lines(tmp_path / "f", options)] == written
    assert [encoding in note for note in options.notes] == [True]


def test_utf8_stays_utf8_beside_another_encoding(tmp_path):
    (tmp_path / "f").write_bytes("Zoë\n".encode() + "Zoë\n".encode("cp1252"))
    assert texts(tmp_path / "f") == ["Zoë", "Zoë"]
    with pytest.raises(CbsumError, match="line 2: the text is not utf-8"):
        texts(tmp_path / "f", encoding="utf-8")
    (tmp_path / "f").write_text("Żółw", encoding="utf-8")
    assert texts(tmp_path / "f", encoding="cp1250") == ["Żółw"]


@pytest.mark.parametrize("flag", ["--encoding klingon", "--encoding idna", "--delimiter ';;'"])
def test_a_flag_that_can_read_no_file_is_refused(flag):
    assert flag.split()[0] in cbsum(f"baseline lead {__file__} {flag}").refusal()
