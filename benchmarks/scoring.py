"""Accuracy, speed and calibration of the scorer, on See et al.'s CNN/Daily Mail outputs.

    python benchmarks/scoring.py

It needs the data in ../shared, Perl with XML::Parser, Java, and the packages rouge-score and
pycocoevalcap. It exits with 1 if a target is missed. Run it on an otherwise idle machine.
"""

import argparse
import csv
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from fairseq_cbsum.io.files import read_lines
from fairseq_cbsum.io.records import Record, parse_records
from fairseq_cbsum.metrics.programs import prepare_script, read_averages
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores
from fairseq_cbsum.metrics.significance import Statistics, resample_systems
from record import SHARED, provenance, write_result

CBSUM = [sys.executable, "-m", "fairseq_cbsum"]
FILES = {
    "references": "data/cnndm/test.jsonl.xz",
    "coverage": "data/cnndm/outputs/see-pointer-gen-cov.jsonl.xz",
    "no-coverage": "data/cnndm/outputs/see-pointer-gen.jsonl.xz",
}
# System, flags, and what the original program prints for the whole test set.
ORIGINALS = [
    ("coverage", [], {"rouge1": 39.529, "rouge2": 17.281, "rougeL": 36.383}),
    ("no-coverage", [], {"rouge1": 36.435, "rouge2": 15.661, "rougeL": 33.420}),
    ("coverage", ["--preset=files2rouge"], {"rouge1": 39.237, "rouge2": 17.223, "rougeL": 36.153}),
    ("coverage", ["--metrics=meteor,meteor-exact"], {"meteor": 18.724, "meteor_exact": 17.318}),
]
ROUGE_SCORE = """
import json
from rouge_score import rouge_scorer, scoring
scorer = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeLsum"], use_stemmer=True)
aggregator = scoring.BootstrapAggregator(n_samples=1000)
for lines in zip(open("references"), open("coverage")):
    aggregator.add_scores(scorer.score(*(json.loads(line)["summary"] for line in lines)))
print(json.dumps([100 * found.mid.fmeasure for found in aggregator.aggregate().values()]))
"""

Texts = dict[str, list[str]]
Figures = dict[str, Any]


