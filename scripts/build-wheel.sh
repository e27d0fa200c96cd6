#!/usr/bin/env bash
# build-wheel.sh [FOLDER]: builds the sdist, and from it a manylinux wheel for this processor, into FOLDER or dist/.
# It needs no container. With micromamba, the wheel is for glibc 2.28 and Python 3.12 or later. Without, it is built
# with this machine's compiler and python3, and its name says what it then needs.
set -euo pipefail
output=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."

tools=$PWD/build/wheel-tools
platform=linux-$(uname -m | sed s/x86_64/64/)
scripts/make-environment.sh "$tools" \
  "python=3.12 gxx_impl_$platform=14 sysroot_$platform=2.28 fmt=12.2 nlohmann_json=3.12 cli11=2.7 xxhash=0.8" \
  build auditwheel==6.8.2 patchelf abi3audit==0.0.26 twine==7.0.0 cibuildwheel==4.4.0
export PATH=$tools/bin:$PATH
if compiler=$(command -v "$(uname -m)-conda-linux-gnu-g++"); then
  # The systems that have this glibc have an older libstdc++ than the compiler's.
  export CXX=$compiler CMAKE_PREFIX_PATH=$tools LDFLAGS=-static-libstdc++ AUDITWHEEL_PLAT=manylinux_2_28_$(uname -m)
  # Or the binaries would look for their libraries in the compiler's folder.
  sed -i 's/-rpath [^ }]*//' "$("$CXX" -print-file-name=specs)"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m build --outdir "$work" . >"$work/log" 2>&1 || { cat "$work/log"; exit 1; }
auditwheel repair --only-plat --wheel-dir "$output" "$work"/*.whl
cp "$work"/*.tar.gz "$output"
