#!/usr/bin/env bash
# Tests both GPU paths, trains a task that must be learnt, and times the Triton back end.
# It installs nothing: run it in an environment that has this package with its `dev` extra.
# Arguments go to benchmarks/gpu.py; see its --help.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$root
python -c 'import fairseq, hypothesis, pytest, pytest_timeout, triton, xdist' ||
  { echo "Install what is missing with: pip install '$root[dev]'" >&2 && exit 2; }
exec python "$root/benchmarks/gpu.py" "$@"
