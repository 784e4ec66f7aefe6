"""A metric, or a term of a reward: how much of a summary is the article's opening."""

import functools

from fairseq_cbsum.metrics.tokens import ngrams, tokens
from fairseq_cbsum.text.sentences import find_sentences, rule_for_style


def from_lead(summary: str, reference: str, article: str) -> float:
    """The percentage of the summary's 4-grams that the article's first three sentences have."""
    own, lead = [*ngrams(tokens(summary), 4)], _lead_ngrams(article)
    return 100 * sum(ngram in lead for ngram in own) / max(len(own), 1)


@functools.lru_cache(maxsize=1)
def _lead_ngrams(article: str) -> set[tuple[str, ...]]:
    """RL asks for several summaries of one article in a row."""
    lead = find_sentences(article, rule_for_style([article]))[:3]
    return set(ngrams(tokens(" ".join(lead)), 4))
