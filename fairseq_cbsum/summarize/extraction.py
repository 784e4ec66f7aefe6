"""Summaries of whole sentences: the model scores each, rules weigh it, and the best are taken.

Every weight here is added to a sentence's score, which is on about the scale of a logit.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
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
from fairseq_cbsum.text import prose, without_controls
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
    """A sentence with the model's ``words``. One that may not be taken has a ``weight`` of -inf."""

    start: int
    end: int
    text: str
    words: list[str]
    weight: float  # of its wording and its place
    following: str  # the next sentence, unless that is a heading
    is_doubtful: bool

    @cached_property
    def is_retracted(self) -> bool:
        return prose.retracts(self.following)


@dataclass
class Document:
    """The ``sentences`` that a model reads of a ``text``, and the model's scores of them."""

    text: str
    sentences: list[Candidate] = field(default_factory=list)
    is_truncated: bool = False
    logits: Numbers = field(default_factory=lambda: np.zeros(0))
    # From a selector, by each sentence's index: how likely its words are to be in a summary.
    word_scores: dict[int, Numbers] = field(default_factory=dict)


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
    sizes = [prose.count_words(sentence.text) for sentence in sentences]
    chosen = _choose(sentences, scores, count, sizes, options.max_words or math.inf)
    is_free = not (options.num_sentences or options.max_words)
    if is_free and len(chosen) > 2 and _last_adds_little(document, chosen, sizes):
        chosen.pop()
    chosen.sort()

    words = [word for x in sentences if x.weight > -math.inf for word in x.words]
    is_cut_short = any(sizes[index] > longest for index in chosen) if chosen else bool(words)
    if options.max_words and options.num_sentences:
        is_cut_short |= len(chosen) < len(_choose(sentences, scores, count, sizes))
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
    chosen = _choose(sentences, scores, min(limit, MAX_SENTENCES), sizes, limit)
    return "\n".join(sentences[index].text for index in sorted(chosen))


def read_candidates(source: prose.Text, splitter: Splitter, limit: int | None = None) -> Document:
    """The sentences that the model reads, until there are ``limit`` words."""
    text, found, read = prose.as_string(source), list[Candidate](), 0
    is_tokenized = splitter.is_tokenized(text)
    sentences = prose.read_sentences(source, splitter.settings.lang, is_tokenized)
    sentences = _with_doubtful_cover(sentences)
    weights = _place_weights(sentences)
    for index, (start, end, line, mark, is_prose, is_doubtful) in enumerate(sentences):
        if (is_prose or is_doubtful) and UNREADABLE not in line:
            weight = weights[index] + prose.cue_weight(line) + (_DOUBTFUL if is_doubtful else 0)
        elif found and not mark and (has_stop(line) or found[-1].is_retracted):
            # What is never taken still tells the model what matters.
            weight = -math.inf
        else:
            continue
        words = splitter.words(line, is_tokenized)
        if not words:
            continue
        if limit and read >= limit:
            return Document(text, found, is_truncated=True)
        following = "".join(x.text for x in sentences[index + 1 : index + 2] if x.mark != "heading")
        found.append(Candidate(start, end, line, words, weight, following, is_doubtful))
        read += len(words)
    return Document(text, found)


def _with_doubtful_cover(sentences: list[prose.Sentence]) -> list[prose.Sentence]:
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


