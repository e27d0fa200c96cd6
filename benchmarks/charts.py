"""The charts of the manual."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

Result: TypeAlias = dict[str, Any]


class SweepAxis(NamedTuple):
    label: str
    value: Callable[[Result], float]
    limit: float  # of time over the floor, for large tensors


SWEEP_AXES = {
    "widths": SweepAxis("width", lambda result: result["shape"][-1], 1.2),
    "rows": SweepAxis("rows", lambda result: result["shape"][0], 1.2),
    "group norm": SweepAxis("MB moved", lambda result: result["bytes"] / 1e6, 1.6),
    "strided axis": SweepAxis("length of the axis", lambda result: result["shape"][1], 1.2),
}


def ratios_of(result: Result) -> tuple[float, float]:
    """fusejit's time and the fastest peer's, over the floor. Zero stands for none."""
    times = dict(result["times_us"])
    return times.pop("fusejit", 0) / result["floor_us"], min(times.values(), default=0) / result["floor_us"]


def _figure(width: float, height: float) -> Any:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    return Figure(figsize=(width, height), layout="constrained")


def draw_comparison(results: list[Result], path: Path) -> None:
    figure = _figure(11, 4)
    axes = figure.subplots()
    ours, theirs = zip(*map(ratios_of, results), strict=True)
    places = range(len(results))
    axes.bar([place - 0.2 for place in places], ours, 0.4, label="fusejit", color="#1565c0")
    axes.bar([place + 0.2 for place in places], theirs, 0.4, label="fastest peer", color="#b0b7bd")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(places, [result["name"] for result in results], rotation=60, ha="right", rotation_mode="anchor")
    axes.set(ylabel="time / copy of the same bytes", xlim=(-0.7, len(results) - 0.3))
    axes.legend()
    figure.savefig(path)


def draw_sweep(results: list[Result], path: Path) -> None:
    figure = _figure(11, 8)
    for axes, (family, axis) in zip(figure.subplots(2, 2).flat, SWEEP_AXES.items(), strict=True):
        members = [result for result in results if result["family"] == family]
        for series in dict.fromkeys(result["series"] for result in members):
            points = [(axis.value(result), ratios_of(result)[0]) for result in members if result["series"] == series]
            axes.plot(*zip(*sorted(points), strict=True), "." if family == "group norm" else ".-", label=series)
        axes.axhline(axis.limit, color="black", linewidth=0.8, linestyle="--")
        axes.set(title=family, xscale="log", xlabel=axis.label, ylabel="time / copy of the same bytes")
        if members:  # below the axes, the legend hides no point
            axes.legend(fontsize=7, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    figure.savefig(path)


def draw_models(times: dict[str, dict[str, float]], path: Path) -> None:
    """`times` has each model's time in each way. The bars are speeds, with torch.compile's as 1."""
    bars = {
        "eager": ("eager PyTorch", "#d5d9dd"),
        "inductor": ("torch.compile", "#8b949c"),
        "fusejit_eager": ('backend="fusejit_eager"', "#7fb2ea"),
        "fusejit": ('backend="fusejit"', "#1565c0"),
    }
    figure = _figure(15, 4)
    axes = figure.subplots()
    for offset, (way, (label, color)) in enumerate(bars.items()):
        speeds = [ways["inductor"] / ways[way] for ways in times.values()]
        places = [place + (offset - 1.5) * 0.21 for place in range(len(times))]
        axes.bar_label(axes.bar(places, speeds, 0.21, label=label, color=color), fmt="%.2f", fontsize=7)
    axes.set_xticks(range(len(times)), list(times))
    axes.set(ylabel="speed of a pass / torch.compile's")
    figure.legend(loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path)


def draw_tokens(times: dict[str, dict[str, float]], path: Path) -> None:
    """`times` has each model's microseconds a token in each way."""
    bars = {
        "eager": ("eager PyTorch", "#d5d9dd"),
        "torch.compile": ("torch.compile", "#8b949c"),
        "fusejit": ("fusejit.torch.generate", "#1565c0"),
        "floor": ("the limit: reading the weights", "white"),
    }
    bars = {way: bar for way, bar in bars.items() if all(way in ways for ways in times.values())}
    figure = _figure(11, 2.4)
    for axes, (model, ways) in zip(
        figure.subplots(1, len(times), sharey=True, squeeze=False).flat, times.items(), strict=True
    ):
        labels, colors = zip(*bars.values(), strict=True)
        drawn = axes.barh(labels, [1e6 / ways[way] for way in bars], color=colors, edgecolor="#5f6b76", linewidth=0.6)
        axes.bar_label(drawn, fmt="%.0f", padding=3)
        axes.set(
            title=model,
            xlabel="tokens a second",
            xlim=(0, 1.15e6 / min(ways[way] for way in bars)),
            ylim=(len(bars) - 0.4, -0.6),
        )
    figure.savefig(path)
