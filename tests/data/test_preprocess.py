import json
import lzma
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum, program, write_records
from corpus_files import contents, preprocess, read, save, stored
from fairseq_cbsum import CbsumError
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.text.sentences import join_sentences, split_sentences

GOOD = {"article": "b a b c b a", "summary": "b a"}
OTHER = {"article": "c b a", "summary": "b"}


def test_the_dictionary_follows_the_training_split_and_holds_every_word(tmp_path):
    train = write_records(tmp_path / "train", [GOOD, OTHER])
    test = write_records(tmp_path / "test", [{"article": "z z z z z c", "summary": "z"}])
    cbsum(f"preprocess --train {train} --test {test} --destdir {tmp_path}/d").succeeded()
    assert WordList.read(DataFolder(f"{tmp_path}/d").dictionary).words == ["b", "a", "c", "z"]
    assert stored(tmp_path / "d", "test") == [["z z z z z c"], ["z"]]


def test_a_second_shard_counts_as_training(tmp_path):
    train, more = (
        [GOOD],
        [{"article": "z z z z z c", "summary": "z"}, {"article": "", "summary": "y"}],
    )
    train, more = write_records(tmp_path / "train", train), write_records(tmp_path / "more", more)
    command = f"preprocess --train {train} --train1 {more} --destdir {tmp_path}/d --overwrite"
    assert "dropped 1 with no article" in cbsum(command).succeeded().err
    # Only this word is in two training articles.
    assert WordList.read(DataFolder(f"{tmp_path}/d").dictionary).words[0] == "c"
    assert stored(tmp_path / "d", "train1") == [["z z z z z c"], ["z"]]
    cbsum(command.replace(f"--train1 {more}", "")).succeeded()
    assert DataFolder(tmp_path / "d").shards("train") == ["train"]
    assert "does not go with --split" in cbsum(f"{command} --split 80/10/10").refusal()


def test_raw_text_is_split_into_words_and_a_summarys_lines_stay_sentences(tmp_path):
    record = {"article": "Hello, <b>World</b>.", "summary": "One thing\nAnother thing."}
    train = write_records(tmp_path / "train", [record])
    cbsum(f"preprocess --train {train} --lowercase --destdir {tmp_path}/d").succeeded()
    (article,), (summary,) = stored(tmp_path / "d", "train")
    assert article.startswith("hello , ")
    assert article.replace(" ", "") == "hello,<b>world</b>."
    assert summary == "one thing . another thing ."


@given(st.lists(st.lists(st.sampled_from(["a", "u.s.", "?", ","]), min_size=1), min_size=1))
def test_joined_sentences_split_at_the_same_places(sentences):
    found = split_sentences(join_sentences(sentences))
    assert [[word for word in sentence if word != "."] for sentence in found] == sentences


def test_a_compressed_windows_file_gives_the_same_folder(tmp_path):
    clean = write_records(tmp_path / "clean.jsonl", [GOOD, GOOD])
    saved = "\r\n\r\n".join([json.dumps(GOOD)] * 2).encode("utf-8-sig")
    (tmp_path / "my file.xz").write_bytes(lzma.compress(saved))
    cbsum(f"preprocess --train {clean} --destdir {tmp_path}/a").succeeded()
    cbsum(f"preprocess --train '{tmp_path}/my file.xz' --destdir {tmp_path}/b").succeeded()
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"article": "cut', "JSON"),
        ("[1, 2]", "object"),
        ('{"article": "a", "headline of it": "b"}', "summary"),
        ('{"article": {"a": 1}, "summary": "b"}', "must be text"),
        ('{"article": "\\ud83d", "summary": "b"}', "surrogate"),
    ],
)
def test_a_broken_record_is_named_and_nothing_is_written(tmp_path, line, cause):
    train = write_records(tmp_path / "train.jsonl", [GOOD])
    (tmp_path / "valid.jsonl").write_text(f"{json.dumps(GOOD)}\n{line}\n")
    flags = f"--train {train} --valid {tmp_path}/valid.jsonl --destdir {tmp_path}/new/d"
    message = cbsum(f"preprocess {flags}").refusal()
    assert "valid.jsonl, line 2" in message
    assert cause in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["train.jsonl", "valid.jsonl"]


def test_a_missing_file_is_named_before_another_is_read(tmp_path):
    (tmp_path / "broken").write_text("{")
    flags = f"--train {tmp_path}/broken --test {tmp_path}/absent --destdir {tmp_path}/d"
    assert "absent: no such file" in cbsum(f"preprocess {flags}").refusal()


