"""The programs in bench/ run to their end. What they measure is no concern of a test."""

import pytest

from harness.sandbox import DEFAULT, WIRE


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("match_tags 10000 100", 1),
        ("import_mr 65536 2", 2),
        ("scale_mrs 4 4096 8", 3),
        ("scale_waiting 8 1", 2),
        ("scale_processes 3 8", 4),
        ("register_once 65536 2 8", 1),
        ("threaded_write 2", 2),
        ("post_rate ibv_wr 16 256", 1),
        ("post_rate ibv_post_send 1 256", 1),
    ],
)
def test_a_benchmark_program_prints_its_figures(sandbox, command, figures):
    name, *arguments = command.split()
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "bench" / name, *arguments))
    assert len([float(line.split()[-1]) for line in output.splitlines()]) == figures


@pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)
def test_an_idle_qp_holds_at_most_8_kib(sandbox):
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "bench/scale_qps", 1000, 1))
    assert 0 < float(dict(line.split() for line in output.splitlines())["idle"]) <= 8192
