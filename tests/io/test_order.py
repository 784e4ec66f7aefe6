"""Every command takes the files of a folder or an archive in the same order."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum
from corpus_files import save, stored, tar
from fairseq_cbsum.io.files import by_number

TEXTS = {n: f"the {n} owls of ward {n} sleep ." for n in (2, 9, 10, 100)}
FILES = {
    f"parts/{n}_v2.jsonl": json.dumps({"article": text, "summary": text})
    for n, text in sorted(TEXTS.items(), key=str)
}


@pytest.fixture(params=["folder", "archive"])
def corpus(request, tmp_path):
    return save(tmp_path / "in", FILES if request.param == "folder" else {"a.tar": tar(FILES)})


def test_the_lead_baseline_pairs_by_position_with_its_folder(corpus, tmp_path):
    done = cbsum(f"baseline lead {corpus} --output {tmp_path}/lead.jsonl").succeeded()
    assert "9 before 10" in done.err
    scores = json.loads(cbsum(f"score {tmp_path}/lead.jsonl {corpus} --json").succeeded().out)
    assert scores["rouge2"]["f"] == 100


def test_a_data_folder_has_9_before_10(corpus, tmp_path):
    cbsum(f"preprocess --train {corpus} --destdir {tmp_path}/d").succeeded()
    assert stored(tmp_path / "d", "train")[0] == list(TEXTS.values())


@given(st.permutations([1, 2, 10, 11, 21, 101]), st.sampled_from(["{}", "a1_{}.mp3", "7/{}x"]))
def test_only_names_that_differ_in_one_number_are_sorted_by_it(numbers, shape):
    names = [shape.format(n) for n in numbers]
    assert by_number(names) == [shape.format(n) for n in sorted(numbers)]
    assert by_number([*names, "other"]) == [*names, "other"]
