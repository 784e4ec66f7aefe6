"""Write docs/api.md from the docstrings of each package's ``__all__``.

python scripts/api_reference.py
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import griffe2md

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
SUBPACKAGES = ("analysis", "experiment", "metrics", "nn", "plugin")
# Public functions return these or take their fields, but nobody needs to import them.
RETURNED = ("Inspection", "Export", "SummaryHub", "Options")
# Only fairseq calls these methods.
FOR_FAIRSEQ = (
    "build_criterion",
    "build_model",
    "filter_indices_by_size",
    "get_batch_iterator",
    "load_state_dict",
    "set_num_updates",
    "state_dict",
    "upgrade_state_dict_named",
)
INTRODUCTION = """# API reference

This page lists every public Python name. [Python for research](python.md) and
[Extending](extending.md) show them at work. `python scripts/api_reference.py` makes the page from
the docstrings, so edit those.
"""
STYLE = griffe2md.default_config | {
    "filters": ["!^_", *(f"!^{name}$" for name in FOR_FAIRSEQ)],
    "heading_level": 3,
    "inherited_members": True,
    "line_length": 100,
    "members_order": "source",
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_signature_annotations": True,
    "summary": False,
}


class OptionHelp(griffe.Extension):
    """Shows a field that ``option`` or ``flag`` declares with its default and its help."""

    def on_attribute_instance(self, *, node: Any, attr: griffe.Attribute, **_: Any) -> None:
        call = node.value if isinstance(node, ast.AnnAssign) else None
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("option", "flag"):
            text, *default = call.args
            attr.value = ast.unparse(default[0]) if default else "None"
            if isinstance(text, ast.Constant):
                attr.docstring = griffe.Docstring(text.value, parent=attr)


def public_objects() -> Iterator[griffe.Object]:
    """Each package, followed by the classes and functions that it offers."""
    top = griffe.load(
        "fairseq_cbsum",
        search_paths=[ROOT],
        docstring_parser="google",
        extensions=griffe.load_extensions(OptionHelp),
    )
    for package in (top, *(top[name] for name in SUBPACKAGES)):
        yield package
        for name in package.exports:
            if not name.startswith("_") and (package is top or name not in top.exports):
                yield package[name].final_target if package[name].is_alias else package[name]
        if package is top:
            yield from (found for found in _classes(top) if found.name in RETURNED)


def _classes(module: griffe.Module) -> Iterator[griffe.Class]:
    for _, member in sorted(module.members.items()):
        if not member.is_alias and member.is_module:
            yield from _classes(member)
        elif not member.is_alias and member.is_class:
            yield member


def page() -> str:
    """The whole reference."""
    parts = [INTRODUCTION]
    for found in public_objects():
        if found.is_module:
            parts.append(f"## `{found.path}`\n\n{found.docstring.value}\n")
        elif found.is_attribute:
            parts.append(f"### `{found.name}`\n\n{found.docstring.value}\n")
        else:
            parts.append(griffe2md.render_object_docs(found, STYLE))
    # The library links each type to a heading, which most types do not have here.
    text = re.sub(r"\[([^\[\]]+)\]\(#[\w.]+\)", r"\1", "\n".join(parts))
    text = re.sub("</?code>|(?<!`)``(?!`)", "`", text)
    return re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
