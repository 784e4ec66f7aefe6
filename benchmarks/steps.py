"""The commands of a long measurement, each run once, on one thread, in the current folder."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from record import ROOT, SHARED, provenance

CORPUS, _CORPUS_SHOWN = SHARED / "data/cnndm", "../shared/data/cnndm"

Figures = dict[str, Any]


def start(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Figures]:
    """Enter the folder WORK. Returns the script's arguments, and the head of its result file."""
    parser.add_argument("work", type=Path, metavar="WORK")
    args = parser.parse_args()
    head = provenance() | {"command": f"python benchmarks/{parser.prog} WORK"}
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    return args, head


def run(name: str, command: str) -> Figures:
    """Run ``command`` unless it has been, with its output in NAME.log. Returns its record.

    On one thread, its CPU time is its time on a free core.
    """
    record = Path(f"{name}.done")
    shown = command.format(plugin="fairseq_cbsum", corpus=_CORPUS_SHOWN)
    if not record.exists():
        print(shown, file=sys.stderr)
        places = {"plugin": ROOT / "fairseq_cbsum", "corpus": CORPUS}
        filled = command.format(**{key: shlex.quote(str(path)) for key, path in places.items()})
        found, before = {"command": shown, "commit": provenance()["commit"]}, os.times()
        with open(f"{name}.log", "w") as log:
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            subprocess.run(filled, shell=True, env=environment, stdout=log, check=True)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        record.write_text(json.dumps(found | {"cpu_minutes": round(seconds / 60, 2)}))
    found = json.loads(record.read_text())
    if found["command"] != shown:
        sys.exit(f"{record.resolve()} is the record of another command; use a new WORK folder")
    return dict(found)


def output(name: str) -> str:
    return Path(f"{name}.log").read_text().replace(str(CORPUS), _CORPUS_SHOWN)


def validation_losses(name: str, measure: str = "loss") -> list[float]:
    """From NAME.log, which is in fairseq's JSON format."""
    return [*map(float, re.findall(rf'"valid_{measure}": "([^"]+)"', output(name)))]
