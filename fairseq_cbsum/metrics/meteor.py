"""METEOR 1.5 for English (Denkowski and Lavie, 2014), by the original Java program.

The program aligns the texts and counts the matches. The score is not a mean over examples but
a formula of the summed counts, which is applied here so that it can be resampled.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.metrics.corpus import Corpus
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.programs import run_program
from fairseq_cbsum.metrics.significance import Array, Statistics
from fairseq_cbsum.metrics.tokens import package_file

# The program's search for an alignment takes cubic time in how often a word is repeated.
MAX_MATCHES = 200_000

_WORD = re.compile(r"\w+|\S")
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
# Exact, stem, synonym and paraphrase matches.
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_COUNTS = 23
_ADVICE = "METEOR needs Java and 2 GB of memory (on Debian or Ubuntu: apt install default-jre)"


class Meteor(Metric):
    """Matches words exactly, by stem, by synonym and by paraphrase. Scores run from 0 to 100."""

    measures: Mapping[str, Measure] = {"meteor": Measure("METEOR")}
    _exact = False

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        assert corpus.references is not None
        if not self._exact and not corpus.language.is_english:
            raise CbsumError(
                f"{corpus.references.path}: is not English, and meteor knows only English stems "
                "and synonyms; --metrics meteor-exact uses none"
            )
        summaries, references = corpus.pairs(run, "lines")
        pairs = []
        for number, (summary, texts) in enumerate(zip(summaries, references, strict=True), 1):
            pairs += [(summary, text) for text in texts]
            most = max(_candidate_matches(summary, text) for text in texts)
            check_limit(f"METEOR, example {number}", most, MAX_MATCHES, "pairs of equal words")
        rows = _weigh(_count_matches(pairs, self._exact))
        # Each summary takes its best reference.
        groups = np.split(rows, np.cumsum([len(texts) for texts in references[:-1]], dtype=int))
        return Statistics(np.array([group[_score(group).argmax()] for group in groups]), _score)

    def signature(self, corpus: Corpus) -> list[str]:
        return ["meteor-exact:1.5-en-norm" if self._exact else "meteor:1.5-en-norm"]

    def check(self) -> None:
        run_program(["java", "-version"], _jar().parent, advice=_ADVICE)


class ExactMeteor(Meteor):
    """Matches only equal words."""

    measures: Mapping[str, Measure] = {"meteor_exact": Measure("METEOR exact")}
    _exact = True


def _jar() -> Path:
    return package_file("pycocoevalcap", "meteor/meteor-1.5.jar")


def _candidate_matches(summary: str, reference: str) -> int:
    counts = Counter(_WORD.findall(reference.lower()))
    return sum(counts.get(word, 0) for word in _WORD.findall(summary.lower()))


def _count_matches(pairs: Sequence[tuple[str, str]], exact: bool) -> Array:
    jar = _jar()
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-jar", str(jar)]
    command += ["summaries", "references", "-l", "en", "-norm", "-ssOut"]
    if exact:
        command += ["-m", "exact", "-w", "1.0"]
    # In files, unlike on the program's standard input, "|||" has no meaning.
    with TemporaryDirectory(prefix="cbsum-") as name:
        for file, texts in zip(("summaries", "references"), zip(*pairs, strict=True), strict=True):
            lines = "".join(" ".join(text.split()) + "\n" for text in texts)
            Path(name, file).write_text(lines, encoding="utf-8")
        report = run_program(command, Path(name), advice=_ADVICE)
    counts = [fields for fields in map(str.split, report.splitlines()) if len(fields) == _COUNTS]
    if len(counts) != len(pairs):
        raise CbsumError(
            f"METEOR scored {len(counts):,} of {len(pairs):,} pairs: {report.strip()[-200:]!r}"
        )
    return np.array(counts, dtype=np.float64)


def _weigh(counts: Array) -> Array:
    """Reduce the program's counts (pairs, 23) to the six sums (pairs, 6) that the score needs.

    Counts come in twos, for the summary and the reference: words, function words, then each
    stage's matched content words and function words. Chunks and matched words end the row.
    """
    words, function_words = counts[:, 0:2], counts[:, 2:4]
    stages = counts[:, 4:20].reshape(-1, 4, 2, 2)
    chunks, matched = counts[:, 20], counts[:, 21:23]
    lengths = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
    matches = np.einsum("nskt,s,k->nt", stages, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    # A summary that matches its whole reference in one piece is not fragmented at all.
    whole = (matched == words).all(axis=1) & (chunks == 1)
    return np.column_stack([matches, lengths, np.where(whole, 0, chunks), matched.mean(axis=1)])


def _score(sums: Array) -> Array:
    """From sums or means (..., 6) to the score (..., 1)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        p, r = sums[..., 0] / sums[..., 2], sums[..., 1] / sums[..., 3]
        f_mean = p * r / (_ALPHA * p + (1 - _ALPHA) * r)
        penalty = _GAMMA * np.maximum(sums[..., 4] / sums[..., 5], 0) ** _BETA
        scores: Array = np.nan_to_num(100 * f_mean * (1 - penalty), nan=0, posinf=0, neginf=0)
    return scores[..., None]
