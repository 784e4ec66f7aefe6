"""Two processes, with gloo."""

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from commands import assert_same_weights, in_two_processes, load, train, under_torchrun
from fairseq_cbsum.nn import LossSettings, Targets, cross_entropy
from fairseq_cbsum.plugin.model import CbsumModel
from tiny import make_model, make_texts, padded

ADAGRAD = "--optimizer cbsum_adagrad --lr 0.15 --clip-norm 2 --dropout 0"


@pytest.mark.parametrize("coverage", ["", "--coverage"])
@pytest.mark.parametrize("gamma", ["0", "2/3"])
def test_two_processes_resume_and_equal_one_with_update_freq_2(data, tmp_path, gamma, coverage):
    flags = f"{ADAGRAD} --gamma {gamma} {coverage} --eval-rouge --batch-size-valid 6"
    flags += """ --eval-rouge-args '{"max_len_b": 12}'"""
    flags += " --best-checkpoint-metric rouge1 --maximize-best-checkpoint-metric --max-update"
    one = train(data, tmp_path / "one", f"--update-freq 2 {flags} 6").succeeded()
    for updates in (3, 6):
        # torchrun itself takes ten seconds to start, so it gets only the hardest case.
        run = under_torchrun if coverage and gamma != "0" and updates == 6 else in_two_processes
        two = train(data, tmp_path / "two", f"{flags} {updates}", run=run).succeeded()
    assert "@ 3 updates" in two.out
    assert_same_weights(tmp_path / "one", tmp_path / "two", tolerance=1e-5)
    # Three validation batches leave one process a dummy, which must not count.
    expected, found = one.logged("valid")[-1], two.logged("valid")[-1]
    for name in ("loss", "rouge1", "rouge2", "rougeL"):
        assert found[name] == pytest.approx(expected[name], abs=2e-3)
    best = load(tmp_path / "two/checkpoint_best.pt")["extra_state"]
    assert best["val_loss"] == best["best"] == found["best_rouge1"] >= found["rouge1"]


def test_reinforcement_learning_in_two_processes(data, trained, tmp_path):
    flags = f"--criterion cbsum_rl --coverage --finetune-from-model {trained} --lr 1e-4"
    result = train(data, tmp_path, f"{flags} --max-update 3", run=in_two_processes)
    (epoch,) = result.succeeded().logged("train")
    assert epoch["bsz"] == 16
    assert 0.5 < epoch["sample_reward"] <= 1
    with pytest.raises(AssertionError):
        assert_same_weights(trained, tmp_path, 1e-5)


def test_a_reward_that_fails_in_one_process_stops_both(data, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "def reward(summary, reference):\n"
        "    return float('nan') if os.environ['RANK'] == '1' else 1.0\n"
    )
    flags = "--criterion cbsum_rl --rl-reward mine:reward --max-update 3"
    result = train(data, tmp_path / "m", flags, run=in_two_processes, cwd=tmp_path)
    assert result.status != 0
    assert "error: the reward mine:reward returned nan" in result.err
    assert "error: the reward mine:reward failed in another process" in result.err
    assert not list((tmp_path / "m").iterdir())


@pytest.fixture
def process_group():
    """A group of one process, which outlives the test's model.

    A DistributedDataParallel that holds the last reference to it can deadlock when it is freed:
    it keeps the GIL while it joins gloo's threads, and they need the GIL to finish.
    """
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("coverage", [False, True])
@pytest.mark.parametrize("gamma", [0, 2 / 3, 1])
def test_torchs_own_ddp_gets_a_gradient_for_every_parameter(process_group, gamma, coverage):
    """fairseq wraps a model in it only on GPUs. It fails at the second update otherwise."""
    source, target = padded(make_texts(0, [5, 3])), padded(make_texts(1, [2, 4]))

    def objective(summarizer, encoded):
        return cross_entropy(summarizer, encoded, Targets.of(target), LossSettings(gamma))

    summarizer = make_model(coverage=coverage, has_closed_book=gamma > 0)
    model = DistributedDataParallel(CbsumModel(summarizer))
    for _ in range(2):
        model.zero_grad()
        model(source, objective=objective).total.backward()
    assert all(weight.grad is not None for weight in model.parameters())