def _place_weights(sentences: Sequence[prose.Sentence]) -> Numbers:
    """The weights for standing under a heading such as "Abstract", and for the title's words."""
    weights = np.zeros(len(sentences))
    for index, sentence in enumerate(sentences, 1):
        if not sentence.is_prose and _SUMMARY_HEADING.fullmatch(sentence.text):
            weights[index : index + _SENTENCES_UNDER] = _UNDER_SUMMARY_HEADING
    above = list(itertools.takewhile(lambda x: not x.is_prose, sentences))
    lines = [x.text for x in above[: prose.TITLE_LINES] if x.mark or not has_stop(x.text)]
    if title := _stems(" ".join(lines)):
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
    passages = []
    for document in documents:
        document.logits = np.zeros(len(document.sentences))
        for part in _passages(document.sentences, size):
            passages.append((document, part, [document.sentences[i].words[:size] for i in part]))
    passages.sort(key=lambda passage: sum(map(len, passage[2])))
    for start in range(0, len(passages), batch_size):
        batch = passages[start : start + batch_size]
        ids, dictionary = model.batch(list(itertools.chain(*words)) for _, _, words in batch)
        lengths = [torch.tensor([len(x) for x in words]) for _, _, words in batch]
        numbers = pad_sequence([torch.repeat_interleave(x) for x in lengths], True)
        found = selector.score(model.network.encoder, ids, numbers.to(ids.device), dictionary)
        logits, word_scores = found.sentences.cpu().numpy(), found.words.sigmoid().cpu().numpy()
        for row, (document, part, _) in enumerate(batch):
            document.logits[part] = logits[row, : len(part)] + (_LATER_PASSAGE if part[0] else 0)
            by_sentence = np.split(word_scores[row], lengths[row].cumsum(0).tolist())
            document.word_scores.update(zip(part, by_sentence, strict=False))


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
    vocabulary = (
        model.vocabulary
        if isinstance(model, TrainedModel)
        else Vocabulary(model.metadata.vocabulary)
    )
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
    sentences: Sequence[Candidate],
    scores: Numbers,
    count: int,
    sizes: Sequence[int],
    budget: float = math.inf,
) -> list[int]:
    """Up to ``count`` sentences whose ``sizes`` fit the ``budget``, the best first.

    Each turn takes the best sentence, after what it repeats and what it refers back to. The very
    best is taken even if it is over the budget, since a part of it says more than a minor one.
    """
    texts = [sentence.text for sentence in sentences]
    shortlist = np.argsort(-scores, kind="stable")[: count + _SHORTLIST].tolist()
    # A doubtful sentence has to rival the best, and never just fills a summary.
    rival = scores.max(initial=-math.inf) - _FILLER
    shortlist = [x for x in shortlist if not sentences[x].is_doubtful or scores[x] > rival]
    # A sentence is judged once, and only if it could be the best with nothing against it.
    needs, later_needs = list[list[prose.Need]](), prose.needs_of(texts)
    gap_weight, stems_of = cache(prose.gap_weight), cache(_stems)
    chosen, said = list[int](), set[str]()
    while len(chosen) < count:
        taken, repeats = set(chosen), {texts[index] for index in chosen}
        best, best_worth, most = list[int](), -math.inf, -math.inf
        for index in shortlist:
            if scores[index] + _NOVELTY * math.log(1.01) < best_worth:
                break
            group = [x for x in _with_retraction(sentences, index) if x not in taken]
            if 0 < len(group) <= count - len(chosen) and texts[index] not in repeats:
                needs += itertools.islice(later_needs, max(0, index + 1 - len(needs)))
                unmet = gap_weight(texts[index]) if index and index - 1 not in taken else 0
                unmet += sum(x.weight for x in needs[index] if taken.isdisjoint(x.earlier))
                stems = stems_of(texts[index])
                share = len(stems & said) / max(1, len(stems))
                worth = scores[index] + unmet + _NOVELTY * math.log(1.01 - share**2)
                most = max(most, worth)
                fits = sum(sizes[x] for x in group) <= budget or (not chosen and len(group) == 1)
                if fits and worth > best_worth:
                    best, best_worth = group, worth
        if not best or (chosen and best_worth <= most - _FILLER):
            break
        budget -= sum(sizes[index] for index in best)
        chosen += best
        said.update(*(stems_of(texts[index]) for index in best))
    return chosen


def _with_retraction(sentences: Sequence[Candidate], index: int) -> list[int]:
    """The sentences that can be taken only together, or none if one of them cannot be read."""
    for last in range(index, min(index + _SHORTLIST, len(sentences))):
        if UNREADABLE in sentences[last].text:
            break
        if not sentences[last].is_retracted:
            return list(range(index, last + 1))
    return []


def _last_adds_little(document: Document, chosen: list[int], sizes: list[int]) -> bool:
    """Whether the last pick has too few words that are new, and likely to be in a reference."""
    sentences, others, last = document.sentences, chosen[:-1], chosen[-1]
    length, is_after_gap = sum(sizes[index] for index in others), last - 1 not in others
    is_needed = last < min(others) or (not is_after_gap and sentences[last - 1].is_retracted)
    is_telling = sentences[last].weight > _TELLING
    if is_needed or is_telling or length + sizes[last] <= _SHORT or not document.word_scores:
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
