"""The user's code that a result depends on. It is found and hashed without being imported."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import io
import os
import re
import site
import sys
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.metrics.functions import UserFunction
from fairseq_cbsum.train.flags import Flags

_SOURCES = (".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".yaml", ".yml")
# These are libraries even where they run from a checkout.
_LIBRARIES = {"fairseq", "fairseq_cli", "fairseq_cbsum", "torch", *sys.stdlib_module_names}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
# The hash that each file had just before this process could import it.
_when_imported: dict[Path, str] = {}


class UserCode(NamedTuple):
    """``--user-dir`` folders, and the ``module:function`` names of rewards or metrics."""

    folders: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()

    @classmethod
    def of(cls, *groups: Flags) -> "UserCode":
        """What fairseq imports for these ``groups`` of flags."""
        folders, functions = [], []
        for flags in groups:
            folders += flags.get("--user-dir", [])
            formula = "".join(flags.get("--rl-reward", [])).replace(" ", "")
            functions += [term for term in re.split("[+*]", formula) if ":" in term]
        return cls(tuple(dict.fromkeys(folders)), tuple(dict.fromkeys(functions)))

    @classmethod
    def joined(cls, parts: Sequence["UserCode"]) -> "UserCode":
        """All the code of the ``parts``."""
        folders = dict.fromkeys(folder for part in parts for folder in part.folders)
        functions = dict.fromkeys(name for part in parts for name in part.functions)
        return cls(tuple(folders), tuple(functions))

    @property
    def modules(self) -> list[str]:
        """Those of the functions."""
        return [name.rpartition(":")[0] for name in self.functions]

    @property
    def names(self) -> tuple[str, ...]:
        """The folders and the modules, for the user to read."""
        return tuple(dict.fromkeys([*self.folders, *self.modules]))

    def files(self, user_dirs: Sequence[str] = ()) -> dict[str, Path]:
        """The source files by name, with all of the user's modules that they import.

        fairseq puts the folder above a ``--user-dir`` on Python's path, so modules are also sought
        beside these ``user_dirs``.
        """
        path = _search_path([*self.folders, *user_dirs])
        found: dict[str, Path] = {}
        for folder in self.folders:
            found |= _sources_in(Path(folder))
        packages = {name.partition(".")[0] for name in self.modules}
        waiting, seen = list(self.modules), set()
        for file in found.values():
            waiting += _imported_names(file, package="")
        while waiting:
            name = waiting.pop()
            top, parent = name.partition(".")[0], name.rpartition(".")[0]
            if not top or name in seen or top in _LIBRARIES:
                continue
            seen.add(name)
            waiting.append(parent)
            spec = _find_module(name, path)
            if not spec or not spec.origin or not os.path.isfile(spec.origin):
                continue
            is_own = top in packages or not spec.origin.startswith(_INSTALLED)
            if is_own and (file := Path(spec.origin).resolve()) not in found.values():
                found[name] = file
                waiting += _imported_names(file, spec.parent or "")
        return found

    def fingerprint(self, user_dirs: Sequence[str] = ()) -> str:
        """A hash of the ``files``, wherever they lie. It is empty if no code is named."""
        if not self.names:
            return ""
        digests = sorted((name, file_digest(x)) for name, x in self.files(user_dirs).items())
        return hashlib.sha256(ascii(digests).encode()).hexdigest()[:32]

    def is_outdated(self) -> bool:
        """Whether this process may hold another version of the code. Ask before importing it."""
        files = self.files()
        names = {file.name for file in files.values()}
        origins = {
            name: inspect.getattr_static(x, "__file__", None)
            for name, x in sys.modules.copy().items()
        }
        loaded = {
            name: Path(origin).resolve()
            for name, origin in origins.items()
            if isinstance(origin, str) and os.path.basename(origin) in names
        }
        is_outdated = False
        for name, file in files.items():
            if name in loaded or file in loaded.values():
                is_outdated |= _when_imported.get(loaded.get(name, file)) != file_digest(file)
            else:
                _when_imported[file] = file_digest(file)
        return is_outdated

    def require_modules(self) -> None:
        """Refuse a function's module, or a library at the top of a file, that is not there."""
        path = _search_path(self.folders)
        for name in self.modules:
            if not _find_module(name, path):
                raise CbsumError(f"cannot load {name}: there is no such module")
        entries = [_find_module(name, path) for name in self.modules]
        files = [Path(spec.origin) for spec in entries if spec and spec.origin]
        for file in [*files, *(Path(folder, "__init__.py") for folder in self.folders)]:
            for name in _leading_imports(file):
                if name not in _LIBRARIES and not _find_module(name, path):
                    raise CbsumError(f"{file} imports {name}, which is not installed")

    def try_functions(self, role: str) -> None:
        """Call each function once, since it may seek a library or a program only then."""
        for name in self.functions:
            function, text = UserFunction(name, role), ["it rained ."]
            try:
                function(text, text, text)
            except CbsumError as error:
                # Any other failure may be due to the made-up text.
                if isinstance(error.__cause__, ImportError | FileNotFoundError):
                    raise


