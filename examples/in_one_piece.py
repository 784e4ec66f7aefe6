"""A metric: how much of a summary is copied without a splice."""

import re


def sentences(summary: str, reference: str, article: str) -> float:
    """The percentage of the summary's lines that stand in the article in one piece."""
    lines, whole = [*filter(None, map(_letters, summary.splitlines()))], _letters(article)
    return 100 * sum(line in whole for line in lines) / max(len(lines), 1)


def _letters(text: str) -> str:
    """What tokenised and printed text have in common."""
    return re.sub(r"-[lr][rsc]b-|\W", "", text.lower())
