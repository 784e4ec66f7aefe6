"""Jobs side by side, and through submitit on a stand-in for Slurm's commands."""

import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies

from commands import cbsum
from corpus_files import save
from fairseq_cbsum.experiment import Experiment, executor
from fairseq_cbsum.experiment.executor import Command, Local, Slurm, execute, share_out

FAILURE = "echo 'cbsum experiment: error: no disk' >&2; exit 1"
# It keeps each script, and runs it once the job that it needs has succeeded.
SLURM = {
    "sbatch": """#!/bin/sh
queued=$(( $(ls | grep -c ^script) - $(ls | grep -c ^status) ))
if [ -e limit ] && [ $queued -ge $(cat limit) ]; then
  echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1
fi
export SLURM_JOB_ID=$(( $(ls | grep -c ^script) + 71 )) SLURM_CPUS_ON_NODE=3
cp "$1" script$SLURM_JOB_ID
needed=$(sed -n 's/.*afterok:\\([0-9]*\\).*/\\1/p' "$1")
(
  while [ "$needed" ] && [ ! -s status$needed ]; do sleep 0.05; done
  [ -z "$needed" ] || grep -qx 0 status$needed && bash script$SLURM_JOB_ID
  echo $? > status$SLURM_JOB_ID
) </dev/null >/dev/null 2>logs/${SLURM_JOB_ID}_0_log.err &
echo Submitted batch job $SLURM_JOB_ID
""",
    "srun": '#!/bin/sh\nwhile [ ! -x "$1" ]; do shift; done\nexec "$@"\n',
    "squeue": '#!/bin/sh\n[ -s status$3 ] || echo "$3 RUNNING"\n',
    "scancel": '#!/bin/sh\necho "$@" >> cancelled\n',
    "sacct": "#!/bin/sh\necho 'JobID|State|NodeList'\n",
}


def commands(scripts):
    """Job 3 needs job 1, and job 4 needs job 2."""
    return [Command(n, ["sh", "-c", x], {3: 1, 4: 2}.get(n)) for n, x in scripts.items()]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fairseq_cbsum")
    monkeypatch.chdir(tmp_path)


@given(strategies.integers(1, 20), strategies.integers(1, 64), strategies.integers(0, 9))
def test_cores_and_gpus_are_shared_out_evenly(slots, cores, count):
    gpus = [f"GPU-{number}" for number in range(count)]
    shares = share_out(slots, cores, gpus)
    threads = [int(share["OMP_NUM_THREADS"]) for share in shares]
    assert (sum(threads), max(threads) - min(threads) <= 1) == (max(cores, slots), True)
    given = ",".join(share.get("CUDA_VISIBLE_DEVICES", "") for share in shares).split(",")
    assert set(given) == (set(gpus) or {""})
    assert len(given) == max(slots, count)


def test_jobs_overlap_wait_for_those_they_need_and_fail_alone(caplog):
    scripts = {
        1: "until [ -e started ]; do sleep 0.01; done; sleep 0.1; touch first",
        2: f"touch started; {FAILURE}",
        3: "[ -e first ] && echo threads $OMP_NUM_THREADS",
        4: "touch never",
    }
    failed = execute(commands(scripts), Local(2))
    assert failed == {2: "no disk", 4: "it needs job 2"}
    assert "[job 3] threads 1" in caplog.messages
    assert not Path("never").exists()


def test_a_program_is_given_the_progress(data):
    Path("plan.toml").write_text(f'data = "{data}"\n[tests.test]\n[systems.lead]\nlead = 1')
    lines = []
    Experiment("plan.toml").run(notify=lines.append)
    Experiment("plan.toml").run()
    assert [line for line in lines if line.startswith("[job")] == ["[job 1] lead"]


def test_a_job_in_its_own_process_has_the_commands_changes(data):
    plan = 'data = "$data"\nvariables.data = ""\n[tests.test]\n[systems.lead]\nlead = 1'
    Path("-plan.toml").write_text(plan)
    flags = f"--set data={data} --output 'a b' --results kept --parallel 2 -- -plan.toml"
    assert "[job 1] cbsum score" in cbsum(f"experiment {flags}").succeeded().err
    assert Experiment("-plan.toml", results="kept", variables={"data": data}).jobs()[0].finished


@pytest.fixture
def run_on_slurm(monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setattr(executor, "_SECONDS_BETWEEN_QUERIES", 1)
    save(Path("bin"), SLURM)
    for name in SLURM:
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    return lambda scripts, **options: execute(commands(scripts), Slurm(options, Path("logs")))


def test_a_job_that_is_killed_ends_the_wait(run_on_slurm):
    # The command's parent is submitit's process on the node.
    failed = run_on_slurm({1: "kill -9 $PPID"})
    assert failed[1].startswith("it was cancelled or killed")


def test_slurm_gets_all_jobs_with_their_dependencies_and_options(run_on_slurm):
    scripts = {1: "kill -USR2 $$", 2: FAILURE, 3: "echo $OMP_NUM_THREADS > third", 4: "touch never"}
    options = {"gpus_per_node": 2, "time": "2:30:00", "exclusive": ""}
    failed = run_on_slurm(scripts, **options)
    assert failed == {
        2: f"no disk (its log is {Path.cwd()}/logs/72_0_log.err)",
        4: "it needs job 2",
    }
    assert (Path("third").read_text(), Path("never").exists()) == ("3\n", False)
    lines = Path("script73").read_text().replace("#SBATCH --", "").splitlines()
    assert {"dependency=afterok:71,singleton", "gpus-per-node=2", "time=2:30:00", "exclusive"} < {
        *lines
    }
    assert sum(line.startswith("time=") for line in lines) == 1


def test_a_full_queue_delays_the_rest_and_cancels_nothing(run_on_slurm, caplog):
    Path("limit").write_text("1")
    failed = run_on_slurm({n: FAILURE if n == 2 else f"touch done{n}" for n in (1, 2, 3, 4)})
    assert (sorted(failed), failed[4]) == ([2, 4], "it needs job 2")
    assert sorted(path.name for path in Path().glob("done*")) == ["done1", "done3"]
    assert any(line.startswith("[job 2] waits for room") for line in caplog.messages)
    assert not Path("cancelled").exists()
    # Slurm may have forgotten the job that it needs.
    assert "afterok" not in Path("script73").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--slurm", "needs sbatch and srun on the PATH"),
        ("--slurm dependency=afterok:1", "cannot have dependency"),
        ("--slurm 'time=1\nrm x'", "expected an option of sbatch"),
    ],
)
def test_what_slurm_cannot_run_is_refused(data, monkeypatch, flags, words):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", "")
    Path("plan.toml").write_text(f'data = "{data}"\n[tests.test]\n[systems.lead]\nlead = 1')
    assert words in cbsum(f"experiment plan.toml {flags}").refusal()


def test_without_submitit_the_cure_is_named(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    Path("plan.toml").write_text(f'data = "{data}"\n[tests.test]\n[systems.lead]\nlead = 1')
    assert "pip install submitit" in cbsum("experiment plan.toml --slurm").refusal()
