"""The check of fairseq's flags, by itself.

That the commands call it, and then write nothing, is tested with training and with decoding.
"""

import shlex

import pytest

from commands import TINY, TRAINING
from fairseq_cbsum import CbsumError
from fairseq_cbsum.plugin import checks


def refusal(parse, check, flags):
    with pytest.raises(CbsumError) as caught:
        check(parse(shlex.split(f"nowhere --task cbsum {flags}"))[0])
    (line,) = str(caught.value).splitlines()
    return line


def training_refusal(flags):
    return refusal(checks.parse_training, checks.check_training, f"{TINY} {TRAINING} {flags}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gamma 1/0", ["--gamma", "1/0"]),
        ("--encoder-dim 0", ["--encoder-dim", "from 1 to"]),
        ("--vocab-size 2", ["--vocab-size", "from 5 to"]),
        ("--upsample-primary 0", ["--upsample-primary", "from 1 to"]),
        ("--selector --selector-noise 2", ["--selector-noise", "from 0 to 1"]),
        ("--loss-average word", ["--loss-average"]),
        ("--sentence-avg", ["--loss-average"]),
        ("--bf16", ["--cbsum-bf16"]),
        ("--best-checkpoint-metric rougeL", ["--eval-rouge"]),
        ("--eval-rouge --best-checkpoint-metric rouge1", ["--maximize-best"]),
        ("--eval-rouge --eval-rouge-args beam", ["JSON"]),
        ("""--eval-rouge --eval-rouge-args '{"bean": 1}'""", ["bean"]),
    ],
)
def test_an_impossible_flag_of_training(flags, words):
    line = training_refusal(flags)
    assert all(word in line for word in words), line


@pytest.mark.parametrize(
    "flags",
    [
        "--rl-lambda 2",
        "--rl-samples 0",
        "--rl-length mean",
        "--rl-baseline samples",
        "--rl-top-k 1",
        "--rl-temperature 0",
        "--rl-reward bleu",
    ],
)
def test_an_impossible_flag_of_reinforcement_learning(flags):
    assert flags.split()[0] in training_refusal(f"--criterion cbsum_rl {flags}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--min-len 9 --max-len-b 8", "--min-len 9 is more than --max-len-b 8"),
        ("--beam 0", "--beam must be at least 1"),
        ("--temperature 0", "--temperature"),
        ("--sampling-topk 3", "needs --sampling"),
        ("--diverse-beam-groups 2", "--diverse-beam-groups does not work"),
        ("--constraints", "--constraints does not work"),
        ("--match-source-len", "--match-source-len does not work"),
        ("--retain-dropout", "--retain-dropout does not work"),
        ("--score-reference --unkpen 1", "--unkpen does nothing"),
    ],
)
def test_an_impossible_flag_of_decoding(flags, words):
    assert words in refusal(checks.parse_decoding, checks.check_decoding, flags)
