import itertools
import re
import shutil

import pytest
import torch

from commands import (
    PLUGIN,
    USER_DIR,
    assert_same_weights,
    cbsum,
    fairseq,
    generate,
    load,
    program,
    read_records,
    train,
)
from fairseq_cbsum import CbsumError, CbsumModel, TrainedModel
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.plugin.start import load_embeddings

# Prints our modules that run from the end of the first update to that of the second.
TRACED = """
import sys
import fairseq_cbsum
from fairseq.trainer import Trainer

seen, step = set(), Trainer.train_step

def traced(trainer, samples):
    log = step(trainer, samples)
    sys.setprofile(None)
    print("ran in", *sorted(x for x in seen if x.startswith("fairseq_cbsum")))
    if trainer.get_num_updates() == 1:
        sys.setprofile(lambda frame, *_: seen.add(frame.f_globals.get("__name__") or ""))
    return log

Trainer.train_step = traced
"""


def test_the_shortest_command_trains_and_logs_each_part(data, tmp_path):
    flags = "--arch cbsum_small --criterion cbsum_xe --optimizer adam --lr 1e-3 --batch-size 16"
    more = f"--coverage --max-update 2 --log-format json --save-dir {tmp_path}"
    result = fairseq("train", f"{data} {PLUGIN} {flags} {more}").succeeded()
    (step,), (valid,) = result.logged("train"), result.logged("valid")
    mixed = step["pointer_loss"] / 3 + step["closed_book_loss"] * 2 / 3 + step["coverage_loss"]
    assert step["loss"] == pytest.approx(mixed, abs=1e-3)
    assert 0 < step["p_gen"] < 1
    assert valid["loss"] == valid["pointer_loss"] != valid["closed_book_loss"]


@pytest.mark.parametrize(
    ("pointer", "coverage", "gamma", "criterion"),
    list(itertools.product(["", "--no-pointer"], ["", "--coverage"], ["0", "2/3"], ["xe", "rl"])),
)
def test_every_combination_trains_resumes_and_decodes(
    corpus, data, tmp_path, pointer, coverage, gamma, criterion
):
    flags = f"{pointer} {coverage} --gamma {gamma} --criterion cbsum_{criterion}"
    flags += " --max-target-positions 8"
    first = train(data, tmp_path, f"{flags} --max-update 1").succeeded()
    second = train(data, tmp_path, f"{flags} --max-update 2").succeeded()
    assert "@ 1 updates" in second.out
    has_closed_book = any("closed_book" in name for name in load(tmp_path)["model"])
    assert has_closed_book == ("closed_book_loss" in first.out) == (gamma != "0")
    hub = CbsumModel.from_pretrained(tmp_path, "checkpoint_last.pt", data)
    articles = [record["article"] for record in read_records(corpus / "test.jsonl")]
    assert len(hub.translate(articles, max_len_b=3)) == 12


@pytest.mark.parametrize("optimizer", ["adam", "cbsum_adagrad"])
def test_a_run_that_is_stopped_and_resumed_gives_the_same_weights(data, tmp_path, optimizer):
    flags = f"--optimizer {optimizer} --coverage --batch-size 128 --max-update"
    train(data, tmp_path / "whole", f"{flags} 7").succeeded()
    for updates in (3, 5, 7):  # within an epoch, and at its end
        train(data, tmp_path / "parts", f"{flags} {updates}").succeeded()
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    train(data, tmp_path / "other", f"{flags} 7 --seed 2").succeeded()
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "whole", tmp_path / "other", 1e-3)


def test_coverage_is_switched_on_with_the_optimizers_state(data, tmp_path):
    flags = "--optimizer cbsum_adagrad --lr 0.15"
    train(data, tmp_path, f"{flags} --max-update 3").succeeded()
    before = load(tmp_path)
    result = train(data, tmp_path, f"{flags} --max-update 5 --coverage").succeeded()
    after = load(tmp_path)
    assert not before["model"]["summarizer.decoder.w_c"].any()
    assert after["model"]["summarizer.decoder.w_c"].all()
    assert result.logged("valid")[0]["coverage_loss"] > 0
    assert after["cfg"]["model"]["coverage"]
    states = after["last_optimizer_state"]["state"].values()
    assert {int(state["step"]) for state in states} == {5}
    assert min(state["sum"].min() for state in states) == pytest.approx(0.1)


