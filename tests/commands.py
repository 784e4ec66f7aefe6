"""Runs fairseq's real commands, each in a process of its own.

The processes are forked from one that `warm.py` has prepared, which saves seconds each.
"""

import contextlib
import functools
import gc
import importlib
import json
import multiprocessing.forkserver
import os
import re
import shlex
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

USER_DIR = Path(__file__).resolve().parents[1] / "fairseq_cbsum"
PLUGIN = f"--user-dir {shlex.quote(str(USER_DIR))} --task cbsum"
TINY = (
    "--arch cbsum_small --vocab-size 160 --embed-dim 24 --encoder-dim 24 --decoder-dim 32 "
    "--attention-dim 24 --output-dim 24"
)
TRAINING = (
    "--criterion cbsum_xe --optimizer adam --lr 1e-2 --batch-size 8 --log-format json "
    "--num-workers 0 --no-epoch-checkpoints"
)

_GLOO = "--cpu --distributed-backend gloo --distributed-world-size 2 --ddp-backend legacy_ddp"
_CONTEXT = multiprocessing.get_context("forkserver")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.out[-2000:] + self.err[-4000:]
        return self

    def refusal(self):
        """The one line that a refused command ends with."""
        assert self.status != 0
        assert "Traceback" not in self.err, self.err
        (line,) = [line for line in self.err.splitlines() if ": error: " in line]
        return line

    def logged(self, tag):
        """The figures of each `train`, `train_inner` or `valid` line."""
        lines = re.findall(rf"\| INFO \| {tag} \| (\{{.*\}})", self.out)
        return [
            {k.removeprefix(f"{tag}_"): v and float(v) for k, v in json.loads(line).items()}
            for line in lines
        ]

    def rows(self, kind):
        """For each example's id, the fields of its `H-`, `T-`, ... lines."""
        found = {}
        for number, rest in re.findall(rf"^{kind}-(\d+)\t(.*)$", self.out, re.MULTILINE):
            found.setdefault(int(number), []).append(rest.split("\t"))
        return dict(sorted(found.items()))

    def texts(self, kind="H"):
        return [rows[0][-1] for rows in self.rows(kind).values()]


@functools.cache
def start_server():
    # Before Python 3.12 the server is not told this process's path.
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]))
    _CONTEXT.set_forkserver_preload(["commands", "warm"])
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        multiprocessing.forkserver.ensure_running()


def _run_in_child(name, arguments, files, folder, environment):
    assert "warm" in sys.modules, "the server could not import warm.py"
    # The collector would search all that the server has imported.
    gc.freeze()
    # As in a command that starts afresh, or a data loader's worker would start another server.
    multiprocessing.set_start_method("fork", force=True)
    for descriptor, file in enumerate(files):
        os.dup2(os.open(file, os.O_RDWR | os.O_APPEND * bool(descriptor)), descriptor)
    sys.stdin = os.fdopen(0, encoding="utf-8")
    sys.argv = [f"fairseq-{name}", *arguments]
    os.environ.update(environment)
    os.chdir(folder)
    try:
        importlib.import_module(f"fairseq_cli.{name}").cli_main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def fairseq(name, arguments, stdin="", cwd=None, environments=({},)):
    """One process for each of the `environments`, all at once and with the same output."""
    start_server()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, stream) for stream in ("in", "out", "err")]
        for file, text in zip(files, (stdin, "", ""), strict=True):
            file.write_text(text, encoding="utf-8")
        job = (name, shlex.split(arguments), files, cwd or folder)
        processes = [_CONTEXT.Process(target=_run_in_child, args=(*job, x)) for x in environments]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join()
        finally:
            for process in filter(multiprocessing.Process.is_alive, processes):
                process.kill()
        status = max((process.exitcode for process in processes), key=abs)
        return Result(status, *(file.read_text(encoding="utf-8") for file in files[1:]))


def in_two_processes(name, arguments, flags=_GLOO, **options):
    """With the variables that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    ranks = [shared | {"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    return fairseq(name, f"{arguments} {flags}", environments=ranks, **options)


def under_torchrun(name, arguments, **options):
    launcher = "torchrun --standalone --nproc-per-node 2 --no-python"
    return program(f"{launcher} fairseq-{name} {arguments} {_GLOO}", **options)


def fork_programs(monkeypatch):
    """Lets `cbsum train` and `cbsum experiment` fork fairseq's commands too."""
    from fairseq_cbsum.train import stages

    def start(command, environment=None, afresh=stages.start):
        if not command[0].startswith("fairseq-"):
            return afresh(command, environment)
        result = fairseq(
            command[0].removeprefix("fairseq-"), shlex.join(command[1:]), cwd=Path.cwd()
        )
        lines = (result.out + result.err).splitlines(keepends=True)
        return contextlib.nullcontext(SimpleNamespace(stdout=lines, wait=lambda: result.status))

    monkeypatch.setattr(stages, "start", start)


def program(command, **options):
    """An installed program, started afresh."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **options.pop("env", {})}
    done = subprocess.run(
        shlex.split(command),
        capture_output=True,
        text=True,
        env=environment,
        **options,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def cbsum(arguments):
    """`cbsum`, in this process."""
    from fairseq_cbsum.__main__ import main

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(shlex.split(arguments))
        out.seek(0), err.seek(0)
        return Result(status, out.read(), err.read())


def train(data, save_dir, flags="", model=TINY, run=fairseq, **options):
    return run(
        "train", f"{data} {PLUGIN} {model} {TRAINING} --save-dir {save_dir} {flags}", **options
    )


def generate(data, checkpoint, flags="", command="generate", **options):
    return fairseq(
        command, f"{data} {PLUGIN} --path {checkpoint} --num-workers 0 {flags}", **options
    )


def load(checkpoint):
    import torch

    from fairseq_cbsum.checkpoints.checkpoint import plain_data_types

    torch.serialization.add_safe_globals(plain_data_types())
    path = Path(checkpoint)
    return torch.load(path / "checkpoint_last.pt" if path.is_dir() else path, weights_only=True)


def assert_same_weights(first, second, tolerance=0.0):
    import torch

    torch.testing.assert_close(load(first)["model"], load(second)["model"], rtol=0, atol=tolerance)


def change_summaries(data, split):
    """Make a data folder one with other data, and not a damaged one."""
    (ids,), manifest = Path(data).glob(f"{split}.*.summary.bin"), Path(data, "cbsum.json")
    ids.write_bytes(ids.read_bytes()[4:] + ids.read_bytes()[:4])
    fields = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({k: x for k, x in fields.items() if k != "checksums"}))


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
