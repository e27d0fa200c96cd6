#!/usr/bin/env bash
# Makes build/python-env, with what the Python tests and the linters need. Where micromamba is installed,
# PyTorch is conda-forge's CPU build, which is a tenth of the size.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=$PWD/build/python-env
[[ ! -e $environment/complete ]] || exit 0
packages=(pytest==8.4.2 ruff==0.14.10 mypy==1.19.1 clang-format==22.1.8 clang-tidy==22.1.8 nanobind)
if command -v micromamba >/dev/null && ! command -v nvidia-smi >/dev/null; then
  micromamba create --quiet --yes --prefix "$environment" --override-channels -c conda-forge \
    python=3.12 pip pytorch-cpu transformers
else
  python3 -m venv "$environment"
  packages+=(torch transformers)
fi
"$environment/bin/python" -m pip install --quiet "${packages[@]}"
touch "$environment/complete"
