#!/usr/bin/env bash
# Runs the Python tests twice: on the wheel with the newest PyTorch, and on an installation from a git URL with the
# oldest Python and PyTorch. It comes after scripts/test.sh, whose fake driver and emulator stand in where there is no
# GPU. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python-env.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Without bytecode, each process that a test starts takes 15 s longer to import PyTorch.
unset PYTHONDONTWRITEBYTECODE
# The tensors are small and the runs share the cores, so further threads would only spin.
export OMP_NUM_THREADS=1

test_oldest() {
  local python=$PWD/build/oldest-pytorch/bin/python
  # A repository of the working tree, so that uncommitted changes are tested too.
  local git=(git --git-dir "$work/repository" --work-tree . -c user.name=test -c user.email=test)
  git init --quiet --bare "$work/repository"
  "${git[@]}" add --all
  "${git[@]}" commit --quiet --no-gpg-sign --message test
  # Unoptimized, which builds in a third of the time.
  "$python" -m pip install --quiet --target "$work/from-git" --config-settings cmake.build-type=None \
    "fusejit[cu13] @ git+file://localhost$work/repository"
  # conda-forge's Inductor finds its headers by CONDA_PREFIX.
  CONDA_PREFIX=$PWD/build/oldest-pytorch PYTHONPATH=$work/from-git "$python" -m pytest -q -p no:cacheprovider \
    --basetemp "$work/oldest" --first-graph=1000 --graphs=20 "$@"
}

test_newest() {
  local python=$PWD/build/python-env/bin/python
  scripts/test-wheel.sh
  "$python" -m pip install --quiet --target "$work/from-wheel" "$(echo build/dist/*.whl)[cu13]"
  PYTHONPATH=$work/from-wheel "$python" -m pytest -q -p no:cacheprovider "$@"
}

test_newest "$@" &
newest=$!
# The other run is the longer, so it gets a core to itself.
{ renice -n 10 $BASHPID >/dev/null; test_oldest "$@"; } >"$work/oldest.log" 2>&1 &
oldest=$!
status=0
wait $newest || status=$?
wait $oldest || status=$?
echo "With the oldest Python and PyTorch:"
cat "$work/oldest.log"
exit $status
