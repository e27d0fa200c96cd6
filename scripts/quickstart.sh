#!/usr/bin/env bash
# Gets what is missing, builds the command, and takes a layer of GPT-2 through it.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-deps.sh
[[ -e build/CMakeCache.txt ]] || cmake -S . -B build -G Ninja
cmake --build build --target fusejit_command

example=examples/gpt2
run=(build/bin/fusejit run $example/deploy.json --input $example/inputs.safetensors --expect $example/pytorch.safetensors)
if [[ $(build/bin/fusejit doctor || true) == *"can launch them" ]]; then
  "${run[@]}"
else
  build/bin/fusejit prewarm $example/deploy.json --target sm_90 --cache-dir build/example-cache
  build/bin/fusejit cache list --cache-dir build/example-cache
  echo "These kernels were compiled for an H100. Launching them needs an NVIDIA GPU, and this machine has none."
  echo "On a machine with one, run: ${run[*]}"
fi
