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
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.metrics.metric import UserFunction
from fairseq_cbsum.train import Flags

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
    def of(cls, flags: Flags) -> "UserCode":
        """What fairseq imports for these ``flags``."""
        terms = re.split("[+*]", "".join(flags.get("--rl-reward", [])).replace(" ", ""))
        return cls(tuple(flags.get("--user-dir", [])), tuple(x for x in terms if ":" in x))

    @classmethod
    def joined(cls, parts: Sequence["UserCode"]) -> "UserCode":
        folders = dict.fromkeys(folder for part in parts for folder in part.folders)
        functions = dict.fromkeys(name for part in parts for name in part.functions)
        return cls(tuple(folders), tuple(functions))

    @property
    def modules(self) -> list[str]:
        return [name.rpartition(":")[0] for name in self.functions]

    @property
    def names(self) -> tuple[str, ...]:
        """The folders and the modules, for the user to read."""
        return tuple(dict.fromkeys([*self.folders, *self.modules]))

    def files(self, user_dirs: Sequence[str] = ()) -> dict[str, Path]:
        """The source files by name, with all of the user's modules that they import.

        Modules are also sought beside the further ``user_dirs``.
        """
        path = _search_path([*self.folders, *user_dirs])
        found = {name: file for folder in self.folders for name, file in _sources_in(Path(folder))}
        packages = {name.partition(".")[0] for name in self.modules}
        waiting, seen = self.modules, set()
        for file in found.values():
            waiting += _imported_names(_parse(file), package="")
        while waiting:
            name = waiting.pop()
            top = name.partition(".")[0]
            if not top or name in seen or top in _LIBRARIES:
                continue
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            spec = _find_module(name, path)
            if not spec or not spec.origin or not os.path.isfile(spec.origin):
                continue
            file = Path(spec.origin).resolve()
            is_own = top in packages or not spec.origin.startswith(_INSTALLED)
            if is_own and file not in found.values():
                found[name] = file
                waiting += _imported_names(_parse(file), spec.parent or "")
        return found

    def fingerprint(self, user_dirs: Sequence[str] = ()) -> str:
        """A hash of the ``files``, wherever they lie. It is empty if no code is named."""
        if not self.names:
            return ""
        digests = sorted((name, _digest(file)) for name, file in self.files(user_dirs).items())
        return hashlib.sha256(ascii(digests).encode()).hexdigest()[:32]

    def is_outdated(self) -> bool:
        """Whether this process may hold another version of the code. Ask before importing it."""
        files = self.files()
        # A lazy module would load itself if it were asked for an attribute.
        loaded = {
            name: Path(str(inspect.getattr_static(module, "__file__", ""))).resolve()
            for name, module in (sys.modules.copy() if files else {}).items()
        }
        is_outdated = False
        for name, file in files.items():
            if name in loaded or file in loaded.values():
                is_outdated |= _when_imported.get(loaded.get(name, file)) != _digest(file)
            else:
                _when_imported[file] = _digest(file)
        return is_outdated

    def require_modules(self) -> None:
        """Refuse a function's module, or a library at the top of a file, that is not there."""
        path = _search_path(self.folders)
        files = [Path(folder, "__init__.py") for folder in self.folders]
        for name in self.modules:
            spec = _find_module(name, path)
            if not spec:
                raise CbsumError(f"cannot load {name}: there is no such module")
            files.append(Path(spec.origin or ""))
        for file in files:
            for statement in _parse(file).body:
                # Any other statement could change Python's path.
                is_text = isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant
                if not (is_text or isinstance(statement, ast.Import | ast.ImportFrom)):
                    break
                for name in {x.partition(".")[0] for x in _imported_names(statement, package="")}:
                    if not _find_module(name, path):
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


def _digest(path: Path) -> str:
    """A hash of a source file. Line ends, and Python's comments and blank lines, do not count."""
    with file_errors(path):
        lines = dict(enumerate(path.read_bytes().splitlines(), 1))
    source = io.BytesIO(b"\n".join([*lines.values(), b""]) if path.suffix == ".py" else b"")
    with contextlib.suppress(SyntaxError, ValueError, tokenize.TokenError):
        for token in tokenize.tokenize(source.readline):
            row, column = token.start
            if token.type == tokenize.COMMENT:
                lines[row] = token.line.splitlines()[0][:column].rstrip().encode()
            elif token.type == tokenize.NL and not lines.get(row, b"").strip():
                lines.pop(row, None)
    return hashlib.sha256(b"\n".join(lines.values())).hexdigest()


def _sources_in(folder: Path) -> Iterator[tuple[str, Path]]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        # A link back to a folder above would be followed without end.
        above = {Path(parent).resolve(), *Path(parent).resolve().parents}
        folders[:] = [x for x in folders if x[0] != "." and Path(parent, x).resolve() not in above]
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if path.suffix in _SOURCES and path.is_file():
                yield str(path.relative_to(folder)), path.resolve()


def _search_path(user_dirs: Sequence[str]) -> list[str]:
    """fairseq puts the folder above a ``--user-dir`` on Python's path."""
    importlib.invalidate_caches()
    above = [os.path.dirname(os.path.abspath(folder)) for folder in user_dirs]
    return [*above, *sys.path, os.getcwd()]


def _find_module(name: str, path: Sequence[str]) -> ModuleSpec | None:
    """Unlike ``importlib.util.find_spec``, this imports no package on the way."""
    parent, _, last = name.rpartition(".")
    if not parent:
        # An editable install has a finder of its own.
        with contextlib.suppress(ValueError):
            return PathFinder.find_spec(name, path) or importlib.util.find_spec(name)
        return ModuleSpec(name, None)  # It is imported already, as `__main__` is.
    package = _find_module(parent, path)
    places = list(package.submodule_search_locations or ()) if package else []
    # Under its whole name, a namespace package would look for its parent in `sys.modules`.
    spec = PathFinder.find_spec(last, places)
    if spec and spec.origin:
        return importlib.util.spec_from_file_location(name, spec.origin)
    if spec:
        spec.submodule_search_locations = [os.path.join(place, last) for place in places]
    return spec


def _parse(file: Path) -> ast.Module:
    """What cannot be parsed has no imports. Its fault is reported when it is imported."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        if file.suffix == ".py" and file.is_file():
            return ast.parse(file.read_bytes())
    return ast.Module([], [])


def _imported_names(code: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            with contextlib.suppress(ImportError):
                module = importlib.util.resolve_name(relative, package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
