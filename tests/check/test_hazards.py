"""What --check finds in the twins of test_hazards.c, on both links."""

import json
from fnmatch import fnmatchcase

import pytest

from harness.cmocka import cases_in

FENCE = "error missing-fence: {}: request * {} the outstanding {} *".format
UNMAPPED = "error unmapped-memory: ibv_post_recv: 8 bytes at * were unmapped while registered*"
EARLY = "error early-deregistration: ibv_dereg_mr was called while request * on {}*".format
SLEPT = "error lost-wakeup: {} slept on the channel of an armed CQ that is not empty*".format
DROPPED = "warning dropped-message: * {} * was dropped*: the receiver had no receive posted".format
FINDINGS = {
    "write_over_what_is_being_read": FENCE("ibv_post_send", "changes the remote bytes of", "READ"),
    "write_of_an_atomics_result": FENCE("ibv_post_send", "sends the result of", "atomic"),
    "unfenced_batch": FENCE("ibv_wr_complete", "changes the remote bytes of", "READ"),
    "inline_copy_of_a_read": FENCE("ibv_post_send", "copies inline the result of", "READ"),
    "changed_destination": "error changed-buffer: the destination of READ * changed before *",
    "deregistered_source": EARLY("QP"),
    "deregistered_receive_of_an_srq": EARLY("an SRQ"),
    "block_that_was_freed": UNMAPPED,
    "block_that_was_reallocated": UNMAPPED,
    "block_that_was_purged": UNMAPPED,
    "mapping_that_was_purged": UNMAPPED,
    "sleep_in_poll": SLEPT("poll"),
    "sleep_in_select": SLEPT("select"),
    "sleep_in_epoll": SLEPT("epoll_wait"),
    "context_of_the_parent": "error inherited-object: ibv_alloc_pd was given the context of *",
    "dropped_uc_message": DROPPED("UC"),
    "dropped_ud_message": DROPPED("UD"),
    "long_rnr_wait": "warning rnr-wait: * would not try again for 10* min_rnr_timer is 20",
    "changed_buffer_after_sqe": "error changed-buffer: the buffer of request *",
    "destruction_of_a_busy_cq": "note refused: ibv_destroy_cq failed (Device or resource busy)*",
}
# On the wire a READ's result is watched only if it comes within milliseconds.
CASES = [
    (case, link)
    for case in FINDINGS
    for link in ("auto", "wire")
    if (case, link) != ("changed_destination", "wire")
]


def run(sandbox, case, link, flags=(), **variables):
    """Returns the cases that passed, and the findings."""
    program = sandbox.build / "tests/check/test_hazards"
    flags = ["--report", "report.json", "--link", link, *flags]
    result = sandbox.run(sandbox.verbena_run(program, case, flags=flags), **variables)
    found = json.loads((sandbox.home / "report.json").read_text())["findings"]
    lines = ["{severity} {check}: {message}".format(**finding) for finding in found]
    return sorted(cases_in(result.stdout)["passed"]), lines


@pytest.mark.parametrize("link", ["auto", "wire"])
def test_nothing_is_found_in_the_fixed_twins(sandbox, link):
    assert run(sandbox, "*", link) == (sorted(FINDINGS), [])


@pytest.mark.parametrize(("case", "link"), CASES)
def test_a_buggy_twin(sandbox, case, link):
    passed, found = run(sandbox, case, link, BUGGY=1)
    assert passed == [case]
    assert found
    assert [line for line in found if not fnmatchcase(line, FINDINGS[case])] == []


@pytest.mark.parametrize("link", ["auto", "wire"])
def test_a_drop_counts_in_the_statistics(sandbox, link):
    run(sandbox, "dropped_ud_message", link, ["--stats", "stats.json"], BUGGY=1)
    assert '"refused":1' in (sandbox.home / "stats.json").read_text().replace(" ", "")


def test_free_and_poll_are_intercepted_only_under_check(sandbox):
    for flags in ([], ["--check"]):
        result = sandbox.run(sandbox.verbena_run("cat", "/proc/self/maps", flags=flags)).check()
        assert ("libverbena-watch.so" in result.stdout) == bool(flags)