def test_a_folder_is_replaced_only_when_asked_and_never_with_a_users_files(tmp_path):
    command = f"preprocess --train {write_records(tmp_path / 't', [GOOD])} --destdir {tmp_path}/d"
    cbsum(command).succeeded()
    assert "--overwrite" in cbsum(command).refusal()
    write_records(tmp_path / "t", [{"article": "new", "summary": "new"}])
    cbsum(f"{command} --overwrite").succeeded()
    (tmp_path / "d/notes.txt").write_text("mine")
    assert "notes.txt" in cbsum(f"{command} --overwrite").refusal()
    assert stored(tmp_path / "d", "train") == [["new"], ["new"]]


def test_it_imports_neither_torch_nor_fairseq(tmp_path):
    train = write_records(tmp_path / "t", [GOOD])
    command = f"cbsum preprocess --train {train} --pretokenized --destdir {tmp_path}/d"
    log = program(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeded().err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "fairseq"}


@pytest.mark.parametrize("lang", ["xx", "jp", "english"])
def test_an_unknown_language_is_refused(tmp_path, lang):
    train = write_records(tmp_path / "t", [GOOD])
    assert repr(lang) in preprocess(train, tmp_path / "d", f"--lang {lang}").refusal()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_word_may_be_listed_again_as_fairseq_allows_it(tmp_path, end):
    train = write_records(tmp_path / "t", [GOOD])
    listed = "a 3\n</s> 2 #fairseq:overwrite\nb 2\na 1 #fairseq:overwrite\n"
    vocabulary = save(tmp_path, {"v": listed.replace("\n", end).encode()})
    preprocess(train, tmp_path / "d", f"--vocab {vocabulary}").succeeded()
    folder = DataFolder(tmp_path / "d")
    assert folder.dictionary.read_text() == f"{listed}c 0\n"
    # The later line has the id.
    assert folder.open_split("train").summaries[0].tolist() == [6, 7, 2]
    vocabulary = save(tmp_path, {"v": f"{listed}b 1"})
    assert "'b' twice" in preprocess(train, tmp_path / "e", f"--vocab {vocabulary}").refusal()


@pytest.mark.parametrize("references", [1, 2])
def test_the_held_out_text_can_be_written_in_the_order_of_its_split(tmp_path, references):
    records = [
        {"id": n, "article": f"a{n} é", "references": [f"s{n}", f"t{n}"][:references]}
        for n in range(20)
    ]
    train = write_records(tmp_path / "t", [{"id": "x", "article": "", "references": []}, *records])
    preprocess(train, tmp_path / "d", "--split 60/20/20 --write-held-out").succeeded()
    for split in ("valid", "test"):
        pairs = read(tmp_path / f"d/held-out.{split}.jsonl")
        assert [x.article for x in pairs] == stored(tmp_path / "d", split)[0]
        assert [[*x.summaries] for x in pairs] == [records[int(x.id)]["references"] for x in pairs]
    assert "--split" in preprocess(train, tmp_path / "e", "--write-held-out").refusal()


@pytest.mark.parametrize(
    "name",
    [
        "bpe.codes",
        "dict.article.txt",
        *(f"train.article-summary.summary.{x}" for x in ("bin", "idx")),
    ],
)
def test_a_damaged_file_of_a_data_folder_is_named(tmp_path, name):
    records = [{"article": f"abab abab {word}", "summary": "ab ab"} for word in "xy"]
    train = write_records(tmp_path / "t", records)
    preprocess(train, tmp_path / "d", "--bpe 2").succeeded()
    content = bytearray((tmp_path / "d" / name).read_bytes())
    content[-2] ^= 1
    (tmp_path / "d" / name).write_bytes(content)
    with pytest.raises(CbsumError, match=f"{name}: damaged"):
        DataFolder(tmp_path / "d").open_split("train")


def test_a_large_file_is_checked_as_it_is_read_and_an_old_index_by_its_sums(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_cbsum.data.folder._BLOCK_BYTES", 32)
    monkeypatch.setattr("fairseq_cbsum.data.folder._BYTES_CHECKED_AT_ONCE", 32)
    preprocess(write_records(tmp_path / "t", [GOOD] * 9), tmp_path / "d").succeeded()
    data, index = sorted((tmp_path / "d").glob("train.*.article.*"))
    data.write_bytes(data.read_bytes()[:-1] + b"x")
    articles = pickle.loads(pickle.dumps(DataFolder(tmp_path / "d").open_split("train").articles))
    assert len(articles[3]) == 7
    with pytest.raises(CbsumError, match=r"article\.bin: damaged"):
        articles[8]
    (tmp_path / "d/cbsum.json").unlink()
    index.write_bytes(index.read_bytes()[:-1] + b"x")
    with pytest.raises(CbsumError, match=r"article\.idx: damaged"):
        DataFolder(tmp_path / "d").open_split("train")
