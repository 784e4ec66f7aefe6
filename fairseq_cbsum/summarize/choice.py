"""Which of a document's sentences make its summary: the model's scores, weighed by a few rules."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.checkpoints.metadata import Splitter
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.text.paragraphs import UNREADABLE
from fairseq_cbsum.text.prose import (
    TITLE_LINES,
    Sentence,
    Text,
    as_string,
    cue_weight,
    has_end,
    needs_of,
    read_sentences,
    retracts,
)

Numbers = NDArray[np.float64]

_SUMMARY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|overview|synopsis|purpose|tl;dr|key points"
    r"|(?:key |main )?findings|conclusions?|summary (?:and conclusions?|of findings))\W*",
    re.IGNORECASE,
)
# The body of a report starts at such a heading, if few sentences stand above it.
_BODY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|introduction|(?:key |main )?findings|results)\W*",
    re.IGNORECASE,
)
_LONGEST_COVER = 8
# The weight of what seems a cover, a caption, a notice or a courtesy.
_DOUBTFUL = -5.5
_STEM = re.compile(r"(\w{3,5})\w*")
# The weights for standing under a heading such as "Abstract", and for having the title's words.
_UNDER_SUMMARY_HEADING, _SENTENCES_UNDER, _LIKE_TITLE = 1.0, 3, 2.0
# A title whose words are together less rare than this counts for less.
_LEAST_RARITY = 6.0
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
# A sentence loses 1 if the summary has half of its words, and 6 if it has nine in ten.
_NOVELTY = 3.5
# A sentence that is this far below the best one is not taken just because it fits.
_FILLER = 2.0
# Only the best sentences of a long document compete: this many more than are asked for.
_SHORTLIST = 500


class Candidate(NamedTuple):
    """A sentence with the model's ``words``, and the ``weight`` of its wording and place."""

    span: tuple[int, int]
    text: str
    words: list[str]
    weight: float
    is_retracted: bool
    is_doubtful: bool


class Document(NamedTuple):
    """``is_truncated`` says whether ``text`` has more prose than these ``sentences``."""

    text: str
    sentences: list[Candidate]
    is_truncated: bool


def read_document(source: Text, splitter: Splitter, limit: int | None = None) -> Document:
    """The sentences that the model reads, until there are ``limit`` words."""
    text, found, read = as_string(source), list[Candidate](), 0
    is_tokenized = splitter.is_tokenized(text)
    sentences = read_sentences(source, splitter.settings.lang, is_tokenized)
    sentences = _with_doubtful_cover(sentences)
    for index, (sentence, weight) in enumerate(zip(sentences, _places(sentences), strict=True)):
        is_eligible = (
            sentence.is_prose or sentence.is_doubtful
        ) and UNREADABLE not in sentence.text
        # What is never taken still tells the model what matters.
        is_read = is_eligible or (
            found and not sentence.mark and (found[-1].is_retracted or has_end(sentence.text))
        )
        if is_read and (words := splitter.words(sentence.text, is_tokenized)):
            if limit and read >= limit:
                return Document(text, found, True)
            weight = weight + cue_weight(sentence.text) if is_eligible else -math.inf
            weight += _DOUBTFUL if sentence.is_doubtful else 0
            following = [x.text for x in sentences[index + 1 : index + 2] if x.mark != "heading"]
            is_retracted = any(map(retracts, following))
            found.append(
                Candidate(
                    sentence[:2], sentence.text, words, weight, is_retracted, sentence.is_doubtful
                )
            )
            read += len(words)
    return Document(text, found, False)


def _with_doubtful_cover(sentences: list[Sentence]) -> list[Sentence]:
    """What stands above a report's first heading, and is less than its body, is its cover."""
    for index, sentence in enumerate(sentences):
        if not sentence.is_prose and _BODY_HEADING.fullmatch(sentence.text):
            cover, body = sentences[:index], sentences[index:]
            if sum(x.is_prose for x in cover) <= min(_LONGEST_COVER, sum(x.is_prose for x in body)):
                cover = [
                    x._replace(is_prose=False, is_doubtful=x.is_doubtful or x.is_prose)
                    for x in cover
                ]
            return cover + body
    return sentences


