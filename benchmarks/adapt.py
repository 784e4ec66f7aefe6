"""Time `cbsum adapt` on 400 pairs of two corpora, and score its advice on their test splits.

    python benchmarks/adapt.py

The pairs are the first 400 of each training split. It takes about three minutes of two idle cores.
"""

import hashlib
import itertools
import json
import lzma
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, WEIGHTS
from record import SHARED, provenance, write_result

PAIRS = 400
TEST_SPLITS = {"scitldr": ["test"], "mts-dialog": ["test1", "test2"]}
MEASURES = ("rouge1", "rouge2", "rougeL")


def output(*words: object) -> str:
    """What the `cbsum` command with these arguments prints."""
    command = [sys.executable, "-m", "fairseq_cbsum", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def scores(command: list[str], test: Path, work: Path) -> dict[str, float]:
    output(*command[1:], test, "--output", work / "summaries.jsonl")
    found = json.loads(output("score", work / "summaries.jsonl", test, "--json"))
    values = {name: found[name]["f"] for name in MEASURES}
    return values | {"mean": round(fmean(values.values()), 4)}


def measure(corpus: str, work: Path) -> dict[str, Any]:
    folder, model = SHARED / "data" / corpus, work / corpus
    with lzma.open(folder / "train.jsonl.xz") as lines:
        (work / "pairs.jsonl").write_bytes(b"".join(itertools.islice(lines, PAIRS)))
    start = time.perf_counter()
    report = json.loads(output("adapt", work / "pairs.jsonl", "--save-dir", model, "--json"))
    seconds = time.perf_counter() - start

    commands = {name: modes[0]["command"] for name, modes in report["modes"].items()}
    # This one tells what the training adds to the fitted length.
    count = json.loads((model / "model.json").read_text())["num_sentences"]
    commands["unadapted, same length"] = [*commands["unadapted"], "--num-sentences", str(count)]
    return {
        "seconds": round(seconds, 1),
        "recommended": report["recommended"],
        "mode": report["modes"]["adapted"][0]["mode"],
        "num_sentences": count,
        "lead": int(commands["lead"][-1]),
        "warnings": report["warnings"],
        "held_out": report["systems"],
        **{
            split: {x: scores(y, folder / f"{split}.jsonl.xz", work) for x, y in commands.items()}
            for split in TEST_SPLITS[corpus]
        },
    }


if __name__ == "__main__":
    results = provenance()
    results["sha256"] = hashlib.sha256((NEWS_MODEL / WEIGHTS).read_bytes()).hexdigest()
    with tempfile.TemporaryDirectory() as scratch:
        results |= {corpus: measure(corpus, Path(scratch)) for corpus in TEST_SPLITS}
    write_result("adapt", results)
