"""`cbsum train`."""

import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from commands import (
    TINY,
    assert_same_weights,
    cbsum,
    change_summaries,
    fairseq,
    fork_programs,
    generate,
    load,
    write_records,
)
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.native import BYTES, HALVES
from fairseq_cbsum.train import Flags
from fairseq_cbsum.train.stages import Progress, parse_log, run_fairseq
from fairseq_cbsum.train.training import StageFolder

BRIEF = f"--recipe small {TINY} --updates 6 4 4 --batch-size 8 --save-interval-updates 2"
# The same arithmetic with and without a --user-dir.
SMALL = f"{BRIEF} --exact --skip-small-gradients"
FAST = {"--cbsum-bf16", "--skip-small-gradients"}
# A --user-dir that kills each fairseq-train at the next point in its file `kills` that it reaches.
SABOTAGE = """
import os, shutil, signal, sys, fairseq_cbsum

if sys.argv[0] == "fairseq-train":
    kills = os.path.join(os.path.dirname(__file__), "kills")

    def copy_half(source, target, copy=shutil.copyfile):
        copy(source, target)
        points = open(kills).read().split()
        if points and f"{source}>{os.path.basename(target)}".endswith(points[0]):
            open(kills, "w").write(" ".join(points[1:]))
            os.truncate(target, os.path.getsize(target) // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return target

    shutil.copyfile = copy_half
"""


def planned(data, flags):
    lines = cbsum(f"train {data} --save-dir unused --dry-run {flags}").succeeded().out.splitlines()
    commands = [shlex.split(line) for line in lines[:-1]]
    return [Flags.parse(words[words.index(str(data)) + 1 :]) for words in commands]


def updates(checkpoint):
    return load(checkpoint)["optimizer_history"][-1]["num_updates"]


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    with pytest.MonkeyPatch.context() as patch:
        fork_programs(patch)
        return folder, cbsum(f"train {data} {SMALL} --save-dir {folder}").succeeded()


