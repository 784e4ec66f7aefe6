"""What a model does while it writes a given summary, and what it recalls with the book closed."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.analysis.models import TrainedModel
from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.symbols import BOS, EOS, PAD, UNK
from fairseq_cbsum.text.sentences import split_sentences

MAX_INSPECTED_WORDS = 500


class Inspection(NamedTuple):
    """The model read ``S`` words of ``article``. It followed the first ``T`` of ``summary``."""

    article: list[str]
    summary: list[list[str]]  # its sentences
    p_gen: Tensor  # [T]
    probability: Tensor  # [T], P_attn of each word
    attention: Tensor  # [T, S]
    recalled: list[list[str]] | None  # the closed-book decoder's greedy summary


def inspect(model: TrainedModel, article: str, summary: str, tokenised: bool) -> Inspection:
    """Feed ``summary`` to the pointer decoder, which then does as it did when it wrote it."""
    summarizer = model.summarizer
    article_words, words = model.article_words(article), model.summary_words(summary, tokenised)
    read = summarizer.encode(model.source([article_words]))
    target = Summaries.of(torch.tensor([[*model.ids(words[:MAX_INSPECTED_WORDS]), EOS]]))
    forced = summarizer.force_pointer(read, target, torch.zeros(len(target.row)))
    recalled = None
    if summarizer.closed_book is not None:
        ids = recall(summarizer, read.encoded, model.target_limit)
        recalled = split_sentences(model.words(ids))
    return Inspection(
        article_words,
        split_sentences(words),
        forced.p_gen[:-1],
        forced.likelihood.log_probs[:-1].exp(),
        forced.steps.attention[:-1, : len(article_words)],
        recalled,
    )


def recall(summarizer: ClosedBookSummarizer, encoded: Encoded, limit: int) -> list[int]:
    """The closed-book decoder's greedy summary of one article, without its end symbol.

    ``<unk>`` stands for every rare word at once, so on real text it would win nearly each
    step. It is written only where it is likelier than all other words together.
    """
    decoder = summarizer.closed_book
    assert decoder is not None
    words, state = [BOS], (encoded.h, encoded.c)
    while len(words) <= limit:
        features, state = decoder.lstm(summarizer.embedding(torch.tensor(words[-1:])), state)
        p_cbdec = torch.softmax(decoder.vocabulary(features)[0], dim=0)
        p_cbdec[[BOS, PAD] if p_cbdec[UNK] > 0.5 else [BOS, PAD, UNK]] = -1
        if (word := int(p_cbdec.argmax())) == EOS:
            break
        words.append(word)
    return words[1:]
