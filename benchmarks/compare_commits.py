"""Tells whether a change needs a GPU: lists the kernels whose instructions differ between two commits, and the launches
whose grid or arguments do. The exit status is 1 if there are any. The cases are those of the older commit.
"""

import argparse
import fnmatch
import json
import math
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.cases.sweep_points import all_points

_ROOT = Path(__file__).resolve().parent.parent
_WORK = _ROOT / "build" / "compare"
# Patterns, since the older commit may keep a file in another folder.
_CONFIGS = (
    "benchmarks/**/*.json",
    "tests/kernels/cases.json",
    "tools/trials/sample.json",
    "tests/python/emulated.json",
)
_TARGETS = [80, 90, 120]
_ELEMENTS = (1e3, 1e6, 5e7)  # of the launches of an entry with -1 sizes


def _run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=_ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def _source_of(commit: str) -> Path:
    folder = _WORK / _run("git", "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
    if not folder.exists():
        _WORK.mkdir(parents=True, exist_ok=True)
        _run("git", "archive", "--output", _WORK / "source.tar", folder.name)
        shutil.unpack_archive(_WORK / "source.tar", folder)
    return folder


def _build_fingerprint(source: Path) -> Path:
    build = source / "build"
    if not (build / "CMakeCache.txt").exists():
        _run("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None")
    subprocess.run(["cmake", "--build", build, "--target", "fingerprint"], check=True, stdout=sys.stderr)
    return build / "tests" / "fingerprint"


def _shapes_of(declared: list[int]) -> list[list[int]]:
    if -1 not in declared:
        return [declared]
    fixed = max(math.prod(size for size in declared if size != -1), 1)
    sizes = {math.ceil((elements / fixed) ** (1 / declared.count(-1))) for elements in _ELEMENTS}
    sizes |= {math.ceil(size / 16) * 16 for size in sizes}  # whole packs
    return [[given if size == -1 else size for size in declared] for given in sorted(sizes)]


def _cases(source: Path, fingerprint: Path, random_mixes: int) -> Iterator[dict[str, Any]]:
    entries = json.loads(_run(fingerprint, str(random_mixes)))
    for config in (path for pattern in _CONFIGS for path in source.glob(pattern)):
        text = re.sub(r"^\s*//.*", "", config.read_text(encoding="utf-8"), flags=re.MULTILINE)
        entries += [{**entry, "name": f"{config.stem}.{entry['name']}"} for entry in json.loads(text)["ops"]]
    for entry in entries:
        yield {"entry": entry, "targets": _TARGETS, "shapes": _shapes_of(entry["shape"])}
    for point in all_points():
        entry = {**point.entry, "name": f"sweep.{point.series}, {point.entry['name']}"}
        yield {"entry": entry, "targets": [90], "shapes": [point.shape]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="default: the working tree")
    parser.add_argument("--op", default="*", help="a pattern of names, such as 'workloads.ln.*' or 'sweep.*'")
    parser.add_argument("--random", type=int, default=16, help="how many random test cases; the GPU tests run 450")
    flags = parser.parse_args()
    sources = [_source_of(flags.old), _source_of(flags.new) if flags.new else _ROOT]
    programs = [_build_fingerprint(source) for source in sources]

    cases = _cases(sources[0], programs[0], flags.random)
    chosen = [case for case in cases if fnmatch.fnmatchcase(case["entry"]["name"], flags.op)]
    if not chosen:
        parser.error(f"no op matches {flags.op}")
    (_WORK / "cases.json").write_text(json.dumps(chosen), encoding="utf-8")
    old, new = (json.loads(_run(program, _WORK / "cases.json", _WORK / "cache")) for program in programs)

    names = sorted(old.keys() | new.keys())
    changed = [name for name in names if old.get(name) != new.get(name)]
    for name in changed:
        print(f"{name}\n  was {old.get(name, 'absent')}\n  is  {new.get(name, 'absent')}")
    for plural, mark in (("kernels", ": kernel "), ("launches", " launch on ")):
        print(f"{sum(mark in name for name in changed)} of {sum(mark in name for name in names)} {plural} differ")
    return int(bool(changed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:  # the command has said why
        print(f"{error.cmd[0]} failed", file=sys.stderr)
        sys.exit(2)
