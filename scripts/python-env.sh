#!/usr/bin/env bash
# Makes build/python-env, with PyPI's newest PyTorch and all else that the Python tests and the linters need, and
# build/oldest-pytorch, with the oldest Python and PyTorch that the package supports.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/make-environment.sh "$PWD/build/python-env" python=3.12 pytest==8.4.2 numpy torch transformers diffusers \
  accelerate peft onnx onnxscript nanobind torchao ruff==0.14.10 mypy==2.5.0 clang-format==22.1.8 clang-tidy==22.1.8

oldest=(python=3.10 numpy)
command -v nvidia-smi >/dev/null || oldest+=(pytorch-cpu=2.6)  # a tenth of the size of PyPI's
scripts/make-environment.sh "$PWD/build/oldest-pytorch" "${oldest[*]}" pytest==8.4.2 numpy 'torch==2.6.*'
