"""The distribution's UCX."""

import pytest

from harness.sandbox import Configuration
from tests.middleware.ucx import RUNS, check_perftest


@pytest.mark.parametrize("run", RUNS)
def test_perftest(sandbox, run):
    check_perftest(sandbox, "ucx_perftest", run)


@pytest.mark.parametrize("configuration", [Configuration("copy", denied=True)], ids=str)
@pytest.mark.parametrize("run", ["rc-tag_bw", "ud-tag_bw"])
def test_perftest_in_a_strict_container(sandbox, run):
    check_perftest(sandbox, "ucx_perftest", run)
