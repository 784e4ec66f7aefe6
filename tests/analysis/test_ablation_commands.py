"""The ablations through fairseq's own commands."""

import shutil

import pytest
import torch
from analysis_helpers import as_json, scores

from commands import TINY, cbsum, generate, load, train
from fairseq_cbsum import Summarizer
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.criteria import CrossEntropyFlags, loss_settings


def test_a_fixed_encoder_stays_bit_for_bit_and_needs_its_source_once(
    data, corpus, trained, tmp_path
):
    source, folder = shutil.copy(trained, tmp_path / "source.pt"), tmp_path / "fixed"
    # With this name, unlike the others, fairseq builds the model from a copy of the flags.
    model = TINY.replace("cbsum_small", "cbsum --weight-init scaled")
    flags = f"--gamma 0 --weight-decay 0.1 --fixed-encoder {source}"
    train(data, folder, f"{flags} --max-update 1", model).succeeded()
    first = load(folder)["model"]
    source.unlink()
    train(data, folder, f"{flags} --max-update 2", model).succeeded()
    assert load(folder)["cfg"]["model"]["fixed_encoder"] is None
    assert len(generate(data, folder / "checkpoint_last.pt", "--max-len-b 3").texts()) == 12
    origin, last = load(trained)["model"], load(folder)["model"]
    for name, weight in last.items():
        if name.startswith(("summarizer.encoder.", "summarizer.frozen_embedding.")):
            assert torch.equal(weight, origin[name.replace("frozen_", "")]), name
        elif not name.endswith("w_c"):
            assert not torch.equal(weight, first[name]), name
    fresh = "summarizer.embedding.weight"
    assert (last[fresh] - origin[fresh]).abs().mean() > 0.05
    assert "give --fixed-encoder" in train(data, folder, "--gamma 0", model).refusal()
    cbsum(f"export {folder} {tmp_path}/exported").succeeded()
    systems = f"{trained} {tmp_path}/exported"
    found = as_json(f"analyze memory {systems} --articles {corpus}/test.jsonl")
    assert scores(found, 0) == scores(found, 1)


def test_the_papers_fixed_encoder_reads_a_new_embedding_that_is_trained(data, trained, tmp_path):
    flags = f"--gamma 0 --fixed-encoder {trained} --train-embedding"
    train(data, tmp_path / "start", f"{flags} --max-update 1 --lr 0").succeeded()
    train(data, tmp_path, f"{flags} --max-update 1").succeeded()
    origin, start, last = (load(x)["model"] for x in (trained, tmp_path / "start", tmp_path))
    assert last.keys() == {name for name in origin if "closed_book" not in name}
    for name, weight in last.items():
        assert torch.equal(weight, origin[name]) == name.startswith("summarizer.encoder."), name
    assert not torch.equal(
        last["summarizer.embedding.weight"], start["summarizer.embedding.weight"]
    )
    cbsum(f"export {tmp_path} {tmp_path}/exported").succeeded()
    assert len(Summarizer.from_pretrained(tmp_path / "exported").summarize(["It rained."])) == 1


def test_a_fixed_encoder_that_does_not_fit_is_refused(data, trained, tmp_path):
    flags = f"--max-update 1 --fixed-encoder {trained}"
    assert "has --layers 1, but" in train(data, tmp_path, f"{flags} --layers 2").refusal()
    other = shutil.copytree(data, tmp_path / "other")
    (other / "cbsum.json").unlink()  # Its checksums would show the change first.
    for file in other.glob("dict.*"):
        file.write_text("new 9\n" + file.read_text())
    assert "was trained with the dictionary" in train(other, tmp_path, flags).refusal()


def test_the_ablations_together_train_go_on_with_rewards_and_decode(data, tmp_path):
    model = TINY.replace("cbsum_small", "cbsum_small_ptrdec --layers 2 --gradient-cut embedding")
    result = train(data, tmp_path / "xe", "--gamma 5/6 --max-update 2", model).succeeded()
    (log,) = result.logged("train")
    assert "closed_book_loss" not in log
    mixed = (log["pointer_loss"] + 5 * log["second_pointer_loss"]) / 6
    assert log["loss"] == pytest.approx(mixed, abs=1e-3)
    weights = load(tmp_path / "xe")["model"]
    assert "summarizer.second_pointer.lower.0.weight_ih" in weights

    assert "has --layers 2, but" in train(data, tmp_path / "xe").refusal()
    cbsum(f"export {tmp_path}/xe {tmp_path}/exported").succeeded()
    assert len(Summarizer.from_pretrained(tmp_path / "exported").summarize(["It rained."])) == 1

    start = f"--finetune-from-model {tmp_path}/xe/checkpoint_last.pt"
    swapped = f"{start} --second-decoder closed-book --criterion cbsum_rl --coverage --cbsum-bf16"
    flags = f"{swapped} --max-target-positions 8 --max-update 1"
    assert "closed_book_loss" in train(data, tmp_path / "rl", flags, model).logged("train")[0]
    assert len(generate(data, tmp_path / "xe/checkpoint_last.pt", "--max-len-b 3").texts()) == 12


def test_a_checkpoint_without_the_ablations_flags_decodes_the_same(data, trained, tmp_path):
    state = load(trained)
    for name in ("layers", "second_decoder", "frozen_encoder", "train_embedding", "fixed_encoder"):
        del state["cfg"]["model"][name]
    torch.save(state, tmp_path / "old.pt")
    old, new = (
        generate(data, path, "--beam 1").succeeded() for path in (tmp_path / "old.pt", trained)
    )
    assert old.rows("H") == new.rows("H")


@pytest.mark.parametrize(
    ("check", "flags", "message"),
    [
        (loss_settings, CrossEntropyFlags(gradient_cut="1"), "must be encoder or embedding"),
        (loss_settings, CrossEntropyFlags(gamma="0", gradient_cut="encoder"), "does nothing"),
        (ModelConfig.from_flags, {"layers": 0}, "--layers must be from 1 to 64"),
        (ModelConfig.from_flags, {"second_decoder": "x"}, "closed-book or pointer"),
        (ModelConfig.from_flags, {"train_embedding": True}, "needs --fixed-encoder"),
    ],
)
def test_flags_that_cannot_work_are_refused(check, flags, message):
    with pytest.raises(CbsumError, match=message):
        check(flags)
