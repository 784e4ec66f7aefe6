# Sourced by the README's two commands: makes .venv in the checkout if needed, and activates it.
#
#   root=CHECKOUT; extras=dev; . "$root/scripts/environment.sh"
#
# CBSUM_PYTHON chooses the interpreter, and CBSUM_VENV another place for the environment.

venv=${CBSUM_VENV:-$root/.venv}
extras=${extras:-documents}

if [ ! -x "$venv/bin/pip" ]; then
  python=
  for candidate in ${CBSUM_PYTHON:+"$CBSUM_PYTHON"} python3 python3.11 python3.10 python3.12; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null; then
      python=$candidate
      break
    fi
    [ -z "${CBSUM_PYTHON:-}" ] || break
  done
  if [ -z "$python" ]; then
    echo "fairseq needs Python 3.10, 3.11 or 3.12. Install one, or name it in CBSUM_PYTHON." >&2
    exit 1
  fi
  "$python" -m venv "$venv"
fi
export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH

# Install again whenever the checkout has moved, or anything that is built from has changed.
stamp=$(cd "$root" && { pwd; cat setup.py pyproject.toml scripts/constraints.txt fairseq_cbsum/kernels/csrc/*; } | cksum)
if [ "$(cat "$venv/installed-$extras" 2>/dev/null)" != "$stamp" ] ||
  ! ls "$root"/fairseq_cbsum.egg-info >/dev/null 2>&1; then
  echo "Installing into $venv; the first time this takes a few minutes." >&2
  # Later versions of pip refuse the metadata of the omegaconf that fairseq 0.12.2 needs.
  python -m pip install --quiet "pip==24.0"
  python -m pip install --quiet --constraint "$root/scripts/constraints.txt" \
    --editable "${root}[$extras]"
  echo "$stamp" >"$venv/installed-$extras"
fi
