#!/usr/bin/env bash
# Builds everything and runs the C++ tests. Those that need a GPU are reported as skipped where there is none.
# Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-deps.sh
[[ -e build/CMakeCache.txt ]] || cmake -S . -B build -G Ninja
cmake --build build --parallel "$(nproc)"
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
