"""Which fields are taken, what the user is told, and which choices are refused."""

import io
import json
import math

import pytest

from commands import cbsum, write_records
from corpus_files import preprocess, read, save, stored
from fairseq_cbsum import CbsumError

TEXT = "The mill at Orrin turned again on Sunday. Bread was sold."
RIGHT, WRONG = "The mill turns again.", "Bread was sold there."


def rouge(*paths):
    scores = json.loads(cbsum(f"score {' '.join(map(str, paths))} --json").succeeded().out)
    return [scores[name]["f"] for name in ("rouge1", "rouge2", "rougeL")]


def test_the_fields_are_named_once_for_many_files(tmp_path):
    record = json.dumps({"Body": TEXT, "tldr": RIGHT})
    folder = save(tmp_path, {f"d/{n}.json": record for n in range(5)})
    assert preprocess(folder, tmp_path / "out").succeeded().err.splitlines()[:2] == [
        f'note: {folder}: took "Body" as the article',
        f'note: {folder}: took "tldr" as the summary',
    ]
    paths = " ".join(map(str, folder.iterdir()))
    notes = cbsum(f"preprocess --train {paths} --destdir {tmp_path}/more").succeeded().err
    assert notes.count("note: ") == 2


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"src": "www.example.org/" + "a" * 99, "page": TEXT, "summary": RIGHT}, '"src".*"page"'),
        ({"source": "Daily X", "full": TEXT, "summary": RIGHT}, '"source" or "full"'),
        ({"meta": {"source": "Daily X"}, "full": TEXT, "summary": RIGHT}, '"meta.source".*field'),
        ({"text": TEXT, "target": "1"}, '"target" must be text, but holds numbers or labels'),
        ({"text": TEXT, "target": True}, '"target" must be text, but is True'),
    ],
)
def test_a_usual_name_that_the_data_contradicts_is_refused(tmp_path, record, message):
    with pytest.raises(CbsumError, match=message):
        read(write_records(tmp_path / "a", [record] * 2))


def test_labels_are_refused_unless_they_are_asked_for(tmp_path):
    path = write_records(tmp_path / "a", [{"text": TEXT, "target": "spam", "n": "0"}] * 2)
    assert "holds labels" in preprocess(path, tmp_path / "d").refusal()
    assert "holds numbers" in preprocess(path, tmp_path / "e", "--summary-field n").succeeded().err


def test_one_odd_value_does_not_contradict_a_field(tmp_path):
    records = [{"text": TEXT, "summary": summary} for summary in ("2016", RIGHT, WRONG)]
    assert len(read(write_records(tmp_path / "a", records))) == 3


@pytest.mark.parametrize(
    "other", ["generated_summary", "bart_summary", "Model output", "preds", "gold", "ground_truth"]
)
def test_a_summary_is_not_scored_against_itself_beside_another(tmp_path, other):
    path = write_records(tmp_path / "a", [{"summary": RIGHT, other: WRONG}])
    assert f'"summary" or "{other}"' in cbsum(f"score {path} {path}").refusal()


def test_rivals_are_seen_in_parquet_and_under_any_name_beside_highlights(tmp_path):
    from pyarrow import Table, parquet

    path = tmp_path / "a.parquet"
    parquet.write_table(Table.from_pylist([{"summary": RIGHT, "t5_output": WRONG}]), path)
    assert '"summary" or "t5_output"' in cbsum(f"score {path} {path}").refusal()
    path = write_records(tmp_path / "a", [{"article": TEXT, "highlights": RIGHT, "bart": WRONG}])
    assert '"highlights" or "bart"' in cbsum(f"score {path} {path}").refusal()


def test_a_systems_name_and_its_input_are_no_rivals(tmp_path):
    record = {"model": "bart", "model_input": TEXT, "summary": WRONG, "reference": RIGHT}
    path = write_records(tmp_path / "a", [record])
    assert rouge(path, path) == rouge(save(tmp_path, {"h": WRONG}), save(tmp_path, {"r": RIGHT}))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_fields(tmp_path, suffix):
    from pyarrow import Table, parquet

    records = [
        {"page": {"Words": TEXT}, "notes": [{"short": RIGHT}]},
        {"page": None, "notes": None},
    ]
    content = io.BytesIO()
    parquet.write_table(Table.from_pylist(records), content)
    path = write_records(tmp_path / f"a.{suffix}", records)
    if suffix == "parquet":
        path.write_bytes(content.getvalue())
    found = read(path, article_field="page.words", summary_field="notes.0.short")
    assert [pair[:2] for pair in found] == [(TEXT, (RIGHT,)), ("", ())]
    with pytest.raises(CbsumError, match=r'no field "page\.text" .*"page\.Words"'):
        read(path, article_field="page.text")


def test_nan_is_a_missing_value(tmp_path):
    records = [{"id": math.nan, "text": TEXT, "summary": x} for x in (math.nan, RIGHT)]
    path = write_records(tmp_path / "a", records)
    assert [pair[1:3] for pair in read(path)] == [((), None), ((RIGHT,), None)]
    assert "dropped 1 with no summary" in preprocess(path, tmp_path / "d").succeeded().err


@pytest.mark.parametrize("name", ["hyp.json", "hyp"])
def test_an_array_of_texts_and_gems_targets_are_scored(tmp_path, name):
    records = [{"target": RIGHT, "references": []}, {"target": RIGHT, "references": [WRONG]}]
    texts = save(tmp_path, {name: json.dumps([RIGHT, WRONG])})
    assert rouge(texts, write_records(tmp_path / "gem", records)) == [100] * 3


@pytest.mark.parametrize("names", [("src", "tgt"), ("document", "summary")])
def test_lists_of_tokens_are_sentences(tmp_path, names):
    tokens = [["the", "mill", "turns", "."], ["bread", "is", "sold", "."]]
    text = "the mill turns . bread is sold ."
    flat = dict.fromkeys(names, text.split())
    path = save(tmp_path, {"a.json": json.dumps([dict.fromkeys(names, tokens), flat])})
    preprocess(path, tmp_path / "d").succeeded()
    assert stored(tmp_path / "d", "train") == [[text, text]] * 2
    path = save(tmp_path, {"a.json": json.dumps([dict.fromkeys(names, tokens)])})
    assert rouge(save(tmp_path, {"hyp": text}), path) == [100] * 3


def test_references_without_spaces_are_not_tokens(tmp_path):
    path = write_records(
        tmp_path / "a", [{"text": "河", "summary": [["水涨。", "人走。"], ["好。"]]}]
    )
    assert read(path)[0].summaries == ("水涨。\n人走。", "好。")
