"""One HTML file that holds its own style, script and data, and may load nothing else."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from fairseq_cbsum.errors import check_limit
from fairseq_cbsum.limits import MAX_PAGE_CHARACTERS, MAX_PAGE_EXAMPLES, MAX_SHOWN_CHARACTERS
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.text import printable

# Without "<" the data can neither close its element nor open a comment in it. The others are the
# control characters that JSON allows.
_UNSAFE = re.compile("[<\x7f-\x9f]")


class ShownExample(NamedTuple):
    """An example's texts. ``summaries`` has that of each system's first run, by its name."""

    id: str
    article: str
    references: Sequence[str]
    summaries: dict[str, str]


def shown_examples(corpus: Corpus, positions: Sequence[int]) -> list[ShownExample]:
    """The examples at ``positions``, if a page can hold them."""
    assert corpus.articles is not None
    assert corpus.references is not None
    check_limit("the page", len(positions), MAX_PAGE_EXAMPLES, "examples")
    size = sum(len(text) for file in corpus.files for text in file.select(positions).texts())
    check_limit("the page", size, MAX_PAGE_CHARACTERS, "characters", "lower --examples")
    references = corpus.references.in_sentences()
    systems = {name: runs[0].summaries() for name, runs in corpus.systems.items()}
    examples = []
    for i, article in zip(positions, corpus.articles.select(positions).untagged(), strict=True):
        place = f"{corpus.articles.path}, example {corpus.ids[i]}"
        check_limit(place, len(article), MAX_SHOWN_CHARACTERS, "characters in a page's article")
        summaries = {name: texts[i] for name, texts in systems.items()}
        examples.append(ShownExample(corpus.ids[i], article, references[i], summaries))
    return examples


def render_page(name: str, title: str, data: object, scripts: Sequence[str] = ()) -> str:
    """The page of ``web/NAME.*``, and of the ``scripts`` that its own script builds on.

    Users' text travels in ``data`` alone, and the scripts put it into the page as text nodes.
    """
    style = _asset("page.css") + _asset(f"{name}.css")
    script = "".join(_asset(f"{part}.js") for part in ("page", *scripts, name))
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    payload = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    payload = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", payload)
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{html.escape(printable(title))}</title>
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript. It loads nothing from the network.</noscript>
{_asset(f"{name}.html")}
<script type="application/json" id="data">{payload}</script>
<script>{script}</script>
</body>
</html>
"""
    # A file's name, and so a system's, may hold bytes that are not text.
    return page.encode(errors="replace").decode()


def _asset(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
