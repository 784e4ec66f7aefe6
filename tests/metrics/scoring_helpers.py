"""Running the scoring commands, and what the tests need of outside programs."""

import io
import json
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from fairseq_cbsum.__main__ import main


def _has_perl():
    probe = ["perl", "-MXML::Parser", "-MDB_File", "-e1"]
    return shutil.which("perl") and subprocess.run(probe, capture_output=True).returncode == 0


needs_perl = pytest.mark.skipif(not _has_perl(), reason="needs Perl with XML::Parser and DB_File")
needs_meteor = pytest.mark.skipif(
    not (shutil.which("java") and find_spec("pycocoevalcap")), reason="needs Java and pycocoevalcap"
)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cbsum(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def as_json(*arguments):
    outcome = cbsum(*arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def refusal(*arguments):
    """The error of a command that must fail without printing a result."""
    outcome = cbsum(*arguments)
    assert outcome.status != 0
    assert outcome.out == ""
    return outcome.err.splitlines()[-1]


def f1(scores):
    return [scores[measure]["f"] for measure in ("rouge1", "rouge2", "rougeL")]


def write(path, *lines):
    """One line for each string, and one JSON record for each dict."""
    path.parent.mkdir(exist_ok=True)
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path