def file_digest(path: Path) -> str:
    """A hash of a source file. Line ends, and Python's comments and blank lines, do not count."""
    with file_errors(path):
        lines = path.read_bytes().splitlines()
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError, tokenize.TokenError):
            lines = _without_comments(lines)
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def _without_comments(lines: list[bytes]) -> list[bytes]:
    kept = dict(enumerate(lines, 1))
    for token in tokenize.tokenize(io.BytesIO(b"\n".join([*lines, b""])).readline):
        row, column = token.start
        if token.type == tokenize.COMMENT:
            kept[row] = token.line.splitlines()[0][:column].rstrip().encode()
        elif token.type == tokenize.NL and not kept.get(row, b"").strip():
            kept.pop(row, None)
    return list(kept.values())


def _sources_in(folder: Path) -> dict[str, Path]:
    found = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link back to a folder above would be followed without end.
        above = {Path(parent).resolve(), *Path(parent).resolve().parents}
        folders[:] = [x for x in folders if x[0] != "." and Path(parent, x).resolve() not in above]
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if path.suffix in _SOURCES and path.is_file():
                found[str(path.relative_to(folder))] = path.resolve()
    return found


def _search_path(user_dirs: Iterable[str]) -> list[str]:
    importlib.invalidate_caches()
    above = [os.path.dirname(os.path.abspath(folder)) for folder in user_dirs]
    return [*above, *sys.path, os.getcwd()]


def _find_module(name: str, path: Sequence[str]) -> ModuleSpec | None:
    """Unlike ``importlib.util.find_spec``, this imports no package on the way."""
    parent, _, last = name.rpartition(".")
    if parent:
        package = _find_module(parent, path)
        places = list(package.submodule_search_locations or ()) if package else []
        # Under its whole name, a namespace package would look for its parent in `sys.modules`.
        spec = PathFinder.find_spec(last, places)
        if spec and spec.origin:
            return importlib.util.spec_from_file_location(name, spec.origin)
        folders = [x for x in (os.path.join(place, last) for place in places) if os.path.isdir(x)]
        if spec:
            spec.submodule_search_locations = folders
        return spec
    # An editable install has a finder of its own.
    with contextlib.suppress(ValueError):
        return PathFinder.find_spec(name, path) or importlib.util.find_spec(name)
    return ModuleSpec(name, None)  # It is imported already, as `__main__` is.


def _parse(file: Path) -> ast.Module:
    """What cannot be parsed has no imports. Its fault is reported when it is imported."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        if file.suffix == ".py" and file.is_file():
            return ast.parse(file.read_bytes())
    return ast.Module([], [])


def _imported_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(_parse(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _leading_imports(file: Path) -> Iterator[str]:
    """The packages that ``file`` imports before any statement that could change Python's path."""
    for node in _parse(file).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            if node.module and not node.level:
                yield node.module.partition(".")[0]
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            return
