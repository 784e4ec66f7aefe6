"""Write docs/api.md from the docstrings of each package's ``__all__``.

python scripts/api_reference.py
"""

import ast
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import fairseq_cbsum

PAGE = Path(__file__).resolve().parents[1] / "docs/api.md"
# Public functions return these, but nobody needs to import them.
RETURNED = ("model.trained:Inspection", "export:Export", "plugin.hub:SummaryHub")
INTRODUCTION = """# API reference

This page lists every public Python name. [Python for research](python.md) and
[Extending](extending.md) show them at work. Methods that only fairseq calls are left out.

The page is made from the docstrings by `python scripts/api_reference.py`, so edit those."""


class Entry(NamedTuple):
    """A public function, class or method. ``name`` is like ``Summarizer.summarize``."""

    name: str
    value: Any


def packages() -> Iterator[Any]:
    """The package and those of its subpackages that have an ``__all__``."""
    inner = pkgutil.iter_modules(fairseq_cbsum.__path__, "fairseq_cbsum.")
    modules = [fairseq_cbsum, *(import_module(x.name) for x in inner if x.ispkg)]
    return (module for module in modules if hasattr(module, "__all__"))


def entries(package: Any) -> Iterator[Entry]:
    """What ``package`` offers, each class followed by its methods. Nothing is listed twice."""
    values = [getattr(package, name) for name in package.__all__]
    if package is fairseq_cbsum:
        values += [pkgutil.resolve_name(f"fairseq_cbsum.{name}") for name in RETURNED]
    for value in filter(callable, values):
        if package is fairseq_cbsum or value.__name__ not in fairseq_cbsum.__all__:
            yield Entry(value.__name__, value)
            yield from _methods(value) if inspect.isclass(value) else ()


def _methods(kind: type) -> Iterator[Entry]:
    for name, member in vars(kind).items():
        if isinstance(member, property | cached_property):
            member = getattr(member, "fget", None) or member.func
        member = getattr(member, "__func__", member)
        if name.startswith("_") or not inspect.isfunction(member):
            continue
        owners = [base.__module__ for base in kind.__mro__[1:] if name in vars(base)]
        is_fairseqs = any(owner.startswith("fairseq.") for owner in owners)
        says_more = "Args:" in (member.__doc__ or "") if is_fairseqs else member.__doc__
        if says_more or not owners:
            yield Entry(f"{kind.__name__}.{name}", member)


def declaration(value: Any) -> str:
    """The source without bodies: a function's head, or a class's with its fields and its init."""
    try:
        lines = textwrap.dedent(inspect.getsource(value)).splitlines()
    except OSError:
        return f"class {value.__name__}"
    (node,) = ast.parse("\n".join(lines)).body

    def head(node: Any) -> str:
        first = min(x.lineno for x in [node, *node.decorator_list])
        kept = lines[first - 1 : node.body[0].lineno - 1]
        return "\n".join(line for line in kept if not line.lstrip().startswith("#"))

    parts = []
    for inner in node.body if inspect.isclass(value) else ():
        if isinstance(inner, ast.AnnAssign):
            parts += lines[inner.lineno - 1 : inner.end_lineno]
        elif getattr(inner, "name", None) == "__init__":
            parts.append(head(inner).removesuffix(":"))
    return "\n".join([head(node), *parts]).removesuffix(":")


def markdown(docstring: str | None) -> str:
    """A docstring in Google's style as Markdown."""
    text = re.sub(r"\n {8}", " ", inspect.cleandoc(docstring or "")).replace("``", "`")
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Raises):\n", r"**\1**\n\n", text)
    return re.sub(r"(?m)^ {4}", "", re.sub(r"(?m)^ {4}([\w*]+): ", r"- `\1`: ", text))


def page() -> str:
    """The whole reference."""
    parts, contents = [], []
    for package in packages():
        contents.append(f"- [`{package.__name__}`](#{package.__name__.replace('.', '')})")
        parts += [f"## `{package.__name__}`", markdown(package.__doc__)]
        for name, value in entries(package):
            parts += [f"{'####' if '.' in name else '###'} `{name}`"]
            parts += [f"```python\n{declaration(value)}\n```", markdown(value.__doc__)]
    return "\n\n".join(filter(None, [INTRODUCTION, "\n".join(contents), *parts])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
