"""The API reference is current and complete, and the manual's links lead somewhere."""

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
    """The arguments of a function that its docstring neither lists nor puts in backquotes."""
    text = value.docstring.value
    names = {x.name for x in value.parameters} - {"self", "cls", "_"} if value.is_function else ()
    return sorted(x for x in names if not re.search(rf"``{x}``|^ *\**{x}: ", text, re.MULTILINE))


def test_each_public_docstring_names_each_argument():
    public = [x for x in api_reference.public_objects() if not x.is_module]
    assert [x.path for x in public if not x.docstring] == []
    methods = [x for kind in public for x in kind.functions.values() if x.docstring and x.is_public]
    methods = [x for x in methods if x.name not in api_reference.FOR_FAIRSEQ]
    assert "summarize" in {x.name for x in methods}
    assert {x.path: unexplained(x) for x in public + methods if unexplained(x)} == {}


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
