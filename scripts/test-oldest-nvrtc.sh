#!/usr/bin/env bash
# Compiles some test cases' kernels with the oldest NVRTC that the library supports, which refuses some C++ that newer
# ones accept. It comes after scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
wheel=$PWD/build/oldest-nvrtc
[[ -d $wheel ]] || build/python-env/bin/python -m pip install --quiet --target "$wheel" nvidia-cuda-nvrtc-cu12==12.0.76
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

# Between them, these have every schedule and step.
ops=(ln.odd ln.staged ln.widest adaln rms.heads rms.group rms.wide_token geglu softcap by_scale to_int8_away 'gate.*' 'twice*'
  'rope.*' 'qkv.*' gn.first.embedding gn.last.add gn.last.wide l2.folded axis.ln mx.fp4 nvfp4.plain ue8m0.experts
  ln.spread)
FUSEJIT_CACHE_DIR=$cache FUSEJIT_NVRTC=$wheel/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 \
  build/bin/fusejit explain tests/kernels/cases.json --target sm_90 "${ops[@]/#/--op=}" >"$cache/log" ||
  { cat "$cache/log"; exit 1; }
echo "$(grep -c 'from NVRTC 12.0' "$cache/log") kernels compile with NVRTC 12.0"
