"""Summaries of whole sentences: the model scores each, rules weigh it, and the best are taken.

Every weight here is added to a sentence's score, which is on about the scale of a logit.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints import Article, Model, Splitter, Vocabulary
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.limits import MAX_SENTENCES
from fairseq_cbsum.nn import Selector
from fairseq_cbsum.summarize import CUT_MARK, Options, Summary
from fairseq_cbsum.summarize.pointer import Pointer
from fairseq_cbsum.text import prose, without_controls, wording
from fairseq_cbsum.text.sentences import UNREADABLE, has_stop

Numbers = NDArray[np.float64]

_SUMMARY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|overview|synopsis|purpose|tl;dr|key points"
    r"|(?:key |main )?findings|conclusions?|summary (?:and conclusions?|of findings))\W*",
    re.IGNORECASE,
)
_BODY_HEADING = re.compile(
    r"[\W\d]*(?:abstract|(?:executive )?summary|introduction|(?:key |main )?findings|results)\W*",
    re.IGNORECASE,
)
_STEM = re.compile(r"(\w{3,5})\w*")
# The most sentences of a report's cover.
_LONGEST_COVER = 8
# The weight of what seems a cover, a caption, a notice or a courtesy.
_DOUBTFUL = -5.5
# The weights for standing under a heading such as "Abstract", and for having the title's words.
_UNDER_SUMMARY_HEADING, _SENTENCES_UNDER, _LIKE_TITLE = 1.0, 3, 2.0
# A title whose words are together less rare than this counts for less.
_LEAST_RARITY = 6.0
# The selector takes each passage for an opening, so the logits of a later one are lowered.
_LATER_PASSAGE = -1.4
# On a CPU a larger batch is slower, since it outgrows the cache.
_MOST_PASSAGES = 16
# Logits count for more the higher the best is, which is low in an unfamiliar kind of text.
_LEAST_SCALE, _SCALE_IF_SURE = 0.1, 3.0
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
# The share of a last pick's words that must be expected to be new and right. It rises with the
# other sentences' mean length, and after a gap, where a sentence is out of its context.
_LEAST_SHARE, _EACH_WORD, _AFTER_GAP = 0.08, 0.002, 0.02
# It stays anyway if its wording and place weigh more than this, or if the summary is this short.
_TELLING, _SHORT = 0.5, 55


@dataclass
class Candidate:
    """A sentence with the model's ``words``. One that may not be taken has a ``weight`` of -inf.

    The properties take time, and only sentences that could be chosen are asked for them.
    """

    start: int
    end: int
    text: str
    size: int  # in the words that --max-words counts
    words: list[str]
    weight: float  # of its wording and its place
    following: str  # the next sentence, unless that is a heading
    is_doubtful: bool

    @cached_property
    def is_retracted(self) -> bool:
        return wording.retracts(self.following)

    @cached_property
    def gap_weight(self) -> float:
        return wording.gap_weight(self.text)

    @cached_property
    def stems(self) -> set[str]:
        return _stems(self.text)


class Document:
    """The ``sentences`` that a model reads of a ``text``, and the model's scores of them."""

    def __init__(self, text: str, sentences: list[Candidate], is_truncated: bool = False) -> None:
        self.text, self.sentences, self.is_truncated = text, sentences, is_truncated
        self.logits: Numbers = np.zeros(len(sentences))
        # From a selector, by each sentence's index: how likely its words are to be in a summary.
        self.word_scores: dict[int, Numbers] = {}
        self._needs: list[list[wording.Need]] = []
        self._later_needs = wording.needs_of([sentence.text for sentence in sentences])

    def needs(self, index: int) -> list[wording.Need]:
        """What a sentence refers back to. The document is followed only as far as is asked for."""
        while len(self._needs) <= index:
            self._needs.append(next(self._later_needs))
        return self._needs[index]


def has_selector(model: Model) -> bool:
    """Whether ``model`` has a part that scores sentences. Otherwise its attention does."""
    return isinstance(model, TrainedModel) and model.network.selector is not None


