"""Looks for shapes on which fusejit is slow: widths, row counts, group norm sizes and strided axes."""

import argparse
import sys
from pathlib import Path

from benchmarks import charts
from benchmarks.cases.sweep_points import all_points
from benchmarks.kernels.case import Case
from benchmarks.kernels.measure import measure, prewarm, write_results

_LARGE_BYTES = 32e6  # smaller launches are bound by latency as much as by memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="append", choices=list(charts.SWEEP_AXES), help="default: all")
    parser.add_argument("--json", type=Path, help="a file for the results")
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file for the chart")
    flags = parser.parse_args()
    points = [point for point in all_points() if point.family in (flags.family or point.family)]
    prewarm(Case(point.entry, point.shape) for point in points)

    results = []
    for family, series, entry, shape in points:
        result = {**measure(Case(entry, shape), {}), "family": family, "series": series, "shape": shape}
        results.append(result)
        ratio, _ = charts.ratios_of(result)
        if result["wrong"]:
            print(f"WRONG: {series}: {result['name']}", flush=True)
        elif result["bytes"] > _LARGE_BYTES and ratio > charts.SWEEP_AXES[family].limit:
            print(f"{ratio:.2f} times the floor: {series}: {result['name']}", flush=True)
    print(f"{len(results)} shapes")
    if flags.json:
        write_results(flags.json, results)
    if flags.chart:
        charts.draw_sweep(results, flags.chart)
    return int(any(result["wrong"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
