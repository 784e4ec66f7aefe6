"""A table's rows never shift, vanish or merge."""

import csv
import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from pyarrow import feather, parquet

import corpus_files as files
from commands import cbsum
from corpus_files import read, save
from fairseq_cbsum import CbsumError
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.reader import read_parts
from fairseq_cbsum.io.tables import parse_list

AWKWARD = st.sampled_from([*"ab =,;|\t\"'\n\r\\[]\u037e\u0301", "text", "id", "\r\n"])
ANY = st.lists(AWKWARD | st.characters(exclude_categories=["Cs"])).map("".join)
# XML cannot hold most control characters.
IN_XML = st.lists(AWKWARD | st.characters(exclude_categories=["C"])).map("".join)
LAST = ("The end.", "So it is.")


def cells(path):
    parts = read_parts([str(path)], ReadOptions(), [], "pairs")
    records = [record for part in parts for record in part.records]
    for record in records:
        if record.error:
            raise record.error
    return [list(record.fields.values()) for record in records]


def as_read(rows):
    """A list is read as one. Spaces around a cell and the kind of line end do not count."""

    def plain(cell):
        return re.sub(r"\r*\n|\r", "\n", str(cell).replace("\ufeff", "")).strip()

    return [
        [plain(x if isinstance(x, list) or parse_list(x) is None else parse_list(x)) for x in row]
        for row in rows
    ]


@given(
    st.lists(st.tuples(ANY, ANY), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 2),
)
@example([("a\rb\0", '"'), ("", ""), ('x\t"y"\nz', "s")], "\t", csv.QUOTE_MINIMAL, 2)
def test_what_csv_and_pandas_write_is_read_back(tmp_path_factory, rows, delimiter, quoting, width):
    names, rows = ["text", "summary"][:width], [row[:width] for row in [*rows, LAST]]
    # A repeated header is left out with a note, which is tested below.
    assume(as_read([names])[0] not in as_read(rows))
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([names, *rows])
    frame = pd.DataFrame(rows, columns=names).to_csv(sep=delimiter, quoting=quoting, index=False)
    for written in (text.getvalue(), frame):
        path = save(tmp_path_factory.getbasetemp(), {"a.csv": written})
        try:
            found = cells(path)
        except CbsumError as error:
            # Only a cell that holds a delimiter and a newline can pass for several rows.
            ambiguous = any(delimiter in x and "\n" in x for row in rows for x in row)
            assume(not (ambiguous and "whole row" in str(error)))
            raise
        assert as_read(found) == as_read(rows)


@given(st.lists(st.tuples(IN_XML, IN_XML), max_size=5))
@example([("=1+1", "N/A"), ("", ""), ("007", "")])
def test_what_openpyxl_writes_is_read_back(tmp_path_factory, rows):
    content = files.workbook(pairs=[("text", "summary"), *rows, LAST])
    path = save(tmp_path_factory.getbasetemp(), {"a.xlsx": content})
    assert as_read(cells(path)) == as_read([*rows, LAST])


@given(st.lists(st.text(AWKWARD.filter(lambda x: len(x) == 1) | st.characters())))
def test_lists_come_back_from_cells(texts):
    assert parse_list(str(texts)) == texts
    assert parse_list(str([texts, ["a"]])) == ([texts, ["a"]] if texts else None)
    assert parse_list(str(np.array(texts, dtype=object))) == texts


@pytest.mark.parametrize("cell", ["[1]", "['a'] or ['b']", "['a]", "[a]", '["a", 1]'])
def test_other_text_in_brackets_is_no_list(cell):
    assert parse_list(cell) is None


