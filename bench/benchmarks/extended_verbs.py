"""Tag matching and import at two scales, and the two posting APIs. The programs are in bench/."""

from statistics import median

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import on_one_cpu, output_of, under_verbena
from tools.launch import BUILD

MESSAGES = 500_000
IMPORTERS = 21
WRITES = 2_000_000


def program(label: str, name: str, *arguments: object) -> Probe:
    """A run's value is the median of the numbers that the program prints, pinned to one CPU."""

    def measure() -> float:
        command = on_one_cpu(under_verbena(BUILD / "bench" / name, *arguments))
        return median(map(float, output_of(command).split()))

    return Probe(label, measure)


BENCHMARKS = [
    Benchmark(
        "tag-matching",
        "ns",
        at_most(2),
        ours=program("10,000 tags", "match_tags", 10_000, MESSAGES),
        against=program("10 tags", "match_tags", 10, MESSAGES),
    ),
    Benchmark(
        "import-mr",
        "us",
        at_most(2),
        ours=program("1 GiB", "import_mr", 2**30, IMPORTERS),
        against=program("4 KiB", "import_mr", 4096, IMPORTERS),
    ),
    *(
        Benchmark(
            name,
            "M/s",
            at_least(1),
            ours=program(f"ibv_wr_*, {batch} a call", "post_rate", "ibv_wr", batch, WRITES),
            against=program("ibv_post_send", "post_rate", "ibv_post_send", batch, WRITES),
        )
        for name, batch in [("post-api", 1), ("post-api-batch", 16)]
    ),
]
