#!/usr/bin/env bash
# make-environment.sh FOLDER 'CONDA_PACKAGE...' PYPI_PACKAGE...
# Makes a Python environment, unless FOLDER has just that one. The packages of conda-forge include Python itself.
# Where micromamba is not installed they are left out, and the environment is one of this machine's python3.
set -euo pipefail
folder=$1
read -ra from_conda <<<"$2"

[[ $(cat "$folder/complete" 2>/dev/null) != "${*:2}" ]] || exit 0
rm -rf "$folder"
if command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$folder" --override-channels -c conda-forge pip "${from_conda[@]}"
else
  python3 -m venv "$folder"
fi
if (($# > 2)); then
  # uv unpacks PyTorch's 5 GB in a quarter of pip's time.
  "$folder/bin/python" -m pip install --quiet uv==0.14.0
  "$folder/bin/python" -m uv pip install --quiet --no-cache --system-certs "${@:3}"
fi
echo "${*:2}" >"$folder/complete"
