"""Summaries of whole sentences: the selector's scores of a document, and the record of a choice."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints.metadata import MAX_SENTENCES
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.nn import Selector
from fairseq_cbsum.summarize.choice import Candidate, Document, Numbers, choose, merits_of
from fairseq_cbsum.summarize.options import Options
from fairseq_cbsum.summarize.summary import CUT_MARK, Summary
from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.prose import MOST_WORDS, on_one_line, word_ends

# The selector takes each passage for an opening, so the logits of a later one are lowered.
_LATER_PASSAGE = -1.4
# The share of a last pick's words that must be expected to be new and right. It rises with the
# other sentences' mean length, and after a gap, where a sentence is out of its context.
_LEAST_SHARE, _EACH_WORD, _AFTER_GAP = 0.08, 0.002, 0.02
# It stays anyway if its wording and place weigh more than this, or if the summary is this short.
_TELLING, _SHORT = 0.5, 55


class Scores(NamedTuple):
    """The logits of a document's ``sentences``, and the probabilities of each one's ``words``."""

    sentences: Numbers
    words: list[Numbers] | None = None


@torch.no_grad()
def selector_scores(
    model: TrainedModel, selector: Selector, documents: Sequence[Document], batch_size: int
) -> list[Scores]:
    """Time and memory grow in proportion to a document's length."""
    size = selector.config.selector_positions
    logits = [np.zeros(len(x.sentences)) for x in documents]
    of_words = [[np.zeros(0)] * len(x.sentences) for x in documents]
    passages = [
        (index, part, [x.words[:size] for x in document.sentences[part]])
        for index, document in enumerate(documents)
        for part in _passages(document.sentences, size)
    ]
    passages.sort(key=lambda passage: sum(map(len, passage[2])))
    for start in range(0, len(passages), batch_size):
        batch = passages[start : start + batch_size]
        ids, dictionary = model.batch([*itertools.chain(*words)] for *_, words in batch)
        lengths = [torch.tensor([*map(len, words)]) for *_, words in batch]
        sentence = pad_sequence([*map(torch.repeat_interleave, lengths)], True).to(ids.device)
        found = selector.score(model.network.encoder, ids, sentence, dictionary)
        rows = found.sentences.cpu().numpy(), found.words.sigmoid().cpu().numpy()
        for (index, part, _), sizes, own, words in zip(batch, lengths, *rows, strict=True):
            logits[index][part] = own[: len(sizes)] + _LATER_PASSAGE * (part.start > 0)
            of_words[index][part] = np.split(words, sizes.cumsum(0).tolist())[:-1]
    return [*map(Scores, logits, of_words)]


def _passages(sentences: Sequence[Candidate], size: int) -> Iterator[slice]:
    """Runs of whole sentences, each of at most ``size`` words unless it is one sentence."""
    start = words = 0
    for index, sentence in enumerate(sentences):
        if words and words + len(sentence.words) > size:
            yield slice(start, index)
            start, words = index, 0
        words += len(sentence.words)
    if sentences:
        yield slice(start, None)


def extract(model: TrainedModel, document: Document, scores: Scores, options: Options) -> Summary:
    """The best sentences that ``options`` allow. If the very best is too long, it is cut."""
    (text, sentences, is_truncated), logits = document, scores.sentences
    count = options.num_sentences or (
        MAX_SENTENCES if options.max_words else model.description.num_sentences
    )
    longest = options.max_words or MOST_WORDS
    sizes = [len(word_ends(sentence.text)) for sentence in sentences]
    merits = merits_of(model, sentences, logits)
    chosen = choose(sentences, merits, count, sizes, options.max_words or math.inf)
    is_free = len(chosen) > 2 and not (options.num_sentences or options.max_words)
    if is_free and scores.words and _adds_little(chosen, sentences, scores.words, sizes):
        chosen.pop()
    is_cut_short = not chosen and any(x.weight > -math.inf for x in sentences)
    if options.max_words and options.num_sentences:
        is_cut_short |= len(chosen) < len(choose(sentences, merits, count, sizes))
    chosen, spans, marks = sorted(chosen), [], []
    for index in chosen:
        start, end = sentences[index].span
        if sizes[index] > longest:
            is_cut_short, end = True, start + word_ends(text[start:end])[longest - 1]
        spans.append((start, end))
        marks.append(CUT_MARK if sizes[index] > longest else "")
    lines = [on_one_line(text[start:end]) for start, end in spans]
    words = [word for x in sentences if x.weight > -math.inf for word in x.words]
    return Summary(
        without_controls(" ".join(line + mark for line, mark in zip(lines, marks, strict=True))),
        lines,
        is_truncated,
        len(words),
        sum(word not in model.vocabulary.ids for word in words),
        is_cut_short,
        spans,
        torch.from_numpy(logits[chosen]).sigmoid().tolist(),
    )


def _adds_little(
    chosen: list[int], sentences: list[Candidate], of_words: list[Numbers], sizes: list[int]
) -> bool:
    """Whether the last pick has too few words that are new, and likely to be in a reference."""
    *others, last = chosen
    length = sum(sizes[index] for index in others)
    if last < min(others) or sentences[last].weight > _TELLING or length + sizes[last] <= _SHORT:
        return False
    if last - 1 in others and sentences[last - 1].is_retracted:
        return False
    said = {word for index in others for word in sentences[index].words}
    own = [x for x in zip(sentences[last].words, of_words[last], strict=False) if x[0][0].isalnum()]
    expected = sum(score for word, score in dict(own).items() if word not in said)
    least = _LEAST_SHARE + _EACH_WORD * length / len(others)
    return bool(expected < len(own) * (least + _AFTER_GAP * (last - 1 not in others)))