def score_documents(
    model: Model, splitter: Splitter, texts: Sequence[prose.Text], options: Options
) -> list[Document]:
    """The sentences of each text, with the model's logits."""
    if isinstance(model, TrainedModel) and model.network.selector:
        limit = None if options.guided else options.max_source_positions
        documents = [read_candidates(text, splitter, limit) for text in texts]
        _score_by_selector(model, model.network.selector, documents, options.batch_size)
    else:
        pointer = Pointer(model, options)
        documents = [read_candidates(text, splitter, pointer.limit) for text in texts]
        _score_by_attention(pointer, documents)
    return documents


def extract(model: Model, document: Document, options: Options) -> Summary:
    """The best sentences that ``options`` allow. If the very best is too long, it is cut."""
    sentences, scores = document.sentences, _sentence_scores(model, document)
    usual_count = MAX_SENTENCES if options.max_words else model.metadata.num_sentences
    count, longest = options.num_sentences or usual_count, options.max_words or prose.MOST_WORDS
    sizes = [sentence.size for sentence in sentences]
    chosen = _choose(document, scores, count, sizes, options.max_words or math.inf)
    is_free = not (options.num_sentences or options.max_words)
    if is_free and len(chosen) > 2 and _last_adds_little(document, chosen):
        chosen.pop()
    chosen.sort()

    words = list(itertools.chain(*(x.words for x in sentences if x.weight > -math.inf)))
    is_cut_short = any(sizes[index] > longest for index in chosen) if chosen else bool(words)
    if options.max_words and options.num_sentences:
        is_cut_short |= len(chosen) < len(_choose(document, scores, count, sizes))
    spans, lines, marked = [], [], []
    for index in chosen:
        start, end, mark = sentences[index].start, sentences[index].end, ""
        if sizes[index] > longest:
            end, mark = start + prose.word_ends(document.text[start:end])[longest - 1], CUT_MARK
        spans.append((start, end))
        lines.append(prose.on_one_line(document.text[start:end]))
        marked.append(lines[-1] + mark)
    return Summary(
        text=without_controls(" ".join(marked)),
        sentences=lines,
        is_truncated=document.is_truncated,
        read=len(words),
        unknown=model.count_unknown(words),
        is_cut_short=is_cut_short,
        spans=spans,
        scores=torch.from_numpy(document.logits[chosen]).sigmoid().tolist(),
    )


def best_part(model: Model, document: Document, limit: int) -> str:
    """The best sentences that have ``limit`` words between them, in the document's order."""
    sentences, scores = document.sentences, _sentence_scores(model, document)
    sizes = [min(len(sentence.words), limit) for sentence in sentences]
    chosen = _choose(document, scores, min(limit, MAX_SENTENCES), sizes, limit)
    return "\n".join(sentences[index].text for index in sorted(chosen))


def read_candidates(source: prose.Text, splitter: Splitter, limit: int | None = None) -> Document:
    """The sentences that the model reads, until there are ``limit`` words."""
    text, found, read = prose.as_string(source), list[Candidate](), 0
    is_tokenized = splitter.is_tokenized(text)
    sentences = prose.read_sentences(source, splitter.settings.lang, is_tokenized)
    _doubt_cover(sentences)
    place_weights = _place_weights(sentences).tolist()
    next_lines = [x.text if x.mark != "heading" else "" for x in sentences[1:]]
    for x, weight, after in zip(sentences, place_weights, [*next_lines, ""], strict=False):
        size = prose.count_words(x.text)
        if (x.is_prose or x.is_doubtful) and UNREADABLE not in x.text:
            weight += wording.cue_weight(x.text) + wording.length_weight(size)
            weight += _DOUBTFUL if x.is_doubtful else 0
        elif found and not x.mark and (has_stop(x.text) or found[-1].is_retracted):
            # What is never taken still tells the model what matters.
            weight = -math.inf
        else:
            continue
        words = splitter.words(x.text, is_tokenized)
        if not words:
            continue
        if limit and read >= limit:
            return Document(text, found, is_truncated=True)
        found.append(Candidate(x.start, x.end, x.text, size, words, weight, after, x.is_doubtful))
        read += len(words)
    return Document(text, found)


