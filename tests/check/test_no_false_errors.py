"""Correct programs behave under --check as without it, and get no error."""

import json

import pytest

from harness.cm import rping_pair, run_cm_pair
from tests.middleware.hosts import move_to_new_host
from tests.middleware.test_libfabric import run_pingpong
from tests.middleware.ucx import check_perftest
from tools.launch import LOOPBACK

CHECK_FAILED = 99
# What these suites do on purpose, and a card would not bear.
TRUE_ERRORS = {
    "verbs/test_qp_states": {"not-portable"},
    "cm/test_connections": {"not-portable"},
    "extended/test_post_api": {"missing-fence"},
    "cm/test_addresses": {"inherited-object"},
    "cm/test_endpoints": {"inherited-object"},
}


@pytest.fixture(autouse=True)
def findings(sandbox, request):
    """Checks every run. An error would fail it, as the helpers require status 0."""
    suite = request.getfixturevalue("suite") if "suite" in request.fixturenames else None
    sandbox.environment["VERBENA_REPORT"] = report = sandbox.home / "report.json"
    yield lambda: json.loads(report.read_text())["findings"]
    found = json.loads(report.read_text())["findings"]
    errors = {each["check"] for each in found if each["severity"] == "error"}
    assert errors == TRUE_ERRORS.get(suite, set())


@pytest.mark.parametrize(
    "command",
    [
        "ib_send_lat -s 4096",
        "ib_send_bw -b",
        "ib_send_bw -c UD",
        "ib_write_lat -s 4096",
        "ib_write_bw -b",
        "ib_atomic_bw",
    ],
)
def test_perftest(sandbox, command):
    sandbox.run_pair(*command.split(), "-F", "-n", 300)


def test_perftest_through_librdmacm(sandbox):
    program = ["ib_write_bw", "-R", "-F", "-n", 300]
    run_cm_pair(sandbox, program, [*program, LOOPBACK])


@pytest.mark.parametrize("kind", ["rc", "ud", "srq"])
def test_pingpong(sandbox, kind):
    sandbox.run_pair(f"ibv_{kind}_pingpong", "-g", 0, "-e", "-n", 50)


@pytest.mark.parametrize("link", ["auto", "wire"])
def test_rping(sandbox, link):
    sandbox.environment["VERBENA_LINK"] = link
    rping_pair(sandbox, LOOPBACK)


@pytest.mark.parametrize("run", ["rc-tag_lat", "rc-tag_bw", "rc-ucp_put_bw", "ud-tag_bw"])
def test_ucx(sandbox, run):
    check_perftest(sandbox, "ucx_perftest", run)


@pytest.mark.parametrize("endpoint", ["msg", "rdm"])
def test_libfabric(sandbox, endpoint):
    move_to_new_host(sandbox)
    run_pingpong(sandbox, endpoint, 1 << 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite",
    [
        "verbs/test_qp_states",
        "verbs/test_srq",
        "verbs/test_threads",
        "extended/test_domains",
        "extended/test_extended_cq",
        "extended/test_post_api",
        "extended/test_tags",
        "extended/test_windows",
        "ethernet/test_rss",
        "cm/test_addresses",
        "cm/test_connections",
        "cm/test_endpoints",
    ],
)
def test_our_suites_pass_and_each_refusal_has_a_reason(sandbox, findings, suite):
    result = sandbox.run(sandbox.verbena_run(sandbox.build / "tests" / suite))
    assert result.status == (CHECK_FAILED if suite in TRUE_ERRORS else 0), str(result)
    refusals = [found["message"] for found in findings() if found["check"] == "refused"]
    assert [message for message in refusals if "): " not in message] == []
