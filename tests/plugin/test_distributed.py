"""Two processes under torchrun, with gloo."""

import pytest

from commands import assert_same_weights, load, train, train_in_two_processes

ADAGRAD = "--optimizer cbsum_adagrad --lr 0.15 --clip-norm 2 --dropout 0"


@pytest.mark.parametrize(
    ("gamma", "coverage", "backend"),
    [
        ("0", "", "pytorch_ddp"),
        ("0", "--coverage", "legacy_ddp"),
        ("2/3", "", "legacy_ddp"),
        ("2/3", "--coverage", "pytorch_ddp"),
    ],
)
def test_two_processes_resume_and_equal_one_with_update_freq_2(
    data, tmp_path, gamma, coverage, backend
):
    flags = f"{ADAGRAD} --gamma {gamma} {coverage} --eval-rouge --batch-size-valid 6"
    flags += """ --eval-rouge-args '{"max_len_b": 12}'"""
    flags += " --best-checkpoint-metric rouge1 --maximize-best-checkpoint-metric --max-update"
    one = train(data, tmp_path / "one", f"--update-freq 2 {flags} 6").succeeded()
    for updates in (3, 6):
        two = train_in_two_processes(
            data, tmp_path / "two", f"--ddp-backend {backend} {flags} {updates}"
        )
        two.succeeded()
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
    result = train_in_two_processes(
        data, tmp_path, f"{flags} --max-update 3 --ddp-backend pytorch_ddp"
    )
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
    result = train_in_two_processes(data, tmp_path / "m", flags, cwd=tmp_path)
    assert result.status != 0
    assert "error: the reward mine:reward returned nan" in result.err
    assert "error: the reward mine:reward failed in another process" in result.err
    assert not list((tmp_path / "m").iterdir())
