#!/usr/bin/env bash
# Runs the model's tests on a copy of the package whose C kernels are built with AddressSanitizer
# and UndefinedBehaviorSanitizer. It needs gcc.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
extras=dev
. "$root/scripts/environment.sh"

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$root"
cp -r fairseq_cbsum tests examples pyproject.toml "$copy"
cd "$copy"
kernels=fairseq_cbsum/kernels
rm -f $kernels/_native*.so
# A CPU without AVX-512 still checks those kernels' 16-lane code, in narrower instructions.
if ! grep -q avx512f /proc/cpuinfo; then
  sed -i -e 's/avx512f,//' -e '/define .*\(_mm512\|__asm__\)/d' $kernels/csrc/avx512.c
  sed -i 's/"avx512f"/"avx2"/' $kernels/csrc/native.c
fi
gcc -shared -fPIC -O1 -g -Wno-psabi -std=gnu11 -fsanitize=address,undefined -fno-sanitize-recover=all \
  $kernels/csrc/*.c -o $kernels/_native.so -lm

# Python is not built with the sanitizer, so its runtime has to be loaded first.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$copy \
  pytest -q --capture=sys tests/nn/test_{approximate,kernels,loss,search}.py "$@"
