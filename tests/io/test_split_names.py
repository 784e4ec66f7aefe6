"""A held-out split is never trained on unawares."""

import json

import pytest

import corpus_files as files
from commands import cbsum
from corpus_files import CELLS, RECORDS, ROWS, preprocess, read, save
from fairseq_cbsum import CbsumError

LINES = files.jsonl()


def marked(name, *values):
    return json.dumps([row | {name: value} for row, value in zip(ROWS, values, strict=True)])


MIXED = {
    "files": {"c/train.jsonl": LINES, "c/valid.jsonl": LINES},
    "unnamed": {"c/all.jsonl": LINES, "c/newsDevSet.jsonl": LINES},
    "alone": {"c/held-out.jsonl": LINES},
    "a folder named alike": {"test/data.jsonl": LINES, "test/test.jsonl": LINES},
    "shards": {f"c/{x}-00000-of-00001.parquet": files.parquet(RECORDS[:1]) for x in ("a", "test")},
    "folders": {"c/train/a.jsonl": LINES, "c/Validation/a.jsonl": LINES},
    "archive": {"c.tgz": files.tar({"train.csv": files.table(), "val.csv": files.table()})},
    "parallel": files.parallel("c/a.src", "c/a.tgt") | files.parallel("c/dev.src", "c/dev.tgt"),
    "sheets": {"c.xlsx": files.workbook(Train=CELLS, Test=CELLS)},
    "column": {"c.json": marked("Split", "train", "train", "TEST")},
    "short names": {"c/trn.jsonl": LINES, "c/tst.jsonl": LINES},
    "flag": {"c.json": marked("is_test", False, False, True)},
    "opposite flag": {"c.json": marked("isTrain", "1", "1", "0")},
    "nested column": {"c.json": marked("meta", {}, {}, {"data_split": "dev"})},
}


@pytest.mark.parametrize("name", MIXED)
def test_a_held_out_split_among_training_data_is_refused(tmp_path, name):
    refusal = preprocess(save(tmp_path, MIXED[name]), tmp_path / "out").refusal()
    assert "must not be trained on" in refusal
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("names", [("train.json", "test.json"), ("train/a.json", "dev/a.json")])
def test_so_is_one_in_a_list_of_files_but_not_one_that_is_asked_for(tmp_path, names):
    save(tmp_path, dict.fromkeys(names, LINES))
    with pytest.raises(CbsumError, match=names[1]):
        read(*(tmp_path / name for name in names))
    assert len(read(tmp_path / names[1])) == 3


def test_words_that_only_look_like_a_split_are_none(tmp_path):
    corpus = {
        "c/latest-interval-00.jsonl": LINES,
        "c/devices.json": marked("topic", "test", "dev", "test"),
        "c/blood-test-results.story": files.story(*RECORDS[0]),
        "c/train_test_split/train.jsonl": LINES,
    }
    assert len(read(save(tmp_path, corpus))) == 10


def test_a_folder_that_lacks_a_shard_is_refused_but_not_a_named_shard(tmp_path):
    folder = save(tmp_path, {f"c/train-0000{n}-of-00003.jsonl": LINES for n in (0, 2)})
    assert "2 of the 3 shards" in preprocess(folder, tmp_path / "out").refusal()
    assert not (tmp_path / "out").exists()
    assert len(read(*folder.iterdir())) == 6


def test_a_test_split_holds_no_training_data(tmp_path):
    folder = save(tmp_path, MIXED["files"])
    command = f"preprocess --train {folder}/train.jsonl --test {folder} --destdir {tmp_path}/d"
    assert "give each split alone" in cbsum(command).refusal()
