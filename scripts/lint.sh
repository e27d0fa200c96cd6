#!/usr/bin/env bash
# Checks the format of all code, and runs clang-tidy, ruff, mypy and the checks of imports, families and links.
# It comes after scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
PATH=$PWD/build/python-env/bin:$PATH

git ls-files -z --cached --others --exclude-standard '*.cpp' '*.hpp' '*.cuh' | xargs -0 clang-format --dry-run --Werror
ruff format --check
ruff check
mypy
python scripts/check_imports.py
python scripts/check_families.py
python scripts/check_links.py

tidy=(clang-tidy --quiet --config-file=.clang-tidy)
# One of the emulator's generated units takes the linter through the kernel templates.
python -c '
import json, re
for unit in json.load(open("build/compile_commands.json")):
    if not re.search(r"emulated_([1-9]|python)|embedded_templates|/_deps/", unit["file"]):
        print(unit["file"], end="\0")
' | xargs -0 -n 1 -P "$(nproc)" "${tidy[@]}" -p build

# The code that the build does not compile: the bindings, the outside project, and what only NVRTC sees.
includes=$(python -c 'import nanobind, sysconfig; print("-isystem", nanobind.include_dir(), "-isystem", sysconfig.get_path("include"))')
printf '#include "%s"\n' python/bindings/*.cpp >build/bindings.cpp  # one unit, since most of the time goes to headers
printf '%s\0' build/bindings.cpp tests/package/*.cpp |
  xargs -0 -I {} -P "$(nproc)" "${tidy[@]}" {} -- -std=c++20 -I. -Ikernel_templates -Iruntime/include -DFUSEJIT_VERSION='""' $includes
# The checks that are left out misread inline assembly, shared memory, NVRTC's macros or a kernel in a header.
"${tidy[@]}" --checks=-bugprone-branch-clone,-bugprone-infinite-loop,-bugprone-dynamic-static-initializers,-modernize-macro-to-enum,-misc-definitions-in-headers \
  tests/lint/device_code.cuh -- -x cuda -std=c++20 --cuda-device-only --cuda-gpu-arch=sm_90 \
  -nocudainc -nocudalib --cuda-path=/nonexistent -I. -Ikernel_templates
