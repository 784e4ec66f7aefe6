"""Result files, each with the command, commit and machine that made it."""

import json
import os
import platform
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fairseq_cbsum.io.atomic import atomic_file

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def provenance() -> dict[str, Any]:
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch"))
    return {
        "command": shlex.join(["python", os.path.relpath(sys.argv[0], ROOT), *sys.argv[1:]]),
        "commit": commit,
        "hardware": f"{models[0] if models else platform.machine()}, {os.cpu_count()} cores",
        "software": f"Python {platform.python_version()}, {packages}",
    }


def write_result(name: str, results: dict[str, Any]) -> None:
    (ROOT / "benchmarks/results").mkdir(exist_ok=True)
    with atomic_file(ROOT / f"benchmarks/results/{name}.json") as stream:
        print(json.dumps(results, indent=2), file=stream)
