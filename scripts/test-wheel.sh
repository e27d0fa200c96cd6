#!/usr/bin/env bash
# Builds the wheel into build/dist and audits it. Then installs it where no compiler can be found, under the oldest and
# the newest Python of the stable ABI, and prewarms with it.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf build/dist
scripts/build-wheel.sh build/dist
tools=$PWD/build/wheel-tools/bin
"$tools/twine" check --strict build/dist/*
"$tools/cibuildwheel" --platform linux --archs all --print-build-identifiers | xargs echo cibuildwheel would build

if ! command -v micromamba >/dev/null; then
  echo "SKIPPED: the tests of the stable ABI need micromamba, for a compiler and two versions of Python"
  exit
fi
wheel=$(echo "$PWD"/build/dist/fusejit-*-cp312-abi3-manylinux_2_28_*.whl)
"$tools/abi3audit" --strict "$wheel"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A search path would name a folder of the machine that built the wheel.
"$tools/python" -m zipfile --extract "$wheel" "$work/files"
[[ -z $("$tools/patchelf" --print-rpath "$work"/files/fusejit/{_native.abi3.so,bin/fusejit}) ]]

for version in 3.12 3.15; do
  scripts/make-environment.sh "$work/$version" python=$version
  (
    export PATH=$work/$version/bin CUDA_HOME=/nonexistent
    unset CC CXX PYTHONPATH LD_LIBRARY_PATH FUSEJIT_NVRTC
    if command -v cc c++ gcc g++ clang nvcc cmake; then exit 1; fi
    python -m pip install --quiet --only-binary :all: "$wheel[cu13]"
    python tests/package/installed_wheel.py
  )
done
