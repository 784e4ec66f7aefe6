#!/usr/bin/env bash
# Sets up the environment and runs the tests. Arguments go to pytest.
#
#   scripts/test.sh           all tests
#   scripts/test.sh --fast    the fast tier, as tests/conftest.py defines it
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
extras=dev
. "$root/scripts/environment.sh"

cd "$root"
# The tests start hundreds of processes, which should not each compile the package.
python -m compileall -q fairseq_cbsum
exec pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@"
