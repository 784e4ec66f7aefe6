import errno
import os
import re
import signal
from pathlib import Path

import pytest

from commands import cbsum, write_records
from corpus_files import contents, preprocess, save
from fairseq_cbsum import CbsumError
from fairseq_cbsum.cli import run_command
from fairseq_cbsum.io.output import atomic_file, atomic_folder, check_output_path


def test_a_file_is_replaced_only_when_it_is_whole(tmp_path):
    path = tmp_path / "f"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:  # noqa: PT012
        file.write("half")
        raise KeyboardInterrupt
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("f", "old")]
    with atomic_file(path) as file:
        file.write("new")
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("f", "new")]


def test_a_folder_that_fails_leaves_neither_itself_nor_new_parents(tmp_path):
    refusal = pytest.raises(CbsumError, match=r"cannot write .*b: No space left")
    with refusal, atomic_folder(tmp_path / "a/b") as folder:
        (folder / "part").write_text("half")
        raise OSError(28, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_a_schedulers_signal_leaves_no_half_written_folder(tmp_path):
    def write_until_stopped():
        with atomic_folder(tmp_path / "data") as folder:
            (folder / "part").write_text("half")
            signal.raise_signal(signal.SIGTERM)

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop:
        run_command("cbsum", write_until_stopped)
    assert stop.value.code == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.fixture
def pairs(tmp_path):
    return write_records(tmp_path / "pairs.jsonl", [{"article": "a b . c", "summary": "a b"}])


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_what_is_replaced_keeps_its_mode(tmp_path, pairs, mode):
    data, lead = tmp_path / "data", tmp_path / "lead.jsonl"
    preprocess(pairs, data).succeeded()
    lead.touch()
    modes = {lead: mode, data: mode | 0o700, data / "cbsum.json": mode}
    for path in modes:
        path.chmod(modes[path])
    # A mount point, like the current folder, has to stay the folder that it is.
    inode = data.stat().st_ino
    cbsum(f"baseline lead {pairs} --output {lead}").succeeded()
    preprocess(pairs, data, "--overwrite").succeeded()
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert (data.stat().st_ino, bool(lead.read_text())) == (inode, True)


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with atomic_folder(save(tmp_path, {"d/a": "old"})) as draft:
        save(draft, {"a": "new"})
    assert contents(tmp_path / "d") == {"a": b"new"}


def test_a_mounted_file_is_filled(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: True)
    path = save(tmp_path, {"f": "old text"})
    inode = path.stat().st_ino
    with pytest.raises(KeyboardInterrupt), atomic_file(path):
        raise KeyboardInterrupt
    assert path.read_text() == "old text"
    with atomic_file(path) as file:
        file.write("new")
    assert contents(tmp_path) == {"f": b"new"}
    assert path.stat().st_ino == inode


def test_standard_output_and_other_open_files_are_appended_to(tmp_path, pairs, capfd):
    lead = '{"summary": "a b ."}\n'
    os.write(1, b"earlier\n")
    cbsum(f"baseline lead {pairs} -n 1 --output /dev/stdout").succeeded()
    assert capfd.readouterr().out == f"earlier\n{lead}"
    with open(save(tmp_path, {"log": "earlier\n"}), "a") as log:
        cbsum(f"baseline lead {pairs} -n 1 --output /dev/fd/{log.fileno()}").succeeded()
    assert (tmp_path / "log").read_text() == f"earlier\n{lead}"
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cbsum(f"baseline lead {pairs} -n 1 --output {tmp_path}/pipe").succeeded()
        assert pipe.read() == lead


@pytest.mark.parametrize("earlier", [{}, {"d/a": "old", "d/stale": "old"}])
def test_a_file_that_is_saved_meanwhile_survives(tmp_path, earlier):
    save(tmp_path, {"other": "", **earlier})
    with atomic_folder(tmp_path / "d", ["a", "stale"]) as draft:
        (draft / "a").write_text("new")
        save(tmp_path, {"d/notes.txt": "mine"})
    assert contents(tmp_path / "d") == {"a": b"new", "notes.txt": b"mine"}


@pytest.mark.parametrize("earlier", [{}, {"d/a": "old"}])
def test_two_runs_on_one_destination_do_not_mix(tmp_path, earlier):
    save(tmp_path, {"other": "", **earlier})
    refusal = pytest.raises(CbsumError, match="written by someone else")
    with refusal, atomic_folder(tmp_path / "d", "ab") as slow:
        save(slow, {"a": "slow", "b": "slow"})
        with atomic_folder(tmp_path / "d", "ab") as quick:
            save(quick, {"a": "quick"})
    assert contents(tmp_path / "d") == {"a": b"quick"}


@pytest.mark.parametrize("moves", range(4))
def test_a_stop_between_two_files_brings_the_old_folder_back(tmp_path, monkeypatch, moves):
    folder, rename, count = (
        save(tmp_path, {"d/a": "old", "d/b": "old"}),
        Path.rename,
        iter(range(9)),
    )

    def stopping(source, target):
        rename(source, target)
        if next(count) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", stopping)
    with pytest.raises(KeyboardInterrupt), atomic_folder(folder) as draft:
        save(draft, {"a": "new", "b": "new"})
    assert contents(folder) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize(
    "command",
    [
        "summarize texts --output texts/deep/a.txt",
        "summarize texts --output link.txt",
        "baseline lead texts --output texts/deep/../deep/a.txt",
        "summarize texts --model model --output model/vocabulary.txt",
        "summarize texts --model model --output model/model.safetensors",
        "preprocess --test pairs.jsonl --vocab data --destdir data --overwrite",
    ],
)
def test_no_command_writes_over_what_it_reads(tmp_path, pairs, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    save(
        tmp_path,
        {"texts/deep/a.txt": "A.", "model/vocabulary.txt": "a 1", "model/model.safetensors": "?"},
    )
    os.link("texts/deep/a.txt", "link.txt")
    preprocess(pairs, "data").succeeded()
    assert re.search("cannot write .*(also an input|part of model)", cbsum(command).refusal())


def test_earlier_summaries_beside_a_model_may_be_replaced(tmp_path):
    folder = save(tmp_path, {"run/summaries.txt": "", "run/checkpoint_best.pt": ""})
    check_output_path(folder / "summaries.txt", [], models=[folder])
    with pytest.raises(CbsumError, match="a part of"):
        check_output_path(folder / "checkpoint_best.pt", [], models=[folder])


@pytest.mark.parametrize("exists", [False, True])
def test_a_rerun_removes_the_drafts_of_dead_runs_and_no_others(tmp_path, exists):
    folder = tmp_path / "out[1]"
    dead = (folder if exists else tmp_path) / ".out[1].0123abcd.partial"
    (dead / "half").mkdir(parents=True)
    (tmp_path / ".a.txt.0123abcd.partial").mkdir()
    with atomic_folder(folder) as live, atomic_file(tmp_path / "a.txt") as stream:
        with atomic_folder(folder), atomic_file(tmp_path / "a.txt"):
            pass
        (live / "mine").touch()
        stream.write("mine")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.txt", "mine", "out[1]"]
    assert (tmp_path / "a.txt").read_text() == "mine"
