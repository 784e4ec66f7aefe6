"""Installs the package's dependencies, after ``pip install --no-deps``.

pip cannot do that by itself. Since 24.1 it refuses the omegaconf that fairseq 0.12.2 needs, and it
overwrites a fairseq of another version or from a fork with another name. This module may import
nothing but the standard library.
"""

import subprocess
import sys
import tempfile
from importlib.metadata import requires
from importlib.util import find_spec

# The last version that accepts omegaconf 2.0. It runs from a temporary folder.
_PINNED_PIP = "pip==24.0"


def requirements(has_fairseq: bool) -> list[str]:
    """The package's dependencies and those of the extra ``documents``."""
    declared = requires("fairseq-cbsum") or []
    lines = [line.removesuffix('; extra == "documents"') for line in declared]
    wanted = [line for line in lines if "extra ==" not in line]
    if has_fairseq:
        return [line for line in wanted if not line.startswith("fairseq")]
    return wanted


def main() -> int:
    """Pass the command line's flags on to ``pip install``, and return its exit status."""
    spec = find_spec("fairseq")
    own_fairseq = spec.origin if spec else None
    if own_fairseq:
        print(f"Keeping the fairseq at {own_fairseq}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        fetch = ["-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--target", folder]
        install = [f"{folder}/pip", "install", "--disable-pip-version-check", *sys.argv[1:]]
        for arguments in ([*fetch, _PINNED_PIP], [*install, *requirements(bool(own_fairseq))]):
            status = subprocess.call([sys.executable, *arguments])
            if status:
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
