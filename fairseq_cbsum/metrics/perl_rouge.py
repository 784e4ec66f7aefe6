"""Runs the original script, ROUGE-1.5.5.pl, and reads its report."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.installed import rouge_home, run_program
from fairseq_cbsum.metrics.rouge import Rouge, RougeMetric, check_ascii
from fairseq_cbsum.metrics.significance import Array, Estimate
from fairseq_cbsum.metrics.words import spaced_words, wordnet_exceptions

# The script keeps a table of every word of a summary against every word of its reference.
MAX_WORDS = 4000

_ADVICE = (
    "ROUGE-1.5.5 needs Perl with XML::DOM, XML::Parser and DB_File (on Debian or Ubuntu: "
    "apt install perl libxml-dom-perl libxml-parser-perl); --engine builtin needs nothing"
)
_BUILD_DATABASE = (
    'tie(%db, "DB_File", "WordNet-2.0.exc.db") or die $!; '
    "while (<>) { ($form, $base) = split; $db{$form} = $base } untie %db"
)
_AVERAGE = re.compile(r"ROUGE-([1-9L]) Average_([PRF]): ([\d.]+) \(\S+ ([\d.]+) - ([\d.]+)\)")
_EXAMPLE = re.compile(r"ROUGE-([1-9L]) Eval (\d+)\.\S+ R:([\d.]+) P:([\d.]+) F:([\d.]+)")


Engine = Literal["builtin", "perl", "files2rouge"]


def original_rouge(
    engine: Engine, metric: RougeMetric, run: Texts, corpus: Corpus
) -> tuple[dict[str, Estimate], dict[str, Array]]:
    """The averages that an original program prints, and each example's scores if it has them.

    With the ``engine`` "builtin" these are the averages that files2rouge would print.
    """
    from fairseq_cbsum.metrics.files2rouge import run_tool, tool_averages

    assert corpus.references is not None
    settings, rouge = corpus.settings, metric.scorer(corpus)
    lines = corpus.positions or range(len(corpus.ids))
    if engine != "builtin":
        if settings.unicode:
            raise CbsumError(f"--engine {engine} has no Unicode mode; leave out one of the two")
        check_ascii(rouge, corpus.references, f"--engine {engine}")
        for file in (run, corpus.references):
            check_lengths(file.path, file.texts())
    if engine == "files2rouge":
        if settings.max_words or settings.max_bytes or settings.stemmer == "wordnet":
            raise CbsumError("--engine files2rouge has no length limit or WordNet; use --preset")
        texts = corpus.comparable[run].texts(), corpus.comparable[corpus.references].texts()
        averages = run_tool(
            *texts,
            lines,
            eos=settings.eos,
            max_ngram=metric.max_ngram,
            stemming=settings.stemmer != "none",
        )
        return dict(zip(metric.measures, averages, strict=True)), {}
    if engine == "perl":
        pairs = corpus.pairs(run, settings.preset)
        averages, rows = run_script(rouge, *pairs, settings.resamples or 1000, metric.max_ngram)
    else:
        rows = metric.statistics(run, corpus).rows
    if settings.preset:
        averages = tool_averages(rows, lines)
    names = metric.measures
    return dict(zip(names, averages, strict=True)), dict(zip(names, rows.T, strict=True))


def check_perl() -> None:
    """Refuse to go on if the script could not run."""
    run_program(["perl", "-MXML::Parser", "-MDB_File", "-e1"], rouge_home(), advice=_ADVICE)


def check_lengths(path: str, texts: Iterable[str]) -> None:
    """Refuse the texts of ``path`` if one is too long for the script."""
    most = max(len(spaced_words(text, unicode=False).split()) for text in texts)
    check_limit(path, most, MAX_WORDS, "words in a text", "--engine builtin takes more")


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
        report = run_program([*command[:-1], "-d", command[-1]], Path(name), advice=_ADVICE)
    measures = _measures(max_ngram)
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
    run_program(["perl", "-MDB_File", "-e", _BUILD_DATABASE, "forms"], folder, advice=_ADVICE)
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
    options += [] if rouge.stemmer == "none" else ["-m"]
    options += ["-l", str(rouge.max_words)] if rouge.max_words else []
    options += ["-b", str(rouge.max_bytes)] if rouge.max_bytes else []
    return ["perl", str(rouge_home() / "ROUGE-1.5.5.pl"), *options, "pairs"]


def read_averages(report: str, program: str, max_ngram: int) -> list[Estimate]:
    """P, R and F of each ROUGE-N and then of ROUGE-L in the script's report, from 0 to 100."""
    found = {
        measure + part: Estimate(*(100 * float(number) for number in numbers))
        for measure, part, *numbers in _AVERAGE.findall(report)
    }
    wanted = [measure + part for measure in _measures(max_ngram) for part in "PRF"]
    if found.keys() != set(wanted):
        raise CbsumError(f"{program} printed no ROUGE report, but: {report.strip()[-200:]!r}")
    return [found[name] for name in wanted]


def _measures(max_ngram: int) -> str:
    return "123456789"[:max_ngram] + "L"
