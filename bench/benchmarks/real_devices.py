"""What --real costs with no layer on. Our library stands in for the system's, as it is faster than
Soft-RoCE, and so shows a cost sooner."""

from bench.benchmark import Benchmark, Probe, at_least
from bench.programs import measured_build, output_of, verbena
from tools.launch import BUILD

WRITES = 10_000_000


def rate(label: str, api: str, is_real: bool) -> Probe:
    def measure() -> float:
        in_the_systems_place = ["env", f"LD_LIBRARY_PATH={measured_build() / 'lib/verbena'}"]
        under = verbena("run", "--real", "--") if is_real else []
        program = [BUILD / "bench/post_rate", api, 1, WRITES]
        return float(output_of([*in_the_systems_place, *under, *program]))

    return Probe(label, measure)


BENCHMARKS = [
    Benchmark(
        name,
        "M/s",
        at_least(0.95),
        ours=rate(f"--real, {api}", api, is_real=True),
        against=rate("alone", api, is_real=False),
    )
    for name, api in [("real-post", "ibv_post_send"), ("real-post-api", "ibv_wr")]
]