def _doubt_cover(sentences: list[prose.Sentence]) -> None:
    """What stands above a report's first heading, and is less than its body, is its cover."""
    for index, heading in enumerate(sentences):
        if not heading.is_prose and _BODY_HEADING.fullmatch(heading.text):
            cover = [x for x in sentences[:index] if x.is_prose]
            if len(cover) <= min(_LONGEST_COVER, sum(x.is_prose for x in sentences[index:])):
                for sentence in cover:
                    sentence.is_prose, sentence.is_doubtful = False, True
            return


def _place_weights(sentences: Sequence[prose.Sentence]) -> Numbers:
    """The weights for standing under a heading such as "Abstract", and for the title's words."""
    weights = np.zeros(len(sentences))
    for index, sentence in enumerate(sentences, 1):
        if not sentence.is_prose and _SUMMARY_HEADING.fullmatch(sentence.text):
            weights[index : index + _SENTENCES_UNDER] = _UNDER_SUMMARY_HEADING
    above = list(itertools.takewhile(lambda x: not x.is_prose, sentences))
    lines = [x.text for x in above[: prose.TITLE_LINES] if x.mark or not has_stop(x.text)]
    title = _stems(" ".join(lines))
    if title:
        shared = [title & _stems(x.text) for x in sentences[len(above) :]]
        # A word that few sentences have says more than one that many have.
        counts = Counter(itertools.chain(*shared))
        rarity = {stem: math.log((len(shared) + 1) / count) for stem, count in counts.items()}
        total = max(sum(rarity.values()), _LEAST_RARITY)
        for index, own in enumerate(shared, len(above)):
            weights[index] += _LIKE_TITLE * math.fsum(rarity[stem] for stem in own) / total
    return weights


@torch.no_grad()
def _score_by_selector(
    model: TrainedModel, selector: Selector, documents: list[Document], batch_size: int
) -> None:
    """The selector reads passages, so time and memory grow in proportion to a document's length."""
    size = selector.config.selector_positions
    if selector.embedding.weight.is_cpu:
        batch_size = min(batch_size, _MOST_PASSAGES)
    passages = []
    for document in documents:
        for part in _passages(document.sentences, size):
            passages.append((document, part, [document.sentences[i].words[:size] for i in part]))
    passages.sort(key=lambda passage: sum(map(len, passage[2])))
    for start in range(0, len(passages), batch_size):
        batch = passages[start : start + batch_size]
        ids, dictionary = model.batch(list(itertools.chain(*words)) for _, _, words in batch)
        rows = [np.arange(len(words)).repeat([len(x) for x in words]) for _, _, words in batch]
        numbers = pad_sequence([torch.from_numpy(row) for row in rows], True)
        found = selector.score(model.network.encoder, ids, numbers.to(ids.device), dictionary)
        logits, word_scores = found.sentences.cpu().numpy(), found.words.sigmoid().cpu().numpy()
        for row, (document, part, words) in enumerate(batch):
            document.logits[part] = logits[row, : len(part)] + (_LATER_PASSAGE if part[0] else 0)
            ends = itertools.pairwise(itertools.accumulate(map(len, words), initial=0))
            for index, (first, last) in zip(part, ends, strict=True):
                document.word_scores[index] = word_scores[row, first:last]


def _passages(sentences: Sequence[Candidate], size: int) -> Iterator[range]:
    """Runs of whole sentences, each of at most ``size`` words unless it is one sentence."""
    start = words = 0
    for index, sentence in enumerate(sentences):
        if words and words + len(sentence.words) > size:
            yield range(start, index)
            start, words = index, 0
        words += len(sentence.words)
    if sentences:
        yield range(start, len(sentences))


