"""The time of each operation at a large size against a tenth of it, and what a QP holds."""

from bench.benchmark import Benchmark, Probe, at_most
from bench.programs import named_figure, on_one_cpu, under_verbena
from tools.launch import BUILD

PAGE, GIB = 4096, 2**30
WRITES = 200_000
USUAL_DESCRIPTORS = ["prlimit", "--nofile=1024:"]


def probe(label: str, figure: str, name: str, *arguments: int, per: float = 1) -> Probe:
    program = under_verbena(BUILD / "bench" / name, *arguments, WRITES)
    command = on_one_cpu([*USUAL_DESCRIPTORS, *program])
    return Probe(label, lambda: named_figure(command, figure) / per)


def counted(kind: str, count: int, figures: str, *arguments: int) -> list[Benchmark]:
    program = f"scale_{kind.lower()}"
    return [
        Benchmark(
            f"{kind.lower()}-{figure}",
            "ns",
            at_most(2),
            *(probe(f"{n:,} {kind}", figure, program, n, *arguments) for n in (count, count // 10)),
        )
        for figure in figures.split()
    ]


def large_mr(figure: str, unit: str, is_per_size: bool) -> Benchmark:
    probes = (
        probe(
            f"{size / GIB:.1f} GiB",
            figure,
            "scale_mrs",
            1,
            size,
            per=size / 2**20 if is_per_size else 1,
        )
        for size in (8 * GIB, 8 * GIB // 10)
    )
    return Benchmark(f"large-mr-{figure}", unit, at_most(2), *probes)


def waiting(figure: str, count: int, has_srq: bool = False) -> Probe:
    program = under_verbena(BUILD / "bench/scale_waiting", count, int(has_srq))
    return Probe(f"{count:,} QPs", lambda: named_figure(on_one_cpu(program), figure))


BENCHMARKS = [
    *counted("QPs", 10_000, "create connect post destroy"),
    Benchmark("idle-qp", "B", at_most(8192), probe("16 entries", "idle", "scale_qps", 10_000)),
    Benchmark("waiting-qps", "ns/ms", at_most(10_000), waiting("wait", 4000)),
    *(
        Benchmark(name, "ns", at_most(2), *(waiting("serve", n, has_srq) for n in (4000, 400)))
        for name, has_srq in (("waiting-qp-served", False), ("waiting-srq-served", True))
    ),
    *counted("MRs", 100_000, "register use deregister", PAGE),
    large_mr("register", "ns/MiB", is_per_size=True),
    large_mr("use", "ns", is_per_size=False),
    large_mr("deregister", "ns/MiB", is_per_size=True),
    *counted("processes", 256, "open connect post close"),
]
