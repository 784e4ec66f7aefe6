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


def merits_of(model: TrainedModel, sentences: Sequence[Sentence], logits: Numbers) -> Numbers:
    """What the ``sentences`` of one document are worth, each taken alone."""
    if not sentences:
        return logits
    centrality = _centrality(sentences, model.vocabulary.ids)
    trust = _LEAST_TRUST + _TRUST_IF_SURE * (1 + math.tanh(logits.max() / 2)) / 2
    merits: Numbers = trust * logits + [sentence.weight for sentence in sentences]
    merits += _CENTRAL * centrality - _repetitiveness(sentences)
    if model.description.lead_bias:
        merits += _LATER * np.log1p(np.arange(len(merits)).clip(max=_LAST_POSITION) / 3)
        is_full = len(sentences[0].words) > _LONGEST_TEASER
        merits[0] += _CENTRAL_OPENING * centrality[0] + _FULL_OPENING * is_full
    return merits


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
