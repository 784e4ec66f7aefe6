"""`--criterion closed_book_rl` and `--eval-rouge`, on fairseq's own translation task."""

from types import SimpleNamespace

import pytest
import torch
from tiny_models import ADDED, EVERY_MODEL, load, train, weights

from commands import USER_DIR, fairseq, in_two_processes
from fairseq_cbsum import CbsumError
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.plugin.scoring import build_evaluator
from parallel_text import preprocess, write_parallel

RL = f"{ADDED} --criterion closed_book_rl"
BY_ROUGE = "--eval-rouge --best-checkpoint-metric rougeL --maximize-best-checkpoint-metric"


def with_reward(data, folder, body, flags, family="lstm"):
    (folder / "mine.py").write_text(f"def reward(summary, reference, article):\n    {body}\n")

    def run(*command):
        return fairseq(*command, cwd=folder)

    return train(data, folder / "m", f"{RL} --rl-reward mine:reward {flags}", family, run)


def test_lambda_0_is_closed_book_and_validation_leaves_training_as_it_is(stock_data, tmp_path):
    train(stock_data, tmp_path / "xe", f"{ADDED} --max-update 4", "bart").succeeded()
    flags = f"""{RL} --rl-lambda 0 --max-update 4 --validate-interval-updates 2 --eval-rouge \
        --eval-rouge-args '{{"max_len_b": 4}}'"""
    result = train(stock_data, tmp_path / "rl", flags, "bart").succeeded()
    for part in ("model", "criterion"):
        found, expected = (weights(tmp_path / name, part) for name in ("rl", "xe"))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert len(result.logged("valid")) == 2
    assert "starts from random weights" in result.out


@pytest.mark.parametrize("family", ["lstm", "pointer"])
def test_it_raises_a_reward_and_warns_of_the_collapse(stock_data, tmp_path, family):
    flags = "--rl-lambda 0.99 --rl-samples 4 --rl-length greedy --lr 3e-2 --max-update 40"
    result = with_reward(stock_data, tmp_path, "return -1 - len(summary.split())", flags, family)
    first, *_, last = result.succeeded().logged("train_inner")
    assert first["sample_reward"] < -15 < -3 < last["sample_reward"]
    assert first["loss"] == pytest.approx(
        0.99 * first["rl_loss"] + 0.01 * first["xe_loss"], abs=2e-3
    )
    assert "the output has collapsed" in result.out


def test_rewards_see_words_and_the_best_checkpoint_has_the_best_rouge(corpus, tmp_path):
    write_parallel(corpus, tmp_path, lambda text: text.replace("e", "@@ e").replace(" @@", ""))
    data, search = preprocess(tmp_path), """--eval-rouge-args '{"beam": 2, "max_len_b": 20}'"""
    body = "return print(summary, reference, article, file=open('seen', 'a')) or 1"
    flags = f"--rl-lambda 0.1 --max-update 16 --save-interval-updates 4 {BY_ROUGE} {search}"
    result = with_reward(data, tmp_path, body, flags, "transformer").succeeded()
    seen = (tmp_path / "seen").read_text()
    assert "Residents left" in seen
    assert "@@ " not in seen
    best = max(line["rougeL"] for line in result.logged("valid"))
    flags = f"{data} --user-dir {USER_DIR} --path {tmp_path}/m/checkpoint_best.pt --beam 2"
    flags += " --max-len-b 20 --gen-subset valid --num-workers 0 --scoring rouge"
    assert f"ROUGE-L = {best:.2f}" in fairseq("generate", flags).succeeded().out
    assert best > 0


def test_a_failing_reward_stops_both_processes(stock_data, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\ndef reward(summary, reference):\n    return 1 / int(os.environ['RANK'])\n"
    )
    flags = f"{RL} --rl-reward mine:reward --max-update 3"
    result = train(stock_data, tmp_path, flags, run=lambda *x: in_two_processes(*x, cwd=tmp_path))
    assert "mine:reward raised ZeroDivisionError" in result.err
    assert "mine:reward failed in another process" in result.err
    with pytest.raises(CbsumError, match="no such checkpoint"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--criterion cbsum_rl", "give --criterion closed_book_rl"),
        ("--criterion cbsum_rl --task cbsum", "closed_book_rl in place of cbsum_rl"),
        ("--criterion closed_book_rl --checkpoint-activations", "wrong gradient"),
        ("--criterion closed_book --best-checkpoint-metric rougeL", "needs --eval-rouge"),
    ],
)
def test_refusals_name_the_cure(stock_data, tmp_path, flags, words):
    common = f"{EVERY_MODEL['transformer']} --optimizer adam --batch-size 8 --save-dir {tmp_path}"
    assert (
        words in fairseq("train", f"{stock_data} --user-dir {USER_DIR} {common} {flags}").refusal()
    )


def test_every_kind_of_subword_becomes_words():
    def join(line, words, bpe=None):
        return build_evaluator([], None, WordList(words, []), bpe).text(line).split()

    assert join("▁a b ▁c", ["▁a", "b", "▁c"]) == ["ab", "c"]
    assert join("a <unk-12> <unk>", ["a"]) == ["a", "copied12", "<unk>"]
    numbers = [*map(str, range(300))]
    bpe = SimpleNamespace(decode=lambda line: "".join(chr(int(x)) for x in line.split()))
    assert join("97 98 madeupword0000 <unk> 99", numbers, bpe) == ["ab", "<unk>", "c"]
    with pytest.raises(CbsumError, match="--bpe gpt2"):
        build_evaluator(["464 7850 11173 13"], None, WordList(numbers, []))
