"""Result files, each with the command, commit and machine that made it."""

import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fairseq_cbsum.io.output import atomic_file

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
# The instructions that decide which kernels run.
_VECTORS = {"avx2", "avx512f", "avx512_vnni", "avx512_bf16"}


def provenance() -> dict[str, Any]:
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    vectors = sorted(_VECTORS.intersection(" ".join(lines).split()))
    hardware = [models[0] if models else platform.machine(), f"{os.cpu_count()} cores", *vectors]
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch"))
    # Another machine has no use for this one's paths.
    words = ["PATH" if os.path.isabs(word) else word for word in sys.argv[1:]]
    return {
        "command": shlex.join(["python", os.path.relpath(sys.argv[0], ROOT), *words]),
        "commit": commit,
        "hardware": ", ".join(hardware),
        "software": f"Python {platform.python_version()}, {packages}",
    }


def write_result(name: str, results: dict[str, Any]) -> None:
    (ROOT / "benchmarks/results").mkdir(exist_ok=True)
    with atomic_file(ROOT / f"benchmarks/results/{name}.json") as stream:
        print(json.dumps(results, indent=2), file=stream)


def run_parts(
    name: str,
    parts: Sequence[Callable[..., dict[str, Any]]],
    only: Sequence[str] | None,
    *given: Any,
) -> None:
    """Call the ``parts``, or ``only`` some. The others keep their figures in the result file."""
    origin, file = provenance(), ROOT / f"benchmarks/results/{name}.json"
    for part in (part for part in parts if not only or part.__name__ in only):
        figures = part(*given)
        print(part.__name__, *(f"  {x}: {y}" for x, y in figures.items()), sep="\n", flush=True)
        earlier = json.loads(file.read_text()) if file.exists() else {}
        write_result(name, earlier | {part.__name__: origin | figures})
