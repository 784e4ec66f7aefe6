"""For the report: how a model came to a summary, and what it writes with the book closed."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.config import BOS, EOS, PAD, UNK
from fairseq_cbsum.limits import MAX_INSPECTED_WORDS
from fairseq_cbsum.nn import ClosedBookDecoder, Encoded, Targets
from fairseq_cbsum.summarize.summarizer import sentence_scores
from fairseq_cbsum.text.sentences import split_sentences

# Of the news model's summaries, its pointer decoder writes three in four as whole sentences too.
_LEAST_WHOLE = 0.9


class Passage(NamedTuple):
    """A sentence of the article with its score, or the text between two, which has none."""

    text: str
    score: float | None


class Taken(NamedTuple):
    """A part of the summary, and the number of the passage that it is, if it is one."""

    text: str
    passage: int | None


def inspect(
    model: TrainedModel, pairs: Sequence[tuple[str, str]], tokenised: bool, steps: int
) -> list[dict[str, Any]]:
    """What the page shows for ``pairs`` of an article and a summary, which may be ``tokenised``.

    Attention is given in ``steps`` parts of 1.
    """
    cards = _selections(model, pairs) if model.network.selector else []
    cards = cards or [_teacher_forced(model, *pair, tokenised, steps) for pair in pairs]
    decoder = model.network.closed_book
    if decoder:
        limit = model.metadata.config.max_target_positions
        for card, (article, _) in zip(cards, pairs, strict=True):
            ids = closed_book_summary(decoder, model.encode([article]), limit)
            sentences = split_sentences([model.vocabulary.symbols[i] for i in ids])
            card["recalled"] = "\n".join(map(" ".join, sentences))
    return cards


def _teacher_forced(
    model: TrainedModel, article: str, summary: str, tokenised: bool, steps: int
) -> dict[str, Any]:
    """Feed ``summary`` to the pointer decoder, which then does as it did when it wrote it."""
    splitter, limit = model.splitter(), model.metadata.config.max_source_positions
    source, words = splitter.article(article).words, splitter.summary(summary, tokenised)
    found = model.inspect_words(source[:limit], words[:MAX_INSPECTED_WORDS])
    rows = (found.attention * steps).round().long().tolist()
    probabilities = found.pointer_log_probs.exp().tolist()
    by_word = []
    for p_gen, p, row in zip(found.p_gen.tolist(), probabilities, rows, strict=True):
        attention = [[position, weight] for position, weight in enumerate(row) if weight > 1]
        by_word.append({"pGen": round(p_gen, 3), "p": round(p, 3), "attention": attention})
    return {
        "read": source[:limit],
        "unread": " ".join(source[limit:]),
        "sentences": split_sentences(words),
        "steps": by_word[:-1],  # the last one writes the end symbol
    }


def closed_book_summary(decoder: ClosedBookDecoder, encoded: Encoded, limit: int) -> list[int]:
    """The greedy summary of one article. Each step runs any second decoder on all words so far."""
    words = [BOS]
    while len(words) <= limit:
        prefix = encoded.words.new_tensor([words])
        features = decoder(decoder.embedding(prefix), encoded, Targets.of(prefix))
        probabilities = torch.softmax(decoder.vocabulary(features[-1]), dim=0)
        # <unk> stands for every rare word at once, so on real text it would win nearly each step.
        # It is written only where it is likelier than all other words together.
        probabilities[[BOS, PAD] if probabilities[UNK] > 0.5 else [BOS, PAD, UNK]] = -math.inf
        word = int(probabilities.argmax())
        if word == EOS:
            break
        words.append(word)
    return words[1:]


def _selections(model: TrainedModel, pairs: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """The selector's scores and the sentences that were taken, unless the pointer decoder wrote.

    A model with a selector can do either, and only its summaries tell which it did.
    """
    cards, whole = [], 0
    for article, summary in pairs:
        passages, done = [], 0
        for start, end, score in sentence_scores(model, article):
            passages.append(Passage(article[done:start], None))
            passages.append(Passage(article[start:end], round(score, 3)))
            done = end
        passages.append(Passage(article[done:], None))
        taken = find_taken(passages, summary)
        cards.append({"passages": passages, "taken": taken})
        whole += all(part.passage is not None for part in taken)
    least = _LEAST_WHOLE if model.metadata.whole_sentences else 1
    return cards if whole >= least * len(pairs) else []


def find_taken(passages: Sequence[Passage], summary: str) -> list[Taken]:
    """Cut ``summary`` into the article's sentences, from the left.

    Only letters and digits are compared, since a summary's file may split sentences and space words
    in its own way. A sentence that a limit of length has cut is known by its start.
    """
    sentences = [(_letters(text), score, i) for i, (text, score) in enumerate(passages)]
    sentences = [(text, score, i) for text, score, i in sentences if text and score is not None]
    letters = _letters(summary)
    # How many letters come before each character, and before the end.
    before = list(itertools.accumulate((len(_letters(x)) for x in summary), initial=0))
    word_ends = {before[word.end()] for word in re.finditer(r"[^\W_]+", summary)}
    taken, start = [], 0
    while before[start] < len(letters):
        done = before[start]
        line_end = f"{summary}\n".index("\n", bisect.bisect_right(before, done) - 1)
        rest = letters[done : before[line_end]]
        whole = [
            (len(text), score, i)
            for text, score, i in sentences
            if letters.startswith(text, done) and done + len(text) in word_ends
        ]
        begun = [(len(rest), score, i) for text, score, i in sentences if text.startswith(rest)]
        length, _, passage = max(whole or begun, default=(len(rest), None, None))
        end = _end_of_sentence(summary, bisect.bisect_left(before, done + length))
        taken.append(Taken(" ".join(summary[start:end].split()), passage))
        start = end
    return taken


def _end_of_sentence(text: str, last_letter: int) -> int:
    """Punctuation belongs to the sentence before it, but for what clings to the next word."""
    following = next((i for i in range(last_letter, len(text)) if text[i].isalnum()), None)
    if following is None:
        return len(text)
    gap = text[last_letter:following]
    space = gap.find("\n") if "\n" in gap else gap.rfind(" ")
    return following if space < 0 else last_letter + space


def _letters(text: str) -> str:
    return "".join(character.casefold() for character in text if character.isalnum())
