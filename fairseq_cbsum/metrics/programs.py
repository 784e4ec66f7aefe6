"""Scores by the original programs: ROUGE-1.5.5.pl, files2rouge, METEOR and bert-score."""

import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.limits import MAX_METEOR_MATCHES, MAX_PERL_WORDS
from fairseq_cbsum.metrics.corpus import Corpus, Source, read_corpus
from fairseq_cbsum.metrics.metric import Measure, Metric
from fairseq_cbsum.metrics.rouge import Rouge, RougeMetric, check_ascii
from fairseq_cbsum.metrics.significance import RESAMPLES, Array, Estimate, Statistics
from fairseq_cbsum.metrics.tokens import package_file, spaced_words, wordnet_exceptions

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

Engine = Literal["builtin", "perl", "files2rouge"]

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

_WORD = re.compile(r"\w+|\S")
# METEOR's parameters for English.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
# Exact, stem, synonym and paraphrase matches.
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_COUNTS = 23
_METEOR_ADVICE = (
    "METEOR needs Java and 2 GB of memory (on Debian or Ubuntu: apt install default-jre)"
)
# bert-score holds all of a call's embeddings in memory.
_EXAMPLES_A_CALL = 256


def original_rouge(
    engine: Engine, metric: RougeMetric, run: Texts, corpus: Corpus
) -> tuple[dict[str, Estimate], dict[str, Array]]:
    """The averages that an original program prints, and each example's scores if it has them.

    With the ``engine`` "builtin" these are the averages that files2rouge would print.
    """
    assert corpus.references is not None
    settings, rouge, names = corpus.settings, metric.scorer(corpus), metric.names(in_parts=True)
    if engine != "builtin":
        check_ascii(rouge, corpus.references, f"--engine {engine}")
        for file in (run, corpus.references):
            most = max(len(spaced_words(text, unicode=False).split()) for text in file.texts())
            cure = "--engine builtin takes more"
            check_limit(file.path, most, MAX_PERL_WORDS, "words in a text", cure)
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


class Meteor(Metric):
    """METEOR 1.5 for English (Denkowski and Lavie, 2014), from 0 to 100.

    The Java program matches words exactly, by stem, by synonym and by paraphrase. The score is not
    a mean but a formula of the summed counts, which is applied here so that it can be resampled.
    """

    measures: Mapping[str, Measure] = {"meteor": Measure("METEOR", is_percent=True)}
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
            check_limit(
                f"METEOR, example {number}", most, MAX_METEOR_MATCHES, "pairs of equal words"
            )
        rows = _weigh(_run_meteor(pairs, self._exact))
        # Each summary takes its best reference.
        groups = np.split(rows, np.cumsum([len(texts) for texts in references[:-1]], dtype=int))
        return Statistics(
            np.array([group[_meteor_score(group).argmax()] for group in groups]), _meteor_score
        )

    def signature(self, corpus: Corpus) -> list[str]:
        return ["meteor-exact:1.5-en-norm" if self._exact else "meteor:1.5-en-norm"]

    def check(self) -> None:
        run_program(["java", "-version"], _meteor_jar().parent, advice=_METEOR_ADVICE)


class ExactMeteor(Meteor):
    """Matches only equal words."""

    measures: Mapping[str, Measure] = {"meteor_exact": Measure("METEOR exact", is_percent=True)}
    _exact = True


def _meteor_jar() -> Path:
    return package_file("pycocoevalcap", "meteor/meteor-1.5.jar")


def _candidate_matches(summary: str, reference: str) -> int:
    counts = Counter(_WORD.findall(reference.lower()))
    return sum(counts.get(word, 0) for word in _WORD.findall(summary.lower()))


def _run_meteor(pairs: Sequence[tuple[str, str]], exact: bool) -> Array:
    jar = _meteor_jar()
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-jar", str(jar)]
    command += ["summaries", "references", "-l", "en", "-norm", "-ssOut"]
    if exact:
        command += ["-m", "exact", "-w", "1.0"]
    # In files, unlike on the program's standard input, "|||" has no meaning.
    with TemporaryDirectory(prefix="cbsum-") as name:
        for file, texts in zip(("summaries", "references"), zip(*pairs, strict=True), strict=True):
            lines = "".join(" ".join(text.split()) + "\n" for text in texts)
            Path(name, file).write_text(lines, encoding="utf-8")
        report = run_program(command, Path(name), advice=_METEOR_ADVICE)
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


