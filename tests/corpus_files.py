"""Made-up records in each of the formats that users have, and a look into data folders."""

import bz2
import csv
import gzip
import html
import io
import json
import logging
import lzma
import tarfile
import zipfile

from backports import zstd

from commands import cbsum
from fairseq_cbsum.config import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import read_pairs

# Each is an article and the sentences of its summary.
RECORDS = [
    ('Café Noir shut, AT&T said; "no more", it wrote.', ["Café Noir shut.", "AT&T said so."]),
    ('"Why?" asked Zoë <b>twice</b>. It cost €5.', ["Zoë asked why."]),
    ("The Brûlé river rose – by 2,5 m – at dawn.", ["“It rose,” they say.", "Nobody left."]),
]


def read(*paths, summaries="required", **options):
    return list(read_pairs([*map(str, paths)], summaries, ReadOptions(**options)))


def notes(caplog, read_all):
    """What ``read_all`` gives, and the distinct lines that it logs."""
    with caplog.at_level(logging.INFO, "fairseq_cbsum"):
        return read_all(), list(dict.fromkeys(caplog.messages))


def texts(*paths, **options):
    """In the form of RECORDS."""
    return [(x.article, "\n".join(x.summaries).split("\n")) for x in read(*paths, **options)]


def rows(records=RECORDS, names=("article", "summary")):
    return [dict(zip(names, (text, "\n".join(lines)), strict=True)) for text, lines in records]


def jsonl(records=RECORDS, **options):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows(records, **options))


def table(records=RECORDS, names=("article", "summary"), **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, names, **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows(records, names))
    return text.getvalue()


def story(article, sentences):
    return article + "".join(f"\n\n@highlight\n\n{sentence}" for sentence in sentences)


def stories(records=RECORDS):
    return {f"stories/{n}.story": story(*record) for n, record in enumerate(records)}


def tagged(sentences, tag):
    return " ".join(f"<{tag}> {sentence} </{tag}>" for sentence in sentences)


def parallel(source, target, join=" ".join, records=RECORDS):
    return {
        source: "".join(f"{article}\n" for article, _ in records),
        target: "".join(f"{join(sentences)}\n" for _, sentences in records),
    }


def see_bin(records=RECORDS):
    def field(number, content):
        size, length = len(content), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    def feature(name, text):
        return field(1, field(1, name) + field(2, field(1, field(1, text.encode()))))

    examples = (
        field(1, feature(b"abstract", tagged(sentences, "s")) + feature(b"article", article))
        for article, sentences in records
    )
    return b"".join(len(example).to_bytes(8, "little") + example for example in examples)


def duc_document(name, body):
    return (
        f"<DOC>\n<DOCNO> {name} </DOCNO>\n<HEAD>Not this</HEAD>\n<TEXT>\n{body}\n</TEXT>\n</DOC>\n"
    )


def duc_reference(name, text):
    attributes = f'DOCSET="d1"\nTYPE="PERDOC"\nSIZE="100"\nDOCREF=" {name}"\nSUMMARIZER="A"'
    return f"<SUM\n{attributes}>\n{text}\n</SUM>\n"


def duc(records=RECORDS):
    files = {"duc/summaries/d1a/perdocs": ""}
    for n, (article, sentences) in enumerate(records):
        files[f"duc/docs/d1/XY-{n}"] = duc_document(f"XY-{n}", html.escape(article))
        files["duc/summaries/d1a/perdocs"] += duc_reference(f"XY-{n}", "\n".join(sentences))
    return files


def parquet(records=RECORDS):
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows(records)), file)
    return file.getvalue()