def _score_by_attention(pointer: Pointer, documents: list[Document]) -> None:
    """A sentence's score is the mean attention that the pointer's own summary gives its words."""
    articles = []
    for document in documents:
        words = [word for sentence in document.sentences for word in sentence.words]
        articles.append(Article([], words[: pointer.limit], len(words) > pointer.limit))
    for document, coverage in zip(documents, pointer.coverage(articles), strict=True):
        ends = itertools.accumulate((len(x.words) for x in document.sentences), initial=0)
        means = np.array([coverage[a:b].sum() / (b - a) for a, b in itertools.pairwise(ends)])
        means = means.astype(np.float64).clip(0.001, 0.999)
        document.logits = np.log(means / (1 - means))


def _sentence_scores(model: Model, document: Document) -> Numbers:
    """What each sentence is worth, taken alone."""
    sentences, logits = document.sentences, document.logits
    if not sentences:
        return logits
    if isinstance(model, TrainedModel):
        vocabulary = model.vocabulary
    else:
        vocabulary = Vocabulary(model.metadata.vocabulary)
    centrality = _centrality(sentences, vocabulary.ids)
    scale = _LEAST_SCALE + _SCALE_IF_SURE * (1 + math.tanh(logits.max() / 2)) / 2
    scores: Numbers = scale * logits + [sentence.weight for sentence in sentences]
    scores += centrality - _repetitiveness(sentences)
    if model.metadata.lead_bias:
        lead = next((index for index, x in enumerate(sentences) if not x.is_doubtful), 0)
        distances = abs(np.arange(len(scores)) - lead).clip(max=_LAST_POSITION)
        scores += _LATER * np.log1p(distances / 3)
        is_full = len(sentences[lead].words) > _LONGEST_TEASER
        scores[lead] += _CENTRAL_OPENING * centrality[lead] + (_FULL_OPENING if is_full else 0)
    return scores


def _centrality(sentences: Sequence[Candidate], ids: Mapping[str, int]) -> Numbers:
    """The cosine of each sentence's words with the document's, as a share of the largest.

    A word weighs more the rarer it is in the vocabulary, and the more sentences have it.
    """
    common = max(1.0, min(_STOP_WORDS, _STOP_SHARE * len(ids)))
    bags = [set(sentence.words) for sentence in sentences]
    counts = Counter(itertools.chain(*bags))
    ranks = np.array([ids.get(x, len(ids)) if x[0].isalnum() else 0 for x in counts])
    weights = np.log(ranks.clip(min=common) / common) ** 2
    squares = dict(zip(counts, weights.tolist(), strict=True))
    products = dict(zip(counts, (weights * np.log([*counts.values()])).tolist(), strict=True))
    norms = np.sqrt([max(1, math.fsum(map(squares.__getitem__, bag))) for bag in bags])
    cosines: Numbers = [math.fsum(map(products.__getitem__, bag)) for bag in bags] / norms
    return cosines / max(float(cosines.max()), 1e-9)


def _repetitiveness(sentences: Sequence[Candidate]) -> Numbers:
    """What a document says again and again is a running head, a formula or filler.

    This is the log of how many other sentences have a sentence's median trigram.
    """
    trigrams = [{*zip(x.words, x.words[1:], x.words[2:], strict=False)} for x in sentences]
    counts = Counter(itertools.chain(*trigrams))
    frequent = {trigram for trigram, count in counts.items() if count > 2}
    medians = [median_low(counts[x] for x in own) if own & frequent else 1 for own in trigrams]
    return np.array([math.log(max(1, median - 1)) for median in medians])


