#!/usr/bin/env bash
# run.sh installed|source BUILD_DIR [CMAKE_OPTION]...: builds and runs the outside project.
set -euo pipefail
project=$(cd "$(dirname "$0")" && pwd)
checkout=${project%/tests/package}
way=$1 build=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ $way == installed ]]; then
  cmake --install "$build" --prefix "$work/first" >/dev/null
  mv "$work/first" "$work/moved"
  "$work/moved/bin/fusejit" --version
  library=$(find "$work/moved" -type f -name 'libfusejit.so*')
  if nm --dynamic --defined-only --demangle "$library" | grep -vE ' (typeinfo (name )?for |vtable for |fusejit::Op )?fusejit::[A-Za-z]' ||
    nm --dynamic --defined-only --demangle "$library" | grep -E ' fusejit::(detail|cache|kernels)::' ||
    readelf --dynamic "$library" "$work/moved/bin/fusejit" | grep -F "$checkout" ||
    grep -rIF "$checkout" "$work/moved"; then
    echo "the installation exports private names, or refers to the checkout"
    exit 1
  fi
  set -- "$@" "-DCMAKE_PREFIX_PATH=$work/moved"
else
  set -- "$@" "-DFUSEJIT_SOURCE=$checkout"
fi

cmake -S "$project" -B "$work/build" --log-level=WARNING "$@"
cmake --build "$work/build"
output=$("$work/build/outside" "$checkout/examples/gpt2/deploy.json" "$work/cache")
echo "$output"
[[ $output == "8 kernels"*"should divide the 8 channels"* ]]
