"""`make test` and `make test-all` share the tests out, and build what those need."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def select(tmp_path, *arguments):
    """The ids of the selected tests, and the targets that they need in each tree."""
    needs = tmp_path / "needs.json"
    command = [sys.executable, "-m", "pytest", "--collect-only", "-v", f"--write-needs={needs}"]
    output = subprocess.check_output([*command, *arguments], cwd=ROOT, text=True)
    return {line for line in output.splitlines() if "::" in line}, json.loads(needs.read_text())


def test_the_two_parts_hold_every_run_once_and_the_first_needs_one_tree(tmp_path):
    everything, _ = select(tmp_path)
    once, needs = select(tmp_path, "--part=once")
    rest, _ = select(tmp_path, "--part=rest")
    assert once | rest == everything and not once & rest
    assert list(needs) == ["."]
    suites = [name for name in once if "::test_suite[" in name]
    assert len(suites) == len(list(ROOT.glob("tests/*/test_*.c")))


def test_a_suite_needs_only_itself_in_the_tree_that_was_asked_for(tmp_path):
    words = "verbs/test_srq and sanitized"
    ids, needs = select(tmp_path, "--part=once", "tests/test_suites.py", "-k", words)
    assert ids == {"tests/test_suites.py::test_suite[verbs/test_srq-auto-sanitized]"}
    assert needs == {"sanitized": ["product", "verbs-test_srq"]}


def test_a_python_test_needs_the_programs_that_its_code_names(tmp_path):
    _, needs = select(tmp_path, "--part=once", "tests/faults/test_sweep.py", "tests/fuzz")
    assert needs == {
        ".": ["examples-faulty_cleanup", "product", "tools-allocate_pds"],
        "fuzz": ["fuzz"],
    }
