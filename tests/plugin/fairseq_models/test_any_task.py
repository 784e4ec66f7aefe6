"""What holds under fairseq's commands for our model and for fairseq's own, with either task."""

import itertools
import shutil
import sys

import pytest
import torch
from fairseq.ngram_repeat_block import NGramRepeatBlock
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import MODELS

from commands import TINY, USER_DIR, fairseq, load, program
from fairseq_cbsum import CbsumError
from fairseq_cbsum.config import BOS, EOS, PAD
from fairseq_cbsum.plugin import compat

LSTM = f"{MODELS['lstm']} --closed-book-dim 8 --criterion closed_book --gamma 2/3"
TRAINING = {"cbsum": f"{TINY} --criterion cbsum_xe", "cbsum_stock": LSTM, "translation": LSTM}
COMMON = (
    "--optimizer adam --lr 1e-2 --batch-size 8 --log-format json --no-epoch-checkpoints "
    "--train-subset valid --max-update 1"
)


def run(command, data, task, flags):
    return fairseq(command, f"{data} --user-dir {USER_DIR} --task {task} --num-workers 0 {flags}")


def train(data, task, folder, flags=""):
    return run("train", data, task, f"{TRAINING[task]} {COMMON} --save-dir {folder} {flags}")


@pytest.fixture(scope="module", params=TRAINING)
def task(request):
    return request.param


@pytest.fixture(scope="module")
def last(data, task, tmp_path_factory):
    """As a requeued job does, its first start names a checkpoint that does not exist yet."""
    folder = tmp_path_factory.mktemp(task)
    train(data, task, folder, f"--restore-file {folder}/checkpoint_last.pt").succeeded()
    return folder / "checkpoint_last.pt"


@pytest.fixture
def folder(last, tmp_path):
    return shutil.copytree(last.parent, tmp_path / "model")


def test_no_run_starts_afresh_over_trained_checkpoints(data, task, last, folder):
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for flags, words in {
        f"--restore-file {folder}/checkpoint_lats.pt": "checkpoint_lats.pt: no such",
        f"--restore-file {last} --reset-optimizer": "would overwrite",
        f"--finetune-from-model {last}": "another --save-dir",
    }.items():
        assert words in train(data, task, folder, flags).refusal()
    assert before == {file: file.read_bytes() for file in folder.iterdir()}
    (folder / "checkpoint_last.pt").unlink()
    cure = f"--restore-file {folder}/checkpoint_best.pt"
    assert cure in train(data, task, folder).refusal()
    assert "@ 1 updates" in train(data, task, folder, f"{cure} --max-update 2").succeeded().out


def test_reinforcement_learning_keeps_a_start_that_it_never_beats(data, task, last, tmp_path):
    (tmp_path / "constant.py").write_text("def reward(summary, reference):\n    return 1\n")
    flags = f"{data} --user-dir {USER_DIR} --task {task} {TRAINING[task]} {COMMON} --save-dir rl"
    flags += f" --rl-lambda 0.5 --rl-reward constant:reward --finetune-from-model {last}"
    for updates in (1, 2):
        result = fairseq("train", f"{flags} --num-workers 0 --max-update {updates}", cwd=tmp_path)
        assert "rl_loss" in result.succeeded().logged("train")[0]
    start, best, end = (
        {name: x for name, x in load(file)["model"].items() if "weight" in name}
        for file in (last, tmp_path / "rl/checkpoint_best.pt", tmp_path / "rl")
    )
    torch.testing.assert_close(best, start, rtol=0, atol=0)
    assert not all(torch.equal(start[name], end[name]) for name in start)


def test_a_loss_is_not_maximized(data, task, tmp_path):
    flag = "--maximize-best-checkpoint-metric"
    assert flag in train(data, task, tmp_path, flag).refusal()


def test_shards_hold_each_example_once_and_no_bigram_repeats(data, task, last):
    flags = f"--path {last} --beam 2 --min-len 9 --max-len-b 10 --no-repeat-ngram-size 2"
    shards = [
        run("generate", data, task, f"{flags} --num-shards 2 --shard-id {n}").succeeded()
        for n in (0, 1)
    ]
    assert sorted([*shards[0].rows("H"), *shards[1].rows("H")]) == list(range(12))
    for words in map(str.split, shards[0].texts()):
        assert len(set(itertools.pairwise(words))) == len(words) - 1 > 7


@given(st.lists(st.sampled_from([BOS, 4, 5]), max_size=9), st.integers(1, 3))
def test_a_symbol_that_is_not_printed_hides_no_repeat(written, size):
    compat.install()
    block = NGramRepeatBlock(size, use_extension=False)
    scores = block(torch.tensor([[EOS, *written, PAD]]), torch.zeros(1, 6), 1, 1, len(written))
    words = [word for word in written if word != BOS]
    runs = [words[start : start + size] for start in range(len(words) - size + 1)]
    assert scores[0, 4:].isinf().tolist() == [[*words, word][-size:] in runs for word in (4, 5)]


