"""What files2rouge does with two files, and a way to run the tool itself."""

import re
from collections.abc import Iterable, Sequence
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


def tool_sentences(text: str, eos: str | None = None) -> str:
    """The sentences that reach the script, one a line.

    The tool breaks after every space-and-``eos``. It then wraps each sentence in HTML without
    escaping it, and the script reads a sentence only as far as the first "<".
    """
    end = f" {eos or '.'}"
    sentences = as_line(text).replace(end, f"{end}\n").split("\n")
    return "\n".join(sentence.partition("<")[0] for sentence in sentences)


def tool_averages(scores: Array, lines: Sequence[int] = ()) -> list[Estimate]:
    """The averages and intervals that the tool prints for ``scores`` (examples, measures).

    They come from the script's bootstrap, which seeds Perl's generator, drand48, with 0, 1, 2...
    On a small test set the mean of those resamples is visibly off the plain mean. It depends on the
    examples' ``lines``, from 0, if some were left out.
    """
    size = len(scores)
    lines = lines or range(size)
    # pyrouge numbers the examples by file name, and the script sorts those numbers as text.
    by_name = sorted(range(size), key=lambda example: f"s.{lines[example]}.txt")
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


def run_tool(
    summaries: Iterable[str],
    references: Iterable[str],
    lines: Sequence[int],
    *,
    eos: str | None,
    max_ngram: int,
    stemming: bool,
) -> list[Estimate]:
    """The averages that the ``files2rouge`` command prints, from 0 to 100.

    The texts are put on these ``lines``, from 0, and the tool ignores the empty ones between them.
    """
    size = lines[-1] + 1
    # Older versions of the tool lack these flags.
    flags = [f"--eos={eos}"] * bool(eos) + [f"--rouge_n={max_ngram}"] * (max_ngram != 2)
    flags += ["--no_stemming"] * (not stemming) + ["--ignore_empty_reference"] * (len(lines) < size)
    with TemporaryDirectory(prefix="cbsum-") as name:
        for file, texts in (("references.txt", references), ("summaries.txt", summaries)):
            # The tool stops at an empty line. A full stop scores 0 and is counted.
            found = {line: as_line(text) or "." for line, text in zip(lines, texts, strict=True)}
            content = "".join(f"{found.get(line, '')}\n" for line in range(size))
            Path(name, file).write_text(content, encoding="utf-8")
        command = ["files2rouge", "references.txt", "summaries.txt", *flags]
        report = run_program(command, Path(name), advice=_ADVICE)
    return read_averages(report, "files2rouge", max_ngram)
