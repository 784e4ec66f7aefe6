"""Outputs that appear whole or not at all, and that take nothing of the user's with them."""

import errno
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO, cast

import safer

from fairseq_cbsum.errors import CbsumError

_LOCK = ".lock.partial"
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,6})")
# A draft is another run's, or a killed one's. A disk's top folder has the other.
_NOT_THE_USERS = re.compile(r"\..*\.partial|lost\+found")
_MODEL_FILES = (
    *("model.json", "*.safetensors", "vocabulary.txt", "*.codes", "README.md"),
    *("*.pt", "stage.json", "cbsum.json", "dict.*.txt", "*.idx", "*.bin"),
)


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Write UTF-8 text that replaces ``path`` only if the block ends without an error.

    A pipe, a device and a file that the shell has opened, such as ``/dev/stdout``, are written
    as they are.
    """
    descriptor = _open_descriptor(path)
    with _named_errors(path):
        if descriptor is not None or (os.path.exists(path) and not os.path.isfile(path)):
            target = path if descriptor is None else os.dup(descriptor)
            with open(target, "w", encoding="utf-8") as stream:
                yield stream
        elif os.path.ismount(path):
            # A file that is mounted into a container can only be filled.
            with safer.writer(lambda text: Path(path).write_text(str(text), "utf-8")) as held:
                yield cast(TextIO, held)
        else:
            with atomic_path(path) as draft, open(draft, "w", encoding="utf-8") as stream:
                yield stream


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file, which replaces ``path`` and takes its mode if the block ends well."""
    target = Path(os.path.realpath(path))
    with _named_errors(path), scratch_folder(target) as folder:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "it is write-protected")
        with safer.open(target, "wb", temp_file=folder / target.name):
            yield folder / target.name
            _keep_permissions(target, folder / target.name)