def test_interactive_takes_whole_lines_and_says_what_it_truncates(data, task, last, tmp_path):
    text = "the\rriver\r\nthe\u2028town\x0cthe\x85end\n" + "the " * 450 + "\n"
    (tmp_path / "in.txt").write_bytes(text.encode())
    flags = f"--path {last} --max-len-b 2 --input {tmp_path}/in.txt"
    result = run("interactive", data, task, flags).succeeded()
    assert list(result.rows("H")) == [0, 1, 2]
    is_cut = len(result.texts("S")[2].split()) < 450
    assert ("input 2 is truncated from 450" in result.out) == is_cut == (task != "translation")
    if not is_cut:
        result = run(
            "interactive", data, task, f"{flags} --truncate-source --max-source-positions 50"
        )
        assert [len(line.split()) for line in result.succeeded().texts("S")] == [2, 4, 49]
        assert "input 2 is truncated from 450 tokens to 49" in result.out


def test_a_resumed_run_keeps_its_average_and_its_metric(data, tmp_path):
    flags = "--store-ema --ema-decay 0.5 --best-checkpoint-metric nll_loss"
    train(data, "translation", tmp_path, flags).succeeded()
    train(data, "translation", tmp_path, "--max-update 2").succeeded()
    config = load(tmp_path)["cfg"]
    assert (config["ema"]["store_ema"], config["ema"]["ema_decay"]) == (True, 0.5)
    assert config["checkpoint"]["best_checkpoint_metric"] == "nll_loss"
    line = train(data, "translation", tmp_path, "--best-checkpoint-metric ppl").refusal()
    assert "was chosen by --best-checkpoint-metric nll_loss" in line


def test_a_transformer_is_not_fine_tuned_with_other_heads(data, tmp_path):
    flags = f"{MODELS['transformer']} {COMMON} --save-dir {tmp_path}"
    run("train", data, "translation", flags).succeeded()
    flags += f"/b --finetune-from-model {tmp_path}/checkpoint_last.pt --encoder-attention-heads 4"
    assert "--encoder-attention-heads 2, but" in run("train", data, "translation", flags).refusal()


def test_fine_tuning_keeps_each_trained_part_unless_it_is_discarded(data, tmp_path):
    train(data, "cbsum", tmp_path, "--coverage --selector --selector-dim 8").succeeded()
    start = f"--finetune-from-model {tmp_path}/checkpoint_best.pt"
    (kept,) = train(data, "cbsum", tmp_path / "a", start).succeeded().logged("train")
    assert {"coverage_loss", "selector_loss"} <= kept.keys()
    train(data, "cbsum", tmp_path / "b", f"{start} --discard coverage").succeeded()
    flags = load(tmp_path / "b")["cfg"]["model"]
    assert (flags["coverage"], flags["selector"], flags["selector_dim"]) == (False, True, 8)


def test_extra_updates_count_from_the_restored_checkpoint(data, tmp_path):
    train(data, "cbsum", tmp_path).succeeded()
    flags = f"--restore-file {tmp_path}/checkpoint_best.pt --extra-updates 2 --max-update 9"
    train(data, "cbsum", tmp_path / "more", flags).succeeded()
    assert load(tmp_path / "more")["optimizer_history"][-1]["num_updates"] == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--optimizer adagrad --lr 0.15", "cbsum_adagrad"),
        ("--optimizer adagrad --lr 0.001", None),
        ("--train-subset test", "--train-subset test"),
        ("--valid-subset test,valid", "--valid-subset test"),
        ("--valid-subset valid,test", None),
        ("--best-checkpoint-metric bleu", "needs --maximize"),
        ("--best-checkpoint-metric ppl --maximize-best-checkpoint-metric", "worst ppl"),
        ("--criterion closed_book --rl-samples 4", "without --rl-lambda"),
        ("--criterion closed_book_rl --rl-samples 4", None),
        ("--num-shards 2", "--num-shards"),
    ],
)
def test_the_check_of_flags_needs_no_data(flags, words):
    from fairseq import options

    from fairseq_cbsum.plugin.checks import check_training

    parsed = options.parse_args_and_arch(
        options.get_training_parser(), f"nowhere --arch lstm {flags}".split()
    )
    if words is None:
        check_training(parsed)
    else:
        with pytest.raises(CbsumError, match=words):
            check_training(parsed)


LOADS = """
from fairseq import checkpoint_utils, options
def parse(folder):
    flags = ["data", "--user-dir", folder, "--task", "cbsum", "--arch", "cbsum_small"]
    options.parse_args_and_arch(options.get_training_parser(), flags)
def load():
    checkpoint_utils.load_model_ensemble_and_task([sys.argv[1]])
"""


def test_a_program_imports_in_either_order_and_a_script_averages(data, tmp_path):
    train(data, "cbsum_stock", tmp_path).succeeded()
    (tmp_path / "link").symlink_to(USER_DIR)
    programs = {
        "first.py": f"import fairseq_cbsum{LOADS}load(); parse('fairseq_cbsum'); parse('link')",
        "second.py": f"import fairseq, fairseq_cbsum{LOADS}parse('{USER_DIR}'); load()",
        # This is all that fairseq's script of that name does before it adds up the weights.
        "average_checkpoints.py": "import torch\nfrom fairseq.file_io import PathManager\n"
        "torch.load(PathManager.open(sys.argv[1], 'rb'), weights_only=True)",
    }
    for name, code in programs.items():
        (tmp_path / name).write_text(f"import sys\n{code}\n")
        program(f"{sys.executable} {name} checkpoint_last.pt", cwd=tmp_path).succeeded()
