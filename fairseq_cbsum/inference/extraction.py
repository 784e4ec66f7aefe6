"""Summaries of whole sentences: the selector's scores of a document, and the record of a choice."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.inference.choice import Numbers, choose
from fairseq_cbsum.inference.document import Document, Sentence
from fairseq_cbsum.inference.merit import merits_of
from fairseq_cbsum.inference.options import Options
from fairseq_cbsum.inference.summary import Summary
from fairseq_cbsum.model.description import MAX_SENTENCES
from fairseq_cbsum.model.trained import TrainedModel
from fairseq_cbsum.nn import Selector
from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.spans import on_one_line, word_ends

# The selector takes each passage for an opening, so the logits of a later one are lowered.
_LATER_PASSAGE = -1.4
# A text without punctuation is one sentence, which is cut after this many words.
_LONGEST_SENTENCE = 200
# In a summary of sentences that are longer than this, the last pick has to earn its place.
_USUAL_SENTENCE = 30
# For that it needs this score for each word of the sentences' mean length beyond so many.
_SCORE_A_WORD, _FREE_WORDS = 0.015, 10


@torch.no_grad()
def selector_logits(
    model: TrainedModel, selector: Selector, documents: Sequence[Document], batch_size: int
) -> list[Numbers]:
    """Of each document's sentences. Time and memory grow in proportion to its length."""
    size, logits = (
        selector.config.selector_positions,
        [np.zeros(len(x.sentences)) for x in documents],
    )
    passages = [
        (each[part], [x.words[:size] for x in document.sentences[part]], number)
        for each, document in zip(logits, documents, strict=True)
        for number, part in enumerate(_passages(document.sentences, size), 1)
    ]
    passages.sort(key=lambda passage: sum(map(len, passage[1])))
    for start in range(0, len(passages), batch_size):
        batch = passages[start : start + batch_size]
        ids, dictionary = model.batch([*itertools.chain(*words)] for _, words, _ in batch)
        lengths = (torch.tensor([*map(len, words)]) for _, words, _ in batch)
        sentence = pad_sequence([*map(torch.repeat_interleave, lengths)], True).to(ids.device)
        scores = selector.score(model.network.encoder, ids, sentence, dictionary).sentences.cpu()
        for (place, _, number), row in zip(batch, scores.numpy(), strict=True):
            prior = _LATER_PASSAGE * (number > 1)
            place[:] = row[: len(place)] + prior
    return logits


def _passages(sentences: Sequence[Sentence], size: int) -> Iterator[slice]:
    """Runs of whole sentences, each of at most ``size`` words unless it is one sentence."""
    start = words = 0
    for index, sentence in enumerate(sentences):
        if words and words + len(sentence.words) > size:
            yield slice(start, index)
            start, words = index, 0
        words += len(sentence.words)
    if sentences:
        yield slice(start, None)


def extract(model: TrainedModel, document: Document, logits: Numbers, options: Options) -> Summary:
    """The best sentences that ``options`` allow. If none is short enough, the best is cut."""
    text, sentences, is_truncated = document
    count = options.num_sentences or (
        MAX_SENTENCES if options.max_words else model.description.num_sentences
    )
    longest = options.max_words or _LONGEST_SENTENCE
    sizes = [len(word_ends(sentence.text)) for sentence in sentences]
    merits = merits_of(model, sentences, logits)
    chosen = choose(sentences, merits, count, sizes, options.max_words or math.inf)
    # Only a selector's scores are probabilities.
    has_selector = getattr(model.network, "selector", None) is not None
    is_free = has_selector and not (options.num_sentences or options.max_words)
    if is_free and len(chosen) > 2 and _ends_in_doubt(chosen, sentences, logits, sizes):
        chosen.pop()
    is_cut_short = False
    if options.max_words and (options.num_sentences or not chosen):
        unlimited = choose(sentences, merits, options.num_sentences or 1, sizes)
        is_cut_short, chosen = len(chosen) < len(unlimited), chosen or unlimited[:1]
    chosen, spans = sorted(chosen), []
    for index in chosen:
        start, end = sentences[index].span
        if sizes[index] > longest:
            is_cut_short, end = True, start + word_ends(text[start:end])[longest - 1]
        spans.append((start, end))
    lines = [on_one_line(text[start:end]) for start, end in spans]
    words = [word for x in sentences if x.weight > -math.inf for word in x.words]
    return Summary(
        without_controls(" ".join(lines)),
        lines,
        is_truncated,
        len(words),
        sum(word not in model.vocabulary.ids for word in words),
        is_cut_short,
        spans,
        torch.from_numpy(logits[chosen]).sigmoid().tolist(),
    )


def _ends_in_doubt(
    chosen: Sequence[int], sentences: Sequence[Sentence], logits: Numbers, sizes: Sequence[int]
) -> bool:
    """Whether the last pick is too weak to lengthen the summary, or to stand out of its context."""
    last, words = chosen[-1], sum(sizes[index] for index in chosen) / len(chosen)
    if last == min(chosen) or (last - 1 in chosen and words <= _USUAL_SENTENCE):
        return False
    score = (1 + math.tanh((logits[last] + sentences[last].weight) / 2)) / 2
    return score < _SCORE_A_WORD * (words - _FREE_WORDS)
