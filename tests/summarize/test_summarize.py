"""`cbsum summarize` and `Summarizer`."""

import gc
import io
import json
import re
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from commands import cbsum, generate, load, program, read_records, train, write_records
from corpus_files import save, tar
from fairseq_cbsum import CbsumError, Summarizer

# Its weights never change, so its summaries can be spelled out.
FIXED = Path(__file__).parents[1] / "fixtures/export-1/model"
FLOOD = (
    "The river {} burst its banks near {} on Monday after days of rain. "
    "Crews cleared 40 homes overnight. Buses to Fodax ran as usual."
)
ARTICLE = FLOOD.format("Votubax", "Pitagix")
SUMMARY = "The {} flooded {} on Monday. Residents left 40 homes."


@pytest.fixture(scope="module")
def summarizer(export):
    return Summarizer.from_pretrained(export, device="cpu")


def test_one_output_each_in_order_and_an_empty_article_stays_empty(monkeypatch):
    lines = [f"{ARTICLE} Buses to Fodax ran.", "", FLOOD.format("DakiMox", "SELURAX")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
    assert cbsum(
        f"summarize --model {FIXED} --batch-size 2 --one-per line"
    ).succeeded().out.splitlines() == [
        SUMMARY.format("Votubax", "Pitagix"),
        "",
        SUMMARY.format("DakiMox", "SELURAX"),
    ]


def test_numbered_files_come_with_9_before_10(tmp_path):
    folder = save(tmp_path, {f"in/{n}.txt": ARTICLE for n in (10, 9, 100)})
    lines = cbsum(f"summarize --model {FIXED} --jsonl {folder}").succeeded().out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["9.txt", "10.txt", "100.txt"]


def test_a_summary_that_reaches_the_limit_loses_its_unfinished_sentence():
    summarize = Summarizer.from_pretrained(FIXED).summarize
    whole = SUMMARY.format("Votubax", "Pitagix")
    found = {summarize(ARTICLE, min_len=1, max_len=limit) for limit in range(22, 48, 2)}
    assert {whole, whole.partition(" Residents")[0]} <= found
    assert all(text.endswith(".") for text in found if "." in text)


def test_json_lines_have_ids_and_sentences_and_can_be_scored(corpus, export, tmp_path):
    test, output = corpus / "test.jsonl", tmp_path / "out.jsonl"
    result = cbsum(f"summarize --model {export} {test} --output {output}").succeeded()
    assert result.err == f'note: {test}: took "article" as the article\n'
    found, wanted = read_records(output), read_records(test)
    assert [record["id"] for record in found] == [record["id"] for record in wanted]
    assert {len(record["summary"].split(".\n")) for record in found} == {2}
    assert json.loads(cbsum(f"score {output} {test} --json").out)["rougeL"]["f"] > 85


def test_an_archives_files_come_in_the_order_of_their_names(tmp_path):
    names = ["Dakimox", "Votubax"]
    path = save(tmp_path, {"a.tgz": tar({f"{x}.txt": FLOOD.format(x, "Pitagix") for x in names})})
    lines = cbsum(f"summarize --model {FIXED} {path} --jsonl").succeeded().out.splitlines()
    found = [(record["id"], record["summary"].split()[1]) for record in map(json.loads, lines)]
    assert found == [(f"{x}.txt", x) for x in names]


def test_it_says_which_articles_were_cut(export, summarizer, tmp_path):
    path = write_records(tmp_path / "a", [{"text": "It rose."}, {"text": ARTICLE}])
    result = cbsum(f"summarize --model {export} {path} --jsonl --max-source-positions 9")
    records = [json.loads(line) for line in result.out.splitlines()]
    assert [(record["id"], record["cut"]) for record in records] == [("1", False), ("2", True)]
    assert "1 of 2 articles were cut to their first 9 tokens, the first being '2'" in result.err
    with pytest.warns(UserWarning, match="only its start"):
        summarizer.summarize(f"{ARTICLE} " * 100)


def test_text_that_is_mostly_unknown_gets_a_warning(export, tmp_path):
    path = write_records(tmp_path / "a", [{"text": ARTICLE.upper()}])
    assert re.search(
        r"8\d% of the words are outside", cbsum(f"summarize --model {export} {path}").err
    )


def test_it_is_the_search_of_fairseq_generate(corpus, data, trained, export, summarizer):
    usual = json.loads((export / "model.json").read_text())
    # The summaries of the made-up news have 12 to 14 words.
    assert (usual["min_len"], usual["max_len"]) == (12, 34)
    flags = "--beam 4 --min-len 12 --max-len-b 34 --no-repeat-ngram-size 3 --unkpen inf"
    expected = [text.replace(" .", ".") for text in generate(data, trained, flags).texts()]
    articles = [record["article"] for record in read_records(corpus / "test.jsonl")]
    assert summarizer.summarize(iter(articles)) == expected
    assert summarizer.summarize(articles, batch_size=1) == expected
    assert summarizer.summarize([]) == []


def test_lengths_can_be_changed_also_beyond_the_training_cut(summarizer):
    assert len(summarizer.summarize(ARTICLE, max_len=3).split()) == 3
    long = summarizer.summarize(ARTICLE, min_len=120, no_repeat_ngram_size=0, beam=1)
    assert len(re.findall(r"[\w-]+|\S", long)) > 100


def test_a_splice_penalty_needs_a_pointer(data, tmp_path):
    train(data, tmp_path, "--no-pointer --max-update 1").succeeded()
    with pytest.raises(CbsumError, match="has no pointer"):
        Summarizer.from_pretrained(tmp_path).summarize(ARTICLE, splice_penalty=1)


def test_a_model_that_wants_to_write_unk_never_does(data, trained, tmp_path):
    state = load(trained)
    state["model"]["summarizer.decoder.vocabulary.bias"][3] = 50
    torch.save(state, tmp_path / "m.pt")
    assert "<unk>" in generate(data, tmp_path / "m.pt", "--max-len-b 9").texts()[0]
    summary = Summarizer.from_pretrained(tmp_path / "m.pt").summarize(ARTICLE)
    assert summary
    assert "unk" not in summary


def test_threads_share_one_summarizer_without_mixing_up_names(summarizer):
    requests = [[FLOOD.format(f"Rio{n}", f"Town{n}{m}") for m in range(3)] for n in range(12)]
    alone = [summarizer.summarize(articles) for articles in requests]
    assert [{*re.findall(r"Rio\d+", str(x))} for x in alone] == [{f"Rio{n}"} for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(summarizer.summarize, requests)) == alone


@pytest.mark.filterwarnings("ignore:.*outside the model's vocabulary")
def test_new_names_leave_nothing_behind():
    summarizer = Summarizer.from_pretrained(FIXED)

    def call(number):
        name = f"Rio{number}" + "x" * 80
        summarizer.summarize(f"({name}), {name}a", beam=1, max_len=1)

    call(0)
    tracemalloc.start()
    try:
        for number in range(1, 40):
            call(number)
        gc.collect()
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*/nn/*")])
    finally:
        tracemalloc.stop()
    # One name a call would be 39 strings of over 128 bytes.
    assert sum(trace.size > 128 for trace in kept.traces) < 20


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["a", None], {}, r"texts\[1\] must be a str or a Path, but is NoneType"),
        (b"a", {}, "but is bytes"),
        ({"article": "a"}, {}, "not a dict"),
        (["a" * 10_000_001], {}, "limit"),
        ("a", {"min_len": 9, "max_len": 8}, "--min-len 9 is more than --max-len 8"),
        ("a", {"beam": 1001}, "beam must be"),
        ("a", {"splice_penalty": -1}, "--splice-penalty must be"),
    ],
    ids=range(7),
)
def test_bad_arguments_are_refused(summarizer, texts, options, message):
    with pytest.raises(CbsumError, match=message):
        summarizer.summarize(texts, **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("{good} --model ''", "--model is empty"),
        ("{good} --model absent", "absent: no such checkpoint or folder"),
        ("{good} --model {data}", "neither a checkpoint nor an exported model"),
        ("{good} --model {good}", "not a checkpoint"),
        ("{good} --model {export} --device cuda:99", "cannot use the device cuda:99"),
        ("{good} --model {export} --min-len 9 --max-len 8", "--min-len 9 is more than"),
        ("{good} --model {export} --output {good}", "also an input"),
        ("{good} absent --model {export}", "absent: no such file"),
        ("{good} {bad} --model {export} --output {tmp_path}/out", "bad, line 1"),
        ("{good} --model {export} --output /dev/full", "/dev/full: No space left"),
    ],
)
def test_what_cannot_work_gets_one_line(data, export, tmp_path, flags, message):
    good = write_records(tmp_path / "good", [{"article": ARTICLE}])
    bad = write_records(tmp_path / "bad", [{"title": ARTICLE}])
    assert message in cbsum(f"summarize {flags.format(**locals())}").refusal()
    assert sorted(tmp_path.iterdir()) == [bad, good]


def test_an_export_needs_no_fairseq_and_a_full_disk_gets_one_line(corpus, export):
    command = f"sh -c 'cbsum summarize --model {export} {corpus}/test.jsonl >/dev/full'"
    result = program(command, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "standard output: No space left" in result.refusal()
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "torch" in imported
    assert "fairseq" not in imported


def test_a_save_dir_stands_for_its_final_checkpoint(trained, summarizer, tmp_path):
    (tmp_path / "rl").mkdir()
    shutil.copy(trained, tmp_path / "rl")
    with pytest.raises(CbsumError, match=r"not finished.*rl/checkpoint_last\.pt"):
        Summarizer.from_pretrained(tmp_path)
    (tmp_path / "checkpoint_final.pt").symlink_to("rl/checkpoint_last.pt")
    seed = torch.get_rng_state()
    assert Summarizer.from_pretrained(tmp_path).summarize(ARTICLE) == summarizer.summarize(ARTICLE)
    assert torch.equal(seed, torch.get_rng_state())