@pytest.mark.parametrize(("first", "second"), [("0", "1/2"), ("1/2", "0")])
def test_the_closed_book_decoder_is_added_or_dropped_by_fine_tuning(data, tmp_path, first, second):
    train(data, tmp_path / "a", f"--gamma {first} --max-update 1").succeeded()
    resumed = train(data, tmp_path / "a", f"--gamma {second} --max-update 2")
    assert "--finetune-from-model" in resumed.refusal()
    start = tmp_path / "a/checkpoint_last.pt"
    flags = f"--gamma {second} --max-update 1 --lr 1e-9 --finetune-from-model {start}"
    train(data, tmp_path / "b", flags).succeeded()
    a, b = (load(tmp_path / name)["model"] for name in "ab")
    assert a.keys() != b.keys()
    for name in a.keys() & b.keys():
        torch.testing.assert_close(a[name], b[name], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gamma 1.5", ["--gamma", "1.5"]),
        ("--dropout 1", ["--dropout"]),
        ("--criterion cross_entropy", ["cbsum_xe", "cross_entropy"]),
        ("--fp16 --cpu", ["--cbsum-bf16"]),
        ("--max-tokens 5", ["--max-tokens 5"]),
        ("--train-subset nothing", ['"nothing"', "test, train, valid"]),
        ("--finetune-from-model /", ["a folder"]),
        ("--restore-file missing.pt", ["missing.pt", "no such"]),
        ("--embed-path missing.txt", ["missing.txt", "No such file"]),
    ],
)
def test_an_impossible_flag_gets_one_line_and_writes_nothing(data, tmp_path, flags, words):
    line = train(data, tmp_path, f"--max-update 1 {flags}").refusal()
    assert all(word in line for word in words), line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [f"data {PLUGIN} --arch cbsum --criterion cbsum_xe", PLUGIN])
def test_help_has_the_flags_of_the_task_the_model_and_the_criterion(flags):
    text = " ".join(fairseq("train", f"{flags} --help").succeeded().out.split())
    assert "--max-update" in text
    for words in ("--selector-dim", "2/3 (default: 2/3)", "--eval-rouge"):
        assert words in text or "--arch" not in flags


def test_a_batch_runs_in_few_of_our_files(data, tmp_path):
    (tmp_path / "traced").mkdir()
    (tmp_path / "traced/__init__.py").write_text(TRACED)
    flags = f"--user-dir {tmp_path}/traced --optimizer cbsum_adagrad --clip-norm 2 --max-update 3"
    result = train(data, tmp_path, f"{flags} --data-buffer-size 0").succeeded()
    modules = re.findall("^ran in (.+)", result.out, re.MULTILINE)[0].split()
    in_plugin = [x.split(".")[-1] for x in modules if ".plugin." in x]
    assert in_plugin == ["criteria", "dataset", "model", "optimizer"]
    assert len(modules) <= 13
    # That folder of the user's own merely imports the package.
    assert load(tmp_path)["cfg"]["common"]["user_dir"] == f"{tmp_path}/traced"


def test_a_missing_or_damaged_folder_is_named(data, tmp_path):
    assert f"{tmp_path}/none: no such folder" in train(tmp_path / "none", tmp_path / "m").refusal()
    shutil.copytree(data, tmp_path / "cut")
    file = tmp_path / "cut/valid.article-summary.article.bin"
    file.write_bytes(file.read_bytes()[:-8])
    assert str(file) in train(tmp_path / "cut", tmp_path / "m").refusal()


