"""The keyword tagger: how likely each word of a text is to lie in the answer to some question.

It is a logistic regression over a window of words, trained on a file in SQuAD's format. That learns
from a few hundred paragraphs and has a single optimum, so the same file always gives the same
keywords. It sees lower-cased words alone, as the usual summarization corpora have no capitals.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import LBFGS

from fairseq_cbsum import limits
from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.files import ReadOptions, read_text
from fairseq_cbsum.metrics.tokens import tokens

THRESHOLD = 0.2
_HELD_OUT_EVERY = 5
_WINDOW = 2
# The best of 1, 3, 10, 30 and 100 in a cross-validation within the training part of XQuAD.
_PENALTY = 30.0


class _Answer(msgspec.Struct):
    text: str
    answer_start: int


class _Question(msgspec.Struct):
    answers: list[_Answer]


class _Context(msgspec.Struct):
    context: str
    qas: list[_Question]


class _Article(msgspec.Struct):
    paragraphs: list[_Context]


class _Squad(msgspec.Struct):
    data: list[_Article]


class TaggedWords(NamedTuple):
    """A paragraph's words, and whether each lies in an answer."""

    words: list[str]
    in_answer: list[bool]


def read_squad(path: str, options: ReadOptions | None = None) -> list[list[TaggedWords]]:
    """Each article's paragraphs, of SQuAD 1.1 or 2.0. Those without any answer are left out."""
    content = read_text(path, limits.MAX_SQUAD_CHARACTERS, options)
    try:
        squad = msgspec.json.decode(content, type=_Squad)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CbsumError(f"{path}: not JSON in SQuAD's format ({error})") from None
    articles = []
    for i, article in enumerate(squad.data):
        tagged = [
            _tag_answers(paragraph, f"{path}, data[{i}].paragraphs[{j}]")
            for j, paragraph in enumerate(article.paragraphs)
        ]
        articles.append([paragraph for paragraph in tagged if any(paragraph.in_answer)])
    return [article for article in articles if article]


def _tag_answers(paragraph: _Context, place: str) -> TaggedWords:
    context = unicodedata.normalize("NFC", paragraph.context)
    answers = [answer for question in paragraph.qas for answer in question.answers]
    check_limit(place, len(context), limits.MAX_PARAGRAPH_CHARACTERS, "characters")
    check_limit(place, len(answers), limits.MAX_PARAGRAPH_ANSWERS, "answers")
    words = tokens(context)
    marked: set[int] = set()
    for answer in answers:
        text, given = unicodedata.normalize("NFC", answer.text).strip(), max(answer.answer_start, 0)
        # Unicode normalisation and translation both shift the offsets, so the nearest match counts.
        matches = context.find(text, given), context.rfind(text, 0, given + len(text))
        if max(matches) < 0:
            raise CbsumError(f"{place}: the paragraph does not hold the answer {text[:40]!r}")
        start = min((x for x in matches if x >= 0), key=lambda x: abs(x - given))
        end = len(tokens(context[: start + len(text)]))
        marked.update(range(end - len(tokens(text)), end))
    return TaggedWords(words, [position in marked for position in range(len(words))])


