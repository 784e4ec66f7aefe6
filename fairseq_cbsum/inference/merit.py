"""A sentence's merit: the model's logit, and what its wording, topic and place add."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median_low

import numpy as np

from fairseq_cbsum.inference.choice import Numbers
from fairseq_cbsum.inference.document import Sentence
from fairseq_cbsum.model.trained import TrainedModel

# Logits count for more the higher the best score is. It is low in an unfamiliar kind of text.
_LEAST_TRUST, _TRUST_IF_SURE = 0.1, 3.0
# For the sentence that is most like the whole document, against one that shares nothing with it.
_CENTRAL = 1.0
# So many of a vocabulary's most frequent words, but at most this share, say nothing of a topic.
_STOP_WORDS, _STOP_SHARE = 200, 0.02
# The lead bias falls with the log of the position, and is level from this sentence on.
_LATER, _LAST_POSITION = -0.4, 25
# It adds this to a first sentence that is central, and this to one that is too long to be a teaser.
_CENTRAL_OPENING, _FULL_OPENING, _LONGEST_TEASER = 0.8, 1.2, 12
# A reference's usual length, and the merit of each of its words that a sentence is expected to add.
_REFERENCE_WORDS, _EACH_HIT = 48, 1.2
# That merit counts only in a text like the training data, where the best sentence scores this much.
_UNSURE, _SURE = 0.3, 0.45


def merits_of(model: TrainedModel, sentences: Sequence[Sentence], logits: Numbers) -> Numbers:
    """What the ``sentences`` of one document are worth, each taken alone."""
    if not sentences:
        return logits
    centrality = _centrality(sentences, model.vocabulary.ids)
    trust = _LEAST_TRUST + _TRUST_IF_SURE * _sureness(logits)
    merits: Numbers = trust * logits + [sentence.weight for sentence in sentences]
    merits += _CENTRAL * centrality - _repetitiveness(sentences)
    if model.description.lead_bias:
        merits += _LATER * np.log1p(np.arange(len(merits)).clip(max=_LAST_POSITION) / 3)
        is_full = len(sentences[0].words) > _LONGEST_TEASER
        merits[0] += _CENTRAL_OPENING * centrality[0] + _FULL_OPENING * is_full
    return merits


def expected_hits(
    sentences: Sequence[Sentence], logits: Numbers, of_words: Sequence[Numbers]
) -> tuple[list[dict[str, float]], Numbers]:
    """The merit of each sentence's words, by their probabilities, and the cost of its length.

    A word raises ROUGE-1 if its chance of being in the reference is over half the summary's score.
    That score is estimated from the three sentences with the highest logits.
    """
    pairs = [
        [
            (word, chance)
            for word, chance in zip(x.words, own.tolist(), strict=False)
            if word[0].isalnum()
        ]
        for x, own in zip(sentences, of_words, strict=True)
    ]
    best = [pair for index in np.argsort(-logits)[:3] for pair in pairs[index]]
    half_score = sum(dict(best).values()) / (len(best) + _REFERENCE_WORDS)
    weight = _EACH_HIT * np.clip((_sureness(logits) - _UNSURE) / (_SURE - _UNSURE), 0, 1)
    costs = weight * half_score * np.array([*map(len, pairs)])
    return [{word: weight * chance for word, chance in own} for own in pairs], costs


def _sureness(logits: Numbers) -> float:
    """The score of the best sentence."""
    return (1 + math.tanh(logits.max() / 2)) / 2


def _repetitiveness(sentences: Sequence[Sentence]) -> Numbers:
    """What a document says again and again is a running head, a formula or filler.

    This is the log of how many other sentences have a sentence's median trigram.
    """
    trigrams = [{*zip(x.words, x.words[1:], x.words[2:], strict=False)} for x in sentences]
    counts = Counter(trigram for own in trigrams for trigram in own)
    medians = [median_low([counts[x] for x in own] or [1]) for own in trigrams]
    return np.array([math.log(max(1, median - 1)) for median in medians])


def _centrality(sentences: Sequence[Sentence], ids: Mapping[str, int]) -> Numbers:
    """The cosine of each sentence's words with the document's, as a share of the largest.

    A word weighs more the rarer it is in the vocabulary, and the more sentences have it.
    """
    common = max(1.0, min(_STOP_WORDS, _STOP_SHARE * len(ids)))
    bags = [{word for word in x.words if word[0].isalnum()} for x in sentences]
    counts = Counter(word for bag in bags for word in bag)
    squares = {x: max(0, math.log(ids.get(x, len(ids)) / common)) ** 2 for x in counts}
    products = [math.fsum(squares[x] * math.log(counts[x]) for x in bag) for bag in bags]
    norms = np.sqrt([max(1, math.fsum(squares[x] for x in bag)) for bag in bags])
    cosines: Numbers = products / norms
    return cosines / max(float(cosines.max()), 1e-9)
