"""Times fusejit beside the copy floor and its peers, and prints a Markdown table."""

import argparse
import fnmatch
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import charts
from benchmarks.kernels.case import Case
from benchmarks.kernels.libraries.installed import LIBRARIES, processes_of
from benchmarks.kernels.measure import measure, prewarm, write_results

_WORKLOADS = Path(__file__).parents[1] / "cases" / "workloads.json"


def _cell(result: dict[str, Any], library: str) -> str:
    ways = result["ways"][library]
    if time := result["times_us"].get(library):
        return f"{time:.2f}" + "†" * any(way["label"] for way in ways if way["time_us"] == time)
    return "WRONG" if library in result["wrong"] else "FAILED" * any(way["error"] for way in ways)


def _row(result: dict[str, Any]) -> str:
    cells = [result["name"], f"{result['bytes'] / 1e6:.2f}", f"{result['floor_us']:.2f}"]
    cells += [_cell(result, library) for library in result["ways"]]
    cells += [f"{ratio:.3f}" if ratio else "" for ratio in charts.ratios_of(result)]
    return f"| {' | '.join(cells)} |"


def _notes(result: dict[str, Any]) -> Iterator[str]:
    """What the case's row cannot show: the kernels of a chain, ways that are not comparable, and failures."""
    for library, ways in result["ways"].items():
        for way in ways:
            subject = f"{library} on {result['name']}" + (f" ({way['label']})" if way["label"] else "")
            if way["error"]:
                yield f"FAILED {subject}: {way['error']}"
            elif way["wrong"]:
                yield f"WRONG {subject}: {', '.join(way['wrong'])}"
            elif not way["comparable"]:
                yield f"Not in the table: {subject}: {way['time_us']:.2f}"
            elif way["label"] and way["time_us"] == result["times_us"][library]:
                yield f"† {subject}"


def main() -> int:
    installed = list(LIBRARIES)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=_WORKLOADS, help="default: benchmarks/cases/workloads.json")
    parser.add_argument("--op", action="append", help="a case's name, or a pattern such as 'gn.*'; may be repeated")
    parser.add_argument(
        "--peer", action="extend", nargs="*", choices=installed, help="none or several; default: all that are installed"
    )
    parser.add_argument("--json", type=Path, help="a file for the results")
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file for the chart")
    flags = parser.parse_args()

    entries = json.loads(flags.config.read_text())["ops"]
    names = [entry["name"] for entry in entries]
    for pattern in flags.op or ():
        if not fnmatch.filter(names, pattern):
            parser.error(f"no case matches {pattern!r}; the cases are {', '.join(names)}")
    cases = [Case(entry) for entry in entries if any(fnmatch.fnmatch(entry["name"], op) for op in flags.op or "*")]
    peers = installed if flags.peer is None else list(dict.fromkeys(flags.peer))
    libraries = ["fusejit", *peers]
    prewarm(cases)

    print(f"| case | MB | floor | {' | '.join(libraries)} | fusejit / floor | fastest peer / floor |")
    print("|---" + "|--:" * (len(libraries) + 4) + "|")
    results = []
    with processes_of(peers, cases[0]) as processes:
        for case in cases:
            results.append(measure(case, processes))
            print(_row(results[-1]), flush=True)
            if flags.json:
                write_results(flags.json, results)
    print("", *(f"- {note}" for result in results for note in _notes(result)), sep="\n")
    for label, ratios in zip(
        ("fusejit", "fastest peer"), zip(*map(charts.ratios_of, results), strict=True), strict=True
    ):
        if all(ratios):
            print(f"geometric mean over the floor, {label}: {statistics.geometric_mean(ratios):.3f}")
    if flags.chart:
        charts.draw_comparison(results, flags.chart)
    return int(any("fusejit" in result["wrong"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
