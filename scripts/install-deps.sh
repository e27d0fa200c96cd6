#!/usr/bin/env bash
# Gets what a build lacks on Debian or Ubuntu: system packages, and, where there is no CUDA toolkit, NVRTC and
# the CUDA headers from NVIDIA's wheels, which go into .deps/. Arguments name further system packages.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(g++ cmake ninja-build git libfmt-dev nlohmann-json3-dev doctest-dev libcli11-dev libxxhash-dev python3 "$@")
toolkit=${CUDAToolkit_ROOT:-${CUDA_HOME:-/usr/local/cuda}}
needs_wheels=false
if [[ ! -e $toolkit/include/nvrtc.h && ! -d .deps/nvidia ]]; then
  needs_wheels=true
  packages+=(python3-pip)
fi

if command -v apt-get >/dev/null; then
  missing=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || missing+=("$package")
  done
  if ((${#missing[@]} > 0)); then
    echo "Installing ${missing[*]}"
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  fi
else
  echo "There is no apt-get here. The build needs a C++20 compiler, CMake 3.25 and Ninja, and fetches the rest."
fi

if $needs_wheels; then
  wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96)
  # Code from NVRTC 13 needs driver 580.
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1) || true
  if [[ $driver =~ ^([0-9]+)\. ]] && ((BASH_REMATCH[1] < 580)); then
    wheels=(nvidia-cuda-nvrtc-cu12==12.8.93 nvidia-cuda-runtime-cu12==12.8.90)
  fi
  echo "Unpacking ${wheels[*]} into .deps/"
  python3 -m pip install --quiet --no-deps --target .deps "${wheels[@]}"
fi
