"""The parts of the tooling whose mistakes would pass unseen."""

from xml.etree import ElementTree

import pytest

from bench import chart
from bench.benchmark import Benchmark, Probe, at_most
from harness.cmocka import cases_in
from harness.sandbox import Configuration
from tools import check_includes
from tools.launch import ProgramError


def test_a_comparison_is_the_median_of_interleaved_ratios():
    order = []

    def probe(label, *values):
        remaining = iter(values)
        return Probe(label, lambda: order.append(label) or next(remaining))

    [outcome] = Benchmark("", "", at_most(1), probe("a", 1, 20, 30), probe("b", 2, 5, 100)).run(3)
    assert order == list("abbaab")
    assert (outcome.ours, outcome.against, outcome.figure) == (20, 5, 0.5)


def test_near_and_far_rounds_count_apart_and_one_that_moved_is_dropped():
    # The floor is measured before, between and after the two runs of a round.
    floors = iter([60, 60, 60, 60, 60, 400, 400, 410, 400])
    values = iter([2, 99, 6])
    ours, theirs = Probe("a", lambda: next(values)), Probe("b", lambda: 2)
    near, far = Benchmark("", "", at_most(1), ours, theirs, floor=lambda: next(floors)).run(2)
    assert (near.place, near.figures, near.floors) == ("near", [1], [60])
    assert (far.place, far.figures, far.floors) == ("far", [3], [400])


def test_the_chart_puts_less_time_and_more_bandwidth_on_the_same_side():
    def result(unit, ours):
        benchmark = Benchmark("", unit, at_most(1), Probe("a", lambda: ours), Probe("b", lambda: 4))
        return benchmark, benchmark.run(1)[0]

    picture = chart.draw([result("us", 2), result("MiB/s", 8), result("us", 8)])
    dots = ElementTree.fromstring(picture).findall("{*}circle")
    quick, wide, slow = (int(dot.get("cx")) for dot in dots)
    assert slow < quick == wide


def test_a_case_that_crashed_or_was_skipped_is_no_pass():
    report = """\
[ RUN      ] good
[       OK ] good
[ RUN      ] absent
[  SKIPPED ] absent
[ RUN      ] bad
[  FAILED  ] bad
[ RUN      ] crash
"""
    assert cases_in(report) == {
        "passed": ["good"],
        "skipped": ["absent"],
        "failed": ["bad", "crash"],
    }


def test_a_hung_program_is_ended_and_reported(sandbox):
    program = sandbox.start(["sh", "-c", "echo so far; sleep 600"])
    program.wait_for_output("so far")
    with pytest.raises(ProgramError, match=r"so far\n\[status -9\]"):
        program.wait(timeout=0)


@pytest.mark.parametrize("configuration", [Configuration(denied=True)], ids=str)
def test_the_sandbox_is_unprivileged_and_denies_calls(sandbox):
    program = sandbox.verbena_run("sh", "-c", "id -u; grep Seccomp: /proc/self/status")
    uid, _, seccomp_mode = sandbox.output(program).split()
    assert int(uid) != 0
    assert seccomp_mode == "2"


@pytest.mark.parametrize("configuration", [Configuration(tsan=True)], ids=str)
@pytest.mark.parametrize("library", ["libibverbs.so", "librdmacm.so", "libverbena-dat.so"])
def test_the_sanitizer_sees_into_the_library(sandbox, library):
    assert "__tsan_write8" in sandbox.output(["nm", "-D", sandbox.libraries / library])


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("verbs", '"base/list.h"', True),
        ("verbs", '"verbs/own.h"', True),
        ("verbs", "<infiniband/verbs.h>", True),
        ("link", '"link/local/local.h"', True),
        ("link/local", '"link/link.h"', False),
        ("base", '"verbs/own.h"', False),
        ("base", "<verbs/own.h>", False),
        ("base", '"base/../verbs/own.h"', False),
        ("link/local", '"link/roce/packet.h"', False),
        ("verbs", '"own.h"', False),
        ("unlisted", "<stdio.h>", False),
    ],
)
def test_folders_include_downwards_only(tmp_path, folder, header, allowed):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "file.c").write_text(f"#include {header}\n")
    assert len(list(check_includes.problems(tmp_path))) == (0 if allowed else 1)