class KeywordTagger:
    """Learns from each of the ``articles``' paragraphs when it is made."""

    def __init__(self, articles: Sequence[Sequence[TaggedWords]]) -> None:
        self._articles_with = Counter(
            word for article in articles for word in {w for words, _ in article for w in words}
        )
        self._feature_ids: dict[tuple[str, object], int] = {}
        paragraphs = list(chain.from_iterable(articles))
        inputs = self._encode([words for words, _ in paragraphs], training=True)
        labels = torch.tensor([x for _, marks in paragraphs for x in marks], dtype=torch.float64)
        # One row for each feature, and a row of zeros for those not seen in training.
        shape = len(self._feature_ids) + 1, 2 * _WINDOW + 1
        self._weights = labels.new_zeros(shape, requires_grad=True)
        self._bias = labels.new_zeros((), requires_grad=True)
        weights = self._weights, self._bias
        optimizer = LBFGS(weights, max_iter=500, history_size=20, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = binary_cross_entropy_with_logits(self._logits(*inputs), labels)
            value = value + _PENALTY / 2 * self._weights.square().sum() / len(labels)
            value.backward()
            return value.detach()

        optimizer.step(loss)

    @torch.no_grad()
    def tag(self, texts: Sequence[Sequence[str]]) -> list[list[bool]]:
        """For each word of each text, whether its probability is over the threshold."""
        tags = torch.sigmoid(self._logits(*self._encode(texts, training=False))) > THRESHOLD
        return [part.tolist() for part in tags.split([len(words) for words in texts])]

    def keywords(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's distinct tagged words, without punctuation."""
        split = [tokens(text) for text in texts]
        return [
            sorted(set(filter(_is_word, compress(words, tags))))
            for words, tags in zip(split, self.tag(split), strict=True)
        ]

    def _encode(self, texts: Sequence[Sequence[str]], training: bool) -> tuple[Tensor, Tensor]:
        """The features [K, F] of K distinct words, and the words as one stream of rows of those.

        Padding, which is row 0, keeps each text's window away from its neighbours.
        """
        padding, rows = [""] * _WINDOW, {"": 0}
        words = chain(padding, *(chain(text, padding) for text in texts))
        stream = [rows.setdefault(word, len(rows)) for word in words]
        ids, table = self._feature_ids, []
        for word in rows:
            if training:
                # A word's own article does not count, so that rare words look unseen.
                features = _features(word, max(self._articles_with[word] - 1, 0))
                table.append([ids.setdefault(feature, len(ids)) for feature in features])
            else:
                features = _features(word, self._articles_with[word])
                table.append([ids.get(feature, len(ids)) for feature in features])
        return torch.tensor(table), torch.tensor(stream)

    def _logits(self, table: Tensor, stream: Tensor) -> Tensor:
        by_word = self._weights.index_select(0, table.flatten()).view(*table.shape, -1).sum(dim=1)
        centres, logits = stream.nonzero()[:, 0], self._bias
        for shift, column in enumerate(by_word.unbind(dim=1), start=-_WINDOW):
            logits = logits + column.index_select(0, stream[centres + shift])
        return logits


class TaggerScores(NamedTuple):
    """Percentages over the words of held-out paragraphs. ``chance`` is a blind one's precision."""

    precision: float
    recall: float
    chance: float
    paragraphs: int
    training_paragraphs: int


def train_tagger(path: str, options: ReadOptions) -> tuple[KeywordTagger, TaggerScores]:
    """Train on a SQuAD file, and test on every fifth article, or paragraph if it has few."""
    articles = read_squad(path, options)
    if len(articles) < _HELD_OUT_EVERY:
        articles = [[paragraph] for paragraph in chain.from_iterable(articles)]
    if len(articles) < _HELD_OUT_EVERY:
        need = f"the tagger needs at least {_HELD_OUT_EVERY}, and learns little from under 100"
        raise CbsumError(f"{path}: has {len(articles)} paragraphs with answers; {need}")
    every_fifth = slice(_HELD_OUT_EVERY - 1, None, _HELD_OUT_EVERY)
    held_out = list(chain.from_iterable(articles[every_fifth]))
    del articles[every_fifth]
    tagger = KeywordTagger(articles)
    counts = Counter(
        (is_tagged, in_answer)
        for paragraph, tags in zip(held_out, tagger.tag([x.words for x in held_out]), strict=True)
        for word, in_answer, is_tagged in zip(*paragraph, tags, strict=True)
        if _is_word(word)
    )
    right = counts[True, True]
    tagged, answers = right + counts[True, False], right + counts[False, True]
    return tagger, TaggerScores(
        precision=100 * right / max(tagged, 1),
        recall=100 * right / max(answers, 1),
        chance=100 * answers / max(counts.total(), 1),
        paragraphs=len(held_out),
        training_paragraphs=sum(map(len, articles)),
    )


def _features(word: str, other_articles: int) -> list[tuple[str, object]]:
    return [
        ("word", word if other_articles else None),
        ("ending", word[-2:]),
        ("shape", re.sub(r"\d", "0", re.sub(r"[^\W\d]+", "a", word))[:6]),
        ("rarity", other_articles.bit_length()),
    ]


def _is_word(token: str) -> bool:
    return any(map(str.isalnum, token))