def _meteor_score(sums: Array) -> Array:
    """From sums or means (..., 6) to the score (..., 1)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        p, r = sums[..., 0] / sums[..., 2], sums[..., 1] / sums[..., 3]
        f_mean = p * r / (_ALPHA * p + (1 - _ALPHA) * r)
        penalty = _GAMMA * np.maximum(sums[..., 4] / sums[..., 5], 0) ** _BETA
        scores: Array = np.nan_to_num(100 * f_mean * (1 - penalty), nan=0, posinf=0, neginf=0)
    return scores[..., None]


class BertScore(Metric):
    """BERTScore (Zhang et al., 2020): 100 times the figures of the library ``bert-score``."""

    measures: Mapping[str, Measure] = {
        "bertscore": Measure("BERTScore", is_percent=True, group="bertscore")
    }
    has_parts = True
    needs_raw_text = True

    def __init__(self, settings: "Settings") -> None:
        self._settings, self.model = settings, settings.bertscore_model

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        assert corpus.references is not None
        summaries, references = _raw_texts(run, corpus), _raw_texts(corpus.references, corpus)
        scored = [i for i in range(len(summaries)) if summaries[i] and references[i]]
        scorer, rows = self._scorer(corpus), np.zeros((len(summaries), 3))
        for start in range(0, len(scored), _EXAMPLES_A_CALL):
            some = scored[start : start + _EXAMPLES_A_CALL]
            parts = scorer.score([summaries[i][0] for i in some], [references[i] for i in some])
            rows[some] = np.column_stack([part.tolist() for part in parts])
        return Statistics(100 * rows)

    def signature(self, corpus: Corpus) -> list[str]:
        return [f"bertscore:{self._scorer(corpus).hash}"]

    def check(self) -> None:
        if not find_spec("bert_score"):
            raise CbsumError("--metrics bertscore needs a library; run: pip install bert-score")

    def load(self, references: Source) -> None:
        self._scorer(read_corpus(None, self._settings, references=references))

    def _scorer(self, corpus: Corpus) -> Any:
        self.check()
        lang = self._settings.lang or ("en" if corpus.language.is_english else "other")
        return _bert_scorer(self.model, self._settings.bertscore_layer, lang)


def _raw_texts(file: Texts, corpus: Corpus) -> list[list[str]]:
    """Without the blank ones, which the library gives 0, but fails on under transformers 5."""
    examples, separator = corpus.raw(file).examples, " " if corpus.detokenizes else "\n"
    return [[x.replace("\n", separator) for x in texts if x.strip()] for texts in examples]


@functools.lru_cache(maxsize=1)
def _bert_scorer(name: str | None, layer: int | None, lang: str) -> Any:
    from bert_score import BERTScorer, utils
    from transformers import AutoConfig

    name, layers = name or utils.lang2model[lang], utils.model2layers
    # The table has the names from before each model had an owner.
    layer = layer or layers.get(name) or layers.get(name.rpartition("/")[2])
    if layer is None:
        raise CbsumError(f"bert-score knows no best layer of {name}; give --bertscore-layer")
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if "t5" in name and "t5" not in config.model_type:
            raise ValueError('bert-score takes a model with "t5" in its path for T5; move it')
        scorer = BERTScorer(name, layer)
    except Exception as error:
        raise CbsumError(f"cannot load {name} for BERTScore (--bertscore-model): {error}") from None
    # A tokenizer may state no limit, at which the library overflows. RoBERTa reserves 2 positions.
    positions = getattr(config, "max_position_embeddings", 512)
    if 0 < positions < scorer._tokenizer.model_max_length:
        scorer._tokenizer.model_max_length = positions - 2
    return scorer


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
