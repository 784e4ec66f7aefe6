"""Saliency: do summaries name the answers to cloze questions, and the references' keywords?"""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.files import Line, ReadOptions, read_lines
from fairseq_cbsum.io.summaries import read_summaries
from fairseq_cbsum.limits import MAX_QUESTION_LINES
from fairseq_cbsum.metrics.analyses import Saliency
from fairseq_cbsum.metrics.comparison import Comparison
from fairseq_cbsum.metrics.corpus import FilePath, Source, Systems, pair_up, read_corpus
from fairseq_cbsum.metrics.evaluation import evaluate
from fairseq_cbsum.metrics.settings import DEFAULTS, Settings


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
        from fairseq_cbsum.analysis.tagger import THRESHOLD, train_tagger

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
