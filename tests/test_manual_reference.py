"""The API reference is current and complete, and the manual's links lead somewhere."""

import inspect
import re
from pathlib import Path

import api_reference
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "fairseq_cbsum/news_model/README.md"]


def test_the_api_reference_is_current():
    is_current = api_reference.PAGE.read_text(encoding="utf-8") == api_reference.page()
    assert is_current, "run: python scripts/api_reference.py"


def unexplained(value):
    """The arguments that its docstring neither lists nor puts in backquotes."""
    function, text = value, value.__doc__
    if inspect.isclass(value):
        function = vars(value).get("__init__")
        text = "\n".join(kind.__doc__ or "" for kind in value.__mro__)
    if not value.__doc__:
        return ["no docstring"]
    if function is None or not function.__code__.co_filename.endswith(".py"):
        return []
    names = inspect.signature(function).parameters.keys() - {"self", "cls", "_"}
    return sorted(x for x in names if not re.search(rf"``{x}``|^ *\**{x}: ", text, re.MULTILINE))


def test_each_public_docstring_names_each_argument():
    entries = [x for package in api_reference.packages() for x in api_reference.entries(package)]
    assert "Summarizer.summarize" in dict(entries)
    assert {name: gaps for name, value in entries if (gaps := unexplained(value))} == {}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
