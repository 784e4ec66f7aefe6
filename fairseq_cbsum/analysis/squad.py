"""Paragraphs in SQuAD's format, with the words that lie in an answer marked."""

import unicodedata
from typing import NamedTuple

import msgspec

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.lines import ReadOptions, read_text
from fairseq_cbsum.metrics.tokens import tokens

MAX_CHARACTERS = 200_000_000
# The tagger holds all paragraphs' words in memory.
MAX_CONTEXT_CHARACTERS = 50_000_000
MAX_PARAGRAPH_CHARACTERS = 100_000
MAX_PARAGRAPH_ANSWERS = 1000


class Paragraph(NamedTuple):
    words: list[str]
    in_answer: list[bool]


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


def read_squad(path: str, options: ReadOptions | None = None) -> list[list[Paragraph]]:
    """Each article's paragraphs, of SQuAD 1.1 or 2.0. Those without any answer are left out."""
    try:
        squad = msgspec.json.decode(read_text(path, MAX_CHARACTERS, options), type=_Squad)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CbsumError(f"{path}: not JSON in SQuAD's format ({error})") from None
    size = sum(len(x.context) for article in squad.data for x in article.paragraphs)
    check_limit(path, size, MAX_CONTEXT_CHARACTERS, "characters in paragraphs")
    articles = []
    for i, article in enumerate(squad.data):
        paragraphs = [
            _paragraph(paragraph, f"{path}, data[{i}].paragraphs[{j}]")
            for j, paragraph in enumerate(article.paragraphs)
        ]
        if answered := [paragraph for paragraph in paragraphs if any(paragraph.in_answer)]:
            articles.append(answered)
    return articles


def _paragraph(paragraph: _Context, place: str) -> Paragraph:
    context = unicodedata.normalize("NFC", paragraph.context)
    check_limit(place, len(context), MAX_PARAGRAPH_CHARACTERS, "characters")
    check_limit(place, sum(len(x.answers) for x in paragraph.qas), MAX_PARAGRAPH_ANSWERS, "answers")
    words = tokens(context)
    marked: set[int] = set()
    for i, question in enumerate(paragraph.qas):
        for j, answer in enumerate(question.answers):
            text = unicodedata.normalize("NFC", answer.text).strip()
            if (start := _nearest(context, text, answer.answer_start)) is None:
                raise CbsumError(
                    f"{place}.qas[{i}].answers[{j}]: the paragraph does not hold {text[:40]!r}"
                )
            end = len(tokens(context[: start + len(text)]))
            marked.update(range(end - len(tokens(text)), end))
    return Paragraph(words, [position in marked for position in range(len(words))])


def _nearest(context: str, text: str, offset: int) -> int | None:
    """Where ``text`` starts. Unicode normalisation and translation both shift the given offsets."""
    offset = max(offset, 0)
    starts = (context.find(text, offset), context.rfind(text, 0, offset + len(text)))
    return min((s for s in starts if s >= 0), key=lambda s: abs(s - offset), default=None)
