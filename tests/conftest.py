import tempfile
from pathlib import Path

import pytest

from harness.needs import write_needs
from harness.sandbox import DEFAULT, Sandbox, copy_build
from harness.selection import Selection
from harness.tally import Tally
from tools.launch import BUILD

COPY_OF_BUILD = pytest.StashKey[Path]()


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=("once", "rest"),
        help="run each case once, as `make test` does, or the rest, as `make test-all` does",
    )
    parser.addoption("--write-needs", type=Path, help="write what the tests need built, as JSON")


def pytest_configure(config):
    if config.option.part:
        config.pluginmanager.register(Selection())
    if hasattr(config, "workerinput"):
        config.stash[COPY_OF_BUILD] = Path(config.workerinput["build"])
    else:
        config.pluginmanager.register(Tally())


def pytest_collection_finish(session):
    if session.config.option.write_needs:
        write_needs(session.items, session.config.option.write_needs)


def copy_of_build(config):
    """The checkout may be closed to the sandbox's user, so all workers share a copy of build/."""
    if COPY_OF_BUILD not in config.stash:
        directory = tempfile.TemporaryDirectory(prefix="verbena-build-", dir="/tmp")
        config.add_cleanup(directory.cleanup)
        copy = config.stash[COPY_OF_BUILD] = Path(directory.name).resolve()
        copy.chmod(0o755)
        for tree in (".", "sanitized", "threads"):
            if (BUILD / tree / "bin").exists():
                copy_build(
                    BUILD / tree, copy / tree, parts=("bin", "lib", "tests", "examples", "bench")
                )
    return config.stash[COPY_OF_BUILD]


def pytest_configure_node(node):
    node.workerinput["build"] = str(copy_of_build(node.config))


@pytest.fixture(scope="session")
def build(pytestconfig):
    return copy_of_build(pytestconfig)


@pytest.fixture
def configuration():
    """A test parametrizes this name to run in other configurations."""
    return DEFAULT


@pytest.fixture
def sandbox(build, configuration):
    with Sandbox(build, configuration) as sandbox:
        yield sandbox
