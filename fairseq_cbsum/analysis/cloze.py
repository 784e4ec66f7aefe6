"""The answers to Hermann et al.'s cloze questions, from their ``.question`` files."""

import hashlib
import os
import re
from collections.abc import Sequence
from itertools import islice

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.lines import Line, ReadOptions, read_lines

MAX_QUESTION_LINES = 100_000

_ENTITY = re.compile(r"@entity\d+")
_HASH = re.compile(r"([0-9a-f]{40})(\.story)?", re.IGNORECASE)


def story_name(text: str) -> str:
    """The SHA-1 of an article's URL, from that URL or from the name of its ``.story`` file."""
    if match := _HASH.fullmatch(text := text.strip()):
        return match[1].lower()
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def read_answers(
    folders: Sequence[str], stories: Sequence[str], options: ReadOptions | None = None
) -> list[list[str]]:
    """For each of ``stories``, which are URLs or their hashes, the answer to each question."""
    names = [story_name(story) for story in stories]
    answers: dict[str, list[str]] = {name: [] for name in names}
    # Folders may overlap.
    files = {os.path.realpath(path): path for folder in folders for path in _files(folder)}
    for path in files.values():
        lines = (Line(n, text.strip()) for n, text in read_lines(path, options) if text.strip())
        if (url := next(lines, None)) is None:
            raise CbsumError(f"{path}: is empty")
        if (found := answers.get(story_name(url.text))) is not None:
            found.append(_answer(path, list(islice(lines, MAX_QUESTION_LINES + 1))))
    if not any(answers.values()):
        raise CbsumError(
            f"none of the {len(files):,} questions is about any example, such as {stories[0]!r}; "
            "an example's id has to be its URL or that URL's SHA-1, or --urls has to list them"
        )
    return [answers[name] for name in names]


def _files(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        raise CbsumError(f"{folder}: not a folder; give the unpacked folder of .question files")

    def refuse(error: OSError) -> None:
        raise CbsumError(f"{error.filename}: {error.strerror}")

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
    if not _ENTITY.fullmatch(answer):
        raise CbsumError(
            f"{path}, line {number}: expected an answer such as @entity12, not {answer[:40]!r}"
        )
    for line in lines[question + 2 :]:
        entity, _, name = line.text.partition(":")
        if entity.strip() == answer and name.strip():
            return name.strip()
    raise CbsumError(f"{path}, line {number}: no line such as {answer}:Some Name names the answer")
