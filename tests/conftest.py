import tempfile
from pathlib import Path

import pytest

from harness.sandbox import DEFAULT, Sandbox, copy_build
from harness.tally import Tally
from tools.launch import BUILD


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Tally())


@pytest.fixture(scope="session")
def build():
    """A copy of the build tree, because the checkout may be closed to the sandbox's user."""
    with tempfile.TemporaryDirectory(prefix="verbena-build-", dir="/tmp") as directory:
        copy = Path(directory).resolve()
        for tree in (".", "sanitized", "threads"):
            if (BUILD / tree).exists():
                copy_build(
                    BUILD / tree, copy / tree, parts=("bin", "lib", "tests", "examples", "bench")
                )
        yield copy


@pytest.fixture
def configuration():
    """A test parametrizes this name to run in other configurations."""
    return DEFAULT


@pytest.fixture
def sandbox(build, configuration):
    with Sandbox(build, configuration) as sandbox:
        yield sandbox
