"""Comparisons as an SVG chart: how many times as fast as its peer each of ours is."""

from collections.abc import Iterator, Sequence
from html import escape
from math import ceil, floor, log2
from statistics import median

from bench.benchmark import Benchmark, Outcome

WIDTH, LEFT, RIGHT, TOP, ROW, BOTTOM = 760, 330, 730, 44, 30, 48
INK, FAINT, FASTER, SLOWER = "#222", "#ddd", "#2a7f62", "#b5541c"
TIME_UNITS = ("ns", "us", "ms")


def _speed_ups(benchmark: Benchmark, outcome: Outcome) -> list[float]:
    return [1 / ratio if benchmark.unit in TIME_UNITS else ratio for ratio in outcome.figures]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    ends = f'x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def _shapes(rows: Sequence[tuple[str, list[float]]]) -> Iterator[str]:
    powers = [0, *(log2(value) for _, values in rows for value in values)]
    least, most = floor(min(powers) - 0.1), ceil(max(powers) + 0.1)
    end = TOP + ROW * len(rows)

    def x_of(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * (log2(value) - least) / (most - least)

    yield _text(WIDTH / 2, 22, "Verbena's speed over its peer's: median and range", "middle")
    for tick in (2.0**power for power in range(least, most + 1)):
        yield _line(x_of(tick), TOP, x_of(tick), end, INK if tick == 1 else FAINT)
        yield _text(x_of(tick), end + 18, f"{tick:g}x", "middle")
    yield _text(x_of(1) + 6, end + 38, "faster \N{RIGHTWARDS ARROW}", "start")
    for index, (label, values) in enumerate(rows):
        y, middle = TOP + ROW * (index + 0.5), median(values)
        colour = FASTER if middle >= 1 else SLOWER
        yield _text(LEFT - 12, y + 4, label, "end")
        yield _line(x_of(min(values)), y, x_of(max(values)), y, colour, 2)
        yield f'<circle cx="{x_of(middle):.0f}" cy="{y:.0f}" r="5" fill="{colour}"/>'


def draw(results: Sequence[tuple[Benchmark, Outcome]]) -> str:
    """Leaves out the benchmarks that have no peer."""
    rows = [
        (
            ", ".join(
                filter(None, [f"{benchmark.ours.label} / {benchmark.against.label}", outcome.place])
            ),
            _speed_ups(benchmark, outcome),
        )
        for benchmark, outcome in results
        if benchmark.against
    ]
    size = f'width="{WIDTH}" height="{TOP + ROW * len(rows) + BOTTOM}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *_shapes(rows), "</svg>\n"])