class Run(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(command: Sequence[str], folder: Path) -> Run:
    """Time a whole process, on one thread."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryFile("w+") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"failed: {shlex.join(command)}")
        output.seek(0)
        return Run(output.read(), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def records(name: str) -> Iterator[Record]:
    return parse_records(name, read_lines(SHARED / name))


def resampling(texts: Texts, folder: Path) -> Figures:
    files = ["references", "no-coverage", "coverage"]
    done = run([*CBSUM, "compare", *files, "--resamples=100000", "--json"], folder)
    return {
        "resamples_for_each_of_two_tests": 100_000,
        "seconds": round(done.seconds, 1),
        "peak_megabytes": round(done.megabytes),
        "met": done.seconds < 30 and done.megabytes < 1000,
    }


def corpus_scores(texts: Texts, folder: Path) -> Figures:
    rows, gaps = [], []
    for system, flags, original in ORIGINALS:
        command = [*CBSUM, "score", system, "references", "--json", *flags]
        found = json.loads(run(command, folder).output)
        ours = {name: found[name] if "meteor" in name else found[name]["f"] for name in original}
        gaps += [abs(ours[name] - original[name]) for name in original]
        rows.append({"system": system, "flags": flags, "ours": ours, "original": original})
    return {"rows": rows, "largest_gap": round(max(gaps), 4), "met": max(gaps) <= 0.02}


def per_example(texts: Texts, folder: Path) -> Figures:
    papers = [record.fields for record in records("data/scitldr/test.jsonl.xz")]
    scitldr = [paper["source"][0] for paper in papers], [paper["target"] for paper in papers]
    found: dict[str, list[RougeScores]] = {
        "see-pointer-gen-cov": Rouge().score_many(texts["coverage"], texts["references"]),
        "scitldr-first-sentence-average": Rouge().score_many(*scitldr),
        "scitldr-first-sentence-best": Rouge(multi_reference="best").score_many(*scitldr),
    }
    equal: list[bool] = []
    for name, scores in found.items():
        with open(SHARED / "golden" / f"rouge-{name}.tsv") as stream:
            rows = islice(csv.reader(stream, delimiter="\t"), 1, None)
            for row, ours in zip(rows, scores, strict=False):
                equal += [a == f"{b:.5f}" for a, b in zip(row[1:], np.ravel(ours), strict=True)]
    return {"scores": len(equal), "equal_to_five_decimals": sum(equal), "met": all(equal)}


def speed(texts: Texts, folder: Path) -> Figures:
    """Each program gets its input uncompressed and ready, and makes 1,000 resamples."""
    (folder / "perl").mkdir()
    references = [[text] for text in texts["references"]]
    script = prepare_script(Rouge(), texts["coverage"], references, 1000, folder / "perl")
    # Ours runs before, between and after the others, in case the machine's speed drifts.
    ours = [*CBSUM, "score", "coverage", "references", "--json"]
    own = [run(ours, folder) for _ in range(2)]
    perl = run(script, folder / "perl")
    own += [run(ours, folder) for _ in range(2)]
    python = run([sys.executable, "-c", ROUGE_SCORE], folder)
    own.append(run(ours, folder))
    seconds = statistics.median(done.seconds for done in own)

    def figures(done: Run, f1: Sequence[float]) -> Figures:
        return {
            "seconds": round(done.seconds, 2),
            "cpu_seconds": round(done.cpu_seconds, 2),
            "times_as_long": round(done.seconds / seconds, 1),
            "f1": [round(score, 3) for score in f1],
        }

    middle = next(done for done in own if done.seconds == seconds)
    return {
        "cbsum": figures(middle, [json.loads(middle.output)[m]["f"] for m in RougeScores._fields]),
        "cbsum_all_seconds": [round(done.seconds, 2) for done in own],
        "perl": figures(perl, [mean.value for mean in read_averages(perl.output, "perl", 2)[2::3]]),
        "rouge_score": figures(python, json.loads(python.output)),
        "rouge_score_version": version("rouge-score"),
        "met": perl.seconds >= 30 * seconds and python.seconds >= 5 * seconds,
    }


def null_hypothesis(texts: Texts, folder: Path) -> Figures:
    """Two systems that differ only by chance: a coin deals each article's two real summaries."""
    experiments, size = 2000, min(300, len(texts["references"]))
    both = [Rouge().score_many(texts[name], texts["references"]) for name in list(FILES)[1:]]
    f1 = np.array(both)[..., 2]
    generator = np.random.default_rng(1)
    p_values = []
    for seed in range(experiments):
        articles = generator.choice(f1.shape[1], size, replace=False)
        coins = generator.integers(2, size=size)
        groups = [[Statistics(f1[side, articles])] for side in (coins, 1 - coins)]
        _, (_, differences) = resample_systems(groups, 1000, seed)
        p_values.append([difference[1:] for difference in differences if difference])
    rates = (np.array(p_values) <= 0.05).mean(axis=0)
    return {
        "experiments": experiments,
        "articles_in_each": size,
        "rejected_by_bootstrap": rates[:, 0].tolist(),
        "rejected_by_randomization": rates[:, 1].tolist(),
        # Three standard errors either side of 5%.
        "met": bool((abs(rates - 0.05) <= 3 * (0.05 * 0.95 / experiments) ** 0.5).all()),
    }


# A child's peak memory includes its parent's, so that part runs while the parent is small.
PARTS = {
    part.__name__: part for part in (resampling, speed, corpus_scores, per_example, null_hypothesis)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, help="a trial on the first pairs; writes no file")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="a trial of some parts, likewise")
    args = parser.parse_args()

    texts = {
        name: [record.fields["summary"] for record in islice(records(path), args.pairs)]
        for name, path in FILES.items()
    }
    results = provenance()
    results["pairs"] = len(texts["references"])
    parts = [name for name in PARTS if not args.only or name in args.only]
    with TemporaryDirectory() as folder:
        for name, summaries in texts.items():
            lines = (json.dumps({"id": i, "summary": text}) for i, text in enumerate(summaries))
            Path(folder, name).write_text("\n".join(lines) + "\n")
        for name in parts:
            results[name] = PARTS[name](texts, Path(folder))
            print(name, json.dumps(results[name]), flush=True)
    if not args.pairs and not args.only:
        write_result("scoring", results)
    return 0 if all(results[name]["met"] for name in parts) else 1


if __name__ == "__main__":
    sys.exit(main())
