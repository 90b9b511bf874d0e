"""The programs in bench/ run to their end. What they measure is no concern of a test."""

import pytest


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("match_tags 10000 100", 1),
        ("import_mr 65536 2", 2),
        ("post_rate ibv_wr 16 256", 1),
        ("post_rate ibv_post_send 1 256", 1),
    ],
)
def test_a_benchmark_program_prints_its_figures(sandbox, command, figures):
    name, *arguments = command.split()
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "bench" / name, *arguments))
    assert len([float(line) for line in output.splitlines()]) == figures
