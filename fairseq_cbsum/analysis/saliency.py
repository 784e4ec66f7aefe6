"""Saliency: do summaries name the answers to cloze questions, and the references' keywords?"""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.files import Line, ReadOptions, read_lines, read_text
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.limits import (
    MAX_PARAGRAPH_ANSWERS,
    MAX_PARAGRAPH_CHARACTERS,
    MAX_QUESTION_LINES,
    MAX_SQUAD_CHARACTERS,
)
from fairseq_cbsum.metrics.analyses import Saliency
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, pair_up, read_corpus
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import DEFAULTS, Settings
from fairseq_cbsum.metrics.tokens import tokens


def analyze_saliency(
    systems: Systems,
    references: Source | None = None,
    settings: Settings = DEFAULTS,
    *,
    questions: Sequence[FilePath] = (),
    squad: FilePath | None = None,
    urls: FilePath | None = None,
) -> Comparison:
    """Count the cloze answers and keywords in summaries, as ``cbsum analyze saliency`` does.

    Args:
        systems: Each system's summaries by its name.
        references: The references, whose keywords are sought, and the examples' ids.
        settings: The resampling, and the fields to read.
        questions: Folders of Hermann et al.'s ``.question`` files, for the cloze answers.
        squad: A file in SQuAD's format, on which the tagger of keywords is trained.
        urls: A file with the examples' URLs in order, if their ids do not give them.
    """
    if not questions and not squad:
        raise CbsumError("give --questions for cloze answers, --squad for keywords, or both")
    if squad and references is None:
        raise CbsumError("--squad needs --references, in which the tagger marks the keywords")
    if urls and not questions:
        raise CbsumError("--urls needs --questions")
    corpus, options = read_corpus(systems, settings, references=references), settings.read_options()
    wanted: dict[str, list[list[str]]] = {}
    details: dict[str, Any] = {}
    notes, signature = [], []
    if questions:
        stories = corpus.ids
        if urls:
            listed = read_summaries(os.fspath(urls), "hypothesis", options=options)
            stories = list(pair_up([], [*corpus.files, listed])[-1].texts())
        folders = [questions] if isinstance(questions, str | os.PathLike) else questions
        wanted["cloze_answers"] = answers = read_answers(folders, stories, options)
        count, examples = sum(map(len, answers)), sum(map(bool, answers))
        details["questions"] = {"count": count, "examples": examples}
        notes.append(f"cloze questions: {count}, about {examples} of {len(answers)} examples")
    if squad and corpus.references:
        from fairseq_cbsum.analysis.saliency import THRESHOLD, train_tagger

        tagger, held_out = train_tagger(os.fspath(squad), options)
        wanted["keywords"] = tagger.keywords(map("\n".join, corpus.references.in_sentences()))
        count = sum(map(len, wanted["keywords"]))
        if not count:
            raise CbsumError(f"{squad}: its tagger marks no word of {corpus.references.path}")
        details["tagger"] = {name: round(value, 4) for name, value in held_out._asdict().items()}
        details["tagger"]["keywords"] = count
        signature = [f"tagger:logistic-{held_out.training_paragraphs}", f"threshold:{THRESHOLD}"]
        notes.append(
            f"tagger: marks {count} keywords; on {held_out.paragraphs} held-out paragraphs its "
            f"precision is {held_out.precision:.1f}% (by chance {held_out.chance:.1f}%) and its "
            f"recall {held_out.recall:.1f}%"
        )
    comparison = evaluate(corpus.systems, corpus, [Saliency(wanted, signature)])
    return replace(comparison, details=details, notes=notes)


def read_answers(
    folders: Sequence[FilePath], stories: Sequence[str], options: ReadOptions | None = None
) -> list[list[str]]:
    """For each of ``stories``, which are URLs or their hashes, the answer to each question."""
    names = [story_name(story) for story in stories]
    answers: dict[str, list[str]] = {name: [] for name in names}
    # Folders may overlap.
    files = {os.path.realpath(path): path for folder in folders for path in _question_files(folder)}
    for path in files.values():
        lines = (Line(n, text.strip()) for n, text in read_lines(path, options) if text.strip())
        url = next(lines, None)
        if url is None:
            raise CbsumError(f"{path}: is empty")
        name = story_name(url.text)
        if name in answers:
            answers[name].append(_answer(path, list(islice(lines, MAX_QUESTION_LINES + 1))))
    if not any(answers.values()):
        raise CbsumError(
            f"none of the {len(files):,} questions is about any example, such as {stories[0]!r}; "
            "an example's id has to be its URL or that URL's SHA-1, or --urls has to list them"
        )
    return [answers[name] for name in names]


def story_name(text: str) -> str:
    """The SHA-1 of an article's URL, from that URL or from the name of its ``.story`` file."""
    if match := re.fullmatch(r"([0-9a-f]{40})(\.story)?", text.strip().lower()):
        return match[1]
    return hashlib.sha1(text.strip().encode(), usedforsecurity=False).hexdigest()


def _question_files(folder: FilePath) -> list[str]:
    def refuse(error: OSError) -> None:
        raise CbsumError(f"{error.filename}: {error.strerror}; give a folder of .question files")

    files = sorted(
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder, onerror=refuse)
        for name in names
        if name.lower().endswith(".question") and not name.startswith(".")
    )
    if not files:
        raise CbsumError(f"{folder}: holds no .question files")
    return files


def _answer(path: str, lines: list[Line]) -> str:
    """After the URL come the article, the question, the answer and the entities' names."""
    check_limit(path, len(lines), MAX_QUESTION_LINES, "or more lines")
    question = next((i for i, line in enumerate(lines[:-1]) if "@placeholder" in line.text), None)
    if question is None:
        raise CbsumError(f"{path}: has no question with @placeholder and an answer after it")
    number, answer = lines[question + 1]
    if not re.fullmatch(r"@entity\d+", answer):
        raise CbsumError(
            f"{path}, line {number}: expected an answer such as @entity12, not {answer[:40]!r}"
        )
    for line in lines[question + 2 :]:
        entity, _, name = line.text.partition(":")
        if entity.strip() == answer and name.strip():
            return name.strip()
    raise CbsumError(f"{path}, line {number}: no line such as {answer}:Some Name names the answer")


# The keyword tagger: how likely each word of a text is to lie in the answer to some question.
#
# It is a logistic regression over a window of words, trained on a file in SQuAD's format.
# That learns from a few hundred paragraphs and has a single optimum, so the same file always gives
# the same keywords. It sees lower-cased words alone, as the usual corpora have no capitals.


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
    try:
        squad = msgspec.json.decode(read_text(path, MAX_SQUAD_CHARACTERS, options), type=_Squad)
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
    check_limit(place, len(context), MAX_PARAGRAPH_CHARACTERS, "characters")
    check_limit(place, len(answers), MAX_PARAGRAPH_ANSWERS, "answers")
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
        optimizer = torch.optim.LBFGS(
            [self._weights, self._bias],
            max_iter=500,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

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
        raise CbsumError(
            f"{path}: has {len(articles)} paragraphs with answers; "
            f"the tagger needs at least {_HELD_OUT_EVERY}, and learns little from under 100"
        )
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