def test_the_papers_recipe(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xe, coverage, rl = planned(data, "--recipe paper --seed 7")
    assert not list(tmp_path.iterdir())
    assert [stage["--max-update"] for stage in (xe, coverage)] == [["230000"], ["233000"]]
    assert (xe["--optimizer"], xe["--lr"], rl["--lr"]) == (["cbsum_adagrad"], ["0.15"], ["1e-6"])
    assert coverage["--restore-file"] == ["unused/xe/checkpoint_best.pt"]
    assert rl["--finetune-from-model"] == ["unused/coverage/checkpoint_best.pt"]
    assert rl["--best-checkpoint-metric"] == ["greedy_reward"]
    assert all(stage["--seed"] == ["7"] for stage in (xe, coverage, rl))


@pytest.mark.parametrize(("closed_book", "coverage", "rl"), [*itertools.product([0, 1], repeat=3)])
def test_each_of_the_eight_systems_is_one_command(data, closed_book, coverage, rl):
    parts = {"closed-book": closed_book, "coverage": coverage, "rl": rl}
    switches = " ".join(f"--no-{name}" for name, wanted in parts.items() if not wanted)
    stages = planned(data, f"--recipe paper {switches}")
    criteria = ["cbsum_xe"] * (1 + coverage) + ["cbsum_rl"] * rl
    assert [stage["--criterion"][0] for stage in stages] == criteria
    assert ["--coverage" in stage for stage in stages] == [False] + [coverage] * (coverage + rl)
    assert all((stage.get("--gamma") != ["0"]) == closed_book for stage in stages)


def test_rl_starts_from_the_checkpoint_that_each_recipe_names(data):
    starts = {
        "--recipe paper --no-coverage": "xe/checkpoint_best.pt",
        "--recipe small": "coverage/checkpoint_last.pt",
    }
    for flags, start in starts.items():
        assert planned(data, flags)[-1]["--finetune-from-model"] == [f"unused/{start}"]


@pytest.mark.parametrize(
    ("gpus", "flags", "each", "used", "has_note"),
    [
        (0, "", 16, 1, False),
        (1, "", 16, 1, False),
        (8, "", 16, 1, True),
        (8, "--processes 4", 4, 4, False),
        (2, "--batch-size 64", 32, 2, False),
        (3, "--batch-size 64", 32, 2, True),
        (8, "--batch-size 64", 16, 4, True),
        (8, "--batch-size 64 --update-freq 2", 16, 2, True),
    ],
)
def test_each_gpu_gets_16_articles(data, monkeypatch, gpus, flags, each, used, has_note):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    for stage in planned(data, f"--recipe paper {flags}"):
        assert stage["--batch-size"] + stage["--distributed-world-size"] == [str(each), str(used)]
    notes = cbsum(f"train {data} --save-dir unused --dry-run --recipe paper {flags}").err
    assert (f"using {used} of {gpus} GPUs" in notes) == has_note


@pytest.mark.parametrize(
    ("kinds", "gpus", "flags", "expected"),
    [
        ({HALVES, BYTES}, 0, "--recipe small", FAST),
        ({BYTES}, 0, "--recipe small", {"--skip-small-gradients"}),
        (set(), 0, "--recipe small", set()),
        ({HALVES, BYTES}, 1, "--recipe small", set()),
        ({HALVES, BYTES}, 1, "--recipe small --cpu", FAST),
        ({HALVES, BYTES}, 0, "--recipe small --exact", set()),
        ({HALVES, BYTES}, 0, "--recipe paper", set()),
    ],
)
def test_the_small_recipe_is_as_fast_as_the_cpu_can_be(
    data, monkeypatch, kinds, gpus, flags, expected
):
    monkeypatch.setattr(native, "multiplies", kinds.__contains__)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert [FAST & set(stage) for stage in planned(data, flags)] == [expected, expected, set()]


@pytest.mark.parametrize("first", [set(), {HALVES, BYTES}])
def test_a_training_keeps_its_arithmetic_on_another_cpu(data, tmp_path, monkeypatch, first):
    command = f"train {data} {BRIEF} --no-rl --save-dir {tmp_path}"
    fork_programs(monkeypatch)
    monkeypatch.setattr(native, "multiplies", first.__contains__)
    cbsum(f"{command} --stop-time-hours 1e-9").succeeded()
    monkeypatch.setattr(native, "multiplies", lambda kind: not first)
    cbsum(command).succeeded()
    for stage in ("xe", "coverage"):
        assert FAST & set(StageFolder(tmp_path / stage).record().settings) == (first and FAST)
        flags = load(tmp_path / stage / "checkpoint_last.pt")["cfg"]
        assert flags["model"]["cbsum_bf16"] == flags["task"]["skip_small_gradients"] == bool(first)


def test_a_setting_that_the_user_replaces_is_not_announced(data):
    command = f"train {data} --save-dir unused --dry-run --recipe small"
    notes = {
        "--max-source-positions": "articles are truncated",
        "--max-target-positions": "summaries are truncated",
        "--vocab-size": "the vocabulary has",
    }
    for flag in notes:
        printed = cbsum(f"{command} {flag}=60").succeeded().err
        assert {name for name, note in notes.items() if note not in printed} == {flag}


def test_the_time_left_is_steady_though_validation_slows_some_intervals():
    progress, minutes = Progress(last_update=10_000), []
    for number in range(1, 101):
        figures = {"epoch": 1, "num_updates": str(100 * number), "ups": "4" if number % 4 else "1"}
        (entry,) = parse_log([json.dumps(figures)])
        minutes += re.findall(r"about (\d+) min left", progress.describe(entry))
    # Four intervals take 175 seconds. By the latest rate alone, the figure would swing fourfold.
    for number, shown in list(enumerate(minutes, 1))[20:]:
        assert int(shown) == pytest.approx((100 - number) * 175 / 4 / 60, rel=0.1, abs=1)
    assert len(minutes) == 100


@pytest.mark.parametrize(
    "flags",
    [
        "--gamma 1.5",
        "--max-update 5",
        "--processes 3",
        "--no-rl --rl-samples 2",
        "--rl-reward rougeL",
        "--rl-sampels 2",
        "--processes 1000",
        "--batch-size 1000000",
        "--num-workers 1000",
        "--embed-dim 100000000",
        "--user-dir absent",
        "--arch fconv",
        "--arch lstm --criterion cbsum_xe",
        "--arch lstm --task translation",
        "--arch lstm --closed-book-dim 0",
        "--task translation",
        "--criterion cross_entropy",
        "--criterion cbsum_rl",
        "--continue-once other.pt",
        "--disable-validation --no-rl",
        "--optimizer adagrad",
        "--optimizer adam --adam-betas print(1)",
    ],
)
def test_an_impossible_flag_is_named_and_nothing_is_written(data, tmp_path, flags):
    message = cbsum(f"train {data} --recipe paper --save-dir {tmp_path}/m {flags}").refusal()
    assert flags.split()[-2] in message
    assert not list(tmp_path.iterdir())


def test_each_stage_continues_from_the_one_before(data, unbroken):
    folder, result = unbroken
    assert len(result.out.splitlines()) == 3
    assert "articles are truncated to" in result.err
    assert "[rl] validation: " in result.err
    xe, coverage = folder / "xe/checkpoint_best.pt", folder / "coverage/checkpoint_last.pt"
    final = folder / "checkpoint_final.pt"
    assert updates(coverage) == updates(xe) + 4
    steps = {
        int(state["step"]) for state in load(coverage)["last_optimizer_state"]["state"].values()
    }
    assert steps == {updates(coverage)}
    w_c = [load(path)["model"]["summarizer.decoder.w_c"] for path in (xe, coverage, final)]
    assert not w_c[0].any()
    assert w_c[1].any()
    assert not torch.equal(w_c[1], load(folder / "rl")["model"]["summarizer.decoder.w_c"])
    assert load(final)["cfg"]["criterion"]["_name"] == "cbsum_rl"
    assert len(generate(data, final, "--max-len-b 5").succeeded().texts()) == 12


def test_an_export_gives_its_sizes_to_every_stage(data, unbroken, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    cbsum(f"export {unbroken[0]} {tmp_path}/export").succeeded()
    flags = f"--recipe small --updates 1 1 1 --no-rl --finetune-from-model {tmp_path}/export"
    notes = cbsum(f"train {data} {flags} --save-dir {tmp_path}/m").succeeded().err
    model = load(tmp_path / "m/checkpoint_final.pt")["cfg"]["model"]
    assert (model["vocab_size"], model["embed_dim"]) == (160, 24)
    assert "the vocabulary has" not in notes
    assert f"articles are truncated to {model['max_source_positions']} words" in notes


def test_the_small_recipe_counts_all_shards_and_says_if_most_summaries_are_too_long(data, tmp_path):
    pairs = write_records(
        tmp_path / "long", [{"article": "a b " * 300, "summary": "a " * 250}] * 40
    )
    cbsum(f"preprocess --train {pairs} --train1 {pairs} --valid {pairs} --destdir {tmp_path}/d")
    long, short = (
        cbsum(f"train {folder} --recipe small --save-dir unused --dry-run").succeeded().err
        for folder in (tmp_path / "d", data)
    )
    assert "an epoch of 80 pairs" in long
    assert "200 words; 100% are longer, so the model will hardly learn to stop" in long
    assert "hardly" not in short


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(data, unbroken, tmp_path):
    shutil.copytree(unbroken[0], tmp_path / "m", symlinks=True)
    command = f"train {data} {SMALL} --save-dir {tmp_path}/m"
    assert cbsum(command).succeeded().out == ""
    assert "--seed: not given, now 2" in cbsum(f"{command} --seed 2").refusal()
    other = shutil.copytree(data, tmp_path / "other")
    assert cbsum(command.replace(str(data), str(other))).succeeded().out == ""
    change_summaries(other, "train")
    assert "other data" in cbsum(command.replace(str(data), str(other))).refusal()


@pytest.mark.parametrize(
    "name", ["checkpoint_final.pt", "xe/train.log", "rl/checkpoint_best.pt", "coverage/stage.json"]
)
@pytest.mark.parametrize("is_link", [False, True])
def test_a_file_of_the_user_is_refused_before_any_training(data, tmp_path, name, is_link):
    own, path = tmp_path / "own", tmp_path / "m" / name
    path.parent.mkdir(parents=True)
    own.write_text("mine")
    path.symlink_to(own) if is_link else shutil.copy(own, path)
    result = cbsum(f"train {data} {SMALL} --save-dir {tmp_path}/m")
    assert str(path) in result.refusal()
    assert (result.out, path.read_text()) == ("", "mine")


def test_a_copy_of_a_finished_run_without_its_link_is_still_its_own(data, unbroken, tmp_path):
    shutil.copytree(unbroken[0], tmp_path / "m")
    cbsum(f"train {data} {SMALL} --save-dir {tmp_path}/m").succeeded()
    assert (tmp_path / "m/checkpoint_final.pt").resolve() == tmp_path / "m/rl/checkpoint_best.pt"


def test_a_second_run_on_one_destination_is_refused(data, tmp_path, monkeypatch):
    command, second = f"train {data} {SMALL} --save-dir {tmp_path}", []

    def start_another(*_):
        second.append(cbsum(f"{command} --seed 2"))
        raise KeyboardInterrupt

    monkeypatch.setattr("fairseq_cbsum.train.training.run_fairseq", start_another)
    cbsum(command)
    assert "is in use" in second[0].refusal()
    assert "--seed" not in (tmp_path / "xe/stage.json").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_command_and_its_workers_end_with_the_process_that_started_them(tmp_path, number):
    os.mkfifo(pipe := tmp_path / "pipe")
    worker = ["sh", "-c", f"exec 4>{pipe}; sleep 900 & echo started >&4; exec sleep 900"]
    parent = (
        "from pathlib import Path; from fairseq_cbsum.train.stages import run_fairseq; "
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"run_fairseq({worker}, 'xe', Path('log'))"
    )
    with (
        subprocess.Popen([sys.executable, "-c", parent], cwd=tmp_path) as process,
        open(pipe) as file,
    ):
        assert file.readline() == "started\n"
        process.send_signal(number)
        # The pipe ends when the last process that holds it has.
        assert file.read() == ""


def test_control_characters_are_spelled_out(data, tmp_path):
    result = cbsum(f"train {data} --recipe small --dry-run --save-dir 'a\x1b[2Jb'").succeeded()
    assert r"a\x1b[2Jb" in result.out
    assert "\x1b" not in result.out + result.err


def test_a_run_killed_while_each_stage_saves_ends_with_the_same_weights(data, unbroken, tmp_path):
    kills = [
        "xe/checkpoint_1_2.pt>checkpoint_best.pt",
        "coverage/checkpoint_1_10.pt>checkpoint_last.pt",
        "rl/checkpoint_1_2.pt>checkpoint_last.pt",
    ]
    (code := tmp_path / "sabotage").mkdir()
    (code / "kills").write_text(" ".join(kills))
    (code / "__init__.py").write_text(SABOTAGE)
    command = f"train {data} {SMALL} --save-dir {tmp_path}/m"
    with pytest.MonkeyPatch.context() as patch:
        fork_programs(patch)
        for point in kills:
            message = cbsum(f"{command} --user-dir {code}").refusal()
            assert f"the {point.partition('/')[0]} stage failed" in message
            assert f"exit status -{signal.SIGKILL.value}" in message
        assert "other code" in cbsum(command).refusal()
        cbsum(f"{command} --user-dir {code}").succeeded()
    for name in ("xe", "coverage", "rl", "checkpoint_final.pt"):
        assert_same_weights(unbroken[0] / name, tmp_path / "m" / name)


@pytest.mark.parametrize(
    ("flags", "weight"),
    [
        ("", 1 / 3),
        ("--gamma 1/4", 0.75),
        ("--no-closed-book", 1),
        ("--coverage-weight 2", 2),
    ],
)
def test_coverage_has_the_same_weight_beside_the_pointers_loss(data, flags, weight):
    for stage in planned(data, f"--recipe paper {flags}")[1:]:
        assert float(*stage.get("--coverage-weight", [1])) == pytest.approx(weight, abs=1e-6)


def test_rl_does_not_maximize_a_loss(data):
    rl = planned(data, "--recipe paper --best-checkpoint-metric loss")[-1]
    assert "--maximize-best-checkpoint-metric" not in rl


def test_the_printed_commands_give_the_same_model(data, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    # By this metric the first checkpoint is the best. RL at this rate never beats its start.
    rl = "--rl-args='--lr 1e-12 --best-checkpoint-metric greedy_reward'"
    flags = f"{SMALL} --best-checkpoint-metric num_updates --lr 0.1 {rl}"
    command = f"train {data} {flags} --save-dir {tmp_path}"
    cbsum(f"{command}/run").succeeded()
    assert updates(tmp_path / "run/xe/checkpoint_best.pt") == 2
    for line in cbsum(f"{command}/pasted --dry-run").succeeded().out.splitlines():
        name, _, arguments = line.partition(" ")
        if name.endswith("fairseq-train"):
            fairseq("train", arguments).succeeded()
        else:
            subprocess.run(line, shell=True, check=True)
    for name in ("xe", "coverage", "rl", "checkpoint_final.pt"):
        assert_same_weights(tmp_path / "run" / name, tmp_path / "pasted" / name)
    assert updates(tmp_path / "pasted/coverage") == 6
    assert updates(tmp_path / "run/checkpoint_final.pt") == 0
    assert_same_weights(tmp_path / "run/checkpoint_final.pt", tmp_path / "run/coverage")
    assert cbsum(f"{command}/run --dry-run").out.startswith("ln ")


def test_a_printed_program_is_this_environments(data, monkeypatch):
    monkeypatch.setenv("PATH", "")
    printed = cbsum(f"train {data} --recipe paper --save-dir unused --dry-run").succeeded().out
    assert Path(shlex.split(printed)[0]).is_file()


def test_a_stage_that_the_clock_stops_goes_on(data, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    command = f"train {data} {SMALL} --no-rl --save-dir {tmp_path}"
    stopped = cbsum(f"{command} --stop-time-hours 1e-9").succeeded().err
    assert "[xe] stopped" in stopped
    assert "[done]" not in stopped
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["xe"]
    assert updates(tmp_path / "xe") == 1

    # As version 0.1 left it, after more hours than the next run may take.
    record = json.loads((tmp_path / "xe/stage.json").read_text())
    (tmp_path / "xe/stage.json").write_text(
        json.dumps(record | {"format_version": 1, "finished": True})
    )
    for path in tmp_path.glob("xe/*.pt"):
        state = load(path)
        state["extra_state"]["previous_training_time"] = 5 * 3600
        torch.save(state, path)
    assert "[done]" in cbsum(f"{command} --stop-time-hours 1").succeeded().err
    assert updates(tmp_path / "xe") == 6
    assert cbsum(command).succeeded().out == ""


def test_a_stage_ends_early_only_if_that_was_asked_for(data, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    command = f"train {data} {SMALL} --no-rl --no-coverage --best-checkpoint-metric num_updates"
    assert "[done]" in cbsum(f"{command} --patience 1 --save-dir {tmp_path}/a").succeeded().err
    assert updates(tmp_path / "a/xe") == 4
    monkeypatch.setattr("fairseq_cbsum.train.training.run_fairseq", lambda *_: None)
    assert "without saving update 10" in cbsum(f"{command} --save-dir {tmp_path}/b").refusal()
    assert not json.loads((tmp_path / "b/xe/stage.json").read_text())["finished"]


def test_a_full_disk_names_the_log():
    with pytest.raises(CbsumError, match=r"^/dev/full: No space left"):
        run_fairseq(["echo", "a line"], "xe", Path("/dev/full"))


def test_a_stage_record_of_version_2_opens():
    folder = Path(__file__).parents[1] / "fixtures/stage-2"
    assert StageFolder(folder).has_ended()
