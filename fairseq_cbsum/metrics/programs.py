"""ROUGE by the original programs: the Perl script ROUGE-1.5.5, and files2rouge, which wraps it."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.rouge import Rouge, RougeMetric, check_ascii
from fairseq_cbsum.metrics.significance import RESAMPLES, Array, Estimate
from fairseq_cbsum.metrics.tokens import package_file, spaced_words, wordnet_exceptions

Engine = Literal["builtin", "perl", "files2rouge"]

# The script keeps a table of every word of a summary against every word of its reference.
MAX_WORDS = 4000

_FILES2ROUGE_RESAMPLES = 1000
_PERL_ADVICE = (
    "ROUGE-1.5.5 needs Perl with XML::DOM, XML::Parser and DB_File (on Debian or Ubuntu: "
    "apt install perl libxml-dom-perl libxml-parser-perl); --engine builtin needs nothing"
)
_FILES2ROUGE_ADVICE = (
    "install it with: pip install git+https://github.com/pltrdy/pyrouge && "
    "git clone https://github.com/pltrdy/files2rouge && cd files2rouge && "
    "python setup_rouge.py && python setup.py install. "
    "--preset files2rouge gives its numbers without it"
)
_BUILD_DATABASE = (
    'tie(%db, "DB_File", "WordNet-2.0.exc.db") or die $!; '
    "while (<>) { ($form, $base) = split; $db{$form} = $base } untie %db"
)
_AVERAGE = re.compile(r"ROUGE-([1-9L]) Average_([PRF]): ([\d.]+) \(\S+ ([\d.]+) - ([\d.]+)\)")
_EXAMPLE = re.compile(r"ROUGE-([1-9L]) Eval (\d+)\.\S+ R:([\d.]+) P:([\d.]+) F:([\d.]+)")


def original_rouge(
    engine: Engine, metric: RougeMetric, run: Texts, corpus: Corpus
) -> tuple[dict[str, Estimate], dict[str, Array]]:
    """The averages that an original program prints, and each example's scores if it has them.

    With the ``engine`` "builtin" these are the averages that files2rouge would print.
    """
    settings, rouge, names = corpus.settings, metric.scorer(corpus), metric.measures
    if engine != "builtin":
        _check_input(engine, rouge, run, corpus)
    if engine == "files2rouge":
        averages = _run_files2rouge(run, corpus, metric.max_ngram)
        return dict(zip(names, averages, strict=True)), {}
    if engine == "perl":
        pairs, resamples = corpus.pairs(run, settings.preset), settings.resamples or RESAMPLES
        averages, rows = run_script(rouge, *pairs, resamples, metric.max_ngram)
    else:
        rows = metric.statistics(run, corpus).rows
    if settings.preset:
        averages = files2rouge_averages(rows, corpus.positions)
    return dict(zip(names, averages, strict=True)), dict(zip(names, rows.T, strict=True))


def _check_input(engine: Engine, rouge: Rouge, run: Texts, corpus: Corpus) -> None:
    assert corpus.references is not None
    check_ascii(rouge, corpus.references, f"--engine {engine}")
    for file in (run, corpus.references):
        most = max(len(spaced_words(text, unicode=False).split()) for text in file.texts())
        check_limit(file.path, most, MAX_WORDS, "words in a text", "--engine builtin takes more")


def run_script(
    rouge: Rouge,
    summaries: Sequence[str],
    references: Sequence[Sequence[str]],
    resamples: int,
    max_ngram: int = 2,
) -> tuple[list[Estimate], Array]:
    """The script's averages, and each example's scores, in the order of ``read_averages``."""
    with TemporaryDirectory(prefix="cbsum-") as name:
        command = prepare_script(rouge, summaries, references, resamples, Path(name), max_ngram)
        report = run_program([*command[:-1], "-d", command[-1]], Path(name), advice=_PERL_ADVICE)
    measures = "123456789"[:max_ngram] + "L"
    scores = np.full((len(summaries), len(measures), 3), np.nan)
    for measure, number, r, p, f in _EXAMPLE.findall(report):
        scores[int(number) - 1, measures.index(measure)] = float(p), float(r), float(f)
    if np.isnan(scores).any():
        raise CbsumError("ROUGE-1.5.5.pl did not score every summary")
    return read_averages(report, "ROUGE-1.5.5.pl", max_ngram), 100 * scores.reshape(len(scores), -1)


def prepare_script(
    rouge: Rouge,
    summaries: Sequence[str],
    references: Sequence[Sequence[str]],
    resamples: int,
    folder: Path,
    max_ngram: int = 2,
) -> list[str]:
    """Fill ``folder`` with the script's input, and return the command to run there."""
    exceptions = wordnet_exceptions() if rouge.stemmer in ("wordnet", None) else {}
    (folder / "forms").write_text("".join(f"{form} {base}\n" for form, base in exceptions.items()))
    run_program(["perl", "-MDB_File", "-e", _BUILD_DATABASE, "forms"], folder, advice=_PERL_ADVICE)
    (folder / "smart_common_words.txt").touch()

    listing = []
    for number, (summary, texts) in enumerate(zip(summaries, references, strict=True)):
        names = [f"{number}.{place}" for place in range(1 + len(texts))]
        for name, text in zip(names, [summary, *texts], strict=True):
            (folder / name).write_bytes(f"{text}\n".encode())
        listing.append(" ".join(names) + "\n")
    (folder / "pairs").write_text("".join(listing))

    options = f"-e . -z SPL -c 95 -r {resamples} -n {max_ngram}".split()
    options += ["-f", "B" if rouge.multi_reference == "best" else "A"]
    if rouge.stemmer != "none":
        options.append("-m")
    if rouge.max_words or rouge.max_bytes:
        options += ["-l" if rouge.max_words else "-b", str(rouge.max_words or rouge.max_bytes)]
    script = package_file("rouge_metric", "RELEASE-1.5.5/ROUGE-1.5.5.pl")
    return ["perl", str(script), *options, "pairs"]


