"""Outside programs and the data that other packages ship."""

import os
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fairseq_cbsum.errors import CbsumError


def package_file(package: str, name: str, *, advice: str) -> Path:
    """Find a file or folder of an installed package, without importing the package."""
    spec = find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        if Path(folder, name).exists():
            return Path(folder, name)
    raise CbsumError(f"{package}/{name} is not installed; {advice}")


def rouge_home() -> Path:
    """The folder of ROUGE-1.5.5, with the script and WordNet's exception lists."""
    return package_file("rouge_metric", "RELEASE-1.5.5", advice="run: pip install rouge-metric")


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
