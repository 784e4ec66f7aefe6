"""Paragraphs in SQuAD's format, with the words that lie in an answer marked."""

import unicodedata
from typing import NamedTuple

from fairseq_cbsum.analysis.json_file import member, read_json
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.tokens import tokens

MAX_CHARACTERS = 200_000_000
MAX_PARAGRAPH_CHARACTERS = 100_000


class Paragraph(NamedTuple):
    words: list[str]
    in_answer: list[bool]


def read_squad(path: str) -> list[list[Paragraph]]:
    """Each article's paragraphs, of SQuAD 1.1 or 2.0. Those without any answer are left out."""
    articles = []
    root = read_json(path, MAX_CHARACTERS)
    for i, article in enumerate(member(root, "data", list, f"{path} (in SQuAD's format)")):
        place = f"{path}, data[{i}]"
        paragraphs = [
            _paragraph(paragraph, f"{place}.paragraphs[{j}]")
            for j, paragraph in enumerate(member(article, "paragraphs", list, place))
        ]
        if answered := [paragraph for paragraph in paragraphs if any(paragraph.in_answer)]:
            articles.append(answered)
    return articles


def _paragraph(paragraph: object, place: str) -> Paragraph:
    context = unicodedata.normalize("NFC", member(paragraph, "context", str, place))
    if len(context) > MAX_PARAGRAPH_CHARACTERS:
        raise CbsumError(
            f"{place}: longer than the limit of {MAX_PARAGRAPH_CHARACTERS:,} characters"
        )
    words = tokens(context)
    marked: set[int] = set()
    for i, question in enumerate(member(paragraph, "qas", list, place)):
        for j, answer in enumerate(member(question, "answers", list, f"{place}.qas[{i}]")):
            where = f"{place}.qas[{i}].answers[{j}]"
            text = unicodedata.normalize("NFC", member(answer, "text", str, where)).strip()
            start = _nearest(context, text, member(answer, "answer_start", int, where))
            if start is None:
                raise CbsumError(f"{where}: the paragraph does not hold the answer {text[:40]!r}")
            end = len(tokens(context[: start + len(text)]))
            marked.update(range(end - len(tokens(text)), end))
    return Paragraph(words, [position in marked for position in range(len(words))])


def _nearest(context: str, text: str, offset: int) -> int | None:
    """Where ``text`` starts. Unicode normalisation and translation both shift the given offsets."""
    offset = max(offset, 0)
    starts = (context.find(text, offset), context.rfind(text, 0, offset + len(text)))
    return min((s for s in starts if s >= 0), key=lambda s: abs(s - offset), default=None)