@contextmanager
def atomic_folder(path: str | os.PathLike[str], replaces: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose files become those of ``path`` if the block ends well.

    A folder that exists stays where it is, so it keeps its mode and may be a mount point.

    Args:
        path: The folder to make or to fill.
        replaces: The names of an earlier run's files. They are removed even if this run writes
            no such file. Any other file stays.

    Raises:
        CbsumError: If writing fails, or if a file that would be replaced has appeared or changed
            in the meantime, as when two runs have one destination.
    """
    target = Path(os.path.realpath(path))
    new_parents = [parent for parent in target.parents if not os.path.exists(parent)]
    try:
        with _named_errors(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            before = _contents(target)
            _remove_dead_drafts(target)
            with scratch_folder(target / target.name if target.is_dir() else target) as draft:
                yield draft
                if target.exists():
                    with _locked(target):
                        _move_in(draft, target, replaces, before)
                else:
                    draft.rename(target)
    finally:
        for parent in new_parents:
            # This fails unless it is empty.
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def scratch_folder(target: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder beside ``target``. If the run is killed, a rerun removes it."""
    _remove_dead_drafts(target)
    with (
        tempfile.TemporaryDirectory(
            ".partial", f".{target.name[:50]}.", target.parent, ignore_cleanup_errors=True
        ) as name,
        _locked(Path(name)),
    ):
        Path(name, "draft").mkdir()
        yield Path(name, "draft")


def check_destination(
    path: Path, command: str, files: Sequence[str], overwrite: bool, keeps: Collection[str] = ()
) -> None:
    """Refuse to replace a folder unasked, or one with anything but the ``files`` of ``command``.

    Args:
        path: The folder that is to be written.
        command: Its name in the message.
        files: The names of the files that it writes. Every such folder has the first.
        overwrite: Whether the user gave ``--overwrite``.
        keeps: The names of other files that may be there, and stay.
    """
    with _named_errors(path):
        present = _contents(path).keys() - keeps
        if not path.exists() or (path.is_dir() and not present):
            return
        if not (path / files[0]).is_file():
            raise CbsumError(f"{path} exists and is not a folder of `{command}`; choose another")
        if not overwrite:
            raise CbsumError(f"{path} exists; give --overwrite to replace it")
        others = present.difference(files)
        if others:
            raise CbsumError(f"--overwrite would delete {path / min(others)}; move it away first")


def check_output_path(
    path: str | Path, inputs: Iterable[str | Path], models: Iterable[str | Path] = ()
) -> None:
    """Refuse a file that cannot be written, or that the command reads under any name.

    Args:
        path: The file to write.
        inputs: The files and folders that are read, or ``-`` for standard input. Every file
            under such a folder is an input.
        models: The checkpoints, exports, save folders and data folders that are read. Other
            files in these folders, such as earlier summaries, may be replaced.
    """
    if os.path.isdir(path):
        raise CbsumError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise CbsumError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.path.isfile(path):
        return
    if any(_is_same(path, file) for name in inputs for file in _files(name)):
        raise CbsumError(f"cannot write {path}: it is also an input")
    for model in models:
        for file in _files(model):
            if _is_same(path, file) and (file == Path(model) or any(map(file.match, _MODEL_FILES))):
                raise CbsumError(f"cannot write {path}: it is a part of {model}")


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    # It takes longer to import than a small command takes to run.
    from filelock import FileLock

    with ExitStack() as stack:
        # Some network file systems have no locks, and a run has to write there all the same.
        with suppress(OSError) if wait else nullcontext():
            stack.enter_context(FileLock(folder / _LOCK, blocking=wait))
        stack.callback((folder / _LOCK).unlink, missing_ok=True)
        yield


def _remove_dead_drafts(target: Path) -> None:
    """A run locks its draft, so one that can be locked was left by a run that was killed."""
    for draft in target.parent.glob(f".{glob.escape(target.name[:50])}.{'[!.]' * 8}.partial"):
        if draft.is_dir() and not draft.is_symlink():
            with suppress(OSError), _locked(draft, wait=False):
                # Another machine may not see the lock. Its run then fails, and publishes nothing.
                with suppress(FileNotFoundError):
                    (draft / "draft").rename(draft / "dead")
                shutil.rmtree(draft)


def _move_in(
    draft: Path, target: Path, replaces: Collection[str], before: dict[str, tuple[int, ...]]
) -> None:
    new, now = sorted(os.listdir(draft)), _contents(target)
    old = sorted(now.keys() & {*new, *replaces})
    for name in old:
        if now[name] != before.get(name):
            raise CbsumError(
                f"{target / name} was written by someone else in the meantime; nothing was replaced"
            )
        _keep_permissions(target / name, draft / name)
    # It may hold the only copy of the earlier files, so no later run takes it for a draft.
    aside = Path(tempfile.mkdtemp(".old.partial", ".", target))
    moves = [(target / name, aside / name) for name in old]
    moves += [(draft / name, target / name) for name in new]
    try:
        for source, destination in moves:
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if not os.path.lexists(source):
                destination.rename(source)
        aside.rmdir()
        raise
    shutil.rmtree(aside, ignore_errors=True)


def _contents(folder: Path) -> dict[str, tuple[int, ...]]:
    """The names in a folder, each with numbers that change when it is written."""
    contents: dict[str, tuple[int, ...]] = {}
    for name in os.listdir(folder) if folder.is_dir() else ():
        if not _NOT_THE_USERS.fullmatch(name):
            with suppress(FileNotFoundError):
                status = (folder / name).lstat()
                contents[name] = status.st_ino, status.st_mtime_ns, status.st_size
    return contents


def _keep_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):
        shutil.copymode(old, new)
        # Only root can give a file away, but others can often keep its group.
        os.chown(new, -1, old.stat().st_gid)
        os.chown(new, old.stat().st_uid, -1)


def _open_descriptor(path: str | os.PathLike[str]) -> int | None:
    """The number under which this process already has ``path`` open for its output."""
    match = _DESCRIPTOR.fullmatch(os.path.abspath(path))
    if match:
        return int(match[1])
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _named_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CbsumError(f"cannot write {path}: {error.strerror or error}") from error


def _files(path: str | Path) -> Iterator[Path]:
    yield Path(path)
    seen = set()
    for folder, folders, names in os.walk(os.path.expanduser(path), followlinks=True):
        # A link may lead back to a folder above.
        if os.path.realpath(folder) in seen:
            folders.clear()
        seen.add(os.path.realpath(folder))
        yield from (Path(folder, name) for name in names)


def _is_same(output: str | Path, file: Path) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        status = os.fstat(sys.stdin.fileno()) if str(file) == "-" else file.expanduser().stat()
        return os.path.samestat(os.stat(output), status)
    return False
