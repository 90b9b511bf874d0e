"""Every module here lists its benchmarks in BENCHMARKS."""

import importlib
import pkgutil

from bench.benchmark import Benchmark


def all_benchmarks() -> list[Benchmark]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [each for name in names for each in importlib.import_module(name).BENCHMARKS]
