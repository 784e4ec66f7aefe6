"""The stock commands on a GPU change the weights as they do on a CPU."""

import functools

import pytest
import torch

from commands import TRAINING, cbsum, fairseq, generate, in_two_processes, load, train
from parallel_text import preprocess, write_parallel

pytestmark = pytest.mark.usefixtures("needs_gpu")
# Texts of up to 8 words are padded to 8, and longer ones to 20 steps in Triton's slow interpreter.
SHORT = "--max-source-positions 7 --max-target-positions 6 --batch-size 2 --disable-validation"
COMMON = f"{SHORT} --coverage --dropout 0 --clip-norm 2 --max-update 2 --distributed-world-size 1"
ADAGRAD = "--optimizer cbsum_adagrad --lr 0.5"
GRAPHS = "--cbsum-cuda-graphs"
TWO = "--distributed-world-size 2"
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
# fairseq starts its own workers afresh, which takes ten seconds. These are forked.
as_by_torchrun = functools.partial(in_two_processes, flags=TWO)


def flat(state):
    weights = {**state["model"], **(state["criterion"] or {})}
    # fairseq's Transformer saves a buffer of this name that it never fills.
    return torch.cat([x.flatten().double() for k, x in weights.items() if "_float_tensor" not in k])


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    @functools.cache
    def trained_with(flags, run=fairseq):
        folder = tmp_path_factory.mktemp("run")
        log = "".join(train(data, folder, f"{COMMON} {flags}", run=run).succeeded()[1:])
        assert ("in Triton: fused decoder's loop" in log) == (GRAPHS in flags), log[-3000:]
        assert "kernel is off" not in log
        return folder

    return trained_with


def assert_same_change(found, expected, start, tolerance):
    found, expected, start = (flat(load(x)) for x in (found, expected, start))
    assert (found - expected).norm() < tolerance * (expected - start).norm()


@pytest.mark.parametrize("path", ["", GRAPHS], ids=["plain", "graphs"])
@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("", 3e-3), ("--amp", 0.02), ("--fp16", 0.02), ("--cbsum-bf16", 0.05)],
)
def test_each_precision_with_update_freq(run, path, precision, tolerance):
    flags = f"{ADAGRAD} --update-freq 2"
    found = run(f"{flags} {precision} {path}")
    assert_same_change(found, run(f"{flags} --cpu"), run("--cpu --lr 0"), tolerance)


@pytest.mark.parametrize("precision", ["--amp", "--memory-efficient-fp16"])
def test_adam_in_16_bits(run, precision):
    # With a large epsilon Adam's step follows the size of the gradient.
    flags = "--adam-eps 0.1 --lr 4"
    assert_same_change(
        run(f"{flags} {precision}"), run(f"{flags} --cpu"), run("--cpu --lr 0"), 0.02
    )


@two_gpus
@pytest.mark.parametrize(
    ("path", "start"), [("", fairseq), (GRAPHS, as_by_torchrun)], ids=["plain", "graphs"]
)
def test_two_gpus(run, path, start):
    expected = run(f"{ADAGRAD} --update-freq 2 --cpu")
    assert_same_change(run(f"{ADAGRAD} {TWO} {path}", start), expected, run("--cpu --lr 0"), 3e-3)


@two_gpus
def test_a_stock_model_on_two_gpus(corpus, tmp_path):
    write_parallel(corpus, tmp_path)
    model = "--arch transformer_tiny --dropout 0 --share-all-embeddings --optimizer sgd --lr 1e-3"
    flags = f"{preprocess(tmp_path)} {TRAINING} {model} --criterion closed_book --closed-book-dim 8"
    flags += " --gamma 2/3"
    flags += f" --user-dir {cbsum('user-dir').out.strip()} --max-update 2 --disable-validation"
    one = "--cpu --distributed-world-size 1 --update-freq 2"
    as_by_torchrun("train", f"{flags} --save-dir {tmp_path}/found").succeeded()
    for name, more in {"expected": one, "start": f"{one} --lr 0"}.items():
        fairseq("train", f"{flags} {more} --save-dir {tmp_path / name}").succeeded()
    assert_same_change(*(tmp_path / x for x in ("found", "expected", "start")), 0.01)


@two_gpus
def test_an_error_in_a_worker_is_one_line(data, tmp_path):
    assert "--gamma must be" in train(data, tmp_path, f"{TWO} --gamma 7").refusal()


def test_memory_efficient_fp16_is_refused_with_the_papers_optimizer(data, tmp_path):
    line = train(data, tmp_path, f"{COMMON} {ADAGRAD} --memory-efficient-fp16").refusal()
    assert "use --fp16" in line


@pytest.mark.parametrize("path", ["--fp16", GRAPHS])
def test_reinforcement_learning(run, path):
    flags = f"--criterion cbsum_rl --rl-lambda 0.5 --max-update 1 --max-target-positions 3 {path}"
    assert flat(load(run(flags))).isfinite().all()


def test_decoding_and_analysis_give_the_cpus_results(data, corpus, run, tmp_path):
    checkpoint = run(f"{ADAGRAD} --update-freq 2 --cpu") / "checkpoint_last.pt"
    flags = "--beam 2 --max-len-b 3 --no-repeat-ngram-size 2 --num-shards 6 --batch-size 2"
    found = [generate(data, checkpoint, f"{flags} {x}").succeeded() for x in ("--cpu", "", GRAPHS)]
    assert found[0].texts() == found[1].texts() == found[2].texts()
    assert "in Triton: fused decoder's loop, fused search step" in found[2].out
    test = corpus / "test.jsonl"
    for command in (
        f"summarize --model {checkpoint} {test} --max-len 4",
        f"analyze memory {checkpoint} --articles {test}",
    ):
        on_cpu, on_gpu = (cbsum(f"{command} --device {x}").succeeded().out for x in ("cpu", "cuda"))
        assert on_cpu.splitlines()[0] == on_gpu.splitlines()[0]
    page = f"--articles {test} --output {tmp_path}/report.html --examples 1 --device cuda"
    cbsum(f"report {test} --model {checkpoint} {page}").succeeded()
