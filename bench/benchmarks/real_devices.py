"""What --real costs with no layer on. Our library stands in for the system's, as it is faster than
Soft-RoCE, and so shows a cost sooner."""

from bench.benchmark import Benchmark, Probe, at_least
from bench.programs import output_of
from tools.launch import BUILD

WRITES = 10_000_000
IN_THE_SYSTEMS_PLACE = ["env", f"LD_LIBRARY_PATH={BUILD / 'lib/verbena'}"]
REAL = [BUILD / "bin/verbena", "run", "--real", "--"]


def rate(label: str, api: str, *under: object) -> Probe:
    command = [*IN_THE_SYSTEMS_PLACE, *under, BUILD / "bench/post_rate", api, 1, WRITES]
    return Probe(label, lambda: float(output_of(command)))


BENCHMARKS = [
    Benchmark(
        name,
        "M/s",
        at_least(0.95),
        ours=rate(f"--real, {api}", api, *REAL),
        against=rate("alone", api),
    )
    for name, api in [("real-post", "ibv_post_send"), ("real-post-api", "ibv_wr")]
]
