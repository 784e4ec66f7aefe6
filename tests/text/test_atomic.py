import signal

import pytest

from fairseq_cbsum import CbsumError
from fairseq_cbsum.cli.main import run_command
from fairseq_cbsum.io.atomic import atomic_file, atomic_folder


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
