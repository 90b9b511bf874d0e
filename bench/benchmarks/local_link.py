"""Two processes on one host, beside UCX over shared memory."""

from bench.benchmark import Benchmark, at_least, at_most
from bench.programs import BANDWIDTH, LATENCY, MESSAGE_RATE, perftest, ucx_shared_memory

SMALL, LARGE = 8, 64 * 1024

BENCHMARKS = [
    Benchmark(
        name,
        quantity.unit,
        target,
        ours=perftest(tool, quantity, size, iterations),
        against=ucx_shared_memory(test, quantity, size, iterations),
    )
    for name, tool, test, quantity, size, iterations, target in [
        ("write-latency", "ib_write_lat", "ucp_put_lat", LATENCY, SMALL, 500_000, at_most(2)),
        ("send-latency", "ib_send_lat", "tag_lat", LATENCY, SMALL, 500_000, at_most(2)),
        ("write-bandwidth", "ib_write_bw", "ucp_put_bw", BANDWIDTH, LARGE, 200_000, at_least(0.8)),
        ("send-bandwidth", "ib_send_bw", "tag_bw", BANDWIDTH, LARGE, 100_000, at_least(2)),
        ("send-rate", "ib_send_bw", "tag_bw", MESSAGE_RATE, SMALL, 3_000_000, at_least(0.5)),
    ]
]
