"""Stock programs probe the device and tear connections down, and none of that is explained."""

import pytest

from tests.middleware.ucx import check_perftest


@pytest.fixture
def log(sandbox):
    sandbox.environment["VERBENA_LOG"] = path = sandbox.home / "explanations"
    return path


@pytest.mark.parametrize(
    "command", ["ib_send_bw -F -n 50", "ib_read_lat -F -n 50", "ibv_ud_pingpong -g 0"]
)
def test_pair(sandbox, log, command):
    sandbox.run_pair(*command.split())
    assert not log.exists(), log.read_text()


@pytest.mark.parametrize("run", ["rc-tag_bw", "ud-tag_lat"])
def test_ucx(sandbox, log, run):
    check_perftest(sandbox, "ucx_perftest", run)
    assert not log.exists(), log.read_text()