def arrow(records=RECORDS, kind="new_stream"):
    import pyarrow

    file, table = io.BytesIO(), pyarrow.Table.from_pylist(rows(records))
    with getattr(pyarrow.ipc, kind)(file, table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


def workbook(**sheets):
    import openpyxl

    file, book = io.BytesIO(), openpyxl.Workbook()
    book.remove(book.active)
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def tar(files, mode="w:gz"):
    """The files are stored in the reverse of their order."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in reversed(files.items()):
            archive.writestr(name, content)
    return packed.getvalue()


def save(folder, files):
    """Returns the first file, or the folder that it is in."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder / next(iter(files)).partition("/")[0]


def preprocess(path, destination, flags=""):
    return cbsum(f"preprocess --train '{path}' --destdir '{destination}' {flags}")


def stored(path, split):
    """The folder's articles and summaries as text."""
    folder = DataFolder(str(path))
    symbols = [*CONTROL_SYMBOLS, *WordList.read(folder.dictionary).words]
    sides = [[side[i].tolist() for i in range(len(side))] for side in folder.open_split(split)]
    assert all(ids[-1] == EOS for side in sides for ids in side)
    return [[" ".join(symbols[i] for i in ids[:-1]) for ids in side] for side in sides]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


ROWS = rows()
NEWSROOM = {"url": "u", "archive": "a", "title": "T", "date": "2016", "density_bin": "mixed"}
SCITLDR = [{"source": [a], "paper_id": "p", "target": ["\n".join(s)]} for a, s in RECORDS]
COLUMNS = {name: {str(n): row[name] for n, row in enumerate(ROWS)} for name in ROWS[0]}
CELLS = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
FORMATS = {
    "jsonl": {"my file.jsonl": jsonl()},
    "jsonl named json": {"a.json": jsonl()},
    "other names": {"a": jsonl(names=(" Document", "HIGHLIGHTS"))},
    "newsroom": {
        "dev.jsonl.gz": gzip.compress(
            "\n".join(
                json.dumps(NEWSROOM | row) for row in rows(names=("text", "summary"))
            ).encode()
        )
    },
    "scitldr": {"a": "\n".join(map(json.dumps, SCITLDR))},
    "sentence lists": {"a": json.dumps([{"article": a, "summary": s} for a, s in RECORDS])},
    "json": {"a": json.dumps(ROWS, indent=1)},
    "json under a key": {"a.json": json.dumps({"version": "1.0", "data": ROWS})},
    "json by column": {"a.json": json.dumps(COLUMNS)},
    "json by id": {"a": json.dumps(dict(enumerate(ROWS)), indent=1)},
    "csv": {"a.csv": table()},
    "csv without a name": {"a": table(delimiter=";")},
    "tsv": {"a.tsv.xz": lzma.compress(table(delimiter="\t").encode())},
    "parquet": {"a": parquet()},
    "packed parquet": {"a.parquet.gz": gzip.compress(parquet())},
    "feather": {"a": arrow(kind="new_file")},
    "saved dataset": {
        "d/cache-1f.arrow": arrow(RECORDS[:1]),
        "d/data-00000-of-00002.arrow": arrow(RECORDS[:2]),
        "d/data-00001-of-00002.arrow": arrow(RECORDS[2:]),
        "d/dataset_info.json": '{"description": ""}',
        "d/state.json": '{"_data_files": []}',
    },
    "xlsx": {"a.xlsx": workbook(notes=[["By hand"]], pairs=[["A title"], [], *CELLS])},
    "xlsx without a name": {"a": workbook(pairs=CELLS)},
    "gem": {
        "a": json.dumps([x | {"references": []} for x in rows(names=("document", "target"))]),
    },
    "python's lists": {"a.csv": table([(str([a]), [str(s)]) for a, s in RECORDS])},
    "bin": {"a": see_bin()},
    "bin chunks": {
        "chunked/train_000.bin": see_bin(RECORDS[:2]),
        "chunked/train_001.bin.bz2": bz2.compress(see_bin(RECORDS[2:])),
        "chunked/vocab": "the 3\n",
    },
    "stories": stories() | {"stories/README": "Read me.", "stories/.DS_Store": b"\0\0\1"},
    "tgz": {"a.tgz": tar(stories() | {"stories/._0.story": b"\0\5"})},
    "tar.zst": {"a": zstd.compress(tar(stories(), "w"))},
    "zip": {"a.zip": zipped(stories())},
    "nested": {"a.zip": zipped({"inner.tgz": tar(stories())})},
    "bart": parallel("train.source", "train.target"),
    "opennmt": parallel("a.txt.src", "a.txt.tgt.tagged", lambda s: tagged(s, "t")),
    "prefixed": parallel("d/src-a.txt", "d/tgt-a.txt", lambda s: tagged(s, "s")),
    "duc": duc(),
    "duc archive": {"a.tgz": tar(duc())},
}
