#!/usr/bin/env bash
# Makes build/python-env, with PyPI's newest PyTorch and all else that the Python tests and the linters need, and
# build/oldest-pytorch, with the oldest PyTorch that the package supports. Where micromamba is installed and there is
# no GPU, the oldest is conda-forge's CPU build, which is a tenth of the size.
set -euo pipefail
cd "$(dirname "$0")/.."

# make_environment FOLDER PACKAGE...
make_environment() {
  local environment=$PWD/build/$1 packages=(pytest==8.4.2 numpy "${@:2}")
  [[ $(cat "$environment/complete" 2>/dev/null) != "$*" ]] || return 0
  rm -rf "$environment"
  if [[ $2 == torch==* ]] && command -v micromamba >/dev/null && ! command -v nvidia-smi >/dev/null; then
    # Both have one version of Python, so that one wheel of fusejit serves them.
    micromamba create --quiet --yes --prefix "$environment" --override-channels -c conda-forge \
      "python=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" pip numpy "pytorch-cpu=${2#torch==}"
  else
    python3 -m venv "$environment"
  fi
  # uv unpacks PyTorch's 5 GB in a quarter of pip's time.
  "$environment/bin/python" -m pip install --quiet uv==0.14.0
  "$environment/bin/python" -m uv pip install --quiet --no-cache --system-certs "${packages[@]}"
  echo "$*" >"$environment/complete"
}

make_environment python-env torch transformers diffusers onnx onnxscript nanobind torchao \
  ruff==0.14.10 mypy==2.5.0 clang-format==22.1.8 clang-tidy==22.1.8
make_environment oldest-pytorch 'torch==2.6.*'
