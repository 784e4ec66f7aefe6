"""What files2rouge does with two files, and a way to run the tool itself."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np

from fairseq_cbsum.metrics.installed import run_program
from fairseq_cbsum.metrics.perl_rouge import read_averages
from fairseq_cbsum.metrics.significance import Array, Estimate

# The tool ships an empty database of WordNet's exceptions.
STEMMER: Final = "porter"

_RESAMPLES = 1000
_ADVICE = (
    "install it with: pip install git+https://github.com/pltrdy/pyrouge && "
    "git clone https://github.com/pltrdy/files2rouge && cd files2rouge && "
    "python setup_rouge.py && python setup.py install. "
    "--preset files2rouge gives its numbers without it"
)


def as_line(text: str) -> str:
    return re.sub("[\r\n]", " ", text).strip()


def tool_sentences(text: str) -> str:
    """The sentences that reach the script, one a line.

    The tool breaks after every space-and-full-stop. It then wraps each sentence in HTML without
    escaping it, and the script reads a sentence only as far as the first "<".
    """
    return "\n".join(sentence.partition("<")[0] for sentence in as_line(text).split(" ."))


def tool_averages(scores: Array) -> list[Estimate]:
    """The averages and intervals that the tool prints for ``scores`` (examples, measures).

    They come from the script's bootstrap, which seeds Perl's generator, drand48, with 0, 1, 2...
    On a small test set the mean of those resamples is visibly off the plain mean.
    """
    size = len(scores)
    # pyrouge numbers the examples by file name, and the script sorts those numbers as text.
    by_name = sorted(range(size), key=lambda line: f"s.{line}.txt")
    scores = scores[[by_name[task] for task in sorted(range(size), key=lambda t: f"{t + 1}.1")]]
    state = np.arange(_RESAMPLES, dtype=np.uint64) << np.uint64(16) | np.uint64(0x330E)
    totals = np.zeros((_RESAMPLES, scores.shape[1]))
    for _ in range(size):
        state = (state * np.uint64(0x5DEECE66D) + np.uint64(0xB)) & np.uint64(2**48 - 1)
        totals += scores.take((state * (size / 2**48)).astype(np.intp), axis=0)
    means = np.sort(totals / size, axis=0)
    tail = _RESAMPLES // 40
    return [
        Estimate(*(round(float(number), 3) for number in triple))
        for triple in zip(means.mean(axis=0), means[tail], means[-tail - 1], strict=True)
    ]


def run_tool(summaries: Sequence[str], references: Sequence[str]) -> list[Estimate]:
    """The nine averages that the ``files2rouge`` command prints, from 0 to 100."""
    with TemporaryDirectory(prefix="cbsum-") as name:
        for file, texts in (("references.txt", references), ("summaries.txt", summaries)):
            # The tool stops at an empty line. A full stop scores 0 and is counted.
            lines = "".join(f"{as_line(text) or '.'}\n" for text in texts)
            Path(name, file).write_text(lines, encoding="utf-8")
        command = ["files2rouge", "references.txt", "summaries.txt"]
        return read_averages(run_program(command, Path(name), advice=_ADVICE), "files2rouge")
