"""Times fusejit beside the copy floor and its peers, and prints a Markdown table."""

import argparse
import fnmatch
import json
import sys
from pathlib import Path
from typing import Any

import charts
from cases import Case, geometric_mean
from measure import measure, prewarm, write_results
from peers import LIBRARIES


def _row(result: dict[str, Any], libraries: list[str]) -> str:
    times, floor = result["times_us"], result["floor_us"]
    cells = [result["name"], f"{result['bytes'] / 1e6:.2f}", f"{floor:.2f}"]
    cells += [f"{times[name]:.2f}" if name in times else "WRONG" * (name in result["wrong"]) for name in libraries]
    cells += [f"{ratio:.3f}" if ratio else "" for ratio in charts.ratios_of(result)]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", help="a case's name, or a pattern such as 'gn.*'; may be repeated")
    parser.add_argument("--peer", action="append", choices=list(LIBRARIES)[1:], help="default: all that are installed")
    parser.add_argument("--json", type=Path, help="a file for the results")
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file for the chart")
    flags = parser.parse_args()

    entries = json.loads(Path(__file__).with_name("workloads.json").read_text())["ops"]
    names = [entry["name"] for entry in entries]
    for pattern in flags.op or ():
        if not fnmatch.filter(names, pattern):
            parser.error(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
    cases = [Case(entry) for entry in entries if any(fnmatch.fnmatch(entry["name"], op) for op in flags.op or "*")]
    libraries = ["fusejit", *flags.peer] if flags.peer else list(LIBRARIES)
    prewarm(cases)

    print(f"| case | MB | floor | {' | '.join(libraries)} | fusejit / floor | fastest peer / floor |")
    print("|---" + "|--:" * (len(libraries) + 4) + "|")
    results = []
    for case in cases:
        results.append(measure(case, libraries))
        print(_row(results[-1], libraries), flush=True)
        if flags.json:
            write_results(flags.json, results)
    for label, ratios in zip(
        ("fusejit", "fastest peer"), zip(*map(charts.ratios_of, results), strict=True), strict=True
    ):
        if all(ratios):
            print(f"geometric mean over the floor, {label}: {geometric_mean(list(ratios)):.3f}")
    if flags.chart:
        charts.draw_comparison(results, flags.chart)
    return int(any("fusejit" in result["wrong"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
