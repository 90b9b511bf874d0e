"""The results as a Markdown table, a row at a time."""

import os
import platform
import re
from pathlib import Path
from statistics import median

from bench.benchmark import REPORTED, Benchmark, Outcome

WIDTHS = {
    "Benchmark": 21,
    "Ours": 33,
    "Against": 28,
    "Median (range)": 22,
    "Target": 16,
    "Met": 3,
}


def _row(cells: list[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, WIDTHS.values(), strict=True))
    return f"| {' | '.join(padded)} |"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def heading(rounds: int) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return "\n".join(
        [
            f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
            f"Linux {platform.release()}, uid {os.geteuid()}. Rounds: {rounds}.",
            "",
            _row(list(WIDTHS)),
            _row(["-" * width for width in WIDTHS.values()]),
        ]
    )


def row(benchmark: Benchmark, outcome: Outcome) -> str:
    against, suffix = "", f" {benchmark.unit}"
    if benchmark.against and outcome.against is not None:
        against = f"{benchmark.against.label}: {_number(outcome.against)} {benchmark.unit}"
        suffix = "x"
    spread = f"{_number(min(outcome.figures))}-{_number(max(outcome.figures))}"
    is_met = benchmark.target.is_met_by(outcome.figure)
    verdict = [f"{benchmark.target.words}{suffix}", "yes" if is_met else "NO"]
    name = benchmark.name
    if outcome.place:
        name += f", {outcome.place} ({len(outcome.floors)} rounds, {median(outcome.floors):.0f} ns)"
    return _row(
        [
            name,
            f"{benchmark.ours.label}: {_number(outcome.ours)} {benchmark.unit}",
            against,
            f"{_number(outcome.figure)}{suffix} ({spread})",
            *(["", ""] if benchmark.target is REPORTED else verdict),
        ]
    )
