#!/usr/bin/env bash
# Compiles the self-test's kernels with the oldest NVRTC that the library supports, which refuses some C++ that newer
# ones accept. It comes after scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
wheel=$PWD/build/oldest-nvrtc
[[ -d $wheel ]] || build/python-env/bin/python -m pip install --quiet --target "$wheel" nvidia-cuda-nvrtc-cu12==12.0.76
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

# The sample has every schedule and step.
FUSEJIT_CACHE_DIR=$cache FUSEJIT_NVRTC=$wheel/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 \
  build/bin/fusejit explain tools/trials/sample.json --target sm_90 >"$cache/log" ||
  { cat "$cache/log"; exit 1; }
echo "$(grep -c 'from NVRTC 12.0' "$cache/log") kernels compile with NVRTC 12.0"