@pytest.mark.parametrize(
    ("text", "articles", "note"),
    [
        ('text\nA.\n""\n\nB.\n""\n\n', ["A.", "", "", "B.", ""], ""),
        ("text,summary\nA.,a\n,\n\nB.,b\n", ["A.", "", "B."], ""),
        ("text,summary\nA.,a\n,\n", ["A."], "left out the empty rows at the end"),
        ("id,text\n1,A.\n,\n2,B.\n", ["A.", "B."], "left out the empty rows"),
        ("text,summary\nA.,a\ntext,summary\nB.,b\n", ["A.", "B."], "repeat the header"),
        ("Export\ntext,summary\nA.,a\n", ["A."], "row 2 is the header"),
        ('text\tn\n"B a b c d\t2\nC a b c 4"\t3\n', ['"B a b c d', 'C a b c 4"'], ""),
        ('text,n\n"B, too.\nC.",3\n', ["B, too.\nC."], ""),
        ('text,n\n"B has 1,200.\nC.",3\n', ["B has 1,200.\nC."], ""),
    ],
)
def test_a_row_is_kept_or_a_note_says_why_not(tmp_path, caplog, text, articles, note):
    found, notes = files.notes(caplog, lambda: cells(save(tmp_path, {"a.csv": text})))
    assert [row[text.startswith("id")] for row in found] == articles
    assert [note in message for message in notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", '1,"A, b.",a\n2,"C\nd.",c\n', {}),
        ("a.txt", '1\tA, b.\ta\n2\t"C\nd."\tc\n', {}),
        ("a.csv", ',text,summary\n1,"A, b.",a\n2,"C\nd.",c\n', {}),
        ("a", '1^A, b.^a\n2^"C\nd."^c\n', {"delimiter": "^"}),
        ("a.xlsx", files.workbook(a=[[1, "A, b.", "a"], [2, "C\nd.", "c"]]), {}),
        ("a.csv", 'Nr,Inhalt,Kurz\n1,"A, b.",a\n2,"C\nd.",c\n', {}),
    ],
    ids=["csv", "tsv", "header", "delimiter", "xlsx", "unknown header"],
)
def test_columns_are_named_by_number(tmp_path, name, content, options):
    found = read(save(tmp_path, {name: content}), article_field="2", summary_field="3", **options)
    assert [pair[:2] for pair in found] == [("A, b.", ("a",)), ("C\nd.", ("c",))]


def test_pandas_numbers_in_a_header_are_names(tmp_path):
    path = save(tmp_path, {"a.csv": pd.DataFrame([LAST]).to_csv()})
    assert [x[:2] for x in read(path, article_field="0", summary_field="1")] == [
        (LAST[0], LAST[1:])
    ]


def test_a_delimiter_can_be_given_and_a_greek_question_mark_is_none(tmp_path):
    path = save(tmp_path, {"a": "text:summary\nΤι\u037e a;b:c\n"})
    lead = cbsum(f"baseline lead {path} --delimiter : -n 9").succeeded().out
    assert unicodedata.normalize("NFC", "Τι\u037e") in lead
    assert cells(save(tmp_path, {"a.csv": "text;summary\nΤι\u037e;c\n"})) == [["Τι\u037e", "c"]]


@pytest.mark.parametrize(
    "text",
    [
        'text,n\n"Go on,2\n\nA 4",3\n',
        'text;n\nA;"Go\nB;x\nC;4"\n',
        'text, n\n"Go on, 2\nA 4", 3\n',
        'text\tn\n"B.\t2\nC 4"\t3\n',
    ],
)
def test_a_stray_quote_joins_no_rows(tmp_path, text):
    with pytest.raises(CbsumError, match="line 2: a quote opens a cell"):
        cells(save(tmp_path, {"a.csv": text}))


def test_a_workbook_as_people_keep_it(tmp_path):
    content = files.workbook(
        May=[["text", "summary"], ["A_x0009__xD83D__xDE00_", "a", None, "check this"]],
        June=[["Date", "SUMMARY", "Text"], ["x", "#REF!", "B"], ["x", "=LEFT(C3,1)", "C"]],
        Costs=[["item", "price"], ["ink", 3]],
    )
    path = save(tmp_path, {"a.xlsx": content})
    assert [x[:2] for x in read(path)] == [("A\t😀", ("a",)), ("B", ()), ("C", ())]
    notes = cbsum(f"baseline lead {path}").succeeded().err
    assert 'left out "Costs"' in notes
    assert "#N/A" in notes


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_arrow_keeps_ids_of_any_kind_and_refuses_a_repeated_column(tmp_path, name):
    write = parquet.write_table if name == "a.parquet" else feather.write_feather
    columns = [["A."], [7], ["mine"], [b"\xff\1"], [b"\x89PNG"]]
    write(pa.table(columns, ["text", "doc_id", "ours", "id", "image"]), tmp_path / name)
    assert cells(tmp_path / name) == [["A.", 7, "mine", "ff01", None]]
    write(pa.table(columns[:3], ["text", "summary", "summary"]), tmp_path / name)
    with pytest.raises(CbsumError, match='two columns are named "summary"'):
        cells(tmp_path / name)
