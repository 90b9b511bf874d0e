"""rdma-core's own suite, unmodified, from the python3-pyverbs package."""

import gzip
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

from harness.python import run_unittest
from harness.sandbox import DEFAULT, RUNNER_IS_ROOT, WIRE, Configuration
from tests.pyverbs import expected

INSTALLED_SUITE = Path("/usr/share/doc/rdma-core/tests")
USERS = [DEFAULT, Configuration(root=True)] if RUNNER_IS_ROOT else [DEFAULT]


@pytest.fixture
def suite(sandbox):
    assert INSTALLED_SUITE.is_dir(), "run `tools/setup test` to install the suite"
    copy = sandbox.home / "tests"
    copy.mkdir()
    sandbox.give(copy)
    for source in INSTALLED_SUITE.glob("*.py*"):
        text = (
            gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()
        )
        target = copy / source.name.removesuffix(".gz")
        target.write_bytes(text)
        sandbox.give(target)
    return copy


def modules_to_run(suite):
    names = sorted(path.stem for path in suite.glob("test_*.py"))
    return [n for n in names if not any(fnmatch(n, files) for files in expected.FILES_LEFT_OUT)]


def skip_complaints(skipped, listed):
    stale = [f"listed, but did not skip: {test}" for test in listed if test not in skipped]
    return stale + [
        f"skipped for no listed reason: {test}: {message}"
        for test, message in skipped.items()
        if test not in listed or not re.search(listed[test].message, message)
    ]


@pytest.mark.parametrize("configuration", [*USERS, WIRE], ids=str)
def test_rdma_core_suite(sandbox, configuration, suite, record_property):
    result, cases = run_unittest(sandbox, suite / "run_tests.py", *modules_to_run(suite))
    record_property("cases", cases)
    if result.status != 0 or cases["failed"]:
        pytest.fail(str(result), pytrace=False)
    if complaints := skip_complaints(cases["skipped"], expected.expected_skips(configuration.root)):
        pytest.fail("\n".join(complaints), pytrace=False)
    least = expected.LEAST_PASSES_AS_ROOT if configuration.root else expected.LEAST_PASSES_AS_USER
    assert len(cases["passed"]) >= least


def test_new_stale_and_changed_skips_are_noticed():
    listed = dict.fromkeys(["same", "stale", "changed"], expected.Skips("", "^no GPU", []))
    skipped = {"same": "no GPU here", "changed": "unsupported", "new": "no GPU here"}
    assert skip_complaints(skipped, listed) == [
        "listed, but did not skip: stale",
        "skipped for no listed reason: changed: unsupported",
        "skipped for no listed reason: new: no GPU here",
    ]
