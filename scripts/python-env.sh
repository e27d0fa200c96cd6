#!/usr/bin/env bash
# Makes build/python-env, with what the Python tests and the linters need, and build/oldest-pytorch, with the oldest
# PyTorch that the package supports. Where micromamba is installed, PyTorch is conda-forge's CPU build, which is a
# tenth of the size.
set -euo pipefail
cd "$(dirname "$0")/.."

# make_environment FOLDER PYTORCH_VERSION PACKAGE...
make_environment() {
  local environment=$PWD/build/$1 pytorch=$2 packages=(pytest==8.4.2 "${@:3}")
  [[ $(cat "$environment/complete" 2>/dev/null) != "$*" ]] || return 0
  rm -rf "$environment"
  if command -v micromamba >/dev/null && ! command -v nvidia-smi >/dev/null; then
    micromamba create --quiet --yes --prefix "$environment" --override-channels -c conda-forge \
      python=3.12 pip numpy "pytorch-cpu=$pytorch.*"
  else
    python3 -m venv "$environment"
    packages+=(numpy "torch==$pytorch.*")
  fi
  "$environment/bin/python" -m pip install --quiet --no-compile "${packages[@]}"
  echo "$*" >"$environment/complete"
}

make_environment python-env 2 transformers diffusers onnx onnxscript nanobind torchao \
  ruff==0.14.10 mypy==1.19.1 clang-format==22.1.8 clang-tidy==22.1.8
make_environment oldest-pytorch 2.6
