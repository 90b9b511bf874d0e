"""Runs our own pyverbs tests: each script in cases/, in each way to reach memory."""

from pathlib import Path

import pytest

from harness.python import copy_scripts, run_unittest
from harness.sandbox import WAYS_TO_REACH_MEMORY

SCRIPTS = sorted(path.name for path in Path(__file__).with_name("cases").glob("*_cases.py"))


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
@pytest.mark.parametrize("script", SCRIPTS)
def test_cases(sandbox, script, record_property):
    copy_scripts(sandbox, "examples", "tests/pyverbs/cases")
    result, cases = run_unittest(sandbox, script)
    record_property("cases", cases)
    if result.status != 0 or not cases["passed"]:
        pytest.fail(str(result), pytrace=False)
