import pytest

from commands import assert_same_weights, load, train
from fairseq_cbsum import CbsumError
from fairseq_cbsum.metrics.rouge import RewardFormula, Rouge
from fairseq_cbsum.plugin.criteria import WINDOW, CollapseWatch
from fairseq_cbsum.plugin.scoring import Evaluator

RL = "--criterion cbsum_rl --coverage"


def with_reward(data, tmp_path, body, flags):
    (tmp_path / "mine.py").write_text(f"def reward(summary, reference, article):\n    {body}\n")
    return train(data, tmp_path / "m", f"{RL} --rl-reward mine:reward {flags}", cwd=tmp_path)


def test_lambda_0_is_cross_entropy(data, tmp_path):
    train(data, tmp_path / "xe", "--coverage --max-update 3").succeeded()
    result = train(data, tmp_path / "rl", f"{RL} --rl-lambda 0 --max-update 3").succeeded()
    assert_same_weights(tmp_path / "xe", tmp_path / "rl")
    assert "--finetune-from-model" in next(x for x in result.out.splitlines() if "WARNING" in x)


@pytest.mark.parametrize("average", ["summary", "token"])
def test_equal_rewards_leave_only_the_scaled_cross_entropy(data, tmp_path, average):
    sgd = f"--optimizer sgd --dropout 0 --max-update 2 --loss-average {average}"
    train(data, tmp_path / "xe", f"--coverage {sgd} --lr 0.1").succeeded()
    with_reward(data, tmp_path, "return 0.7", f"{sgd} --lr 0.4 --rl-lambda 3/4").succeeded()
    assert_same_weights(tmp_path / "xe", tmp_path / "m", 1e-6)


def test_the_log_has_every_part(data, trained, tmp_path):
    flags = f"{RL} --finetune-from-model {trained} --rl-lambda 0.9 --rl-samples 3 --lr 1e-5"
    result = train(data, tmp_path, f"{flags} --max-update 2").succeeded()
    (step,), (_, valid) = result.logged("train"), result.logged("valid")
    assert step["loss"] == pytest.approx(0.9 * step["rl_loss"] + 0.1 * step["xe_loss"], abs=1e-3)
    for kind in ("sample", "greedy"):
        assert 0.5 < step[f"{kind}_reward"] <= 1
        assert 9 < step[f"{kind}_length"] < 16
        assert step[f"{kind}_repetition"] < 0.1
    assert valid["loss"] == valid["pointer_loss"]
    assert "random weights" not in result.out


def test_it_raises_a_users_reward_and_warns_of_the_collapse(data, trained, tmp_path):
    flags = f"--finetune-from-model {trained} --rl-lambda 1 --rl-samples 4 --lr 3e-2"
    flags += " --max-update 80 --log-interval 1 --max-target-positions 20"
    result = with_reward(data, tmp_path, "return -1 - len(summary.split())", flags).succeeded()
    steps = result.logged("train_inner")
    assert steps[0]["greedy_length"] > 8 > 3 > steps[-1]["greedy_length"]
    assert "the output has collapsed" in result.out
    # By default the reward chooses the best checkpoint, though the loss has grown.
    assert load(tmp_path / "m/checkpoint_best.pt")["optimizer_history"][-1]["num_updates"] == 80


def test_a_reward_sees_real_words_in_sentences(data, trained, tmp_path):
    body = "return print(repr((summary, reference, article)), file=open('seen', 'a')) or 1"
    flags = f"--finetune-from-model {trained} --max-update 1 --disable-validation"
    with_reward(data, tmp_path, body, flags).succeeded()
    calls = [eval(line) for line in (tmp_path / "seen").read_text().splitlines()]
    assert len(calls) == 16
    assert all(reference.count("\n") == 1 for _, reference, _ in calls)
    # Names are outside the vocabulary and end in x, so one in a greedy summary was copied.
    for summary, _, article in calls[1::2]:
        names = {word for word in summary.split() if word.endswith("x")}
        assert names
        assert names <= set(article.split())
    assert all(
        reference.split()[1] in article or reference.split()[0] in article
        for _, reference, article in calls
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise KeyError('oh')", "mine:reward raised KeyError('oh')"),
        ("return float('nan')", "mine:reward returned nan"),
        ("return None", "mine:reward returned None"),
        ("return 0", "every reward (mine:reward) has been 0"),
    ],
)
def test_a_useless_reward_stops_the_run(data, tmp_path, body, words):
    result = with_reward(data, tmp_path, body, "--max-update 30 --max-target-positions 4")
    assert words in result.refusal()
    assert not list((tmp_path / "m").iterdir())


def test_a_reward_that_cannot_be_imported(data, tmp_path):
    assert "--rl-reward" in train(data, tmp_path, f"{RL} --rl-reward no.module:f").refusal()


def test_a_weighted_sum_by_hand():
    # ROUGE-1 is 3/4, ROUGE-2 is 1/3 and ROUGE-L is 2/4.
    texts = ["c a b x"], ["a b c d"], [""]
    for formula, expected in {"rouge-l": 0.5, "0.5*rouge-1 + 3*rouge-2": 0.375 + 1}.items():
        assert RewardFormula(formula).rewards(Rouge(), *texts) == pytest.approx(
            [expected], abs=1e-4
        )


def test_the_evaluator_joins_subwords_finds_sentences_and_never_matches_unk():
    evaluator = Evaluator(lambda line: line.replace("@@ ", ""), ["a b ."])
    found = evaluator.score(["d e@@ e . a b .", "<unk> a"], ["a b . d ee .", "<unk> a"])
    assert [scores.rougeL.f for scores in found] == [1, 0.5]
    assert Evaluator(str, ["это текст ."]).score(["это текст"], ["это текст"])[0].rouge2.f == 1


def test_repetition_is_a_collapse_too_and_is_said_once(caplog):
    watch = CollapseWatch("rouge-l")
    sums = {"nsentences": 2, "rewarded": 1, "greedy_length": 100, "ntokens": 100}
    for repetition in [0.2] * WINDOW + [1.6] * 2 * WINDOW:
        watch.observe({**sums, "greedy_repetition": repetition})
    assert [("80% of their trigrams" in message) for message in caplog.messages] == [True]
    with pytest.raises(CbsumError, match="has been 0"):  # noqa: PT012
        for _ in range(WINDOW):
            watch.observe({**sums, "rewarded": 0})
