"""The lead baseline: an article's first sentences as its summary."""

from collections.abc import Iterator, Sequence
from typing import Literal

from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.prose import read_sentences
from fairseq_cbsum.text.sentences import Rule, find_sentences, rule_for_style

# The openings of the articles are enough to tell tokenised text from prose.
_SAMPLE_CHARACTERS = 500


def lead_sentences(
    pairs: Sequence[Pair], count: int, rule: Rule | Literal["auto"] = "auto", lang: str = "en"
) -> Iterator[list[str]]:
    """Find the first sentences of each article.

    Args:
        pairs: The articles of one corpus.
        count: How many sentences to take from each.
        rule: Where sentences end. By default that is found from the corpus, and of a document only
            the prose counts, as in ``cbsum summarize``.
        lang: The code of the language, for prose.

    Yields:
        The sentences of one article, without control characters.
    """
    is_auto = rule == "auto"
    if rule == "auto":
        # A newline in an article may end a whole paragraph, so only a list is taken as it is.
        openings = (pair.article[:_SAMPLE_CHARACTERS] for pair in pairs)
        rule = "lines" if any(pair.layout == "list" for pair in pairs) else rule_for_style(openings)
    for pair in pairs:
        is_text_file = pair.layout == "plain" and rule == "prose" and "\n" in pair.article
        if is_auto and (pair.paragraphs or is_text_file):
            sentences = read_sentences(pair.paragraphs or without_controls(pair.article), lang)
            yield [without_controls(x.text) for x in sentences if x.is_prose][:count]
        else:
            yield find_sentences(without_controls(pair.article), rule, lang)[:count]
