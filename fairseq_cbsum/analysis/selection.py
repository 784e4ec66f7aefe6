"""Which of an article's sentences a summary has taken, and how the selector scores them all."""

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.summarize.engine import Engine


class Passage(NamedTuple):
    """A sentence of the article with its score, or the text between two, which has none."""

    text: str
    score: float | None


class Taken(NamedTuple):
    """A part of the summary, and the number of the passage that it is, if it is one."""

    text: str
    passage: int | None


def scored_passages(model: TrainedModel, article: str) -> list[Passage]:
    """The whole of ``article``, cut at the sentences that the selector scores."""
    passages, done = [], 0
    for start, end, score in Engine(model).sentence_scores(article):
        passages += [
            Passage(article[done:start], None),
            Passage(article[start:end], round(score, 3)),
        ]
        done = end
    return [*passages, Passage(article[done:], None)]


def find_taken(passages: Sequence[Passage], summary: str) -> list[Taken]:
    """Cut ``summary`` into the article's sentences, from the left.

    Only letters and digits are compared, since a summary's file may split sentences and space words
    in its own way. A sentence that a limit of length has cut is known by its start.
    """
    sentences = [(_letters(text), score, i) for i, (text, score) in enumerate(passages)]
    sentences = [x for x in sentences if x[0] and x[1] is not None]
    letters = _letters(summary)
    # How many letters come before each character, and before the end.
    before = list(itertools.accumulate((len(_letters(x)) for x in summary), initial=0))
    word_ends = {before[word.end()] for word in re.finditer(r"[^\W_]+", summary)}
    taken, start = [], 0
    while (done := before[start]) < len(letters):
        whole = [(len(x), score, i) for x, score, i in sentences if letters.startswith(x, done)]
        whole = [x for x in whole if done + x[0] in word_ends]
        first = bisect.bisect_right(before, done) - 1
        line_end = f"{summary}\n".index("\n", first)
        rest = letters[done : before[line_end]]
        begun = [(len(rest), score, i) for x, score, i in sentences if x.startswith(rest)]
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
