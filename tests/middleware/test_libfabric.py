"""The distribution's libfabric, with its verbs provider."""

import pytest

from tests.middleware.hosts import NETWORKS, move_to_new_host
from tests.middleware.traffic import Traffic
from tools.launch import LOOPBACK, finish_pair

CONTROL_PORT = 47592  # fi_pingpong's default, and free in a new namespace. linger.c has it too.
ITERATIONS = 20
SIZES = {"msg": 1 << 16, "dgram": 1 << 10, "rdm": 1 << 20}


def run_pingpong(sandbox, endpoint, size):
    command = sandbox.verbena_run(
        "fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", ITERATIONS, "-S", size
    )
    if endpoint == "rdm":
        command = ["env", f"LD_PRELOAD={sandbox.build}/tests/middleware/linger.so", *command]
    server = sandbox.start(command)
    server.wait_for_listener(CONTROL_PORT)
    return finish_pair(server, sandbox.start([*command, LOOPBACK]))


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("endpoint", SIZES)
def test_pingpong(sandbox, endpoint, network):
    move_to_new_host(sandbox, NETWORKS[network])
    traffic = Traffic(sandbox)
    size = SIZES[endpoint]
    for result in run_pingpong(sandbox, endpoint, size):
        assert f"={ITERATIONS} " in result.stdout
        assert result.stderr == ""
    assert traffic.total("bytes") >= 2 * ITERATIONS * size
