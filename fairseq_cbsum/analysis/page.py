"""One HTML file that holds its own style, script and data, and may load nothing else."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from importlib.resources import files

from fairseq_cbsum.errors import check_limit
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.text.characters import printable

MAX_EXAMPLES = 1000
MAX_SHOWN_CHARACTERS = 500_000
MAX_PAGE_CHARACTERS = 100_000_000
# A page holds attention in so many parts of 1.
ATTENTION_STEPS = 10_000

# Without "<" the data can neither close its element nor open a comment in it. The others are the
# control characters that JSON allows.
_UNSAFE = re.compile("[<\x7f-\x9f]")


def articles_to_show(corpus: Corpus, positions: Sequence[int]) -> list[str]:
    """The articles at ``positions``, if a page can hold them."""
    assert corpus.articles is not None
    check_limit("the page", len(positions), MAX_EXAMPLES, "examples")
    size = sum(len(text) for file in corpus.files for text in file.select(positions).texts())
    check_limit("the page", size, MAX_PAGE_CHARACTERS, "characters", "lower --examples")
    articles = corpus.articles.select(positions).untagged()
    for position, article in zip(positions, articles, strict=True):
        place = f"{corpus.articles.path}, example {corpus.ids[position]}"
        check_limit(place, len(article), MAX_SHOWN_CHARACTERS, "characters in a page's article")
    return articles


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
