"""Measures Verbena, and prints each figure beside its target."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from bench import chart, table
from bench.benchmark import REPORTED, RestlessHostError
from bench.benchmarks import all_benchmarks
from bench.programs import with_build
from tools.launch import ProgramError


def main() -> int:
    benchmarks = {benchmark.name: benchmark for benchmark in all_benchmarks()}
    known = ", ".join(benchmarks)
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument("--rounds", type=int, default=9, help="runs of each side (default: 9)")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them, as SVG")
    parser.add_argument("--beside", type=Path, metavar="BUILD", help="compare with another build")
    options = parser.parse_args()
    if options.beside:
        benchmarks = {
            name: replace(each, target=REPORTED, against=with_build(options.beside, each.ours))
            for name, each in benchmarks.items()
        }
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := [name for name in options.names if name not in benchmarks]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {known}")

    status = 0
    results = []
    print(table.heading(options.rounds), flush=True)
    for name in options.names or benchmarks:
        try:
            for outcome in benchmarks[name].run(options.rounds):
                results.append((benchmarks[name], outcome))
                print(table.row(*results[-1]), flush=True)
        except (ProgramError, RestlessHostError) as error:
            print(f"{name} failed:\n{error}", file=sys.stderr)
            status = 1
    if options.chart:
        try:
            options.chart.write_text(chart.draw(results), encoding="utf-8")
        except OSError as error:
            parser.error(f"cannot write {options.chart}: {error.strerror}")
    return status


if __name__ == "__main__":
    sys.exit(main())
