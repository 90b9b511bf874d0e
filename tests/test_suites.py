"""Runs each cmocka suite, tests/FOLDER/test_NAME.c, in each configuration."""

from dataclasses import replace
from pathlib import Path

import pytest

from harness.cmocka import cases_in
from harness.sandbox import RUNNER_IS_ROOT, WAYS_TO_REACH_MEMORY, WIRE, Configuration
from harness.wire import EXEMPTIONS

TESTS = Path(__file__).parent
THREADED_SUITES = (TESTS / "threaded_suites.txt").read_text().split()
UNDER_TSAN = [Configuration(tsan=True), Configuration(tsan=True, wire=True)]
FOLDERS_ON_THE_WIRE = ("verbs", "extended", "cm", "rsocket", "dat", "faults", "hostile")
# What these test does not depend on how memory is reached.
FOLDERS_APART_FROM_MEMORY = ("cm", "protocol", "faults", "explain", "check")
# These are costly, so they run only where they can differ.
COPY_DENIED = Configuration("copy", denied=True)
OWN_CONFIGURATIONS = {
    "model/test_walk": [Configuration(), COPY_DENIED, Configuration(sanitized=True), WIRE],
    "scale/test_address_space": [Configuration(), COPY_DENIED],
    "scale/test_objects": [Configuration(), WIRE],
    "scale/test_processes": [Configuration(), COPY_DENIED],
    "scale/test_room": [Configuration()],
    "scale/test_waiting": [Configuration(), Configuration("copy")],
    "soak/test_bystanders": [Configuration(), Configuration("copy")],
    "soak/test_killed_importers": [Configuration(), Configuration("copy")],
    "soak/test_shared_socket": [WIRE],
    "soak/test_stops": [Configuration(), Configuration("copy")],
    "soak/test_kills": [Configuration(), COPY_DENIED, Configuration(sanitized=True), WIRE],
    "soak/test_remains": [Configuration(), COPY_DENIED],
}


def configurations_for(folder):
    """`make test` runs the first, and `make test-all` the others."""
    if folder == "host":
        ordinary = [Configuration(), Configuration("copy"), WIRE]
        # Root comes first, because some cases need it.
        return [replace(c, root=True) for c in ordinary if RUNNER_IS_ROOT] + ordinary
    if folder in FOLDERS_APART_FROM_MEMORY:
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
        folder = source.parent.name
        on_the_wire = [WIRE] if folder in FOLDERS_ON_THE_WIRE else []
        under_tsan = UNDER_TSAN if str(suite) in THREADED_SUITES else []
        usual = configurations_for(folder) + on_the_wire + under_tsan
        for configuration in OWN_CONFIGURATIONS.get(str(suite), usual):
            yield pytest.param(suite, configuration, id=f"{suite}-{configuration}")


def command_for(sandbox, suite, configuration):
    program = sandbox.build / "tests" / suite
    # These have the library linked in.
    if suite.parent.name == "protocol":
        return [program]
    if configuration.wire and str(suite) in EXEMPTIONS:
        return sandbox.verbena_run(program, "*", EXEMPTIONS[str(suite)].test + "*")
    return sandbox.verbena_run(program, flags=["--check"] if suite.parent.name == "check" else [])


@pytest.mark.parametrize("suite", EXEMPTIONS)
def test_an_exemption_from_the_wire_names_one_test(suite):
    source = (TESTS / f"{suite}.c").read_text()
    assert source.count(f"({EXEMPTIONS[suite].test}") == 1


@pytest.mark.parametrize(("suite", "configuration"), runs())
def test_suite(sandbox, suite, configuration, record_property):
    result = sandbox.run(command_for(sandbox, suite, configuration))
    cases = cases_in(result.stdout)
    record_property("cases", cases)
    if result.status != 0 or cases["failed"] or not any(cases.values()):
        pytest.fail(f"failed: {', '.join(cases['failed'])}\n{result}", pytrace=False)
