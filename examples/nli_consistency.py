"""A metric of factual consistency, after SummaC (Laban et al., 2022). It needs transformers.

    cbsum score test.out test.jsonl --articles test.jsonl --metrics nli_consistency:consistency

docs/scoring.md tells how well it agrees with experts.
"""

import functools
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fairseq_cbsum.metrics.tokens import tokens
from fairseq_cbsum.text.sentences import find_sentences

# Any model for natural language inference (NLI) that has a label "entailment".
MODEL = "cross-encoder/nli-deberta-v3-xsmall"
# SummaC tries all of an article's sentences, which is too slow for a CPU.
PREMISES = 2


def consistency(
    summaries: Sequence[str], references: Sequence[str], articles: Sequence[str]
) -> list[float]:
    """How likely a summary's sentences follow from its article, on average, from 0 to 100."""
    claims = [
        [pairs_to_judge(sentence, article) for sentence in find_sentences(summary, "lines")]
        for summary, article in zip(summaries, articles, strict=True)
    ]
    entailed = _entailment({pair for summary in claims for pairs in summary for pair in pairs})
    scores = []
    for summary in claims:
        best = [max(map(entailed.get, pairs), default=1.0) for pairs in summary]
        scores.append(100 * fmean(best) if best else 0.0)
    return scores


consistency.raw_text = True


def pairs_to_judge(sentence: str, article: str) -> list[tuple[str, str]]:
    """``sentence`` after each of the article's that share most words; none if it copies one."""
    words, premises = _words(sentence), _sentences(article)
    if words in premises.values():
        return []
    ranked = sorted(premises, key=lambda premise: -len({*words} & {*premises[premise]}))
    return [(premise, sentence) for premise in ranked[:PREMISES] or [""]]


def _words(sentence: str) -> list[str]:
    return [word for word in tokens(sentence) if any(map(str.isalnum, word))]


@functools.lru_cache(maxsize=1)
def _sentences(article: str) -> dict[str, list[str]]:
    return {sentence: _words(sentence) for sentence in find_sentences(article, "prose")}


def _entailment(pairs: set[tuple[str, str]]) -> dict[tuple[str, str], float]:
    # A batch of like lengths needs little padding.
    ordered = sorted(pairs, key=lambda pair: (len("".join(pair)), pair))
    inputs = [{"text": premise, "text_pair": sentence} for premise, sentence in ordered]
    classifier = _classifier(MODEL)
    outputs = classifier(inputs, top_k=None, truncation=True, batch_size=32) if inputs else []
    found = ({x["label"].lower(): x["score"] for x in labels}["entailment"] for labels in outputs)
    return dict(zip(ordered, found, strict=True))


@functools.cache
def _classifier(name: str) -> Any:
    from transformers import pipeline

    try:
        return pipeline("text-classification", name, trust_remote_code=False)
    except OSError as error:
        # On this error a plan stops before it trains.
        raise FileNotFoundError(error) from error