def test_a_checkpoint_is_refused_with_another_dictionary_of_the_same_size(data, trained, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    (other / "cbsum.json").unlink()  # Its checksums would show the change first.
    for file in other.glob("dict.*"):
        lines = file.read_text().splitlines(keepends=True)
        lines[5], lines[6] = lines[6], lines[5]
        file.write_text("".join(lines))
    for result in (generate(other, trained), train(other, tmp_path, f"--restore-file {trained}")):
        for name in (trained, data / "dict.article.txt", other / "dict.article.txt"):
            assert str(name) in result.refusal()


def test_resuming_with_other_sizes_names_the_flag(data, trained, tmp_path):
    line = train(data, tmp_path, f"--restore-file {trained} --decoder-dim 8").refusal()
    assert "--decoder-dim 32, but this run has 8" in line


def write_vectors(file, header=""):
    rows = {"absent": 1.0, ". . .": 2.0, "the": 0.25}
    file.write_text(header + "".join(f"{word}{f' {x}' * 24}\n" for word, x in rows.items()))
    return str(file)


def test_pretrained_embeddings_start_a_training(data, tmp_path):
    flags = f"--embed-path {write_vectors(tmp_path / 'vectors.txt')} --max-update 1 --lr 1e-9"
    train(data, tmp_path / "m", flags).succeeded()
    words = [line.split()[0] for line in (data / "dict.article.txt").read_text().splitlines()]
    weight = load(tmp_path / "m")["model"]["summarizer.embedding.weight"]
    assert ((weight - 0.25).abs().amax(1) < 1e-6).nonzero().tolist() == [[4 + words.index("the")]]


@pytest.mark.parametrize("header", ["", "3 24\n"])
def test_only_the_vocabularys_vectors_are_read_and_they_must_fit(tmp_path, header):
    vectors = write_vectors(tmp_path / "vectors.txt", header)
    words, weight = WordList(["3", ".", "the"], [1, 1, 1]), torch.zeros(7, 24)
    load_embeddings(vectors, words, weight)
    assert weight.tolist() == [[0] * 24] * 6 + [[0.25] * 24]
    line = 3 + bool(header)
    with pytest.raises(CbsumError, match=f"line {line}: 24 numbers, but --embed-dim is 5"):
        load_embeddings(vectors, words, torch.zeros(7, 5))


def test_tensorboard_max_tokens_and_patience(data, tmp_path):
    flags = f"--tensorboard-logdir {tmp_path}/board --max-tokens 4000 --batch-size 999"
    result = train(data, tmp_path, f"{flags} --patience 1 --lr 1e-12 --max-epoch 9").succeeded()
    assert "early stop" in result.out
    assert len(result.logged("valid")) == 2
    assert 50 < result.logged("train")[0]["bsz"] < 120
    events = b"".join(path.read_bytes() for path in tmp_path.glob("board/valid/events*"))
    assert b"closed_book_loss" in events


def test_shards_and_folders_that_take_turns(data, tmp_path):
    second = shutil.copytree(data, tmp_path / "second")
    for file in list(second.glob("train.*")):
        shutil.copy(file, second / file.name.replace("train", "train1"))
    flags = "--batch-size 64 --max-epoch 2"
    result = train(f"{data}:{second}", tmp_path / "m", flags).succeeded()
    assert [epoch["num_updates"] for epoch in result.logged("train")] == [10, 30]


def test_the_first_shard_can_be_weighted_against_the_second(corpus, data, tmp_path):
    splits = (
        f"--train {corpus}/test.jsonl --train1 {corpus}/train.jsonl --valid {corpus}/valid.jsonl"
    )
    cbsum(f"preprocess {splits} --destdir {tmp_path}/d").succeeded()
    flags = "--batch-size 64 --max-epoch 1 --upsample-primary 16"
    (epoch,) = train(tmp_path / "d", tmp_path / "m", flags).succeeded().logged("train")
    assert epoch["num_updates"] * 64 == 16 * 12 + 640
    assert "makes it with --train1" in train(data, tmp_path / "n", flags).refusal()


def test_gamma_decays_over_the_updates_also_after_resuming(data, tmp_path):
    flags = "--gamma 0.8 --gamma-decay 4 --log-interval 1 --disable-validation"
    runs = [train(data, tmp_path, f"{flags} --max-update {n}").succeeded() for n in (2, 6)]
    gammas = [
        (x["loss"] - x["pointer_loss"]) / (x["closed_book_loss"] - x["pointer_loss"])
        for run in runs
        for x in run.logged("train_inner")
    ]
    assert gammas == pytest.approx([0.8, 0.6, 0.4, 0.2, 0, 0], abs=0.01)


def test_the_closed_book_decoders_variants_train_resume_and_decode(data, tmp_path):
    flags = "--closed-book-bridge --share-output-layer"
    train(data, tmp_path, f"{flags} --max-update 1").succeeded()
    train(data, tmp_path, "--max-update 2").succeeded()
    assert not [name for name in load(tmp_path)["model"] if "closed_book.vocabulary" in name]
    assert load(tmp_path)["cfg"]["model"]["closed_book_bridge"]
    decoded = generate(data, tmp_path / "checkpoint_last.pt", "--max-len-b 3").succeeded()
    assert len(decoded.texts()) == 12


def test_hydra_train_with_the_example_file(data, tmp_path):
    program(
        f"fairseq-hydra-train --config-dir {USER_DIR.parent}/examples/hydra --config-name small "
        f"common.user_dir={USER_DIR} task.data={data} checkpoint.save_dir={tmp_path}/m "
        "optimization.max_update=2 lr_scheduler.warmup_updates=1",
        cwd=tmp_path,
    ).succeeded()
    flags = load(tmp_path / "m")["cfg"]["model"]
    assert (flags["embed_dim"], flags["coverage"], flags["has_closed_book"]) == (64, True, True)
    assert len(generate(data, tmp_path / "m/checkpoint_last.pt", "--max-len-b 2").texts()) == 12


def test_bf16_follows_32_bits_and_validate_gives_the_trainings_loss(data, tmp_path):
    exact, rough = (
        train(data, tmp_path / name, f"--max-update 2 {flag}").succeeded().logged("valid")[0]
        for name, flag in (("exact", ""), ("rough", "--cbsum-bf16"))
    )
    assert rough["loss"] == pytest.approx(exact["loss"], rel=0.01)
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "exact", tmp_path / "rough", 1e-5)
    assert len(generate(data, tmp_path / "rough/checkpoint_last.pt", "--max-len-b 2").texts()) == 12

    flags = "--batch-size 3 --log-format json"
    result = generate(data, tmp_path / "exact/checkpoint_last.pt", flags, "validate").succeeded()
    assert result.logged("valid")[0]["loss"] == pytest.approx(exact["loss"], abs=2e-4)


def test_word_counts_can_be_added_to_a_model_and_are_then_kept(data, trained, tmp_path):
    flags = "--coverage --max-update 2 --finetune-from-model"
    added = train(data, tmp_path / "a", f"--word-counts {flags} {trained}").succeeded()
    assert "lacks this embedding of word counts" in added.out
    cbsum(f"export {tmp_path}/a {tmp_path}/export").succeeded()
    assert TrainedModel.load(tmp_path / "export").network.encoder.counts.weight.any()
    train(data, tmp_path / "b", f"{flags} {tmp_path}/a/checkpoint_last.pt").succeeded()
    assert load(tmp_path / "b")["model"]["summarizer.encoder.counts.weight"].any()
