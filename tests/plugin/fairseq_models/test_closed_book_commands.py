"""`--criterion closed_book` in fairseq's commands, and the export of its checkpoints."""

import argparse

import pytest
import torch
from tiny_models import ADDED, COMMON, MODELS, load, train, weights

from commands import TINY, USER_DIR, cbsum, fairseq, in_two_processes

BLEU = """--eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 14}'"""


@pytest.fixture(scope="module", params=MODELS)
def stock(request, stock_data, tmp_path_factory):
    """A family's name, and the folder and the output of a run without this package."""
    folder = tmp_path_factory.mktemp("plain")
    result = train(stock_data, folder, "--max-update 4", request.param).succeeded()
    return request.param, folder, result


def test_gamma_0_is_stock_fairseq(stock_data, stock, tmp_path):
    family, folder, expected = stock
    found = train(stock_data, tmp_path, f"{ADDED} --gamma 0 --max-update 4", family).succeeded()
    for tag, count in ("train_inner", 4), ("valid", 1):
        losses = [[line["loss"] for line in run.logged(tag)] for run in (found, expected)]
        assert losses[0] == losses[1]
        assert len(losses[0]) == count
    torch.testing.assert_close(weights(tmp_path), weights(folder), rtol=0, atol=0)


def test_from_a_stock_checkpoint_to_an_export_that_needs_no_plugin(stock_data, stock, tmp_path):
    family, folder, _ = stock
    # As an older fairseq wrote it.
    old = {name: value for name, value in load(folder).items() if name != "criterion"}
    torch.save(old, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    flags = f"{ADDED} --gamma 1/2 --finetune-from-model {tmp_path}/old.pt --max-update 40 {BLEU}"
    result = train(stock_data, tmp_path / "m", flags, family).succeeded()
    assert "no closed-book decoder, so it starts from new weights" in result.out
    first, *_, last = (line["closed_book_loss"] for line in result.logged("train_inner"))
    assert last < first - 1
    assert "bleu" in result.logged("valid")[-1]

    cbsum(f"export {tmp_path}/m {tmp_path}/plain.pt").succeeded()
    decode = f"{stock_data} --num-workers 0 --batch-size 6 --required-batch-size-multiple 1"
    decode += f" --max-len-b 14 --beam 2 --path {tmp_path}"
    before = fairseq("generate", f"{decode}/m/checkpoint_best.pt --user-dir {USER_DIR}")
    after = fairseq("generate", f"{decode}/plain.pt")
    assert after.succeeded().texts() == before.succeeded().texts()
    scores = [[float(rows[0][0]) for rows in run.rows("H").values()] for run in (after, before)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert len(scores[0]) == 12
    content = (tmp_path / "plain.pt").read_bytes()
    assert not any(word in content for word in (b"closed_book\0", b"recall.", b"argparse"))


def test_two_processes_resume_and_equal_one_with_update_freq_2(stock_data, tmp_path):
    flags = f"{ADDED} --dropout 0 --optimizer sgd --lr 0.5 --max-update"
    train(stock_data, tmp_path / "one", f"--update-freq 2 {flags} 4").succeeded()
    for updates in (2, 4):
        train(stock_data, tmp_path / "two", f"{flags} {updates}", run=in_two_processes).succeeded()
    for part in ("model", "criterion"):
        one, two = (weights(tmp_path / name, part) for name in ("one", "two"))
        assert one
        torch.testing.assert_close(one, two, rtol=0, atol=1e-5)


def test_the_lr_factor_lengthens_only_the_closed_book_decoders_steps(stock_data, tmp_path):
    flags = f"{ADDED} --optimizer sgd --lr 0.1 --max-update 1 --disable-validation"
    train(stock_data, tmp_path / "0", flags).succeeded()
    for factor in (1, 3):
        start = f"--finetune-from-model {tmp_path}/0/checkpoint_last.pt"
        more = f"{flags} {start} --closed-book-lr-factor {factor}"
        train(stock_data, tmp_path / str(factor), more).succeeded()
    torch.testing.assert_close(weights(tmp_path / "3"), weights(tmp_path / "1"))
    before, slow, fast = (weights(tmp_path / name, "criterion") for name in "013")
    assert max((slow[name] - x).abs().max() for name, x in before.items()) > 1e-3
    torch.testing.assert_close(fast, {k: x + 3 * (slow[k] - x) for k, x in before.items()})


def test_fp16_follows_fp32_and_validation_is_the_stock_one(stock_data, tmp_path):
    flags = f"{ADDED} --dropout 0 --max-update 3 --left-pad-target"
    whole = train(stock_data, tmp_path / "32", flags).succeeded()
    flags += " --fp16 --fp16-init-scale 4 --fp16-no-flatten-grads"
    half = train(stock_data, tmp_path / "16", flags).succeeded()
    for name in ("loss", "closed_book_loss"):
        found, expected = ([x[name] for x in run.logged("train_inner")] for run in (half, whole))
        assert found == pytest.approx(expected, abs=0.03)
    cbsum(f"export {tmp_path}/32 {tmp_path}/plain.pt").succeeded()
    flags = f"{stock_data} --path {tmp_path}/plain.pt --batch-size 8 --left-pad-target"
    flags += " --task translation"
    checked = fairseq("validate", f"{flags} --num-workers 0 --log-format json").succeeded()
    assert checked.logged("valid")[-1]["loss"] == whole.logged("valid")[-1]["loss"]


@pytest.mark.parametrize("flags", ["--gamma 2", "--closed-book-dim 0"])
def test_impossible_flags(stock_data, tmp_path, flags):
    assert flags.split()[0] in train(stock_data, tmp_path, f"{ADDED} {flags}").refusal()


def test_another_width_than_the_checkpoints_is_refused(stock_data, tmp_path):
    train(stock_data, tmp_path, f"{ADDED} --max-update 1").succeeded()
    before = (checkpoint := tmp_path / "checkpoint_last.pt").read_bytes()
    line = train(stock_data, tmp_path, f"{ADDED} --closed-book-dim 7 --max-update 2").refusal()
    assert f"{checkpoint}: the checkpoint has --closed-book-dim 12, but this run has 7" in line
    assert checkpoint.read_bytes() == before


@pytest.mark.parametrize(("first", "gamma"), [("", "0"), ("--gamma 1/4", "1/4")])
def test_gamma_is_0_unless_the_starting_checkpoint_has_another(stock_data, tmp_path, first, gamma):
    flags = ADDED.replace("--gamma 2/3", "")
    train(stock_data, tmp_path, f"{flags} {first} --max-update 1").succeeded()
    train(stock_data, tmp_path, f"{flags} --max-update 2").succeeded()
    start = f"--finetune-from-model {tmp_path}/checkpoint_last.pt"
    train(stock_data, tmp_path / "m", f"{flags} {start} --max-update 1").succeeded()
    for folder in (tmp_path, tmp_path / "m"):
        assert load(folder)["cfg"]["criterion"]["gamma"] == gamma
        assert bool(load(folder)["criterion"]) == bool(first)


def test_fine_tuning_without_the_criterion_says_what_it_drops(stock_data, tmp_path):
    train(stock_data, tmp_path, f"{ADDED} --max-update 1").succeeded()
    flags = f"--user-dir {USER_DIR} --finetune-from-model {tmp_path}/checkpoint_last.pt"
    result = train(stock_data, tmp_path / "m", f"{flags} --max-update 1").succeeded()
    assert "closed-book decoder, which this run drops" in result.out


OWN_LOSS = """
from fairseq.criterions import register_criterion
from fairseq_cbsum import plugin

@register_criterion("small_state", dataclass=plugin.ClosedBookFlags)
class SmallState(plugin.ClosedBookCriterion):
    def losses(self, model, encoder_out, net_output, sample):
        found = super().losses(model, encoder_out, net_output, sample)
        norm = encoder_out["encoder_out"][0].square().sum()
        return found._replace(total=found.total + norm, parts=found.parts | {"state_loss": norm})
"""


def test_a_loss_of_ones_own_is_trained_and_logged_also_in_rl(stock_data, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(OWN_LOSS)
    flags = f"--user-dir {tmp_path}/mine --criterion small_state --gamma 0 --label-smoothing 0"
    result = train(stock_data, tmp_path, f"{flags} --rl-lambda 0.5 --max-update 1").succeeded()
    (step,), (valid,) = result.logged("train"), result.logged("valid")
    assert step["xe_loss"] == pytest.approx(step["nll_loss"] + step["state_loss"], abs=3e-3)
    assert step["loss"] == pytest.approx((step["xe_loss"] + step["rl_loss"]) / 2, abs=3e-3)
    assert valid["loss"] == valid["nll_loss"] < valid["state_loss"]


def test_our_own_architecture_is_sent_to_its_criterion(data, tmp_path):
    result = fairseq("train", f"{data} --task cbsum {TINY} {COMMON} {ADDED} --save-dir {tmp_path}")
    assert "--criterion cbsum_xe" in result.refusal()


def test_an_export_replaces_nothing_unasked(tmp_path):
    state = {
        "cfg": {"model": argparse.Namespace(), "criterion": {"_name": "cross_entropy"}},
        "model": {"weight": torch.ones(2)},
        "optimizer_history": [{"num_updates": 1}],
        "extra_state": {},
    }
    source, target = tmp_path / "in.pt", tmp_path / "out.pt"
    torch.save(state, source, _use_new_zipfile_serialization=False)
    target.write_text("mine")
    assert "--overwrite" in cbsum(f"export {source} {target}").refusal()
    assert "also an input" in cbsum(f"export {source} {source} --overwrite").refusal()
    assert "is no file" in cbsum(f"export {source} {tmp_path} --overwrite").refusal()
    assert target.read_text() == "mine"
    cbsum(f"export {source} {target} --overwrite").succeeded()
    assert torch.load(target)["model"]["weight"].tolist() == [1, 1]
