"""Runs each cmocka suite, tests/FOLDER/test_NAME.c, in each configuration."""

from dataclasses import replace
from pathlib import Path

import pytest

from harness.cmocka import cases_in
from harness.sandbox import RUNNER_IS_ROOT, WAYS_TO_REACH_MEMORY, Configuration

TESTS = Path(__file__).parent


def configurations_for(folder):
    # Making connections does not depend on how memory is reached.
    if folder == "cm":
        return [Configuration(), Configuration(sanitized=True)]
    configurations = [*WAYS_TO_REACH_MEMORY, Configuration(sanitized=True)]
    if folder == "memory":
        configurations.append(Configuration("share"))
        # Root has a full userfaultfd, and so shares pages that others leave in place.
        if RUNNER_IS_ROOT:
            configurations += [replace(c, root=True) for c in configurations if not c.denied]
    return configurations


def runs():
    for source in sorted(TESTS.glob("*/test_*.c")):
        suite = source.relative_to(TESTS).with_suffix("")
        for configuration in configurations_for(source.parent.name):
            yield pytest.param(suite, configuration, id=f"{suite}-{configuration}")


@pytest.mark.parametrize(("suite", "configuration"), runs())
def test_suite(sandbox, suite, record_property):
    result = sandbox.run(sandbox.verbena_run(sandbox.build / "tests" / suite))
    cases = cases_in(result.stdout)
    record_property("cases", cases)
    if result.status != 0 or cases["failed"] or not any(cases.values()):
        pytest.fail(f"failed: {', '.join(cases['failed'])}\n{result}", pytrace=False)