def choose(
    sentences: Sequence[Candidate],
    merits: Numbers,
    count: int,
    sizes: Sequence[int],
    budget: float = math.inf,
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first.

    Each turn takes the best sentence, after what it repeats and what it refers back to. The very
    best is taken even if it is over the budget, since a part of it says more than a minor one.
    """
    needs = needs_of([sentence.text for sentence in sentences])
    shortlist = sorted(np.argsort(-merits, kind="stable")[: count + _SHORTLIST].tolist())
    # A doubtful sentence has to rival the best, and never just fills a summary.
    rival = merits.max(initial=-math.inf) - _FILLER
    shortlist = [x for x in shortlist if not sentences[x].is_doubtful or merits[x] > rival]
    stems = {index: _stems(sentences[index].text) for index in shortlist}
    groups = {index: _with_retraction(sentences, index) for index in shortlist}
    chosen, said = list[int](), set[str]()
    while len(chosen) < count:
        taken, texts, worth = set(chosen), {sentences[x].text for x in chosen}, {}
        for index, group in groups.items():
            if 0 < len(group) <= count - len(chosen) and sentences[index].text not in texts:
                unmet = sum(x.weight for x in needs[index] if taken.isdisjoint(x.earlier))
                share = len(stems[index] & said) / max(1, len(stems[index]))
                worth[index] = merits[index] + unmet + _NOVELTY * math.log(1.01 - share**2)
        floor = max(worth.values(), default=0) - _FILLER if chosen else -math.inf
        for best in sorted((x for x in worth if worth[x] > floor), key=lambda x: -worth[x]):
            size = sum(sizes[index] for index in groups[best])
            if size <= budget or (not chosen and len(groups[best]) == 1):
                break
        else:
            return chosen
        budget -= size
        chosen += groups[best]
        said.update(*(_stems(sentences[index].text) for index in groups[best]))
        groups = {index: [x for x in own if x not in chosen] for index, own in groups.items()}
    return chosen


def _with_retraction(sentences: Sequence[Candidate], index: int) -> list[int]:
    """The sentences that can be taken only together, or none if one of them cannot be read."""
    for last in range(index, min(index + _SHORTLIST, len(sentences))):
        if UNREADABLE in sentences[last].text:
            break
        if not sentences[last].is_retracted:
            return list(range(index, last + 1))
    return []


def merits_of(model: TrainedModel, sentences: Sequence[Candidate], logits: Numbers) -> Numbers:
    """What the ``sentences`` of one document are worth, each taken alone."""
    if not sentences:
        return logits
    centrality = _centrality(sentences, model.vocabulary.ids)
    trust = _LEAST_TRUST + _TRUST_IF_SURE * (1 + math.tanh(logits.max() / 2)) / 2
    merits: Numbers = trust * logits + [sentence.weight for sentence in sentences]
    merits += _CENTRAL * centrality - _repetitiveness(sentences)
    if model.description.lead_bias:
        lead = next((i for i, x in enumerate(sentences) if not x.is_doubtful), 0)
        merits += _LATER * np.log1p(abs(np.arange(len(merits)) - lead).clip(max=_LAST_POSITION) / 3)
        is_full = len(sentences[lead].words) > _LONGEST_TEASER
        merits[lead] += _CENTRAL_OPENING * centrality[lead] + _FULL_OPENING * is_full
    return merits


def _repetitiveness(sentences: Sequence[Candidate]) -> Numbers:
    """What a document says again and again is a running head, a formula or filler.

    This is the log of how many other sentences have a sentence's median trigram.
    """
    trigrams = [{*zip(x.words, x.words[1:], x.words[2:], strict=False)} for x in sentences]
    counts = Counter(trigram for own in trigrams for trigram in own)
    medians = [median_low([counts[x] for x in own] or [1]) for own in trigrams]
    return np.array([math.log(max(1, median - 1)) for median in medians])


def _centrality(sentences: Sequence[Candidate], ids: Mapping[str, int]) -> Numbers:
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


def _places(sentences: Sequence[Sentence]) -> Numbers:
    """The weights for standing under a heading such as "Abstract", and for the title's words."""
    weights = np.zeros(len(sentences))
    for index, sentence in enumerate(sentences, 1):
        if not sentence.is_prose and _SUMMARY_HEADING.fullmatch(sentence.text):
            weights[index : index + _SENTENCES_UNDER] = _UNDER_SUMMARY_HEADING
    above = [*itertools.takewhile(lambda x: not x.is_prose, sentences)]
    lines = [x.text for x in above[:TITLE_LINES] if x.mark or not has_end(x.text)]
    if title := _stems(" ".join(lines)):
        shared = [title & _stems(x.text) for x in sentences[len(above) :]]
        # A word that few sentences have says more than one that many have.
        counts = Counter(itertools.chain(*shared))
        rarity = {stem: math.log((len(shared) + 1) / count) for stem, count in counts.items()}
        total = max(sum(rarity.values()), _LEAST_RARITY)
        for index, own in enumerate(shared, len(above)):
            weights[index] += _LIKE_TITLE * math.fsum(rarity[stem] for stem in own) / total
    return weights


def _stems(text: str) -> set[str]:
    """The first letters of each word that is not very short."""
    return set(_STEM.findall(text.lower()))
