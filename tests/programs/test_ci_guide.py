"""The pytest fixture of docs/ci.md works as printed."""

import re

from harness.python import PYTHON, ROOT


def test_the_fixture_runs_its_own_tests(sandbox):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    (sandbox.home / "test_guide.py").write_text(source)
    path = f"{sandbox.command.parent}:{sandbox.environment['PATH']}"
    command = [PYTHON, "-m", "pytest", "--basetemp=scratch", "test_guide.py"]
    result = sandbox.run(command, PATH=path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1).check()
    assert f" {source.count('def test_')} passed" in result.stdout
