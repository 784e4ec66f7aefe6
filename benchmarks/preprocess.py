"""Time and memory of `cbsum preprocess`, alone and against `fairseq-preprocess`.

    python benchmarks/preprocess.py

It needs the data in ../shared, and exits with 1 if a target is missed. Run it on an otherwise idle
machine. Times are of whole commands, and memory is the peak of a command's largest process.
"""

import argparse
import itertools
import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fairseq_cbsum.data.encoding import available_cores
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair, read_pairs
from record import SHARED, provenance, write_result
from scoring import CBSUM, Run, run

Figures = dict[str, Any]

FAIRSEQ = [sys.executable, "-m", "fairseq_cli.preprocess"]
WORKERS = ["--workers", str(available_cores())]


def news(count: int) -> Iterator[Pair]:
    shards = sorted(map(str, (SHARED / "data/cnndm").glob("train-*")))
    return itertools.islice(read_pairs(shards, "required", ReadOptions()), count)


def write_parallel(prefix: Path, pairs: Iterable[Pair]) -> None:
    with (
        open(f"{prefix}.source", "w", encoding="utf-8") as source,
        open(f"{prefix}.target", "w", encoding="utf-8") as target,
    ):
        for pair in pairs:
            print(pair.article, file=source)
            print(pair.summaries[0].replace("\n", " "), file=target)


def fastest(command: list[str], folder: Path, repeats: int) -> Run:
    runs = []
    for _ in range(repeats):
        shutil.rmtree(folder / "out", ignore_errors=True)
        runs.append(run([*command, *WORKERS, "--destdir", "out"], folder))
    return min(runs, key=lambda done: done.seconds)


def ours(name: str, folder: Path, *flags: str) -> Figures:
    done = fastest([*CBSUM, "preprocess", "--train", f"{name}.source", *flags], folder, 2)
    with open(folder / "out/dict.article.txt", "rb") as dictionary:
        return {**figures(done), "different_words": sum(1 for _ in dictionary)}


def figures(done: Run) -> Figures:
    return {
        "seconds": round(done.seconds, 2),
        "cpu_seconds": round(done.cpu_seconds, 2),
        "peak_megabytes": round(done.megabytes),
    }


def scaling(folder: Path, pairs: int) -> Figures:
    """Ten times the corpus: once as other articles, and once as copies, which add no word."""
    write_parallel(folder / "once", news(pairs))
    write_parallel(folder / "tenfold", news(10 * pairs))
    for side in ("source", "target"):
        with open(folder / f"copies.{side}", "wb") as copies:
            for _ in range(10):
                with open(folder / f"once.{side}", "rb") as once:
                    shutil.copyfileobj(once, copies)
    found = {name: ours(name, folder) for name in ("once", "tenfold", "copies")}
    time = found["tenfold"]["seconds"] / found["once"]["seconds"]
    memory = found["copies"]["peak_megabytes"] / found["once"]["peak_megabytes"]
    return {
        "pairs": pairs,
        **found,
        "time_ratio": round(time, 2),
        "memory_ratio_with_the_same_words": round(memory, 2),
        "met": time <= 12 and memory <= 1.2,
    }


def against_fairseq(folder: Path, pairs: int) -> Figures:
    write_parallel(folder / "both", news(2 * pairs))
    command = [*FAIRSEQ, "-s", "source", "-t", "target", "--trainpref", "both"]
    theirs = fastest([*command, "--joined-dictionary"], folder, 1)
    start_up = run([*FAIRSEQ, "--help"], folder).seconds
    own = ours("both", folder)
    return {
        "pairs": 2 * pairs,
        "cbsum": own,
        "fairseq": {**figures(theirs), "start_up_seconds": round(start_up, 2)},
        "times_as_fast": round(theirs.seconds / own["seconds"], 2),
        "met": own["seconds"] <= theirs.seconds - start_up,
    }


def raw_text(folder: Path, pairs: int) -> Figures:
    """SciTLDR's training split, which has to be tokenised."""
    command = [*CBSUM, "preprocess", "--train", str(SHARED / "data/scitldr/train.jsonl.xz")]
    return {
        "words": figures(fastest(command, folder, 1)),
        "with_4000_merges": figures(fastest([*command, "--bpe", "4000"], folder, 1)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, help="a trial with another size; writes no file")
    args = parser.parse_args()
    parts = {}
    with TemporaryDirectory() as folder:
        for part in (scaling, against_fairseq, raw_text):
            parts[part.__name__] = part(Path(folder), args.pairs or 3_700)
            print(part.__name__, json.dumps(parts[part.__name__]), flush=True)
    if not args.pairs:
        write_result("preprocess", {**provenance(), "workers": available_cores(), **parts})
    return 0 if all(part.get("met", True) for part in parts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
