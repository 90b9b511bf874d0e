"""Runs programs of stock pyverbs in a sandbox."""

import json
import shutil
from pathlib import Path

# Distribution packages install their modules for this interpreter.
PYTHON = "/usr/bin/python3"
ROOT = Path(__file__).parents[2]


def copy_scripts(sandbox, *folders):
    """The checkout may be closed to the sandbox's user, so its scripts run from its home."""
    for folder in folders:
        for script in (ROOT / folder).glob("*.py"):
            sandbox.give(shutil.copy(script, sandbox.home))


def run_unittest(sandbox, script, *arguments):
    """Runs a unittest script. Gives its result, and each verdict's cases with their messages."""
    reporter = sandbox.give(shutil.copy(ROOT / "tests/tools/unittest_report.py", sandbox.home))
    report = sandbox.home / "report.json"
    result = sandbox.run(sandbox.verbena_run(PYTHON, reporter, report, script, *arguments))
    assert report.exists(), str(result)
    return result, json.loads(report.read_text())
