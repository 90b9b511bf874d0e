"""`verbena run --stats`."""

import json

import pytest

from harness.refusal import SETUP, USAGE, assert_refused
from tests.middleware.traffic import KINDS, Traffic

NOTHING = {kind: {"requests": 0, "bytes": 0} for kind in KINDS}


def counts(report):
    return {kind: report[kind] for kind in KINDS}


def test_each_process_adds_its_own_line(sandbox):
    script = 'cd / && "$0" && "$0" && true'
    program = sandbox.build / "tests/tools/send_to_self"
    sandbox.output(sandbox.verbena_run("sh", "-c", script, program, flags=["--stats", "report"]))
    first, second = map(json.loads, (sandbox.home / "report").read_text().splitlines())
    assert first["pid"] != second["pid"]
    for report in first, second:
        assert report["program"] == "send_to_self"
        assert counts(report) == NOTHING | {"send": {"requests": 1, "bytes": 8}}


@pytest.mark.parametrize("kind", KINDS)
def test_requests_count_by_kind_for_the_process_that_posts_them(sandbox, kind):
    traffic = Traffic(sandbox)
    size, flags = (8, []) if kind == "atomic" else (100, ["-s", 100])
    sandbox.run_pair(f"ib_{kind}_bw", "-F", "-n", 50, *flags)
    client = NOTHING | {kind: {"requests": 50, "bytes": 50 * size}}
    assert [counts(report) for report in traffic.reports()] in (
        [client, NOTHING],
        [NOTHING, client],
    )


def test_ended_threads_count_and_a_child_starts_from_nothing(sandbox):
    traffic = Traffic(sandbox)
    sandbox.output(sandbox.verbena_run(sandbox.build / "tests/tools/send_to_self", "everywhere"))
    assert [report["send"]["requests"] for report in traffic.reports()] == [1, 1, 4]


def test_any_program_name_gives_valid_json(sandbox):
    traffic = Traffic(sandbox)
    program = sandbox.home / 'a"b\\c\n'
    program.symlink_to(sandbox.build / "tests/tools/send_to_self")
    sandbox.output(sandbox.verbena_run(program))
    assert [report["program"] for report in traffic.reports()] == ["a?b?c?"]


@pytest.mark.parametrize(("path", "status"), [("/missing/report", SETUP), ("", USAGE)])
def test_an_unusable_file_is_refused_at_the_start(sandbox, path, status):
    result = sandbox.run(sandbox.verbena_run("echo", "ran", flags=["--stats", path]))
    assert_refused(result, status, path or "--stats")
