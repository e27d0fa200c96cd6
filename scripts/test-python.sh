#!/usr/bin/env bash
# Installs the Python package from a git URL and from a wheel, and tests each installation, the second with the
# newest and the oldest PyTorch. It comes after scripts/test.sh, whose fake driver and emulator stand in where there
# is no GPU. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
python=$PWD/build/python-env/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Without bytecode, each process that a test starts takes 15 s longer to import PyTorch.
unset PYTHONDONTWRITEBYTECODE
# The tensors are small and the runs share the cores, so further threads would only spin.
export OMP_NUM_THREADS=1

# A repository of the working tree, so that uncommitted changes are tested too.
git=(git --git-dir "$work/repository" --work-tree . -c user.name=test -c user.email=test)
git init --quiet --bare "$work/repository"
"${git[@]}" add --all
"${git[@]}" commit --quiet --no-gpg-sign --message test

# pip keeps the wheel that it builds for a commit.
"$python" -m pip install --quiet --cache-dir "$work/pip" --target "$work/from-git" \
  --config-settings cmake.build-type="${BUILD_TYPE:-Release}" "git+file://$work/repository@$("${git[@]}" rev-parse HEAD)"
"$python" -m pip install --quiet --target "$work/from-wheel" "$(find "$work/pip" -name 'fusejit-*.whl')[cu13]"

PYTHONPATH=$work/from-git "$python" -m pytest -q -p no:cacheprovider tests/python/package/test_installation.py \
  -k "not nvrtc"
export PYTHONPATH=$work/from-wheel
# conda-forge's Inductor finds its headers by CONDA_PREFIX. The other run is the longer, so it gets a core to itself.
CONDA_PREFIX=$PWD/build/oldest-pytorch nice build/oldest-pytorch/bin/python -m pytest -q -p no:cacheprovider \
  --basetemp "$work/oldest" --ignore tests/python/package/test_installation.py \
  --first-graph=1000 --graphs=20 "$@" >"$work/oldest.log" 2>&1 &
oldest=$!
status=0
"$python" -m pytest -q -p no:cacheprovider "$@" || status=$?
wait $oldest || status=$?
echo "With the oldest PyTorch:"
cat "$work/oldest.log"
exit $status
