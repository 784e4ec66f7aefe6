"""The files that jobs write. A record holds figures and commands, and no text of the corpus."""

import contextlib
import functools
import json
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct, field

from fairseq_cbsum import __version__
from fairseq_cbsum.config import CONTROL_SYMBOLS
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import read_versioned
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.limits import MAX_METRIC_VALUE
from fairseq_cbsum.metrics import Settings, score
from fairseq_cbsum.metrics.corpus import Source, read_corpus
from fairseq_cbsum.metrics.settings import MIN_RESAMPLES
from fairseq_cbsum.text import json_line
from fairseq_cbsum.text.sentences import Rule
from fairseq_cbsum.text.subwords import join_subwords

# Version 2 adds users' own metrics, whose values may have any scale.
FORMAT_VERSION = 2
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\deE.,\s]+\]")
_STEMMERS = {"porter+wordnet": "wordnet", "porter": "porter", "none": "none"}

_Value = Annotated[float, Meta(ge=-MAX_METRIC_VALUE, le=MAX_METRIC_VALUE)]


class _Scores(Struct):
    signature: str = ""
    pairs: int = 0


class _Outputs(Struct):
    score: _Scores = field(default_factory=_Scores)


class Points(Struct):
    """A measure's ``values`` after the numbers of updates in ``at``."""

    at: list[int]
    values: list[float]


class Record(Struct):
    """The parts of a record that are read again."""

    figures: dict[str, _Value]
    key: str = ""  # stands for the settings, the data and the code
    per_example: dict[str, list[_Value]] = {}  # the measures that are tested against a baseline
    lower_is_better: list[str] = []
    outputs: _Outputs = field(default_factory=_Outputs)  # what its commands print with --json
    curves: dict[str, dict[str, Points]] = {}  # of a training, by split and then by measure

    @property
    def has_old_rouge(self) -> bool:
        """Whether version 0.1 computed its ROUGE."""
        return bool(re.match(r"rouge:.*\|cbsum:0\.1\.", self.outputs.score.signature))


def read_record(path: Path) -> Record:
    try:
        return read_versioned(path, Record, FORMAT_VERSION)
    except CbsumError as error:
        raise CbsumError(f"{error}; delete the file to make it again") from None


def write_record(path: Path, key: str, commands: Sequence[str], rest: Mapping[str, Any]) -> None:
    head = {"format_version": FORMAT_VERSION, "key": key, **provenance(), "commands": commands}
    write_lines(path, [dump({**head, **rest})])


def rouge_holds(record: Record, summaries: Path, references: str, settings: Settings) -> bool:
    """Whether a ``record`` of version 0.1 has today's ROUGE of the ``summaries``.

    That version kept only the letters a-z unless told otherwise, and found no sentences in a
    record. Where the summaries are gone, it is enough that both read the ``references`` alike.
    """
    settings = replace(settings, metrics=("rouge",), resamples=MIN_RESAMPLES)

    def rouge(texts: Source, **changes: Any) -> dict[str, float]:
        printed = score(texts, references, replace(settings, **changes)).to_dict()
        return {name: printed[name]["f"] for name in printed["intervals"]}

    try:
        if summaries.exists():
            today, then = rouge(summaries), record.figures
        else:
            old = dict(x.partition(":")[::2] for x in record.outputs.score.signature.split("|"))
            rule = old.get("sentences", "").rpartition("/")[2]
            whole = replace(settings, ignore_empty_reference=False)
            texts = read_corpus(None, whole, references=references).files[0].examples
            # The score of a reference's words, backwards, depends on its alphabet and sentences.
            backwards = [" ".join(reversed(re.findall(r"\w+", text))) for text, *_ in texts]
            today = rouge(backwards)
            then = rouge(
                backwards,
                unicode=old.get("words") == "unicode",
                stemmer=_STEMMERS.get(old.get("stem", "")),
                sentences=rule if rule in get_args(Rule) else settings.sentences,
            )
    except CbsumError:
        return False
    return all(name in then and abs(value - then[name]) < 0.005 for name, value in today.items())


def write_texts(data: str, split: str, path: Path) -> None:
    """Write the pairs of the ``split`` of the folder ``data`` to ``path``, in whole words."""
    folder = DataFolder(data)
    articles, summaries = folder.open_split(split)
    if summaries is None:
        raise CbsumError(f"the {split} split of {data} has no summaries")
    dictionary = WordList.read(folder.dictionary)
    words = [*CONTROL_SYMBOLS, *dictionary.words]
    scheme = dictionary.subword_scheme(folder.text_settings)

    def text(ids: Any) -> str:
        return join_subwords(" ".join(words[i] for i in ids[:-1].tolist()), scheme)

    numbers = range(len(articles))
    pairs = ({"article": text(articles[i]), "summary": text(summaries[i])} for i in numbers)
    write_lines(path, map(json_line, pairs))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write ``lines`` to ``path``, whole or not at all. Its folder is made if missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def check_replaceable(path: Path, mark: str) -> None:
    """Refuse a file at ``path`` that lacks ``mark``, a text that is in each that we write there."""
    if path.exists() and not (path.is_file() and mark.encode() in path.read_bytes()):
        raise CbsumError(f"{path} was not made by `cbsum experiment`; move it away first")


def dump(value: Any) -> str:
    """``value`` as indented JSON, with each list of numbers on one line."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    return _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text)


@functools.cache
def provenance() -> dict[str, str | None]:
    """This package's version, and its commit if it runs from a checkout."""
    root, commit = Path(__file__).parents[2], ""
    if (root / ".git").exists():
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with contextlib.suppress(FileNotFoundError):
            commit = subprocess.run(describe, cwd=root, capture_output=True, text=True).stdout
    return {"cbsum": __version__, "commit": commit.strip() or None}