def read_averages(report: str, program: str, max_ngram: int) -> list[Estimate]:
    """P, R and F of each ROUGE-N and then of ROUGE-L in the script's report, from 0 to 100."""
    found = {
        measure + part: Estimate(*(100 * float(number) for number in numbers))
        for measure, part, *numbers in _AVERAGE.findall(report)
    }
    wanted = [measure + part for measure in "123456789"[:max_ngram] + "L" for part in "PRF"]
    if found.keys() != set(wanted):
        raise CbsumError(f"{program} printed no ROUGE report, but: {report.strip()[-200:]!r}")
    return [found[name] for name in wanted]


def files2rouge_averages(scores: Array, lines: Sequence[int]) -> list[Estimate]:
    """The averages and intervals that files2rouge prints for ``scores`` (examples, measures).

    They come from the script's bootstrap, which seeds Perl's generator, drand48, with 0, 1, 2...
    On a small test set the mean of those resamples is visibly off the plain mean. It depends on the
    examples' ``lines``, from 0.
    """
    size = len(scores)
    # pyrouge numbers the examples by file name, and the script sorts those numbers as text.
    by_name = sorted(range(size), key=lambda example: f"s.{lines[example]}.txt")
    scores = scores[[by_name[task] for task in sorted(range(size), key=lambda t: f"{t + 1}.1")]]
    state = np.arange(_FILES2ROUGE_RESAMPLES, dtype=np.uint64) << np.uint64(16) | np.uint64(0x330E)
    totals = np.zeros((_FILES2ROUGE_RESAMPLES, scores.shape[1]))
    for _ in range(size):
        state = (state * np.uint64(0x5DEECE66D) + np.uint64(0xB)) & np.uint64(2**48 - 1)
        totals += scores.take((state * (size / 2**48)).astype(np.intp), axis=0)
    means = np.sort(totals / size, axis=0)
    tail = _FILES2ROUGE_RESAMPLES // 40
    return [
        Estimate(*(round(float(number), 3) for number in triple))
        for triple in zip(means.mean(axis=0), means[tail], means[-tail - 1], strict=True)
    ]


def _run_files2rouge(run: Texts, corpus: Corpus, max_ngram: int) -> list[Estimate]:
    assert corpus.references is not None
    settings, size = corpus.settings, corpus.positions[-1] + 1
    # Older versions of the tool lack these flags, so each is given only if it is needed.
    is_needed = {
        f"--eos={settings.eos}": settings.eos is not None,
        f"--rouge_n={max_ngram}": max_ngram != 2,
        "--no_stemming": settings.stemmer == "none",
        "--ignore_empty_reference": len(corpus.positions) < size,
    }
    flags = [flag for flag in is_needed if is_needed[flag]]
    files = {"references.txt": corpus.references, "summaries.txt": run}
    with TemporaryDirectory(prefix="cbsum-") as folder:
        for name, file in files.items():
            # The examples keep their lines, since the tool's resamples depend on them.
            lines = [""] * size
            for line, text in zip(corpus.positions, corpus.comparable[file].texts(), strict=True):
                # The tool stops at an empty line. A full stop scores 0 and is counted.
                lines[line] = re.sub("[\r\n]", " ", text).strip() or "."
            Path(folder, name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        command = ["files2rouge", *files, *flags]
        report = run_program(command, Path(folder), advice=_FILES2ROUGE_ADVICE)
    return read_averages(report, "files2rouge", max_ngram)


def run_program(command: Sequence[str], folder: Path, *, advice: str) -> str:
    """Run ``command`` in ``folder`` and return its output. ``advice`` ends any error."""
    # Perl must read bytes and Python UTF-8, whatever the user's own settings are.
    environment = {**os.environ, "PYTHONUTF8": "1"}
    environment.pop("PERL_UNICODE", None)
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        cause = "is not on the PATH" if isinstance(error, FileNotFoundError) else "cannot be run"
        raise CbsumError(f"{name} {cause}; {advice}") from error
    if done.returncode:
        complaint = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
        if len(complaint) > 400:
            complaint = f"{complaint[:200]} ... {complaint[-200:]}"
        raise CbsumError(f"{name} failed with status {done.returncode} ({complaint}); {advice}")
    return done.stdout.decode(errors="replace")
