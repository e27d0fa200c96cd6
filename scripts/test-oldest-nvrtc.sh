#!/usr/bin/env bash
# Compiles the test cases' kernels with the oldest NVRTC that the library supports, which refuses some C++ that newer
# ones accept. It comes after scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
wheel=$PWD/build/oldest-nvrtc
[[ -d $wheel ]] || build/python-env/bin/python -m pip install --quiet --target "$wheel" nvidia-cuda-nvrtc-cu12==12.0.76
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

FUSEJIT_CACHE_DIR=$cache FUSEJIT_NVRTC=$wheel/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 \
  build/bin/fusejit prewarm tests/kernels/cases.json --target sm_90