def _choose(
    document: Document, scores: Numbers, count: int, sizes: Sequence[int], budget: float = math.inf
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first."""
    order = np.argsort(-scores, kind="stable")[: count + _SHORTLIST].tolist()
    # A doubtful sentence has to rival the best, and never just fills a summary.
    rival = scores.max(initial=-math.inf) - _FILLER
    sentences = document.sentences
    shortlist = {x: scores[x] for x in order if not sentences[x].is_doubtful or scores[x] > rival}
    chosen: list[int] = []
    while len(chosen) < count:
        pick = _next_pick(document, shortlist, set(chosen), count - len(chosen), sizes, budget)
        if not pick:
            break
        chosen += pick
        budget -= sum(sizes[index] for index in pick)
    return chosen


def _next_pick(
    document: Document,
    shortlist: Mapping[int, float],
    taken: set[int],
    room: int,
    sizes: Sequence[int],
    budget: float,
) -> list[int]:
    """The sentence that adds most to those ``taken`` and still fits, with its retraction.

    The ``shortlist`` has each sentence's score, the highest first. The summary has ``room`` for so
    many more sentences, and a ``budget`` of so many more words.
    """
    sentences = document.sentences
    texts = {sentences[index].text for index in taken}
    said = {stem for index in taken for stem in sentences[index].stems}
    best, best_worth, best_of_any_size = list[int](), -math.inf, -math.inf
    for index, score in shortlist.items():
        # Not even a wholly new sentence could win from here on.
        if score + _novelty_weight(0) < best_worth:
            break
        worth = score + _context_weight(document, index, taken, said)
        if worth <= best_worth or sentences[index].text in texts:
            continue
        pick = [x for x in _with_retraction(sentences, index) if x not in taken]
        if 0 < len(pick) <= room:
            best_of_any_size = max(best_of_any_size, worth)
            # The very best may be too long, since a part of it says more than a minor sentence.
            if sum(sizes[x] for x in pick) <= budget or (not taken and len(pick) == 1):
                best, best_worth = pick, worth
    is_filler = taken and best_worth <= best_of_any_size - _FILLER
    return [] if is_filler else best


def _context_weight(document: Document, index: int, taken: set[int], said: set[str]) -> float:
    """For what a sentence refers back to and the summary lacks, and for what it repeats."""
    sentence = document.sentences[index]
    weight = sentence.gap_weight if index and index - 1 not in taken else 0
    weight += sum(need.weight for need in document.needs(index) if taken.isdisjoint(need.earlier))
    return weight + _novelty_weight(len(sentence.stems & said) / max(1, len(sentence.stems)))


def _novelty_weight(repeated_share: float) -> float:
    return _NOVELTY * math.log(1.01 - repeated_share**2)


def _with_retraction(sentences: Sequence[Candidate], index: int) -> list[int]:
    """The sentences that can be taken only together, or none if one of them cannot be read."""
    for last in range(index, min(index + _SHORTLIST, len(sentences))):
        if UNREADABLE in sentences[last].text:
            break
        if not sentences[last].is_retracted:
            return list(range(index, last + 1))
    return []


def _last_adds_little(document: Document, chosen: list[int]) -> bool:
    """Whether the last pick has too few words that are new, and likely to be in a reference."""
    sentences, others, last = document.sentences, chosen[:-1], chosen[-1]
    length, is_after_gap = sum(sentences[index].size for index in others), last - 1 not in others
    is_needed = last < min(others) or (not is_after_gap and sentences[last - 1].is_retracted)
    is_telling = sentences[last].weight > _TELLING
    is_short = length + sentences[last].size <= _SHORT
    if is_needed or is_telling or is_short or not document.word_scores:
        return False
    said = {word for index in others for word in sentences[index].words}
    scored = zip(sentences[last].words, document.word_scores[last], strict=False)
    own = [(word, score) for word, score in scored if word[0].isalnum()]
    expected = sum(score for word, score in dict(own).items() if word not in said)
    least = _LEAST_SHARE + _EACH_WORD * length / len(others) + (_AFTER_GAP if is_after_gap else 0)
    return bool(expected < len(own) * least)


def _stems(text: str) -> set[str]:
    """The first letters of each word that is not very short."""
    return set(_STEM.findall(text.lower()))
