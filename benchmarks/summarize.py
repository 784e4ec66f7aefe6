"""The time and memory of `cbsum summarize`, with its defaults, for 800 raw stories.

    python benchmarks/summarize.py [--against CHECKOUT]

The checkouts take turns, each run in a new process. Start-up is the same command on one story, and
is subtracted. The other checkout needs its own C library built in place. It needs Linux.
"""

import argparse
import itertools
import json
import lzma
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from record import ROOT, SHARED, provenance, write_result


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(checkout: Path, stories: Path) -> Run:
    command = [sys.executable, "-m", "fairseq_cbsum", "summarize", stories.name]
    env, start = os.environ | {"PYTHONPATH": str(checkout)}, time.perf_counter()
    with subprocess.Popen(
        command, cwd=stories.parent, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        messages = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status or "kernels are not built" in messages:
        sys.exit(f"{checkout}: {messages}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss / 1024)


def figures(turns: list[tuple[Run, Run]]) -> dict[str, object]:
    """Medians over the ``turns``, each of which is a run on one story and a run on all."""
    start, whole = (Run(*map(median, zip(*x, strict=True))) for x in zip(*turns, strict=True))
    return {
        "seconds": round(whole.seconds - start.seconds, 2),
        "seconds_of_each_turn": [round(x.seconds - start.seconds, 2) for _, x in turns],
        "cpu_seconds": round(whole.cpu_seconds - start.cpu_seconds, 2),
        "start_up_seconds": round(start.seconds, 2),
        "peak_mb": round(whole.peak_mb),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="time that one too")
    parser.add_argument("--stories", type=int, default=800)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--data", type=Path, default=SHARED / "data/cnn-raw/valid.jsonl.xz")
    parser.add_argument("--no-record", action="store_true", help="only print the figures")
    args = parser.parse_args()
    checkouts = {"ours": ROOT}
    if args.against:
        if not (args.against / "fairseq_cbsum").is_dir():
            parser.error(f"{args.against} is no checkout of fairseq-cbsum")
        checkouts["against"] = args.against.resolve()

    turns: dict[str, list[tuple[Run, Run]]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as folder, lzma.open(args.data) as source:
        lines = list(itertools.islice(source, args.stories))
        one, every = Path(folder, "one.jsonl"), Path(folder, "all.jsonl")
        one.write_bytes(lines[0])
        every.write_bytes(b"".join(lines))
        for _ in range(args.turns):
            for name, checkout in checkouts.items():
                turns[name].append((run(checkout, one), run(checkout, every)))
    results = provenance() | {"stories": len(lines)} | {x: figures(y) for x, y in turns.items()}
    if args.against:
        results["speed_up"] = round(results["against"]["seconds"] / results["ours"]["seconds"], 2)
    print(json.dumps(results, indent=2))
    if not args.no_record:
        write_result("summarize", results)


if __name__ == "__main__":
    main()
