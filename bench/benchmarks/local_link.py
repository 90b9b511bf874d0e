"""Two processes on one host, beside UCX over shared memory."""

from functools import partial

from bench.benchmark import REPORTED, Benchmark, at_least, at_most
from bench.programs import (
    BANDWIDTH,
    LATENCY,
    MESSAGE_RATE,
    cache_line_round_trip,
    in_mode,
    perftest,
    ucx_shared_memory,
)

SMALL, LARGE = 8, 64 * 1024
# The kernel's copies are this much slower, roughly.
FEWER_COPIES = 5

COMPARISONS = [
    ("write-latency", "ib_write_lat", "ucp_put_lat", LATENCY, SMALL, 500_000, at_most(1.25)),
    ("send-latency", "ib_send_lat", "tag_lat", LATENCY, SMALL, 500_000, at_most(1)),
    ("write-bandwidth", "ib_write_bw", "ucp_put_bw", BANDWIDTH, LARGE, 200_000, at_least(0.95)),
    ("read-bandwidth", "ib_read_bw", "ucp_put_bw", BANDWIDTH, LARGE, 200_000, at_least(0.95)),
    ("send-bandwidth", "ib_send_bw", "tag_bw", BANDWIDTH, LARGE, 100_000, at_least(3)),
    ("send-rate", "ib_send_bw", "tag_bw", MESSAGE_RATE, SMALL, 3_000_000, at_least(1.5)),
]


BENCHMARKS = [
    *(
        Benchmark(
            name,
            quantity.unit,
            target,
            ours=perftest(tool, quantity, size, iterations),
            against=ucx_shared_memory(test, quantity, size, iterations),
            floor=cache_line_round_trip if size == SMALL else None,
        )
        for name, tool, test, quantity, size, iterations, target in COMPARISONS
    ),
    *(
        Benchmark(
            f"copy-{name}",
            quantity.unit,
            REPORTED,
            ours=perftest(
                tool, quantity, size, iterations // FEWER_COPIES, partial(in_mode, "copy")
            ),
            against=ucx_shared_memory(test, quantity, size, iterations),
        )
        for name, tool, test, quantity, size, iterations, _ in COMPARISONS
    ),
]
