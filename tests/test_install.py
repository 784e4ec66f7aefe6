"""The second half of the README's line for installing, with a pip that only takes notes."""

import subprocess
import sys

import pytest

from commands import program
from fairseq_cbsum import install


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(subprocess, "call", lambda command: made.append(command) or 0)
    monkeypatch.setattr(sys, "argv", ["install", "--quiet"])
    return made


def test_a_pinned_pip_installs_fairseq_and_the_readers_of_documents(calls, monkeypatch):
    monkeypatch.setattr(install, "find_spec", lambda name: None)
    assert install.main() == 0
    fetch, (_, pip, *arguments) = calls
    assert fetch[-1] == "pip==24.0"
    assert pip == fetch[fetch.index("--target") + 1] + "/pip"
    wanted = " ".join(arguments)
    assert all(name in wanted for name in ("--quiet", "fairseq", "torch", "pypdfium2"))
    assert not any(name in wanted for name in ("extra", "pytest", "pyarrow"))


def test_a_fairseq_that_is_there_is_never_asked_for(calls):
    assert install.main() == 0
    assert "sacremoses" in " ".join(calls[-1])
    assert not [word for word in calls[-1][2:] if "fairseq" in word]


def test_it_needs_no_dependency():
    code = "import sys; sys.path.insert(0, '.'); import fairseq_cbsum.install"
    program(f'python -S -c "{code}"', cwd=install.__file__.rsplit("/", 2)[0]).succeeded()
